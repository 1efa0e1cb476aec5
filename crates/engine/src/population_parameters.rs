//! Computes in f64 the parameters that a tape reads from each population: see [`ParameterLayout`].

use baresim_model::model::AffineView;

use super::program::{LogWeight, Program};
use super::tape::{ParameterLayout, SAFE_RANGE, get_dense_offset};
use crate::law::{Block, SamplerParameters};

/// An affine expression of lattice draws is treated as 0 within this many of its standard deviations of 0.
/// That exceeds its f32 rounding error, and is below the lattice spacing for block sizes up to about 1e11.
const LATTICE_TIE_TOLERANCE: f64 = 16.0 * f32::EPSILON as f64;

/// An affine expression of clipped draws is treated as 0 within this tolerance relative to its center: the
/// draws are at their bounds.
const BOUND_TOLERANCE: f64 = 2.0 * f32::EPSILON as f64;

/// Draws below the safe range are clamped up to it. That affects an affine expression within this tolerance
/// of 0, relative to its coefficients.
const UNDERFLOW_TOLERANCE: f64 = 1e-12;

/// Magnitudes outside the safe range but well inside the range of f32. A replicate that encounters either is
/// reevaluated in f64.
const TOO_SMALL: f64 = 1e-30;
const TOO_LARGE: f64 = 1e30;

/// Returns the parameter words of the population of `blocks`, whose draws `transforms` map to V. `log_weights`
/// are affine in the draws.
pub(super) fn pack_parameters(
    program: &Program,
    layout: &ParameterLayout,
    blocks: &[Block],
    transforms: &[SamplerParameters],
    log_weights: &[LogWeight],
) -> Vec<i32> {
    let mut packer = Packer {
        words: Vec::new(),
        matrix: vec![0; layout.fused_count().next_multiple_of(4) * blocks.len()],
        block_count: blocks.len(),
    };
    for (index, transform) in transforms.iter().enumerate().filter(|_| !layout.is_fused) {
        let (lower, upper) = program.projection.bounds(index);
        let [lower, upper] =
            [lower, upper].map(|bound| (bound - transform.offset).clamp(-TOO_LARGE, TOO_LARGE));
        packer.push_quad(
            transform.scale,
            [transform.scale, lower, upper, 0.0],
            [0.0, TOO_LARGE, TOO_LARGE, 0.0],
        );
    }
    for row in 0..layout.log_weight_count {
        // A population with fewer log weights than the others is padded with mixture components of
        // probability 0.
        let (constant, coefficients) =
            log_weights.get(row).map_or((if row == 0 { 0.0 } else { f64::INFINITY }, &[][..]), |weight| {
                (weight.constant, &weight.coefficients)
            });
        let factor = packer.write_matrix_row(row, coefficients);
        packer.push_center(constant, if factor < *SAFE_RANGE.start() { 0.0 } else { factor }, 0.0, 0.0);
    }

    let origin_sum: f64 = transforms.iter().map(|transform| transform.offset).sum();
    let pad_variance =
        |block: &Block| block.scale * block.scale * (program.law.compute_block_variance(block) + 1.0);
    let variances: Option<Vec<f64>> =
        program.law.is_lattice().then(|| blocks.iter().map(pad_variance).collect());
    let variance_sum: f64 = variances.iter().flatten().sum();
    let may_underflow = layout.is_fused && transforms.iter().any(|transform| transform.is_logarithmic);
    let has_bounds = program.projection.has_bounds();
    for (row, &(expression, factor)) in (layout.log_weight_count..).zip(&layout.affine_outputs) {
        let view = layout.arena.view(expression);
        let (constant, sum_coefficient) =
            if program.projection.normalize { (0.0, view.constant) } else { (view.constant, 0.0) };
        let center = constant
            + view.terms().map(|(k, x)| x * transforms[k].offset).sum::<f64>()
            + sum_coefficient * origin_sum;
        let factor = match layout.is_fused {
            true => {
                packer.write_matrix_row(row, &compute_draw_coefficients(view, sum_coefficient, transforms))
            }
            false => factor,
        };
        let (tolerance, replacement) = match &variances {
            _ if may_underflow && factor > 0.0 => (UNDERFLOW_TOLERANCE * factor, TOO_LARGE),
            Some(variances) => {
                let variance = view.terms().map(|(k, x)| x * x * variances[k]).sum::<f64>()
                    + sum_coefficient.powi(2) * variance_sum;
                (LATTICE_TIE_TOLERANCE * variance.sqrt(), 0.0)
            }
            None => (if has_bounds { BOUND_TOLERANCE * center.abs() } else { 0.0 }, 0.0),
        };
        packer.push_center(center, factor, tolerance, replacement);
    }
    [packer.words, packer.matrix].concat()
}

/// Returns the coefficient of each draw in `view` plus `sum_coefficient` times the sum of V.
fn compute_draw_coefficients(
    view: AffineView,
    sum_coefficient: f64,
    transforms: &[SamplerParameters],
) -> Vec<f64> {
    let mut coefficients = vec![sum_coefficient; transforms.len()];
    view.terms().for_each(|(index, coefficient)| coefficients[index] += coefficient);
    coefficients
        .iter_mut()
        .zip(transforms)
        .for_each(|(coefficient, transform)| *coefficient *= transform.scale);
    coefficients
}

struct Packer {
    words: Vec<i32>,
    matrix: Vec<i32>,
    block_count: usize,
}

impl Packer {
    /// Appends `values`, or `fallback` if `factor` is outside the safe range.
    fn push_quad(&mut self, factor: f64, values: [f64; 4], fallback: [f64; 4]) {
        let is_safe = factor == 0.0 || SAFE_RANGE.contains(&factor.abs());
        self.words.extend(if is_safe { values } else { fallback }.map(encode_f32));
    }

    fn push_center(&mut self, center: f64, factor: f64, tolerance: f64, replacement: f64) {
        self.push_quad(factor, [center, factor, tolerance, replacement], [TOO_LARGE, 0.0, 0.0, 0.0]);
    }

    /// Writes `coefficients`, divided by their maximum magnitude, and returns that magnitude.
    fn write_matrix_row(&mut self, row: usize, coefficients: &[f64]) -> f64 {
        let max_magnitude = coefficients.iter().fold(0.0, |max_magnitude, x| x.abs().max(max_magnitude));
        for (column, coefficient) in coefficients.iter().enumerate() {
            let normalized = coefficient / max_magnitude;
            if normalized.abs() >= *SAFE_RANGE.start() {
                self.matrix[get_dense_offset(row, column, self.block_count)] = encode_f32(normalized);
            }
        }
        max_magnitude
    }
}

/// Returns the f32 bits of `x`. A value that would underflow or overflow is clamped to a sentinel outside the
/// safe range.
fn encode_f32(x: f64) -> i32 {
    let clamped =
        if x == 0.0 || !x.is_finite() { x } else { x.abs().clamp(TOO_SMALL, TOO_LARGE).copysign(x) };
    bytemuck::cast(clamped as f32)
}
