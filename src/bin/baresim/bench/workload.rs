//! The importance sampling passes that `bench` times. `benches/rounds.py` has the same ones for other libraries.

use baresim::law::Law;
use baresim::{Domain, ExecutionContext, Problem, Result};
use baresim_engine::law::Block;
use baresim_engine::{IntegrandSpec, LogWeight, Proposal};
use clap::ValueEnum;

/// The number of rows of the matrix of [`Event::Dense`].
const MATRIX_ROW_COUNT: usize = 64;

/// The event that a pass tests. Each has a probability of roughly one half.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Event {
    /// dot(x, q) >= c
    HalfSpace,
    /// sum(x * sin(40 * q) + exp(-q * q)) >= c
    Nonlinear,
    /// max(A @ q) >= c, where A has 64 dense rows
    Dense,
}

/// An event in K blocks whose components have mean 1, with a log weight that is linear in them.
pub(super) struct Workload {
    pub(super) block_sizes: Vec<f64>,
    /// The vector x.
    pub(super) coefficients: Vec<f64>,
    law: Law,
    problem: Problem,
}

/// Rounds `block_size` up to an integer unless `law` is infinitely divisible.
pub(super) fn round_block_size(law: Law, block_size: f64) -> f64 {
    if law.is_divisible() { block_size } else { block_size.ceil() }
}

impl Workload {
    pub(super) fn new(event: Event, law: Law, block_count: usize, mean_block_size: f64) -> Result<Self> {
        let fraction = |index: usize| index as f64 / (block_count - 1) as f64;
        let block_sizes = Vec::from_iter(
            (0..block_count).map(|index| round_block_size(law, mean_block_size * (0.5 + fraction(index)))),
        );
        let coefficients =
            Vec::from_iter((0..block_count).map(|index| 1.0 + fraction(index * 7 % block_count)));
        let constraint = match event {
            Event::HalfSpace => "dot(x, q) >= sum(x)".to_owned(),
            Event::Nonlinear => format!("sum(x * sin(40 * q) + exp(-q * q)) >= 0.38 * {block_count}"),
            Event::Dense => {
                let matrix = format!("sin(outer(arange({MATRIX_ROW_COUNT}) + 1, x * {block_count}))");
                format!("max({matrix} @ q) >= max({matrix} @ ones({block_count}))")
            }
        };
        let problem = Problem::minimize("q[0]")
            .over(Domain::Reals)
            .size(block_count)
            .data("x", &coefficients)
            .subject_to(constraint)
            .build()?;
        Ok(Self { block_sizes, coefficients, law, problem })
    }

    /// Runs the pass that `baresim probability` executes, including the compilation and calibration of its tape.
    pub(super) fn run_pass(&self, context: &ExecutionContext, replicate_count: u64) -> Result<()> {
        let problem: &baresim_model::problem::Problem = self.problem.as_ref();
        let integrand = IntegrandSpec {
            graph: &problem.graph,
            law: self.law,
            normalize: false,
            indicator: problem.constraints[0].predicate,
            objective: None,
            point_log_weight: None,
            sums_log_weight: None,
        };
        let blocks = self
            .block_sizes
            .iter()
            .map(|&size| Block { size, mean: 1.0, scale: size.recip(), offset: 0.0 })
            .collect();
        let slope = -(self.coefficients.len() as f64).sqrt().recip();
        let log_weight =
            LogWeight { constant: 0.0, coefficients: self.coefficients.iter().map(|x| slope * x).collect() };
        context
            .accumulate_weights(
                &integrand,
                0,
                &[Proposal { blocks, log_weights: vec![log_weight], replicate_count }],
            )
            .map(drop)
    }
}
