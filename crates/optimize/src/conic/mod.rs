//! The conic path: sends a whole convex program to Clarabel, over linear, second-order, exponential and power
//! cones, and returns its primal and dual points for the checker.

mod builder;
mod epigraph;
mod orthogonalization;
mod scaling;

use baresim_core::SolveControl;
use baresim_model::model::UnivariateFunction;
use builder::{ConicProblem, Operand};
use clarabel::solver::SolverStatus;
use orthogonalization::orthogonalize_columns;
use scaling::Scaling;

use crate::certificate::DualPoint;
use crate::convex_program::{ConvexProgram, NodeKind};
use crate::interior_point::ClarabelProblem;
use crate::linalg::build_csc_matrix;

/// Clarabel's tolerance on the residuals and the gap. It returns its best iterate if it cannot reach it.
const TOLERANCE: f64 = 1e-12;

/// A variable within this many units of a bound may be moved onto it.
const SNAP_DISTANCE: f64 = 1e-7;

/// What the conic solver believes. None of it is trusted.
pub(crate) enum ConicOutcome {
    /// `snapped_point` is `point` with each variable at an active bound moved onto it.
    Optimal {
        point: Vec<f64>,
        snapped_point: Vec<f64>,
        dual: DualPoint,
    },
    Infeasible(DualPoint),
    Unbounded {
        direction: Vec<f64>,
    },
}

pub(crate) struct ConicSolution {
    pub(crate) outcome: ConicOutcome,
    /// The unit of each decision variable.
    pub(crate) variable_scales: Vec<f64>,
    pub(crate) work_units: usize,
}

/// Solves `program` in coordinates centered on `center`. Returns `None` if a node has no conic representation
/// or the solver fails.
pub(crate) fn solve_conic(
    control: &SolveControl,
    program: &ConvexProgram,
    center: &[f64],
    default_scales: &[f64],
    is_near_optimal: bool,
) -> Option<ConicSolution> {
    let scaling = Scaling::new(program, center, default_scales, is_near_optimal);
    (!control.is_stopped()).then_some(())?;
    let mut problem = ConicProblem::new(&scaling);
    let decision_column_count = problem.costs.len();
    let quadratic_weights = add_nodes(&mut problem)?;
    let bound_rows = add_constraints(&mut problem);
    let objective_unit = set_objective(&mut problem, &quadratic_weights);
    (!control.is_stopped()).then_some(())?;
    let basis = orthogonalize_columns(&mut problem, decision_column_count);
    let mut solution = build_clarabel_problem(&problem)?.solve(control, TOLERANCE)?;
    log::debug!("Clarabel: {:?} after {} iterations", solution.status, solution.iterations);
    solution.x.iter().chain(&solution.z).all(|x| x.is_finite()).then_some(())?;
    if let Some(basis) = basis {
        let steps = basis.solve(&solution.x);
        solution.x[..decision_column_count].copy_from_slice(&steps);
    }
    let variables = 0..program.variable_count();
    let get_step =
        |k: usize| problem.column_indices[k].map_or(0.0, |column| solution.x[column] * scaling.units[k]);
    let extract_dual_point = |point: &[f64], weights: Vec<f64>| {
        let mut dual = DualPoint::from_tangents(program, &program.evaluate(point), &[], |_| None);
        let cone_duals: Vec<f64> = solution.z.iter().map(|z| z * objective_unit).collect();
        problem.extract_dual_point(&cone_duals, weights, &mut dual);
        dual
    };
    let outcome = match solution.status {
        SolverStatus::PrimalInfeasible | SolverStatus::AlmostPrimalInfeasible => {
            ConicOutcome::Infeasible(extract_dual_point(center, vec![0.0; program.index_count]))
        }
        SolverStatus::DualInfeasible | SolverStatus::AlmostDualInfeasible => {
            ConicOutcome::Unbounded { direction: variables.clone().map(get_step).collect() }
        }
        _ => {
            let get_value =
                |k| (center[k] + get_step(k)).max(program.model.lower[k]).min(program.model.upper[k]);
            let point: Vec<f64> = variables.clone().map(get_value).collect();
            let mut snapped_point = point.clone();
            for (row, k, bound) in bound_rows {
                if solution.s[row] < solution.z[row].min(SNAP_DISTANCE) {
                    snapped_point[k] = bound;
                }
            }
            ConicOutcome::Optimal {
                dual: extract_dual_point(&point, quadratic_weights),
                point,
                snapped_point,
            }
        }
    };
    let work_units =
        (2 + solution.iterations as usize) * (20 + problem.entries.len() + 3 * problem.constants.len());
    Some(ConicSolution { outcome, variable_scales: scaling.units[variables].to_vec(), work_units })
}

