//! Tables from end to end: gaps, crossed columns, targets by label, indexes, sparse matrices, and the labels
//! and the weighting figures in each report.

use baresim::data::SparseMatrix;
use baresim::{Data, Domain, Options, Problem, ProblemBuilder};
use serde_json::{Value, json};

use crate::support::TempDirectory;

const SURVEY_CSV: &str =
    "id,state,age\n=a,north,2\n-7,north,10\nc,south,2\n\"d,1\",south,10\ne,south,10\nf,north,\n";
const TARGETS_CSV: &str = "age,state,share\n10,south,0.3\n2,north,0.1\n2,south,0.4\n10,north,0.2\n";
const SURVEY_PROBLEM: &str = r#"
minimize = "kl(q, p)"
over = "simplex"
index = "id"
subject_to = ["totals(q, state, age) == targets", "q <= 0.4"]
[data]
id = { file = "survey.csv", labels = "id" }
state = { file = "survey.csv", labels = "state" }
age = { file = "survey.csv", labels = "age", missing = "level" }
targets = { file = "targets.csv", by = ["state", "age"], column = "share", missing = "keep" }
p = "uniform(len(id))"
[let]
by_state = "100 * totals(q, state)"
"#;

fn create_survey_directory(problem: &str, targets: &str) -> TempDirectory {
    TempDirectory::with_files(&[("rake.toml", problem), ("survey.csv", SURVEY_CSV), ("targets.csv", targets)])
}

#[track_caller]
fn assert_all_near(actual: &Value, expected: &[f64]) {
    let numbers: Vec<f64> = serde_json::from_value(actual.clone()).unwrap();
    let is_near = |(actual, expected): (&f64, &f64)| (actual - expected).abs() < 1e-7;
    assert!(
        numbers.len() == expected.len() && numbers.iter().zip(expected).all(is_near),
        "{actual}, not {expected:?}"
    );
}

/// Evaluates the constant scalar `expression` over the data that `add_data` defines.
fn evaluate_scalar(
    expression: &str,
    add_data: impl FnOnce(ProblemBuilder) -> ProblemBuilder,
) -> baresim::Result<f64> {
    let builder = Problem::minimize(format!("q[0] + {expression}")).over(Domain::Reals).size(1);
    add_data(builder).build()?.objective_at(&[0.0])
}

#[test]
fn crossed_targets_give_weights_by_id() {
    let directory = create_survey_directory(SURVEY_PROBLEM, TARGETS_CSV);
    let result = directory.run_command("solve rake.toml --json --output weights.csv").expect_json(0);
    // A third of the northern records have no age, and keep a third of the north's 0.3.
    assert_all_near(&result["variables"]["q"], &[0.1 / 1.5, 0.2 / 1.5, 0.4, 0.15, 0.15, 0.1]);
    assert_all_near(&result["let"]["by_state"], &[30.0, 70.0]);
    assert_eq!(
        result["labels"],
        json!({"q": ["=a", "-7", "c", "d,1", "e", "f"], "by_state": ["north", "south"]})
    );
    let cells = ["north, 2", "north, 10", "north, missing", "south, 2", "south, 10", "south, missing"];
    assert_eq!(result["conditions"][0]["labels"], json!(cells));
    assert_all_near(
        &result["conditions"][1]["slacks"],
        &[0.4 - 0.1 / 1.5, 0.4 - 0.2 / 1.5, 0.0, 0.25, 0.25, 0.3],
    );
    let weights = directory.read_file("weights.csv");
    let ids = Vec::from_iter(weights.lines().map(|line| line.rsplit_once(',').unwrap().0));
    assert_eq!(ids, ["id", "'=a", "-7", "c", "\"d,1\"", "e", "f"]);
}

