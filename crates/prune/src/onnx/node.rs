//! Accessors and constructors for the nodes of a graph.

use rten_onnx::onnx::{AttributeProto, AttributeType, NodeProto};

pub fn get_operator(node: &NodeProto) -> &str {
    node.op_type.as_deref().unwrap_or_default()
}

/// Returns the name of input `input_index`, or an empty string if it is omitted.
pub fn get_input_name(node: &NodeProto, input_index: usize) -> &str {
    node.input.get(input_index).map_or("", String::as_str)
}

pub fn find_attribute<'a>(node: &'a NodeProto, name: &str) -> Option<&'a AttributeProto> {
    node.attribute.iter().find(|attribute| attribute.name.as_deref() == Some(name))
}

pub fn get_integer(node: &NodeProto, name: &str) -> Option<i64> {
    find_attribute(node, name)?.i
}

pub fn get_integers<'a>(node: &'a NodeProto, name: &str) -> Option<&'a [i64]> {
    find_attribute(node, name).map(|attribute| &attribute.ints[..])
}

pub fn get_string<'a>(node: &'a NodeProto, name: &str) -> Option<&'a str> {
    find_attribute(node, name)?.s.as_deref()
}

pub fn remove_attribute(node: &mut NodeProto, name: &str) {
    node.attribute.retain(|attribute| attribute.name.as_deref() != Some(name));
}

pub fn set_integer(node: &mut NodeProto, name: &str, value: i64) {
    set_attribute(node, name, AttributeType::INT).i = Some(value);
}

pub fn set_integers(node: &mut NodeProto, name: &str, values: Vec<i64>) {
    set_attribute(node, name, AttributeType::INTS).ints = values;
}

fn set_attribute<'a>(
    node: &'a mut NodeProto,
    name: &str,
    value_type: AttributeType,
) -> &'a mut AttributeProto {
    remove_attribute(node, name);
    node.attribute.push_mut(AttributeProto {
        name: Some(name.into()),
        r#type: Some(value_type),
        ..AttributeProto::default()
    })
}

pub fn create_node(operator: &str, inputs: &[&str], output: &str) -> NodeProto {
    let input = inputs.iter().map(ToString::to_string).collect();
    NodeProto { op_type: Some(operator.into()), input, output: vec![output.into()], ..NodeProto::default() }
}

pub fn describe_node(node: &NodeProto) -> String {
    let name = node.name.iter().chain(&node.output).find(|name| !name.is_empty());
    format!("the {} node {:?}", get_operator(node).escape_debug(), name.map_or("", String::as_str))
}
