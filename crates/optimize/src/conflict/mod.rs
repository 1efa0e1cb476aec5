//! Proposes an irreducible infeasible subset of a model's linear constraints, and the least change of their
//! right-hand sides that would make them feasible. Nothing here is a proof: the caller checks the subset.

mod elastic;
mod quick_xplain;
mod system;

use std::cell::Cell;
use std::collections::BTreeMap;

use baresim_core::SolveControl;
use baresim_model::model::{BoundConstraint, Model, RowOrigin};
use elastic::{ElasticSolution, ViolationNorm};
pub use quick_xplain::find_minimal_subset;
use system::{LinearSystem, RELATIVE_TOLERANCE};

/// The total size, in nonzeros and variables, of the linear programs that one analysis may solve.
const MAX_WORK: usize = 2_000_000;

/// The size of the largest program that is solved for the least change. Its setup cannot be interrupted.
const MAX_LEAST_CHANGE_SIZE: usize = 1_000_000;

/// A row whose multiplier is below this fraction of the largest is not part of the Farkas certificate.
const MIN_RELATIVE_MULTIPLIER: f64 = 1e-6;

/// Why the members of a [`LinearConflict`] cannot all hold.
#[derive(Clone, Debug)]
pub enum LinearCause {
    /// The rows of each member sum to the same multiple of Σq, and imply different values for it.
    UnequalSums,
    /// One row cannot hold within the bounds. `nearest_point` gives it its least violation.
    OutOfRange {
        nearest_point: Vec<f64>,
    },
    /// The bounds keep Σq from 1: at the nearest it is `sum`.
    BoundSum {
        sum: f64,
    },
    General,
}

pub struct LinearConflict {
    pub cause: LinearCause,
    pub rows: Vec<RowOrigin>,
    /// The constraints whose variable bounds the conflict needs.
    pub bound_constraints: Vec<u32>,
    /// A point within all variable bounds that minimizes the weighted sum of the rows' squared relative violations.
    pub least_violation_point: Option<Vec<f64>>,
}

/// Returns `None` if the linear constraints of `model` seem feasible, or are too large to analyze.
/// `domain_lower` is the lower bound of the problem's domain, and `scales` are the variables' magnitudes.
pub fn find_linear_conflict(
    control: &SolveControl,
    model: &Model,
    domain_lower: f64,
    scales: &[f64],
) -> Option<LinearConflict> {
    let (mut system, bounds_by_constraint) = LinearSystem::from_model(model, domain_lower, scales)?;
    let domain = system.variables.clone();
    let all_bounds = Vec::from_iter(bounds_by_constraint.values().flatten().copied());
    system.apply_bounds(&all_bounds);
    if let Some(rows) = find_crossed_bounds(&system, &all_bounds) {
        return Some(LinearConflict {
            cause: LinearCause::General,
            rows,
            bound_constraints: Vec::new(),
            least_violation_point: None,
        });
    }
    let all_rows = Vec::from_iter(0..system.rows.len());
    let (mut merged, groups) = system.merge_variables(&all_rows);
    let search = ConflictSearch { control, remaining_work: Cell::new(MAX_WORK) };
    let (mut cause, mut rows) = if let Some(sum) = merged.find_unreachable_sum() {
        (LinearCause::BoundSum { sum }, Vec::new())
    } else if let Some(rows) = find_unequal_sums(&merged) {
        (LinearCause::UnequalSums, rows)
    } else if let Some(row) = merged.find_out_of_range_row(&all_rows) {
        (LinearCause::General, vec![row])
    } else {
        let solution = search.solve_elastic(&merged).filter(ElasticSolution::is_infeasible)?;
        (LinearCause::General, list_certificate_rows(&solution))
    };
    let least_change = (!rows.is_empty() && merged.compute_size() <= MAX_LEAST_CHANGE_SIZE)
        .then(|| elastic::solve_elastic_program(control, &merged, ViolationNorm::ChiSquare));
    let least_violation_point =
        least_change.flatten().map(|solution| system.split_values(&groups, &solution.point));
    let mut bound_constraints = Vec::new();
    if !matches!(cause, LinearCause::UnequalSums) {
        let mut select_bounds = |merged: &mut LinearSystem, constraints: &[u32]| {
            system.variables.clone_from(&domain);
            constraints.iter().for_each(|constraint| system.apply_bounds(&bounds_by_constraint[constraint]));
            merged.variables = system.sum_variables(&groups, merged.variables.len());
        };
        bound_constraints =
            find_minimal_subset(&Vec::from_iter(bounds_by_constraint.keys().copied()), |constraints| {
                search.spend_work(domain.len() / 16) && {
                    select_bounds(&mut merged, constraints);
                    search.is_infeasible(&merged, &rows)
                }
            });
        select_bounds(&mut merged, &bound_constraints);
        rows = find_minimal_subset(&rows, |rows| search.is_infeasible(&merged, rows));
        if let [row] = rows[..]
            && let Some((_, values)) = merged.compute_least_violation(row)
        {
            let mut point = vec![0.0; merged.variables.len()];
            values.into_iter().for_each(|(group, value)| point[group] = value);
            cause = LinearCause::OutOfRange { nearest_point: system.split_values(&groups, &point) };
        }
    }
    let rows = rows.into_iter().map(|row| merged.rows[row].origin).collect();
    Some(LinearConflict { cause, rows, bound_constraints, least_violation_point })
}

