//! An index of a graph's values, for traversal from its outputs.

use std::collections::HashMap;
use std::iter::successors;

use rten_onnx::onnx::{GraphProto, NodeProto, TensorProto};

use super::node::{find_attribute, get_input_name, get_operator};
use super::tensor;

/// The nodes of one dense layer.
#[derive(Clone, Copy)]
pub struct LayerNodes<'a> {
    pub matmul: &'a NodeProto,
    /// The name of the bias operand of a separate `Add` node.
    pub bias_name: Option<&'a str>,
}

/// A graph's values, indexed by name.
pub struct GraphIndex<'a> {
    producers: HashMap<&'a str, &'a NodeProto>,
    /// The initializers, and the tensors of `Constant` nodes.
    pub initializers: HashMap<&'a str, &'a TensorProto>,
    pub consumer_counts: HashMap<&'a str, usize>,
}

impl<'a> GraphIndex<'a> {
    pub fn new(graph: &'a GraphProto) -> Self {
        let (mut producers, mut consumer_counts) = (HashMap::new(), HashMap::new());
        for node in &graph.node {
            node.input.iter().for_each(|name| *consumer_counts.entry(name.as_str()).or_default() += 1);
            // ONNX nodes are topologically sorted. Ignoring outputs that were already consumed guarantees
            // that every traversal terminates.
            let outputs = node.output.iter().filter(|name| !consumer_counts.contains_key(name.as_str()));
            producers.extend(outputs.map(|name| (name.as_str(), node)));
        }
        let constants =
            graph.node.iter().filter(|node| get_operator(node) == "Constant").filter_map(|node| {
                Some((node.output.first()?.as_str(), find_attribute(node, "value")?.t.as_ref()?))
            });
        let initializers = graph
            .initializer
            .iter()
            .map(|initializer| (tensor::get_name(initializer), initializer))
            .chain(constants)
            .collect();
        Self { producers, initializers, consumer_counts }
    }

    pub fn get_producer(&self, value_name: &str) -> Option<&'a NodeProto> {
        self.producers.get(value_name).copied()
    }

    pub fn find_producer(&self, value_name: &str, operators: &[&str]) -> Option<&'a NodeProto> {
        self.get_producer(value_name).filter(|node| operators.contains(&get_operator(node)))
    }

    /// Iterates over `value_name` and its successive sources through any of `operators`.
    pub fn trace_sources(&self, value_name: &'a str, operators: &[&str]) -> impl Iterator<Item = &'a str> {
        successors(Some(value_name), |value_name| {
            self.find_producer(value_name, operators).map(|node| get_input_name(node, 0))
        })
    }

    pub fn skip_operators(&self, value_name: &'a str, operators: &[&str]) -> &'a str {
        self.trace_sources(value_name, operators).last().unwrap_or(value_name)
    }

    pub fn find_producing_layer(&self, value_name: &str) -> Option<LayerNodes<'a>> {
        let matmul = |value_name| self.find_producer(value_name, &["Gemm", "MatMul"]);
        let Some(add_node) = self.find_producer(value_name, &["Add"]) else {
            return matmul(value_name).map(|matmul| LayerNodes { matmul, bias_name: None });
        };
        [(0, 1), (1, 0)].into_iter().find_map(|(matmul_index, bias_index)| {
            let matmul = matmul(get_input_name(add_node, matmul_index))
                .filter(|matmul| get_input_name(matmul, 2).is_empty())?;
            Some(LayerNodes { matmul, bias_name: Some(get_input_name(add_node, bias_index)) })
        })
    }
}
