//! Node relaxations that keep the convex parts of the model exact. Each node builds a convex model, which
//! dual Newton solves in time linear in its size if the objective is separable.

use baresim_model::model::{BranchingVariable, BranchingVariables, Interval, ModelAnalysis, RowOrigin};

use super::relaxation::{
    BranchingCandidate, HeuristicStart, NodeRelaxation, NodeRequest, NodeSolution, StartQuality,
};
use crate::local::{self, LocalSolveOptions, TerminationStatus};

/// With more branching variables than this, closing the gap is impractical.
const MAX_BRANCHING_VARIABLE_COUNT: usize = 5000;

/// In a model up to this size with a single disjunction, every alternative is solved to the end, so that its
/// local minimum can be reported.
const MAX_ENUMERATED_MODEL_SIZE: usize = 20_000;
const MAX_ENUMERATED_ALTERNATIVE_COUNT: f64 = 80.0;

/// The relaxation of a model by convex models, on the domains of its `BranchingVariables`.
pub struct ConvexRelaxation<'a> {
    branching: &'a BranchingVariables<'a>,
    center: &'a [f64],
    scales: &'a [f64],
}

/// The domain of a node, and the solution of its relaxation.
pub struct ConvexState {
    domain: Vec<Interval>,
    point: Vec<f64>,
    multipliers: Vec<(RowOrigin, f64)>,
}

impl<'a> ConvexRelaxation<'a> {
    /// `center` and `scales` describe the decision variables. Returns the reason if the relaxations are not
    /// convex, or may exclude feasible points.
    pub fn new(
        branching: &'a BranchingVariables<'a>,
        center: &'a [f64],
        scales: &'a [f64],
    ) -> Result<Self, &'static str> {
        let model = branching.model();
        if !(1..=MAX_BRANCHING_VARIABLE_COUNT).contains(&branching.variables.len()) {
            return Err("there are no branching variables, or too many");
        }
        if !branching.is_exhaustive {
            return Err("the orderings of a quantile's values are not enumerated");
        }
        if ModelAnalysis::from_model(model).has_undefined_branches(model) {
            return Err("a function may be undefined or infinite at a feasible point");
        }
        let variable_values = model.evaluate_variables(center);
        let sample_domain = [
            &branching.fix_disjunctions(&variable_values),
            &branching.root_domain[branching.disjunction_count..],
        ]
        .concat();
        match branching.build_relaxation(&sample_domain, &variable_values) {
            Some(relaxation) if relaxation.is_convex() => Ok(Self { branching, center, scales }),
            _ => Err("branching does not make the model convex"),
        }
    }

    fn should_enumerate(&self, domain: &[Interval]) -> bool {
        matches!(domain, [interval] if interval.width() == 0.0)
            && self.branching.root_domain[0].width() < MAX_ENUMERATED_ALTERNATIVE_COUNT
            && self.branching.model().nonzero_count() <= MAX_ENUMERATED_MODEL_SIZE
    }

    /// Splits the interval of the variable with the highest branching score.
    fn select_candidate(&self, domain: &[Interval], variable_values: &[f64]) -> Option<BranchingCandidate> {
        let branching = self.branching;
        let scores = branching.compute_branching_scores(domain, variable_values);
        let is_divisible = |&index: &usize| {
            domain[index].width() > 1e-12 * domain[index].low.abs().min(domain[index].high.abs())
        };
        let get_relative_width =
            |index: usize| (domain[index].width() / branching.root_domain[index].width()).min(1.0);
        let variable_index = (0..domain.len()).rev().filter(is_divisible).max_by(|&a, &b| {
            scores[a]
                .max(0.0)
                .total_cmp(&scores[b].max(0.0))
                .then(get_relative_width(a).total_cmp(&get_relative_width(b)))
        })?;
        let (interval, value) =
            (domain[variable_index], branching.evaluate_variable(variable_index, variable_values));
        let split_at =
            |high: f64, low: f64| vec![Interval::new(interval.low, high), Interval::new(low, interval.high)];
        let intervals = match branching.variables[variable_index] {
            BranchingVariable::Disjunction { is_ordered: false, .. } => {
                (interval.low as u32..=interval.high as u32).map(|i| Interval::from_point(i.into())).collect()
            }
            BranchingVariable::Disjunction { .. } => {
                let target =
                    if interval.width().is_finite() { interval.low.midpoint(interval.high) } else { value };
                let high = choose_branching_point(interval, target).floor();
                split_at(high, high + 1.0)
            }
            BranchingVariable::Spatial(_) => {
                let point = choose_branching_point(interval, value);
                split_at(point, point)
            }
        };
        let preferred_child = intervals.iter().position(|interval| interval.contains(value)).unwrap_or(0);
        let children = intervals.into_iter().map(|interval| (interval, 1.0)).collect();
        Some(BranchingCandidate { variable_index, children, preferred_child })
    }
}

