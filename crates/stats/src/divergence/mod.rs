//! Divergences between two distributions that are known only through samples.
//!
//! A divergence is the greatest difference of two means that a function of some class, the witness,
//! can make. Each row is scored by a witness that was fitted on other rows, so an estimate errs on
//! the low side.

mod cross_fitting;
mod decision_table;
mod discriminator;
mod encoding;
mod homogeneity;
mod logistic;
mod metric;
mod projection_pursuit;
mod variational;

use baresim_core::{Error, Result, SolveControl, Status};
use cross_fitting::PooledSamples;
use discriminator::FoldLogRatios;
pub use homogeneity::ColumnComparison;
use rayon::prelude::*;

pub use super::samples::{Kind, Sample};

/// The reason why the true value may exceed an estimate by more than its standard error suggests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LowerBound {
    /// One sample has mass where the other has too few rows to estimate the density ratio.
    InsufficientOverlap,
    /// A metric on several columns is computed on the one-dimensional projection in which the samples differ
    /// most.
    SingleProjection,
    /// The discriminator would improve with more rows or more features.
    UnsaturatedFit,
}

impl LowerBound {
    /// The reason, as a phrase for a report.
    pub fn description(self) -> &'static str {
        match self {
            Self::InsufficientOverlap => "the samples overlap too little",
            Self::SingleProjection => "along the one direction that differs most",
            Self::UnsaturatedFit => "the discriminator has not saturated",
        }
    }
}

/// An estimate of one divergence from two samples.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Divergence {
    /// The kind of divergence.
    pub kind: Kind,
    /// The estimate, which is never negative.
    pub value: f64,
    /// The standard error of `value` over independent samples of the same sizes.
    pub std_error: f64,
    /// Set if `value` is only a lower bound.
    pub lower_bound: Option<LowerBound>,
    /// For a metric on several columns, the unit direction of the projection.
    pub direction: Option<Vec<f64>>,
}

/// The divergences between two samples, and tests of whether and where they differ.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// `Solved`, or `Interrupted` if the run was stopped. Some estimates and the tests are then missing.
    pub status: Status,
    /// The estimate of each kind.
    pub estimates: Vec<Divergence>,
    /// The bootstrap p-value of the hypothesis that the two distributions are equal.
    pub p_value: Option<f64>,
    /// The comparison of each column's marginal distributions.
    pub columns: Vec<ColumnComparison>,
    /// The rows and columns that the metrics left out, one sentence each.
    pub notices: Vec<String>,
}

/// Estimates each of `kinds`, in order, as the divergence of the distribution of `a` from that of `b`.
///
/// The columns are paired as in [`Sample::align_columns`]. The f-divergences treat a missing value as a value of
/// its own, and the metrics use the complete rows of the numeric columns. A run that is cancelled or reaches its
/// time limit returns only the completed kinds.
pub fn estimate(control: &SolveControl, a: &Sample, b: &Sample, kinds: &[Kind]) -> Result<Vec<Divergence>> {
    Ok(estimate_kinds(control, &a.harmonize(b)?, kinds, false, &mut Vec::new())?.0)
}

/// Estimates `kinds` as [`estimate`] does, or all that apply if `kinds` is empty, and tests for a difference.
pub fn compare(control: &SolveControl, a: &Sample, b: &Sample, kinds: &[Kind]) -> Result<Comparison> {
    let (samples, mut notices, mut kinds) = (a.harmonize(b)?, Vec::new(), kinds.to_vec());
    if kinds.is_empty() {
        notices.extend(
            select_metric_samples(&samples, &mut Vec::new())
                .err()
                .map(|error| format!("the metrics are omitted: {error}")),
        );
        kinds.extend(Kind::ALL.iter().filter(|kind| notices.is_empty() || !kind.is_metric()));
    }
    let (estimates, discriminator_p_value) = estimate_kinds(control, &samples, &kinds, true, &mut notices)?;
    let columns = homogeneity::compare_columns(control, &samples);
    if control.is_stopped() {
        return Ok(Comparison {
            status: Status::Interrupted,
            estimates,
            p_value: None,
            columns: Vec::new(),
            notices,
        });
    }
    // Bonferroni's correction for the two tests: the columns' has more power on the margins, and only the
    // discriminator's detects interactions.
    let min_p_value = columns.iter().map(|column| column.p_value).fold(discriminator_p_value, f64::min);
    Ok(Comparison {
        status: Status::Solved,
        estimates,
        p_value: Some((2.0 * min_p_value).min(1.0)),
        columns,
        notices,
    })
}

