//! Knots on the real line, and linear binning with the hat functions on them.
//!
//! A point's mass is split between the two adjacent knots by linear interpolation. The resulting histogram is
//! continuous in the points, and gives the exact mean of every function that is linear between the knots.

/// The distances of the outer knots from the data, in multiples of the data range. The near knot makes the
/// penalty for a thin tail negligible. Up to the far knot the Wasserstein distance is exact, with ten
/// significant digits.
const OUTER_KNOT_OFFSETS: [f64; 2] = [0.5, 1e6];

/// At least two distinct positions, in ascending order.
#[derive(Clone, Debug)]
pub(crate) struct Knots(Vec<f64>);

impl Knots {
    /// Creates knots at the quantiles that split the ascending `sorted_values` into `interval_count`
    /// intervals, including the minimum and maximum. Duplicate knots are merged.
    pub(crate) fn from_quantiles(sorted_values: &[f64], interval_count: usize) -> Self {
        let last_index = sorted_values.len() - 1;
        let mut positions: Vec<f64> = (0..=interval_count)
            .map(|k| sorted_values[(k * last_index + interval_count / 2) / interval_count])
            .collect();
        positions.dedup();
        if let [single_position] = positions[..] {
            positions.push(single_position + single_position.abs().max(1.0));
        }
        Self(positions)
    }

    /// Adds knots beyond each end, so that an outlier is distinguished from a point on the end knot.
    pub(crate) fn with_outer_knots(self) -> Self {
        let (first, last) = (self.0[0], self.0[self.0.len() - 1]);
        let offsets = OUTER_KNOT_OFFSETS.map(|relative_offset| relative_offset * (last - first));
        let lower_knots = offsets.iter().rev().map(|distance| first - distance);
        let mut positions: Vec<f64> =
            lower_knots.chain(self.0).chain(offsets.map(|distance| last + distance)).collect();
        positions.dedup();
        Self(positions)
    }

    /// Returns the distances between adjacent knots.
    pub(crate) fn compute_spacings(&self) -> Vec<f64> {
        self.0.array_windows().map(|[low, high]| high - low).collect()
    }

    /// Returns the fraction of `points` assigned to each knot by linear binning. Points outside the knot
    /// range are clamped to it.
    pub(crate) fn compute_histogram(&self, points: &[f64]) -> Vec<f64> {
        let (first, last) = (self.0[0], self.0[self.0.len() - 1]);
        let mut interval_sums = vec![(0.0, 0.0); self.0.len() - 1];
        for &point in points {
            let interval = self.find_interval(point);
            interval_sums[interval].0 += 1.0;
            interval_sums[interval].1 += point.clamp(first, last) - self.0[interval];
        }
        let mut histogram = vec![0.0; self.0.len()];
        for (interval, (count, offset_sum)) in interval_sums.into_iter().enumerate() {
            let upper_mass = (offset_sum / (self.0[interval + 1] - self.0[interval])).min(count);
            histogram[interval] += (count - upper_mass) / points.len() as f64;
            histogram[interval + 1] += upper_mass / points.len() as f64;
        }
        histogram
    }

    /// Evaluates the piecewise linear interpolant of `knot_values` at `point`. Outside the knot range it is
    /// linear if `extrapolate` is true, and constant otherwise.
    pub(crate) fn interpolate(&self, knot_values: &[f64], point: f64, extrapolate: bool) -> f64 {
        let interval = self.find_interval(point);
        let fraction = (point - self.0[interval]) / (self.0[interval + 1] - self.0[interval]);
        let fraction = if extrapolate { fraction } else { fraction.clamp(0.0, 1.0) };
        knot_values[interval] + fraction * (knot_values[interval + 1] - knot_values[interval])
    }

    fn find_interval(&self, point: f64) -> usize {
        self.0[1..self.0.len() - 1].partition_point(|&knot| knot <= point)
    }
}

/// Evaluates a C¹ step from 0 at `start` to 1 at `end`, whose derivative is maximal at `middle`. It is a
/// second difference of three ReQU units max(x − knot, 0)².
pub(crate) fn evaluate_smooth_step(x: f64, [start, middle, end]: [f64; 3]) -> f64 {
    if x <= start {
        0.0
    } else if x >= end {
        1.0
    } else if x < middle {
        (x - start).powi(2) / ((middle - start) * (end - start))
    } else {
        1.0 - (end - x).powi(2) / ((end - middle) * (end - start))
    }
}

#[cfg(test)]
mod tests {
    use baresim_core::linalg::dot;

    use super::*;

    #[test]
    fn histogram_preserves_mass_and_mean_with_ties() {
        let points = [0.0, 0.0, 0.0, 0.0, 0.5, 1.0, 1.25, 4.0, 9.0];
        let knots = Knots::from_quantiles(&points, 4).with_outer_knots();
        let histogram = knots.compute_histogram(&points);
        assert!(knots.0.is_sorted_by(|a, b| a < b));
        assert!((histogram.iter().sum::<f64>() - 1.0).abs() < 1e-12);
        assert!((dot(&histogram, &knots.0) - 1.75).abs() < 1e-12);
    }

    #[test]
    fn smooth_step_equals_sum_of_three_requ_units() {
        let requ = |x: f64| x.max(0.0).powi(2);
        for x in (-10..50).map(|k| f64::from(k) / 10.0) {
            let expected = requ(x) / 3.0 - requ(x - 1.0) / 2.0 + requ(x - 3.0) / 6.0;
            assert!((evaluate_smooth_step(x, [0.0, 1.0, 3.0]) - expected).abs() < 1e-12);
        }
    }
}
