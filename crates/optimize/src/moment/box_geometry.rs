//! Where a box of scalars is solved and where it is split.
//!
//! Near a minimum the value is quadratic, so a tangent at distance d from the minimum bounds it only from d/2
//! outward. The boxes therefore grow geometrically with their distance from the best known point, the focus, and
//! each is solved near its inner side.

use baresim_core::linalg::add_scaled;
use baresim_model::model::Interval;
use baresim_model::moment::Threshold;

use super::scalar_qp::create_diagonal;
use super::solver::MomentSolver;
use crate::certificate::tighten_ranges;

/// A scalar is not split further than this fraction of its scale.
const MIN_WIDTH: f64 = 1e-12;

/// A box is solved at no more than this multiple of its distance from the focus.
const ANCHOR_DISTANCE_FACTOR: f64 = 1.5;

/// A range is split geometrically if its far end is at more than this multiple of the box's distance.
const MIN_GEOMETRIC_RATIO: f64 = 4.0;

/// The best known scalars, and the scaled distance from them within which the value is within the tolerance.
pub(super) struct Focus<'a> {
    pub(super) scalars: &'a [f64],
    pub(super) radius: f64,
}

impl MomentSolver<'_> {
    /// The tightened ranges of all scalars, with the level fixed at `level` if that is given.
    pub(super) fn build_root_ranges(&self, level: Option<f64>) -> Option<Vec<Interval>> {
        let mut ranges: Vec<Interval> = self.problem.scalars.iter().map(|scalar| scalar.range).collect();
        if let Some((index, level)) = self.get_level_index().zip(level) {
            ranges[index] = Interval::from_point(level);
        }
        self.tighten_box(&mut ranges).then_some(ranges)
    }

    /// Propagates the rows, and rounds the range of each quantile inward to values of its data.
    pub(super) fn tighten_box(&self, ranges: &mut [Interval]) -> bool {
        let round_range = |(index, range): (usize, &mut Interval)| {
            let values =
                if self.is_quantile(index) { self.get_values_in(index, *range) } else { return true };
            values.first().zip(values.last()).map(|(&low, &high)| *range = Interval::new(low, high)).is_some()
        };
        tighten_ranges(self.problem, ranges) && ranges.iter_mut().enumerate().all(round_range)
    }

    fn get_values_in(&self, index: usize, range: Interval) -> &[f64] {
        let support = self.get_support(index);
        let values = &support[support.partition_point(|&x| x < range.low)..];
        &values[..values.partition_point(|&x| x <= range.high)]
    }

    /// The width of each scalar that the search may move, and 0 for the others.
    pub(super) fn get_widths(&self, ranges: &[Interval]) -> Vec<f64> {
        let get_width = |(index, range): (usize, &Interval)| match self.get_threshold(index) {
            Some(Threshold { tail_moments: Some(_), is_capped: false, .. }) => 0.0,
            _ if self.is_free_scalar(index, ranges) => range.width().min(1e6 * self.scales[index]),
            _ => 0.0,
        };
        ranges.iter().enumerate().map(get_width).collect()
    }

    /// The scaled distance of the box from the focus, in the maximum norm.
    fn measure_distance(&self, ranges: &[Interval], focus: &Focus) -> f64 {
        let measure = |index: usize| {
            (ranges[index].low - focus.scalars[index]).max(focus.scalars[index] - ranges[index].high)
                / self.scales[index]
        };
        let widths = self.get_widths(ranges);
        (0..ranges.len())
            .filter(|&index| widths[index] > 0.0 && !self.is_quantile(index))
            .map(measure)
            .fold(0.0, f64::max)
    }

    /// The scalars at which the box is solved. Those that are not searched keep their values in `parent`.
    pub(super) fn choose_anchor(
        &self,
        ranges: &[Interval],
        parent: &[f64],
        focus: Option<&Focus>,
    ) -> Vec<f64> {
        let distance =
            focus.map(|focus| (focus.scalars, ANCHOR_DISTANCE_FACTOR * self.measure_distance(ranges, focus)));
        let choose_value = |(index, range): (usize, &Interval)| {
            let center =
                if range.width().is_finite() { range.low.midpoint(range.high) } else { parent[index] };
            let value = match (self.get_threshold(index), distance) {
                (Some(Threshold { tail_moments: Some(_), is_capped: false, .. }), _) => return parent[index],
                (_, Some((focus, distance))) => center
                    .min(focus[index] + distance * self.scales[index])
                    .max(focus[index] - distance * self.scales[index]),
                _ => center,
            };
            value.max(range.low).min(range.high)
        };
        let mut scalars: Vec<f64> = ranges.iter().enumerate().map(choose_value).collect();
        if self.measure_scalar_violation(&scalars, &[]).0 > 1e-9 {
            let (basis, gradient) =
                (create_diagonal(&self.get_widths(ranges), 1.0), vec![0.0; scalars.len()]);
            if let Some(projection) = self.solve_scalar_qp(&scalars, &gradient, &basis, ranges) {
                add_scaled(&mut scalars, 1.0, &projection.step);
            }
        }
        for (index, range) in ranges.iter().enumerate() {
            if let Some(&Threshold { tail_moments: None, is_capped, .. }) = self.get_threshold(index) {
                scalars[index] = if is_capped { range.high } else { range.low };
            }
        }
        scalars
    }

    /// Splits the scalar with the largest relative width. Returns `None` if every range is a point, or if one is
    /// unbounded.
    pub(super) fn split_box(&self, ranges: &[Interval], focus: Option<&Focus>) -> Option<[Vec<Interval>; 2]> {
        ranges.iter().all(|range| range.width().is_finite()).then_some(())?;
        let relative_widths =
            self.get_widths(ranges).into_iter().zip(&self.scales).map(|(width, scale)| width / scale);
        // The bound is only first-order accurate in a quantile, so it is split before the smooth scalars.
        let get_priority = |(index, width): (usize, f64)| {
            (index, if self.is_quantile(index) { width.sqrt().max(width) } else { width })
        };
        let (index, _) = relative_widths
            .enumerate()
            .map(get_priority)
            .filter(|entry| entry.1 > MIN_WIDTH)
            .max_by(|a, b| a.1.total_cmp(&b.1))?;
        let Interval { low, high } = ranges[index];
        let split_geometrically = |focus: &Focus| {
            let near = self.measure_distance(ranges, focus).max(focus.radius) * self.scales[index];
            let far = if high - focus.scalars[index] > focus.scalars[index] - low { high } else { low }
                - focus.scalars[index];
            let point = focus.scalars[index] + (near * far.abs()).sqrt().copysign(far);
            (far.abs() > MIN_GEOMETRIC_RATIO * near && low < point && point < high).then_some(point)
        };
        let [left_end, right_start] =
            match self.is_quantile(index).then(|| self.get_values_in(index, ranges[index])) {
                Some(values) => [values[values.len() / 2 - 1], values[values.len() / 2]],
                None => [focus.and_then(split_geometrically).unwrap_or(low.midpoint(high)); 2],
            };
        Some([Interval::new(low, left_end), Interval::new(right_start, high)].map(|range| {
            let mut ranges = ranges.to_vec();
            ranges[index] = range;
            ranges
        }))
    }
}
