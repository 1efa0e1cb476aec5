//! Fits a generator to a sample by minimum divergence.
//!
//! This is a generative adversarial estimator. Its discriminator is solved exactly and its generator
//! is found by simulation, so nothing oscillates, and the generator needs no gradient.

mod clustering;
mod diagnostics;
mod generator;
mod linearization;
mod model;
mod multistart;
mod network;
mod objective;
mod slices;
mod standard_errors;
mod start_sampler;
mod training;

use baresim_core::random::create_rng;
use baresim_core::{Error, Result, SolveControl, Status};
use diagnostics::FitDiagnostics;
use generator::{Generator, count_levels, round_to_levels};
pub use model::Model;
use multistart::MultistartSearch;
use objective::Objective;
use rand::RngExt;
use rand_distr::StandardNormal;

use super::samples::SearchResult;
pub use super::samples::{Kind, Sample};

/// A fit is reported as poor if its divergence exceeds this multiple of the null divergence.
const POOR_FIT_RATIO: f64 = 3.0;
/// The number of rows of a new sample that are generated per batch.
const SAMPLE_BATCH_SIZE: usize = 4096;

/// Identifies the independent random stream of each task.
#[derive(Clone, Copy)]
enum RngStream {
    Slices,
    Noise,
    Resampling,
    NewSample,
    Search,
}

/// A fitted generator.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fit {
    /// `Solved`, `Interrupted`, or `NotConverged` if the search did not converge, a parameter diverged, or a
    /// parameter is not identifiable.
    pub status: Status,
    /// The best `q`, or the weights of the network.
    pub parameters: Vec<f64>,
    /// The standard error of each parameter, if the fit is solved and regular. `None` for a network.
    pub std_errors: Option<Vec<f64>>,
    /// The divergence of the data from the generator, as measured by the discriminator.
    pub value: f64,
    /// The expected `value` under the true distribution, due to sampling error alone.
    pub null_divergence: f64,
    /// For a solved fit, the bootstrap p-value of the hypothesis that the generator produced the data. It is
    /// conservative, and at least 0.005.
    pub p_value: Option<f64>,
    /// Warnings about the result, one sentence each.
    pub notices: Vec<String>,
    generator: Generator,
    /// The number of levels of each categorical column.
    level_counts: Vec<Option<usize>>,
}

impl Fit {
    /// The name of each parameter of an expression. It is empty for a network.
    pub fn parameter_names(&self) -> &[String] {
        match &self.generator {
            Generator::Formula(formula) => formula.parameter_names(),
            Generator::Network(_) => &[],
        }
    }

    /// Generates `count` observations from the fitted generator, in row-major order. A categorical
    /// column holds indices of its [`Sample::levels`].
    pub fn sample(&self, count: usize, seed: u64) -> Result<Vec<f64>> {
        let mut entries = Vec::new();
        entries
            .try_reserve_exact(count.saturating_mul(self.generator.output_count()))
            .map_err(|_| Error::System(format!("too little memory for a sample of {count} rows")))?;
        let mut rng = create_rng(seed, RngStream::NewSample as u64);
        for row_count in (0..count)
            .step_by(SAMPLE_BATCH_SIZE)
            .map(|generated_count| SAMPLE_BATCH_SIZE.min(count - generated_count))
        {
            let noise = self.generator.build_noise(row_count, |_, _| rng.sample(StandardNormal));
            let mut columns = self.generator.generate_samples(&self.parameters, &noise);
            round_to_levels(&mut columns, &self.level_counts);
            entries.extend((0..row_count).flat_map(|row| columns.iter().map(move |column| column[row])));
        }
        match entries.iter().find(|entry| !entry.is_finite()) {
            Some(entry) => {
                Err(Error::Input(format!("the fitted generator gives {entry} for some of its noise")))
            }
            None => Ok(entries),
        }
    }
}

/// Finds the parameters that minimize the divergence of `data` from `model`.
///
/// Rows with a missing value are omitted. For a categorical column, the generator gives the index of a level.
/// After cancellation or a timeout, it returns the best parameters so far with the corresponding status.
pub fn estimate(control: &SolveControl, data: &Sample, model: &Model, kind: Kind) -> Result<Fit> {
    let (total_row_count, data) = (data.rows(), &data.select_complete_rows()?);
    let generator = model.build_generator(data)?;
    let objective = Objective::new(control, data, &generator, kind);
    let (candidate, diagnostics) = match &generator {
        Generator::Formula(formula) => {
            let search = MultistartSearch::new(control, data, &objective, model.get_bounds().to_vec());
            let candidate = require_defined(search.find_minimum()?)?;
            let diagnostics = FitDiagnostics::from_formula(&search, &candidate, formula.parameter_names())?;
            (candidate, diagnostics)
        }
        Generator::Network(network) => {
            let candidate = require_defined(training::train_network(control, data, network, &objective)?)?;
            let diagnostics = FitDiagnostics::from_convergence(&candidate);
            (candidate, diagnostics)
        }
    };
    let FitDiagnostics { is_valid, std_errors, mut notices } = diagnostics;
    let status = match is_valid {
        true => Status::Solved,
        false if control.is_cancelled() => Status::Interrupted,
        false => Status::NotConverged,
    };
    let (value, null_divergence) = (candidate.score.value, objective.compute_null_divergence());
    if is_valid && value > POOR_FIT_RATIO * null_divergence {
        notices.push("the data differ from the fitted generator by more than chance explains".into());
    }
    notices.extend(describe_encoding(data, total_row_count));
    let p_value = is_valid.then(|| objective.compute_p_value(&candidate.point, value)).flatten();
    let (generator, level_counts) = (generator.clone(), count_levels(data));
    Ok(Fit {
        status,
        parameters: candidate.point,
        std_errors,
        value,
        null_divergence,
        p_value,
        notices,
        generator,
        level_counts,
    })
}

/// Describes the rows that were omitted from `total_row_count` to give `data`, and the codes of its levels.
fn describe_encoding(data: &Sample, total_row_count: usize) -> Vec<String> {
    const MAX_LISTED_LEVEL_COUNT: usize = 12;
    let omitted_count = total_row_count - data.rows();
    let omission = (omitted_count > 0)
        .then(|| format!("{omitted_count} of {total_row_count} rows have a missing value, and are omitted"));
    let describe_levels = |(index, name): (usize, String)| {
        let levels = data.levels(index)?;
        let codes = levels
            .iter()
            .take(MAX_LISTED_LEVEL_COUNT)
            .enumerate()
            .map(|(code, level)| format!("{level:?} = {code}"));
        let suffix = if levels.len() > MAX_LISTED_LEVEL_COUNT { ", and so on" } else { "" };
        Some(format!("the column {name:?} is coded as {}{suffix}", Vec::from_iter(codes).join(", ")))
    };
    omission
        .into_iter()
        .chain(data.column_names().into_iter().enumerate().filter_map(describe_levels))
        .collect()
}

/// Returns an error if the generator was undefined at every evaluated point.
fn require_defined(candidate: SearchResult) -> Result<SearchResult> {
    if candidate.score.violation == 0.0 {
        return Ok(candidate);
    }
    Err(Error::Input(
        "the generator is undefined or infinite for some of its noise, at every parameter that was tried. \
         The noise is standard normal, so it can be negative. The shape of `gamma`, `beta` or `student_t` must not vary with it"
            .into(),
    ))
}
