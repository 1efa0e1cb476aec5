//! Products of one chunk of records with the matrix of the moments' coefficients, and with its transpose.

use std::ops::Range;

use baresim_model::moment::{Column, Feature, Partition};

use super::simd::{sum_products, update_entries};
use super::{CHUNK_SIZE, RecordPass};

static ONES: [f64; CHUNK_SIZE] = [1.0; CHUNK_SIZE];

/// The entries of `column` in `chunk`, before multiplication by its scale.
pub(super) fn get_unscaled<'a>(column: &'a Column, chunk: &Range<usize>) -> &'a [f64] {
    column.values().map_or(&ONES[..chunk.len()], |values| &values[chunk.clone()])
}

/// A number for each moment, and one for each cell of each partition.
pub(super) struct MomentVector {
    moments: Vec<f64>,
    /// Empty for a partition whose cells are all 0.
    cells: Vec<Vec<f64>>,
}

impl RecordPass<'_> {
    /// Gives each cell the sum of the `factors` of the moments that include it.
    pub(super) fn expand_factors(&self, factors: &[f64]) -> MomentVector {
        let expand_partition = |partition: &Partition| {
            let mut cells = Vec::new();
            for &(cell, moment) in partition.memberships.iter().filter(|pair| factors[pair.1 as usize] != 0.0)
            {
                cells.resize(partition.cell_count, 0.0);
                cells[cell as usize] += factors[moment as usize];
            }
            cells
        };
        MomentVector {
            moments: factors.to_vec(),
            cells: self.problem.partitions.iter().map(expand_partition).collect(),
        }
    }

    pub(super) fn create_totals(&self) -> MomentVector {
        let cells = self.problem.partitions.iter().map(|partition| vec![0.0; partition.cell_count]).collect();
        MomentVector { moments: vec![0.0; self.problem.moment_count()], cells }
    }

    /// The total of each moment over all `segment_totals`.
    pub(super) fn reduce_totals(&self, segment_totals: impl IntoIterator<Item = MomentVector>) -> Vec<f64> {
        let add_totals = |mut sum: MomentVector, other: MomentVector| {
            let pairs = sum.cells.iter_mut().zip(&other.cells).chain([(&mut sum.moments, &other.moments)]);
            pairs.for_each(|(sum, other)| update_entries(sum, other, |a, b| a + b));
            sum
        };
        let mut totals =
            segment_totals.into_iter().reduce(add_totals).unwrap_or_else(|| self.create_totals());
        for (partition, cells) in self.problem.partitions.iter().zip(&totals.cells) {
            partition
                .memberships
                .iter()
                .for_each(|&(cell, moment)| totals.moments[moment as usize] += cells[cell as usize]);
        }
        totals.moments
    }

    fn get_triplets(&self, chunk: &Range<usize>) -> &[(u32, u32, f64)] {
        let find_position =
            |record: usize| self.problem.triplets.partition_point(|triplet| (triplet.0 as usize) < record);
        &self.problem.triplets[find_position(chunk.start)..find_position(chunk.end)]
    }

    /// The coefficients of `feature` in `chunk`, as a factor and a vector that may be stored in `buffer`.
    fn get_coefficients<'a>(
        &self,
        feature: &'a Feature,
        chunk: &Range<usize>,
        buffer: &'a mut [f64],
    ) -> (f64, &'a [f64]) {
        let (column, threshold) = match feature {
            Feature::Data(column) => return (column.scale, get_unscaled(column, chunk)),
            Feature::Excess(column, index)
            | Feature::Above(column, index)
            | Feature::AtLeast(column, index) => (column, self.scalars[*index]),
        };
        let (values, scale, buffer) = (get_unscaled(column, chunk), column.scale, &mut buffer[..chunk.len()]);
        match feature {
            Feature::Above(..) => {
                update_entries(buffer, values, move |_, x| if scale * x > threshold { 1.0 } else { 0.0 })
            }
            Feature::AtLeast(..) => {
                update_entries(buffer, values, move |_, x| if scale * x >= threshold { 1.0 } else { 0.0 })
            }
            _ => update_entries(buffer, values, move |_, x| {
                if scale * x > threshold { scale * x - threshold } else { 0.0 }
            }),
        }
        (1.0, buffer)
    }

    /// Sets `output` to the sum of the moments' coefficients in `chunk`, each times its entry of `factors`.
    pub(super) fn combine_moments(
        &self,
        factors: &MomentVector,
        chunk: &Range<usize>,
        buffer: &mut [f64],
        output: &mut [f64],
    ) {
        let output = &mut output[..chunk.len()];
        output.fill(0.0);
        for (moment, feature) in self.problem.features.iter().filter(|pair| factors.moments[pair.0] != 0.0) {
            let (scale, coefficients) = self.get_coefficients(feature, chunk, buffer);
            let factor = scale * factors.moments[*moment];
            update_entries(output, coefficients, move |sum, x| sum + factor * x);
        }
        for (partition, cells) in
            self.problem.partitions.iter().zip(&factors.cells).filter(|pair| !pair.1.is_empty())
        {
            let entries = output.iter_mut().zip(&partition.cells[chunk.clone()]);
            match &partition.weights {
                None => entries.for_each(|(sum, &cell)| *sum += cells[cell as usize]),
                Some(weights) => entries
                    .zip(get_unscaled(weights, chunk))
                    .for_each(|((sum, &cell), weight)| *sum += weights.scale * weight * cells[cell as usize]),
            }
        }
        for &(record, moment, x) in self.get_triplets(chunk) {
            output[record as usize - chunk.start] += x * factors.moments[moment as usize];
        }
    }

    /// Adds Σ `weights`·`transform`(coefficient) over `chunk` to the total of each moment. `transform` must be
    /// multiplicative, as a power and the absolute value are.
    pub(super) fn accumulate_moments(
        &self,
        chunk: &Range<usize>,
        weights: &[f64],
        transform: impl Fn(f64) -> f64 + Copy,
        buffer: &mut [f64],
        totals: &mut MomentVector,
    ) {
        for (moment, feature) in &self.problem.features {
            let (scale, coefficients) = self.get_coefficients(feature, chunk, buffer);
            totals.moments[*moment] +=
                transform(scale) * sum_products(coefficients, weights, |x, weight| transform(x) * weight);
        }
        for (partition, cells) in self.problem.partitions.iter().zip(&mut totals.cells) {
            let entries = partition.cells[chunk.clone()].iter().zip(weights);
            match &partition.weights {
                None => entries.for_each(|(&cell, weight)| cells[cell as usize] += weight),
                Some(column) => entries.zip(get_unscaled(column, chunk)).for_each(|((&cell, weight), x)| {
                    cells[cell as usize] += transform(column.scale * x) * weight
                }),
            }
        }
        for &(record, moment, x) in self.get_triplets(chunk) {
            totals.moments[moment as usize] += transform(x) * weights[record as usize - chunk.start];
        }
    }
}
