//! Partitions the children of a gate into groups that are independent under the standard normal law.

use std::collections::{BTreeMap, HashMap};

use baresim_model::expr::Graph;

use super::slice::find_support;
use crate::estimate::event_tree::{EventTree, HalfSpace, Leaf};

/// Two normals are orthogonal if their cosine is below this.
const ORTHOGONALITY_TOLERANCE: f64 = 1e-11;

/// Returns the indices of `children` by group. Two leaves are independent if they share no variable, or if
/// they are half-spaces with orthogonal normals.
pub(super) fn partition_children(graph: &Graph, children: &[EventTree]) -> Vec<Vec<usize>> {
    let mut groups = DisjointSets(Vec::from_iter(0..children.len()));
    // The child index and the half-space of each leaf, and the leaves that use each variable.
    let (mut leaves, mut users) =
        (Vec::<(usize, Option<&HalfSpace>)>::new(), HashMap::<u32, Vec<usize>>::new());
    let mut last_comparison = Vec::new();
    for (child_index, child) in children.iter().enumerate() {
        for leaf in child.collect_leaves() {
            let (half_space, support) = match leaf {
                Leaf::HalfSpace(half_space) => (Some(&**half_space), half_space.indices.clone()),
                Leaf::Nonlinear(inequality) => {
                    (None, Vec::from_iter(find_support(graph, &[&inequality.form])))
                }
            };
            for index in support {
                let (users, mut is_joined) = (users.entry(index).or_default(), false);
                for &other_index in users.iter() {
                    let (other_child, other_space) = leaves[other_index];
                    if std::mem::replace(&mut last_comparison[other_index], leaves.len()) != leaves.len()
                        && groups.find_root(other_child) != groups.find_root(child_index)
                        && half_space
                            .zip(other_space)
                            .is_none_or(|(a, b)| a.compute_cosine(b).abs() > ORTHOGONALITY_TOLERANCE)
                    {
                        groups.join_sets(other_child, child_index);
                    }
                    // A nonlinear user of the variable joins every later one, so this leaf need not be listed.
                    is_joined |= other_space.is_none();
                }
                users.extend((!is_joined).then_some(leaves.len()));
            }
            leaves.push((child_index, half_space));
            last_comparison.push(usize::MAX);
        }
    }
    let mut members = BTreeMap::<usize, Vec<usize>>::new();
    (0..children.len()).for_each(|index| members.entry(groups.find_root(index)).or_default().push(index));
    members.into_values().collect()
}

/// A union-find structure: the parent of each element.
struct DisjointSets(Vec<usize>);

impl DisjointSets {
    fn find_root(&mut self, mut index: usize) -> usize {
        while self.0[index] != index {
            self.0[index] = self.0[self.0[index]];
            index = self.0[index];
        }
        index
    }

    fn join_sets(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find_root(a), self.find_root(b));
        self.0[a.max(b)] = a.min(b);
    }
}
