//! Labeled datasets and their split into training and validation records.

use std::fmt;
use std::path::Path;

use baresim_core::{Error, Result};
use baresim_data::Array;

use super::idx::{self, RawArray};
use super::{create_input_error, read_file};

/// The default validation count is the record count divided by this value, rounded up.
const DEFAULT_VALIDATION_DIVISOR: usize = 6;

/// Images, or any other model inputs, each with a class label.
#[derive(Clone)]
pub struct Dataset {
    pub(super) values: Vec<f32>,
    /// The shape of one record.
    pub(super) shape: Vec<usize>,
    pub(super) labels: Vec<usize>,
    /// The name of the label source in error messages.
    labels_name: String,
}

impl Dataset {
    /// Reads two IDX files, uncompressed or gzipped, or `.npy` files. Images stored as unsigned bytes are
    /// divided by 255.
    pub fn open(images_path: impl AsRef<Path>, labels_path: impl AsRef<Path>) -> Result<Self> {
        let (images_path, labels_path) = (images_path.as_ref(), labels_path.as_ref());
        let labels = parse_labels(&read_array_file(labels_path)?)
            .map_err(|cause| create_input_error(labels_path.display(), cause))?;
        let RawArray { shape, mut values, is_u8 } = read_array_file(images_path)?;
        if is_u8 {
            values.iter_mut().for_each(|value| *value /= 255.0);
        }
        Self::from_named_arrays(
            values,
            &shape,
            labels,
            [images_path, labels_path].map(|path| path.display().to_string()),
        )
    }

    /// Creates a dataset from `values`, scaled as the model expects and in row-major order. `shape[0]` is the
    /// record count. `labels` are zero-based class indices.
    pub fn new(values: impl Into<Vec<f32>>, shape: &[usize], labels: impl Into<Vec<usize>>) -> Result<Self> {
        Self::from_named_arrays(
            values.into(),
            shape,
            labels.into(),
            ["the array of images", "the list of labels"].map(String::from),
        )
    }

    fn from_named_arrays(
        values: Vec<f32>,
        shape: &[usize],
        labels: Vec<usize>,
        names: [String; 2],
    ) -> Result<Self> {
        let [images_name, labels_name] = names;
        let element_count = shape
            .iter()
            .fold(1usize, |element_count, &axis_length| element_count.saturating_mul(axis_length));
        let Some((&record_count, record_shape)) =
            shape.split_first().filter(|_| element_count == values.len() && element_count > 0)
        else {
            return Err(create_input_error(
                images_name,
                format!("it has the shape {shape:?}, and {} entries", values.len()),
            ));
        };
        if record_count != labels.len() {
            let labels = labels.len();
            return Err(Error::Input(format!(
                "{images_name} holds {record_count} records, but {labels_name} holds {labels} labels"
            )));
        }
        if let Some(element_index) = values.iter().position(|value| !value.is_finite()) {
            return Err(create_input_error(
                images_name,
                format!(
                    "record {} holds {}",
                    element_index / (element_count / record_count),
                    values[element_index]
                ),
            ));
        }
        Ok(Self { values, shape: record_shape.to_vec(), labels, labels_name })
    }

    /// The number of records.
    pub fn record_count(&self) -> usize {
        self.labels.len()
    }

    /// Validates the labels and the split, and returns the number of training records, which precede the
    /// validation records.
    pub(super) fn compute_training_count(
        &self,
        validation_count: Option<usize>,
        class_count: usize,
    ) -> Result<usize> {
        let record_count = self.record_count();
        if let Some(record_index) = self.labels.iter().position(|&label| label >= class_count) {
            let (label, max_label) = (self.labels[record_index], class_count - 1);
            let cause = format!(
                "record {record_index} has the label {label}, but the model's classes are 0 to {max_label}"
            );
            return Err(create_input_error(&self.labels_name, cause));
        }
        let validation_count = validation_count.unwrap_or(record_count.div_ceil(DEFAULT_VALIDATION_DIVISOR));
        if !(1..record_count).contains(&validation_count) {
            let cause = format!(
                "a validation on {validation_count} of its {record_count} records leaves none for training or none for validation"
            );
            return Err(create_input_error(&self.labels_name, cause));
        }
        let (training_labels, validation_labels) = self.labels.split_at(record_count - validation_count);
        match find_missing_class(training_labels, validation_labels, class_count).or(find_missing_class(
            validation_labels,
            training_labels,
            class_count,
        )) {
            None => Ok(training_labels.len()),
            Some(class) => Err(create_input_error(
                &self.labels_name,
                format!(
                    "class {class} is on one side only of the last {validation_count} records, which validate the accuracy; shuffle the records"
                ),
            )),
        }
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Dataset")
            .field("count", &self.record_count())
            .field("shape", &self.shape)
            .finish()
    }
}

/// Returns a class that is absent from `split` but frequent in `other_split`, as in a dataset sorted by
/// class.
fn find_missing_class(split: &[usize], other_split: &[usize], class_count: usize) -> Option<usize> {
    /// In a shuffled dataset, a class with this expected count in a split is absent from it with probability
    /// about 1 in 3 million.
    const MIN_EXPECTED_COUNT: usize = 15;
    let mut counts = vec![(0, 0); class_count];
    split.iter().for_each(|&label| counts[label].0 += 1);
    other_split.iter().for_each(|&label| counts[label].1 += 1);
    counts.iter().position(|&(split_count, other_count)| {
        split_count == 0
            && other_count * split.len() >= MIN_EXPECTED_COUNT * (split.len() + other_split.len())
    })
}

fn read_array_file(path: &Path) -> Result<RawArray> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
        return idx::decode_array(&read_file(path)?)
            .map_err(|cause| create_input_error(path.display(), cause));
    }
    let array = Array::open(path)?;
    Ok(RawArray { shape: array.shape().to_vec(), values: array.to_f32()?, is_u8: array.is_u8() })
}

fn parse_labels(RawArray { shape, values, .. }: &RawArray) -> std::result::Result<Vec<usize>, String> {
    if shape.first() != Some(&values.len()) {
        return Err(format!("it has the shape {shape:?}, but labels are one class number for each record"));
    }
    let parse_label = |(record_index, &label): (usize, &f32)| match label >= 0.0 && label.fract() == 0.0 {
        true => Ok(label as usize),
        false => Err(format!(
            "record {record_index} has the label {label}, but classes are numbered 0, 1, 2 and so on"
        )),
    };
    values.iter().enumerate().map(parse_label).collect()
}
