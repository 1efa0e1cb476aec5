//! A subtree of the event as a margin function of the variables that it uses.

use baresim_core::random::create_rng;
use baresim_model::expr::{Evaluator, Graph, NodeId, Op};

use super::slice::{find_positions, find_support, slice_forms};
use crate::estimate::event_tree::{ComparisonRule, EventTree, HalfSpace, Leaf, Tree};
use crate::estimate::{LANE_COUNT, sample_standard_normals};

/// The number of points that measure the spread of each nonlinear margin.
const SCALING_POINT_COUNT: usize = 64;

#[derive(Clone, PartialEq)]
pub(super) enum RegionLeaf {
    HalfSpace(HalfSpace),
    /// An entry of the graph's root, divided by `scale` so that the margins of all leaves are comparable.
    Nonlinear {
        entry_index: usize,
        rule: ComparisonRule,
        scale: f64,
    },
}

/// A set of points with `dimension` coordinates.
#[derive(Clone)]
pub(super) struct Region {
    pub(super) dimension: usize,
    /// The leaves of `tree` index `leaves`.
    pub(super) tree: Tree<usize>,
    pub(super) leaves: Vec<RegionLeaf>,
    graph: Graph,
    root: NodeId,
}

impl Region {
    /// Returns the region of `tree`, and the indices of its coordinates among the variables of `source`.
    pub(super) fn new(source: &Graph, tree: &EventTree) -> (Self, Vec<u32>) {
        let (mut forms, mut support) = (Vec::new(), Vec::new());
        for leaf in tree.collect_leaves() {
            match leaf {
                Leaf::HalfSpace(half_space) => support.extend(&half_space.indices),
                Leaf::Nonlinear(inequality) => forms.push(&inequality.form),
            }
        }
        support.extend(find_support(source, &forms));
        support.sort_unstable();
        support.dedup();
        let (graph, root) = slice_forms(source, &forms, &support);
        let (mut leaves, mut entry_count) = (Vec::new(), 0);
        let tree = tree.replace_leaves(&mut |leaf| {
            leaves.push(match leaf {
                Leaf::HalfSpace(half_space) => RegionLeaf::HalfSpace(HalfSpace {
                    indices: find_positions(&support, &half_space.indices),
                    ..HalfSpace::clone(half_space)
                }),
                Leaf::Nonlinear(inequality) => {
                    entry_count += 1;
                    RegionLeaf::Nonlinear { entry_index: entry_count - 1, rule: inequality.rule, scale: 1.0 }
                }
            });
            Tree::Leaf(leaves.len() - 1)
        });
        let mut region = Self { dimension: support.len(), tree, leaves, graph, root };
        if entry_count > 0 && region.leaves.len() > 1 {
            region.scale_margins();
        }
        (region, support)
    }

    /// Scales each nonlinear margin to the interquartile range of a standard normal variable.
    fn scale_margins(&mut self) {
        let points = sample_standard_normals(&mut create_rng(0, 0), SCALING_POINT_COUNT * self.dimension);
        let mut columns = vec![Vec::new(); self.leaves.len()];
        self.create_evaluator().visit_leaf_margins(&points, |margins| {
            columns.iter_mut().zip(margins).for_each(|(column, &margin)| column.push(margin))
        });
        for (leaf, column) in self.leaves.iter_mut().zip(&mut columns) {
            column.sort_by(f64::total_cmp);
            let spread = (column[3 * SCALING_POINT_COUNT / 4] - column[SCALING_POINT_COUNT / 4]) / 1.349;
            if let (RegionLeaf::Nonlinear { scale, .. }, 1e-100..1e100) = (leaf, spread) {
                *scale = spread;
            }
        }
    }

    /// Whether the two regions are the same set, by the same computation.
    pub(super) fn is_identical(&self, other: &Self) -> bool {
        (self.dimension, &self.tree, &self.leaves) == (other.dimension, &other.tree, &other.leaves)
            && self.list_ops().eq(other.list_ops())
    }

    fn list_ops(&self) -> impl Iterator<Item = (NodeId, &Op)> {
        self.graph.find_reachable_nodes(&[self.root]).into_iter().map(|node| (node, self.graph.op(node)))
    }

    /// The number of scalar operations in one evaluation.
    pub(super) fn estimate_cost(&self) -> usize {
        let leaf_cost = |leaf: &RegionLeaf| match leaf {
            RegionLeaf::HalfSpace(half_space) => half_space.indices.len() + 4,
            RegionLeaf::Nonlinear { .. } => 4,
        };
        self.graph.estimate_cost(&[self.root]) + self.leaves.iter().map(leaf_cost).sum::<usize>()
    }

    pub(super) fn create_evaluator(&self) -> RegionEvaluator<'_> {
        RegionEvaluator { region: self, evaluator: Evaluator::new(&self.graph, &[self.root]) }
    }
}

pub(super) struct RegionEvaluator<'a> {
    pub(super) region: &'a Region,
    evaluator: Evaluator<'a, LANE_COUNT>,
}

impl RegionEvaluator<'_> {
    /// Calls `visit` with the margins of the leaves at each of the concatenated `points`.
    pub(super) fn visit_leaf_margins(&mut self, points: &[f64], mut visit: impl FnMut(&[f64])) {
        let Region { dimension, ref leaves, root, .. } = *self.region;
        let mut margins = vec![0.0; leaves.len()];
        for batch in points.chunks(LANE_COUNT * dimension) {
            self.evaluator.evaluate_points(batch);
            for (lane, point) in batch.chunks_exact(dimension).enumerate() {
                for (margin, leaf) in margins.iter_mut().zip(leaves) {
                    *margin = match *leaf {
                        RegionLeaf::HalfSpace(ref half_space) => half_space.compute_margin(point),
                        RegionLeaf::Nonlinear { entry_index, rule, scale } => {
                            rule.compute_margin(self.evaluator.get_entry(root, entry_index)[lane] / scale)
                        }
                    };
                }
                visit(&margins);
            }
        }
    }

    /// Returns the margin at each of the concatenated `points`: nonnegative exactly inside the region.
    pub(super) fn compute_margins(&mut self, points: &[f64]) -> Vec<f64> {
        let (tree, mut margins) =
            (&self.region.tree, Vec::with_capacity(points.len() / self.region.dimension));
        self.visit_leaf_margins(points, |leaf_margins| margins.push(tree.combine_margins(leaf_margins)));
        margins
    }
}
