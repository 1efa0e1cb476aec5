//! Linear relaxations of any expression, for spatial branch and bound with integers (Belotti et al., 2009).
//!
//! [`lowering`] gives each elementary operation a column. At each node, [`propagation`] tightens the bounds,
//! [`node_solver`] alternates the dual simplex method with the cuts of [`separation`], [`tightening`] shrinks
//! the domain further, and [`branching`] proposes ways to split it.

mod branching;
mod builder;
mod disjunctions;
mod formulation;
mod interval_arithmetic;
mod lowering;
mod node_solver;
mod perspective_cuts;
mod polynomial;
mod propagation;
mod quadratic;
mod scaling;
mod separation;
mod strengthening;
#[cfg(test)]
mod tests;
mod tightening;
mod univariate;

use baresim_model::model::Model;
use formulation::Formulation;
use node_solver::{MAX_NODE_WORK, NodeSolver, PolyhedralState};
use propagation::EmptyDomain;
use scaling::ScaledFormulation;

use super::relaxation::{
    HeuristicStart, NodeEffort, NodeRelaxation, NodeRequest, NodeSolution, StartQuality,
};

/// The root is tightened by optimization at most this often, while that shrinks its domain.
const MAX_ROOT_TIGHTENING_COUNT: usize = 6;

/// The relaxation of a model by linear programs.
pub struct PolyhedralRelaxation<'a> {
    model: &'a Model,
    scaled: ScaledFormulation,
}

impl<'a> PolyhedralRelaxation<'a> {
    /// `reference` is the best known point, and `scales` the expected range of each decision variable. Returns
    /// the reason if `model` has no such relaxation.
    pub fn new(model: &'a Model, reference: &[f64], scales: &[f64]) -> Result<Self, &'static str> {
        if model.presolve_infeasibility > 0.0 || model.variable_count() == 0 {
            return Err("presolve has decided the model");
        }
        Ok(Self { model, scaled: ScaledFormulation::new(Formulation::from_model(model)?, reference, scales) })
    }

    /// The number of decision variables and auxiliary variables.
    pub fn column_count(&self) -> usize {
        self.scaled.formulation.column_count()
    }

    fn solve_relaxation(
        &self,
        solver: &mut NodeSolver,
        request: &NodeRequest<'_, PolyhedralState>,
    ) -> Result<usize, EmptyDomain> {
        solver.restrict_domain(request.restriction)?;
        solver.solve_with_cuts(request.effort)?;
        let is_root = request.restriction.is_none();
        let initial_work = solver.work_units;
        if request.effort == NodeEffort::Tighten && (is_root || !solver.has_fractional_column()) {
            for _ in 0..if is_root { MAX_ROOT_TIGHTENING_COUNT } else { 1 } {
                if request.control.is_stopped()
                    || solver.work_units > MAX_NODE_WORK
                    || !solver.tighten_by_optimization()?
                {
                    break;
                }
                solver.solve_with_cuts(request.effort)?;
            }
        }
        Ok(solver.work_units - initial_work)
    }
}

impl NodeRelaxation for PolyhedralRelaxation<'_> {
    type State = PolyhedralState;

    fn create_root_state(&self) -> PolyhedralState {
        PolyhedralState::from_formulation(&self.scaled)
    }

    fn estimate_state_size(&self) -> usize {
        64 * self.column_count() + self.scaled.formulation.rows.len()
    }

    fn solve_node(
        &self,
        request: NodeRequest<'_, PolyhedralState>,
        work_units: &mut usize,
    ) -> Option<NodeSolution<PolyhedralState>> {
        let mut solver = NodeSolver::new(
            request.control,
            &self.scaled,
            request.parent.clone(),
            request.parent_bound,
            request.cutoff,
        );
        let result = self.solve_relaxation(&mut solver, &request);
        *work_units += solver.work_units;
        let (tightening_work, bound) = (result.ok()?, solver.bound);
        if request.effort == NodeEffort::Probe {
            return Some(NodeSolution {
                bound,
                state: solver.state,
                candidates: Vec::new(),
                start: None,
                tightening_work,
            });
        }
        let mut candidates = solver.find_branching_candidates();
        let formulation = &self.scaled.formulation;
        let round_integer =
            |(column, &x): (usize, &f64)| if formulation.is_integer(column) { x.round() + 0.0 } else { x };
        let point =
            solver.state.point[..formulation.variable_count].iter().enumerate().map(round_integer).collect();
        let quality =
            if solver.has_fractional_column() { StartQuality::Fractional } else { StartQuality::Integral };
        let mut start = HeuristicStart::from_point(self.model, point, request.cutoff, bound, quality);
        if candidates.is_empty() {
            // A violation below the tolerance of the linear program can still matter, so the node keeps children
            // for the cutoff to prune. No cutoff prunes them at an optimum of 0.
            if !(start.quality == StartQuality::Feasible && start.estimate == 0.0) {
                candidates = solver.find_widest_candidates();
            }
            if solver.is_solved || candidates.is_empty() {
                start.quality = StartQuality::Exact;
            }
        }
        *work_units += self.model.nonzero_count() / 8;
        Some(NodeSolution {
            bound,
            state: solver.into_state(),
            candidates,
            start: Some(start),
            tightening_work,
        })
    }
}
