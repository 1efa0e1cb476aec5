//! Decision tables (oblivious trees), found by backfitting their splits from random starts (Lou and Obukhov, 2017).
//!
//! A greedy tree cannot find an interaction whose columns have no marginal effect. Backfitting optimizes each split
//! given the others, so it succeeds from any start that has all but one of the columns.

use baresim_core::SolveControl;
use baresim_core::random::HostRng;
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::samples::{Columns, sort_values};

const DEPTH: usize = 4;
const CELL_COUNT: usize = 1 << DEPTH;
const MAX_BIN_COUNT: usize = 256;
const MAX_PASS_COUNT: usize = 3;
const STARTS_PER_COLUMN: usize = 4;
/// The (minimum, maximum) number of starts.
const START_COUNT_RANGE: (usize, usize) = (2, 48);
/// The limit on starts times rows times columns.
const MAX_SEARCH_WORK: usize = 4_000_000;
/// About this many thresholds of one column give independent χ² statistics.
const EFFECTIVE_THRESHOLD_COUNT: f64 = 12.0;

/// A partition of the rows into cells. Each split is a column index and the largest value on its lower side.
pub(super) struct DecisionTable([(usize, f64); DEPTH]);

impl DecisionTable {
    /// The indicator of each cell.
    pub(super) fn compute_indicators(&self, columns: &[Vec<f64>]) -> Columns {
        let mut indicators = vec![vec![0.0; columns[0].len()]; CELL_COUNT];
        for row in 0..columns[0].len() {
            let cell = self.0.iter().fold(0, |cell, &(column, threshold)| {
                2 * cell + usize::from(columns[column][row] > threshold)
            });
            indicators[cell][row] = 1.0;
        }
        indicators
    }
}

/// A column index and the last bin on the lower side.
type Split = (usize, u8);

/// Columns whose values are replaced by their quantile bins.
pub(super) struct BinnedColumns {
    bins: Vec<Vec<u8>>,
    /// The largest value in each bin of each column.
    upper_edges: Columns,
}

impl BinnedColumns {
    pub(super) fn new(columns: &[Vec<f64>]) -> Self {
        let bin_column = |column: &Vec<f64>| {
            let sorted = sort_values(column.clone());
            let mut edges: Vec<f64> =
                (1..=MAX_BIN_COUNT).map(|k| sorted[(k * sorted.len() - 1) / MAX_BIN_COUNT]).collect();
            edges.dedup();
            (column.iter().map(|x| edges.partition_point(|edge| edge < x) as u8).collect(), edges)
        };
        let (bins, upper_edges) = columns.iter().map(bin_column).unzip();
        Self { bins, upper_edges }
    }

    /// Returns the best table for `residuals`, each a residual and its variance, and the excess of the table's χ²
    /// statistic over a value that it rarely reaches if they are noise.
    pub(super) fn find_best_table(
        &self,
        control: &SolveControl,
        residuals: &[[f32; 2]],
        rng: &mut HostRng,
    ) -> Option<(DecisionTable, f64)> {
        let column_count = self.bins.len();
        let start_count = (STARTS_PER_COLUMN * column_count)
            .min(MAX_SEARCH_WORK / (column_count * residuals.len()))
            .clamp(START_COUNT_RANGE.0, START_COUNT_RANGE.1);
        let starts = (0..start_count).take_while(|_| !control.is_stopped()).map(|_| self.sample_splits(rng));
        let (splits, chi_square) =
            starts.map(|splits| self.backfit_splits(splits, residuals)).max_by(|a, b| a.1.total_cmp(&b.1))?;
        // The Laurent–Massart bound on a χ² tail, with a union bound over the tables.
        let log_table_count: f64 =
            (1..=DEPTH).map(|k| (EFFECTIVE_THRESHOLD_COUNT * column_count as f64 / k as f64).ln()).sum();
        let degrees = (CELL_COUNT - 1) as f64;
        let null_threshold = degrees + 2.0 * (degrees * log_table_count).sqrt() + 2.0 * log_table_count;
        let table =
            DecisionTable(splits.map(|(column, bin)| (column, self.upper_edges[column][usize::from(bin)])));
        Some((table, f64::from(chi_square) - null_threshold))
    }

