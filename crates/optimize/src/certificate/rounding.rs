//! Running error analysis of a model's objective (Wilkinson, 1963).

use baresim_model::model::{AffineExpr, Atom, Model};

/// An estimate of the rounding error of `model.objective` at `point`, including that of `point` itself.
pub fn estimate_objective_error(model: &Model, point: &[f64]) -> f64 {
    let values = model.evaluate_variables(point);
    let mut errors = vec![0.0; model.variable_count()];
    let propagate = |errors: &[f64], expr: AffineExpr| {
        let view = model.view(expr);
        view.terms().map(|(index, coefficient)| coefficient.abs() * errors[index]).sum::<f64>()
            + f64::EPSILON * view.compute_magnitude(&values)
    };
    for atom in &model.atoms {
        let error = match *atom {
            // A difference of values also covers a stationary point, where the derivative is 0.
            Atom::Univariate(function, argument) => {
                let (x, argument_error) =
                    (model.view(argument).evaluate(&values), propagate(&errors, argument));
                let value = function.evaluate(x);
                let changes =
                    [x - argument_error, x + argument_error].map(|x| (function.evaluate(x) - value).abs());
                changes.into_iter().filter(|change| change.is_finite()).fold(0.0, f64::max)
            }
            _ => atom
                .compute_partials(&model.arena, &values)
                .map(|(argument, partial)| partial.abs() * propagate(&errors, argument))
                .filter(|error| error.is_finite())
                .sum(),
        };
        errors.push(error);
    }
    Some(propagate(&errors, model.objective)).filter(|error| error.is_finite()).unwrap_or(0.0)
}
