//! Black-box problems, defined only by closures, so neither structural analysis nor derivatives are
//! available.

use baresim::{Domain, Options, Problem, ProblemBuilder, Status};

fn assert_minimum(builder: ProblemBuilder, expected: f64) {
    let solution = builder.build().unwrap().solve(&Options::default()).unwrap();
    assert_eq!(solution.status(), Status::Solved);
    let actual = solution.value().unwrap();
    assert!((actual / expected - 1.0).abs() < 1e-3, "{actual}, not {expected}");
}

fn compute_squared_distance(q: &[f64], center: impl Fn(usize) -> f64) -> f64 {
    q.iter().enumerate().map(|(index, x)| (x - center(index)).powi(2)).sum()
}

#[test]
fn minimizes_rosenbrock_function() {
    let rosenbrock = |q: &[f64]| 1.0 + (1.0 - q[0]).powi(2) + 100.0 * (q[1] - q[0] * q[0]).powi(2);
    assert_minimum(Problem::minimize_fn(rosenbrock).over(Domain::Reals).size(2), 1.0);
}

#[test]
fn minimizes_over_union_of_disjoint_balls() {
    let is_in_union = |q: &[f64]| {
        compute_squared_distance(q, |_| 2.0) <= 4.0
            || compute_squared_distance(q, |index| [-2.5, 0.0, 0.0][index]) <= 1.69
    };
    let builder = Problem::minimize_fn(|q| compute_squared_distance(q, |_| 0.0)).over(Domain::Reals).size(3);
    assert_minimum(builder.subject_to_fn(is_in_union), 1.2 * 1.2);
}

#[test]
fn minimizes_relative_entropy_on_simplex() {
    let kl = |q: &[f64]| q.iter().filter(|&&x| x > 0.0).map(|x| x * (10.0 * x).ln()).sum();
    let builder = Problem::minimize_fn(kl).over(Domain::Simplex).size(10);
    assert_minimum(builder.subject_to_fn(|q| q[0] + q[1] >= 0.5), 0.5 * 2.5_f64.ln() + 0.5 * 0.625_f64.ln());
}

#[test]
fn minimizes_with_product_constraint_on_nonnegative_orthant() {
    let builder = Problem::minimize_fn(|q| q.iter().sum()).over(Domain::Positives).size(5);
    assert_minimum(builder.subject_to_margin_fn(|q| q.iter().product::<f64>() - 32.0), 10.0);
}

#[test]
fn minimizes_over_half_space_in_sixteen_dimensions() {
    let builder = Problem::minimize_fn(|q| compute_squared_distance(q, |index| index as f64 / 15.0))
        .over(Domain::Reals)
        .size(16);
    assert_minimum(builder.subject_to_fn(|q| q.iter().sum::<f64>() >= 12.0), 1.0);
}

#[test]
fn finds_optimal_vertex_among_disconnected_components() {
    let center = |index: usize| 0.05 * (index + 1) as f64 * [1.0, -1.0][index % 2];
    let builder =
        Problem::minimize_fn(move |q| compute_squared_distance(q, center)).over(Domain::Reals).size(8);
    assert_minimum(builder.subject_to_fn(|q| q.iter().all(|x| x.abs() >= 1.0)), 4.91);
}
