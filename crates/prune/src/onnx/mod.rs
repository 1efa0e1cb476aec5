//! ONNX models: a frozen feature extractor followed by dense layers.

mod dense;
mod feature_extractor;
mod graph_index;
mod layer_extraction;
mod logits;
mod node;
mod operator_rewrite;
mod tensor;
mod wire_format;

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use baresim_core::Result;
use baresim_engine::ExecutionContext;
use dense::DenseLayer;
use feature_extractor::FeatureExtractor;
use rten_onnx::onnx::ModelProto;

use super::network::Network;
use super::tile::Row;
use super::{create_input_error, read_file};

/// A result whose error message has no source name. [`Model`] prepends the file name.
type ParseResult<T> = std::result::Result<T, String>;

const INVALID_MODEL_MESSAGE: &str = "this is not an ONNX model, or it is damaged";

/// A trained classifier: an arbitrary feature extractor, followed by dense layers with `Relu` between them.
pub struct Model {
    /// The model's name in error messages.
    name: String,
    /// The encoded file, with external tensors inlined.
    bytes: Vec<u8>,
    layers: Vec<DenseLayer>,
    feature_extractor: FeatureExtractor,
}

impl Model {
    /// Reads the ONNX file at `path`, and any external data files that it references in its directory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with_logits(path, None)
    }

    /// Reads a model as [`open`](Self::open) does. `output_name` names the output that holds the class scores,
    /// which is required only if several outputs end in different dense layers.
    pub fn open_with_logits(path: impl AsRef<Path>, output_name: Option<&str>) -> Result<Self> {
        let (path, name) = (path.as_ref(), path.as_ref().display().to_string());
        Self::parse_bytes(&name, read_file(path)?, path.parent(), output_name)
            .map_err(|cause| create_input_error(name, cause))
    }

    /// Parses an encoded ONNX model that has no external tensors.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        let name = "the model";
        Self::parse_bytes(name, bytes.into(), None, None).map_err(|cause| create_input_error(name, cause))
    }

    /// The number of weights in the dense layers, zeros included. Biases are not counted.
    pub fn weight_count(&self) -> usize {
        self.layers.iter().map(|layer| layer.input_count * layer.output_count).sum()
    }

    /// The number of classes: one for each output, or two if the only output is the log-odds of class 1.
    pub fn class_count(&self) -> usize {
        self.layers.last().map_or(0, |layer| layer.output_count.max(2))
    }

    /// Whether the only output is the log-odds of class 1.
    pub(super) fn has_single_logit(&self) -> bool {
        self.layers.last().is_some_and(|layer| layer.output_count == 1)
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    fn parse_bytes(
        name: &str,
        bytes: Vec<u8>,
        model_directory: Option<&Path>,
        output_name: Option<&str>,
    ) -> ParseResult<Self> {
        let bytes = inline_external_tensors(bytes, model_directory)?;
        let model = decode_model(&bytes)?;
        let (layers, features_name) = layer_extraction::find_dense_layers(
            model.graph.as_ref().ok_or(INVALID_MODEL_MESSAGE)?,
            output_name,
        )?;
        let features_name = features_name.to_owned();
        let feature_extractor = FeatureExtractor::new(model, &features_name, layers[0].input_count)?;
        Ok(Self { name: name.to_owned(), bytes, layers, feature_extractor })
    }

    pub(super) fn to_network(&self) -> Network {
        let network = Network { layers: self.layers.iter().map(DenseLayer::to_units).collect() };
        if self.has_single_logit() { network.with_reference_logit() } else { network }
    }

    /// The number of inputs of the first dense layer per record.
    pub(super) fn feature_count(&self) -> usize {
        self.feature_extractor.feature_count
    }

    /// Runs the feature extractor on `records`, each of shape `record_shape`. Returns early if `run` is given
    /// and stops.
    pub(super) fn extract_features(
        &self,
        records: &[f32],
        record_shape: &[usize],
        run: Option<&ExecutionContext>,
    ) -> Result<Vec<Vec<Row>>> {
        let tiles = self
            .feature_extractor
            .resolve_batch_shape(record_shape)
            .and_then(|batch_shape| self.feature_extractor.extract_tiles(records, &batch_shape, run));
        tiles.map_err(|cause| create_input_error(&self.name, cause))
    }

    /// Encodes the model with its dense layers replaced by `network`.
    pub(super) fn encode_network(&self, network: &Network) -> Result<Vec<u8>> {
        let mut tensors = HashMap::new();
        for (index, (layer, units)) in self.layers.iter().zip(&network.layers).enumerate() {
            // The reference logit of a single output is the constant 0, and is not stored.
            let units = &units[units.len().saturating_sub(layer.output_count)..];
            tensors.extend(layer.encode_units(units, network.layers[..index].last().map(Vec::as_slice)));
        }
        wire_format::replace_initializers(&self.bytes, &tensors)
            .ok_or_else(|| create_input_error(&self.name, INVALID_MODEL_MESSAGE))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Model")
            .field("name", &self.name)
            .field("weights", &self.weight_count())
            .finish()
    }
}

fn decode_model(bytes: &[u8]) -> ParseResult<ModelProto> {
    let model = wire_format::has_valid_field_lengths(bytes).then(|| ModelProto::parse_buf(bytes).ok());
    Ok(model.flatten().ok_or(INVALID_MODEL_MESSAGE)?)
}

/// Inlines the external tensors, so that the pruned model is a single relocatable file.
fn inline_external_tensors(bytes: Vec<u8>, model_directory: Option<&Path>) -> ParseResult<Vec<u8>> {
    let graph = decode_model(&bytes)?.graph.ok_or(INVALID_MODEL_MESSAGE)?;
    let mut tensors = HashMap::new();
    for external_tensor in graph.initializer.iter().filter(|initializer| tensor::is_external(initializer)) {
        tensors.insert(
            tensor::get_name(external_tensor),
            tensor::inline_external_data(external_tensor, model_directory)?,
        );
    }
    Ok(wire_format::replace_initializers(&bytes, &tensors).ok_or(INVALID_MODEL_MESSAGE)?)
}
