//! Detects whether the objective is a named divergence. That determines the distribution whose hit
//! probability yields the minimum.

use std::iter::successors;
use std::sync::Arc;

use baresim_core::{Generator, Result};

use crate::expr::{Binary, DivergenceCall, Graph, Lowering, NodeId, Op, Reduction, Unary};

/// An objective that is a positive multiple of a divergence between `q` and a constant.
#[derive(Clone, Debug)]
pub struct Divergence {
    /// The entries of the flat vector that it measures.
    pub indices: std::ops::Range<usize>,
    /// Identifies the call in the source.
    pub(super) instruction_index: usize,
    /// The reference vector, with an entry for each of `indices`.
    pub reference: Arc<Vec<f64>>,
    /// The objective equals `scale` times `form`.
    pub scale: f64,
    pub form: DivergenceForm,
}

#[derive(Clone, Debug)]
pub enum DivergenceForm {
    /// Σ p φ(q/p), where p is the reference.
    Terms(Generator),
    /// The scaled Bregman divergence from the reference, whose p is `base`.
    Bregman { generator: Generator, base: Arc<Vec<f64>> },
    /// (q − reference)ᵀ L Lᵀ (q − reference). `factor` is L in row-major order. It is lower triangular with a
    /// positive diagonal unless it is singular.
    Quadratic { factor: Arc<Vec<f64>> },
    /// `renyi`, of an order other than 1.
    Renyi { order: f64 },
    /// A distance that is not the rate function of any distribution, such as `tv`.
    Other,
}

/// Matches `objective` against the named divergences. Call it when only the objective has been built in the
/// graph.
pub(super) fn detect_divergence(lowering: &mut Lowering, objective: NodeId) -> Result<Option<Divergence>> {
    let scaled_nodes = collect_scaled_nodes(&lowering.lazy_graph.graph, objective);
    // A call is recorded after the calls in its body, so the user's outer call is the last.
    let matched_call = lowering.divergence_calls.iter().rev().find_map(|call| {
        let result = lowering.lazy_graph.built_node(call.result)?;
        scaled_nodes.iter().find(|&&(node, _)| node == result).map(|&(_, scale)| (call.clone(), scale))
    });
    let (Some((call, scale)), Some(&(unscaled_node, total_scale))) = (matched_call, scaled_nodes.last())
    else {
        return Ok(None);
    };
    let Some(reference) = lowering.evaluate_constant_point(&call.other_argument, call.indices.len())? else {
        return Ok(None);
    };
    let (scale, form) = match (call.name, match_form(&lowering.lazy_graph.graph, unscaled_node)) {
        ("bregman", _) => (scale, build_bregman_form(lowering, &call)?),
        (_, Some(form)) => (total_scale, form),
        ("renyi", None) if call.is_forward => {
            (scale, DivergenceForm::Renyi { order: evaluate_last_argument(lowering, &call)? })
        }
        _ => (scale, DivergenceForm::Other),
    };
    Ok(Some(Divergence {
        indices: call.indices,
        instruction_index: call.instruction_index,
        reference,
        scale,
        form,
    }))
}

/// Returns the constant reference vector of the first divergence built in the graph.
pub(super) fn find_first_reference(lowering: &mut Lowering, size: usize) -> Result<Option<Arc<Vec<f64>>>> {
    let lazy_graph = &lowering.lazy_graph;
    let constant_calls = lowering.divergence_calls.iter().filter(|call| {
        call.indices.len() == size && !lazy_graph.depends_on_variable(call.other_argument.lazy_node)
    });
    let first_call = constant_calls
        .filter_map(|call| Some((lazy_graph.built_node(call.result)?, call)))
        .min_by_key(|&(node, _)| node);
    first_call
        .map(|(_, call)| call.other_argument.clone())
        .map_or(Ok(None), |reference| lowering.evaluate_constant_point(&reference, size))
}

