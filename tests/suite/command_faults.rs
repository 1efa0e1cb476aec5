//! Fault injection for the command: cancellation and write failures, caused with Linux signals, named pipes,
//! resource limits and `/dev/full`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::Duration;

use crate::support::{BINARY_PATH, CommandOutput, TempDirectory};

const DICE_PROBLEM: &str = include_str!("../../examples/dice.toml");

/// A search that finds a feasible point immediately and would take hours to converge.
const LONG_RUNNING_ARGUMENTS: &str =
    "solve dice.toml --json --no-sharpen --effort 1e6 --output q.csv --report q.html";

/// A problem that solves quickly and has a large output file.
const LARGE_PROBLEM: &str = "minimize = 'kl(q, uniform(20000))'\nover = 'simplex'";
const LARGE_OUTPUT_LINE_COUNT: usize = 20_001;

const EXISTING_CONTENTS: &str = "q\n1\n";
const POLL_INTERVAL: Duration = Duration::from_millis(1);

fn create_fixture_directory() -> TempDirectory {
    TempDirectory::with_files(&[
        ("dice.toml", DICE_PROBLEM),
        ("long.toml", LARGE_PROBLEM),
        ("older.csv", EXISTING_CONTENTS),
    ])
}

/// Spawns the command and waits until it has used 0.5 s of user CPU time, which is independent of system
/// load.
fn spawn_and_wait_until_busy(directory: &TempDirectory, arguments: &str) -> Child {
    const USER_TIME_FIELD_INDEX: usize = 13;
    const MIN_USER_TICKS: u64 = 50;
    let mut child = directory.build_command(arguments).spawn().unwrap();
    let stat_path = format!("/proc/{}/stat", child.id());
    let read_user_ticks =
        || fs::read_to_string(&stat_path).ok()?.split(' ').nth(USER_TIME_FIELD_INDEX)?.parse::<u64>().ok();
    while read_user_ticks().unwrap() < MIN_USER_TICKS {
        assert!(child.try_wait().unwrap().is_none(), "it ended too soon");
        sleep(POLL_INTERVAL);
    }
    child
}

fn run_shell_script(directory: &TempDirectory, script: &str) -> CommandOutput {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).env("BARESIM", BINARY_PATH).current_dir(directory.resolve_path(""));
    shell.output().unwrap().into()
}

fn send_signal_and_wait(directory: &TempDirectory, child: Child, signal_name: &str) -> CommandOutput {
    run_shell_script(directory, &format!("kill -{signal_name} {}", child.id())).expect_stdout(0);
    child.wait_with_output().unwrap().into()
}

/// Returns the sizes of the temporary `.part` files in `directory`.
fn list_temp_file_sizes(directory: &TempDirectory) -> Vec<u64> {
    let entries = fs::read_dir(directory.resolve_path("")).unwrap().flatten();
    let temp_files = entries.filter(|entry| entry.file_name().to_string_lossy().ends_with(".part"));
    temp_files.filter_map(|entry| Some(entry.metadata().ok()?.len())).collect()
}

#[track_caller]
fn assert_incumbent_written(
    directory: &TempDirectory,
    output: &CommandOutput,
    expected_code: i32,
    expected_status: &str,
) {
    let result = output.expect_json(expected_code);
    assert_eq!(result["status"], expected_status);
    let point = result["minimizer"].as_array().expect("a point");
    let mean: f64 = point.iter().zip(1..).map(|(q, face)| q.as_f64().unwrap() * f64::from(face)).sum();
    assert!(mean >= 4.5 - 1e-8, "{mean}");
    assert!(directory.read_file("q.csv").lines().skip(1).eq(point.iter().map(ToString::to_string)));
    assert!(directory.read_file("q.html").ends_with("</html>\n"));
}

#[test]
fn signal_stops_search_and_writes_incumbent() {
    for (signal_name, expected_code) in [("INT", 130), ("TERM", 143)] {
        let directory = create_fixture_directory();
        let output = send_signal_and_wait(
            &directory,
            spawn_and_wait_until_busy(&directory, LONG_RUNNING_ARGUMENTS),
            signal_name,
        );
        assert_incumbent_written(&directory, &output, expected_code, "interrupted");
        assert!(output.is_signaled, "a shell loop would continue");
    }
}

#[test]
fn second_interrupt_terminates_a_blocked_write() {
    let directory = create_fixture_directory();
    // Nothing reads the pipe, so saving the result blocks.
    run_shell_script(&directory, "mkfifo q.csv").expect_stdout(0);
    let mut child = spawn_and_wait_until_busy(&directory, LONG_RUNNING_ARGUMENTS);
    run_shell_script(&directory, &format!("kill -INT {}", child.id())).expect_stdout(0);
    sleep(Duration::from_millis(300));
    assert!(child.try_wait().unwrap().is_none());
    let output = send_signal_and_wait(&directory, child, "INT");
    assert!(output.is_signaled && output.expect_stdout(130).is_empty());
}

#[test]
fn output_is_written_through_a_dangling_link() {
    let directory = create_fixture_directory();
    run_shell_script(&directory, "mkdir results && ln -s results/link.csv q.csv && ln -s real.csv results/link.csv && ln -s loop.csv loop.csv").expect_stdout(0);
    directory.run_command("solve dice.toml --output q.csv").expect_stdout(0);
    assert!(directory.resolve_path("q.csv").is_symlink());
    assert_eq!(directory.read_file("results/real.csv").lines().count(), 7);
    directory
        .run_command("solve dice.toml --output loop.csv")
        .assert_fails(2, &["loop.csv", "symbolic links"]);
}

