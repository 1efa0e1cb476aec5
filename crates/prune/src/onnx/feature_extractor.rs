//! The frozen subgraph before a model's dense layers, which is evaluated once per record.

use std::collections::HashSet;
use std::sync::Arc;

use baresim_engine::ExecutionContext;
use rayon::prelude::*;
use rten::{RunOptions, ThreadPool, ValueView};
use rten_onnx::onnx::{DataType, GraphProto, ModelProto, ValueInfoProto};

use super::ParseResult;
use super::node::{create_node, set_integer};
use super::operator_rewrite::rewrite_operators;
use super::tensor::{self, format_data_type};
use crate::tile::{LANE_COUNT, Row};

/// Batch size when the model's batch axis is dynamic: small enough for a batch to stay in cache.
const DEFAULT_BATCH_SIZE: usize = 8;
/// The name of the feature extractor's output, which holds the features of a batch in one row.
const OUTPUT_NAME: &str = "baresim.features";

pub struct FeatureExtractor {
    model: rten::Model,
    /// The input shape, batch axis first. `None` is a dynamic axis.
    input_shape: Vec<Option<usize>>,
    /// The number of inputs of the first dense layer.
    pub feature_count: usize,
}

impl FeatureExtractor {
    /// Loads the subgraph of `model` that produces `value_name`.
    pub fn new(mut model: ModelProto, value_name: &str, feature_count: usize) -> ParseResult<Self> {
        let default_opset = model
            .opset_import
            .iter()
            .find(|opset| matches!(opset.domain.as_deref(), None | Some("" | "ai.onnx")));
        let opset = default_opset.and_then(|opset| opset.version).unwrap_or(i64::MAX);
        let graph = model.graph.get_or_insert_default();
        extract_subgraph(graph, value_name);
        rewrite_operators(graph, opset)?;
        let [input] = &graph.input[..] else {
            return Err(format!("the dense layers depend on {} inputs, and not on one", graph.input.len()));
        };
        let input_shape = parse_input_shape(input)?;
        let bytes = model.write_buf().map_err(|error| error.to_string())?;
        let model = rten::Model::load(bytes)
            .map_err(|error| format!("cannot load its feature extractor: {error}"))?;
        Ok(Self { model, input_shape, feature_count })
    }

    /// Returns the shape of an input batch for records of shape `record_shape`.
    pub fn resolve_batch_shape(&self, record_shape: &[usize]) -> ParseResult<Vec<usize>> {
        let (batch_size, axes) = (self.input_shape[0].unwrap_or(DEFAULT_BATCH_SIZE), &self.input_shape[1..]);
        let squeeze = |shape: &[usize]| shape.iter().copied().filter(|&axis| axis != 1).collect::<Vec<_>>();
        // A dynamic axis takes its length from `record_shape`, which may omit axes of length 1.
        let mut record_axes = squeeze(record_shape);
        let mut shape: Vec<usize> = match axes {
            [None] => vec![record_shape.iter().product()],
            _ => axes
                .iter()
                .rev()
                .map(|axis| axis.filter(|&axis| axis == 1).or(axis.or(record_axes.pop())).unwrap_or(1))
                .collect(),
        };
        shape.reverse();
        let element_count = |shape: &[usize]| {
            shape.iter().try_fold(1usize, |element_count, &axis| element_count.checked_mul(axis))
        };
        // Color images with the channels on a different axis have the expected element count, but reshaping
        // would corrupt them.
        let is_reordered = squeeze(record_shape).len() > 2
            && squeeze(&shape).len() > 2
            && squeeze(record_shape) != squeeze(&shape);
        if element_count(&shape) != element_count(record_shape) || is_reordered {
            let axes: Vec<_> =
                axes.iter().map(|axis| axis.map_or("?".into(), |axis| axis.to_string())).collect();
            return Err(format!(
                "its input takes records of the shape [{}], not {record_shape:?}",
                axes.join(", ")
            ));
        }
        Ok([vec![batch_size], shape].concat())
    }

