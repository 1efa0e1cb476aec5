//! The documented [`Problem`] type: the model crate's problem, with the methods that need a solver.

use std::path::{Path, PathBuf};

use baresim_model::problem::{self as model, Domain};
use baresim_solver::estimate::{
    EventEstimate, MinimumEstimate, Settings, Simulation, build_tilted_simulation, estimate_minimum,
    estimate_probability,
};

use crate::{Engine, ExecutionContext, Options, Result, Solution};

/// A problem under construction. It keeps the first error, which `build` returns.
///
/// ```
/// use baresim::{Domain, Problem};
///
/// let problem = Problem::minimize("kl(q, p)")
///     .over(Domain::Simplex)
///     .data("p", [1.0 / 6.0; 6])
///     .data("face", "arange(6) + 1")
///     .define("average", "dot(face, q)")
///     .subject_to("average >= 4.5")
///     .subject_to_fn(|q: &[f64]| q.is_sorted())
///     .build()?;
/// assert_eq!(problem.size(), 6);
/// # Ok::<(), baresim::Error>(())
/// ```
///
/// Columns of text define groups of entries:
///
/// ```
/// use baresim::{Domain, Problem};
///
/// let problem = Problem::minimize("kl(q, 0.25)")
///     .over(Domain::Simplex)
///     .labels("region", ["south", "north", "south", "south"])
///     .data_by("share", "region", [("south", 0.5), ("north", 0.5)])
///     .subject_to("totals(q, region) == share")
///     .build()?;
/// assert_eq!(problem.conditions_at(&[0.25; 4])?, [-0.25]);
/// # Ok::<(), baresim::Error>(())
/// ```
///
/// Data may be `ndarray` arrays, or expressions over other data:
///
/// ```
/// use baresim::{Domain, Problem};
///
/// let problem = Problem::minimize("sum((A @ q - y)**2)")
///     .over(Domain::Reals)
///     .data("A", ndarray::array![[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]])
///     .data("truth", [3.0, 0.5])
///     .data("y", "A @ truth")
///     .build()?;
/// assert_eq!(problem.objective_at(&[3.0, 0.5])?, 0.0);
/// # Ok::<(), baresim::Error>(())
/// ```
///
/// An error says what is wrong, and where:
///
/// ```
/// use baresim::{Domain, Error, DiagnosticKind, Problem};
///
/// let built = Problem::minimize("2 * helinger(q, 0.25)").over(Domain::Simplex).size(4).build();
/// let Err(Error::Mistake(mistake)) = built else { unreachable!() };
/// assert_eq!((mistake.kind(), mistake.column()), (DiagnosticKind::UnknownName, Some(5)));
/// assert_eq!(mistake.help(), Some("did you mean `hellinger`?"));
/// ```
pub type ProblemBuilder = model::ProblemBuilder<Problem>;

/// A function to minimize or maximize over a set, validated and ready to solve.
#[derive(Clone, Debug)]
pub struct Problem(model::Problem);

