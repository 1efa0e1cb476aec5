//! Passes over the records of a [`MomentProblem`] at fixed scalars. Each works on chunks that stay in the L1
//! cache, and sums segments of a fixed length, so that the result is the same on any number of threads.

mod matrix;
mod simd;
mod terms;

use std::ops::Range;

use baresim_core::linalg::add_scaled;
use baresim_model::moment::{MomentProblem, RecordBound};
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, Par};
use matrix::get_unscaled;
use rayon::prelude::*;
pub(crate) use simd::sum_products;
use simd::update_entries;
use terms::TermChunk;

const CHUNK_SIZE: usize = 512;
const MIN_SEGMENT_SIZE: usize = 32 * CHUNK_SIZE;

/// From this many rows on, a matrix product computes a Gram matrix faster than dot products do.
const MIN_MATRIX_PRODUCT_ROW_COUNT: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct RecordPass<'a> {
    pub(crate) problem: &'a MomentProblem,
    pub(crate) scalars: &'a [f64],
}

/// The sums over the minimizer q of the divergence plus a linear cost.
#[derive(Clone, Debug, Default)]
pub(crate) struct TiltSums {
    /// NaN if the bounds of a record cross.
    pub(crate) divergence: f64,
    pub(crate) moments: Vec<f64>,
    /// The derivative of the minimum with respect to each scalar, through the bounds that it scales.
    pub(crate) bound_gradient: Vec<f64>,
}

fn split_range(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(step).map(move |start| start..range.end.min(start + step))
}

