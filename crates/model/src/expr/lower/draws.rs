//! Lowers calls of the distributions of `[random]` in a formula, where their parameters need not be constant.

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

use super::{Lowering, Value};
use crate::expr::distribution_family::Family;
use crate::expr::shape::Shape;

/// The quantile functions that are tabulated, and so cannot be graph nodes if their parameters vary.
#[derive(Clone, Copy, Debug)]
pub(crate) enum QuantileKind {
    Poisson,
    LogGamma,
    LogitBeta,
}

/// The inputs that a formula reserves for its distribution calls, in reverse order of use.
#[derive(Default)]
pub(crate) struct DrawInputs {
    /// One standard normal score for each call.
    pub(crate) scores: Vec<Value>,
    /// The inputs that receive the results of `deferred_quantiles`.
    pub(crate) quantile_slots: Vec<Value>,
    /// Each quantile that the formula's evaluator must compute, with its score and parameters.
    pub(crate) deferred_quantiles: Vec<(QuantileKind, Vec<Value>)>,
}

impl Lowering {
    /// Lowers one independent draw from `family`, whose name is `name`.
    pub(super) fn lower_draw(
        &mut self,
        name: &str,
        (function, parameters): Family,
        arguments: &[Value],
    ) -> Result<Value> {
        let is_valid =
            arguments.len() == parameters.len() && arguments.iter().all(|value| value.shape == Shape::Scalar);
        let Some(score) = self.draw_inputs.scores.pop().filter(|_| is_valid) else {
            let names = Vec::from_iter(parameters.iter().map(|&(name, _)| name)).join(", ");
            return Err(DiagnosticKind::Shape
                .with_message(format!("write `{name}({names})`, with one number for each parameter")));
        };
        self.call_function(function, &[&[score], arguments].concat())
    }

    /// If `name` is a tabulated quantile function in a formula, returns the input that will hold its result.
    pub(super) fn defer_quantile(&mut self, name: &str, arguments: &[Value]) -> Option<Value> {
        let kind = match name {
            "_poisson" => QuantileKind::Poisson,
            "_log_gamma_quantile" => QuantileKind::LogGamma,
            "_logit_beta_quantile" => QuantileKind::LogitBeta,
            _ => return None,
        };
        let slot = self.draw_inputs.quantile_slots.pop()?;
        self.draw_inputs.deferred_quantiles.push((kind, arguments.to_vec()));
        Some(slot)
    }
}
