//! Chooses the proposal for each gate of an event tree.
//!
//! Unions and independent intersections compose the proposals of their children. Dependent half-spaces are
//! sampled as polyhedra. Whatever remains, or has too large a variance in a trial, gets a fitted mixture.

use std::sync::{Arc, Mutex};

use baresim_core::random::create_rng;
use baresim_core::{SolveControl, lock};
use baresim_engine::WeightAccumulator;
use baresim_model::expr::Graph;
use rayon::prelude::*;

use super::categorical::LogSum;
use super::independence::partition_children;
use super::plan::{MAX_SUBSET_SIZE, NEGLIGIBLE_LOG_GAP, Plan};
use super::polyhedron::Polyhedron;
use super::proposal::{FittedRegion, Proposal, Sampler, gather_coordinates};
use super::region::Region;
use super::region_fit::{RegionFit, fit_region, measure_product};
use super::tilted_product::TiltedProduct;
use super::truncated_normal::compute_log_tail;
use super::{Moments, streams};
use crate::estimate::event_tree::{EventTree, HalfSpace, Leaf, project_origin};
use crate::estimate::{LANE_COUNT, sample_standard_normals};

/// A structured proposal with a larger relative variance competes with a fitted mixture.
const MAX_UNCONTESTED_VARIANCE: f64 = 20.0;
const POLYHEDRON_TRIAL_COUNT: usize = 400;
const GATE_TRIAL_COUNT: usize = 2000;
/// The limits on the branches of a dependent gate, and on their number times their number of leaves.
const MAX_BRANCH_COUNT: usize = 512;
const MAX_BRANCH_LEAF_COUNT: usize = 20_000;
/// The limit on the number of nonlinear branches times their dimension.
const MAX_FITTED_BRANCH_WORK: usize = 4096;
/// The largest polyhedron that is factorized, at a cubic cost.
const MAX_FACE_COUNT: usize = 3000;
/// The share of a union's draws that is divided equally if the children's probabilities are estimates.
const UNIFORM_SHARE: f64 = 0.05;
/// A tilted product with a larger relative variance is replaced by a Gaussian mixture.
const MAX_PRODUCT_VARIANCE: f64 = 100.0;
/// In a union of this many parts, a draw costs much more than a candidate of one part.
const MIN_RESAMPLED_PART_COUNT: usize = 8;
const MAX_CANDIDATE_COUNT: usize = 512;
const EMPTINESS_SWEEP_COUNT: usize = 2000;

/// What a gate inherits from its ancestors.
#[derive(Clone, Copy)]
struct Budget {
    /// A part with a smaller log probability is negligible.
    log_floor: f64,
    /// The number of parts that share the pilots' work.
    part_count: usize,
    /// The number of parts whose weights multiply.
    factor_count: usize,
}

impl Budget {
    fn multiply_factors(self, factor_count: usize) -> Self {
        Self { factor_count: self.factor_count.saturating_mul(factor_count), ..self }
    }

    fn divide(self, part_count: usize) -> Self {
        Self { part_count: self.part_count.saturating_mul(part_count), ..self }
    }
}

type CachedFit = (Region, (usize, f64), Result<Arc<RegionFit>, f64>);

pub(super) struct Planner<'a> {
    control: &'a SolveControl,
    graph: &'a Graph,
    dimension: usize,
    /// A fit is a function of its key and the seed, so the cache does not affect the result.
    fits: Mutex<Vec<CachedFit>>,
}

impl<'a> Planner<'a> {
    pub(super) fn new(control: &'a SolveControl, graph: &'a Graph, dimension: usize) -> Self {
        Self { control, graph, dimension, fits: Mutex::default() }
    }

    pub(super) fn plan_event(&self, tree: &EventTree) -> Plan {
        self.plan_gate(tree, Budget { log_floor: f64::NEG_INFINITY, part_count: 1, factor_count: 1 })
    }

