//! The names of the positions along an array's axes. They are formatted on demand, so a million cost nothing.

use std::sync::Arc;

use super::shape::Shape;

/// A named sequence of labels or numbers: a column, or its levels.
#[derive(Clone, Debug, PartialEq)]
pub struct Factor {
    /// The entry of the problem that holds the column. Empty for an unnamed expression.
    pub name: Arc<str>,
    pub(crate) values: Arc<Vec<f64>>,
    /// For a column of labels, the texts that `values` index.
    pub(crate) texts: Option<Arc<Vec<String>>>,
}

impl Factor {
    pub(crate) fn format_value(&self, index: usize) -> String {
        match &self.texts {
            Some(texts) => texts[self.values[index] as usize].clone(),
            None => self.values[index].to_string(),
        }
    }
}

/// The labels along one axis.
#[derive(Clone, Debug)]
pub enum AxisLabels {
    /// The column names of a file.
    Names(Arc<Vec<String>>),
    /// The problem's `index`.
    Records(Arc<Factor>),
    /// Every combination of the factors' levels. The last factor varies fastest.
    Levels(Arc<Vec<Factor>>),
    /// The labels of another axis at the given indices.
    Subset(Arc<AxisLabels>, Arc<Vec<u32>>),
}

impl AxisLabels {
    /// Formats the label at `index`, such as `north, 18-24`.
    pub fn format_label(&self, index: usize) -> String {
        match self {
            Self::Names(names) => names[index].clone(),
            Self::Records(factor) => factor.format_value(index),
            Self::Subset(source, indices) => source.format_label(indices[index] as usize),
            Self::Levels(factors) => {
                let mut stride: usize = factors.iter().map(|factor| factor.values.len()).product();
                let format_level = |factor: &Factor| {
                    stride /= factor.values.len();
                    factor.format_value(index / stride % factor.values.len())
                };
                Vec::from_iter(factors.iter().map(format_level)).join(", ")
            }
        }
    }

    /// The names of the columns whose levels these are, such as `state × age`.
    pub fn format_factor_names(&self) -> Option<String> {
        match self {
            Self::Levels(factors) if factors.iter().all(|factor| !factor.name.is_empty()) => {
                Some(Vec::from_iter(factors.iter().map(|factor| &*factor.name)).join(" × "))
            }
            Self::Subset(source, _) => source.format_factor_names(),
            _ => None,
        }
    }
}

/// The labels of the rows and of the columns. A vector counts as one row, as it does in broadcasting.
pub(crate) type Axes = [Option<AxisLabels>; 2];

/// The shape of an array, with the labels of its axes.
#[derive(Clone, Debug)]
pub struct LabeledShape {
    pub shape: Shape,
    pub(crate) axes: Axes,
}

impl LabeledShape {
    /// The labels of the entries of a vector, or of the rows of a matrix.
    pub fn first_axis(&self) -> Option<&AxisLabels> {
        self.axes[usize::from(!matches!(self.shape, Shape::Matrix(..)))].as_ref()
    }

    /// The length and the labels of each axis.
    pub fn list_axes(&self) -> impl Iterator<Item = (usize, Option<&AxisLabels>)> {
        let lengths = self.shape.axes();
        let axes = &self.axes[2 - lengths.len()..];
        lengths.into_iter().zip(axes.iter().map(Option::as_ref))
    }

    pub fn has_labels(&self) -> bool {
        self.axes.iter().any(Option::is_some)
    }

    /// Formats the label of the entry at the row-major `index`. An axis without labels contributes its
    /// position, and a scalar has the empty label.
    pub fn format_label(&self, index: usize) -> String {
        let column_count = self.shape.matrix_dimensions().1;
        let format_position = |axis: usize, position: usize| match &self.axes[axis] {
            Some(labels) => labels.format_label(position),
            None => position.to_string(),
        };
        match self.shape {
            Shape::Scalar => String::new(),
            Shape::Vector(_) => format_position(1, index),
            Shape::Matrix(..) => {
                format!(
                    "{}, {}",
                    format_position(0, index / column_count),
                    format_position(1, index % column_count)
                )
            }
        }
    }

    /// Formats the entry at `index` of the array `name`, such as `q[3]` or `shares[north]`.
    pub fn format_entry(&self, name: &str, index: usize) -> String {
        if self.shape == Shape::Scalar {
            name.to_owned()
        } else {
            format!("{name}[{}]", self.format_label(index))
        }
    }
}
