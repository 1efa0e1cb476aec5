//! The `divergence` and `fit` commands, on seeded samples from known distributions.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::support::TempDirectory;

/// Generates a one-column CSV of `row_count` rows. `transform` maps the row index and a standard normal
/// variate to the value.
fn generate_sample_csv(seed: u64, row_count: usize, transform: impl Fn(usize, f64) -> f64) -> String {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    (0..row_count).fold("x\n".into(), |text, index| {
        text + &format!("{}\n", transform(index, rng.sample(StandardNormal)))
    })
}

#[test]
fn shifted_normal_divergences_are_within_three_standard_errors() {
    let directory = TempDirectory::with_files(&[
        ("a.csv", &generate_sample_csv(1, 2000, |_, z| z + 1.0)),
        ("b.csv", &generate_sample_csv(2, 2000, |_, z| z)),
    ]);
    let result = directory.run_command("divergence a.csv b.csv --json").expect_json(0);
    // With Φ(1/2) = 0.69146.
    let hellinger = 2.0 * (1.0 - (-0.125_f64).exp());
    let expected_values = [("kl", 0.5), ("hellinger", hellinger), ("tv", 0.38292), ("wasserstein", 1.0)];
    for (kind, expected) in expected_values {
        let [actual, std_error] = ["value", "std_error"].map(|key| result[kind][key].as_f64().expect(kind));
        assert!(
            (actual - expected).abs() < 3.0 * std_error && std_error < 0.1 * expected,
            "{kind}: {actual} ± {std_error}"
        );
    }
}

#[test]
fn mismatched_column_counts_are_rejected() {
    let directory = TempDirectory::with_files(&[
        ("a.csv", &generate_sample_csv(1, 99, |_, z| z)),
        ("b.csv", &format!("u,v\n{}", "1,2\n".repeat(99))),
    ]);
    directory.run_command("divergence a.csv b.csv").assert_fails(2, &["column"]);
}

#[test]
fn fit_recovers_parameters_despite_outliers() {
    let csv_text =
        generate_sample_csv(3, 1000, |index, z| if index % 10 == 0 { 40.0 + z } else { 5.0 + 2.0 * z });
    let directory = TempDirectory::with_files(&[("x.csv", &csv_text)]);
    let arguments =
        "fit x.csv --generator q[0]+q[1]*z[0] --bounds=-50:50,0:20 --sample 50 --output new.csv --json";
    let result = directory.run_command(arguments).expect_json(0);
    for (index, expected) in [5.0, 2.0].into_iter().enumerate() {
        assert!((result["parameters"][index].as_f64().unwrap() - expected).abs() < 0.2, "{result}");
    }
    assert_eq!(directory.read_file("new.csv").lines().count(), 51);
}

#[test]
fn unknown_generator_function_is_reported_with_suggestion() {
    let directory = TempDirectory::with_files(&[("x.csv", &generate_sample_csv(4, 100, |_, z| z))]);
    directory
        .run_command("fit x.csv --generator q[0]+expp(z[0]) --bounds 0:1")
        .assert_fails(2, &["expp", "`exp`"]);
}