    fn plan_gate(&self, tree: &EventTree, budget: Budget) -> Plan {
        match tree {
            _ if self.control.is_stopped() => Plan::from_bound(0.0),
            EventTree::Constant(value) => Plan::from_constant(*value),
            EventTree::Leaf(Leaf::HalfSpace(half_space)) => Plan::from_half_space(half_space),
            EventTree::Leaf(Leaf::Nonlinear(_)) => self.plan_fitted(tree, budget),
            EventTree::Or(children) => self.plan_union(children, budget),
            EventTree::And(children) => {
                let groups = partition_children(self.graph, children);
                let budget = budget.divide(groups.len()).multiply_factors(
                    children.iter().filter(|child| !child.is_polyhedral()).count().clamp(1, groups.len()),
                );
                let plan_group = |group: &Vec<usize>| match group[..] {
                    [index] => self.plan_gate(&children[index], budget),
                    _ => self.plan_dependent(
                        &EventTree::And(group.iter().map(|&index| children[index].clone()).collect()),
                        budget,
                    ),
                };
                Plan::from_product(groups.par_iter().map(plan_group).collect())
            }
            EventTree::Threshold { children, weights, level }
                if partition_children(self.graph, children).len() == children.len() =>
            {
                let factor_count =
                    (level / weights.iter().sum::<f64>() * weights.len() as f64).ceil() as usize;
                let budget = budget.divide(children.len()).multiply_factors(factor_count);
                let plans = children.par_iter().map(|child| self.plan_gate(child, budget));
                Plan::from_threshold(plans.collect(), weights, *level)
            }
            EventTree::Threshold { .. } => self.plan_dependent(tree, budget),
        }
    }

    /// The half-spaces come first, as their total lets the other children stop early.
    fn plan_union(&self, children: &[EventTree], mut budget: Budget) -> Plan {
        let (exact, others): (Vec<_>, Vec<_>) =
            children.iter().partition(|child| matches!(child, EventTree::Leaf(Leaf::HalfSpace(_))));
        let (polyhedral, nonlinear): (Vec<_>, Vec<_>) =
            others.iter().partition(|child| child.is_polyhedral());
        let mut plans = Vec::new();
        for stage in [exact, polyhedral, nonlinear] {
            plans.par_extend(stage.par_iter().map(|child| self.plan_gate(child, budget.divide(stage.len()))));
            let log_total = plans.iter().map(Plan::log_probability).sum::<LogSum>().ln();
            budget.log_floor = budget.log_floor.max(log_total - NEGLIGIBLE_LOG_GAP - 4.0);
        }
        Plan::from_union(plans, if others.is_empty() { 0.0 } else { UNIFORM_SHARE })
    }

    /// Plans an `And` or a threshold gate whose children are dependent.
    fn plan_dependent(&self, tree: &EventTree, budget: Budget) -> Plan {
        let (leaves, is_polyhedral) = (tree.collect_leaves(), tree.is_polyhedral());
        if matches!(tree, EventTree::And(children) if children.len() == leaves.len()) {
            let half_spaces =
                leaves.iter().map(|leaf| leaf.as_half_space().cloned()).collect::<Option<Vec<_>>>();
            return match half_spaces
                .filter(|faces| faces.len() <= MAX_FACE_COUNT || self.dimension <= MAX_FACE_COUNT / 10)
            {
                Some(half_spaces) => {
                    self.compare_with_fitted(self.plan_polyhedron(half_spaces), tree, budget)
                }
                None => self.plan_fitted(tree, budget),
            };
        }
        let max_count = if is_polyhedral {
            MAX_BRANCH_COUNT
        } else {
            (MAX_FITTED_BRANCH_WORK / self.dimension).clamp(8, MAX_BRANCH_COUNT)
        };
        let branches = tree.expand_branches((4 * max_count / budget.part_count).min(max_count));
        if let Some(branches) =
            branches.filter(|branches| branches.iter().map(Vec::len).sum::<usize>() <= MAX_BRANCH_LEAF_COUNT)
        {
            let to_conjunction = |leaves: Vec<&Leaf>| {
                EventTree::from_conjuncts(leaves.into_iter().cloned().map(EventTree::Leaf))
            };
            return self.plan_union(&Vec::from_iter(branches.into_iter().map(to_conjunction)), budget);
        }
        let candidates = [
            self.plan_relaxation(tree, budget),
            plan_selection(tree)
                .map(|plan| Plan { proposal: Proposal::Joint(Box::new(plan.proposal)), ..plan }),
        ];
        let (region, support) = Region::new(self.graph, tree);
        let mut best: Option<Plan> = None;
        for mut plan in candidates.into_iter().flatten() {
            if best.as_ref().is_none_or(|best| best.moments.relative_variance > 1.0) {
                let hidden_variance = plan.moments.hidden_variance;
                plan.moments =
                    Moments { hidden_variance, ..self.run_trial(&plan.proposal, &region, &support) };
                best = Some(best.into_iter().fold(plan, select_plan));
            }
        }
        match best {
            Some(plan) => self.compare_with_fitted(plan, tree, budget),
            None => self.plan_fitted(tree, budget),
        }
    }

