//! Cyclic coordinate search with a global line search. It finds the minimum of a function that is multimodal
//! but nearly separable with a number of evaluations that is linear in the dimension.

use super::black_box::{BlackBox, Sample};

/// The grid on each axis has this many points, and extends this many scales from the start.
const GRID_POINT_COUNT: usize = 128;
const GRID_RADIUS: f64 = 3.0;

/// The best few local minima of the grid are each refined by this many bisections.
const REFINED_MINIMUM_COUNT: usize = 5;
const BISECTION_COUNT: usize = 6;

/// Minimizes along each axis in turn, from the coordinates 0. `black_box` keeps the best sample.
pub(super) fn search_axes(black_box: &mut BlackBox) {
    let mut current = black_box.evaluate_point(vec![0.0; black_box.dimension()]);
    let compare = |a: &Sample, b: &Sample| a.to_score().compare(&b.to_score());
    for k in 0..black_box.dimension() {
        if black_box.context.is_stopped() {
            return;
        }
        let (low, high) = (black_box.lower[k].max(-GRID_RADIUS), black_box.upper[k].min(GRID_RADIUS));
        let move_to = |coordinate: f64| {
            let mut coordinates = current.coordinates.clone();
            coordinates[k] = coordinate.max(low).min(high);
            coordinates
        };
        let mut spacing = (high - low) / (GRID_POINT_COUNT - 1) as f64;
        let grid = black_box
            .evaluate_batch((0..GRID_POINT_COUNT).map(|i| move_to(low + spacing * i as f64)).collect());
        let is_local_minimum = |&i: &usize| {
            grid[i.saturating_sub(1)..(i + 2).min(grid.len())]
                .iter()
                .all(|other| compare(&grid[i], other).is_le())
        };
        let mut minima = Vec::from_iter((0..grid.len()).filter(is_local_minimum).map(|i| grid[i].clone()));
        minima.sort_by(compare);
        minima.truncate(REFINED_MINIMUM_COUNT);
        for _ in 0..BISECTION_COUNT {
            spacing /= 2.0;
            let batch = minima
                .iter()
                .flat_map(|minimum| [-spacing, spacing].map(|step| move_to(minimum.coordinates[k] + step)));
            for (index, neighbor) in black_box.evaluate_batch(batch.collect()).into_iter().enumerate() {
                if compare(&neighbor, &minima[index / 2]).is_lt() {
                    minima[index / 2] = neighbor;
                }
            }
        }
        current = minima.into_iter().fold(current, |best, minimum| std::cmp::min_by(best, minimum, compare));
    }
}
