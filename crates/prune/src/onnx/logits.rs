//! Selects the value that holds a graph's logits, among those that its outputs derive from.

use std::collections::HashSet;
use std::iter::successors;

use rten_onnx::onnx::GraphProto;

use super::ParseResult;
use super::graph_index::GraphIndex;
use super::node::{get_input_name, get_integer, get_operator};

/// Returns the logits behind the output `output_name`. If it is `None`, they are those of the one output that
/// ends in a dense layer and feeds no other.
pub fn find_logits<'a>(
    graph: &'a GraphProto,
    graph_index: &GraphIndex<'a>,
    output_name: Option<&str>,
) -> ParseResult<&'a str> {
    let output_names: Vec<&str> =
        graph.output.iter().map(|output| output.name.as_deref().unwrap_or_default()).collect();
    let trace_logits = |name: &'a str| {
        let sources: Vec<&str> =
            successors(Some(name), |name| find_score_source(graph_index, name)).collect();
        // Only a class index may be reshaped or cast, since that would reorder or truncate scores.
        let is_label = |name: &&&str| {
            graph_index.find_producer(name, &["Reshape", "Cast", "ArrayFeatureExtractor"]).is_some()
        };
        let argmax_index =
            sources.iter().position(|name| graph_index.find_producer(name, &["ArgMax"]).is_some());
        *sources[argmax_index.unwrap_or(0)..].iter().find(is_label).unwrap_or(&sources[sources.len() - 1])
    };
    if let Some(output_name) = output_name {
        let name = output_names.iter().find(|&&name| name == output_name);
        return name
            .map(|name| trace_logits(name))
            .ok_or_else(|| format!("it has no output {output_name:?}; its outputs are {output_names:?}"));
    }
    let hidden_values = collect_dense_dependencies(graph);
    let mut candidates: Vec<(&str, &str)> =
        output_names.iter().map(|&name| (name, trace_logits(name))).collect();
    candidates.retain(|(_, logits)| !hidden_values.contains(logits));
    let &(_, first_logits) = candidates.first().ok_or("the graph has no final output")?;
    candidates.retain(|(_, logits)| graph_index.find_producing_layer(logits).is_some());
    match candidates[..] {
        [] => Ok(first_logits),
        [(_, logits), ..] if candidates.iter().all(|&(_, other)| other == logits) => Ok(logits),
        _ => Err(format!(
            "the outputs {:?} end in different dense layers; name the one with the class scores by `--logits`",
            Vec::from_iter(candidates.iter().map(|&(name, _)| name))
        )),
    }
}

/// Returns the value from which `value_name` is computed, if that preserves the predicted class.
fn find_score_source<'a>(graph_index: &GraphIndex<'a>, value_name: &str) -> Option<&'a str> {
    let node = graph_index.get_producer(value_name)?;
    let is_class_axis = |default| matches!(get_integer(node, "axis").unwrap_or(default), 1 | -1);
    let (first_input, second_input) = (get_input_name(node, 0), get_input_name(node, 1));
    match get_operator(node) {
        "Identity" | "Dropout" | "Sigmoid" | "ZipMap" | "Reshape" | "Cast" => Some(first_input),
        "Softmax" | "LogSoftmax" if is_class_axis(1) => Some(first_input),
        "ArgMax" if is_class_axis(0) => Some(first_input),
        "ArrayFeatureExtractor" => Some(second_input),
        // scikit-learn exports a binary classifier's probability p as [1 − p, p].
        "Concat" if node.input.len() == 2 => graph_index
            .find_producer(first_input, &["Sub"])
            .filter(|complement| get_input_name(complement, 1) == second_input)
            .map(|_| second_input),
        _ => None,
    }
}

/// The values on which the input of some dense layer depends.
fn collect_dense_dependencies(graph: &GraphProto) -> HashSet<&str> {
    let mut dependencies = HashSet::new();
    for node in graph.node.iter().rev() {
        if matches!(get_operator(node), "Gemm" | "MatMul")
            || node.output.iter().any(|name| dependencies.contains(name.as_str()))
        {
            dependencies.extend(node.input.iter().map(String::as_str));
        }
    }
    dependencies
}