    /// Plans an intersection without its likely children, such as the upper bound of a count. The result
    /// samples a superset, and the draws outside the intersection are misses.
    fn plan_relaxation(&self, tree: &EventTree, budget: Budget) -> Option<Plan> {
        let EventTree::And(children) = tree else { return None };
        let (dimension, mut rng) = (self.dimension, create_rng(self.control.seed(), streams::TYPICAL_POINT));
        let points = sample_standard_normals(&mut rng, 32 * dimension);
        let is_unlikely = |child: &&EventTree| {
            let (region, support) = Region::new(self.graph, child);
            let local_points = Vec::from_iter(
                points
                    .chunks_exact(dimension)
                    .flat_map(|point| support.iter().map(|&index| point[index as usize])),
            );
            region
                .create_evaluator()
                .compute_margins(&local_points)
                .iter()
                .filter(|&&margin| margin >= 0.0)
                .count()
                < 12
        };
        let unlikely = Vec::from_iter(children.iter().filter(is_unlikely).cloned());
        (unlikely.len() < children.len())
            .then(|| self.plan_gate(&EventTree::from_conjuncts(unlikely), budget))
    }

    fn plan_polyhedron(&self, half_spaces: Vec<Arc<HalfSpace>>) -> Plan {
        let Some(polyhedron) = Polyhedron::new(half_spaces) else { return Plan::from_constant(false) };
        let mut rng = create_rng(self.control.seed(), streams::GATE_TRIAL);
        let (mut accumulator, mut coordinates) = (WeightAccumulator::EMPTY, Vec::new());
        (0..POLYHEDRON_TRIAL_COUNT)
            .for_each(|_| accumulator.push(polyhedron.sample_coordinates(&mut coordinates, &mut rng)));
        let moments = Moments::from_accumulator(&accumulator);
        if accumulator.hit_count > 0 {
            return Plan::new(
                Proposal::Polyhedron { polyhedron, log_probability: moments.log_probability },
                moments,
            );
        }
        let faces = Vec::from_iter(polyhedron.half_spaces.iter().map(|face| &**face));
        // The bound of an empty polyhedron grows without limit, and that of any other converges.
        let [early, late] = [EMPTINESS_SWEEP_COUNT / 4, EMPTINESS_SWEEP_COUNT]
            .map(|count| project_origin(&faces, self.dimension, count).1);
        if late > 100.0 && late > 2.0 * early || late.is_infinite() {
            return Plan::from_constant(false);
        }
        Plan { moments, ..Plan::from_bound(compute_log_tail(late)) }
    }

    /// Measures the weights of `proposal` on `region`, whose coordinates are at `support`.
    fn run_trial(&self, proposal: &Proposal, region: &Region, support: &[u32]) -> Moments {
        let (mut sampler, mut accumulator) =
            (Sampler::new(create_rng(self.control.seed(), streams::GATE_TRIAL)), WeightAccumulator::EMPTY);
        let (mut evaluator, mut local_point) = (region.create_evaluator(), Vec::new());
        for _ in (0..GATE_TRIAL_COUNT).take_while(|_| !self.control.is_stopped()) {
            let mut point = sample_standard_normals(&mut sampler.rng, self.dimension);
            let log_correction = sampler.draw_point(proposal, &mut point);
            let is_hit =
                evaluator.compute_margins(gather_coordinates(&mut local_point, &point, support))[0] >= 0.0;
            accumulator.push(if is_hit {
                sampler.compute_log_weight(proposal, &point, log_correction)
            } else {
                f64::NEG_INFINITY
            });
        }
        Moments::from_accumulator(&accumulator)
    }

    fn compare_with_fitted(&self, plan: Plan, tree: &EventTree, budget: Budget) -> Plan {
        let is_negligible = plan.log_probability() == f64::NEG_INFINITY
            && plan.log_unreached < budget.log_floor
            && plan.log_unreached > f64::NEG_INFINITY;
        if plan.moments.relative_variance < MAX_UNCONTESTED_VARIANCE || is_negligible {
            return plan;
        }
        log::debug!(
            "a conditional sampler has the relative variance {:.3e}; fitting a mixture",
            plan.moments.relative_variance
        );
        select_plan(self.plan_fitted(tree, budget), plan)
    }

