//! Converts an inequality in one linear function of the variables to intervals of that function.
//!
//! This makes a bound on an input of any distribution a half-space. The boundaries are found by bisection of
//! the inequality as written, in f64.

use std::sync::LazyLock;

use baresim_model::expr::Graph;

use super::region::Region;
use crate::estimate::event_tree::{EventTree, HalfSpace, Leaf, TreeBuilder};

/// An inequality with more boundaries and local maxima than this may oscillate between the grid points.
const MAX_FEATURE_COUNT: usize = 16;
const BISECTION_COUNT: usize = 50;
/// Tabulated quantiles are slow beyond this distance, so it is scanned only if the set is not much nearer.
const NEAR_LIMIT: f64 = 13.0;

/// Steps of 1/32 near 0, and of 2% far from it, to about ±16,000.
static GRID: LazyLock<Vec<f64>> =
    LazyLock::new(|| (-500..=500).map(|k| 1.5 * (f64::from(k) / 50.0).sinh()).collect());

pub(super) fn resolve_ridges(graph: &Graph, builder: &mut TreeBuilder, tree: &EventTree) -> EventTree {
    tree.replace_leaves(&mut |leaf| {
        let unchanged = EventTree::Leaf(leaf.clone());
        let Leaf::Nonlinear(inequality) = leaf else { return unchanged };
        let direction = builder.find_ridge_direction(&inequality.form);
        direction.and_then(|direction| find_intervals(graph, &unchanged, &direction)).unwrap_or(unchanged)
    })
}

fn find_intervals(graph: &Graph, leaf: &EventTree, direction: &HalfSpace) -> Option<EventTree> {
    let (region, support) = Region::new(graph, leaf);
    let get_component = |index| direction.indices.binary_search(index).map_or(0.0, |k| direction.normal[k]);
    let (normal, mut evaluator) =
        (Vec::from_iter(support.iter().map(get_component)), region.create_evaluator());
    let mut compute_margins = |distances: &[f64]| {
        evaluator.compute_margins(&Vec::from_iter(
            distances.iter().flat_map(|t| normal.iter().map(move |x| t * x)),
        ))
    };
    let mut scan_grid = |grid: &[f64]| Vec::from_iter(grid.iter().copied().zip(compute_margins(grid)));
    let mut samples = scan_grid(
        &GRID[GRID.partition_point(|&t| t < -NEAR_LIMIT)..GRID.partition_point(|&t| t < NEAR_LIMIT)],
    );
    if !samples.iter().any(|&(t, margin)| margin >= 0.0 && t.abs() < NEAR_LIMIT - 2.0) {
        samples = scan_grid(&GRID);
    }
    // A local maximum outside the set may conceal an interval that is narrower than the grid.
    let is_peak = |window: &&[(f64, f64)]| window[1].1 < 0.0 && window[1].1 > window[0].1.max(window[2].1);
    let peaks = Vec::from_iter(samples.windows(3).filter(is_peak).map(|window| (window[0].0, window[2].0)));
    (peaks.len() <= MAX_FEATURE_COUNT).then_some(())?;
    for (mut lower, mut upper) in peaks {
        for _ in 0..BISECTION_COUNT {
            let thirds = [(2.0 * lower + upper) / 3.0, (lower + 2.0 * upper) / 3.0];
            let margins = compute_margins(&thirds);
            if margins[0] < margins[1] { lower = thirds[0] } else { upper = thirds[1] }
        }
        samples.push((lower, compute_margins(&[lower])[0]));
    }
    samples.sort_by(|a, b| a.0.total_cmp(&b.0));
    let crossings =
        Vec::from_iter(samples.windows(2).filter(|pair| (pair[0].1 >= 0.0) != (pair[1].1 >= 0.0)));
    (crossings.len() <= MAX_FEATURE_COUNT).then_some(())?;
    let mut endpoints = Vec::from_iter((samples[0].1 >= 0.0).then_some(f64::NEG_INFINITY));
    for pair in crossings {
        let (mut inside, mut outside) =
            if pair[0].1 >= 0.0 { (pair[0].0, pair[1].0) } else { (pair[1].0, pair[0].0) };
        for _ in 0..BISECTION_COUNT {
            let middle = inside.midpoint(outside);
            *(if compute_margins(&[middle])[0] >= 0.0 { &mut inside } else { &mut outside }) = middle;
        }
        endpoints.push(inside);
    }
    endpoints.push(f64::INFINITY);
    let build_interval = |&[lower, upper]: &[f64; 2]| {
        let faces = [direction.to_parallel(1.0, lower), direction.to_parallel(-1.0, -upper)];
        EventTree::from_conjuncts(faces.map(EventTree::from_half_space))
    };
    Some(EventTree::from_disjuncts(endpoints.as_chunks().0.iter().map(build_interval)))
}
