//! The block sums of every distribution, checked against exact CDFs and exact moments.

use baresim::law::Law;
use baresim::{Backend, Engine, Options};
use serde::Deserialize;

use crate::support::TempDirectory;

/// Points on the CDF of a block sum, with abscissas relative to `origin`, accurate to 1e-6.
#[derive(Debug, Deserialize)]
struct ExactCdf {
    law: String,
    size: f64,
    mean: f64,
    origin: f64,
    cdf: Vec<[f64; 2]>,
}

fn load_exact_cdfs() -> Vec<ExactCdf> {
    serde_json::from_str(include_str!("../data/laws/block_sums.json")).unwrap()
}

fn parse_distribution(name: &str) -> Law {
    Law::new(name.parse().unwrap()).unwrap()
}

fn draw_sums(options: &Options, distribution: Law, block_size: f64, mean: f64, draw_count: u64) -> Vec<f64> {
    Engine::new()
        .run(options, |context| distribution.sample(context, block_size, mean, 0..draw_count))
        .unwrap()
}

#[test]
fn empirical_cdf_matches_exact_cdf() {
    const DRAW_COUNT: f64 = 40_000.0;
    for case in load_exact_cdfs() {
        let sums = draw_sums(
            &Options::default(),
            parse_distribution(&case.law),
            case.size,
            case.mean,
            DRAW_COUNT as u64,
        );
        for &[x, expected] in &case.cdf {
            let actual = sums.iter().filter(|&&sum| sum <= case.origin + x).count() as f64 / DRAW_COUNT;
            let tolerance = 5.0 * (expected * (1.0 - expected) / DRAW_COUNT).sqrt() + 4.0 / DRAW_COUNT;
            assert!((actual - expected).abs() < tolerance, "{actual} at {x}: {case:?}");
        }
    }
}

#[test]
fn moments_match_at_extreme_parameters() {
    const DRAW_COUNT: f64 = 20_000.0;
    let names = "power:-100 power:-1e-3 power:-1e-30 power:1e-30 power:1e-3 power:0.999 power:0.9999999999 \
                 power:2.0001 power:100 gkl:-0.01 gkl:1e-9 gkl:50 blended:0 blended:1e-9 blended:1 two_gamma:1e6";
    for (name, block_size) in
        names.split(' ').flat_map(|name| [5e3, 2e5, 1e9].map(|block_size| (name, block_size)))
    {
        let (distribution, mean) = (parse_distribution(name), 1.01);
        let standard_deviation = (block_size * distribution.generator().compute_tilted_variance(mean)).sqrt();
        let sums = draw_sums(&Options::default(), distribution, block_size, mean, DRAW_COUNT as u64);
        let moment = |order| {
            sums.iter().map(|sum| ((sum - block_size * mean) / standard_deviation).powi(order)).sum::<f64>()
                / DRAW_COUNT
        };
        assert!(
            moment(1).abs() < 5.0 / DRAW_COUNT.sqrt(),
            "the mean of {name} at size {block_size}: {}",
            moment(1)
        );
        let tolerance = 5.0 * (moment(4) / DRAW_COUNT).sqrt();
        assert!(
            (moment(2) - 1.0).abs() < tolerance,
            "the variance of {name} at size {block_size}: {}",
            moment(2)
        );
    }
}

#[test]
fn block_sum_is_determined_by_seed_and_index() {
    let (distribution, options) = (parse_distribution("power:3"), Options::default().seed(5));
    let all_sums = draw_sums(&options.clone().threads(2), distribution, 3.0, 1.5, 5000);
    let subrange_sums = Engine::new()
        .run(&options.threads(1), |context| distribution.sample(context, 3.0, 1.5, 4321..4400))
        .unwrap();
    assert_eq!(subrange_sums, all_sums[4321..4400]);
    assert_ne!(all_sums, draw_sums(&Options::default(), distribution, 3.0, 1.5, 5000));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn gpu_sums_are_bit_identical_to_cpu() {
    let engine = Engine::new();
    for case in load_exact_cdfs() {
        let [cpu_sums, gpu_sums] = [Backend::Cpu, Backend::Gpu].map(|backend| {
            let options = Options::default().backend(backend);
            engine
                .run(&options, |context| {
                    let sums = parse_distribution(&case.law).sample(context, case.size, case.mean, 0..2000);
                    assert_eq!(context.backend(), backend.as_str(), "{case:?}");
                    sums
                })
                .unwrap()
        });
        assert!(cpu_sums == gpu_sums, "{case:?}");
    }
}

#[test]
fn sample_command_output_matches_library() {
    let directory = TempDirectory::with_files(&[]);
    let command =
        "sample --family gkl --parameter -0.5 --size 3 --mean 1.5 --count 500 --output s.csv --json";
    assert_eq!(directory.run_command(command).expect_json(0)["exact_mean"], 4.5);
    let actual: Vec<f64> =
        directory.read_file("s.csv").lines().skip(1).map(|line| line.parse().unwrap()).collect();
    assert_eq!(actual, draw_sums(&Options::default(), parse_distribution("gkl:-0.5"), 3.0, 1.5, 500));
}

#[test]
fn sample_command_rejects_invalid_parameters() {
    let directory = TempDirectory::with_files(&[]);
    let cases = [
        ("power --parameter 1.5 --size 1", "none between 1 and 2"),
        ("power --parameter 1e9 --size 1", "from -100 to 100"),
        ("blended --parameter 2 --size 1", "from 0 to 1"),
        ("gamma --parameter 1 --size 1", "two_gamma"),
        ("power --parameter 1 --size 0", "above 0"),
        ("power --parameter 1 --size 1e300", "too large"),
        ("power --parameter 0 --size 1 --mean -1", "no tilt"),
        ("power --parameter 3 --size 1 --mean 0", "no tilt"),
        ("gkl --parameter -0.5 --size 1 --mean 2.5", "between 0 and 2"),
        ("gkl --parameter -0.5 --size 0.7", "multiple of 0.5"),
    ];
    for (arguments, expected_substring) in cases {
        directory
            .run_command(&format!("sample --count 10 --output s.npy --family {arguments}"))
            .assert_fails(2, &[expected_substring]);
    }
    assert!(!directory.resolve_path("s.npy").exists());
}
