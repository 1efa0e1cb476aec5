//! Derivative-free search, the only one that applies to functions of the caller.
//!
//! Real-valued functions go to [`restarts`]. Otherwise multistart cross-entropy locates the basins, and a local
//! search then uses function values only: a cutting-plane method at large dimension K, and CMA-ES otherwise.

mod augmented_lagrangian;
mod batch_evaluator;
mod black_box;
mod coordinate_search;
mod cutting_plane;
mod elimination;
mod evolution;
mod local_search;
mod oracle_search;
mod quasi_newton;
mod restarts;

use baresim_core::{Phase, Result};
use baresim_model::expr::{Comparison, Graph, NodeId};
use baresim_model::model::{Row, RowOrigin};
use baresim_optimize::local;
use baresim_optimize::local::{LinearConstraint, SeparableObjective};
use batch_evaluator::BatchEvaluator;
use cutting_plane::CuttingPlaneSolver;
use local_search::CmaEsLocalSearch;
use oracle_search::OracleSearch;
use restarts::RestartStrategy;

use super::context::{SolveContext, Stage};
use super::cross_entropy::{self, LocalOptimizer, StartPoint};
use super::feasibility::Candidate;
use super::heuristic::run_heuristic;
use super::state::SearchState;

/// Up to this dimension, CMA-ES converges as fast as the cutting-plane method.
const MAX_SMALL_DIMENSION: usize = 15;

/// The number of local searches per restart: up to `MAX_SMALL_DIMENSION`, and above it.
const LOCAL_SEARCH_COUNTS: [usize; 2] = [8, 4];

/// After this many local searches in a restart, a perturbation of the incumbent replaces each basin-hopping
/// start.
const MIN_SEARCHES_BEFORE_PERTURBATION: usize = 4;

/// Searches for the global minimum and adds the candidates to `state`.
pub(super) fn find_minimum(context: &SolveContext, state: &mut SearchState) -> Result<()> {
    let mut penalty = cross_entropy::build_penalty(context);
    let linear_equalities = collect_linear_equalities(context);
    let needs_oracle = mark_oracle_constraints(context);
    let inequality_violation = penalty.build_total_violation(|term| term.residual.is_none());
    let oracle_violation =
        penalty.build_total_violation(|term| term.residual.is_none() && needs_oracle[term.constraint_index]);
    let total_violation = penalty.build_total_violation(|_| true);
    let graded_violation = penalty.build_total_violation(|term| {
        !context.problem.constraints[term.constraint_index].is_membership_oracle
    });
    let inequalities = build_inequalities(context, &mut penalty.graph, &needs_oracle);
    let residuals = BatchEvaluator::new(
        context,
        &penalty.graph,
        penalty.terms.iter().filter_map(|term| term.residual).collect(),
    );
    let cma_es = CmaEsLocalSearch {
        context,
        scores: BatchEvaluator::new(context, &penalty.graph, vec![inequality_violation, penalty.objective]),
        residuals,
    };
    let supports_cutting_planes = context.variable_count() > MAX_SMALL_DIMENSION
        && context.model.has_objective
        && context.model.variable_count() == context.variable_count();
    let separable_objective = supports_cutting_planes
        .then(|| SeparableObjective::from_expression(&context.model, context.model.objective))
        .flatten();
    let cutting_plane =
        separable_objective.zip(linear_equalities).map(|(separable_objective, linear_equalities)| {
            CuttingPlaneSolver::new(
                context,
                separable_objective,
                linear_equalities,
                BatchEvaluator::new(context, &penalty.graph, vec![oracle_violation]),
            )
        });
    let has_membership_oracle =
        context.problem.constraints.iter().any(|constraint| constraint.is_membership_oracle);
    if context.has_calls && !has_membership_oracle && cutting_plane.is_none() {
        let functions =
            BatchEvaluator::new(context, &penalty.graph, [vec![penalty.objective], inequalities].concat());
        state.pool.value_tolerance = restarts::VALUE_TOLERANCE;
        return run_heuristic(&mut RestartStrategy::new(context, [&functions, &cma_es.residuals]), state);
    }
    state.offer_candidates(Phase::CrossEntropy, [context.evaluate_point(context.scaling.center.clone())]);
    let optimizer = DerivativeFreeOptimizer { context, cma_es, cutting_plane };
    if context.has_calls {
        let scores = BatchEvaluator::new(
            context,
            &penalty.graph,
            vec![total_violation, penalty.objective, graded_violation],
        );
        run_heuristic(
            &mut OracleSearch { context, scores, optimizer: &optimizer, doubling_count: 0 },
            state,
        )?;
    } else {
        cross_entropy::run_multistart(context, state, &optimizer)?;
    }
    if let Some(incumbent) =
        state.incumbent().filter(|incumbent| !incumbent.is_converged && !state.should_stop())
    {
        let mut rng = context.create_rng(Stage::Confirmation, 0);
        state.offer_candidates(
            Phase::CrossEntropy,
            [optimizer.cma_es.confirm_minimum(incumbent.clone(), &mut rng, &mut 0)],
        );
    }
    Ok(())
}

