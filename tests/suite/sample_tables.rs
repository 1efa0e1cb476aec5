//! `divergence` and `fit` on tables with repeated values, interactions, labels and missing values.

use std::f64::consts::LN_2;

use baresim::Formula;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use serde_json::Value;

use crate::support::TempDirectory;

const ROW_COUNT: usize = 1500;

/// Writes `a.csv` and `b.csv`. The second argument of `generate_row` is whether the row belongs to `a.csv`.
fn write_samples(
    header: &str,
    generate_row: impl Fn(&mut Xoshiro256PlusPlus, bool) -> String,
) -> TempDirectory {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let [a, b] = [true, false].map(|is_first| {
        (0..ROW_COUNT).fold(format!("{header}\n"), |text, _| text + &generate_row(&mut rng, is_first) + "\n")
    });
    TempDirectory::with_files(&[("a.csv", &a), ("b.csv", &b)])
}

fn get_number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("expected a number, got {value}"))
}

#[track_caller]
fn assert_estimate(estimate: &Value, expected: f64) {
    let (actual, std_error) = (get_number(&estimate["value"]), get_number(&estimate["std_error"]));
    assert!(
        (actual - expected).abs() < 3.0 * std_error && std_error < 0.2 * expected,
        "expected {expected}: {estimate}"
    );
}

#[test]
fn rounded_values_are_atoms() {
    let directory = write_samples("age", |rng, is_first| match is_first {
        true => (5 * rng.random_range(4..16)).to_string(),
        false => rng.random_range(20..80).to_string(),
    });
    assert_estimate(
        &directory.run_command("divergence a.csv b.csv --kind tv --json").expect_json(0)["tv"],
        0.8,
    );
}

#[test]
fn three_way_interaction_is_detected_with_equal_margins() {
    let directory = write_samples("u,v,w,noise", |rng, is_first| {
        let [u, v, w, noise]: [f64; 4] = std::array::from_fn(|_| rng.sample(StandardNormal));
        format!("{u},{v},{},{noise}", if is_first { w.copysign(u * v) } else { w })
    });
    let result = directory.run_command("divergence a.csv b.csv --kind kl --by-column --json").expect_json(0);
    assert_estimate(&result["kl"], LN_2);
    assert!(get_number(&result["kl"]["p_value"]) < 0.01, "{result}");
    assert!((0..4).all(|index| get_number(&result["columns"][index]["p_value"]) > 0.01), "{result}");
}

#[test]
fn labels_and_missing_values_are_compared_by_column() {
    let directory = write_samples("region,income,height", |rng, is_first| {
        let region = if rng.random_bool(if is_first { 0.7 } else { 0.3 }) { "north" } else { "south" };
        let income =
            if is_first && rng.random_bool(0.1) { String::new() } else { rng.random::<f64>().to_string() };
        format!("{region},{income},{}", rng.random::<f64>())
    });
    let result =
        directory.run_command("divergence a.csv b.csv --by-column --json --report page.html").expect_json(0);
    assert_estimate(&result["tv"], 0.1 + 0.9 * 0.7 - 0.3);
    let differs = [0, 1, 2].map(|index| get_number(&result["columns"][index]["p_value"]) < 0.01);
    assert_eq!(differs, [true, true, false], "{result}");
    assert_eq!(result["columns"][1]["category"], "missing");
    assert!(directory.read_file("page.html").contains("south"));
    directory
        .run_command("divergence a.csv b.csv --columns region --kind wasserstein")
        .assert_fails(2, &["numeric column"]);
    let result = directory.run_command("divergence a.csv a.csv --json").expect_json(0);
    assert!(get_number(&result["kl"]["p_value"]) > 0.5, "{result}");
}

#[test]
fn numeric_column_with_invalid_entry_is_rejected() {
    let directory = write_samples("x", |rng, _| {
        if rng.random_bool(0.01) { "12..5".into() } else { rng.random::<f64>().to_string() }
    });
    directory.run_command("divergence a.csv b.csv").assert_fails(2, &["12..5"]);
}

#[test]
fn fit_takes_named_parameters_and_tests_the_generator() {
    let directory = write_samples("x", |rng, _| (rng.sample::<f64, _>(Exp1) / 4.0).to_string());
    let result = directory.run_command("fit a.csv --generator exponential(rate) --json").expect_json(0);
    assert_eq!(result["parameter_names"][0], "rate");
    assert!(
        (get_number(&result["parameters"][0]) - 4.0).abs() < 3.0 * get_number(&result["std_errors"][0]),
        "{result}"
    );
    assert!(get_number(&result["p_value"]) > 0.01, "{result}");
    let result = directory
        .run_command("fit a.csv --generator normal(mean,std) --bounds std=0.01: --json")
        .expect_json(0);
    assert!(get_number(&result["p_value"]) < 0.01, "{result}");
    directory
        .run_command("fit a.csv --generator exponential(rate) --bounds rte=0:1")
        .assert_fails(2, &["`rate`"]);
    directory
        .run_command("fit a.csv --generator weibull(scale)")
        .assert_fails(2, &["weibull(scale, exponent)"]);
}

#[test]
fn fit_generates_labels_and_omits_incomplete_rows() {
    let directory =
        write_samples("answer", |rng, _| ["NA", "yes", "no", "no", "no"][rng.random_range(0..5)].into());
    let result = directory
        .run_command("fit a.csv --generator bernoulli(p) --sample 50 --output new.csv --json")
        .expect_json(0);
    assert!((get_number(&result["parameters"][0]) - 0.25).abs() < 0.04, "{result}");
    assert!(result["notices"].to_string().contains("missing value"), "{result}");
    assert!(directory.read_file("new.csv").lines().skip(1).all(|line| ["yes", "no"].contains(&line)));
}

#[test]
fn formula_draws_have_the_stated_moments() {
    let formula =
        Formula::parse("[gamma(m, s), poisson(gamma(m, s)), beta(m, s), student_t(10 * m)]").unwrap();
    assert_eq!(formula.parameter_bounds(), [(0.0, f64::INFINITY); 2]);
    let (row_count, mut rng) = (20_000, Xoshiro256PlusPlus::seed_from_u64(2));
    let noise: Vec<f64> = (0..row_count * formula.noises()).map(|_| rng.sample(StandardNormal)).collect();
    let draws = formula.evaluate(&[3.0, 2.0], &noise).unwrap();
    for (index, (mean, variance)) in
        [(3.0, 4.0), (3.0, 7.0), (0.6, 0.04), (0.0, 30.0 / 28.0)].into_iter().enumerate()
    {
        let squared_error: f64 = draws[index..].iter().step_by(4).map(|draw| (draw - mean).powi(2)).sum();
        assert!((squared_error / row_count as f64 / variance - 1.0).abs() < 0.06, "output {index}");
    }
}
