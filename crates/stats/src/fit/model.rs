//! The family of generators to fit, validated against the data before the search.

use baresim_core::{Error, Result};
use baresim_model::expr::Formula;

use super::Sample;
use super::generator::Generator;
use super::network::Network;

/// CMA-ES adapts a covariance matrix, whose cost is quadratic in the parameter count.
const MAX_PARAMETER_COUNT: usize = 200;
/// Tens of thousands of noise points are stored at once.
const MAX_NOISE_DIMENSION: usize = 1000;
const MAX_NETWORK_WIDTH: usize = 256;
/// The size of a network's linear part is quadratic in the column count.
const MAX_WEIGHT_COUNT: usize = 20_000;

/// The lower and upper bound of a parameter.
pub(super) type Bounds = (f64, f64);

/// A family of generators: functions that turn parameters and normal noise into one observation.
#[derive(Clone, Debug)]
pub struct Model {
    family: Family,
    bounds: Vec<Bounds>,
}

#[derive(Clone, Debug)]
enum Family {
    Formula(Formula),
    Network { width: usize },
}

impl Model {
    /// An expression in parameters and noise. It gives a number, or a list with an entry for each column of the
    /// data. The parameters are names or `q[i]`. The noise is the independent standard normals `z[i]`, or draws
    /// from the distributions of `[random]`, such as `weibull(scale, exponent)`.
    pub fn expression(text: &str) -> Result<Self> {
        let formula = Formula::parse(text)?;
        check_limit("the generator", formula.parameters(), "parameters", MAX_PARAMETER_COUNT)?;
        check_limit("the generator", formula.noises(), "entries of noise", MAX_NOISE_DIMENSION)?;
        Ok(Self { bounds: formula.parameter_bounds().to_vec(), family: Family::Formula(formula) })
    }

    /// A network with one hidden layer of `width` smooth steps, each made of ReQU units.
    pub fn network(width: usize) -> Result<Self> {
        if !(1..=MAX_NETWORK_WIDTH).contains(&width) {
            return Err(Error::Input(format!(
                "a network's width must be from 1 to {MAX_NETWORK_WIDTH}, not {width}"
            )));
        }
        Ok(Self { family: Family::Network { width }, bounds: Vec::new() })
    }

    /// Sets the `(lower, upper)` bounds of an expression's parameters: one pair per parameter, or one for
    /// all. A bound may be infinite, and equal bounds fix a parameter.
    pub fn bounds(self, bounds: &[(f64, f64)]) -> Result<Self> {
        let names = self.require_formula()?.parameter_names().to_vec();
        if bounds.len() != 1 && bounds.len() != names.len() {
            return Err(Error::Input(format!(
                "there are {} pairs of bounds, but the parameters are {}: give one pair for each parameter, or one for all",
                bounds.len(),
                names.join(", ")
            )));
        }
        names
            .iter()
            .zip(bounds.iter().cycle())
            .try_fold(self, |model, (name, &(lower, upper))| model.parameter_bounds(name, lower, upper))
    }

    /// Sets the bounds of the parameter `name`. They are intersected with the range that its distribution allows.
    pub fn parameter_bounds(mut self, name: &str, lower: f64, upper: f64) -> Result<Self> {
        let formula = self.require_formula()?;
        let names = formula.parameter_names().iter().map(String::as_str);
        let index = names
            .clone()
            .position(|candidate| candidate == name)
            .ok_or_else(|| Error::from_unknown_name("parameter", name, names))?;
        if !(lower <= upper && lower < f64::INFINITY && upper > f64::NEG_INFINITY) {
            return Err(Error::Input(format!(
                "no number lies within the bounds {lower}:{upper}; the lower comes first"
            )));
        }
        let (min, max) = formula.parameter_bounds()[index];
        if upper < min || lower > max {
            return Err(Error::Input(format!(
                "the bounds {lower}:{upper} of `{name}` lie outside its range {min}:{max}"
            )));
        }
        self.bounds[index] = (lower.max(min), upper.min(max));
        Ok(self)
    }

    /// The bounds of each parameter of an expression.
    pub(super) fn get_bounds(&self) -> &[Bounds] {
        &self.bounds
    }

    fn require_formula(&self) -> Result<&Formula> {
        match &self.family {
            Family::Formula(formula) => Ok(formula),
            Family::Network { .. } => Err(Error::Input("a network takes no bounds".into())),
        }
    }

    /// Builds the generator for `data`, or returns an error if they are incompatible.
    pub(super) fn build_generator(&self, data: &Sample) -> Result<Generator> {
        let generator = match &self.family {
            Family::Formula(formula) => Generator::Formula(formula.clone()),
            &Family::Network { width } => {
                let network = Network { width, output_count: data.dimension() };
                check_limit("the network", network.weight_count(), "weights", MAX_WEIGHT_COUNT)?;
                Generator::Network(network)
            }
        };
        if generator.output_count() != data.dimension() {
            return Err(Error::Input(format!(
                "the generator has the dimension {}, but {}. Give a list with an entry for each column, \
                 or choose the columns",
                generator.output_count(),
                data.describe_columns()
            )));
        }
        if let Some(constant_index) =
            data.columns().iter().position(|column| column.iter().all(|&x| x == column[0]))
        {
            return Err(Error::Input(format!(
                "{}: the column {:?} is constant, so it has no distribution to fit. Choose the other columns",
                data.source(),
                data.column_names()[constant_index]
            )));
        }
        Ok(generator)
    }
}

fn check_limit(subject: &str, count: usize, item_name: &str, limit: usize) -> Result<()> {
    match count <= limit {
        true => Ok(()),
        false => Err(Error::Input(format!("{subject} has {count} {item_name}, but the limit is {limit}"))),
    }
}