impl RecordPass<'_> {
    /// Applies `process` to each segment and to its parts of `outputs`, which are empty or have an entry for each
    /// record.
    fn map_segments<T: Send>(
        &self,
        outputs: [&mut [f64]; 2],
        process: impl Fn(Range<usize>, [&mut [f64]; 2]) -> T + Sync,
    ) -> Vec<T> {
        // Each segment has its own totals, so it must be long enough to amortize them.
        let cell_count: usize = self.problem.partitions.iter().map(|partition| partition.cell_count).sum();
        let size =
            MIN_SEGMENT_SIZE.max(4 * (cell_count + self.problem.moment_count())).next_multiple_of(CHUNK_SIZE);
        let mut parts = outputs.map(|output| output.chunks_mut(size));
        let attach_outputs =
            |segment| (segment, parts.each_mut().map(|parts| parts.next().unwrap_or_default()));
        let tasks: Vec<_> = split_range(0..self.problem.record_count(), size).map(attach_outputs).collect();
        if tasks.len() == 1 {
            return tasks.into_iter().map(|(segment, outputs)| process(segment, outputs)).collect();
        }
        tasks.into_par_iter().map(|(segment, outputs)| process(segment, outputs)).collect()
    }

    /// The bounds on a record that the domain implies.
    fn get_domain_bounds(&self) -> (f64, f64) {
        let lower = if self.problem.is_nonnegative { 0.0 } else { f64::NEG_INFINITY };
        (lower, if self.problem.is_simplex { 1.0 } else { f64::INFINITY })
    }

    /// The factor by which the unscaled limits of `bound` are multiplied.
    fn get_bound_factor(&self, bound: &RecordBound) -> f64 {
        bound.limits.scale * bound.scalar_index.map_or(1.0, |index| self.scalars[index])
    }

    /// Loads the bounds of `chunk`, and returns whether they are consistent.
    fn load_bounds(&self, chunk: &Range<usize>, terms: &mut TermChunk) -> bool {
        if self.problem.bounds.is_empty() {
            return true;
        }
        let (lower, upper) = (&mut terms.lower[..chunk.len()], &mut terms.upper[..chunk.len()]);
        lower.fill(self.get_domain_bounds().0);
        upper.fill(self.get_domain_bounds().1);
        for bound in &self.problem.bounds {
            let (factor, limits) = (self.get_bound_factor(bound), get_unscaled(&bound.limits, chunk));
            match bound.is_upper {
                true => update_entries(
                    upper,
                    limits,
                    move |end, x| if factor * x < end { factor * x } else { end },
                ),
                false => update_entries(
                    lower,
                    limits,
                    move |end, x| if factor * x > end { factor * x } else { end },
                ),
            }
        }
        sum_products(lower, upper, |lower, upper| if lower > upper { 1.0 } else { 0.0 }) == 0.0
    }

    /// Computes the costs and the bounds of each chunk of `segment`, and calls `visit` with them. Returns whether
    /// the bounds are consistent.
    fn visit_chunks(
        &self,
        costs: &matrix::MomentVector,
        segment: Range<usize>,
        mut visit: impl FnMut(&Range<usize>, &mut TermChunk, &mut [f64]),
    ) -> bool {
        let ((lower, upper), reference) = (self.get_domain_bounds(), &self.problem.reference);
        let (mut terms, mut buffer) = (TermChunk::new(reference.scale, lower, upper), [0.0; CHUNK_SIZE]);
        let mut is_consistent = true;
        for chunk in split_range(segment, CHUNK_SIZE) {
            terms.len = chunk.len();
            if let Some(values) = reference.values() {
                let scale = reference.scale;
                update_entries(&mut terms.references, &values[chunk.clone()], move |_, x| scale * x);
            }
            is_consistent &= self.load_bounds(&chunk, &mut terms);
            self.combine_moments(costs, &chunk, &mut buffer, &mut terms.costs);
            visit(&chunk, &mut terms, &mut buffer);
        }
        is_consistent
    }

    /// Minimizes the divergence plus Σ `costs`·moments within the bounds. Stores the minimizer and its inverse
    /// curvatures in `outputs`, unless they are empty.
    pub(crate) fn tilt_reference(&self, costs: &[f64], outputs: [&mut [f64]; 2]) -> TiltSums {
        let (problem, costs) = (self.problem, self.expand_factors(costs));
        let results = self.map_segments(outputs, |segment, mut outputs| {
            let (mut totals, mut divergence, mut gradient) =
                (self.create_totals(), 0.0, vec![0.0; self.scalars.len()]);
            let is_consistent = self.visit_chunks(&costs, segment.clone(), |chunk, terms, buffer| {
                terms.minimize_terms(problem.generator, !problem.bounds.is_empty());
                divergence += sum_products(&terms.divergences[..terms.len], &terms.divergences, |x, _| x);
                self.accumulate_moments(chunk, &terms.point, |x| x, buffer, &mut totals);
                for (output, values) in outputs.iter_mut().zip([&terms.point, &terms.inverse_curvatures]) {
                    if let Some(output) =
                        output.get_mut(chunk.start - segment.start..chunk.end - segment.start)
                    {
                        output.copy_from_slice(&values[..terms.len]);
                    }
                }
                for bound in &problem.bounds {
                    if let Some(index) = bound.scalar_index {
                        let reduced_costs = self.take_reduced_costs(bound, chunk, terms, buffer);
                        let limits = get_unscaled(&bound.limits, chunk);
                        gradient[index] +=
                            bound.limits.scale * sum_products(limits, reduced_costs, |a, b| a * b);
                    }
                }
            });
            (totals, if is_consistent { divergence } else { f64::NAN }, gradient)
        });
        let mut bound_gradient = vec![0.0; self.scalars.len()];
        results.iter().for_each(|result| add_scaled(&mut bound_gradient, 1.0, &result.2));
        let divergence = results.iter().map(|result| result.1).sum();
        TiltSums {
            divergence,
            moments: self.reduce_totals(results.into_iter().map(|result| result.0)),
            bound_gradient,
        }
    }

    /// Moves the reduced costs of the records at which `bound` is active to `buffer`, so that no other bound gets
    /// them.
    fn take_reduced_costs<'b>(
        &self,
        bound: &RecordBound,
        chunk: &Range<usize>,
        terms: &mut TermChunk,
        buffer: &'b mut [f64],
    ) -> &'b [f64] {
        let (factor, sign) = (self.get_bound_factor(bound), if bound.is_upper { -1.0 } else { 1.0 });
        let (buffer, limits) = (&mut buffer[..terms.len], get_unscaled(&bound.limits, chunk));
        buffer.copy_from_slice(&terms.point[..terms.len]);
        update_entries(buffer, limits, move |value, limit| if value == factor * limit { sign } else { 0.0 });
        update_entries(buffer, &terms.reduced_costs, |sign, cost| if sign * cost > 0.0 { cost } else { 0.0 });
        update_entries(&mut terms.reduced_costs, buffer, |cost, taken| if taken == 0.0 { cost } else { 0.0 });
        buffer
    }

    /// For each bound, the reduced cost of every record at which it is active under `costs`, and 0 for the others.
    pub(crate) fn compute_reduced_costs(&self, costs: &[f64]) -> Vec<Vec<f64>> {
        let mut reduced_costs = vec![Vec::new(); self.problem.bounds.len()];
        self.visit_chunks(
            &self.expand_factors(costs),
            0..self.problem.record_count(),
            |chunk, terms, buffer| {
                terms.minimize_terms(self.problem.generator, true);
                for (bound, reduced_costs) in self.problem.bounds.iter().zip(&mut reduced_costs) {
                    reduced_costs.extend_from_slice(self.take_reduced_costs(bound, chunk, terms, buffer));
                }
            },
        );
        reduced_costs
    }

    /// The cost of each record under the moments' `costs`, and its lower and upper bound.
    pub(crate) fn list_costs_and_bounds(&self, costs: &[f64]) -> [Vec<f64>; 3] {
        let mut columns = [const { Vec::new() }; 3];
        self.visit_chunks(&self.expand_factors(costs), 0..self.problem.record_count(), |_, terms, _| {
            for (column, values) in columns.iter_mut().zip([&terms.costs, &terms.lower, &terms.upper]) {
                column.extend_from_slice(&values[..terms.len]);
            }
        });
        columns
    }

    /// A lower bound on Σ `costs`·moments over the domain and the bounds, and the magnitude of its terms.
    pub(crate) fn minimize_linear_cost(&self, costs: &[f64]) -> (f64, f64) {
        let costs = self.expand_factors(costs);
        let results = self.map_segments([&mut [], &mut []], |segment, _| {
            let (mut sum, mut mass, mut min_cost) = (0.0, 0.0, f64::INFINITY);
            self.visit_chunks(&costs, segment, |_, terms, _| {
                for (k, &cost) in terms.costs[..terms.len].iter().enumerate().filter(|entry| *entry.1 != 0.0)
                {
                    let value = if cost > 0.0 { terms.lower[k] } else { terms.upper[k] };
                    (sum, mass) = (sum + cost * value, mass + value.abs());
                }
                min_cost = terms.costs[..terms.len]
                    .iter()
                    .fold(min_cost, |min, &cost| if cost < min { cost } else { min });
            });
            (sum, mass, min_cost)
        });
        let (sum, mass, min_cost) =
            results.iter().fold((0.0, 0.0, f64::INFINITY), |a, b| (a.0 + b.0, a.1 + b.1, b.2.min(a.2)));
        if self.problem.is_simplex && min_cost > sum { (min_cost, 1.0) } else { (sum, mass) }
    }

    /// Σ `weights`·`transform`(coefficient) for each moment. `transform` must be multiplicative.
    pub(crate) fn sum_moments(
        &self,
        weights: &[f64],
        transform: impl Fn(f64) -> f64 + Copy + Sync,
    ) -> Vec<f64> {
        self.reduce_totals(self.map_segments([&mut [], &mut []], |segment, _| {
            let (mut totals, mut buffer) = (self.create_totals(), [0.0; CHUNK_SIZE]);
            for chunk in split_range(segment, CHUNK_SIZE) {
                self.accumulate_moments(&chunk, &weights[chunk.clone()], transform, &mut buffer, &mut totals);
            }
            totals
        }))
    }

    /// A diag(`weights`) Aᵀ `factors`, where A has the coefficients of a moment in each row.
    pub(crate) fn multiply_gram_matrix(&self, weights: &[f64], factors: &[f64]) -> Vec<f64> {
        let factors = self.expand_factors(factors);
        self.reduce_totals(self.map_segments([&mut [], &mut []], |segment, _| {
            let (mut totals, [mut buffer, mut product]) = (self.create_totals(), [[0.0; CHUNK_SIZE]; 2]);
            for chunk in split_range(segment, CHUNK_SIZE) {
                self.combine_moments(&factors, &chunk, &mut buffer, &mut product);
                update_entries(&mut product, &weights[chunk.clone()], |x, weight| x * weight);
                self.accumulate_moments(&chunk, &product, |x| x, &mut buffer, &mut totals);
            }
            totals
        }))
    }

    /// B diag(`weights`) Bᵀ, where row i of B is the combination of the moments with the factors `rows`[i].
    pub(crate) fn compute_gram_matrix(
        &self,
        weights: &[f64],
        rows: impl Iterator<Item = Vec<f64>>,
    ) -> Mat<f64> {
        let rows: Vec<_> = rows.map(|factors| self.expand_factors(&factors)).collect();
        let row_count = rows.len();
        let results = self.map_segments([&mut [], &mut []], |segment, _| {
            let (mut gram, mut buffer) = (Mat::<f64>::zeros(row_count, row_count), [0.0; CHUNK_SIZE]);
            let [mut plain, mut weighted] =
                std::array::from_fn(|_| Mat::<f64>::zeros(CHUNK_SIZE.min(segment.len()), row_count));
            for chunk in split_range(segment, CHUNK_SIZE) {
                let len = chunk.len();
                for (i, row) in rows.iter().enumerate() {
                    self.combine_moments(row, &chunk, &mut buffer, plain.col_as_slice_mut(i));
                    let column = &mut weighted.col_as_slice_mut(i)[..len];
                    column.copy_from_slice(plain.col_as_slice(i).split_at(len).0);
                    update_entries(column, &weights[chunk.clone()], |x, weight| x * weight);
                    for j in (0..=i).filter(|_| row_count < MIN_MATRIX_PRODUCT_ROW_COUNT) {
                        gram[(i, j)] += sum_products(column, plain.col_as_slice(j), |a, b| a * b);
                    }
                }
                if row_count >= MIN_MATRIX_PRODUCT_ROW_COUNT {
                    matmul(
                        &mut gram,
                        Accum::Add,
                        weighted.subrows(0, len).transpose(),
                        plain.subrows(0, len),
                        1.0,
                        Par::Seq,
                    );
                }
            }
            gram
        });
        Mat::from_fn(row_count, row_count, |i, j| results.iter().map(|gram| gram[(i.max(j), i.min(j))]).sum())
    }
}
