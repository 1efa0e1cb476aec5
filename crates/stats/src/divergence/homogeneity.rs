//! Bootstrap tests of the hypothesis that two samples have the same distribution.
//!
//! The values are binned without regard to their sample, so a resample of the pooled rows is a multinomial draw,
//! whose cost does not depend on the row count.

use baresim_core::SolveControl;
use baresim_core::random::{HostRng, create_rng};
use rand_distr::{Binomial, Distribution};
use rayon::prelude::*;

use super::cross_fitting::{FOLD_COUNT, PerSample};
use super::encoding::count_values;
use crate::samples::Sample;

/// The resample limit grows with the number of tests, so that an adjusted p-value can still reach about 0.002.
const RESAMPLES_PER_TEST: usize = 1000;
/// The (minimum, maximum) number of tests that scale the resample limit.
const TEST_COUNT_RANGE: (usize, usize) = (2, 20);
/// Resampling stops after this many exceedances (Besag and Clifford, 1991): a relative error of 10%.
const MAX_EXCEEDANCE_COUNT: usize = 100;
/// The number of quantile bins for the statistics that use the order of the values.
const ORDERED_BIN_COUNT: usize = 16;
/// The number of quantile bins for the values that are not categories of their own.
const INTERVAL_COUNT: usize = 8;
/// The most frequent values are categories of their own, if each occurs `MIN_CATEGORY_SIZE` times.
const MAX_CATEGORY_COUNT: usize = 100;
const MIN_CATEGORY_SIZE: usize = 10;
/// The first random stream of the column tests. The lower ones belong to the folds.
const COLUMN_STREAM_OFFSET: u64 = 1 << 16;

/// The comparison of one column's marginal distributions.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ColumnComparison {
    /// The column's name.
    pub name: String,
    /// The p-value of equal marginal distributions, adjusted for the number of columns by Holm's method.
    pub p_value: f64,
    /// The level, value or interval whose frequencies differ most significantly, or `missing`.
    pub category: String,
    /// The fraction of each sample's rows in `category`.
    pub fractions: [f64; 2],
}

/// The number of each sample's rows in each bin.
type Counts = Vec<[f64; 2]>;

/// Compares each column of `samples`, which must be harmonized.
pub(super) fn compare_columns(control: &SolveControl, samples: &[Sample; 2]) -> Vec<ColumnComparison> {
    let compare_column = |(index, name): (usize, String)| {
        let mut rng = create_rng(control.seed(), COLUMN_STREAM_OFFSET + index as u64);
        let (values, levels) =
            (samples.each_ref().map(|sample| &sample.columns()[index][..]), samples[0].levels(index));
        let (labels, counts) = count_categories(values, levels);
        let mut p_value = compute_p_value(control, samples[0].dimension(), &counts, &mut rng, |counts| {
            list_z_scores(counts).map(|z| z * z).sum()
        });
        if levels.is_none() {
            let ordered_p_value = compute_p_value(
                control,
                samples[0].dimension(),
                &count_quantile_bins(values),
                &mut rng,
                compute_anderson_darling,
            );
            p_value = 2.0 * p_value.min(ordered_p_value);
        }
        let most_different =
            list_z_scores(&counts).enumerate().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));
        let bin = most_different.map_or(0, |(bin, _)| bin);
        let fractions = [0, 1].map(|side| counts[bin][side] / values[side].len() as f64);
        ColumnComparison { name, p_value, category: labels[bin].clone(), fractions }
    };
    let mut columns: Vec<ColumnComparison> =
        samples[0].column_names().into_par_iter().enumerate().map(compare_column).collect();
    let mut ascending: Vec<&mut f64> = columns.iter_mut().map(|column| &mut column.p_value).collect();
    ascending.sort_by(|a, b| a.total_cmp(b));
    let (column_count, mut adjusted) = (ascending.len(), 0.0_f64);
    for (rank, p_value) in ascending.into_iter().enumerate() {
        adjusted = adjusted.max(*p_value * (column_count - rank) as f64).min(1.0);
        *p_value = adjusted;
    }
    columns
}

/// The one-sided p-value that a discriminator scores the first sample's held-out rows no higher than the second's.
pub(super) fn test_scores(control: &SolveControl, [a, b]: &PerSample<f64>, rng: &mut HostRng) -> f64 {
    // The rank-sum statistic, with midranks for the rows of one bin.
    let compute_rank_sum = |counts: &[[f64; 2]]| {
        let ([first_total, second_total], mut preceding_count) = (sum_counts(counts), 0.0);
        let compute_term = |[first, second]: &[f64; 2]| {
            preceding_count += first + second;
            (first / first_total - second / second_total) * (preceding_count - (first + second) / 2.0)
        };
        counts.iter().map(compute_term).sum()
    };
    compute_p_value(control, FOLD_COUNT, &count_quantile_bins([a, b]), rng, compute_rank_sum)
}

