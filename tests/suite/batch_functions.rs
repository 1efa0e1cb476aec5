//! Batch functions: their errors, their evaluation count, and the cost of a search on them.

use std::f64::consts::TAU;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use baresim::{BatchFunction, Domain, Engine, Error, Options, Problem, Status};

/// The numbers of calls and of points that a function has received.
#[derive(Default)]
struct CallCounts {
    calls: AtomicU64,
    points: AtomicU64,
}

fn create_counted_function(
    dimension: usize,
    function: fn(&[f64]) -> f64,
) -> (BatchFunction, Arc<CallCounts>) {
    let counts = Arc::new(CallCounts::default());
    let shared_counts = counts.clone();
    let batch_function = BatchFunction::new(move |points, values| {
        shared_counts.calls.fetch_add(1, Ordering::Relaxed);
        shared_counts.points.fetch_add(values.len() as u64, Ordering::Relaxed);
        values.iter_mut().zip(points.chunks(dimension)).for_each(|(value, point)| *value = function(point));
        Ok(())
    });
    (batch_function, counts)
}

fn compute_ellipsoid(q: &[f64]) -> f64 {
    3.0 + (1..).zip(q).map(|(k, x)| f64::from(k * k) * (x - 1.0).powi(2)).sum::<f64>()
}

fn compute_rastrigin(q: &[f64]) -> f64 {
    q.iter().map(|x| (x - 1.3).powi(2) + 10.0 * (1.0 - (TAU * (x - 1.3)).cos())).sum()
}

#[test]
fn easy_problem_takes_few_evaluations_in_batches() {
    let (objective, counts) = create_counted_function(5, compute_ellipsoid);
    let problem = Problem::minimize_batch(objective).over(Domain::Reals).size(5).build().unwrap();
    let solution = problem.solve(&Options::default()).unwrap();
    assert_eq!(solution.status(), Status::Solved);
    assert!((solution.value().unwrap() - 3.0).abs() < 1e-10);
    let (call_count, point_count) =
        (counts.calls.load(Ordering::Relaxed), counts.points.load(Ordering::Relaxed));
    assert!(point_count <= solution.evaluations() && solution.evaluations() <= point_count + 1);
    assert!(
        point_count < 20_000 && point_count > 8 * call_count,
        "{point_count} points in {call_count} calls"
    );
}

#[test]
fn multimodal_problem_reaches_global_minimum() {
    let builder =
        Problem::minimize_batch(create_counted_function(6, compute_rastrigin).0).over(Domain::Reals).size(6);
    let solution = builder.subject_to("-5 <= q <= 5").build().unwrap().solve(&Options::default()).unwrap();
    assert!(solution.value().unwrap() < 1e-9, "{:?}", solution.value());
}

#[test]
fn max_evaluations_limits_every_function() {
    for (limit, is_membership_test) in [(16, false), (100, true), (777, false), (5000, true)] {
        let (objective, objective_counts) = create_counted_function(4, compute_rastrigin);
        let (constraint, constraint_counts) = create_counted_function(4, |q| 1.0 - q[0]);
        let builder = Problem::minimize_batch(objective).over(Domain::Reals).size(4);
        let builder = if is_membership_test {
            builder.subject_to_batch(constraint)
        } else {
            builder.subject_to_margin_batch(constraint)
        };
        let solution = builder.build().unwrap().solve(&Options::default().max_evaluations(limit)).unwrap();
        assert!(
            (limit - 4..=limit).contains(&solution.evaluations()),
            "{} of {limit}",
            solution.evaluations()
        );
        for counts in [objective_counts, constraint_counts] {
            assert!(counts.points.load(Ordering::Relaxed) <= solution.evaluations());
        }
        assert_eq!(solution.value(), Some(compute_rastrigin(solution.minimizer().unwrap())));
    }
}

#[test]
fn constraint_with_several_outputs_reaches_vertex() {
    let constraint = BatchFunction::new(|points, values| {
        for (q, row) in points.chunks(3).zip(values.chunks_mut(3)) {
            row.copy_from_slice(&[q[0] * q[1] - 6.0, q[1] - q[0] - 1.0, q[2] - q[0].powi(2)]);
        }
        Ok(())
    });
    let builder = Problem::minimize("q[1] + 0.1 * q[2]").over(Domain::Positives).size(3);
    let problem = builder.subject_to_margin_batch(constraint.outputs(3)).build().unwrap();
    let solution = problem.solve(&Options::default()).unwrap();
    assert_eq!(solution.status(), Status::Solved);
    assert!((solution.value().unwrap() - 3.4).abs() < 1e-9, "{:?}", solution.value());
}

#[test]
fn integer_variables_are_searched() {
    let objective = |q: &[f64]| (q[0] - 17.3).powi(2) + (q[1] + 6.8).powi(2) + (q[2] - q[0] / 2.0).powi(2);
    let builder = Problem::minimize_fn(objective).over(Domain::Reals).size(3).subject_to("-50 <= q <= 50");
    let problem = builder.subject_to("q[:2] == floor(q[:2])").build().unwrap();
    let solution = problem.solve(&Options::default()).unwrap();
    assert_eq!(solution.minimizer().unwrap()[..2], [17.0, -7.0]);
    assert!((solution.value().unwrap() - 0.13).abs() < 1e-9, "{:?}", solution.value());
}

#[test]
fn hit_probability_calls_function_in_batches() {
    let (constraint, counts) = create_counted_function(1, |q| q[0] - 2.0);
    let builder = Problem::minimize("mahalanobis(q, [0], [[1]])").over(Domain::Reals);
    let problem = builder.subject_to_margin_batch(constraint).build().unwrap();
    let estimate =
        Engine::new().run(&Options::default(), |run| problem.simulation(run)?.probability(run, 0.5)).unwrap();
    assert!((estimate.log_probability().unwrap() + 3.7832).abs() < 0.03, "{estimate:?}");
    let (call_count, point_count) =
        (counts.calls.load(Ordering::Relaxed), counts.points.load(Ordering::Relaxed));
    assert!(point_count > 4 * call_count, "{point_count} points in {call_count} calls");
}

#[test]
fn function_error_reaches_caller_with_its_source() {
    let objective = BatchFunction::new(|_, _| Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into()));
    let problem = Problem::minimize_batch(objective).over(Domain::Reals).size(2).build().unwrap();
    let engine = Engine::new();
    for error in [
        engine.solve(&problem, &Options::default()).unwrap_err(),
        problem.objective_at(&[0.0; 2]).unwrap_err(),
    ] {
        let Error::Function(source) = error else { panic!("expected a function error, got {error:?}") };
        assert_eq!(source.downcast_ref::<std::io::Error>().unwrap().kind(), std::io::ErrorKind::TimedOut);
    }
    let valid_problem = Problem::minimize("sum(q**2)").over(Domain::Simplex).size(2).build().unwrap();
    assert_eq!(engine.solve(&valid_problem, &Options::default()).unwrap().status(), Status::Solved);
}

#[test]
fn diverging_search_does_not_claim_unboundedness() {
    let problem = Problem::minimize_fn(|q| q[0] + q[1].powi(2)).over(Domain::Reals).size(2).build().unwrap();
    let solution = problem.solve(&Options::default()).unwrap();
    assert_eq!(solution.status(), Status::NotConverged);
    assert!(solution.notices()[0].contains("may be unbounded"));
}
