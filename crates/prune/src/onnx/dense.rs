//! One dense layer of a model: its weight layout, and conversion to and from sparse units.

use rten_onnx::onnx::TensorProto;

use super::ParseResult;
use super::tensor::Tensor;
use crate::network::Unit;
use crate::tile::CONSTANT_ROW;

/// An initializer and the factor that the layer multiplies it by.
#[derive(Clone, Debug)]
pub struct ScaledTensor {
    pub tensor: Tensor,
    pub factor: f32,
}

#[derive(Clone, Debug)]
pub struct DenseLayer {
    weights: ScaledTensor,
    bias: Option<ScaledTensor>,
    pub input_count: usize,
    pub output_count: usize,
    /// Whether the weights of each output are contiguous.
    is_transposed: bool,
}

impl DenseLayer {
    pub fn new(weights: ScaledTensor, is_transposed: bool, bias: Option<ScaledTensor>) -> ParseResult<Self> {
        let Tensor { name, shape, .. } = &weights.tensor;
        let (input_count, output_count) = match shape[..] {
            [output_count, input_count] if is_transposed => (input_count as usize, output_count as usize),
            [input_count, output_count] => (input_count as usize, output_count as usize),
            _ => return Err(format!("the weights {name:?} have the shape {shape:?}, and are not a matrix")),
        };
        let bias = bias.filter(|bias| bias.factor != 0.0);
        if let Some(ScaledTensor { tensor: Tensor { name, shape, values }, .. }) = &bias
            && (values.len() != output_count || shape.last() != Some(&(output_count as i64)))
        {
            return Err(format!(
                "the bias {name:?} has the shape {shape:?}, but its layer has {output_count} outputs"
            ));
        }
        if let Some(invalid_tensor) =
            bias.iter().chain([&weights]).find(|scaled_tensor| !scaled_tensor.factor.is_normal())
        {
            return Err(format!(
                "its layer multiplies {:?} by {}",
                invalid_tensor.tensor.name, invalid_tensor.factor
            ));
        }
        Ok(Self { weights, bias, input_count, output_count, is_transposed })
    }

    pub fn name(&self) -> &str {
        &self.weights.tensor.name
    }

    /// Returns the layer's units, each with its nonzero weights.
    pub fn to_units(&self) -> Vec<Unit> {
        let build_unit = |original_index| {
            let bias =
                self.bias.iter().map(|bias| (CONSTANT_ROW, bias.factor * bias.tensor.values[original_index]));
            let get_weight = |row| {
                self.weights.factor
                    * self.weights.tensor.values[self.compute_weight_index(original_index, row)]
            };
            let weights =
                (1..=self.input_count).map(|row| (row, get_weight(row))).filter(|term| term.1 != 0.0);
            let (inputs, weights) = bias.chain(weights).unzip();
            Unit { original_index, inputs, weights }
        };
        (0..self.output_count).map(build_unit).collect()
    }

    /// Returns the layer's tensors with the weights of `units`, and zeros elsewhere. `previous_units` is the
    /// preceding layer, if any.
    pub fn encode_units(&self, units: &[Unit], previous_units: Option<&[Unit]>) -> Vec<(&str, TensorProto)> {
        let (mut weights, mut biases) =
            (vec![0.0; self.input_count * self.output_count], vec![0.0; self.output_count]);
        for unit in units {
            for (&row, &weight) in unit.inputs.iter().zip(&unit.weights) {
                match (row, previous_units) {
                    (CONSTANT_ROW, _) => biases[unit.original_index] = weight,
                    (_, Some(previous_units)) => {
                        weights[self.compute_weight_index(
                            unit.original_index,
                            previous_units[row - 1].original_index + 1,
                        )] = weight
                    }
                    (_, None) => weights[self.compute_weight_index(unit.original_index, row)] = weight,
                }
            }
        }
        let tensors = [(&self.weights, weights)].into_iter().chain(self.bias.iter().zip([biases]));
        tensors
            .map(|(scaled_tensor, values)| {
                (scaled_tensor.tensor.name.as_str(), scaled_tensor.encode_values(values))
            })
            .collect()
    }

    /// Returns the storage index of the weight from input row `row` of the original layer to `output`.
    fn compute_weight_index(&self, output: usize, row: usize) -> usize {
        if self.is_transposed {
            output * self.input_count + row - 1
        } else {
            (row - 1) * self.output_count + output
        }
    }
}

impl ScaledTensor {
    fn encode_values(&self, mut values: Vec<f32>) -> TensorProto {
        values.iter_mut().for_each(|value| *value /= self.factor);
        self.tensor.encode_values(&values)
    }
}
