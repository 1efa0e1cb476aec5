//! The command under `mpirun`, with two and three ranks on the local host.

use std::process::{Command, Output, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::support::{BINARY_PATH, CommandOutput, TempDirectory, resolve_repository_path};

const DICE_PROBLEM: &str = include_str!("../../examples/dice.toml");

const PROBLEM_NAMES: [&str; 10] = [
    "dice_kl",
    "benford_tube",
    "hardy_weinberg_tube",
    "independence_tube",
    "outside_tv_ball",
    "union_decoy",
    "g06",
    "four_fifths_rule",
    "g07",
    "welded_beam",
];

/// Builds an MPI job with one rank per element of `rank_arguments`. A job that hangs is killed at the
/// timeout, which fails the test.
fn build_mpirun_command(directory: &TempDirectory, rank_arguments: &[&str]) -> Command {
    let mut command = Command::new("mpirun");
    command.args([
        "--oversubscribe",
        "--allow-run-as-root",
        "--timeout",
        "120",
        "--mca",
        "btl",
        "self,vader",
    ]);
    for (rank, arguments) in rank_arguments.iter().enumerate() {
        command.args((rank > 0).then_some(":")).args(["-n", "1", BINARY_PATH]).args(arguments.split(' '));
    }
    command
        .current_dir(directory.resolve_path("."))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

fn parse_results(text: &str) -> Vec<Value> {
    let parse_without_timing = |line: &str| {
        let mut result: Value = serde_json::from_str(line).expect(line);
        result.as_object_mut().unwrap().remove("seconds");
        result
    };
    text.lines().map(parse_without_timing).collect()
}

fn parse_stdout_results(output: &Output) -> Vec<Value> {
    parse_results(&String::from_utf8_lossy(&output.stdout))
}

fn assert_ranks_agree(directory: &TempDirectory, arguments: &str) {
    let arguments = format!("{arguments} --json --threads 1");
    let expected = parse_results(directory.run_command(&arguments).expect_stdout(0));
    for rank_count in [2, 3] {
        let output = build_mpirun_command(directory, &vec![&arguments[..]; rank_count]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(parse_stdout_results(&output), expected, "{arguments} on {rank_count} ranks");
    }
}

#[test]
fn results_are_bit_identical_across_rank_counts() {
    let directory = TempDirectory::with_files(&[("dice.toml", DICE_PROBLEM)]);
    for (index, name) in PROBLEM_NAMES.iter().enumerate() {
        let problem_path = resolve_repository_path(&format!("tests/data/problems/{name}.toml"));
        directory.write_file("problem.toml", std::fs::read(problem_path).unwrap());
        assert_ranks_agree(&directory, ["solve problem.toml --no-sharpen", "solve problem.toml"][index % 2]);
    }
    assert_ranks_agree(&directory, "solve dice.toml --sweep target=4:5:23");
    assert_ranks_agree(&directory, "probability dice.toml --n 300");
}

#[test]
fn error_on_one_rank_terminates_job_with_its_message() {
    let directory = TempDirectory::with_files(&[("dice.toml", DICE_PROBLEM)]);
    // The threads may differ by rank, and so many are refused.
    let valid = "solve dice.toml --no-sharpen --output q.csv";
    let invalid = &format!("{valid} --threads 98765")[..];
    for rank_arguments in [[valid, invalid, valid], [invalid, valid, valid], [invalid; 3]] {
        let output = build_mpirun_command(&directory, &rank_arguments).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{output:?}");
        assert_eq!(stderr.matches("98765").count(), 1, "{stderr}");
        assert!(!directory.resolve_path("q.csv").exists());
    }
}

#[test]
fn ranks_with_different_options_are_refused() {
    let directory = TempDirectory::with_files(&[("dice.toml", DICE_PROBLEM)]);
    for (option, expected) in [("--seed 1", "--seed"), ("--set target=5", "`target=5` on rank 1")] {
        let arguments =
            ["solve dice.toml --output q.csv", &format!("solve dice.toml --output q.csv {option}")];
        let output = CommandOutput::from(build_mpirun_command(&directory, &arguments).output().unwrap());
        output.assert_fails(2, &["the ranks differ", expected]);
        assert!(!directory.resolve_path("q.csv").exists());
    }
}

#[test]
fn process_that_fails_to_join_is_refused_unless_it_opts_out() {
    let directory = TempDirectory::with_files(&[("dice.toml", DICE_PROBLEM)]);
    let run_as_task = |options: &str, opt_out: &str| {
        let mut command = directory.build_command(&format!("solve dice.toml --json {options}"));
        CommandOutput::from(
            command.env("SLURM_STEP_NUM_TASKS", "4").env("BARESIM_NO_MPI", opt_out).output().unwrap(),
        )
    };
    run_as_task("", "").assert_fails(1, &["started 4 processes", "--mpi=pmix", "--no-mpi"]);
    assert_eq!(run_as_task("--no-mpi", "").expect_json(0)["status"], "solved");
    assert_eq!(run_as_task("", "1").expect_json(0)["status"], "solved");
    let output = build_mpirun_command(&directory, &["solve dice.toml --json --no-mpi"; 2]).output().unwrap();
    assert_eq!(parse_stdout_results(&output).len(), 2, "{output:?}");
}

#[test]
fn time_limit_on_one_rank_stops_all_ranks_and_keeps_results() {
    let directory = TempDirectory::with_files(&[("dice.toml", DICE_PROBLEM)]);
    let unlimited = "solve dice.toml --json --threads 1 --sweep target=4:5:1000000";
    let time_limited = format!("{unlimited} --time-limit 1");
    for rank_arguments in [[unlimited, &time_limited], [&time_limited, unlimited]] {
        let output = build_mpirun_command(&directory, &rank_arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(5), "{output:?}");
        assert_eq!(parse_stdout_results(&output)[0]["status"], "solved");
    }
}

#[test]
fn sigterm_to_launcher_writes_incumbent() {
    let directory = TempDirectory::with_files(&[("dice.toml", DICE_PROBLEM)]);
    let long_running_arguments =
        "solve dice.toml --json --threads 1 --no-sharpen --effort 1e4 --output q.csv";
    let child = build_mpirun_command(&directory, &[long_running_arguments; 2]).spawn().unwrap();
    std::thread::sleep(Duration::from_secs(4));
    assert!(Command::new("kill").args(["-TERM", &child.id().to_string()]).status().unwrap().success());
    let output = child.wait_with_output().unwrap();
    assert_eq!(directory.read_file("q.csv").lines().count(), 7, "{output:?}");
}