/// The fraction of resamples from the pooled `counts` whose `statistic` is at least the observed one.
/// The result will be adjusted for `test_count` tests.
fn compute_p_value(
    control: &SolveControl,
    test_count: usize,
    counts: &[[f64; 2]],
    rng: &mut HostRng,
    statistic: impl Fn(&[[f64; 2]]) -> f64,
) -> f64 {
    /// Statistics that differ by less than this fraction are tied.
    const TIE_TOLERANCE: f64 = 1e-9;
    let (totals, observed) = (sum_counts(counts), statistic(counts));
    if totals.contains(&0.0) {
        return 1.0;
    }
    let (mut resample, mut exceedance_count) = (counts.to_vec(), 0);
    let resample_limit = RESAMPLES_PER_TEST * test_count.clamp(TEST_COUNT_RANGE.0, TEST_COUNT_RANGE.1);
    for resample_count in 1..resample_limit {
        let (mut remaining_counts, mut remaining_mass) = (totals, totals[0] + totals[1]);
        for (drawn, [first, second]) in resample.iter_mut().zip(counts) {
            let probability = (first + second) / remaining_mass.max(1.0);
            *drawn = remaining_counts.map(|count| {
                Binomial::new(count as u64, probability).map_or(0.0, |binomial| binomial.sample(rng) as f64)
            });
            remaining_counts = [remaining_counts[0] - drawn[0], remaining_counts[1] - drawn[1]];
            remaining_mass -= first + second;
        }
        exceedance_count += usize::from(statistic(&resample) >= observed - TIE_TOLERANCE * observed.abs());
        if exceedance_count == MAX_EXCEEDANCE_COUNT || control.is_stopped() {
            return exceedance_count.max(1) as f64 / resample_count as f64;
        }
    }
    (exceedance_count + 1) as f64 / resample_limit as f64
}

fn sum_counts(counts: &[[f64; 2]]) -> [f64; 2] {
    [0, 1].map(|side| counts.iter().map(|bin| bin[side]).sum())
}

/// The difference of the two frequencies of `bin`, in standard errors up to a factor that only `totals` determines.
fn compute_z_score(bin: [f64; 2], totals: [f64; 2]) -> f64 {
    let pooled = (bin[0] + bin[1]) / (totals[0] + totals[1]);
    (bin[0] / totals[0] - bin[1] / totals[1]) / (pooled * (1.0 - pooled)).sqrt().max(f64::MIN_POSITIVE)
}

fn list_z_scores(counts: &[[f64; 2]]) -> impl Iterator<Item = f64> {
    let totals = sum_counts(counts);
    counts.iter().map(move |&bin| compute_z_score(bin, totals))
}

/// The two-sample Anderson–Darling statistic of ordered bins.
fn compute_anderson_darling(counts: &[[f64; 2]]) -> f64 {
    let (totals, mut cumulative) = (sum_counts(counts), [0.0; 2]);
    let compute_term = |[first, second]: &[f64; 2]| {
        cumulative = [cumulative[0] + first, cumulative[1] + second];
        (first + second) * compute_z_score(cumulative, totals).powi(2)
    };
    counts.iter().map(compute_term).sum()
}

/// The (minimum, maximum) of at most `bin_count` consecutive groups of `value_counts` with similar row counts.
fn divide_into_intervals(value_counts: &[(f64, usize)], bin_count: usize) -> Vec<(f64, f64)> {
    let target_count = value_counts.iter().map(|entry| entry.1).sum::<usize>().div_ceil(bin_count);
    let mut row_count = 0;
    let groups = value_counts.chunk_by(|previous, next| {
        row_count += previous.1;
        let is_extended = row_count < target_count && next.1 < target_count;
        row_count *= usize::from(is_extended);
        is_extended
    });
    groups.map(|group| (group[0].0, group[group.len() - 1].0)).collect()
}

fn count_bins(values: [&[f64]; 2], bin_count: usize, find_bin: impl Fn(f64) -> Option<usize>) -> Counts {
    let mut counts = vec![[0.0; 2]; bin_count];
    for (side, values) in values.iter().enumerate() {
        values.iter().filter_map(|&value| find_bin(value)).for_each(|bin| counts[bin][side] += 1.0);
    }
    counts
}

/// Counts the `values` that are not missing in ascending quantile bins.
fn count_quantile_bins(values: [&[f64]; 2]) -> Counts {
    let intervals = divide_into_intervals(&count_values(&values.concat()), ORDERED_BIN_COUNT);
    count_bins(values, intervals.len(), |value| {
        (!value.is_nan()).then(|| intervals.partition_point(|interval| interval.1 < value))
    })
}

/// Labels and counts the nonempty categories: each frequent value, intervals of the other values, and `missing`.
fn count_categories(values: [&[f64]; 2], levels: Option<&[String]>) -> (Vec<String>, Counts) {
    let value_counts = count_values(&values.concat());
    let mut sizes: Vec<usize> = value_counts.iter().map(|entry| entry.1).collect();
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    let min_size = match sizes.get(MAX_CATEGORY_COUNT) {
        _ if sizes.len() <= INTERVAL_COUNT => 1,
        size => size.map_or(0, |size| size + 1).max(MIN_CATEGORY_SIZE),
    };
    let (frequent, rare): (Vec<_>, Vec<_>) = value_counts.into_iter().partition(|entry| entry.1 >= min_size);
    let intervals = divide_into_intervals(&rare, INTERVAL_COUNT);
    let format_value = |value: f64| match levels {
        Some(levels) => levels[value as usize].clone(),
        None => format!("{value:.5e}").parse().unwrap_or(value).to_string(),
    };
    let prefix = if frequent.is_empty() { "" } else { "rare values, " };
    let labels = (frequent.iter().map(|entry| format_value(entry.0)))
        .chain(
            intervals
                .iter()
                .map(|&(low, high)| format!("{prefix}{} to {}", format_value(low), format_value(high))),
        )
        .chain(["missing".to_owned()]);
    let missing_bin = frequent.len() + intervals.len();
    let find_bin = |value: f64| match frequent.binary_search_by(|entry| entry.0.total_cmp(&(value + 0.0))) {
        _ if value.is_nan() => missing_bin,
        Ok(bin) => bin,
        Err(_) => frequent.len() + intervals.partition_point(|interval| interval.1 < value),
    };
    let counts = count_bins(values, missing_bin + 1, |value| Some(find_bin(value)));
    labels.zip(counts).filter(|(_, bin)| bin != &[0.0; 2]).unzip()
}
