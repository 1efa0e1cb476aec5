//! Invalid problem files. Each must be rejected with the expected diagnostic kind, source location and
//! message.

use baresim::DiagnosticKind::{self, File, Limit, Missing, Semantic, Shape, Syntax, UnknownName, Value};
use baresim::{Diagnostic, Error, Problem};

use crate::support::TempDirectory;

const VALID_PROBLEM: &str = r#"minimize = "kl(q, p)"
over = "simplex"
subject_to = ["dot(age, q) >= 45"]
[data]
age = { file = "panel.csv", column = "age" }
region = { file = "panel.csv", labels = "region" }
share = { by = "region", values = { north = 0.6, south = 0.4 } }
p = "uniform(3)"
"#;
const PANEL_CSV: &str = "age,region,income\n25,north,1800\n41,south,\n58,north,2100\n";
const CONSTRAINT: &str = "dot(age, q) >= 45";
const LAST_LINE: &str = "p = \"uniform(3)\"";

/// Loads `VALID_PROBLEM` with the first occurrence of `pattern` replaced by `replacement`.
fn load_modified_problem(pattern: &str, replacement: &str) -> baresim::Result<Problem> {
    assert!(VALID_PROBLEM.contains(pattern), "{pattern}");
    let directory = TempDirectory::with_files(&[
        ("p.toml", &VALID_PROBLEM.replacen(pattern, replacement, 1)),
        ("panel.csv", PANEL_CSV),
    ]);
    Problem::from_file(directory.resolve_path("p.toml"))
}

fn expect_diagnostic(pattern: &str, replacement: &str) -> Diagnostic {
    let Err(Error::Mistake(diagnostic)) = load_modified_problem(pattern, replacement) else {
        panic!("`{replacement}` was not refused")
    };
    *diagnostic
}

/// Each of `cases` is the replacement for `pattern`, the expected diagnostic kind, and an expected substring
/// of the message.
fn assert_rejected(pattern: &str, cases: &[(&str, DiagnosticKind, &str)]) {
    for &(replacement, expected_kind, expected_substring) in cases {
        let diagnostic = expect_diagnostic(pattern, replacement);
        let message = diagnostic.to_string();
        let is_expected_message =
            message.contains(expected_substring) && message.contains("p.toml") && message.len() < 1000;
        assert!(
            diagnostic.kind() == expected_kind && is_expected_message,
            "{expected_kind:?}, {expected_substring}: {:?}, {message}",
            diagnostic.kind()
        );
    }
}

#[test]
fn diagnostic_underlines_source_span() {
    let diagnostic = expect_diagnostic("dot(age", "dot(aeg");
    assert_eq!((diagnostic.line(), diagnostic.column()), (Some(3), Some(20)));
    let expected = r#"p.toml:3:20: in `subject_to`: unknown name `aeg`
  |
3 | subject_to = ["dot(aeg, q) >= 45"]
  |                    ^^^
  |
  = help: did you mean `age`?"#;
    assert!(diagnostic.to_string().ends_with(expected), "{diagnostic}");
}

#[test]
fn invalid_keys_are_rejected() {
    assert_rejected("minimize", &[("minimise", UnknownName, "`minimize`?"), ("# ", Missing, "`maximize`")]);
    assert_rejected(
        "\"simplex\"",
        &[("\"positive\"", UnknownName, "`positives`?"), ("simplex", Syntax, "quotes")],
    );
    assert_rejected(
        "over",
        &[("# over", Missing, "`over`"), ("maximize = \"1\"\nover", Semantic, "only one")],
    );
    assert_rejected(
        "[data]",
        &[
            ("size = 2.5\n[data]", Value, "whole"),
            ("size = -1\n[data]", Value, "at least one"),
            ("size = 4\n[data]", Shape, "length 4"),
            ("start = [0.5, 0.5]\n[data]", Shape, "length 2, but `q` is a vector of length 3"),
            ("start = \"q\"\n[data]", Semantic, "is a variable"),
            ("observations = 0\n[data]", Value, "at least 1"),
            ("[[data]]", Semantic, "expected a table"),
        ],
    );
    let key_in_wrong_table = "[data]\nsubject_to = [\"q[0] >= 0.5\"]";
    assert_rejected(
        &format!("subject_to = [\"{CONSTRAINT}\"]\n[data]"),
        &[(key_in_wrong_table, Semantic, "move it")],
    );
}

#[test]
fn invalid_objectives_are_rejected() {
    assert_rejected(
        "kl(q, p)",
        &[
            ("KL(q, p)", UnknownName, "`kl`?"),
            ("_known(q)", UnknownName, "function"),
            ("power(q, p)", Syntax, "takes 3 arguments, not 2"),
            ("q - p", Shape, "not a scalar"),
            ("kl(q, p) <= 1", Semantic, "is a condition"),
            ("kl(q, p - 0.5)", Value, "negative"),
            ("generalized_kl(q, p, 0)", Value, "a != 0"),
            ("power(q, p, q[0])", Semantic, "cannot depend on `q`"),
            ("mahalanobis(q, p, -outer(p, p))", Value, "semi-definite"),
            ("cvar(age, q, 95)", Value, "level is 95"),
        ],
    );
}

