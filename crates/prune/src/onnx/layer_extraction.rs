//! Extracts the trailing dense layers of a graph by traversing it backwards from its output.

use std::iter::successors;

use rten_onnx::onnx::GraphProto;

use super::ParseResult;
use super::dense::{DenseLayer, ScaledTensor};
use super::graph_index::{GraphIndex, LayerNodes};
use super::logits::find_logits;
use super::node::{describe_node, find_attribute, get_input_name, get_integers, get_operator};
use super::tensor::Tensor;

/// Operators that are the identity at inference time.
const IDENTITY_OPERATORS: &[&str] = &["Identity", "Dropout"];
const EXPECTED_STRUCTURE: &str = "dense layers (Gemm, or MatMul and Add) with Relu between them";

/// Returns the dense layers in forward order, and the name of the first layer's input value.
pub fn find_dense_layers<'a>(
    graph: &'a GraphProto,
    output_name: Option<&str>,
) -> ParseResult<(Vec<DenseLayer>, &'a str)> {
    let graph_index = GraphIndex::new(graph);
    let mut value_name = find_logits(graph, &graph_index, output_name)?;
    let mut nodes = graph_index
        .find_producing_layer(value_name)
        .ok_or_else(|| graph_index.format_unsupported_error(value_name, "at the end"))?;
    let mut layers = Vec::new();
    loop {
        layers.push(graph_index.decode_dense_layer(nodes)?);
        value_name = get_input_name(nodes.matmul, 0);
        match graph_index.find_preceding_hidden_layer(value_name)? {
            Some(previous_nodes) => nodes = previous_nodes,
            None => break,
        }
    }
    graph_index.check_no_earlier_layer(value_name)?;
    layers.reverse();
    if let Some([first, second]) =
        layers.array_windows().find(|[first, second]| first.output_count != second.input_count)
    {
        let (names, sizes) = ((first.name(), second.name()), (first.output_count, second.input_count));
        return Err(format!(
            "{:?} has {} outputs, but {:?} has {} inputs",
            names.0, sizes.0, names.1, sizes.1
        ));
    }
    Ok((layers, value_name))
}

impl<'a> GraphIndex<'a> {
    /// Returns the dense layer that produces `value_name` through a ReLU, if any.
    fn find_preceding_hidden_layer(&self, value_name: &'a str) -> ParseResult<Option<LayerNodes<'a>>> {
        let Some(relu) = self.find_producer(self.skip_operators(value_name, IDENTITY_OPERATORS), &["Relu"])
        else {
            return Ok(None);
        };
        let Some(nodes) =
            self.find_producing_layer(self.skip_operators(get_input_name(relu, 0), IDENTITY_OPERATORS))
        else {
            return Ok(None);
        };
        let matmul_outputs = nodes.matmul.output.iter().map(String::as_str);
        let mut hidden_values = self
            .trace_sources(value_name, IDENTITY_OPERATORS)
            .chain(self.trace_sources(get_input_name(relu, 0), IDENTITY_OPERATORS))
            .chain(matmul_outputs);
        hidden_values.try_for_each(|value_name| self.check_single_consumer(value_name))?;
        Ok(Some(nodes))
    }

    /// Returns an error if an unbranched path leads from a dense layer to `value_name`, since leaving that
    /// layer unpruned would make the result misleading.
    fn check_no_earlier_layer(&self, value_name: &'a str) -> ParseResult<()> {
        let is_variable = |name: &&String| {
            !(name.is_empty()
                || self.initializers.contains_key(name.as_str())
                || self.find_producer(name, &["Constant"]).is_some())
        };
        let find_source = |value_name: &&'a str| {
            let node =
                self.get_producer(value_name).filter(|node| !get_operator(node).starts_with("Conv"))?;
            let variables: Vec<&String> = node.input.iter().filter(is_variable).collect();
            (variables.len() == 1).then(|| variables[0].as_str())
        };
        if !successors(Some(value_name), find_source)
            .any(|value_name| self.find_producing_layer(value_name).is_some())
        {
            return Ok(());
        }
        let unsupported_value = self.skip_operators(value_name, &[IDENTITY_OPERATORS, &["Relu"]].concat());
        Err(match self.find_producing_layer(unsupported_value) {
            Some(nodes) => {
                format!(
                    "no single Relu follows {}; pruning needs {EXPECTED_STRUCTURE}",
                    describe_node(nodes.matmul)
                )
            }
            None => self.format_unsupported_error(unsupported_value, "between dense layers"),
        })
    }

    fn check_single_consumer(&self, value_name: &str) -> ParseResult<()> {
        match self.consumer_counts.get(value_name) {
            Some(2..) => {
                Err(format!("more than one node reads {value_name:?}, so pruning would change others too"))
            }
            _ => Ok(()),
        }
    }

    fn format_unsupported_error(&self, value_name: &str, location: &str) -> String {
        match self.get_producer(value_name) {
            Some(node) => {
                format!(
                    "{} is not supported {location}; the model must end in {EXPECTED_STRUCTURE}",
                    describe_node(node)
                )
            }
            None => format!("no node gives {value_name:?}; the model must end in {EXPECTED_STRUCTURE}"),
        }
    }

    /// Decodes the constant `name` through any `Identity` and `Transpose` nodes, and returns whether they
    /// transpose it.
    fn decode_constant(&self, name: &'a str, layer: LayerNodes) -> ParseResult<(Tensor, bool)> {
        let (mut source_name, mut is_transposed) = (name, false);
        for value_name in self.trace_sources(name, &["Identity", "Transpose"]) {
            self.check_single_consumer(value_name)?;
            let transpose = self.find_producer(value_name, &["Transpose"]);
            is_transposed ^=
                transpose.is_some_and(|node| get_integers(node, "perm").is_none_or(|axes| !axes.is_sorted()));
            source_name = value_name;
        }
        let tensor = self.initializers.get(source_name).ok_or_else(|| {
            format!(
                "{name:?}, in the layer of {}, is not an initializer or a constant",
                describe_node(layer.matmul)
            )
        })?;
        Ok((Tensor::from_proto(source_name, tensor)?, is_transposed))
    }

    fn decode_dense_layer(&self, layer: LayerNodes<'a>) -> ParseResult<DenseLayer> {
        let LayerNodes { matmul, bias_name } = layer;
        let is_set =
            |name| find_attribute(matmul, name).and_then(|flag| flag.i).is_some_and(|flag| flag != 0);
        let factor = |name| find_attribute(matmul, name).and_then(|factor| factor.f).unwrap_or(1.0);
        if is_set("transA") {
            return Err(format!(
                "{} transposes its records (transA), which is not supported",
                describe_node(matmul)
            ));
        }
        let decode_bias = |name, factor| {
            self.decode_constant(name, layer).map(|(tensor, _)| ScaledTensor { tensor, factor })
        };
        let bias = match (bias_name, get_input_name(matmul, 2)) {
            (Some(name), _) => Some(decode_bias(name, 1.0)?),
            (None, "") => None,
            (None, name) => Some(decode_bias(name, factor("beta"))?),
        };
        let (tensor, is_transposed) = self.decode_constant(get_input_name(matmul, 1), layer)?;
        DenseLayer::new(
            ScaledTensor { tensor, factor: factor("alpha") },
            is_transposed != is_set("transB"),
            bias,
        )
    }
}