    /// Splits on distinct columns where possible, each at the median of three random rows.
    fn sample_splits(&self, rng: &mut HostRng) -> [Split; DEPTH] {
        let mut columns: Vec<usize> = (0..self.bins.len()).collect();
        columns.shuffle(rng);
        std::array::from_fn(|k| {
            let column = columns[k % columns.len()];
            let mut bins = [(); 3].map(|()| self.bins[column][rng.random_range(0..self.bins[column].len())]);
            bins.sort_unstable();
            (column, bins[1].min(self.upper_edges[column].len().saturating_sub(2) as u8))
        })
    }

    fn backfit_splits(&self, mut splits: [Split; DEPTH], residuals: &[[f32; 2]]) -> ([Split; DEPTH], f32) {
        let (mut chi_square, mut unchanged_count) = (0.0, 0);
        let mut cells = vec![0_u8; residuals.len()];
        for index in (0..DEPTH).cycle().take(DEPTH * MAX_PASS_COUNT) {
            cells.fill(0);
            for &(column, last_bin) in splits[..index].iter().chain(&splits[index + 1..]) {
                cells
                    .iter_mut()
                    .zip(&self.bins[column])
                    .for_each(|(cell, &bin)| *cell = 2 * *cell + u8::from(bin > last_bin));
            }
            let candidates =
                (0..self.bins.len()).map(|column| self.find_best_split(column, &cells, residuals));
            let Some((split, value)) = candidates.max_by(|a, b| a.1.total_cmp(&b.1)) else { break };
            unchanged_count = if split == splits[index] { unchanged_count + 1 } else { 1 };
            (splits[index], chi_square) = (split, value);
            if unchanged_count == DEPTH {
                break;
            }
        }
        (splits, chi_square)
    }

    /// The split of `column` that maximizes the χ² statistic when it divides each of `cells`. Adding 1 to each
    /// variance keeps a few rows from inflating it.
    fn find_best_split(&self, column: usize, cells: &[u8], residuals: &[[f32; 2]]) -> (Split, f32) {
        const PARENT_COUNT: usize = CELL_COUNT / 2;
        let mut sums = [[[0.0_f32; PARENT_COUNT]; 2]; MAX_BIN_COUNT];
        for ((&bin, &cell), [residual, variance]) in self.bins[column].iter().zip(cells).zip(residuals) {
            let (sums, cell) = (&mut sums[usize::from(bin)], usize::from(cell) % PARENT_COUNT);
            sums[0][cell] += residual;
            sums[1][cell] += variance;
        }
        let sums = &mut sums[..self.upper_edges[column].len()];
        for bin in 1..sums.len() {
            let previous = sums[bin - 1];
            sums[bin]
                .as_flattened_mut()
                .iter_mut()
                .zip(previous.as_flattened())
                .for_each(|(sum, term)| *sum += term);
        }
        let [total_residuals, total_variances] = sums[sums.len() - 1];
        let compute_chi_square = |[residuals, variances]: &[[f32; PARENT_COUNT]; 2]| {
            let terms: [f32; PARENT_COUNT] = std::array::from_fn(|k| {
                residuals[k].powi(2) / (variances[k] + 1.0)
                    + (total_residuals[k] - residuals[k]).powi(2) / (total_variances[k] - variances[k] + 1.0)
            });
            terms.iter().sum::<f32>()
        };
        let scored =
            sums.iter().enumerate().map(|(bin, sums)| ((column, bin as u8), compute_chi_square(sums)));
        scored.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or(((column, 0), 0.0))
    }
}