impl Problem {
    /// Reads and validates a problem file, and the data files that it names.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        ProblemBuilder::from_file(path)?.build()
    }

    /// Starts a problem that minimizes the expression `objective`.
    pub fn minimize(objective: impl Into<String>) -> ProblemBuilder {
        ProblemBuilder::from_expression(objective, false)
    }

    /// Starts a problem that maximizes the expression `objective`.
    pub fn maximize(objective: impl Into<String>) -> ProblemBuilder {
        ProblemBuilder::from_expression(objective, true)
    }

    /// Starts a problem that minimizes the closure `objective`. A point where it returns NaN is infeasible.
    ///
    /// ```
    /// use baresim::{Domain, Problem};
    ///
    /// let rosenbrock = |q: &[f64]| (1.0 - q[0]).powi(2) + 100.0 * (q[1] - q[0] * q[0]).powi(2);
    /// let problem = Problem::minimize_fn(rosenbrock).over(Domain::Reals).size(2).build()?;
    /// assert_eq!(problem.objective_at(&[1.0, 1.0])?, 0.0);
    /// # Ok::<(), baresim::Error>(())
    /// ```
    pub fn minimize_fn(objective: impl Fn(&[f64]) -> f64 + Send + Sync + 'static) -> ProblemBuilder {
        ProblemBuilder::from_closure(objective, false)
    }

    /// Starts a problem that maximizes the closure `objective`.
    pub fn maximize_fn(objective: impl Fn(&[f64]) -> f64 + Send + Sync + 'static) -> ProblemBuilder {
        ProblemBuilder::from_closure(objective, true)
    }

    /// Starts an event of random inputs, for its probability. `random` declares the inputs, and `subject_to`
    /// gives the event.
    pub fn event() -> ProblemBuilder {
        ProblemBuilder::from_event()
    }

    /// Whether this is an event of random inputs, which has a probability and no optimum.
    pub fn has_random_inputs(&self) -> bool {
        self.0.has_random_inputs()
    }

    /// Starts a problem that minimizes a function that takes many points in one call, and may fail.
    pub fn minimize_batch(objective: crate::BatchFunction) -> ProblemBuilder {
        ProblemBuilder::from_batch_function(objective, false)
    }

    /// Starts a problem that maximizes such a function.
    pub fn maximize_batch(objective: crate::BatchFunction) -> ProblemBuilder {
        ProblemBuilder::from_batch_function(objective, true)
    }

    /// K, the length of `q`, or the number of entries in all variables.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The domain of `q`.
    pub fn domain(&self) -> Domain {
        self.0.domain()
    }

    /// Whether the objective is maximized.
    pub fn is_maximum(&self) -> bool {
        self.0.is_maximum()
    }

    /// The source text of the objective, or a placeholder for a closure.
    pub fn objective_text(&self) -> &str {
        self.0.objective_text()
    }

    /// The problem file, and the data files that it names.
    pub fn inputs(&self) -> &[PathBuf] {
        self.0.inputs()
    }

    /// The reference vector of a divergence of `q`: the objective's, or else the first in the constraints.
    pub fn reference(&self) -> Option<&[f64]> {
        self.0.reference()
    }

    /// The same problem with the scalar `name` of its data set to `value`. No file is read again.
    ///
    /// ```
    /// use baresim::{Domain, Problem};
    ///
    /// let problem = Problem::minimize("sum((q - a)**2)").over(Domain::Reals).size(2).data("a", 1.0).build()?;
    /// assert_eq!(problem.with("a", 3.0)?.objective_at(&[0.0, 0.0])?, 18.0);
    /// # Ok::<(), baresim::Error>(())
    /// ```
    pub fn with(&self, name: &str, value: f64) -> Result<Self> {
        self.0.with(name, value).map(Self)
    }

    /// The same problem with the entry `name` of its data replaced by any `value`, such as a vector.
    pub fn with_data(&self, name: &str, value: impl Into<model::Data>) -> Result<Self> {
        self.0.with_data(name, value).map(Self)
    }

    /// The objective, as written, at the point `q` of the domain.
    pub fn objective_at(&self, q: &[f64]) -> Result<f64> {
        self.0.objective_at(q)
    }

    /// The smallest slack of each constraint at the point `q`, in the constraint's own units. It is
    /// negative where the constraint is violated, and −∞ where it is undefined.
    pub fn conditions_at(&self, q: &[f64]) -> Result<Vec<f64>> {
        self.0.conditions_at(q)
    }

    /// Finds the optimum. An empty set, a stop or an unconverged search is a [`Status`](crate::Status),
    /// not an error. To solve many problems, keep an [`Engine`].
    pub fn solve(&self, options: &Options) -> Result<Solution> {
        Engine::new().solve(self, options)
    }

    /// Estimates the probability of the event, if the problem has random inputs. Otherwise `settings` must give
    /// a size n, and it is the probability that the objective's random vector V_n lies in the set.
    ///
    /// ```
    /// use baresim::estimate::Settings;
    /// use baresim::{Options, Problem, RandomInput};
    ///
    /// let load = RandomInput::new("exponential").set("rate", 1.0);
    /// let problem = Problem::event().random("load", load).subject_to("load >= 30").build()?;
    /// let estimate = problem.probability(&Settings::default(), &Options::default())?;
    /// assert!((estimate.log_probability().unwrap() + 30.0).abs() < 0.02);
    /// # Ok::<(), baresim::Error>(())
    /// ```
    pub fn probability(&self, settings: &Settings, options: &Options) -> Result<EventEstimate> {
        Engine::new().run(options, |context| estimate_probability(context, self, settings))
    }

    /// Estimates the optimum by simulation, from hit probabilities at growing sizes. The set must have an
    /// interior.
    pub fn estimate(&self, settings: &Settings, options: &Options) -> Result<MinimumEstimate> {
        Engine::new().run(options, |context| estimate_minimum(context, self, settings))
    }

    /// A simulation of the objective's law, tilted to each local minimizer of the rate function.
    /// The objective must be a divergence that has a law.
    ///
    /// ```
    /// use baresim::{Domain, Engine, Options, Problem};
    ///
    /// // A standard normal variable exceeds 6 with probability e^-20.737.
    /// let problem = Problem::minimize("mahalanobis(q, [0], [[1]])")
    ///     .over(Domain::Reals)
    ///     .subject_to("q[0] >= 6")
    ///     .build()?;
    /// let estimate = Engine::new().run(&Options::default(), |run| problem.simulation(run)?.probability(run, 0.5))?;
    /// assert!((estimate.log_probability().unwrap() + 20.737).abs() < 0.02);
    /// # Ok::<(), baresim::Error>(())
    /// ```
    pub fn simulation(&self, context: &ExecutionContext) -> Result<Simulation<'_>> {
        build_tilted_simulation(context, &self.0)
    }
}

impl From<model::Problem> for Problem {
    fn from(problem: model::Problem) -> Self {
        Self(problem)
    }
}

impl AsRef<model::Problem> for Problem {
    fn as_ref(&self) -> &model::Problem {
        &self.0
    }
}
