//! The solver on the reference problems, and stress tests of a shared engine.

use baresim::{Backend, Engine, Options, Problem, Solution, Status};

use crate::reference_problems::{load_reference_problem, load_reference_solutions};
use crate::support::resolve_repository_path;

/// Small problems of each class, without equality constraints.
const DERIVATIVE_FREE_PROBLEMS: [&str; 6] =
    ["dice_kl", "dice_neyman", "benford_tube", "union_decoy", "g06", "welded_beam"];

fn to_bit_patterns(solution: &Solution) -> Vec<u64> {
    solution.minimizer().unwrap().iter().chain(&solution.value()).map(|number| number.to_bits()).collect()
}

fn assert_reaches_minimum(name: &str, options: &Options, expected: f64) {
    let solution = load_reference_problem(name).solve(options).unwrap();
    assert_eq!(solution.status(), Status::Solved, "{name}");
    let actual = solution.value().unwrap();
    assert!((actual - expected).abs() <= 1e-6 * expected.abs() + 1e-9, "{name}: {actual}, not {expected}");
}

#[test]
fn reference_problems_reach_expected_minima() {
    for (name, reference) in load_reference_solutions() {
        match reference.value {
            Some(expected) => assert_reaches_minimum(&name, &Options::default(), expected),
            None => {
                let status = load_reference_problem(&name).solve(&Options::default()).unwrap().status();
                assert_eq!(Some(format!("{status:?}").to_lowercase()), reference.status, "{name}");
            }
        }
    }
}

#[test]
fn derivative_free_solve_reaches_expected_minima() {
    let references = load_reference_solutions();
    for name in DERIVATIVE_FREE_PROBLEMS {
        assert_reaches_minimum(name, &Options::default().sharpen(false), references[name].value.unwrap());
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn gpu_solve_is_bit_identical_to_cpu() {
    let engine = Engine::new();
    for name in DERIVATIVE_FREE_PROBLEMS {
        let solve = |backend| {
            engine.solve(&load_reference_problem(name), &Options::default().sharpen(false).backend(backend))
        };
        let gpu_solution = solve(Backend::Gpu).unwrap();
        assert_eq!(gpu_solution.backend(), Backend::Gpu, "{name}");
        assert_eq!(to_bit_patterns(&gpu_solution), to_bit_patterns(&solve(Backend::Cpu).unwrap()), "{name}");
    }
}

#[test]
fn concurrent_solves_on_shared_engine_match_sequential_solves() {
    let (engine, problem) = (Engine::new(), load_reference_problem("hardy_weinberg_tube"));
    let options = |seed| Options::default().seed(seed).sharpen(seed % 2 == 0);
    let concurrent_solutions: Vec<Solution> = std::thread::scope(|scope| {
        let (engine, problem) = (&engine, &problem);
        let threads =
            Vec::from_iter((0..8).map(|seed| scope.spawn(move || engine.solve(problem, &options(seed)))));
        threads.into_iter().map(|thread| thread.join().unwrap().unwrap()).collect()
    });
    for (seed, solution) in (0..).zip(&concurrent_solutions) {
        assert_eq!(
            to_bit_patterns(solution),
            to_bit_patterns(&problem.solve(&options(seed)).unwrap()),
            "seed {seed}"
        );
    }
}

#[test]
fn repeated_solves_on_one_engine_are_bit_identical() {
    let (engine, options) = (Engine::new(), Options::default().threads(1));
    let dice = Problem::from_file(resolve_repository_path("examples/dice.toml")).unwrap();
    let expected_bits = to_bit_patterns(&dice.solve(&options).unwrap());
    assert!((0..10_000).all(|_| to_bit_patterns(&engine.solve(&dice, &options).unwrap()) == expected_bits));
}
