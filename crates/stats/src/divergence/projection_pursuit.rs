//! Projection pursuit: the search for the direction that maximizes a projection index of weighted points.

use baresim_core::random::HostRng;
use baresim_core::{Result, SolveControl};
use baresim_optimize::cma_es::{Score, Search};
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::samples::{
    Columns, build_basis_vector, center_columns, compute_variance, minimize_with_cma_es, normalize_vector,
};

/// A direction has few parameters, so this many rows per sample suffice to estimate it.
pub(super) const MAX_SEARCH_ROW_COUNT: usize = 12_000;
/// The knots extend this many standard deviations from the mean.
const KNOT_HALF_RANGE: f32 = 4.0;
/// A difference in shape decays with the fourth power of the cosine to its direction, so the search must
/// start near that direction.
const STARTS_PER_COLUMN: usize = 40;
const MAX_START_COUNT: usize = 800;
/// The initial step size of CMA-ES, on the unit sphere.
const INITIAL_STEP_SIZE: f64 = 0.4;
/// These generation counts give the two significant digits that a direction needs.
const GENERATIONS_PER_COLUMN: usize = 4;
const MIN_GENERATION_COUNT: usize = 10;
const MAX_GENERATION_COUNT: usize = 60;

/// The two weights of each point, linearly binned on uniformly spaced knots along a direction.
pub(super) struct ProjectionHistogram {
    pub(super) weight_sums: [Vec<f64>; 2],
    /// The distance between knots, in the units of the points.
    pub(super) knot_spacing: f64,
}

/// Points with two weights each, in single precision because projections dominate the cost of the search.
pub(super) struct WeightedPoints {
    columns: Vec<Vec<f32>>,
    scale: f64,
    weights: Vec<[f32; 2]>,
    bin_count: usize,
}

impl WeightedPoints {
    /// A point set whose histograms have `bin_count` bins.
    pub(super) fn new(columns: Columns, weights: Vec<[f32; 2]>, bin_count: usize) -> Self {
        let scale =
            columns.iter().map(|column| compute_variance(column).sqrt()).fold(f64::MIN_POSITIVE, f64::max);
        let to_scaled_f32 = |column: &Vec<f64>| column.iter().map(|x| (x / scale) as f32).collect();
        Self {
            columns: center_columns(columns).iter().map(to_scaled_f32).collect(),
            scale,
            weights,
            bin_count,
        }
    }

    /// The unit direction whose histogram maximizes `objective`, and that maximum. The search starts from the
    /// best of `start_directions`, the coordinate axes and random directions.
    pub(super) fn find_best_direction(
        &self,
        control: &SolveControl,
        mut start_directions: Vec<Vec<f64>>,
        rng: &mut HostRng,
        objective: impl Fn(&ProjectionHistogram) -> f64,
    ) -> Result<(Vec<f64>, f64)> {
        let dimension = self.columns.len();
        let objective =
            |direction: &[f64]| objective(&self.compute_histogram(&normalize_vector(direction.to_vec())));
        start_directions.extend((0..dimension).map(|k| build_basis_vector(dimension, k)));
        for _ in 0..(STARTS_PER_COLUMN * dimension).min(MAX_START_COUNT) {
            start_directions.push((0..dimension).map(|_| rng.sample(StandardNormal)).collect());
        }
        let scored_starts = start_directions
            .into_iter()
            .take_while(|_| !control.is_stopped())
            .map(|candidate| (objective(&candidate), candidate));
        let start = scored_starts
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map_or_else(|| build_basis_vector(dimension, 0), |best| best.1);

        let step_sizes = vec![INITIAL_STEP_SIZE / (dimension as f64).sqrt(); dimension];
        let mut search = Search::new(&normalize_vector(start), &step_sizes, rng.random())?;
        let generation_count =
            (MIN_GENERATION_COUNT + GENERATIONS_PER_COLUMN * dimension).min(MAX_GENERATION_COUNT);
        let optimum = minimize_with_cma_es(control, &mut search, generation_count, |population| {
            population.iter().map(|x| Score::from(-objective(x))).collect()
        });
        Ok((normalize_vector(optimum.point), -optimum.score.value))
    }

    /// The difference between the means of the points under the two weights.
    pub(super) fn compute_mean_difference(&self) -> Vec<f64> {
        let term = |(x, [first, second]): (&f32, &[f32; 2])| f64::from(x * (first - second));
        self.columns.iter().map(|column| column.iter().zip(&self.weights).map(term).sum()).collect()
    }

    fn compute_histogram(&self, direction: &[f64]) -> ProjectionHistogram {
        let mut projections = vec![0.0_f32; self.weights.len()];
        for (column, &factor) in self.columns.iter().zip(direction) {
            projections.iter_mut().zip(column).for_each(|(projection, x)| *projection += factor as f32 * x);
        }
        let center = self.bin_count as f32 / 2.0;
        let knot_spacing =
            (KNOT_HALF_RANGE * compute_root_mean_square(&projections) / center).max(f32::MIN_POSITIVE);
        let (inverse_spacing, max_coordinate) = (knot_spacing.recip(), (self.bin_count as f32).next_down());
        projections.iter_mut().for_each(|projection| {
            *projection = (*projection * inverse_spacing + center).clamp(0.0, max_coordinate)
        });

        // A `u8` index eliminates the bounds check in the loop.
        let mut bins = [[0.0_f32; 4]; 256];
        for (&projection, &[first, second]) in projections.iter().zip(&self.weights) {
            let bin_index = projection as u8;
            let fraction = projection - f32::from(bin_index);
            let terms = [first, second, first * fraction, second * fraction];
            bins[usize::from(bin_index)].iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
        }
        let weight_sums = [0, 1].map(|weight_index| {
            let lower_bin_contribution =
                |knot: usize| knot.checked_sub(1).map_or(0.0, |bin_index| bins[bin_index][weight_index + 2]);
            let sum_at_knot = |knot: usize| {
                bins[knot][weight_index] - bins[knot][weight_index + 2] + lower_bin_contribution(knot)
            };
            (0..=self.bin_count).map(|knot| f64::from(sum_at_knot(knot))).collect()
        });
        ProjectionHistogram { weight_sums, knot_spacing: f64::from(knot_spacing) * self.scale }
    }
}

/// Sums in 8 lanes so that the loop vectorizes. The result only positions the knots, so the last partial
/// chunk is ignored.
fn compute_root_mean_square(values: &[f32]) -> f32 {
    let mut sums = [0.0; 8];
    for chunk in values.as_chunks::<8>().0 {
        sums.iter_mut().zip(chunk).for_each(|(sum, x)| *sum += x * x);
    }
    (sums.iter().sum::<f32>() / values.len() as f32).sqrt()
}