#[test]
fn output_to_standard_output_keeps_the_report_and_earlier_contents() {
    let directory = create_fixture_directory();
    assert!(
        directory.run_command("solve dice.toml --output /dev/stdout").expect_stdout(0).starts_with("q\n0.05")
    );
    run_shell_script(&directory, r#""$BARESIM" solve dice.toml --json --output /dev/stdout >> older.csv"#)
        .expect_stdout(0);
    let contents = directory.read_file("older.csv");
    assert!(contents.starts_with("q\n1\nq\n0.05") && contents.contains(r#""status":"solved""#), "{contents}");
}

#[test]
fn time_limit_stops_search_and_writes_incumbent() {
    let directory = create_fixture_directory();
    let output = directory.run_command(&format!("{LONG_RUNNING_ARGUMENTS} --time-limit 1"));
    assert_incumbent_written(&directory, &output, 5, "not_converged");
}

#[test]
fn interrupted_sweep_writes_completed_results() {
    let directory = create_fixture_directory();
    let child = spawn_and_wait_until_busy(
        &directory,
        "solve dice.toml --json --sweep target=4:5:100001 --output q.csv",
    );
    let output = send_signal_and_wait(&directory, child, "TERM");
    let (result_count, csv_text) = (output.expect_stdout(143).lines().count(), directory.read_file("q.csv"));
    assert!(output.stdout.starts_with(r#"{"sweep":{"target":4.0},"status":"solved""#), "{output:?}");
    assert!(
        csv_text.starts_with("target=4,")
            && csv_text.lines().all(|line| line.split(',').count() == result_count)
    );
}

#[test]
fn cancellation_does_not_block_on_slow_input() {
    let problem = DICE_PROBLEM.replace("[1, 2, 3, 4, 5, 6]", r#"{ file = "slow.csv" }"#);
    let directory = TempDirectory::with_files(&[("dice.toml", &problem)]);
    run_shell_script(&directory, "mkfifo slow.csv").expect_stdout(0);
    assert_eq!(
        directory.run_command("solve dice.toml --json --time-limit 0.1").expect_json(5)["status"],
        "not_converged"
    );

    let child = directory.build_command("solve dice.toml --json").spawn().unwrap();
    // Opening a named pipe for writing blocks until a reader opens it.
    let mut pipe = File::create(directory.resolve_path("slow.csv")).unwrap();
    pipe.write_all(b"face\n1\n").unwrap();
    assert_eq!(send_signal_and_wait(&directory, child, "INT").expect_json(130)["status"], "interrupted");
}

#[test]
fn full_disk_is_system_error_and_preserves_existing_file() {
    let directory = create_fixture_directory();
    std::os::unix::fs::symlink("/dev/full", directory.resolve_path("full.csv")).unwrap();
    directory
        .run_command("solve dice.toml --json --output full.csv")
        .assert_fails(1, &["full.csv", "No space"]);
    run_shell_script(&directory, r#""$BARESIM" solve dice.toml > /dev/full"#)
        .assert_fails(1, &["standard output"]);

    // A file size limit causes a partial write and then an error, as a full disk does.
    let size_limited_output =
        run_shell_script(&directory, r#"ulimit -f 8; "$BARESIM" solve long.toml --output older.csv"#);
    size_limited_output.assert_fails(1, &["older.csv"]);
    assert_eq!(
        (directory.read_file("older.csv").as_str(), list_temp_file_sizes(&directory)),
        (EXISTING_CONTENTS, vec![])
    );
}

#[test]
fn sigkill_during_write_preserves_existing_file() {
    // If SIGKILL arrives after the rename, the new file must be complete.
    let kill_during_write = |_| {
        let directory = create_fixture_directory();
        let mut child = directory.build_command("solve long.toml --output older.csv").spawn().unwrap();
        while list_temp_file_sizes(&directory).iter().all(|&file_size| file_size == 0)
            && child.try_wait().unwrap().is_none()
        {
            std::thread::yield_now();
        }
        child.kill().and_then(|()| child.wait()).unwrap();
        let (contents, was_writing) =
            (directory.read_file("older.csv"), !list_temp_file_sizes(&directory).is_empty());
        assert!(if was_writing {
            contents == EXISTING_CONTENTS
        } else {
            contents.lines().count() == LARGE_OUTPUT_LINE_COUNT
        });
        was_writing
    };
    assert!((0..100).any(kill_during_write));
}

#[test]
fn broken_pipe_exits_silently_after_writing_files() {
    let directory = create_fixture_directory();
    for options in ["", "--json", "--json --sweep target=4:5:3"] {
        let (_, writer) = io::pipe().unwrap();
        let mut command = directory.build_command(&format!("solve dice.toml --output q.csv {options}"));
        let output = CommandOutput::from(command.stdout(writer).output().unwrap());
        assert_eq!((output.exit_code, output.stderr.as_str()), (Some(141), ""));
        assert_eq!(directory.read_file("q.csv").lines().count(), 7);
        fs::remove_file(directory.resolve_path("q.csv")).unwrap();
    }
}

#[test]
fn oversized_npy_header_is_rejected_without_allocation() {
    let problem = DICE_PROBLEM.replace("[1, 2, 3, 4, 5, 6]", r#"{ file = "faces.npy" }"#);
    let directory = TempDirectory::with_files(&[("dice.toml", &problem)]);
    directory
        .write_file("faces.npy", crate::data_files::encode_npy("'<f8'", "False", "(900000000,)", &[0; 48]));
    let memory_limited_output =
        run_shell_script(&directory, r#"ulimit -d 262144; "$BARESIM" solve dice.toml"#);
    memory_limited_output.assert_fails(2, &["faces.npy", "7200000000 bytes", "holds 48"]);
}
