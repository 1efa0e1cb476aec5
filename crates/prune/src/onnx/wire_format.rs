//! Edits an ONNX file in the protobuf wire format.
//!
//! The parser retains only the fields needed for inference, so re-encoding its result would lose names, doc
//! strings and functions. This module copies every field verbatim, except the replaced tensors.

use std::collections::HashMap;

use rten_onnx::onnx::{NodeProto, TensorProto};
use rten_onnx::protobuf::{
    DecodeMessage, EncodeMessage, FieldValue, Fields, MessageWriter, ReadValue, ValueReader, ValueWriter,
};

use super::node::get_operator;

/// The field numbers in `onnx.proto` of `ModelProto.graph`, `GraphProto.initializer`, `GraphProto.node`,
/// `NodeProto.attribute` and `AttributeProto.t`.
const GRAPH_FIELD_NUMBER: u64 = 7;
const INITIALIZER_FIELD_NUMBER: u64 = 5;
const NODE_FIELD_NUMBER: u64 = 1;
const ATTRIBUTE_FIELD_NUMBER: u64 = 5;
const TENSOR_FIELD_NUMBER: u64 = 5;

/// Whether every field ends within `message`. The parser allocates the declared length of a field without
/// checking it.
pub fn has_valid_field_lengths(message: &[u8]) -> bool {
    split_fields(message).is_some()
}

/// Returns `model` with `tensors` replacing the initializers and `Constant` outputs of the same names.
pub fn replace_initializers(model: &[u8], tensors: &HashMap<&str, TensorProto>) -> Option<Vec<u8>> {
    let replace_tensor = |original_bytes: &[u8]| {
        let name = TensorProto::decode(ValueReader::from_buf(original_bytes)).ok()?.name.unwrap_or_default();
        let Some(tensor) = tensors.get(name.as_str()) else { return Some(original_bytes.to_vec()) };
        encode_tensor(tensor)
    };
    let replace_constant = |original_bytes: &[u8]| {
        let node = NodeProto::decode(ValueReader::from_buf(original_bytes)).ok()?;
        let output_name = node.output.first().filter(|_| get_operator(&node) == "Constant");
        let Some(tensor) = output_name.and_then(|name| tensors.get(name.as_str())) else {
            return Some(original_bytes.to_vec());
        };
        transform_fields(original_bytes, ATTRIBUTE_FIELD_NUMBER, |attribute| {
            transform_fields(attribute, TENSOR_FIELD_NUMBER, |_| encode_tensor(tensor))
        })
    };
    transform_fields(model, GRAPH_FIELD_NUMBER, |graph| {
        let graph = transform_fields(graph, INITIALIZER_FIELD_NUMBER, replace_tensor)?;
        transform_fields(&graph, NODE_FIELD_NUMBER, replace_constant)
    })
}

fn encode_tensor(tensor: &TensorProto) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    tensor.encode(ValueWriter::new(&mut bytes)).ok().map(|()| bytes)
}

/// Returns `message` with `transform` applied to the payload of each field numbered `field_number`.
fn transform_fields(
    message: &[u8],
    field_number: u64,
    transform: impl Fn(&[u8]) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let mut output = Vec::with_capacity(message.len());
    for field in split_fields(message)? {
        if field.number == field_number {
            let mut writer = ValueWriter::new(&mut output);
            MessageWriter::new(&mut writer, None)
                .write_bytes(field_number, &transform(field.payload)?)
                .ok()?;
        } else {
            output.extend(field.encoded);
        }
    }
    Some(output)
}

struct Field<'a> {
    number: u64,
    encoded: &'a [u8],
    /// The bytes after the length prefix of a length-delimited field.
    payload: &'a [u8],
}

fn split_fields(mut message: &[u8]) -> Option<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let (number, length, rest) = parse_field_header(message)?;
        let (payload, rest) = rest.split_at_checked(length)?;
        fields.push(Field { number, encoded: &message[..message.len() - rest.len()], payload });
        message = rest;
    }
    Some(fields)
}

/// Returns the first field's number, its payload length, and the rest of `message` from the start of that
/// payload.
fn parse_field_header(message: &[u8]) -> Option<(u64, usize, &[u8])> {
    let mut reader = ValueReader::from_buf(message);
    let (number, value) = {
        let mut fields = Fields::new(&mut reader, None);
        let field = fields.next().ok()??;
        (field.number(), field.value())
    };
    let length = if let FieldValue::Len(length) = value { usize::try_from(length).ok()? } else { 0 };
    Some((number, length, message.get(reader.position() as usize..)?))
}
