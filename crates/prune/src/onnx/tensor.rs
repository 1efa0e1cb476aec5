//! Model initializers: external tensor data and dense weight tensors.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path};

use rten_onnx::onnx::{DataLocation, DataType, TensorProto};

use super::ParseResult;

/// An `f32` initializer.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: String,
    pub shape: Vec<i64>,
    pub values: Vec<f32>,
}

impl Tensor {
    pub fn from_proto(name: &str, tensor: &TensorProto) -> ParseResult<Self> {
        let (name, shape) = (name.to_owned(), tensor.dims.clone());
        if tensor.data_type != Some(DataType::FLOAT) {
            return Err(format!(
                "{name:?} holds {}, but only FLOAT can be pruned",
                format_data_type(tensor.data_type)
            ));
        }
        let values: Vec<f32> = match &tensor.raw_data {
            Some(bytes) => bytes.borrow().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
            None => tensor.float_data.clone(),
        };
        let element_count = shape.iter().try_fold(1usize, |element_count, &axis_length| {
            element_count.checked_mul(axis_length.try_into().ok()?)
        });
        if element_count != Some(values.len()) || values.is_empty() {
            return Err(format!("{name:?} has the shape {shape:?}, but holds {} numbers", values.len()));
        }
        if let Some(value) = values.iter().find(|value| !value.is_finite()) {
            return Err(format!("{name:?} holds {value}, where a finite number belongs"));
        }
        Ok(Self { name, shape, values })
    }

    /// Returns a `TensorProto` with this tensor's name and shape, containing `values`.
    pub fn encode_values(&self, values: &[f32]) -> TensorProto {
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        TensorProto {
            name: Some(self.name.clone()),
            dims: self.shape.clone(),
            data_type: Some(DataType::FLOAT),
            raw_data: Some(bytes.into()),
            ..TensorProto::default()
        }
    }
}

pub fn get_name(tensor: &TensorProto) -> &str {
    tensor.name.as_deref().unwrap_or_default()
}

pub fn format_data_type(data_type: Option<DataType>) -> String {
    data_type.as_ref().and_then(DataType::name).unwrap_or("an unknown type").to_owned()
}

pub fn is_external(tensor: &TensorProto) -> bool {
    tensor.data_location == Some(DataLocation::EXTERNAL)
}

/// Returns `tensor` with its data read from the external file, which must be inside `model_directory`.
pub fn inline_external_data(
    tensor: &TensorProto,
    model_directory: Option<&Path>,
) -> ParseResult<TensorProto> {
    let entry = |key: &str| {
        let entry = tensor.external_data.iter().find(|entry| entry.key.as_deref() == Some(key));
        entry.and_then(|entry| entry.value.as_deref())
    };
    let location = Path::new(entry("location").unwrap_or_default());
    let read_external_data = || {
        let model_directory = model_directory.ok_or(io::Error::other("open the model by its path"))?;
        if !location
            .components()
            .all(|component| matches!(component, Component::Normal(_) | Component::CurDir))
        {
            return Err(io::Error::other("it lies outside the model's directory"));
        }
        let parse_entry = |key| entry(key).map(str::parse::<u64>).transpose().map_err(io::Error::other);
        read_byte_range(
            &model_directory.join(location),
            parse_entry("offset")?.unwrap_or(0),
            parse_entry("length")?,
        )
    };
    let bytes = read_external_data()
        .map_err(|error| format!("cannot read {:?} from {location:?}: {error}", get_name(tensor)))?;
    Ok(TensorProto {
        raw_data: Some(bytes.into()),
        external_data: Vec::new(),
        data_location: None,
        ..tensor.clone()
    })
}

fn read_byte_range(path: &Path, offset: u64, length: Option<u64>) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let available_length = file.metadata()?.len().checked_sub(offset);
    let length = available_length.and_then(|available_length| {
        Some(length.unwrap_or(available_length)).filter(|&length| length <= available_length)
    });
    let mut bytes = vec![0; length.ok_or(io::Error::other("the file is truncated"))? as usize];
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}
