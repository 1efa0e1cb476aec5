//! Test helpers: a temporary directory in which to run the `baresim` binary, and a fuzzing loop.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY_PATH: &str = env!("CARGO_BIN_EXE_baresim");

/// Resolves `path` relative to the repository root.
pub fn resolve_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A temporary directory that is deleted on drop.
pub struct TempDirectory(TempDir);

impl TempDirectory {
    /// Creates a directory that contains `files`, given as (file name, contents) pairs.
    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let directory = Self(tempfile::tempdir().unwrap());
        for (file_name, contents) in files {
            directory.write_file(file_name, contents);
        }
        directory
    }

    pub fn resolve_path(&self, file_name: &str) -> PathBuf {
        self.0.path().join(file_name)
    }

    pub fn write_file(&self, file_name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.resolve_path(file_name), bytes).unwrap();
        self.resolve_path(file_name)
    }

    pub fn read_file(&self, file_name: &str) -> String {
        fs::read_to_string(self.resolve_path(file_name)).expect(file_name)
    }

    /// Builds the command with whitespace-separated `arguments` and this working directory.
    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY_PATH);
        command.args(arguments.split_whitespace()).current_dir(&self.0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs the command and waits for it to exit.
    pub fn run_command(&self, arguments: &str) -> CommandOutput {
        self.build_command(arguments).output().unwrap().into()
    }
}

/// The exit code and captured output of a process.
#[derive(Debug)]
pub struct CommandOutput {
    /// As a shell reports it: 128 plus the number of a terminating signal.
    pub exit_code: Option<i32>,
    pub is_signaled: bool,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let decode_utf8 = |bytes| String::from_utf8(bytes).unwrap();
        #[cfg(unix)]
        let signal = std::os::unix::process::ExitStatusExt::signal(&output.status);
        #[cfg(not(unix))]
        let signal = None::<i32>;
        Self {
            exit_code: output.status.code().or(signal.map(|signal| 128 + signal)),
            is_signaled: signal.is_some(),
            stdout: decode_utf8(output.stdout),
            stderr: decode_utf8(output.stderr),
        }
    }
}

impl CommandOutput {
    /// Asserts that the exit code is `expected_code` and returns standard output.
    #[track_caller]
    pub fn expect_stdout(&self, expected_code: i32) -> &str {
        assert_eq!(self.exit_code, Some(expected_code), "{self:#?}");
        &self.stdout
    }

    /// Asserts that the exit code is `expected_code` and parses standard output as one JSON value.
    #[track_caller]
    pub fn expect_json(&self, expected_code: i32) -> Value {
        serde_json::from_str(self.expect_stdout(expected_code)).unwrap()
    }

    /// Asserts that the exit code is `expected_code`, standard output is empty, and standard error contains
    /// each of `expected_substrings`.
    #[track_caller]
    pub fn assert_fails(&self, expected_code: i32, expected_substrings: &[&str]) {
        assert_eq!(self.expect_stdout(expected_code), "");
        assert!(
            expected_substrings.iter().all(|substring| self.stderr.contains(substring)),
            "{expected_substrings:?}: {}",
            self.stderr
        );
    }
}

/// Asserts that no input from `generate_input` causes a panic. `test_input` returns whether its input was
/// accepted. `BARESIM_MUTATIONS` overrides the number of inputs.
pub fn run_fuzzer<T: std::fmt::Debug>(
    mut generate_input: impl FnMut() -> T,
    test_input: impl Fn(&T) -> bool,
) {
    let input_count =
        std::env::var("BARESIM_MUTATIONS").map_or(1500, |input_count| input_count.parse().unwrap());
    let (mut accepted_count, mut panic_count) = (0, 0);
    for iteration in 1..=input_count {
        let input = generate_input();
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test_input(&input))) {
            Ok(is_accepted) => accepted_count += usize::from(is_accepted),
            Err(_) => {
                panic_count += 1;
                eprintln!("finding: {input:?}");
            }
        }
        if iteration % 10_000 == 0 {
            eprintln!("{iteration} inputs, {accepted_count} accepted, {panic_count} findings");
        }
    }
    assert_eq!(panic_count, 0);
    assert!(accepted_count > input_count / 100, "only {accepted_count} inputs were accepted");
}
