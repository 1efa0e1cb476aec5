//! End-to-end tests of `baresim solve`: reports, options, output files and input validation.

use baresim::data::{Matrix, Table};
use serde_json::{Value, json};

use crate::support::TempDirectory;

const DICE_PROBLEM: &str = include_str!("../../examples/dice.toml");

/// The minimum of the dice problem, and its derivative with respect to `target` (the multiplier).
const EXPECTED_MINIMUM: f64 = 0.178178371;
const EXPECTED_MULTIPLIER: f64 = 0.37104894;

fn create_dice_directory() -> TempDirectory {
    TempDirectory::with_files(&[("dice.toml", DICE_PROBLEM)])
}

fn read_matrix(directory: &TempDirectory, file_name: &str) -> Matrix {
    Table::open(&directory.resolve_path(file_name), None).unwrap().read_numbers(None).unwrap()
}

#[track_caller]
fn assert_near(actual: &Value, expected: f64, tolerance: f64) {
    assert!((actual.as_f64().unwrap() - expected).abs() <= tolerance, "{actual}, not {expected}");
}

#[test]
fn json_output_has_all_keys_and_stderr_is_empty() {
    let output = create_dice_directory().run_command("solve dice.toml --json --seed 7 --backend cpu");
    let result = output.expect_json(0);
    let expected_keys = "status value minimizer proved violation conditions let estimate sampling_error alternatives \
                replicates seed backend seconds";
    for key in expected_keys.split(' ') {
        assert!(result.get(key).is_some(), "{key}");
    }
    assert_eq!(
        [&result["status"], &result["seed"], &result["backend"]],
        [&json!("solved"), &json!(7), &json!("cpu")]
    );
    assert_near(&result["value"], EXPECTED_MINIMUM, 1e-8);
    assert_eq!(result["conditions"][0]["text"], "dot(face, q) >= target");
    assert_near(&result["conditions"][0]["multiplier"], EXPECTED_MULTIPLIER, 1e-6);
    assert_eq!(output.stderr, "");
}

#[test]
fn text_output_reports_minimum_and_active_constraints() {
    let output = create_dice_directory().run_command("solve dice.toml");
    for expected_substring in ["Solved", "Minimum: 0.178178", "q[5]", "+108.5%", "binds", "0.371"] {
        assert!(
            output.expect_stdout(0).contains(expected_substring),
            "{expected_substring}: {}",
            output.stdout
        );
    }
}

#[test]
fn infeasible_problem_reports_conflict_and_writes_no_output() {
    let directory = create_dice_directory();
    let output = directory.run_command("solve dice.toml --set target=7 --output q.csv");
    assert!(
        output.expect_stdout(3).starts_with("Infeasible") && output.stdout.contains("clashes"),
        "{output:?}"
    );
    assert!(output.stderr.contains("q.csv was not written") && !directory.resolve_path("q.csv").exists());
}

#[test]
fn output_files_round_trip_exactly() {
    let directory = create_dice_directory();
    for file_name in ["q.csv", "q.npy"] {
        let result =
            directory.run_command(&format!("solve dice.toml --json --output {file_name}")).expect_json(0);
        assert_eq!(json!(read_matrix(&directory, file_name).values), result["minimizer"]);
    }
    assert!(directory.read_file("q.csv").starts_with("q\n"));
}

#[test]
fn sweep_matches_single_solves_and_continues_after_infeasibility() {
    let directory = create_dice_directory();
    let output = directory
        .run_command("solve dice.toml --json --sweep target=6.5:4.5:3 --output q.csv --report q.html");
    let results: Vec<Value> =
        output.expect_stdout(3).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let collect_field = |key: &str| Value::from_iter(results.iter().map(|result| result[key].clone()));
    assert_eq!(collect_field("sweep"), json!([{"target": 6.5}, {"target": 5.5}, {"target": 4.5}]));
    assert_eq!(collect_field("status"), json!(["infeasible", "solved", "solved"]));

    let streamed_output = directory.run_command("solve dice.toml --json --sweep target=5.5:4.5:2");
    let streamed_result =
        serde_json::from_str(streamed_output.expect_stdout(0).lines().next().unwrap()).unwrap();
    for result in [&results[1], &streamed_result] {
        assert_eq!(result["weighting"]["margins"][0]["target"], 5.5);
    }

    let single_result = directory.run_command("solve dice.toml --json --set target=5.5").expect_json(0);
    assert_near(&results[1]["value"], single_result["value"].as_f64().unwrap(), 1e-8);
    let expected_first_row = format!("NaN,{},{}", results[1]["minimizer"][0], results[2]["minimizer"][0]);
    assert!(
        directory
            .read_file("q.csv")
            .starts_with(&format!("target=6.5,target=5.5,target=4.5\n{expected_first_row}\n"))
    );
    assert!(directory.read_file("q.html").contains("The minimum against target"));
}

