//! `baresim bench`: measures each distribution's sampling throughput against a `rand_distr` baseline.

mod baseline;
mod workload;

use std::time::{Duration, Instant};

use baresim::law::{Generator, Law};
use baresim::{Engine, ExecutionContext, Result, Status};
use baseline::BaselineSampler;
use clap::Args;
use serde::Serialize;
use serde_json::json;
use workload::{Event, Workload, round_block_size};

use crate::global_options::{GlobalOptions, parse_positive};
use crate::report::{Table, format_significant};
use crate::{console, exit_code};

/// The iteration count is doubled until one measurement takes at least this long.
const MIN_MEASUREMENT_TIME: Duration = Duration::from_millis(100);

/// Each result is the minimum of this many measurements, because system load only adds time.
const MEASUREMENT_COUNT: usize = 3;

/// The number of sums per sampler call, small enough to fit in the cache.
const DRAW_BATCH_SIZE: u64 = 1 << 16;

/// Each distribution's name, generator and `rand_distr` sampler, if one exists.
const DISTRIBUTIONS: [(&str, Generator, Option<BaselineSampler>); 11] = [
    ("normal", Generator::Power(2.0), Some(BaselineSampler::Normal)),
    ("gamma", Generator::Power(0.0), Some(BaselineSampler::Gamma)),
    ("poisson", Generator::Power(1.0), Some(BaselineSampler::Poisson)),
    ("inverse_gaussian", Generator::Power(-1.0), Some(BaselineSampler::InverseGaussian)),
    ("compound_poisson", Generator::Power(0.5), None),
    ("positive_stable", Generator::Power(-2.0), None),
    ("extreme_stable", Generator::Power(3.0), None),
    ("negative_binomial", Generator::GeneralizedKl(1.0), None),
    ("binomial", Generator::GeneralizedKl(-0.5), None),
    ("blended", Generator::Blended(0.5), None),
    ("two_gamma", Generator::TwoGamma(1.0), None),
];

/// Time each law's draws and whole rounds, beside rand_distr on one thread
#[derive(Args)]
#[command(
    after_help = "Examples:\n  baresim bench --threads 1\n  baresim bench --laws gamma --blocks 5,5000 --sizes 0.3,1e4"
)]
pub struct Arguments {
    /// The laws to time [default: all]
    #[arg(long, value_delimiter = ',', value_parser = DISTRIBUTIONS.map(|law| law.0))]
    laws: Vec<String>,
    /// The numbers of blocks K in a round
    #[arg(long, value_name = "K", value_delimiter = ',', default_value = "50", value_parser = clap::value_parser!(u32).range(2..=1_000_000))]
    blocks: Vec<u32>,
    /// The mean sizes of a block
    #[arg(long, value_name = "S", value_delimiter = ',', default_value = "30", value_parser = parse_positive)]
    sizes: Vec<f64>,
    /// The events that a round tests
    #[arg(long, value_delimiter = ',', value_enum, default_value = "half-space")]
    events: Vec<Event>,
    /// Time only the rounds: no single draws, and no rand_distr
    #[arg(long)]
    rounds_only: bool,
}

#[derive(Serialize)]
struct BenchmarkResult {
    name: String,
    backend: &'static str,
    per_second: f64,
    baseline_per_second: Option<f64>,
}