    fn plan_fitted(&self, tree: &EventTree, budget: Budget) -> Plan {
        let (region, support) = Region::new(self.graph, tree);
        if region.dimension == 0 {
            return Plan::from_constant(true);
        }
        let particle_count = match budget.part_count.saturating_mul(region.dimension) {
            ..=400 => 1000,
            401..=4000 => 500,
            _ => 250,
        };
        let key = (particle_count, budget.log_floor);
        let cached = lock(&self.fits)
            .iter()
            .find(|entry| entry.1 == key && entry.0.is_identical(&region))
            .map(|entry| entry.2.clone());
        let fit = cached.unwrap_or_else(|| {
            let fit = self.fit_proposal(tree, &region, &support, key).map(Arc::new);
            lock(&self.fits).push((region.clone(), key, fit.clone()));
            fit
        });
        let fit = match fit {
            Ok(fit) => fit,
            Err(log_bound) => return Plan::from_bound(log_bound),
        };
        let is_resampled = budget.factor_count > 1 || budget.part_count >= MIN_RESAMPLED_PART_COUNT;
        let candidate_count =
            match (2.0 * fit.moments.total_variance() * budget.factor_count.max(2) as f64) as usize {
                count @ 4.. if is_resampled => count.min(MAX_CANDIDATE_COUNT).next_multiple_of(LANE_COUNT),
                _ => 1,
            };
        let [relative_variance, hidden_variance] =
            [fit.moments.relative_variance, fit.moments.hidden_variance]
                .map(|variance| variance / candidate_count as f64);
        let moments = Moments { relative_variance, hidden_variance, ..fit.moments };
        Plan::new(Proposal::Fitted(Box::new(FittedRegion { support, fit, region, candidate_count })), moments)
    }

    /// Tilts a sum of independent terms, and fits Gaussians to any other region.
    fn fit_proposal(
        &self,
        tree: &EventTree,
        region: &Region,
        support: &[u32],
        (particle_count, log_floor): (usize, f64),
    ) -> Result<RegionFit, f64> {
        let product = match tree {
            EventTree::Leaf(Leaf::Nonlinear(inequality)) => {
                TiltedProduct::new(self.graph, inequality, support)
            }
            _ => None,
        };
        let product = product.map(|product| measure_product(self.control, region, product));
        match product.filter(|product| product.moments.relative_variance < MAX_PRODUCT_VARIANCE) {
            Some(product) => Ok(product),
            None => fit_region(self.control, region, particle_count, log_floor),
        }
    }
}

/// Returns the better of two plans of one event. A poor proposal underestimates both the probability and the
/// variance, so a clearly larger probability decides first.
fn select_plan(first: Plan, second: Plan) -> Plan {
    let gap = first.log_probability() - second.log_probability();
    let prefers_first = match gap {
        _ if gap.is_nan() => first.log_unreached < second.log_unreached,
        _ if gap.abs() > 3.0 => gap > 0.0,
        _ => first.moments.total_variance() <= second.moments.total_variance(),
    };
    if prefers_first { first } else { second }
}

/// Plans the selection of the half-spaces of `tree` as if they were independent. Returns `None` if a leaf is
/// nonlinear, or a gate needs too many children.
fn plan_selection(tree: &EventTree) -> Option<Plan> {
    let children = tree.children().iter().map(plan_selection).collect::<Option<Vec<_>>>()?;
    match tree {
        EventTree::Constant(_) => None,
        EventTree::Leaf(leaf) => leaf.as_half_space().map(Plan::from_half_space),
        EventTree::Or(_) => Some(Plan::from_union(children, 2.0 * UNIFORM_SHARE)),
        EventTree::And(_) => {
            (children.len() <= 4 * MAX_SUBSET_SIZE as usize).then(|| Plan::from_product(children))
        }
        EventTree::Threshold { weights, level, .. } => (*level <= MAX_SUBSET_SIZE
            && weights.iter().all(|&weight| weight == 1.0))
        .then(|| Plan::from_subset(children, level.ceil() as usize)),
    }
}
