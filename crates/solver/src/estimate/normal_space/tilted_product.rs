//! The exponential tilt of a sum of functions of single variables, such as a total of independent inputs.
//!
//! The tilted variables are independent, each with the density φ(u)·exp(θ·g(u)). That may have several
//! modes, as for an absolute value, a count or a heavy tail, so it is tabulated as a histogram.

use std::collections::BTreeMap;

use baresim_core::random::HostRng;
use baresim_model::expr::{Evaluator, Graph};
use rand::RngExt;
use rand_distr::weighted::WeightedAliasIndex;

use super::slice::{find_support, slice_forms};
use crate::estimate::event_tree::{Inequality, LinearForm};

/// The histogram covers |u| up to this, a tail probability of 6e-39.
const MAX_SCORE: f64 = 12.96875;
const CELL_WIDTH: f64 = 1.0 / 32.0;
const CELL_COUNT: usize = (2.0 * MAX_SCORE / CELL_WIDTH) as usize;
/// The tilt is refused if the outermost cells of all variables have more than this probability under it.
const MAX_EDGE_MASS: f64 = 3e-6;
/// The probability that some variable is drawn without its tilt, which keeps every cell possible.
const DEFENSIVE_SHARE: f64 = 0.01;
/// In fewer variables a Gaussian mixture is better, and more would need too much memory.
const DIMENSION_RANGE: std::ops::RangeInclusive<usize> = 4..=20_000;
const BISECTION_COUNT: usize = 24;

struct Histogram {
    cells: WeightedAliasIndex<f64>,
    /// The log density of each cell, plus log √(2π).
    log_densities: Vec<f64>,
}

pub(super) struct TiltedProduct {
    histograms: Vec<Histogram>,
    /// The index of each variable's histogram. Neighbors with the same term share one.
    histogram_indices: Vec<usize>,
    /// The mean and the variance of each variable.
    pub(super) moments: Vec<(f64, f64)>,
}

fn get_center(cell_index: usize) -> f64 {
    (cell_index as f64 + 0.5) * CELL_WIDTH - MAX_SCORE
}

/// Returns the probability of each cell under `tilt`, given the `values` of a term.
fn compute_masses(values: &[f64], tilt: f64) -> Vec<f64> {
    let mut masses = Vec::from_iter(
        values.iter().enumerate().map(|(k, value)| tilt * value - get_center(k).powi(2) / 2.0),
    );
    let max_exponent = masses.iter().copied().fold(f64::MIN, f64::max);
    masses.iter_mut().for_each(|mass| *mass = (*mass - max_exponent).max(-700.0).exp());
    let total: f64 = masses.iter().sum();
    masses.iter().map(|mass| mass / total).collect()
}