#[test]
fn invalid_constraints_are_rejected() {
    assert_rejected(
        CONSTRAINT,
        &[
            ("dot(age, q) = 45", Syntax, "`==`"),
            ("dot(age, q) => 45", Syntax, "`>=`"),
            ("q[0] > 0 & q[1] > 0", Syntax, "`and`"),
            ("q[0] > 0 | q[1] > 0", Syntax, "`or`"),
            ("2 q[0] >= 1", Syntax, "`*`"),
            ("dot(age, q >= 45", Syntax, "never closed"),
            ("", Syntax, "expected a value"),
            ("dot(age, q)", Semantic, "not a condition"),
            ("q[0] != 0.5", Semantic, "constants"),
            ("q[0] >= 0.1 or 0.2", Semantic, "in full"),
            ("q <= 0.1 or q >= 0.3", Semantic, "all("),
            ("not q <= 0.1", Semantic, "any("),
            ("max(q, 0.2) <= 1", Semantic, "maximum"),
            ("q[3] >= 0.1", Shape, "start at 0"),
            ("q[0.5] >= 0.1", Value, "whole"),
            ("sum(age[q > 0.1]) <= 1", Semantic, "where("),
            ("q >= share", Shape, "length 3 does not match a vector of length 2"),
            ("sum(reshape(q, 2, 2)) >= 1", Shape, "length 3"),
            ("dot(region, q) >= 1", Semantic, "labels are text"),
            ("dot(region == 'North', q) >= 0.5", UnknownName, "`north`?"),
        ],
    );
}

#[test]
fn invalid_data_is_rejected() {
    assert_rejected(
        LAST_LINE,
        &[
            ("p = [0.5, nan, 0.5]", Value, "NaN"),
            ("p = [0.5, 1e999, 0.5]", Value, "too large"),
            ("p = [[1, 2], [3]]", Shape, "row 1 has 1"),
            ("p = [0.5, \"1 / 2\"]", Semantic, "one string"),
            ("p = []", Shape, "empty"),
            ("p = 1999-12-31", Semantic, "date"),
            ("p = \"q / 2\"", Semantic, "`q` is a variable"),
            ("p = \"2 * r\"\nr = \"p\"", Semantic, "`p` uses `r` uses `p`"),
            ("p = \"r\"\n[let]\nr = \"1\"", Semantic, "`r` is in `[let]`"),
            ("p = 1\n[let]\np = \"2\"", Semantic, "both"),
            ("p = \"where(r > 0, 1, 2)\"\nr = \"log(age - 30)\"", Value, "in `r`: entry 0 is NaN"),
            ("q = 1", Semantic, "cannot be defined"),
            ("net-pay = 1", Semantic, "cannot be a name"),
            ("p = { file = 'gone.csv' }", File, "gone.csv"),
            ("p = { file = 'panel.csv', column = 'income' }", File, "line 3, column `income`"),
            ("p = { file = 'panel.csv', colunm = 'age' }", UnknownName, "`column`?"),
            ("p = { file = 'panel.csv', column = 'age', labels = 'age' }", Semantic, "only one"),
            ("p = { column = 'age' }", Semantic, "`file`"),
        ],
    );
    assert_rejected(", south = 0.4", &[("", Missing, "`south`"), (", suoth = 0.4", UnknownName, "`south`?")]);
}

#[test]
fn inputs_at_limits_load_and_inputs_above_are_rejected() {
    let nest_parentheses = |depth: usize| format!("{}1{}", "(".repeat(depth), ")".repeat(depth));
    let build_binding_chain = |length: usize| {
        let bindings = (1..length).map(|index| format!("s{index} = \"s{} + 1\"\n", index - 1));
        format!("{LAST_LINE}\n[let]\ns0 = \"q[0]\"\n{}", String::from_iter(bindings))
    };
    let append_unused_data = |data: &str| format!("{LAST_LINE}\n{data}");
    load_modified_problem("kl(q, p)", &nest_parentheses(256)).unwrap();
    load_modified_problem(LAST_LINE, &build_binding_chain(256)).unwrap();
    load_modified_problem(LAST_LINE, &append_unused_data("a = \"ones(1e9 - 11)\"")).unwrap();
    assert_rejected(
        "kl(q, p)",
        &[
            (&nest_parentheses(257), Limit, "256"),
            (&format!("{}1", "-".repeat(257)), Limit, "256"),
            ("sum(q[0] * outer(ones(31623), ones(31623)))", Limit, "1,000,000,000"),
            ("kl(q, uniform(1e7 + 1))", Limit, "10,000,000"),
        ],
    );
    assert_rejected("[data]", &[("size = 10_000_001\n[data]", Limit, "10,000,000")]);
    assert_rejected(
        LAST_LINE,
        &[
            (&build_binding_chain(257), Limit, "256"),
            (&append_unused_data("a = \"linspace(0, 1, 5e8)\"\nb = \"a\""), Limit, "1,000,000,000"),
            (&"#".repeat(64 << 20), Limit, "64 MiB"),
        ],
    );
}
