//! Tests of adapter and thread selection, kernel output, and device loss, through the command.

use std::fs;

use crate::support::{CommandOutput, TempDirectory};

const PROBLEM: &str = r#"
minimize = "kl(q, p)"
over = "simplex"
subject_to = ["dot(x, q) >= 4.5"]
data = { p = "uniform(6)", x = [1, 2, 3, 4, 5, 6] }
"#;

const SEARCH_COMMAND: &str = "solve problem.toml --no-sharpen --json";

fn run_with_variable(arguments: &str, name: &str, value: &str) -> CommandOutput {
    let directory = TempDirectory::with_files(&[("problem.toml", PROBLEM)]);
    directory.build_command(arguments).env(name, value).output().unwrap().into()
}

#[test]
fn thread_count_defaults_to_rayon_variable() {
    for (arguments, expected) in [("devices --json", 3), ("devices --json --threads 5", 5)] {
        assert_eq!(
            run_with_variable(arguments, "RAYON_NUM_THREADS", "3").expect_json(0)["cpu"]["threads"],
            expected
        );
    }
}

#[test]
fn kernels_are_written_without_adapter() {
    let directory = TempDirectory::with_files(&[("problem.toml", PROBLEM), ("file", "")]);
    directory.run_command(&format!("{SEARCH_COMMAND} --backend cpu --emit-wgsl kernels")).expect_json(0);
    let paths = fs::read_dir(directory.resolve_path("kernels")).unwrap().map(|entry| entry.unwrap().path());
    let sources = Vec::from_iter(paths.map(|path| fs::read_to_string(path).unwrap()));
    assert!(sources.iter().any(|source| source.contains("fn evaluate_replicate")));
    assert!(sources.iter().all(|source| source.matches("@compute").count() == 1));
    directory
        .run_command(&format!("{SEARCH_COMMAND} --emit-wgsl file"))
        .assert_fails(2, &["cannot write the kernel"]);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn adapter_is_selected_by_name_or_index() {
    const VARIABLE: &str = "WGPU_ADAPTER_NAME";
    let devices = run_with_variable("devices --json", VARIABLE, "").expect_json(0);
    let name = devices["adapters"][0]["name"].as_str().unwrap();
    let command = "sample --family power --parameter 1 --size 3 --count 10 --output sums.csv --backend gpu";
    run_with_variable(command, VARIABLE, &name.to_uppercase()).expect_stdout(0);
    run_with_variable(&format!("{command} --adapter 0"), VARIABLE, "absent").expect_stdout(0);
    run_with_variable(command, VARIABLE, "absent").assert_fails(2, &["`absent`", name]);
    run_with_variable(&format!("{SEARCH_COMMAND} --adapter 9"), VARIABLE, "").assert_fails(2, &["`9`", name]);
}

#[test]
#[ignore = "needs Mesa's software adapter"]
fn device_loss_in_driver_keeps_result() {
    // With this variable, Mesa reports the device as lost when a wait exceeds 1 ms.
    let run_search =
        |backend: &str| run_with_variable(&format!("{SEARCH_COMMAND} {backend}"), "MESA_VK_MAX_TIMEOUT", "1");
    let output = run_search("--backend gpu --adapter llvmpipe");
    assert!(output.stderr.contains("lost") && !output.stderr.contains("panicked"), "{output:#?}");
    assert_eq!(output.expect_json(0)["minimizer"], run_search("--backend cpu").expect_json(0)["minimizer"]);
    assert!(output.expect_json(0)["minimizer"].is_array());
}