impl TiltedProduct {
    /// Returns `None` unless each term of `inequality` depends on one of the variables at `support`, and a
    /// tilt moves the mean of their sum to the boundary.
    pub(super) fn new(graph: &Graph, inequality: &Inequality, support: &[u32]) -> Option<Self> {
        let (mut terms, histogram_indices) = tabulate_terms(graph, inequality, support)?;
        let mut counts = vec![0.0; terms.len()];
        histogram_indices.iter().for_each(|&index| counts[index] += 1.0);
        let medians = Vec::from_iter(terms.iter().map(|values| values[CELL_COUNT / 2]));
        let level = -inequality.form.constant - baresim_core::linalg::dot(&medians, &counts);
        // A term gains nothing beyond the level, which keeps the tilt of a heavy tail finite.
        for (values, median) in terms.iter_mut().zip(medians) {
            values.iter_mut().for_each(|value| {
                *value = (*value - median).min(if level > 0.0 { 1.05 * level } else { f64::MAX })
            });
        }
        let compute_mean = |tilt: f64| -> f64 {
            terms
                .iter()
                .zip(&counts)
                .map(|(values, count)| {
                    count * baresim_core::linalg::dot(&compute_masses(values, tilt), values)
                })
                .sum()
        };
        let (mut lower, mut upper) = (-100.0, 100.0);
        (level != 0.0 && compute_mean(f64::exp(upper)) >= level).then_some(())?;
        for _ in 0..BISECTION_COUNT {
            let middle = f64::midpoint(lower, upper);
            *(if compute_mean(middle.exp()) < level { &mut lower } else { &mut upper }) = middle;
        }
        let (untilted, defensive_share) =
            (compute_masses(&[0.0; CELL_COUNT], 0.0), DEFENSIVE_SHARE / support.len() as f64);
        let (mut histograms, mut moments) = (Vec::new(), Vec::new());
        for values in &terms {
            let mut masses = compute_masses(values, upper.exp());
            ((masses[0] + masses[CELL_COUNT - 1]) * (support.len() as f64) < MAX_EDGE_MASS).then_some(())?;
            masses
                .iter_mut()
                .zip(&untilted)
                .for_each(|(mass, base)| *mass += defensive_share * (base - *mass));
            let [mean, square] = [1, 2].map(|power| {
                masses.iter().enumerate().map(|(k, mass)| mass * get_center(k).powi(power)).sum::<f64>()
            });
            moments.push((mean, square - mean * mean));
            let log_densities =
                masses.iter().map(|mass| (mass / CELL_WIDTH * std::f64::consts::TAU.sqrt()).ln()).collect();
            histograms.push(Histogram { cells: WeightedAliasIndex::new(masses).ok()?, log_densities });
        }
        Some(Self {
            histograms,
            moments: histogram_indices.iter().map(|&index| moments[index]).collect(),
            histogram_indices,
        })
    }

    pub(super) fn sample_point(&self, point: &mut [f64], rng: &mut HostRng) {
        for (x, &index) in point.iter_mut().zip(&self.histogram_indices) {
            *x = get_center(rng.sample(&self.histograms[index].cells))
                + CELL_WIDTH * (rng.random::<f64>() - 0.5);
        }
    }

    /// The log of the density over the standard normal density at `point`.
    pub(super) fn compute_log_ratio(&self, point: &[f64]) -> f64 {
        let compute_term = |(&x, &index): (&f64, &usize)| match x.abs() < MAX_SCORE {
            true => {
                self.histograms[index].log_densities
                    [(((x + MAX_SCORE) / CELL_WIDTH) as usize).min(CELL_COUNT - 1)]
                    + x * x / 2.0
            }
            false => f64::NEG_INFINITY,
        };
        point.iter().zip(&self.histogram_indices).map(compute_term).sum()
    }
}

/// Returns the distinct terms' values in each cell, and the index of each variable's term.
fn tabulate_terms(
    graph: &Graph,
    inequality: &Inequality,
    support: &[u32],
) -> Option<(Vec<Vec<f64>>, Vec<usize>)> {
    DIMENSION_RANGE.contains(&support.len()).then_some(())?;
    let mut forms = BTreeMap::<u32, LinearForm>::new();
    for &term in &inequality.form.terms {
        let indices = find_support(graph, &[&LinearForm { terms: vec![term], constant: 0.0 }]);
        forms.entry(*indices.first().filter(|_| indices.len() == 1)?).or_default().terms.push(term);
    }
    let (sliced_graph, root) = slice_forms(graph, &Vec::from_iter(forms.values()), support);
    let mut evaluator = Evaluator::<1>::new(&sliced_graph, &[root]);
    let mut columns = vec![Vec::with_capacity(CELL_COUNT); support.len()];
    for cell_index in 0..CELL_COUNT {
        evaluator.evaluate_points(&vec![get_center(cell_index); support.len()]);
        columns.iter_mut().zip(evaluator.values(root)).for_each(|(column, &value)| column.push(value));
    }
    columns.iter().flatten().all(|value| value.abs() < 1e200).then_some(())?;
    let (mut terms, mut indices) = (Vec::new(), Vec::new());
    for column in columns {
        if terms.last() != Some(&column) {
            terms.push(column);
        }
        indices.push(terms.len() - 1);
    }
    Some((terms, indices))
}