impl NodeRelaxation for ConvexRelaxation<'_> {
    type State = ConvexState;

    fn create_root_state(&self) -> ConvexState {
        ConvexState {
            domain: self.branching.root_domain.clone(),
            point: self.center.to_vec(),
            multipliers: Vec::new(),
        }
    }

    fn estimate_state_size(&self) -> usize {
        size_of_val(self.center) + 2 * size_of_val(&self.branching.root_domain[..])
    }

    fn solve_node(
        &self,
        request: NodeRequest<'_, ConvexState>,
        work_units: &mut usize,
    ) -> Option<NodeSolution<ConvexState>> {
        let (branching, model, parent) = (self.branching, self.branching.model(), request.parent);
        let (mut domain, is_root) = (parent.domain.clone(), request.restriction.is_none());
        request.restriction.into_iter().for_each(|(index, interval)| domain[index] = interval);
        let cutoff = if self.should_enumerate(&domain) { f64::INFINITY } else { request.cutoff };
        let options = LocalSolveOptions {
            initial_multipliers: &parent.multipliers,
            cutoff,
            ..LocalSolveOptions::new(&parent.point, self.scales)
        };
        let relaxation = branching.build_relaxation(&domain, &model.evaluate_variables(&parent.point));
        let solution = relaxation.and_then(|relaxation| {
            let solve = |options| local::solve_convex(request.control, &relaxation, &options);
            // The root of a union often has the minimum 0, whose relative gap no solver closes. That gap is
            // irrelevant if the root is branched on, and on a large model the attempts dominate the solve.
            const MIN_NONZERO_COUNT: usize = 50_000;
            let is_large_root = is_root && model.nonzero_count() >= MIN_NONZERO_COUNT;
            let is_branched = |solution: &local::LocalSolution| {
                solution.status == TerminationStatus::Converged
                    && self.select_candidate(&domain, &model.evaluate_variables(&solution.point)).is_some()
            };
            (is_large_root && branching.disjunction_count > 0)
                .then(|| solve(LocalSolveOptions { gap_tolerance: 1.0, ..options }))
                .flatten()
                .filter(is_branched)
                .or_else(|| solve(options))
        });
        *work_units +=
            100 + 2 * model.nonzero_count() + solution.as_ref().map_or(0, |solution| solution.work_units);
        let bound = solution.as_ref().map_or(f64::NEG_INFINITY, |solution| solution.dual_bound.value());
        if bound >= cutoff {
            return None;
        }
        let (point, multipliers) =
            match solution.filter(|solution| solution.status == TerminationStatus::Converged) {
                Some(solution) => (solution.point, solution.multipliers),
                None => (parent.point.clone(), Vec::new()),
            };
        let variable_values = model.evaluate_variables(&point);
        let candidate = self.select_candidate(&domain, &variable_values);
        let start = HeuristicStart {
            assignment: candidate.is_none().then(|| domain[..branching.disjunction_count].to_vec()),
            ..HeuristicStart::from_point(
                model,
                point.clone(),
                request.cutoff,
                bound,
                StartQuality::Fractional,
            )
        };
        let start = Some(if candidate.is_none() {
            HeuristicStart { quality: StartQuality::Exact, ..start }
        } else {
            start
        });
        let state = ConvexState { domain, point, multipliers };
        Some(NodeSolution { bound, state, candidates: Vec::from_iter(candidate), start, tightening_work: 0 })
    }
}

/// Returns a point near `target` that leaves at least `MIN_CHILD_FRACTION` of a finite `interval` on each side.
fn choose_branching_point(interval: Interval, target: f64) -> f64 {
    const MIN_CHILD_FRACTION: f64 = 0.15;
    let step_from = |endpoint: f64| {
        Some((2.0 * (target - endpoint).abs()).max(endpoint.abs())).filter(|x| x.is_normal()).unwrap_or(1.0)
    };
    let margin = MIN_CHILD_FRACTION * interval.width();
    match (interval.low.is_finite(), interval.high.is_finite()) {
        (true, true) => target.max(interval.low + margin).min(interval.high - margin),
        (true, false) => interval.low + step_from(interval.low),
        (false, true) => interval.high - step_from(interval.high),
        (false, false) => {
            if target.is_finite() {
                target
            } else {
                0.0
            }
        }
    }
}
