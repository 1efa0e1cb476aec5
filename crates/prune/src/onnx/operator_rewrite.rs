//! Rewrites or rejects the operators that the runtime evaluates differently from their ONNX schemas.
//!
//! The runtime rejects the attributes that it does not know. The cases here are those that it accepts with
//! another meaning, and common ones that it lacks. Only the copy of the graph that is evaluated is rewritten.

use rten_onnx::onnx::{DataType, GraphProto, NodeProto, TensorProto};

use super::ParseResult;
use super::node::{
    create_node, describe_node, find_attribute, get_input_name, get_integer, get_integers, get_operator,
    get_string, remove_attribute, set_integer, set_integers,
};
use super::tensor::{self, Tensor};

/// Before this opset, `Softmax` and `LogSoftmax` normalize over all axes from `axis`, whose default is 1.
const SINGLE_AXIS_SOFTMAX_OPSET: i64 = 13;

/// Rewrites the nodes of `graph` and of its subgraphs. `opset` is the version of the default domain.
pub fn rewrite_operators(graph: &mut GraphProto, opset: i64) -> ParseResult<()> {
    for mut node in std::mem::take(&mut graph.node) {
        for subgraph in node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_mut()) {
            rewrite_operators(subgraph, opset)?;
        }
        if let Some(feature) = find_unsupported_feature(&node) {
            return Err(format!("{} has {feature}, which is not supported", describe_node(&node)));
        }
        match get_operator(&node) {
            "Conv" | "ConvInteger" | "ConvTranspose" | "MaxPool" | "AveragePool" => {
                rewrite_window_attributes(&mut node, graph)?;
            }
            "Softmax" | "LogSoftmax" if opset < SINGLE_AXIS_SOFTMAX_OPSET => {
                graph.node.extend(expand_legacy_softmax(&node));
                continue;
            }
            "Scaler" => {
                expand_scaler(&node, graph);
                continue;
            }
            // The runtime's default is the last axis.
            "QuantizeLinear" if get_integer(&node, "axis").is_none() => set_integer(&mut node, "axis", 1),
            "Dropout" => node = create_node("Identity", &[get_input_name(&node, 0)], get_output_name(&node)),
            _ => {}
        }
        graph.node.push(node);
    }
    Ok(())
}

fn find_unsupported_feature(node: &NodeProto) -> Option<&'static str> {
    let casts_to = |data_type: DataType| get_integer(node, "to") == Some(data_type.0.into());
    match get_operator(node) {
        // The runtime interpolates linearly instead.
        "Resize" if get_string(node, "mode") == Some("cubic") => Some("`mode` = cubic"),
        // The runtime stores a boolean as an integer, so it truncates instead of comparing with 0.
        "Cast" if casts_to(DataType::BOOL) => Some("`to` = BOOL"),
        "ConvTranspose" if get_string(node, "auto_pad") == Some("SAME_LOWER") => {
            Some("`auto_pad` = SAME_LOWER")
        }
        _ => None,
    }
}

/// Fills in the defaults of `kernel_shape` and `strides`, and replaces `SAME_LOWER`, which the runtime treats as
/// `SAME_UPPER`, with explicit `pads`.
fn rewrite_window_attributes(node: &mut NodeProto, graph: &GraphProto) -> ParseResult<()> {
    let find_weight_shape = || {
        let name = get_input_name(node, 1);
        graph.initializer.iter().find(|weights| tensor::get_name(weights) == name)?.dims.get(2..)
    };
    let Some(kernel_shape) =
        get_integers(node, "kernel_shape").or_else(find_weight_shape).map(<[i64]>::to_vec)
    else {
        return Err(format!("{} needs the attribute `kernel_shape`", describe_node(node)));
    };
    let [strides, dilations] = ["strides", "dilations"]
        .map(|name| get_integers(node, name).map_or_else(|| vec![1; kernel_shape.len()], <[i64]>::to_vec));
    if get_string(node, "auto_pad") == Some("SAME_LOWER") {
        // With a larger stride, the padding depends on the input size, which is not known here.
        if strides.iter().any(|&stride| stride != 1) {
            return Err(format!(
                "{} has `auto_pad` = SAME_LOWER with `strides` = {strides:?}, which is not supported; export \
                 the model with explicit `pads`",
                describe_node(node)
            ));
        }
        let totals = kernel_shape
            .iter()
            .zip(&dilations)
            .map(|(size, &dilation)| size.saturating_sub(1).saturating_mul(dilation));
        let pads =
            totals.clone().map(|total| total - total / 2).chain(totals.map(|total| total / 2)).collect();
        remove_attribute(node, "auto_pad");
        set_integers(node, "pads", pads);
    }
    set_integers(node, "strides", strides);
    set_integers(node, "kernel_shape", kernel_shape);
    Ok(())
}

/// Flattens the input to a matrix, normalizes its rows, and restores the shape.
fn expand_legacy_softmax(node: &NodeProto) -> [NodeProto; 4] {
    let (input, output) = (get_input_name(node, 0), get_output_name(node));
    let [shape, matrix, rows] =
        ["shape", "matrix", "rows"].map(|suffix| format!("baresim.{output}.{suffix}"));
    let mut flatten = create_node("Flatten", &[input], &matrix);
    set_integer(&mut flatten, "axis", get_integer(node, "axis").unwrap_or(1));
    [
        create_node("Shape", &[input], &shape),
        flatten,
        create_node(get_operator(node), &[&matrix], &rows),
        create_node("Reshape", &[&rows, &shape], output),
    ]
}

/// Appends (x − `offset`) · `scale` to `graph`. scikit-learn exports a `StandardScaler` as this operator.
fn expand_scaler(node: &NodeProto, graph: &mut GraphProto) {
    let output = get_output_name(node);
    let [offset, scale, centered] =
        ["offset", "scale", "centered"].map(|suffix| format!("baresim.{output}.{suffix}"));
    let create_tensor = |name: &str, attribute_name, default: f32| -> TensorProto {
        let values =
            find_attribute(node, attribute_name).map_or(vec![default], |attribute| attribute.floats.clone());
        Tensor { name: name.into(), shape: vec![values.len() as i64], values: Vec::new() }
            .encode_values(&values)
    };
    graph.initializer.extend([create_tensor(&offset, "offset", 0.0), create_tensor(&scale, "scale", 1.0)]);
    graph.node.push(create_node("Sub", &[get_input_name(node, 0), &offset], &centered));
    graph.node.push(create_node("Mul", &[&centered, &scale], output));
}

fn get_output_name(node: &NodeProto) -> &str {
    node.output.first().map_or("", String::as_str)
}