pub fn run_command(arguments: &Arguments, global_options: &GlobalOptions) -> Result<u8> {
    let (engine, options, mut results) = (Engine::new(), global_options.build_options()?, Vec::new());
    let is_selected = |name: &str| arguments.laws.is_empty() || arguments.laws.iter().any(|law| law == name);
    for (name, generator, sampler) in DISTRIBUTIONS.into_iter().filter(|law| is_selected(law.0)) {
        let (law, sampler) = (Law::new(generator)?, sampler.filter(|_| !arguments.rounds_only));
        for &block_size in &arguments.sizes {
            if !arguments.rounds_only {
                results.push(
                    engine
                        .run(&options, |context| benchmark_draws(context, name, law, sampler, block_size))?,
                );
            }
            for (&event, &block_count) in arguments
                .events
                .iter()
                .flat_map(|event| arguments.blocks.iter().map(move |count| (event, count)))
            {
                let workload = Workload::new(event, law, block_count as usize, block_size)?;
                let (label, sampler) = match event {
                    Event::HalfSpace => ("round", sampler),
                    Event::Nonlinear => ("nonlinear round", None),
                    Event::Dense => ("dense round", None),
                };
                let name = format!("{name} {label}, K {block_count}, size {block_size}");
                results.push(
                    engine.run(&options, |context| benchmark_pass(context, &name, &workload, sampler))?,
                );
            }
        }
    }
    if global_options.is_cancelled() {
        return Ok(exit_code::from_status(Status::Interrupted));
    }
    match global_options.json {
        true => console::print_json(&json!({ "rows": results }))?,
        false => console::print_text(build_result_table(&results))?,
    }
    Ok(exit_code::SUCCESS)
}

fn benchmark_draws(
    context: &ExecutionContext,
    name: &str,
    law: Law,
    sampler: Option<BaselineSampler>,
    block_size: f64,
) -> Result<BenchmarkResult> {
    let block_size = round_block_size(law, block_size);
    let draw_batches = |batch_count: u64| {
        (0..batch_count).try_for_each(|_| law.sample(context, block_size, 1.0, 0..DRAW_BATCH_SIZE).map(drop))
    };
    let per_second = DRAW_BATCH_SIZE as f64 * measure_throughput(context, draw_batches)?;
    let baseline = sampler.map(|sampler| {
        measure_throughput(context, |iteration_count| sampler.draw_sums(block_size, iteration_count))
    });
    let name = format!("{name} draws, size {block_size}");
    Ok(BenchmarkResult {
        name,
        backend: context.backend(),
        per_second,
        baseline_per_second: baseline.transpose()?,
    })
}

fn benchmark_pass(
    context: &ExecutionContext,
    name: &str,
    workload: &Workload,
    sampler: Option<BaselineSampler>,
) -> Result<BenchmarkResult> {
    let per_second =
        measure_throughput(context, |replicate_count| workload.run_pass(context, replicate_count))?;
    let baseline = sampler.map(|sampler| {
        measure_throughput(context, |replicate_count| sampler.run_sampling_pass(workload, replicate_count))
    });
    Ok(BenchmarkResult {
        name: name.to_owned(),
        backend: context.backend(),
        per_second,
        baseline_per_second: baseline.transpose()?,
    })
}

/// Returns the iterations of `workload` per second.
fn measure_throughput(context: &ExecutionContext, workload: impl Fn(u64) -> Result<()>) -> Result<f64> {
    let time = |iteration_count: u64| {
        let start_time = Instant::now();
        workload(iteration_count).map(|()| start_time.elapsed())
    };
    // Warm-up: the first call compiles the kernel and is not timed.
    workload(1)?;
    let mut iteration_count = 1;
    while time(iteration_count)? < MIN_MEASUREMENT_TIME && !context.is_stopped() {
        iteration_count *= 2;
    }
    let min_duration = (0..MEASUREMENT_COUNT).try_fold(Duration::MAX, |min_duration, _| {
        time(iteration_count).map(|time| time.min(min_duration))
    })?;
    Ok(iteration_count as f64 / min_duration.as_secs_f64())
}

fn build_result_table(results: &[BenchmarkResult]) -> Table {
    let mut table = Table::new(["work", "backend", "a second", "rand_distr", "ratio"]);
    for BenchmarkResult { name, backend, per_second, baseline_per_second: baseline } in results {
        let format_cell =
            |value: Option<f64>| value.map_or_else(String::new, |value| format_significant(value, 3));
        let ratio = baseline.map(|baseline| per_second / baseline);
        table.add_row([
            name.clone(),
            backend.to_string(),
            format_cell(Some(*per_second)),
            format_cell(*baseline),
            format_cell(ratio),
        ]);
    }
    table
}