    /// Returns the features of `records` as tiles, padded by repeating the first records. The result is
    /// truncated if `run` is given and stops.
    pub fn extract_tiles(
        &self,
        records: &[f32],
        batch_shape: &[usize],
        run: Option<&ExecutionContext>,
    ) -> ParseResult<Vec<Vec<Row>>> {
        let records: Vec<&[f32]> = records.chunks(batch_shape[1..].iter().product()).collect();
        let tile_offsets: Vec<usize> = (0..records.len()).step_by(LANE_COUNT).collect();
        let process_chunk = |tile_offsets: &[usize]| {
            // One thread per batch is faster, and makes rounding independent of the thread count.
            let pool = Arc::new(ThreadPool::with_num_threads(1));
            let build_tile = |&tile_offset: &usize| {
                let tile_records: Vec<_> = (tile_offset..tile_offset + LANE_COUNT)
                    .map(|index| records[index % records.len()])
                    .collect();
                self.extract_tile(&tile_records, batch_shape, &pool)
            };
            let active_offsets = tile_offsets.iter().take_while(|_| !run.is_some_and(|run| run.is_stopped()));
            pool.run(|| active_offsets.map(build_tile).collect::<ParseResult<Vec<_>>>())
        };
        let chunks = tile_offsets
            .par_chunks(tile_offsets.len().div_ceil(rayon::current_num_threads()))
            .map(process_chunk);
        Ok(chunks.collect::<ParseResult<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn extract_tile(
        &self,
        records: &[&[f32]],
        batch_shape: &[usize],
        pool: &Arc<ThreadPool>,
    ) -> ParseResult<Vec<Row>> {
        let mut features = Vec::with_capacity(LANE_COUNT * self.feature_count);
        for batch_records in records.chunks(batch_shape[0]) {
            let batch: Vec<&[f32]> = batch_records.iter().copied().cycle().take(batch_shape[0]).collect();
            features.extend(
                &self.run_batch(&batch.concat(), batch_shape, pool)?
                    [..batch_records.len() * self.feature_count],
            );
        }
        if let Some(value) = features.iter().find(|value: &&f32| !value.is_finite()) {
            return Err(format!("on these records, its first dense layer is given {value}"));
        }
        let build_row = |feature| Row::from_fn(|lane| features[lane * self.feature_count + feature]);
        Ok([Row::ONES].into_iter().chain((0..self.feature_count).map(build_row)).collect())
    }

    fn run_batch(
        &self,
        batch: &[f32],
        batch_shape: &[usize],
        pool: &Arc<ThreadPool>,
    ) -> ParseResult<Vec<f32>> {
        let format_error = |error: &dyn std::error::Error| {
            format!("it fails on an input of the shape {batch_shape:?}: {error}")
        };
        let input = ValueView::from_shape(batch_shape, batch).map_err(|error| format_error(&error))?;
        let options = RunOptions::default().with_thread_pool(Some(pool.clone()));
        let output = self.model.run_one(input.into(), Some(options)).map_err(|error| format_error(&error))?;
        let ([_, output_length], features) = output.into_shape_vec().map_err(|error| format_error(&error))?;
        if output_length != batch_shape[0] * self.feature_count {
            let (actual_count, expected_count) = (output_length / batch_shape[0], self.feature_count);
            return Err(format!(
                "a record gives its first dense layer {actual_count} numbers, but that takes {expected_count}"
            ));
        }
        Ok(features)
    }
}

/// Reduces `graph` to the dependencies of `value_name`, and makes that value the output.
fn extract_subgraph(graph: &mut GraphProto, value_name: &str) {
    let mut required_values = HashSet::from([value_name.to_owned()]);
    graph.node.reverse();
    graph.node.retain(|node| {
        let is_required = node.output.iter().any(|name| required_values.contains(name));
        required_values.extend(node.input.iter().filter(|name| is_required && !name.is_empty()).cloned());
        is_required
    });
    graph.node.reverse();
    graph.initializer.retain(|initializer| required_values.remove(tensor::get_name(initializer)));
    graph.input.retain(|input| input.name.as_ref().is_some_and(|name| required_values.contains(name)));
    let mut flatten = create_node("Flatten", &[value_name], OUTPUT_NAME);
    set_integer(&mut flatten, "axis", 0);
    graph.node.push(flatten);
    graph.output = vec![ValueInfoProto { name: Some(OUTPUT_NAME.into()), r#type: None }];
}

fn parse_input_shape(input: &ValueInfoProto) -> ParseResult<Vec<Option<usize>>> {
    /// A model with a fixed batch size above this value is treated as corrupt.
    const MAX_BATCH_SIZE: usize = 1 << 16;
    let name = input.name.as_deref().unwrap_or_default();
    let tensor = input.r#type.as_ref().and_then(|input_type| input_type.tensor_type.as_ref());
    let input_type = tensor.and_then(|tensor| tensor.elem_type);
    if input_type != Some(DataType::FLOAT) {
        return Err(format!(
            "its input {name:?} takes {}, but only FLOAT is supported",
            format_data_type(input_type)
        ));
    }
    let axes = tensor.iter().flat_map(|tensor| &tensor.shape).flat_map(|shape| &shape.dim);
    let axes: Vec<_> =
        axes.map(|axis| axis.dim_value.filter(|&length| length > 0).map(|length| length as usize)).collect();
    match axes[..] {
        [None | Some(..=MAX_BATCH_SIZE), _, ..] => Ok(axes),
        _ => {
            Err(format!("its input {name:?} must declare a shape, with a batch of records as the first axis"))
        }
    }
}