/// A positive unit for each decision variable near `point`, in any units of the problem.
pub(crate) fn compute_variable_scales(
    program: &ConvexProgram,
    point: &[f64],
    default_scales: &[f64],
) -> Vec<f64> {
    let units = Scaling::new(program, point, default_scales, false).units;
    units[..program.variable_count()].iter().map(|unit| unit.max(f64::MIN_POSITIVE)).collect()
}

/// Adds each node whose arguments can vary. A square that only the objective uses becomes a column of the
/// quadratic objective and not a cone. Returns the objective's coefficient for those, by variable index.
fn add_nodes(problem: &mut ConicProblem) -> Option<Vec<f64>> {
    let (scaling, program) = (problem.scaling, problem.scaling.program);
    let mut costs = vec![0.0; program.index_count];
    program.view(program.objective).terms().for_each(|(index, cost)| costs[index] = cost);
    let arguments = program.nodes.iter().flat_map(|node| program.get_arguments(node).iter().copied());
    for expr in arguments.chain(program.rows.iter().map(|row| row.0)) {
        program.view(expr).terms().for_each(|(index, _)| costs[index] = 0.0);
    }
    let mut quadratic_weights = vec![0.0; program.index_count];
    for node in program.nodes.iter().filter(|node| scaling.units[node.index] != 0.0) {
        let column = problem.add_column();
        if costs[node.index] > 0.0 && matches!(node.kind, NodeKind::Univariate(UnivariateFunction::SQUARE, _))
        {
            let factor = scaling.compute_argument_size(node).recip();
            problem.add_zero(&[
                (Operand::Argument(node.arguments.start), factor),
                (Operand::Column(column), -1.0),
            ]);
            problem.curvatures.push((column, 2.0 * costs[node.index] * scaling.units[node.index]));
            quadratic_weights[node.index] = costs[node.index];
        } else {
            problem.column_indices[node.index] = Some(column);
            problem.add_epigraph(node)?;
        }
    }
    Some(quadratic_weights)
}

/// Adds the rows and the finite variable bounds. Returns the (row, variable index, value) of each bound.
fn add_constraints(problem: &mut ConicProblem) -> Vec<(usize, usize, f64)> {
    let (scaling, program) = (problem.scaling, problem.scaling.program);
    for (row_index, &(expr, is_equality)) in program.rows.iter().enumerate() {
        let row = [(Operand::Row(row_index), -scaling.compute_size(expr).recip())];
        if is_equality { problem.add_zero(&row) } else { problem.add_nonnegative(&row) }
    }
    let mut bound_rows = Vec::new();
    for k in (0..program.variable_count()).filter(|&k| scaling.units[k] > 0.0) {
        let bounds = program.get_bounds(k);
        for (bound, sign) in
            [(bounds.low, 1.0), (bounds.high, -1.0)].into_iter().filter(|side| side.0.is_finite())
        {
            let factor = sign / scaling.units[k].max((scaling.centers[k] - bound).abs());
            bound_rows.push((problem.constants.len(), k, bound));
            problem.add_nonnegative(&[(Operand::Variable(k), factor), (Operand::Constant(bound), -factor)]);
        }
    }
    bound_rows
}

/// Sets the costs, and returns the unit by which the objective is divided.
fn set_objective(problem: &mut ConicProblem, quadratic_weights: &[f64]) -> f64 {
    let (scaling, program) = (problem.scaling, problem.scaling.program);
    let unit = Some(scaling.compute_variation(program.objective)).filter(|unit| *unit > 0.0).unwrap_or(1.0);
    for (index, cost) in
        program.view(program.objective).terms().filter(|term| quadratic_weights[term.0] == 0.0)
    {
        if let Some(column) = problem.column_indices[index] {
            problem.costs[column] = cost * scaling.units[index] / unit;
        }
    }
    problem.curvatures.iter_mut().for_each(|entry| entry.1 /= unit);
    unit
}

/// Returns `None` if `problem` is empty or has an entry that is not finite.
fn build_clarabel_problem(problem: &ConicProblem) -> Option<ClarabelProblem> {
    let (row_count, column_count) = (problem.constants.len(), problem.costs.len());
    let entries =
        problem.entries.iter().map(|entry| entry.2).chain(problem.curvatures.iter().map(|entry| entry.1));
    let is_finite =
        entries.chain(problem.constants.iter().chain(&problem.costs).copied()).all(f64::is_finite);
    let curvatures = problem.curvatures.iter().map(|&(column, curvature)| (column, column, curvature));
    (row_count > 0 && column_count > 0 && is_finite).then(|| ClarabelProblem {
        hessian: build_csc_matrix(column_count, column_count, curvatures),
        costs: problem.costs.clone(),
        matrix: build_csc_matrix(row_count, column_count, problem.entries.iter().copied()),
        constants: problem.constants.clone(),
        cones: problem.cones.clone(),
    })
}
