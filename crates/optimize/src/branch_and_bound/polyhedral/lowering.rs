//! Lowers a model to its extended formulation: each variable of the model becomes a polynomial in the columns.

use baresim_model::model::{AffineExpr, Atom, Interval, Locks, Model, ModelAnalysis, UnivariateFunction};

use super::builder::FormulationBuilder;
use super::formulation::{Definition, Formulation, Integrality, Operand};
use super::interval_arithmetic::{NONPOSITIVE, compute_magnitude};
use super::polynomial::{Polynomial, create_power};

/// Above these sizes, the simplex method is too slow to close a gap.
const MAX_MODEL_SIZE: usize = 200_000;
const MAX_COLUMN_COUNT: usize = 6000;

/// A factor x + c is multiplied out only if |c| is at most this multiple of the width of x. The terms of the
/// product would otherwise cancel.
const MAX_OFFSET_TO_WIDTH_RATIO: f64 = 100.0;

impl Formulation {
    /// The formulation of `model`, or the reason why it has none.
    pub(super) fn from_model(model: &Model) -> Result<Self, &'static str> {
        if model.nonzero_count() > MAX_MODEL_SIZE || model.variable_count() > MAX_COLUMN_COUNT {
            return Err("the model is too large");
        }
        let mut lowering = Lowering {
            model,
            analysis: ModelAnalysis::from_model(model),
            builder: FormulationBuilder::default(),
            polynomials: (0..model.variable_count()).map(Polynomial::from_column).collect(),
        };
        for (&low, &high) in model.lower.iter().zip(&model.upper) {
            lowering.builder.push_column(
                Definition::Independent,
                Interval::new(low, high),
                Integrality::Continuous,
            );
        }
        for column in model.find_integer_variables() {
            lowering.builder.formulation.integrality[column] = Integrality::Required;
        }
        for (variable_index, atom) in (model.variable_count()..).zip(&model.atoms) {
            let is_used = lowering.analysis.locks[variable_index] != Locks::NONE;
            let polynomial =
                if is_used { lowering.lower_atom(variable_index, atom)? } else { Polynomial::default() };
            lowering.polynomials.push(polynomial);
            lowering.check_size()?;
        }
        for row in model.rows.iter().filter(|&&row| model.match_integrality_row(row).is_none()) {
            let range = if row.is_equality { Interval::from_point(0.0) } else { NONPOSITIVE };
            lowering.builder.constrain_polynomial(&lowering.expand_expr(row.expr)?, range);
            lowering.check_size()?;
        }
        let objective = lowering.expand_expr(model.objective)?;
        let terms = lowering.builder.linearize(&objective, Locks::UP);
        lowering.check_size()?;
        let mut builder = lowering.builder;
        terms.iter().for_each(|&(column, cost)| builder.add_locks(column, Locks::UP.apply_sign(Some(cost))));
        builder.add_product_rows();
        builder.propagate_locks();
        let (variable_count, objective_constant) = (model.variable_count(), objective.constant);
        Ok(Self { variable_count, objective: terms, objective_constant, ..builder.formulation })
    }
}

pub(super) struct Lowering<'a> {
    pub(super) model: &'a Model,
    pub(super) analysis: ModelAnalysis,
    pub(super) builder: FormulationBuilder,
    /// The polynomial of each variable of the model that has been lowered.
    polynomials: Vec<Polynomial>,
}