#[test]
fn derivative_free_solve_is_bit_identical_across_thread_counts() {
    let directory = create_dice_directory();
    let solve_with_options = |options: &str| {
        let result =
            directory.run_command(&format!("solve dice.toml --json --no-sharpen {options}")).expect_json(0);
        assert_near(&result["value"], EXPECTED_MINIMUM, 1e-3);
        result["minimizer"].clone()
    };
    let point = solve_with_options("--threads 1");
    assert_eq!(point, solve_with_options("--threads 3"));
    assert_ne!(point, solve_with_options("--seed 1"));
    assert_ne!(point, solve_with_options("--law power:0"));
}

#[test]
fn invalid_options_are_rejected() {
    let directory = create_dice_directory();
    let cases = [
        ("--set tagret=5", "`target`"),
        ("--set target", "NAME=VALUE"),
        ("--sweep target=1:2", "NAME=A:B:COUNT"),
        ("--sweep target=1:2:0", "COUNT"),
        ("--sweep tagret=4:5:3", "`target`"),
        ("--sweep face=4:5:3", "`face`"),
        ("--effort -1", "above 0"),
        ("--time-limit nan", "above 0"),
        ("--threads 0", "--threads"),
        ("--law two_gama:0.1", "two_gamma"),
        ("--law two_gamma:-1", "two_gamma"),
        ("--output q.txt", ".csv or .npy"),
        ("--output nowhere/q.csv", "directory does not exist"),
        ("--report dice.toml", "it is the input"),
    ];
    for (options, expected_substring) in cases {
        directory
            .run_command(&format!("solve dice.toml --json {options}"))
            .assert_fails(2, &[expected_substring]);
    }
    directory.run_command("solve absent.toml").assert_fails(2, &["absent.toml"]);
}

#[test]
fn out_of_range_sweep_is_rejected_before_solving() {
    let directory = TempDirectory::with_files(&[(
        "b.toml",
        &DICE_PROBLEM.replace("kl(q, p)", "blended_chi2(q, p, target / 5)"),
    )]);
    directory.run_command("solve b.toml --json --sweep target=4:6:3").assert_fails(2, &["blended_chi2"]);
}

#[test]
fn output_never_overwrites_input_file() {
    let faces_csv = "face\n1\n2\n3\n4\n5\n6\n";
    let problem = DICE_PROBLEM.replace("[1, 2, 3, 4, 5, 6]", r#"{ file = "faces.csv" }"#);
    let directory = TempDirectory::with_files(&[("dice.toml", &problem), ("faces.csv", faces_csv)]);
    std::fs::hard_link(directory.resolve_path("faces.csv"), directory.resolve_path("link.csv")).unwrap();
    for file_name in ["./faces.csv", "link.csv"] {
        directory
            .run_command(&format!("solve dice.toml --output {file_name}"))
            .assert_fails(2, &["it is the input"]);
    }
    assert_eq!(directory.read_file("faces.csv"), faces_csv);
}

#[test]
fn html_report_is_self_contained_and_escapes_labels() {
    let problem = r#"
        minimize = "kl(q, uniform(2))"
        over = "simplex"
        subject_to = ["dot(kind == '<script>x</script>', q) >= 0.7"]
        data.kind = { file = "kinds.csv", labels = "kind" }"#;
    let directory = TempDirectory::with_files(&[
        ("a&b.toml", problem),
        ("kinds.csv", "kind\n<script>x</script>\nplain\n"),
    ]);
    directory.run_command("solve a&b.toml --report page.html").expect_stdout(0);
    let html = directory.read_file("page.html");
    assert!(html.contains("&lt;script&gt;") && html.contains("a&amp;b.toml") && html.contains("<svg"));
    assert!(["<script", "src=", "href="].iter().all(|markup| !html.contains(markup)));
}

#[test]
fn help_includes_examples_and_completions_include_options() {
    let directory = create_dice_directory();
    assert!(
        directory.run_command("solve --help").expect_stdout(0).contains("baresim solve examples/dice.toml")
    );
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            directory.run_command(&format!("completions {shell}")).expect_stdout(0).contains("time-limit"),
            "{shell}"
        );
    }
}
