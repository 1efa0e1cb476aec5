//! A monotone Boolean function of its leaves, like a coherent fault tree.

/// Sums of weights that differ by less than this fraction of the total weight are equal.
pub(super) const WEIGHT_TOLERANCE: f64 = 1e-12;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::estimate) enum Tree<L> {
    Constant(bool),
    Leaf(L),
    And(Vec<Tree<L>>),
    Or(Vec<Tree<L>>),
    /// True where the positive `weights` of the true `children` sum to at least `level`.
    Threshold {
        children: Vec<Tree<L>>,
        weights: Vec<f64>,
        level: f64,
    },
}

impl<L> Tree<L> {
    pub(in crate::estimate) fn from_conjuncts(children: impl IntoIterator<Item = Self>) -> Self {
        Self::from_connective(false, children)
    }

    pub(in crate::estimate) fn from_disjuncts(children: impl IntoIterator<Item = Self>) -> Self {
        Self::from_connective(true, children)
    }

    /// Builds a flattened `Or` or `And` without constant children.
    pub(super) fn from_connective(is_or: bool, children: impl IntoIterator<Item = Self>) -> Self {
        let mut flattened = Vec::new();
        for child in children {
            match child {
                Self::Constant(value) if value == is_or => return child,
                Self::Constant(_) => {}
                Self::Or(nested) if is_or => flattened.extend(nested),
                Self::And(nested) if !is_or => flattened.extend(nested),
                _ => flattened.push(child),
            }
        }
        match flattened.len() {
            0 => Self::Constant(!is_or),
            1 => flattened.remove(0),
            _ if is_or => Self::Or(flattened),
            _ => Self::And(flattened),
        }
    }

    /// Builds a threshold gate, or the connective that it equals. Equal weights are normalized to 1.
    pub(super) fn from_weighted(terms: impl IntoIterator<Item = (Self, f64)>, mut level: f64) -> Self {
        let (mut children, mut weights) = (Vec::new(), Vec::new());
        for (child, weight) in terms {
            match child {
                Self::Constant(value) => level -= f64::from(value) * weight,
                _ => {
                    children.push(child);
                    weights.push(weight);
                }
            }
        }
        let (total, min_weight) =
            (weights.iter().sum::<f64>(), weights.iter().copied().fold(f64::MAX, f64::min));
        match level {
            _ if level <= 0.0 || level > total || level.is_nan() => Self::Constant(level <= 0.0),
            _ if level <= min_weight => Self::from_disjuncts(children),
            _ if level > total - min_weight => Self::from_conjuncts(children),
            _ if weights.iter().all(|&weight| weight == min_weight) => Self::Threshold {
                weights: vec![1.0; children.len()],
                children,
                level: (level / min_weight).ceil(),
            },
            _ => Self::Threshold { children, weights, level },
        }
    }

    pub(in crate::estimate) fn children(&self) -> &[Self] {
        match self {
            Self::Constant(_) | Self::Leaf(_) => &[],
            Self::And(children) | Self::Or(children) | Self::Threshold { children, .. } => children,
        }
    }

    /// Returns the leaves in depth-first order.
    pub(in crate::estimate) fn collect_leaves(&self) -> Vec<&L> {
        match self {
            Self::Leaf(leaf) => vec![leaf],
            _ => self.children().iter().flat_map(Self::collect_leaves).collect(),
        }
    }

    /// Substitutes `replace(leaf)` for each leaf, in depth-first order.
    pub(in crate::estimate) fn replace_leaves<M>(&self, replace: &mut impl FnMut(&L) -> Tree<M>) -> Tree<M> {
        let children = Vec::from_iter(self.children().iter().map(|child| child.replace_leaves(replace)));
        match self {
            Self::Constant(value) => Tree::Constant(*value),
            Self::Leaf(leaf) => replace(leaf),
            Self::And(_) => Tree::from_conjuncts(children),
            Self::Or(_) => Tree::from_disjuncts(children),
            Self::Threshold { weights, level, .. } => {
                Tree::from_weighted(children.into_iter().zip(weights.iter().copied()), *level)
            }
        }
    }

