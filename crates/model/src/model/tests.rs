//! Checks the model's values and derivatives against direct evaluation of the problem.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::Model;
use crate::problem::{Domain, Problem};

const DIMENSION: usize = 4;

/// Grammar productions. Each substitutes vector expressions for `#`, yields a vector, and is defined on all
/// reals.
const PRODUCTIONS: [&str; 14] = [
    "(# + #)",
    "(# - 0.7 * #)",
    "(# * #)",
    "(# / (1 + #**2))",
    "exp(sin(#))",
    "log(1 + #**2)",
    "sqrt(2 + cos(#))",
    "abs(#)",
    "maximum(#, #)",
    "cumsum(#)",
    "(# * mean(#))",
    "(# + max(#))",
    "(q * kl(1 + #**2, 2 + sin(#)))",
    "(1 + #**2)**-0.3",
];

fn generate_vector_expression(rng: &mut Xoshiro256PlusPlus, depth: usize) -> String {
    if depth == 0 {
        return format!("({:.2} * q + {:.2})", rng.random_range(0.2..1.5), rng.random::<f64>());
    }
    let mut fragments = PRODUCTIONS.choose(rng).unwrap().split('#');
    let prefix = fragments.next().unwrap().to_owned();
    format!(
        "({})",
        fragments
            .fold(prefix, |source, fragment| source + &generate_vector_expression(rng, depth - 1) + fragment)
    )
}

#[test]
fn adjoints_of_random_expressions_match_central_differences() {
    const STEP_SIZE: f64 = 1e-6;
    for seed in 0..200 {
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let source = format!("sum({})", generate_vector_expression(rng, 3));
        let problem = Problem::minimize(&source).over(Domain::Reals).size(DIMENSION).build().expect(&source);
        let (model, point) =
            (Model::from_problem(&problem), [(); DIMENSION].map(|()| rng.random_range(-1.0..1.0)));
        let variable_values = model.evaluate_variables(&point);
        let (value, transform_derivative) =
            model.apply_objective_transforms(model.view(model.objective).evaluate(&variable_values));
        let evaluate_objective = |point: &[f64]| problem.objective_at(point).unwrap();
        assert!((value - evaluate_objective(&point)).abs() < 1e-10 * (1.0 + value.abs()), "{source}");
        for (k, derivative) in model
            .compute_adjoints(&variable_values, [(model.objective, transform_derivative)])[..DIMENSION]
            .iter()
            .enumerate()
        {
            let evaluate_perturbed = |step: f64| {
                evaluate_objective(&std::array::from_fn::<_, DIMENSION, _>(|j| {
                    point[j] + f64::from(j == k) * step
                }))
            };
            let central_difference =
                (evaluate_perturbed(STEP_SIZE) - evaluate_perturbed(-STEP_SIZE)) / (2.0 * STEP_SIZE);
            assert!(
                (derivative - central_difference).abs()
                    < 1e-6 * (1.0 + value.abs() + central_difference.abs()),
                "{source}"
            );
        }
    }
}
