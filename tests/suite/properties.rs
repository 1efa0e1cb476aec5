//! Property-based tests of the solver on seeded random problems.

use baresim::{Domain, Options, Problem, Status};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

const CASE_COUNT: u64 = 150;

const DIVERGENCES: [&str; 8] =
    ["kl", "reverse_kl", "pearson", "neyman", "hellinger", "js", "triangular", "tv"];

/// Minimization of `divergence` from `p` on the simplex, subject to row·q ≥ lower bound for each of `rows`.
#[derive(Clone, Debug)]
struct TestCase {
    divergence: &'static str,
    p: Vec<f64>,
    rows: Vec<(Vec<f64>, f64)>,
}

fn compute_dot_product(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl TestCase {
    /// The lower bounds are the row values at a random point, so the problem is always feasible.
    fn generate_random(rng: &mut Xoshiro256PlusPlus) -> Self {
        let (variable_count, row_count) = (rng.random_range(4..30), rng.random_range(1..4));
        let mut sample_simplex_point = || {
            let weights = Vec::from_iter((0..variable_count).map(|_| rng.random_range(0.05..1.0)));
            Vec::from_iter(weights.iter().map(|weight| weight / weights.iter().sum::<f64>()))
        };
        let (p, feasible_point) = (sample_simplex_point(), sample_simplex_point());
        let mut row = || {
            let row = Vec::from_iter((0..variable_count).map(|_| rng.random_range(-1.0..1.0)));
            let lower_bound = compute_dot_product(&row, &feasible_point);
            (row, lower_bound)
        };
        Self {
            rows: (0..row_count).map(|_| row()).collect(),
            p,
            divergence: DIVERGENCES.choose(rng).unwrap(),
        }
    }

    fn solve_with_connective(&self, connective: &str) -> (f64, Vec<f64>) {
        let constraints =
            self.rows.iter().map(|(row, lower_bound)| format!("dot({row:?}, q) >= {lower_bound:?}"));
        let problem = Problem::minimize(format!("{}(q, p)", self.divergence))
            .over(Domain::Simplex)
            .data("p", &self.p)
            .subject_to(Vec::from_iter(constraints).join(connective));
        let solution = problem.build().unwrap().solve(&Options::default().threads(1)).unwrap();
        assert_eq!(solution.status(), Status::Solved, "{self:?}");
        (solution.value().unwrap(), solution.minimizer().unwrap().to_vec())
    }
}

fn assert_close(actual: f64, expected: f64, case: &TestCase) {
    assert!((actual - expected).abs() <= 1e-6 * expected + 1e-10, "{actual} and {expected} for {case:?}");
}

#[test]
fn convex_minimum_is_invariant_to_permutation_scaling_and_duplication() {
    for seed in 0..CASE_COUNT {
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let case = TestCase::generate_random(rng);
        let mut permutation = Vec::from_iter(0..case.p.len());
        permutation.shuffle(rng);
        let permute = |entries: &[f64]| Vec::from_iter(permutation.iter().map(|&index| entries[index]));
        let rows = case.rows.iter().map(|(row, lower_bound)| (permute(row), *lower_bound)).collect();
        let permuted = TestCase { p: permute(&case.p), rows, ..case.clone() };
        let mut rescaled = case.clone();
        for (row, lower_bound) in &mut rescaled.rows {
            let factor = 10_f64.powi(rng.random_range(-6..=6));
            row.iter_mut().chain([lower_bound]).for_each(|value| *value *= factor);
        }
        let duplicated = TestCase { rows: [&case.rows[..], &case.rows[..1]].concat(), ..case.clone() };
        let minimum = case.solve_with_connective(" and ").0;
        for equivalent_case in [permuted, rescaled, duplicated] {
            assert_close(equivalent_case.solve_with_connective(" and ").0, minimum, &equivalent_case);
        }
    }
}

#[test]
fn minimizer_is_feasible_and_union_minimum_equals_best_disjunct() {
    for seed in CASE_COUNT..2 * CASE_COUNT {
        let case = TestCase::generate_random(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
        let ((_, intersection_minimizer), (minimum, union_minimizer)) =
            (case.solve_with_connective(" and "), case.solve_with_connective(" or "));
        for point in [&intersection_minimizer, &union_minimizer] {
            assert!(point.iter().all(|&x| x >= 0.0) && (point.iter().sum::<f64>() - 1.0).abs() < 1e-9);
        }
        assert!(
            case.rows
                .iter()
                .all(|(row, lower_bound)| compute_dot_product(row, &intersection_minimizer)
                    >= lower_bound - 1e-8),
            "{case:?}"
        );
        assert!(
            case.rows
                .iter()
                .any(|(row, lower_bound)| compute_dot_product(row, &union_minimizer) >= lower_bound - 1e-8),
            "{case:?}"
        );
        let disjunct_minima = case
            .rows
            .iter()
            .map(|row| TestCase { rows: vec![row.clone()], ..case.clone() }.solve_with_connective("").0);
        assert_close(minimum, disjunct_minima.fold(f64::INFINITY, f64::min), &case);
    }
}