#[test]
fn weighting_report_has_margins_and_design_effect() {
    let directory = create_survey_directory(SURVEY_PROBLEM, TARGETS_CSV);
    let result = directory.run_command("solve rake.toml --json").expect_json(0);
    let (weighting, weights) = (&result["weighting"], result["minimizer"].as_array().unwrap());
    let square_sum: f64 = weights.iter().map(|weight| weight.as_f64().unwrap().powi(2)).sum();
    assert_all_near(
        &json!([weighting["effective_sample_size"], weighting["design_effect"]]),
        &[1.0 / square_sum, 6.0 * square_sum],
    );
    assert_all_near(&weighting["ratio_quantiles"], &[0.4, 0.6, 0.9, 0.9, 2.4]);
    assert_eq!(weighting["bounds"], json!([{"constraint": "q <= 0.4", "side": "upper", "count": 1}]));
    let margin = &weighting["margins"][4];
    assert_eq!(margin["label"], "south, 10");
    assert_all_near(&json!([margin["target"], margin["before"], margin["after"]]), &[0.3, 1.0 / 3.0, 0.3]);

    let output = directory.run_command("solve rake.toml --report page.html");
    // (1/3 − 0.3)/√(2/9) = 0.071.
    for expected in [
        "Effective sample size: 4.22 of 6",
        "state × age",
        "south, 10",
        "+0.071",
        "q[d,1]",
        "by_state[north]",
    ] {
        assert!(output.expect_stdout(0).contains(expected), "{expected}: {}", output.stdout);
    }
    assert!(directory.read_file("page.html").contains(">state × age: south, 10</text>"));
}

#[test]
fn mismatched_targets_are_named() {
    let cases = [
        (SURVEY_PROBLEM.replace(", missing = \"keep\"", ""), TARGETS_CSV.to_owned(), "`north, missing`"),
        (
            SURVEY_PROBLEM.replace(", missing = \"level\"", ""),
            TARGETS_CSV.to_owned(),
            "`missing = \"level\"`",
        ),
        (SURVEY_PROBLEM.replace("q, state, age", "q, age, state"), TARGETS_CSV.to_owned(), "age × state"),
        (
            SURVEY_PROBLEM.replace("index = \"id\"", "index = \"targets[1:]\""),
            TARGETS_CSV.to_owned(),
            "index column",
        ),
        (SURVEY_PROBLEM.to_owned(), TARGETS_CSV.replace("2,south,0.4\n", ""), "none for `south, 2`"),
        (SURVEY_PROBLEM.to_owned(), format!("{TARGETS_CSV}2,west,0.1\n"), "`west`"),
        (SURVEY_PROBLEM.to_owned(), format!("{TARGETS_CSV},south,0.1\n"), "no record, for `south, missing`"),
        (SURVEY_PROBLEM.to_owned(), format!("{TARGETS_CSV}2.0,south,0.1\n"), "twice"),
    ];
    for (problem, targets, expected) in cases {
        create_survey_directory(&problem, &targets)
            .run_command("solve rake.toml")
            .assert_fails(2, &[expected]);
    }
}

#[test]
fn moments_are_labeled_by_column_and_gaps_are_filled() {
    let problem = r#"
        minimize = "kl(q, uniform(4))"
        over = "simplex"
        subject_to = ["q @ x == [2.5, 20]"]
        data.x = { file = "x.csv", columns = ["age", "income"], missing = "mean" }"#;
    let directory =
        TempDirectory::with_files(&[("a.toml", problem), ("x.csv", "income,age\n10,1\n50,2\nNA,3\n0,4\n")]);
    let margins = &directory.run_command("solve a.toml --json").expect_json(0)["weighting"]["margins"];
    assert_eq!((&margins[1]["label"], &margins[1]["before"]), (&json!("income"), &json!(20.0)));
}

#[test]
fn named_variables_appear_in_every_output() {
    let problem = r#"
        minimize = "sum((m - [[1, 2], [3, 4]])**2) + (a - 5)**2"
        variables = { m = { shape = [2, 2] }, a = { upper = 3 } }
        let.row_sums = "sum(m, 1)""#;
    let directory = TempDirectory::with_files(&[("a.toml", problem)]);
    let result = directory.run_command("solve a.toml --json --output x.csv").expect_json(0);
    assert_all_near(&result["variables"]["m"][1], &[3.0, 4.0]);
    assert_all_near(&json!([result["variables"]["a"]]), &[3.0]);
    assert_all_near(&result["let"]["row_sums"], &[3.0, 7.0]);
    assert_eq!(result["conditions"], json!([]));
    assert!(directory.read_file("x.csv").starts_with("entry,variable,value\n\"0, 0\",m,"));
    assert!(directory.run_command("solve a.toml").expect_stdout(0).contains("m[1, 0]"));
}

#[test]
fn page_stays_small_for_many_records_and_long_labels() {
    let record_count = 6000;
    let regions = (0..record_count).map(|index| format!("{}{}", "<".repeat(300), index % 1500));
    let problem = Problem::minimize("kl(q, p)")
        .over(Domain::Simplex)
        .data("p", format!("normalize(2 + sin(arange({record_count})))"))
        .labels("region", regions)
        .subject_to("totals(q, region) == frequencies(region)")
        .build()
        .unwrap();
    let solution = problem.solve(&Options::default()).unwrap();
    let page = baresim::report::Summary::new(&problem, &solution).to_html("regions").to_string();
    assert!((100_000..500_000).contains(&page.len()), "{}", page.len());
}