/// Returns the nodes of which `objective` is a positive multiple, outermost first, each with its scale
/// factor.
fn collect_scaled_nodes(graph: &Graph, objective: NodeId) -> Vec<(NodeId, f64)> {
    let get_constant = |node| graph.constant_values(node).map(|values| values[0]);
    let strip_factor = |&(node, scale): &(NodeId, f64)| match *graph.op(node) {
        Op::Binary(Binary::Multiply, a, b) => [(a, b), (b, a)]
            .into_iter()
            .find_map(|(inner, multiplier)| Some((inner, scale * get_constant(multiplier)?))),
        Op::Binary(Binary::Divide, a, b) => Some((a, scale / get_constant(b)?)),
        _ => None,
    };
    successors(Some((objective, 1.0)), strip_factor)
        .filter(|(_, scale)| *scale > 0.0 && scale.is_finite())
        .collect()
}

/// Matches the form against the graph, so that each generator and factor is defined only in the prelude.
fn match_form(graph: &Graph, unscaled_node: NodeId) -> Option<DivergenceForm> {
    let terms =
        if let Op::Reduce(Reduction::Sum, terms) = *graph.op(unscaled_node) { terms } else { unscaled_node };
    match *graph.op(terms) {
        Op::Binary(Binary::DivergenceTerm(generator), q, _)
            if matches!(graph.op(q), Op::Variable | Op::Gather(..)) =>
        {
            Some(DivergenceForm::Terms(generator))
        }
        Op::Unary(Unary::Power(2.0), product) => {
            let Op::MatMul { right, .. } = *graph.op(product) else { return None };
            let Op::Constant(factor) = graph.op(right) else { return None };
            Some(DivergenceForm::Quadratic { factor: factor.clone() })
        }
        _ => None,
    }
}

fn build_bregman_form(lowering: &mut Lowering, call: &DivergenceCall) -> Result<DivergenceForm> {
    Ok(match lowering.evaluate_constant_point(&call.extra_arguments[0], call.indices.len())? {
        Some(base) if call.is_forward => DivergenceForm::Bregman {
            generator: Generator::Power(evaluate_last_argument(lowering, call)?),
            base,
        },
        _ => DivergenceForm::Other,
    })
}

/// Evaluates the last argument of `call`, which must be a constant scalar.
fn evaluate_last_argument(lowering: &mut Lowering, call: &DivergenceCall) -> Result<f64> {
    Ok(lowering
        .lazy_graph
        .evaluate_constant(call.extra_arguments[call.extra_arguments.len() - 1].lazy_node)?[0])
}

#[cfg(test)]
mod tests {
    use crate::problem::{Domain, Problem};

    fn describe_divergence(objective: &str) -> Option<String> {
        let builder = Problem::minimize(objective).over(Domain::Positives).size(2).data("p", [1.0, 3.0]);
        let divergence = builder.build().unwrap().divergence?;
        Some(format!("{} {:?} from {:?}", divergence.scale, divergence.form, divergence.reference))
    }

    #[test]
    fn detects_positive_multiples_of_single_divergence() {
        for (objective, expected) in [
            ("pearson(q, p)", "2 Terms(Power(2.0)) from [1.0, 3.0]"),
            ("6 * js(q, 2) / 2", "1.5 Terms(GeneralizedKl(1.0)) from [2.0, 2.0]"),
            ("kl(p, q)", "1 Terms(Power(0.0)) from [1.0, 3.0]"),
            ("renyi(q, p, 1)", "1 Terms(Power(1.0)) from [1.0, 3.0]"),
            ("renyi(q, p, 0.5)", "1 Renyi { order: 0.5 } from [1.0, 3.0]"),
            ("bregman(q, p, 2, 0)", "1 Bregman { generator: Power(0.0), base: [2.0, 2.0] } from [1.0, 3.0]"),
            (
                "mahalanobis(q, p, [[4, 0], [0, 1]])",
                "1 Quadratic { factor: [2.0, 0.0, 0.0, 1.0] } from [1.0, 3.0]",
            ),
            ("tv(q, p)", "1 Other from [1.0, 3.0]"),
        ] {
            assert_eq!(describe_divergence(objective).as_deref(), Some(expected), "{objective}");
        }
        for objective in ["-kl(q, p)", "kl(q, p) + q[0]", "kl(2 * q, p)", "kl(q, q[0])"] {
            assert_eq!(describe_divergence(objective), None, "{objective}");
        }
    }
}
