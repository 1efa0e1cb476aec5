//! Problems that are built in code, or modified after loading.

use baresim::{Data, DiagnosticKind, Domain, Error, Problem, ProblemBuilder, Result};
use ndarray::{Array3, array};

use crate::support::TempDirectory;

fn expect_diagnostic_kind(build_result: Result<Problem>) -> DiagnosticKind {
    let Err(Error::Mistake(diagnostic)) = build_result else { panic!("not a mistake: {build_result:?}") };
    diagnostic.kind()
}

fn build_linear_problem(matrix: impl Into<Data>) -> Result<Problem> {
    Problem::minimize("[1, 10] @ A @ q").over(Domain::Reals).data("A", matrix).build()
}

#[test]
fn all_matrix_representations_are_equivalent() {
    let rows = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let columns = array![[1.0, 4.0], [2.0, 5.0], [3.0, 6.0]];
    let representations: [Data; 6] = [
        rows.into(),
        rows[..].into(),
        Vec::from(rows.map(Vec::from)).into(),
        columns.t().into(),
        (&columns.t().to_owned()).into(),
        "reshape(arange(6) + 1, 2, 3)".into(),
    ];
    for representation in representations {
        assert_eq!(
            build_linear_problem(representation).unwrap().objective_at(&[1.0, 0.0, -2.0]).unwrap(),
            -85.0
        );
    }
}

#[test]
fn build_reports_diagnostic_kind_for_invalid_values() {
    assert_eq!(
        expect_diagnostic_kind(build_linear_problem(vec![vec![1.0, 2.0], vec![3.0]])),
        DiagnosticKind::Shape
    );
    assert_eq!(expect_diagnostic_kind(build_linear_problem(Array3::zeros((2, 2, 2)))), DiagnosticKind::Shape);
    assert_eq!(
        expect_diagnostic_kind(build_linear_problem([[1.0, 2.0], [f64::NAN, 0.0]])),
        DiagnosticKind::Value
    );
    assert_eq!(
        expect_diagnostic_kind(build_linear_problem(array![0.0].broadcast((2, 1 << 40)).unwrap())),
        DiagnosticKind::Limit
    );
    assert_eq!(expect_diagnostic_kind(build_linear_problem("1 +")), DiagnosticKind::Syntax);
    let create_closure_builder = || Problem::minimize_fn(|q| q[0]);
    assert_eq!(expect_diagnostic_kind(create_closure_builder().size(2).build()), DiagnosticKind::Missing);
    assert_eq!(
        expect_diagnostic_kind(create_closure_builder().over(Domain::Reals).build()),
        DiagnosticKind::Missing
    );
    assert_eq!(
        expect_diagnostic_kind(create_closure_builder().over(Domain::Reals).size(0).build()),
        DiagnosticKind::Value
    );
    assert_eq!(
        expect_diagnostic_kind(create_closure_builder().over(Domain::Reals).start([f64::INFINITY]).build()),
        DiagnosticKind::Value
    );
}

#[test]
fn closures_combine_with_expressions() {
    let problem = Problem::maximize_fn(|q| q[0] * q[1])
        .over(Domain::Positives)
        .start([1.0, 1.0])
        .subject_to("sum(q) <= 6")
        .subject_to_fn(|q| q[0] > q[1])
        .subject_to_margin_fn(|q| q[1] - 0.5)
        .subject_to_margin_fn(|_| f64::NAN)
        .build()
        .unwrap();
    assert!(problem.is_maximum() && problem.domain() == Domain::Positives);
    assert_eq!(problem.objective_at(&[2.0, 3.0]).unwrap(), 6.0);
    let slacks = problem.conditions_at(&[2.0, 3.0]).unwrap();
    assert_eq!(slacks[..3], [1.0, -1.0, 2.5]);
    assert!(slacks[3] < 0.0);
    assert!(problem.objective_at(&[2.0]).is_err());
}

const SCALED_PROBLEM: &str = r#"
minimize = "dot(w, q)"
over = "reals"
[data]
x = { file = "first.csv", column = "x" }
w = "scale * x[:count]"
scale = "1 + 1"
count = 3
"#;

#[test]
fn with_overrides_scalar_and_recomputes_dependents() {
    let directory = TempDirectory::with_files(&[("p.toml", SCALED_PROBLEM), ("first.csv", "x\n1\n2\n3\n")]);
    let problem = Problem::from_file(directory.resolve_path("p.toml")).unwrap();
    assert_eq!(problem.inputs(), [directory.resolve_path("p.toml"), directory.resolve_path("first.csv")]);
    drop(directory);
    let overridden = problem.with("scale", 10.0).unwrap().with("count", 2.0).unwrap();
    assert_eq!(overridden.objective_at(&[1.0, 1.0]).unwrap(), 30.0);
    assert_eq!(problem.objective_at(&[1.0; 3]).unwrap(), 12.0);
    assert_eq!(expect_diagnostic_kind(problem.with("scael", 1.0)), DiagnosticKind::UnknownName);
    assert_eq!(expect_diagnostic_kind(problem.with("x", 1.0)), DiagnosticKind::Shape);
    assert_eq!(expect_diagnostic_kind(problem.with("count", 2.5)), DiagnosticKind::Value);
}

#[test]
fn set_accepts_expression_or_toml_and_skips_overridden_file() {
    let directory = TempDirectory::with_files(&[("p.toml", SCALED_PROBLEM), ("second.csv", "y\n4\n5\n6\n")]);
    let builder = ProblemBuilder::from_file(directory.resolve_path("p.toml")).unwrap();
    for text in ["[4, 5, 6]", "arange(3) + 4", "'[4, 5, 2 * 3]'", "{ file = 'second.csv' }"] {
        let problem = builder.clone().set("x", text).build().unwrap();
        assert_eq!(problem.objective_at(&[1.0; 3]).unwrap(), 30.0, "{text}");
    }
    assert_eq!(expect_diagnostic_kind(builder.clone().set("y", "1").build()), DiagnosticKind::UnknownName);
    assert_eq!(expect_diagnostic_kind(builder.set("x", "w").build()), DiagnosticKind::Semantic);
}

#[test]
fn reference_is_inferred_from_objective_then_constraints() {
    let infer_reference = |objective: &str| {
        let builder = Problem::minimize(objective).over(Domain::Simplex).data("p", [0.25, 0.75]);
        builder.subject_to("tv(q, 0.5) <= 0.1").build().unwrap().reference().map(<[f64]>::to_vec)
    };
    assert_eq!(infer_reference("q[0] + kl(p, q)"), Some(vec![0.25, 0.75]));
    assert_eq!(infer_reference("dot(p, q)"), Some(vec![0.5, 0.5]));
}
