//! A network with one hidden layer of smooth steps: x = b + A z + Σ v s(w·z − c |w|).
//!
//! The step s(t) = ½ (ρ(t + 1) − 2ρ(t) + ρ(t − 1)) is three ReQU units ρ(t) = max(t, 0)². Single ReQU units
//! are unbounded and so put mass between the modes, whereas a steep step puts almost none there.

use baresim_core::linalg::{add_scaled, dot};

use crate::samples::Columns;

/// The architecture of a network. Its weight layout is b, then A in row-major order, then each unit's w, c
/// and v.
#[derive(Clone, Debug)]
pub(super) struct Network {
    pub(super) width: usize,
    pub(super) output_count: usize,
}

/// One hidden unit.
pub(super) struct HiddenUnit {
    /// The index of the noise coordinate that the unit reads.
    pub(super) input_index: usize,
    /// The activation goes from 0 at `threshold − 1/input_weight` to 1 at `threshold + 1/input_weight`.
    pub(super) input_weight: f64,
    pub(super) threshold: f64,
    /// The unit's weight on each output.
    pub(super) output_weights: Vec<f64>,
}

impl Network {
    /// One noise coordinate can generate any univariate distribution. With more outputs, one extra coordinate
    /// selects the mode.
    pub(super) fn noise_dimension(&self) -> usize {
        if self.output_count == 1 { 1 } else { self.output_count + 1 }
    }

    pub(super) fn weight_count(&self) -> usize {
        self.linear_weight_count() + self.width * self.unit_weight_count()
    }

    fn linear_weight_count(&self) -> usize {
        self.output_count * (1 + self.noise_dimension())
    }

    fn unit_weight_count(&self) -> usize {
        self.noise_dimension() + 1 + self.output_count
    }

    /// Packs `bias`, `linear` and `units` into a weight vector.
    pub(super) fn pack_weights(&self, bias: &[f64], linear: &[Vec<f64>], units: &[HiddenUnit]) -> Vec<f64> {
        let mut weights = [bias, &linear.concat()].concat();
        for unit in units {
            weights.extend(
                (0..self.noise_dimension())
                    .map(|k| if k == unit.input_index { unit.input_weight } else { 0.0 }),
            );
            weights.push(unit.threshold);
            weights.extend(&unit.output_weights);
        }
        weights
    }

    /// Returns each weight's characteristic scale, the change that substantially alters the network, given
    /// `output_scales`.
    pub(super) fn compute_weight_scales(&self, weights: &[f64], output_scales: &[f64]) -> Vec<f64> {
        let mut weight_scales = output_scales.to_vec();
        weight_scales.extend(
            output_scales.iter().flat_map(|&output_scale| vec![output_scale; self.noise_dimension()]),
        );
        for unit in weights[self.linear_weight_count()..].chunks(self.unit_weight_count()) {
            let input_weights = &unit[..self.noise_dimension()];
            weight_scales.extend(vec![dot(input_weights, input_weights).sqrt(); self.noise_dimension()]);
            weight_scales.push(1.0);
            weight_scales.extend(output_scales);
        }
        weight_scales
    }

    /// Runs the forward pass on `noise`, which is in column-major order.
    pub(super) fn generate_samples(&self, weights: &[f64], noise: &[f64]) -> Columns {
        let (noise_dimension, row_count) = (self.noise_dimension(), noise.len() / self.noise_dimension());
        let compute_affine = |constant: f64, coefficients: &[f64]| {
            let mut values = vec![constant; row_count];
            coefficients
                .iter()
                .zip(noise.chunks(row_count))
                .for_each(|(&coefficient, z)| add_scaled(&mut values, coefficient, z));
            values
        };
        let (bias, remaining_weights) = weights.split_at(self.output_count);
        let (linear, units) = remaining_weights.split_at(self.output_count * noise_dimension);
        let mut columns: Columns =
            bias.iter().zip(linear.chunks(noise_dimension)).map(|(&b, row)| compute_affine(b, row)).collect();
        for unit in units.chunks(self.unit_weight_count()) {
            let (input_weights, threshold, output_weights) =
                (&unit[..noise_dimension], unit[noise_dimension], &unit[noise_dimension + 1..]);
            let mut activations =
                compute_affine(-threshold * dot(input_weights, input_weights).sqrt(), input_weights);
            activations.iter_mut().for_each(|t| *t = apply_smooth_step(*t));
            columns
                .iter_mut()
                .zip(output_weights)
                .for_each(|(column, &output_weights)| add_scaled(column, output_weights, &activations));
        }
        columns
    }
}

/// The activation s, in branch-free form.
fn apply_smooth_step(t: f64) -> f64 {
    let t = t.clamp(-1.0, 1.0);
    0.5 + t * (1.0 - 0.5 * t.abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_weights_follow_documented_layout() {
        let network = Network { width: 1, output_count: 2 };
        let unit =
            HiddenUnit { input_index: 0, input_weight: 2.0, threshold: 0.5, output_weights: vec![8.0, -8.0] };
        let weights = network.pack_weights(&[1.0, 2.0], &[vec![0.0, 1.0, 0.0], vec![0.0, 0.0, 3.0]], &[unit]);
        assert_eq!(weights.len(), network.weight_count());
        // t = 2 (0.75 − 0.5) = ½, where the three ReQU units give (2.25 − 0.5)/2 = 0.875.
        assert_eq!(network.generate_samples(&weights, &[0.75, 1.0, 1.0]), [[9.0], [-2.0]]);
    }
}