struct ConflictSearch<'a> {
    control: &'a SolveControl,
    remaining_work: Cell<usize>,
}

impl ConflictSearch<'_> {
    /// Returns false if the budget does not cover `work`, or the solve has been stopped.
    fn spend_work(&self, work: usize) -> bool {
        let remaining_work =
            self.remaining_work.get().checked_sub(work).filter(|_| !self.control.is_stopped());
        remaining_work.inspect(|&remaining_work| self.remaining_work.set(remaining_work)).is_some()
    }

    fn solve_elastic(&self, system: &LinearSystem) -> Option<ElasticSolution> {
        /// The setup cost of a solve, in the units of `MAX_WORK`.
        const SETUP_WORK: usize = 200;
        self.spend_work(SETUP_WORK + system.compute_size())
            .then(|| elastic::solve_elastic_program(self.control, system, ViolationNorm::Absolute))?
    }

    /// Whether `rows` of `system` are infeasible. It is false once the budget is spent, so that a filter keeps
    /// its remaining members.
    fn is_infeasible(&self, system: &LinearSystem, rows: &[usize]) -> bool {
        system.find_unreachable_sum().is_some()
            || system.find_out_of_range_row(rows).is_some()
            || rows.len() > 1
                && self.spend_work(system.variables.len() / 16)
                && self
                    .solve_elastic(&system.merge_variables(rows).0)
                    .is_some_and(|solution| solution.is_infeasible())
    }
}

/// Returns the rows with nonzero multipliers, largest first.
fn list_certificate_rows(solution: &ElasticSolution) -> Vec<usize> {
    let get_magnitude = |row: usize| solution.multipliers[row].abs();
    let mut rows = Vec::from_iter(0..solution.multipliers.len());
    let threshold = MIN_RELATIVE_MULTIPLIER * rows.iter().map(|&row| get_magnitude(row)).fold(0.0, f64::max);
    rows.retain(|&row| get_magnitude(row) > threshold);
    rows.sort_by(|&a, &b| get_magnitude(b).total_cmp(&get_magnitude(a)));
    rows
}

/// Returns the origins of the bounds of the first variable whose lower bound exceeds its upper bound.
fn find_crossed_bounds(system: &LinearSystem, bounds: &[BoundConstraint]) -> Option<Vec<RowOrigin>> {
    let is_crossed = |variable: &system::Variable| {
        variable.lower - variable.upper > RELATIVE_TOLERANCE * variable.lower.abs()
    };
    let index = system.variables.iter().position(is_crossed)?;
    let find_origin = |limit: f64| {
        let bound =
            bounds.iter().find(|bound| bound.variable_index as usize == index && bound.limit == limit);
        bound.map(|bound| bound.origin)
    };
    Some(
        [system.variables[index].lower, system.variables[index].upper]
            .into_iter()
            .filter_map(find_origin)
            .collect(),
    )
}

/// Finds equality constraints whose rows sum to a multiple of Σq, as the margins of a table do. Returns the rows
/// of the first that contradicts the simplex, or else of the first two that contradict each other.
fn find_unequal_sums(system: &LinearSystem) -> Option<Vec<usize>> {
    let mut rows_by_constraint: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    for (index, row) in system.rows.iter().enumerate().filter(|(_, row)| row.is_equality) {
        if let RowOrigin::Constraint { constraint_index, .. } = row.origin {
            rows_by_constraint.entry(constraint_index).or_default().push(index);
        }
    }
    let are_close = |a: f64, b: f64| (a - b).abs() <= RELATIVE_TOLERANCE * a.abs().max(b.abs());
    // Returns the multiple of Σq, and the value that Σq must have.
    let compute_total = |rows: &[usize]| {
        let list_rows = || rows.iter().map(|&row| &system.rows[row]);
        (list_rows().map(|row| row.terms.len()).sum::<usize>() >= system.variables.len()).then_some(())?;
        let mut sums = vec![0.0; system.variables.len()];
        list_rows()
            .flat_map(|row| &row.terms)
            .for_each(|&(variable, coefficient)| sums[variable] += coefficient);
        let factor = *sums
            .first()
            .filter(|&&factor| factor != 0.0 && sums.iter().all(|&sum| are_close(sum, factor)))?;
        Some((factor.abs(), -list_rows().map(|row| row.constant).sum::<f64>() / factor))
    };
    let mut margins = rows_by_constraint.values().filter_map(|rows| Some((rows, compute_total(rows)?)));
    if system.is_simplex {
        return margins.find(|&(_, (_, total))| !are_close(total, 1.0)).map(|(rows, _)| rows.clone());
    }
    let (first_rows, (first_factor, first_total)) = margins.next()?;
    let (rows, _) = margins
        .find(|&(_, (factor, total))| are_close(factor, first_factor) && !are_close(total, first_total))?;
    Some([&first_rows[..], rows].concat())
}
