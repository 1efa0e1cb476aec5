//! The explanation of an infeasible problem: its cause, its members, and the least change of targets.

use baresim::report::Summary;
use baresim::{Conflict, Data, Domain, Options, Problem, ProblemBuilder, Status};

/// 100 records in 2 × 3 cells. `south, old` is empty, and `north, young` has 10.
fn create_rake(domain: Domain, constraints: &[&str]) -> ProblemBuilder {
    let cells = [
        ("north", "young", 10),
        ("north", "middle", 20),
        ("north", "old", 20),
        ("south", "young", 20),
        ("south", "middle", 30),
    ];
    let records =
        || cells.into_iter().flat_map(|(state, age, count)| std::iter::repeat_n((state, age), count));
    let builder = Problem::minimize("kl(q, p)")
        .over(domain)
        .data("p", "uniform(100)")
        .data("income", Data::from("linspace(10, 50, 100)"))
        .labels("state", records().map(|record| record.0))
        .labels("age", records().map(|record| record.1));
    constraints.iter().fold(builder, |builder, &constraint| builder.subject_to(constraint))
}

/// Returns the second line of the text report, and the conflict.
fn explain_problem(builder: ProblemBuilder) -> (String, Conflict) {
    let problem = builder.build().unwrap();
    let solution = problem.solve(&Options::default()).unwrap();
    let text = Summary::new(&problem, &solution).to_string();
    assert!(
        solution.status() == Status::Infeasible && solution.proved() && !text.contains("fails"),
        "{text}"
    );
    let conflict = solution.conflict().unwrap().clone();
    let clash_count = solution.conditions().iter().filter(|constraint| constraint.clashes).count();
    assert_eq!(clash_count, conflict.members.len());
    (text.lines().nth(1).unwrap().to_owned(), conflict)
}

fn list_members(conflict: &Conflict) -> Vec<(usize, &[usize])> {
    conflict.members.iter().map(|member| (member.constraint_index, &member.entries[..])).collect()
}

#[test]
fn empty_cell_is_named() {
    let (cause, conflict) =
        explain_problem(create_rake(Domain::Simplex, &["q <= 3 * p", "totals(q, state, age) == uniform(6)"]));
    assert!(cause.contains("the cell south, old is empty"), "{cause}");
    assert_eq!(list_members(&conflict), [(1, &[4][..])]);
}

#[test]
fn unequal_sums_are_named() {
    let constraints = ["totals(q, state) == [0.5, 0.5]", "totals(q, age) == [0.5, 0.2, 0.301]"];
    let (cause, conflict) = explain_problem(create_rake(Domain::Simplex, &constraints));
    assert!(cause.starts_with("The targets for age sum to 1.001, but on the simplex"), "{cause}");
    assert!(conflict.target_changes.iter().all(|change| change.constraint_index == 1), "{conflict:?}");
    let total_change: f64 =
        conflict.target_changes.iter().map(|change| change.new_target - change.target).sum();
    assert!((total_change + 0.001).abs() < 1e-8 && conflict.members.len() == 1, "{conflict:?}");
    let (cause, _) = explain_problem(create_rake(Domain::Positives, &constraints));
    assert_eq!(cause, "The targets for state sum to 1, but those for age sum to 1.001.");
}

#[test]
fn cell_beyond_its_cap_is_named_and_new_targets_are_feasible() {
    let mut targets = [0.16, 0.15, 0.34, 0.2, 0.0, 0.15];
    let create_problem = |targets: [f64; 6]| {
        create_rake(
            Domain::Simplex,
            &["q >= p / 3", "totals(q, state, age) == targets", "q <= cap * p", "dot(income, q) >= 0"],
        )
        .data("targets", targets)
    };
    let (cause, conflict) = explain_problem(create_problem(targets).data("cap", 3.0));
    assert!(cause.contains("north, young needs 3.4 times its weight, and the cap is 3 "), "{cause}");
    assert_eq!(list_members(&conflict), [(1, &[2][..]), (2, &[])]);
    conflict.target_changes.iter().for_each(|change| targets[change.entry] = change.new_target);
    // The other cells share the excess of 0.04 in proportion to their 90 records.
    assert!((targets[2] - 0.3).abs() < 1e-7 && (targets[3] - 0.2 - 0.04 / 3.0).abs() < 1e-6, "{conflict:?}");
    let repaired_problem = create_problem(targets).data("cap", 3.0001).build().unwrap();
    assert_eq!(repaired_problem.solve(&Options::default()).unwrap().status(), Status::Solved);
}

#[test]
fn conflict_between_margins_has_only_the_needed_entries() {
    // All the old live in the north.
    let constraints = ["totals(q, state) == [0.3, 0.7]", "q <= 50 * p", "totals(q, age) >= [0.1, 0.4, 0.1]"];
    let (_, conflict) = explain_problem(create_rake(Domain::Simplex, &constraints));
    let members = list_members(&conflict);
    assert!(members.len() == 2 && members[0].1.len() == 1 && members[1] == (2, &[1][..]), "{members:?}");
}

#[test]
fn moment_outside_the_data_and_bounds_that_miss_the_simplex_are_named() {
    let (cause, _) =
        explain_problem(create_rake(Domain::Simplex, &["dot(income, q) == 60", "totals(q, state) <= 2"]));
    assert_eq!(cause, "`dot(income, q) == 60` needs 60, and the most that it can reach is 50.");
    let (cause, conflict) = explain_problem(create_rake(Domain::Simplex, &["q >= p / 3", "q <= 0.9 * p"]));
    assert!(cause.contains("sum to at most 0.9") && list_members(&conflict) == [(1, &[][..])], "{cause}");
}

#[test]
fn free_variables_and_nonlinear_constraints_have_irreducible_conflicts() {
    let create_problem = |constraints: [&str; 3]| {
        let builder = Problem::minimize("sum(q**2)").over(Domain::Reals).size(4);
        constraints.into_iter().fold(builder, ProblemBuilder::subject_to)
    };
    let (_, conflict) = explain_problem(create_problem(["diff(q) >= 1", "sum(q) == 5", "q[2] - q[0] <= 1"]));
    assert_eq!(list_members(&conflict), [(0, &[0, 1][..]), (2, &[0])]);
    let (_, conflict) = explain_problem(create_problem(["norm2(q) <= 1", "q[0] >= q[1]", "sum(q) >= 3"]));
    assert_eq!(list_members(&conflict), [(0, &[][..]), (2, &[])]);
}
