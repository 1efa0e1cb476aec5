//! `divergence`, `fit` and `prune`.

use std::path::PathBuf;

use baresim::data::{Column, ColumnValues};
use baresim::divergence::{Kind, Sample, compare_in};
use baresim::prune::{self, Dataset, Method, Pruning};
use baresim::report::{ComparisonJson, FitJson, PrunedJson};
use baresim::{Error, Result, fit};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict};

use crate::data::create_buffer;
use crate::error::convert_error;
use crate::options::run_detached;
use crate::report::format_json;

/// The values of one column of a sample.
#[derive(FromPyObject)]
pub enum Values {
    Numbers(PyBuffer<f64>),
    Labels(Vec<Option<String>>),
}

fn build_sample(python: Python, columns: Vec<(String, Values)>) -> PyResult<Sample> {
    let build_column = |(name, values)| {
        let values = match values {
            Values::Numbers(numbers) => ColumnValues::Numbers(numbers.to_vec(python)?),
            Values::Labels(labels) => ColumnValues::Labels(labels),
        };
        Ok(Column { name, values })
    };
    Sample::from_columns(columns.into_iter().map(build_column).collect::<PyResult<_>>()?)
        .map_err(convert_error)
}

/// Returns the JSON of the comparison, and its notices.
#[pyfunction]
pub fn compare_samples(
    a: Vec<(String, Values)>,
    b: Vec<(String, Values)>,
    kinds: Vec<String>,
    options: &Bound<PyDict>,
) -> PyResult<(String, Vec<String>)> {
    let (a, b) = (build_sample(options.py(), a)?, build_sample(options.py(), b)?);
    run_detached(options, |engine, options| {
        let kinds = kinds.iter().map(|kind| kind.parse()).collect::<Result<Vec<Kind>>>()?;
        let comparison = engine.run(options, |context| compare_in(context, &a, &b, &kinds))?;
        Ok((format_json(&ComparisonJson::new(&comparison)), comparison.notices))
    })
}

/// The text of a generator, or the width of a network.
#[derive(FromPyObject)]
pub enum ModelSource {
    Expression(String),
    Network(usize),
}

/// A fitted generator.
#[pyclass(frozen, module = "baresim._native")]
pub struct Fit {
    fit: fit::Fit,
    #[pyo3(get)]
    json: String,
    #[pyo3(get)]
    notices: Vec<String>,
    /// The levels of each column of labels.
    #[pyo3(get)]
    levels: Vec<Option<Vec<String>>>,
}

#[pymethods]
impl Fit {
    #[new]
    fn new(
        columns: Vec<(String, Values)>,
        source: ModelSource,
        kind: &str,
        bounds: Vec<(f64, f64)>,
        named_bounds: Vec<(String, f64, f64)>,
        options: &Bound<PyDict>,
    ) -> PyResult<Self> {
        let data = build_sample(options.py(), columns)?;
        run_detached(options, |engine, options| {
            let model = match source {
                ModelSource::Expression(text) => fit::Model::expression(&text)?,
                ModelSource::Network(width) => fit::Model::network(width)?,
            };
            let model = if bounds.is_empty() { model } else { model.bounds(&bounds)? };
            let model = named_bounds.iter().try_fold(model, |model, (name, lower, upper)| {
                model.parameter_bounds(name, *lower, *upper)
            })?;
            let kind = kind.parse()?;
            let fit = engine.run(options, |context| fit::estimate_in(context, &data, &model, kind))?;
            let levels =
                (0..data.dimension()).map(|index| data.levels(index).map(<[String]>::to_vec)).collect();
            Ok(Self {
                json: format_json(&FitJson::new(&fit, kind)),
                notices: fit.notices.clone(),
                levels,
                fit,
            })
        })
    }

    fn draw_rows<'py>(
        &self,
        python: Python<'py>,
        count: usize,
        seed: u64,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        Ok(create_buffer(python, &python.detach(|| self.fit.sample(count, seed)).map_err(convert_error)?))
    }
}

/// The paths of the records and of their labels, or the two arrays.
#[derive(FromPyObject)]
pub enum DatasetSource {
    Paths(PathBuf, PathBuf),
    Arrays(PyBuffer<f32>, Vec<usize>),
}

/// Returns the JSON of the pruning, and the pruned model.
#[pyfunction]
pub fn prune_model<'py>(
    path: PathBuf,
    logits: Option<&str>,
    dataset: DatasetSource,
    settings: (f64, String, Option<usize>),
    seed: u64,
    options: &Bound<'py, PyDict>,
) -> PyResult<(String, Bound<'py, PyBytes>)> {
    let (python, (max_loss, method, validation_count)) = (options.py(), settings);
    let dataset = match dataset {
        DatasetSource::Paths(images, labels) => python.detach(|| Dataset::open(images, labels)),
        DatasetSource::Arrays(images, labels) => Dataset::new(images.to_vec(python)?, images.shape(), labels),
    };
    let (json, pruned) = run_detached(options, |engine, options| {
        let method = match method.as_str() {
            "refit" => Method::Refit,
            "l1" => Method::L1,
            _ => return Err(Error::Input(format!("`method` must be 'refit' or 'l1', got '{method}'"))),
        };
        let pruning =
            validation_count.into_iter().fold(Pruning::new(max_loss).method(method), Pruning::validation);
        let (model, dataset) = (prune::Model::open_with_logits(path, logits)?, dataset?);
        let pruned = engine.run(options, |context| pruning.run_in(context, &model, &dataset))?;
        Ok((format_json(&PrunedJson::new(&model, &pruned, seed)), pruned))
    })?;
    Ok((json, PyBytes::new(python, pruned.onnx())))
}