/// Returns the completed estimates, and the p-value of the discriminator, which is 1 unless `needs_p_value`.
fn estimate_kinds(
    control: &SolveControl,
    samples: &[Sample; 2],
    kinds: &[Kind],
    needs_p_value: bool,
    notices: &mut Vec<String>,
) -> Result<(Vec<Divergence>, f64)> {
    control.report_progress(baresim_core::Phase::SampleComparison, None);
    let (metrics, ratios): (Vec<Kind>, Vec<Kind>) = kinds.iter().partition(|kind| kind.is_metric());
    let metric_samples = if metrics.is_empty() { None } else { select_metric_samples(samples, notices)? };
    let pooled = PooledSamples::new(samples, control.seed());
    let metric_pooled = metric_samples.map(|samples| PooledSamples::new(&samples, control.seed()));
    let (ratios, metrics) = rayon::join(
        || estimate_f_divergences(control, &pooled, &ratios, needs_p_value),
        || metric::estimate_metrics(control, metric_pooled.as_ref().unwrap_or(&pooled), &metrics),
    );
    let (ratios, p_value) = ratios?;
    let completed = [ratios, metrics?].concat();
    let find_estimate = |&kind: &Kind| completed.iter().find(|divergence| divergence.kind == kind).cloned();
    Ok((kinds.iter().filter_map(find_estimate).collect(), p_value))
}

/// The complete rows of the numeric columns, or `None` if those are the whole of `samples`.
fn select_metric_samples(samples: &[Sample; 2], notices: &mut Vec<String>) -> Result<Option<[Sample; 2]>> {
    let (numeric, categorical): (Vec<usize>, Vec<usize>) =
        (0..samples[0].dimension()).partition(|&index| samples[0].levels(index).is_none());
    if numeric.is_empty() {
        return Err(Error::Input(
            "`wasserstein`, `kolmogorov` and `bounded_lipschitz` need a numeric column".into(),
        ));
    }
    let [a, b] = samples.each_ref().map(|sample| sample.select_columns(&numeric).select_complete_rows());
    let selected = [a?, b?];
    let [first_count, second_count] = [0, 1].map(|side| samples[side].rows() - selected[side].rows());
    if !categorical.is_empty() {
        notices.push(format!(
            "the metrics omit the categorical columns {:?}",
            samples[0].select_columns(&categorical).column_names()
        ));
    }
    if first_count + second_count > 0 {
        notices.push(format!(
            "the metrics omit the rows with a missing number: {first_count} and {second_count}"
        ));
    }
    Ok((first_count + second_count + categorical.len() > 0).then_some(selected))
}

/// Estimates the f-divergences in `kinds` and a p-value, all from one estimate of the density ratio.
fn estimate_f_divergences(
    control: &SolveControl,
    pooled: &PooledSamples,
    kinds: &[Kind],
    needs_p_value: bool,
) -> Result<(Vec<Divergence>, f64)> {
    if kinds.is_empty() && !needs_p_value {
        return Ok((Vec::new(), 1.0));
    }
    let folds = pooled.folds.par_iter().map(|fold| discriminator::predict_log_ratios(control, pooled, fold));
    let folds: Vec<FoldLogRatios> = folds.collect::<Result<_>>()?;
    // Each fold's test is valid given its training rows. The folds are dependent, hence Bonferroni's correction.
    let test_fold = |(output, fold): (&FoldLogRatios, &cross_fitting::Fold)| {
        homogeneity::test_scores(control, &output.held_out, &mut fold.rng.clone())
    };
    let min_p_value =
        folds.par_iter().zip(&pooled.folds).filter(|_| needs_p_value).map(test_fold).reduce(|| 1.0, f64::min);
    if control.is_stopped() {
        return Ok((Vec::new(), 1.0));
    }
    let unsaturated = folds.iter().any(|fold| !fold.is_converged).then_some(LowerBound::UnsaturatedFit);
    let (held_out, training) = folds.into_iter().map(|fold| (fold.held_out, fold.training)).unzip();
    let [held_out, training] = [held_out, training].map(cross_fitting::concatenate_scores);
    let estimate_kind = |&kind: &Kind| {
        let estimate = variational::estimate_f_divergence(kind, &held_out, &training);
        Divergence { lower_bound: estimate.lower_bound.or(unsaturated), ..estimate }
    };
    Ok((kinds.par_iter().map(estimate_kind).collect(), (min_p_value * pooled.folds.len() as f64).min(1.0)))
}
