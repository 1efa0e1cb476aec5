//! Local solvers for a model without disjunctions: Newton's method on the dual where the objective is
//! separable, and sequential quadratic programming (SQP) otherwise.

mod convex;
mod dual;
mod multipliers;
mod separable;
mod sqp;
#[cfg(test)]
mod tests;
mod violation;

pub use crate::linear_constraint::LinearConstraint;
use baresim_core::SolveControl;
use baresim_model::model::{Model, RowOrigin};
pub use convex::solve_convex;
pub(crate) use dual::{DualFunction, DualIterate, DualLimits, DualNewton};
pub use dual::{DualProblem, SeparableObjective};
pub use separable::extract_linear_constraints;
pub use sqp::solve_with_sqp;

use crate::certificate::{CheckedBound, check_presolve};

/// The reason why a local solve terminated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TerminationStatus {
    /// The point satisfies the constraints and the Karush-Kuhn-Tucker conditions.
    Converged,
    /// No step reduces the constraint violation.
    Infeasible,
    /// The objective is unbounded below.
    Unbounded,
    /// `value` is only a lower bound: it exceeded `cutoff`, or an elastic constraint is violated.
    Cutoff,
    /// The iteration limit or the time limit was reached.
    Stalled,
}

/// The result of a local solve.
#[derive(Clone, Debug)]
pub struct LocalSolution {
    pub point: Vec<f64>,
    /// The objective value, or infinity if the model is infeasible.
    pub value: f64,
    pub status: TerminationStatus,
    /// The only field that proves anything: `status` is the solver's own opinion.
    pub dual_bound: CheckedBound,
    /// The multiplier of each row, followed by that of each active bound.
    pub multipliers: Vec<(RowOrigin, f64)>,
    /// The cost of the solve, in units of about 0.1 µs. Budgets count work units instead of wall time, so
    /// that results do not depend on system load.
    pub work_units: usize,
}

/// The starting point and parameters of a local solve.
#[derive(Clone, Copy)]
pub struct LocalSolveOptions<'a> {
    pub start: &'a [f64],
    /// The scale of each decision variable.
    pub variable_scales: &'a [f64],
    /// Multipliers of a similar model, used as a warm start.
    pub initial_multipliers: &'a [(RowOrigin, f64)],
    /// The solve may terminate once the minimum is known to exceed this value.
    pub cutoff: f64,
    /// Whether to penalize constraint violation, so that an infeasible model still gets a finite value for
    /// ranking.
    pub is_elastic: bool,
    /// [`solve_convex`] tries further solvers until the relative gap is at most this value.
    pub gap_tolerance: f64,
}

impl<'a> LocalSolveOptions<'a> {
    pub fn new(start: &'a [f64], variable_scales: &'a [f64]) -> Self {
        Self {
            start,
            variable_scales,
            initial_multipliers: &[],
            cutoff: f64::INFINITY,
            is_elastic: false,
            gap_tolerance: DEFAULT_GAP_TOLERANCE,
        }
    }
}

const DEFAULT_GAP_TOLERANCE: f64 = 1e-8;

/// The fixed setup cost that is added to `work_units` for each solve.
const SETUP_WORK_UNITS: usize = 100;

/// Finds a local minimum.
pub fn solve_model(control: &SolveControl, model: &Model, options: &LocalSolveOptions) -> LocalSolution {
    let mut solution =
        solve_without_sqp(control, model, options).unwrap_or_else(|| solve_with_sqp(control, model, options));
    solution.work_units += SETUP_WORK_UNITS;
    solution
}

/// Solves a model that needs no starting point: one that presolve found infeasible, or one that dual Newton
/// accepts. Returns `None` for any other.
pub fn solve_without_sqp(
    control: &SolveControl,
    model: &Model,
    options: &LocalSolveOptions,
) -> Option<LocalSolution> {
    if model.presolve_infeasibility == 0.0 {
        return separable::solve_separable(control, model, options);
    }
    let (point, multipliers) = (options.start.to_vec(), Vec::new());
    Some(LocalSolution {
        point,
        value: f64::INFINITY,
        status: TerminationStatus::Infeasible,
        dual_bound: check_presolve(model),
        multipliers,
        work_units: model.nonzero_count() / 4,
    })
}