    /// Returns the disjunctive normal form, or `None` if it has more than `max_count` branches.
    pub(in crate::estimate) fn expand_branches(&self, max_count: usize) -> Option<Vec<Vec<&L>>> {
        let expand_children = || {
            self.children().iter().map(|child| child.expand_branches(max_count)).collect::<Option<Vec<_>>>()
        };
        let branches = match self {
            Self::Constant(value) => vec![Vec::new(); usize::from(*value)],
            Self::Leaf(leaf) => vec![vec![leaf]],
            Self::Or(_) => expand_children()?.concat(),
            Self::And(_) => expand_children()?.iter().try_fold(vec![Vec::new()], |branches, child| {
                intersect_branches(branches, child, max_count)
            })?,
            Self::Threshold { weights, level, .. } => {
                // The partial branches, each group with the weight that it still needs.
                let (mut open_groups, mut branches) = (vec![(*level, vec![Vec::new()])], Vec::new());
                let mut remaining_weight: f64 = weights.iter().sum::<f64>() * (1.0 + WEIGHT_TOLERANCE);
                for (child, weight) in expand_children()?.iter().zip(weights) {
                    remaining_weight -= weight;
                    for index in 0..open_groups.len() {
                        let (needed_weight, partial) = open_groups[index].clone();
                        let extended = intersect_branches(partial, child, max_count)?;
                        match needed_weight - weight {
                            ..=0.0 => branches.extend(extended),
                            needed_weight => open_groups.push((needed_weight, extended)),
                        }
                    }
                    open_groups.retain(|(needed_weight, _)| *needed_weight <= remaining_weight);
                    (branches.len() + open_groups.len() <= max_count).then_some(())?;
                }
                branches
            }
        };
        (branches.len() <= max_count).then_some(branches)
    }
}

fn intersect_branches<'a, L>(
    mut left: Vec<Vec<&'a L>>,
    right: &[Vec<&'a L>],
    max_count: usize,
) -> Option<Vec<Vec<&'a L>>> {
    if let [branch] = right {
        left.iter_mut().for_each(|leaves| leaves.extend(branch));
        return Some(left);
    }
    let pairs = left.iter().flat_map(|a| right.iter().map(move |b| [&a[..], b].concat()));
    (left.len() * right.len() <= max_count).then(|| pairs.collect())
}

impl Tree<usize> {
    /// Combines the `margins` of the leaves into one that is nonnegative exactly where the tree is true.
    pub(in crate::estimate) fn combine_margins(&self, margins: &[f64]) -> f64 {
        let child_margins = self.children().iter().map(|child| match child {
            Self::Leaf(index) => margins[*index],
            _ => child.combine_margins(margins),
        });
        match self {
            Self::Constant(value) => f64::from(*value) - 0.5,
            Self::Leaf(index) => margins[*index],
            Self::And(_) => child_margins.fold(f64::INFINITY, f64::min),
            Self::Or(_) => child_margins.fold(f64::NEG_INFINITY, f64::max),
            Self::Threshold { weights, level, .. } => {
                let (mut true_weight, mut total_weight, mut nearest_miss) = (0.0, 0.0, f64::MAX);
                for (margin, weight) in child_margins.zip(weights) {
                    true_weight += f64::from(margin >= 0.0) * weight;
                    total_weight += weight;
                    nearest_miss = nearest_miss.min(if margin < 0.0 { -margin } else { f64::MAX });
                }
                // The nearest false child breaks the ties between points with the same sum.
                let tie_break = if true_weight >= *level { 0.0 } else { nearest_miss / (1.0 + nearest_miss) };
                (true_weight - level) * weights.len() as f64 / total_weight - tie_break
            }
        }
    }

    /// Appends to `cut_set` the leaves with the largest `margins` that suffice to make the tree true.
    pub(in crate::estimate) fn collect_cut_set(&self, margins: &[f64], cut_set: &mut Vec<usize>) {
        let mut ranked =
            Vec::from_iter(self.children().iter().map(|child| child.combine_margins(margins)).enumerate());
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        match self {
            Self::Constant(_) | Self::And(_) => {}
            Self::Leaf(index) => cut_set.push(*index),
            Self::Or(_) => ranked.truncate(1),
            Self::Threshold { weights, level, .. } => {
                let mut needed_weight = *level;
                ranked.retain(|&(index, _)| {
                    let is_needed = needed_weight > 0.0;
                    needed_weight -= weights[index];
                    is_needed
                });
            }
        }
        ranked.iter().for_each(|&(index, _)| self.children()[index].collect_cut_set(margins, cut_set));
    }
}
