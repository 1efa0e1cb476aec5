//! Runs the `console` examples in the README and the manual. The Rust examples run as doctests.
//!
//! A line that starts with `$ ` is a command. Each following line must appear in its output, unless the line
//! contains `…`. A `toml` block whose first line is a comment with a file name is first written to that file.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{BINARY_PATH, TempDirectory, resolve_repository_path};

/// Returns the exit code that the documented output `transcript` implies.
fn get_expected_exit_code(transcript: &str) -> i32 {
    let exit_codes = [("error", 2), ("Infeasible", 3), ("Unbounded", 4), ("Not converged", 5)];
    let is_documented = |prefix| transcript.lines().any(|line| line.starts_with(prefix));
    exit_codes.into_iter().find(|&(prefix, _)| is_documented(prefix)).map_or(0, |(_, exit_code)| exit_code)
}

fn run_page_commands(page_path: &Path) -> usize {
    let (directory, markdown, mut command_count) =
        (TempDirectory::with_files(&[]), fs::read_to_string(page_path).unwrap(), 0);
    std::os::unix::fs::symlink(resolve_repository_path("examples"), directory.resolve_path("examples"))
        .unwrap();
    for code_block in markdown.split("```").skip(1).step_by(2) {
        if let Some((name, content)) =
            code_block.strip_prefix("toml\n# ").and_then(|rest| rest.split_once(".toml\n"))
        {
            directory.write_file(&format!("{name}.toml"), content);
        }
        for example in code_block
            .strip_prefix("console")
            .into_iter()
            .flat_map(|transcript| transcript.split("\n$ ").skip(1))
        {
            let (command, expected) = example.split_once('\n').unwrap_or((example, ""));
            let script = format!("baresim() {{ '{BINARY_PATH}' \"$@\"; }}; {command} 2>&1");
            let output = Command::new("sh")
                .args(["-c", &script])
                .current_dir(directory.resolve_path("."))
                .output()
                .unwrap();
            let actual = String::from_utf8_lossy(&output.stdout);
            let failure_context = format!("{}: {command}\n{actual}", page_path.display());
            assert_eq!(output.status.code(), Some(get_expected_exit_code(expected)), "{failure_context}");
            for line in expected.lines().filter(|line| !line.contains('…')) {
                assert!(actual.contains(line.trim_end()), "{failure_context}\nlacks: {line}");
            }
            command_count += 1;
        }
    }
    command_count
}

#[test]
fn documented_commands_print_documented_output() {
    let page_paths =
        fs::read_dir(resolve_repository_path("docs")).unwrap().map(|entry| entry.unwrap().path());
    let page_paths =
        page_paths.filter(|page_path| page_path.extension().is_some_and(|extension| extension == "md"));
    assert!(
        page_paths
            .chain([resolve_repository_path("README.md")])
            .map(|page_path| run_page_commands(&page_path))
            .sum::<usize>()
            > 10
    );
}