/// Builds the signed violation of each inequality of the constraints for which `is_included` is true.
fn build_inequalities(context: &SolveContext, graph: &mut Graph, is_included: &[bool]) -> Vec<NodeId> {
    let constraints =
        context.problem.constraints.iter().zip(is_included).filter(|(_, is_included)| **is_included);
    let mut conjuncts =
        Vec::from_iter(constraints.flat_map(|(constraint, _)| graph.find_conjuncts(constraint.predicate)));
    conjuncts
        .retain(|&conjunct| !Comparison::from_node(graph, conjunct).is_some_and(Comparison::is_equality));
    conjuncts
        .into_iter()
        .map(|conjunct| {
            graph.build_violation(conjunct, |graph, comparison| comparison.build_violation(graph))
        })
        .collect()
}

/// Returns the equality constraints, or `None` if any is nonlinear.
fn collect_linear_equalities(context: &SolveContext) -> Option<Vec<LinearConstraint>> {
    let equalities = context.model.rows.iter().filter(|row| row.is_equality);
    local::extract_linear_constraints(&context.model, equalities.map(|row| (row.expr, true)))
}

/// Returns, for each constraint, whether it restricts more than the bounds and the equalities do.
fn mark_oracle_constraints(context: &SolveContext) -> Vec<bool> {
    let constraint_index = |row: &Row| match row.origin {
        RowOrigin::Constraint { constraint_index: index, .. } if !row.is_equality => Some(index as usize),
        _ => None,
    };
    let mut needs_oracle = vec![false; context.problem.constraints.len()];
    context
        .model
        .rows
        .iter()
        .filter_map(constraint_index)
        .chain(context.model.omitted_constraints.iter().copied())
        .for_each(|index| needs_oracle[index] = true);
    needs_oracle
}

struct DerivativeFreeOptimizer<'a> {
    context: &'a SolveContext<'a>,
    cma_es: CmaEsLocalSearch<'a>,
    cutting_plane: Option<CuttingPlaneSolver<'a>>,
}

impl LocalOptimizer for DerivativeFreeOptimizer<'_> {
    fn optimize_starts(
        &self,
        starts: Vec<StartPoint>,
        state: &SearchState,
        restart_index: usize,
    ) -> Vec<Candidate> {
        /// Local searches run in batches, so that later ones can use earlier results as a cutoff.
        const BATCH_SIZE: usize = 2;
        let search_count = LOCAL_SEARCH_COUNTS
            [usize::from(self.context.variable_count() > MAX_SMALL_DIMENSION)]
        .min(starts.len());
        let mut candidates: Vec<Candidate> = Vec::new();
        for batch in interleave_starts(starts)[..search_count]
            .chunks(BATCH_SIZE)
            .take_while(|_| !self.context.is_stopped())
        {
            let feasible_candidates =
                candidates.iter().chain(state.incumbent()).filter(|candidate| candidate.is_feasible());
            let best_known = feasible_candidates
                .min_by(|a, b| a.value.total_cmp(&b.value).then(b.is_converged.cmp(&a.is_converged)));
            let batch_results = self.context.run_local_searches(batch, |index, start_point| {
                let mut rng = self
                    .context
                    .create_rng(Stage::LocalSearch, restart_index * search_count + candidates.len() + index);
                if let Some(incumbent) = state.incumbent().filter(|_| {
                    start_point.is_basin_hop && candidates.len() >= MIN_SEARCHES_BEFORE_PERTURBATION
                }) {
                    return self.cma_es.perturb_incumbent(incumbent, best_known, &mut rng);
                }
                match self
                    .cutting_plane
                    .as_ref()
                    .and_then(|cutting_plane| cutting_plane.minimize_from(&start_point.point))
                {
                    Some(candidate) if candidate.is_converged && candidate.is_feasible() => candidate,
                    cutting_plane_result => {
                        let initial_point = cutting_plane_result
                            .as_ref()
                            .map_or(&start_point.point, |candidate| &candidate.point);
                        let candidate = self.cma_es.minimize_from(
                            initial_point,
                            &start_point.std_devs,
                            best_known,
                            &mut rng,
                        );
                        cutting_plane_result
                            .filter(|cutting_plane_result| {
                                cutting_plane_result.is_better_than(&candidate, 0.0)
                            })
                            .unwrap_or(candidate)
                    }
                }
            });
            candidates.extend(batch_results);
        }
        candidates
    }
}

/// Interleaves basin-hopping and random starts, each in rank order. Basin-hopping starts mostly return to a
/// known minimum, so ordering by rank alone would exclude the starts that could find a new one.
fn interleave_starts(starts: Vec<StartPoint>) -> Vec<StartPoint> {
    let mut counts = [0, 0];
    let mut ranked_starts: Vec<(usize, StartPoint)> = Vec::with_capacity(starts.len());
    for start_point in starts {
        let count = &mut counts[usize::from(start_point.is_basin_hop)];
        *count += 1;
        ranked_starts.push((*count, start_point));
    }
    ranked_starts.sort_by_key(|(rank, _)| *rank);
    ranked_starts.into_iter().map(|(_, start_point)| start_point).collect()
}
