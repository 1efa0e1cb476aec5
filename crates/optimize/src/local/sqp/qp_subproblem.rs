//! The QP subproblem of one SQP iteration. It is solved by an active-set method if it is small, by dual
//! Newton if its Hessian is diagonal and positive, and by Clarabel otherwise.

use baresim_core::SolveControl;
use baresim_core::linalg::dot;
use clarabel::solver::{SolverStatus, SupportedConeT};

use super::active_set;
use super::hessian::Hessian;
use crate::interior_point::ClarabelProblem;
use crate::linalg::build_csc_matrix;
use crate::local::{DualProblem, LinearConstraint, SeparableObjective, TerminationStatus};

/// At Clarabel's default tolerance of 1e-8, solutions violate their constraints.
const CLARABEL_TOLERANCE: f64 = 1e-10;

/// Below this curvature, relative to a gradient of 1, the dual function is too close to piecewise linear for
/// Newton's method.
const MIN_CURVATURE: f64 = 1e-9;

/// The cost of dual Newton is quadratic in the number of rows.
const MAX_DUAL_NEWTON_ROW_COUNT: usize = 100;

/// The active-set method is the fastest up to `MAX_SMALL_DIMENSION` variables, and slower than Clarabel above
/// `MAX_ACTIVE_SET_DIMENSION`.
const MAX_SMALL_DIMENSION: usize = 24;
const MAX_ACTIVE_SET_DIMENSION: usize = 150;

/// Minimize `gradient`·x + ½ xᵀHx plus the constraint penalties, subject to `lower` and `upper`. All data are
/// scaled to order 1.
pub(super) struct QpSubproblem {
    pub(super) gradient: Vec<f64>,
    pub(super) hessian: Hessian,
    /// Bounds on the leading variables. The remaining variables are free.
    pub(super) lower: Vec<f64>,
    pub(super) upper: Vec<f64>,
    pub(super) constraints: Vec<LinearConstraint>,
}

/// The solution of a `QpSubproblem`.
pub(super) struct QpSolution {
    pub(super) step: Vec<f64>,
    pub(super) multipliers: Vec<f64>,
    /// The partial derivative of the Lagrangian with respect to each bounded variable.
    pub(super) reduced_costs: Vec<f64>,
    /// An upper bound on the suboptimality of the objective value.
    pub(super) error_bound: f64,
}

impl QpSubproblem {
    /// Evaluates the objective at `step`, excluding the penalties.
    pub(super) fn evaluate_objective(&self, step: &[f64]) -> f64 {
        dot(&self.gradient, step) + self.hessian.evaluate_quadratic_form(step)
    }

    /// Solves the subproblem and adds the cost to `work_units`.
    pub fn solve(&self, control: &SolveControl, work_units: &mut usize) -> Option<QpSolution> {
        let stored_count =
            self.gradient.len() + self.constraints.iter().map(LinearConstraint::stored_count).sum::<usize>();
        let variable_count = self.gradient.len();
        *work_units += 20 + stored_count / 4;
        let solve_with_active_set =
            || (variable_count <= MAX_ACTIVE_SET_DIMENSION).then(|| active_set::solve_qp(self)).flatten();
        let is_small = variable_count <= MAX_SMALL_DIMENSION;
        let solution = if is_small { None } else { self.solve_with_dual_newton(control) };
        let solution = solution.or_else(|| {
            *work_units += variable_count.min(MAX_ACTIVE_SET_DIMENSION).pow(3) / 50;
            solve_with_active_set()
        });
        solution.or_else(|| {
            *work_units +=
                500 + 10 * stored_count + 80 * self.gradient.len() + 3 * self.hessian.upper_triangle.len();
            self.solve_with_clarabel(control)
        })
    }

    fn solve_with_dual_newton(&self, control: &SolveControl) -> Option<QpSolution> {
        let (lower, upper) = (&self.lower[..], &self.upper[..]);
        let has_curvature = |k: usize| self.hessian.diagonal[k] >= MIN_CURVATURE || lower[k] == upper[k];
        let is_separable = self.hessian.upper_triangle.is_empty() && self.gradient.len() == lower.len();
        (is_separable
            && self.constraints.len() <= MAX_DUAL_NEWTON_ROW_COUNT
            && (0..lower.len()).all(has_curvature))
        .then_some(())?;
        let curvature = self.hessian.diagonal.iter().map(|entry| entry.max(MIN_CURVATURE)).collect();
        let objective = SeparableObjective::from_quadratic(curvature, self.gradient.clone());
        let dual = DualProblem { objective: &objective, lower, upper, constraints: &self.constraints };
        let (iterate, status) = dual.solve(control, &[], f64::INFINITY);
        let reduced_costs = dual.compute_reduced_costs(&iterate);
        (status == TerminationStatus::Converged).then_some(QpSolution {
            step: iterate.point,
            multipliers: iterate.multipliers,
            reduced_costs,
            error_bound: 0.0,
        })
    }