#[test]
fn codes_sort_as_numbers_and_ranges_as_text() {
    let get_first_shares = |labels: &[&str]| {
        evaluate_scalar("dot(totals(arange(len(g)), g)[:3], [100, 10, 1])", |builder| {
            builder.labels("g", labels)
        })
        .unwrap()
    };
    assert_eq!(get_first_shares(&["10", "2", "1"]), 210.0);
    assert_eq!(get_first_shares(&["refused", "10", "2", "-1"]), 321.0);
    assert_eq!(get_first_shares(&["3", "1-2", "0"]), 210.0);
}

#[test]
fn integer_lists_and_masks_select_entries() {
    let evaluate = |expression: &str| {
        evaluate_scalar(expression, |builder| {
            let builder = builder.data("x", [1.0, 2.0, 4.0]).data("A", [[1.0, 2.0], [4.0, 8.0]]);
            builder.data("mask", Data::from_mask([true, false, true])).data("flags", [1.0, 0.0, 1.0])
        })
    };
    let cases = [
        ("dot(x[[2, 0, 1]], [100, 10, 1])", 412.0),
        ("sum(x[[-1, -1]])", 8.0),
        ("sum(x[mask])", 5.0),
        ("sum(A[[0, 1], [1, 0]])", 6.0),
        ("A[[1, 0]][0, 1]", 8.0),
    ];
    for (expression, expected) in cases {
        assert_eq!(evaluate(expression).unwrap(), expected, "{expression}");
    }
    for (expression, expected) in
        [("sum(x[flags])", "flag == 1"), ("sum(x[[3]])", "out of range"), ("sum(x[[0.5]])", "whole number")]
    {
        assert!(evaluate(expression).unwrap_err().to_string().contains(expected), "{expression}");
    }
}

#[test]
fn sparse_operations_match_dense_ones() {
    let sparse =
        SparseMatrix::from_triplets([2, 3], [(0, 0, 1.0), (1, 2, 3.0), (1, 2, 2.0), (0, 1, -2.0)]).unwrap();
    for objective in [
        "dot(A @ q, [1, 10])",
        "dot([1, 10] @ A, q)",
        "dot(transpose(-A / 2) @ q[:2], q)",
        "dot(sum(A, 0), q) + dot(sum(3 * A, 1), q[1:]) + sum(A)",
        "sum(A * q) + A[1, 2]",
    ] {
        let [actual, expected] =
            [Data::from(sparse.clone()), Data::from([[1.0, -2.0, 0.0], [0.0, 0.0, 5.0]])].map(|matrix| {
                let problem =
                    Problem::minimize(objective).over(Domain::Reals).size(3).data("A", matrix).build();
                problem.unwrap().objective_at(&[1.0, 2.0, 4.0]).unwrap()
            });
        assert_eq!(actual, expected, "{objective}");
    }
}

#[test]
fn sparse_matrix_is_never_made_dense() {
    let size = 100_000;
    let matrix =
        SparseMatrix::from_triplets([size; 2], (0..size).map(|index| (index, (index + 1) % size, 2.0)))
            .unwrap();
    let builder =
        Problem::minimize("sum(B @ q)").over(Domain::Reals).data("A", matrix).data("B", "-transpose(A)");
    assert_eq!(builder.build().unwrap().objective_at(&vec![1.0; size]).unwrap(), -2.0 * size as f64);
}

#[test]
fn foreign_function_names_get_suggestions() {
    for (expression, expected) in [
        ("pnorm(1)", "normal_cdf(x)"),
        ("ifelse(1, 2, 3)", "where(test, a, b)"),
        ("colMeans(1)", "mean(A, 0)"),
    ] {
        assert!(evaluate_scalar(expression, |builder| builder).unwrap_err().to_string().contains(expected));
    }
}

#[test]
fn logarithms_of_exact_powers_are_exact() {
    let evaluate = |expression| evaluate_scalar(expression, |builder| builder).unwrap();
    assert_eq!(evaluate("count(log2(2**(arange(2000) - 1000)) == arange(2000) - 1000)"), 2000.0);
    assert_eq!(evaluate("count(log10(10**arange(23)) == arange(23))"), 23.0);
}
