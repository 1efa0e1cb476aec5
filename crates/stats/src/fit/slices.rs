//! Sliced discriminators: hat functions on the data's quantiles along each of several projections.
//!
//! The optimal discriminator in their span has a closed form, which gives the divergence between two
//! histograms without a search.

use std::f64::consts::PI;
use std::ops::Range;

use baresim_core::random::HostRng;
use rand::RngExt;
use rand_distr::StandardNormal;

use super::Kind;
use crate::samples::{
    Columns, Knots, RobustScale, WhiteningTransform, build_basis_vector, normalize_vector, project_points,
    sort_values,
};

/// The minimum and maximum number of directions besides the axes: 14 in two dimensions, and otherwise twice
/// the number of covariance parameters.
const OBLIQUE_SLICE_COUNT_RANGE: (usize, usize) = (14, 128);

/// The transform that is applied to each column before projection.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ColumnTransform {
    /// Logarithmic far from the center, so that heavy tails do not dominate.
    Robust,
    /// In the data's units for one column. For several columns, each slice is in units of its own scale.
    Linear,
}

struct Slice {
    direction: Vec<f64>,
    knots: Knots,
    bin_widths: Vec<f64>,
    /// The index range of its knots in the concatenated histogram.
    histogram_range: Range<usize>,
}

/// The one-dimensional projections along which two samples are compared.
pub(super) struct Slices {
    transform: ColumnTransform,
    scales: Vec<RobustScale>,
    slices: Vec<Slice>,
}

impl Slices {
    /// Creates slices that each divide `data` into `bin_count` bins of equal mass.
    pub(super) fn new(
        data: &[Vec<f64>],
        transform: ColumnTransform,
        bin_count: usize,
        rng: &mut HostRng,
    ) -> Self {
        let whitening = WhiteningTransform::new(data);
        let axes = (0..data.len()).map(|k| build_basis_vector(data.len(), k));
        let oblique = generate_oblique_directions(whitening.rank(), rng);
        let directions =
            axes.chain(oblique.iter().map(|direction| whitening.to_compressed_direction(direction)));
        let length_scale = if transform == ColumnTransform::Linear && data.len() == 1 {
            whitening.scales[0].spread
        } else {
            1.0
        };

        let mut result = Self { transform, scales: whitening.scales.clone(), slices: Vec::new() };
        let transformed = result.transform_points(data.to_vec());
        for direction in directions {
            let knots =
                Knots::from_quantiles(&sort_values(project_points(&transformed, &direction)), bin_count)
                    .with_outer_knots();
            let bin_widths: Vec<f64> =
                knots.compute_spacings().iter().map(|bin_width| bin_width * length_scale).collect();
            let start = result.slices.last().map_or(0, |slice| slice.histogram_range.end);
            result.slices.push(Slice {
                direction,
                knots,
                histogram_range: start..start + bin_widths.len() + 1,
                bin_widths,
            });
        }
        result
    }

    pub(super) fn slice_count(&self) -> usize {
        self.slices.len()
    }

    /// Returns the fraction of `points` at each knot, concatenated over the slices.
    pub(super) fn compute_histogram(&self, points: Columns) -> Vec<f64> {
        let transformed = self.transform_points(points);
        self.slices
            .iter()
            .flat_map(|slice| slice.knots.compute_histogram(&project_points(&transformed, &slice.direction)))
            .collect()
    }

    /// The mean over the slices of the divergence of `a` from `b`.
    pub(super) fn compute_divergence(&self, kind: Kind, a: &[f64], b: &[f64], pseudocount: f64) -> f64 {
        let slice_divergence = |Slice { bin_widths, histogram_range: span, .. }: &Slice| {
            kind.compute_divergence(&a[span.clone()], &b[span.clone()], bin_widths, pseudocount)
        };
        self.slices.iter().map(slice_divergence).sum::<f64>() / self.slice_count() as f64
    }

    fn transform_points(&self, mut points: Columns) -> Columns {
        for (column, scale) in points.iter_mut().zip(&self.scales) {
            match self.transform {
                ColumnTransform::Robust => column.iter_mut().for_each(|x| *x = scale.compress_tails(*x)),
                ColumnTransform::Linear => column.iter_mut().for_each(|x| *x = scale.standardize(*x)),
            }
        }
        points
    }
}

/// Returns unit directions in whitened coordinates: evenly spaced angles if `rank` is 2, and random if it is
/// higher.
fn generate_oblique_directions(rank: usize, rng: &mut HostRng) -> Vec<Vec<f64>> {
    let direction_count = (rank * (rank + 1)).clamp(OBLIQUE_SLICE_COUNT_RANGE.0, OBLIQUE_SLICE_COUNT_RANGE.1);
    let planar_direction =
        |k: usize| <[f64; 2]>::from((PI * k as f64 / direction_count as f64).sin_cos()).to_vec();
    match rank {
        0 | 1 => Vec::new(),
        2 => (0..direction_count).map(planar_direction).collect(),
        _ => (0..direction_count)
            .map(|_| normalize_vector((0..rank).map(|_| rng.sample(StandardNormal)).collect()))
            .collect(),
    }
}