impl Lowering<'_> {
    fn check_size(&self) -> Result<(), &'static str> {
        let is_small = self.builder.formulation.column_count() <= MAX_COLUMN_COUNT;
        is_small.then_some(()).ok_or("the formulation has too many columns")
    }

    pub(super) fn expand_expr(&self, expr: AffineExpr) -> Result<Polynomial, &'static str> {
        let view = self.model.view(expr);
        let mut polynomial = Polynomial::from_constant(view.constant);
        view.terms()
            .for_each(|(index, coefficient)| polynomial.add_scaled(&self.polynomials[index], coefficient));
        let is_finite =
            polynomial.terms.values().chain([&polynomial.constant]).all(|value| value.is_finite());
        is_finite.then_some(polynomial).ok_or("a coefficient is not finite")
    }

    fn lower_atom(&mut self, variable_index: usize, atom: &Atom) -> Result<Polynomial, &'static str> {
        let locks = self.analysis.locks[variable_index];
        Ok(match *atom {
            Atom::Auxiliary(a) => self.builder.build_operand(&self.expand_expr(a)?, locks).into(),
            Atom::Univariate(function, a) => {
                self.lower_univariate(variable_index, function, self.expand_expr(a)?)
            }
            Atom::Product(a, b) => self.lower_product(self.expand_expr(a)?, self.expand_expr(b)?),
            Atom::Perspective(generator, a, b) => {
                let a = self.builder.build_operand(&self.expand_expr(a)?, Locks::BOTH);
                let b = self.builder.build_operand(&self.expand_expr(b)?, Locks::BOTH);
                let is_nonnegative =
                    |x: Operand| x.enclose_range(&self.builder.formulation.bounds).low >= 0.0;
                if !(is_nonnegative(a) && is_nonnegative(b) && generator.domain().1.is_infinite()) {
                    return Err("a divergence with a variable reference may be infinite");
                }
                Polynomial::from_column(
                    self.builder.push_definition(Definition::Perspective(generator, a, b), false),
                )
            }
            Atom::Max(ref branches) => {
                let branches: Result<Vec<_>, _> =
                    branches.iter().map(|&branch| self.expand_expr(branch)).collect();
                self.lower_maximum(&branches?, locks)
            }
            Atom::Floor(a) => self.lower_floor(&self.expand_expr(a)?),
            Atom::Indicator { residual, is_strict } => self.lower_indicator(residual, is_strict, locks)?,
            Atom::Select([condition, a, b]) => self.lower_select(
                [self.expand_expr(condition)?, self.expand_expr(a)?, self.expand_expr(b)?],
                locks,
            )?,
            Atom::Quantile(_) => return Err("a quantile has no linear relaxation"),
        })
    }

    fn lower_univariate(
        &mut self,
        variable_index: usize,
        function: UnivariateFunction,
        argument: Polynomial,
    ) -> Polynomial {
        if argument.terms.is_empty() && function.evaluate(argument.constant).is_finite() {
            return Polynomial::from_constant(function.evaluate(argument.constant));
        }
        if let Some(polynomial) = self.distribute_over_monomial(function, &argument) {
            return polynomial;
        }
        let locks =
            self.analysis.locks[variable_index].apply_sign(function.classify_monotonicity(Interval::REALS));
        let mut operand = self.builder.build_operand(&argument, locks);
        let (domain, range) = (function.domain(), operand.enclose_range(&self.builder.formulation.bounds));
        let mut polynomial = Polynomial::default();
        if range.intersect(domain) != range && self.analysis.is_domain_enforced[variable_index] {
            self.builder.constrain_polynomial(&operand.into(), domain);
        } else if self.analysis.is_partial[variable_index] && range.intersect(domain) != range {
            // Outside its domain the function takes its value at the boundary. An undefined value cannot
            // matter at a feasible point, and a free excess covers the +∞ of a divergence.
            operand = self.clamp_operand(operand, domain);
            if let UnivariateFunction::DivergenceTerm(..) = function {
                let excess = self.builder.push_column(
                    Definition::Independent,
                    Interval::NONNEGATIVE,
                    Integrality::Continuous,
                );
                polynomial = Polynomial::from_column(excess);
            }
        }
        let term = match function {
            UnivariateFunction::Power(exponent)
                if operand.offset == 0.0 && (operand.scale > 0.0 || exponent.fract() == 0.0) =>
            {
                Polynomial::from_monomial(
                    create_power(operand.column, exponent),
                    function.evaluate(operand.scale),
                )
            }
            _ if domain.width() == 0.0 => Polynomial::default(),
            _ => Polynomial::from_column(self.builder.build_univariate(function, operand)),
        };
        polynomial.add_scaled(&term, 1.0);
        polynomial
    }

    /// Applies the rules of logarithms and powers to a monomial whose factors are positive.
    fn distribute_over_monomial(
        &mut self,
        function: UnivariateFunction,
        argument: &Polynomial,
    ) -> Option<Polynomial> {
        let (monomial, coefficient) =
            argument.as_single_term().filter(|term| term.1 > 0.0 && argument.constant == 0.0)?;
        monomial.iter().all(|factor| self.builder.formulation.bounds[factor.0].low > 0.0).then_some(())?;
        match (function, &monomial[..]) {
            (UnivariateFunction::Log, _) => {
                let mut sum = Polynomial::from_constant(coefficient.ln());
                for &(column, exponent) in monomial {
                    let log = self.builder.build_univariate(function, Operand::from_column(column));
                    sum.add_term(create_power(log, 1.0), f64::from_bits(exponent));
                }
                Some(sum)
            }
            (UnivariateFunction::Power(outer), &[(column, inner)]) => {
                let power = create_power(column, outer * f64::from_bits(inner));
                Some(Polynomial::from_monomial(power, function.evaluate(coefficient)))
            }
            _ => None,
        }
    }

    /// Multiplies out a product with a single decision variable, which exposes quadratic forms and shared
    /// products. Any other sum stays one column, since branching on it closes the gap of the whole product.
    fn lower_product(&mut self, a: Polynomial, b: Polynomial) -> Polynomial {
        let is_simple = |polynomial: &Polynomial| match polynomial.as_single_column() {
            Some((column, scale)) if polynomial.constant != 0.0 => {
                let bounds = self.builder.formulation.bounds[column];
                let width = if bounds.width().is_finite() { bounds.width() } else { 1.0 };
                let offset = (polynomial.constant / scale).abs();
                offset <= MAX_OFFSET_TO_WIDTH_RATIO * width
                    || 2.0 * offset < compute_magnitude(bounds).min(bounds.low.abs())
            }
            _ => polynomial.terms.is_empty() || polynomial.terms.len() == 1 && polynomial.constant == 0.0,
        };
        let is_variable = |polynomial: &Polynomial| {
            polynomial.as_single_column().is_some_and(|term| term.0 < self.model.variable_count())
                && is_simple(polynomial)
        };
        if is_variable(&a) && (b.terms.len() > 1 || is_simple(&b))
            || is_variable(&b) && (a.terms.len() > 1 || is_simple(&a))
        {
            return a.multiply(&b);
        }
        let [a, b] = [a, b].map(|factor| match factor.terms.len() {
            0 => factor,
            1 if factor.constant == 0.0 => factor,
            _ => self.builder.build_multiple(&factor, Locks::BOTH).into(),
        });
        a.multiply(&b)
    }
}

impl From<Operand> for Polynomial {
    fn from(Operand { column, scale, offset }: Operand) -> Self {
        Self { constant: offset, ..Self::from_monomial(create_power(column, 1.0), scale) }
    }
}