    fn solve_with_clarabel(&self, control: &SolveControl) -> Option<QpSolution> {
        let variable_count = self.gradient.len();
        let mut costs = self.gradient.clone();
        let (mut equalities, mut inequalities) = (ConeConstraints::default(), ConeConstraints::default());
        let mut row_indices = Vec::new();
        for constraint in &self.constraints {
            // An elastic constraint gets one slack variable for each direction in which it can be violated.
            let slack_signs = if constraint.penalty.is_finite() {
                &[-1.0, 1.0][..1 + usize::from(constraint.is_equality)]
            } else {
                &[]
            };
            let slacks: Vec<(usize, f64)> = (costs.len()..).zip(slack_signs.iter().copied()).collect();
            costs.extend(slack_signs.iter().map(|_| constraint.penalty));
            slacks.iter().for_each(|&(slack, _)| _ = inequalities.push_row([(slack, -1.0)], 0.0));
            let rows = if constraint.is_equality { &mut equalities } else { &mut inequalities };
            row_indices.push(rows.push_row(constraint.terms().chain(slacks), -constraint.constant));
        }
        let first_bound_row = equalities.right_hand_sides.len() + inequalities.right_hand_sides.len();
        for (k, (&lower, &upper)) in self.lower.iter().zip(&self.upper).enumerate() {
            // A fixed variable appears in no constraint, so its bounds can be relaxed to give the strict
            // interior that the method requires.
            let bound_relaxation = f64::from(lower == upper);
            inequalities.push_row([(k, -1.0)], bound_relaxation - lower);
            inequalities.push_row([(k, 1.0)], bound_relaxation + upper);
        }

        let first_inequality_row = equalities.right_hand_sides.len();
        let cones = [
            SupportedConeT::ZeroConeT(first_inequality_row),
            SupportedConeT::NonnegativeConeT(inequalities.right_hand_sides.len()),
        ];
        let inequality_entries =
            inequalities.entries.into_iter().map(|(i, j, entry)| (i + first_inequality_row, j, entry));
        let right_hand_sides = [equalities.right_hand_sides, inequalities.right_hand_sides].concat();
        let rows = build_csc_matrix(
            right_hand_sides.len(),
            costs.len(),
            equalities.entries.into_iter().chain(inequality_entries),
        );
        let diagonal = self
            .hessian
            .diagonal
            .iter()
            .enumerate()
            .filter(|entry| *entry.1 != 0.0)
            .map(|(k, &entry)| (k, k, entry));
        let hessian = build_csc_matrix(
            costs.len(),
            costs.len(),
            diagonal.chain(self.hessian.upper_triangle.iter().copied()),
        );
        let problem = ClarabelProblem {
            hessian,
            costs,
            matrix: rows,
            constants: right_hand_sides,
            cones: cones.into(),
        };
        let solution = problem.solve(control, CLARABEL_TOLERANCE)?;

        let (x, duals) = (&solution.x, &solution.z);
        let error_bound = match solution.status {
            SolverStatus::Solved => 10.0 * CLARABEL_TOLERANCE,
            SolverStatus::AlmostSolved | SolverStatus::InsufficientProgress => 1e-6,
            _ => return None,
        };
        let get_multiplier = |(constraint, row_index): (&LinearConstraint, usize)| {
            duals[row_index + if constraint.is_equality { 0 } else { first_inequality_row }]
        };
        let reduced_costs: Vec<f64> =
            duals[first_bound_row..].chunks(2).map(|pair| pair[0] - pair[1]).collect();
        let mut step = x[..variable_count].to_vec();
        for (k, &cost) in reduced_costs.iter().enumerate() {
            // An interior-point solution does not reach its active bounds exactly, so it is snapped to them.
            let bound = if cost > 0.0 { self.lower[k] } else { self.upper[k] };
            let is_active = (step[k] - bound).abs() < 1e-8_f64.min(cost.abs());
            step[k] = if is_active { bound } else { step[k].max(self.lower[k]).min(self.upper[k]) };
        }
        let multipliers = self.constraints.iter().zip(row_indices).map(get_multiplier).collect();
        step.iter().all(|x| x.is_finite()).then_some(QpSolution {
            step,
            multipliers,
            reduced_costs,
            error_bound,
        })
    }
}

/// The constraints of one cone: `entries`·x ≤ `right_hand_sides`, or the same with equality.
#[derive(Default)]
struct ConeConstraints {
    entries: Vec<(usize, usize, f64)>,
    right_hand_sides: Vec<f64>,
}

impl ConeConstraints {
    fn push_row(&mut self, terms: impl IntoIterator<Item = (usize, f64)>, right_hand_side: f64) -> usize {
        let row = self.right_hand_sides.len();
        self.entries.extend(terms.into_iter().map(|(column, entry)| (row, column, entry)));
        self.right_hand_sides.push(right_hand_side);
        row
    }
}

#[cfg(test)]
mod tests {
    use baresim_core::random::create_rng;
    use rand::RngExt;

    use super::*;
    use crate::test_problems::create_control;

    #[test]
    fn qp_solvers_agree_on_random_subproblems() {
        const DIMENSION: usize = 8;
        for seed in 0..100 {
            let mut rng = create_rng(seed, 0);
            let mut draw_vector = |low: f64, high: f64| -> Vec<f64> {
                (0..DIMENSION).map(|_| rng.random_range(low..high)).collect()
            };
            let create_constraint = |row_index: usize| {
                let terms = draw_vector(-1.0, 1.0).into_iter().enumerate();
                let mut constraint = LinearConstraint::new(DIMENSION, terms, draw_vector(-0.3, 0.3)[0]);
                (constraint.is_equality, constraint.penalty) = (row_index == 0, 10.0);
                constraint
            };
            let constraints: Vec<LinearConstraint> = (0..3).map(create_constraint).collect();
            let subproblem = QpSubproblem {
                gradient: draw_vector(-1.0, 1.0),
                hessian: Hessian { diagonal: draw_vector(0.1, 2.0), upper_triangle: Vec::new() },
                lower: draw_vector(-1.0, -0.1),
                upper: draw_vector(0.1, 1.0),
                constraints,
            };
            let control = create_control();
            let expected = subproblem.solve_with_clarabel(&control).unwrap().step;
            for solution in [active_set::solve_qp(&subproblem), subproblem.solve_with_dual_newton(&control)] {
                let actual = solution.unwrap().step;
                let agrees = actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4);
                assert!(agrees, "seed {seed}: expected {expected:?}, got {actual:?}");
            }
        }
    }
}
