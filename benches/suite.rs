//! The benchmarks of each layer, on one thread: `cargo bench`.

use std::time::Duration;

use baresim::law::{Generator, Law};
use baresim::{Backend, Domain, Engine, Options, Problem};
use criterion::{Criterion, Throughput};

fn create_options() -> Options {
    Options::default().threads(1).backend(Backend::Cpu)
}

/// Builds a problem that minimizes `objective` subject to `constraint`, where `p` is the uniform distribution
/// on `dimension` equally spaced points `x` in [0, 1).
fn build_problem(objective: &str, dimension: usize, constraint: &str) -> Problem {
    Problem::minimize(objective)
        .over(Domain::Simplex)
        .define("p", format!("uniform({dimension})"))
        .define("x", format!("arange({dimension}) / {dimension}"))
        .subject_to(constraint)
        .build()
        .expect("the benchmark's problem is sound")
}

fn benchmark_samplers(criterion: &mut Criterion, engine: &Engine) {
    const SAMPLE_COUNT: u64 = 1 << 16;
    let power_generators = [2.0, 0.0, 1.0, -1.0, 0.5, -2.0, 3.0].map(Generator::Power);
    let generalized_kl_generators = [1.0, -0.5].map(Generator::GeneralizedKl);
    let mut group = criterion.benchmark_group("sampler");
    group.throughput(Throughput::Elements(SAMPLE_COUNT));
    for generator in power_generators
        .into_iter()
        .chain(generalized_kl_generators)
        .chain([Generator::Blended(0.5), Generator::TwoGamma(1.0)])
    {
        let (distribution, options) = (Law::new(generator).expect("each has a law"), create_options());
        for block_size in [1.0, 1000.0] {
            let draw_samples = || {
                engine
                    .run(&options, |run| distribution.sample(run, block_size, 1.1, 0..SAMPLE_COUNT))
                    .expect("it draws")
            };
            group.bench_function(format!("{generator}, size {block_size}"), |bencher| {
                bencher.iter(draw_samples)
            });
        }
    }
    group.finish();
}

fn benchmark_tapes(criterion: &mut Criterion, engine: &Engine) {
    const REPLICATE_COUNT: u64 = 1 << 15;
    let cases = [
        ("linear form", "dot(x, q) >= 0.55"),
        ("entries", "all(q <= 0.05) and dot(x, q) >= 0.55"),
        ("reduction", "sum(q**2) >= 0.03"),
        ("scan", "kolmogorov(q, p) >= 0.1"),
        ("quantile", "quantile(x, q, 0.5) >= 0.6"),
    ];
    let mut group = criterion.benchmark_group("tape");
    group.throughput(Throughput::Elements(REPLICATE_COUNT));
    for (name, constraint) in cases {
        let (problem, options) = (build_problem("kl(q, p)", 50, constraint), create_options());
        let simulation = engine.run(&options, |run| problem.simulation(run)).expect("it has a law");
        let simulation = simulation.replicates(REPLICATE_COUNT);
        let run_sampling_pass =
            || engine.run(&options, |run| simulation.probability(run, 500.0)).expect("it plays");
        group.bench_function(name, |bencher| bencher.iter(run_sampling_pass));
    }
    group.finish();
}

fn benchmark_solvers(criterion: &mut Criterion, engine: &Engine) {
    let cases = [
        ("whole solve", build_problem("kl(q, p)", 6, "dot(x, q) >= 0.6"), create_options()),
        (
            "dual Newton",
            build_problem("kl(q, p)", 50_000, "dot(x, q) == 0.6 and dot(x**2, q) == 0.42"),
            create_options(),
        ),
        (
            "sharpening",
            build_problem("kl(q, p)", 30, "sum(q**2) <= 0.04 and dot(x, q) >= 0.6"),
            create_options(),
        ),
        ("union", build_problem("kl(q, p)", 30, "max(q) >= 0.2"), create_options()),
        (
            "simulation alone",
            build_problem("kl(q, p)", 6, "dot(x, q) >= 0.6"),
            create_options().sharpen(false),
        ),
    ];
    for (name, problem, options) in cases {
        let solve_problem = || engine.solve(&problem, &options).expect("it solves");
        criterion.bench_function(&format!("solve/{name}"), |bencher| bencher.iter(solve_problem));
    }
}

fn main() {
    let configuration = Criterion::default().warm_up_time(Duration::from_millis(200)).sample_size(10);
    let mut criterion = configuration.measurement_time(Duration::from_secs(1)).configure_from_args();
    for run_group in [benchmark_samplers, benchmark_tapes, benchmark_solvers] {
        run_group(&mut criterion, &Engine::new());
    }
    criterion.final_summary();
}
