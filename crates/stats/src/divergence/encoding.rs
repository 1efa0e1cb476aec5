//! Encodes the pooled columns of two tables as numeric features.

use crate::samples::{Columns, Sample, sort_values};

/// The number of a column's most frequent levels that get an indicator. All levels enter through `Atoms`.
const MAX_INDICATOR_COUNT: usize = 12;
/// The limit on the indicators of all columns, since fitting takes time quadratic in their number.
const MAX_TOTAL_INDICATOR_COUNT: usize = 120;
/// A value is an atom if the pooled samples have it this many times.
const MIN_ATOM_COUNT: usize = 6;
/// Training rows get their atom's log ratio from the other folds, so that it does not contain their own label.
const ENCODING_FOLD_COUNT: usize = 8;
/// The Jeffreys prior on each atom's share of rows from the first sample.
const PSEUDOCOUNT: f64 = 0.5;

/// The distinct `values` other than NaN in ascending order, each with its count.
pub(super) fn count_values(values: &[f64]) -> Vec<(f64, usize)> {
    // Adding 0 turns -0 into 0.
    let sorted =
        sort_values(values.iter().filter(|value| !value.is_nan()).map(|value| value + 0.0).collect());
    sorted.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect()
}

/// The pooled rows as complete numeric columns, and the atoms of the columns that have any.
///
/// A missing number becomes the median, with an indicator column. A categorical column becomes indicators of its
/// most frequent levels. Both encodings preserve every f-divergence.
pub(super) fn encode_columns([a, b]: &[Sample; 2]) -> (Columns, Vec<Atoms>) {
    let categorical_count = (0..a.dimension()).filter_map(|index| a.levels(index)).count();
    let indicator_count =
        (MAX_TOTAL_INDICATOR_COUNT / categorical_count.max(1)).clamp(1, MAX_INDICATOR_COUNT);
    let (mut columns, mut atoms) = (Columns::new(), Vec::new());
    for index in 0..a.dimension() {
        let values = [&a.columns()[index][..], &b.columns()[index]].concat();
        let mut counts = count_values(&values);
        let build_indicator =
            |test: &dyn Fn(f64) -> bool| values.iter().map(|&x| f64::from(test(x))).collect();
        if counts.len() > indicator_count {
            atoms.extend(Atoms::new(&values, &counts));
        }
        if values.iter().any(|value| value.is_nan()) {
            columns.push(build_indicator(&f64::is_nan));
        }
        if a.levels(index).is_some() {
            counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
            // The last level is implied by the others.
            let levels = counts.iter().take(indicator_count.min(counts.len().max(2) - 1));
            columns.extend(levels.map(|&(level, _)| build_indicator(&|value| value == level)));
        } else {
            let median = counts.get(counts.len() / 2).map_or(0.0, |&(value, _)| value);
            columns.push(values.iter().map(|&value| if value.is_nan() { median } else { value }).collect());
        }
    }
    (columns, atoms)
}

/// Groups the pooled rows by the repeated values of one column, which no smooth function can separate from their
/// neighbors. Each frequent value is a group. The other values are grouped by how often they occur.
pub(super) struct Atoms {
    row_groups: Vec<usize>,
    group_count: usize,
}

impl Atoms {
    /// Returns `None` if too few of `values` repeat. `counts` is the result of [`count_values`].
    fn new(values: &[f64], counts: &[(f64, usize)]) -> Option<Self> {
        let mut group_count = MIN_ATOM_COUNT;
        let assign_group = |&(_, count): &(f64, usize)| {
            group_count += usize::from(count >= MIN_ATOM_COUNT);
            if count >= MIN_ATOM_COUNT { group_count - 1 } else { count }
        };
        let groups: Vec<usize> = counts.iter().map(assign_group).collect();
        let find_group = |&value: &f64| {
            if value.is_nan() { 0 } else { groups[counts.partition_point(|entry| entry.0 < value)] }
        };
        let repeat_count: usize = counts.iter().map(|&(_, count)| count - 1).sum();
        (repeat_count >= MIN_ATOM_COUNT)
            .then(|| Self { row_groups: values.iter().map(find_group).collect(), group_count })
    }

    /// Returns, for every pooled row, the log ratio of its group's frequencies in the two samples' `training_rows`
    /// (out-of-fold target encoding).
    pub(super) fn encode_log_ratios(&self, training_rows: [&[usize]; 2]) -> Vec<f64> {
        let mut counts = vec![[[0.0_f32; ENCODING_FOLD_COUNT]; 2]; self.group_count];
        let mut row_folds = vec![None; self.row_groups.len()];
        for (side, rows) in training_rows.iter().enumerate() {
            for (position, &row) in rows.iter().enumerate() {
                counts[self.row_groups[row]][side][position % ENCODING_FOLD_COUNT] += 1.0;
                row_folds[row] = Some(position % ENCODING_FOLD_COUNT);
            }
        }
        let mean_row_count = (training_rows[0].len() + training_rows[1].len()) as f64 / 2.0;
        let encode = |(&group, fold): (&usize, Option<usize>)| {
            let [first, second] = [0, 1].map(|side| {
                let folds = counts[group][side];
                let count = folds.iter().sum::<f32>() - fold.map_or(0.0, |fold| folds[fold]);
                f64::from(count) * mean_row_count / training_rows[side].len() as f64 + PSEUDOCOUNT
            });
            (first / second).ln()
        };
        self.row_groups.iter().zip(row_folds).map(encode).collect()
    }
}
