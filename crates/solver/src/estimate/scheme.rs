//! The distribution of the random vector V_n, and the divergence that is its rate function.

use baresim_core::linalg::{add_scaled, dot};
use baresim_core::{Error, Generator, Result};
use baresim_engine::law::Law;
use baresim_model::expr::{Binary, Graph, NodeId, Op, Reduction};
use baresim_model::problem::{Divergence, DivergenceForm, Problem};
use faer::linalg::triangular_solve::solve_upper_triangular_in_place;
use faer::{Mat, MatRef, Par, Side};

use super::divergence_terms::DivergenceTerms;
use super::simplex;

/// The number of bisection steps for the optimal mass, enough for full f64 precision.
const MASS_BISECTION_COUNT: usize = 60;

/// A sampling scheme: a distribution, a scale c and a reference p.
///
/// Block k has size n·c·p_k, and V_n is the vector of block sums divided by n·c. Its rate function is the
/// divergence D(q) = c Σ p_k φ(q_k/p_k).
#[derive(Clone, Debug, PartialEq)]
pub struct Scheme {
    pub(super) law: Law,
    pub(super) scale: f64,
    pub(super) reference: Vec<f64>,
    /// The mean of V_n. It equals `reference` except in a Bregman scheme.
    pub(super) mean: Vec<f64>,
    whitening: Option<Whitening>,
}

/// The whitening transform V = 1 + Lᵀ(q − `center`), under which the quadratic form of LLᵀ is a sum of
/// squares.
#[derive(Clone, Debug, PartialEq)]
struct Whitening {
    center: Vec<f64>,
    /// Lᵀ and its inverse, in row-major order.
    matrix: Vec<f64>,
    inverse_matrix: Vec<f64>,
}

impl Scheme {
    /// Creates the scheme whose rate function is `scale` times the divergence from `reference`, which need
    /// not sum to 1.
    pub fn new(law: Law, scale: f64, reference: &[f64]) -> Result<Self> {
        validate_reference(reference)?;
        if !(scale > 0.0 && scale.is_finite()) {
            return Err(Error::Input(format!("the scale must be a number above 0, not {scale}")));
        }
        Ok(Self { law, scale, reference: reference.to_vec(), mean: reference.to_vec(), whitening: None })
    }

    /// Creates the scheme of `law` tilted to `center`. Its rate function is the scaled Bregman divergence
    /// from `center`.
    pub fn bregman(law: Law, scale: f64, reference: &[f64], center: &[f64]) -> Result<Self> {
        let mut scheme = Self::new(law, scale, reference)?;
        if center.len() != reference.len() {
            let (actual_length, expected_length) = (center.len(), reference.len());
            return Err(Error::Input(format!(
                "the centre has {actual_length} entries, but the reference has {expected_length}"
            )));
        }
        let is_zero_absorbing = law.generator().evaluate_derivative(0.0) == f64::NEG_INFINITY;
        for ((p, mean), &x) in scheme.reference.iter_mut().zip(&mut scheme.mean).zip(center) {
            // A block whose tilted mean is 0 is identically 0, like a block with zero reference.
            (*p, *mean) = if *p == 0.0 || x == 0.0 && is_zero_absorbing { (0.0, 0.0) } else { (*p, x) };
            if *p > 0.0 && !law.generator().compute_tilted_variance(x / *p).is_normal() {
                return Err(Error::Input(format!("no tilt of {} reaches the centre {x}", law.generator())));
            }
        }
        Ok(scheme)
    }

    /// Creates the normal scheme with rate function `scale`·(q − `center`)ᵀM(q − `center`), where `matrix` is
    /// a positive definite M in row-major order. At `scale`·n = ½ it has mean `center` and precision M.
    pub fn mahalanobis(scale: f64, center: &[f64], matrix: &[f64]) -> Result<Self> {
        let dimension = center.len();
        if matrix.len() != dimension * dimension {
            return Err(Error::Input(format!(
                "the matrix has {} entries, not {dimension} × {dimension}",
                matrix.len()
            )));
        }
        let symmetric = Mat::from_fn(dimension, dimension, |i, j| {
            (matrix[i * dimension + j] + matrix[j * dimension + i]) / 2.0
        });
        let factor = symmetric.llt(Side::Lower).map_err(|_| create_singular_matrix_error())?;
        Self::from_cholesky_factor(scale, center, factor.L())
    }

    /// Creates the scheme for the objective of `problem`. Returns an error unless the objective is a
    /// divergence that has a corresponding distribution.
    pub fn of(problem: &impl AsRef<Problem>) -> Result<Self> {
        let problem = problem.as_ref();
        let no_distribution_message = "the objective gives no law to draw from: minimise one divergence of q that has a law, \
                       such as kl(q, p), pearson(q, p), js(q, p), bregman(q, c, p, g) or mahalanobis(q, c, M)";
        match (&problem.divergence, DivergenceTerms::from_problem(problem)) {
            _ if problem.is_maximum => Err(Error::Input(no_distribution_message.into())),
            (Some(Divergence { reference, scale, form: DivergenceForm::Quadratic { factor }, .. }), _) => {
                let column_count = factor.len() / reference.len();
                Self::from_cholesky_factor(
                    *scale,
                    reference,
                    MatRef::from_row_major_slice(factor, reference.len(), column_count),
                )
            }
            (_, Some(DivergenceTerms { generator, scale, reference, center })) => {
                Self::bregman(Law::new(generator)?, scale, reference, center.unwrap_or(reference))
            }
            _ => Err(Error::Input(no_distribution_message.into())),
        }
    }

    /// Creates the normal scheme for the quadratic form of LLᵀ, where `factor` is the lower triangular L.
    fn from_cholesky_factor(scale: f64, center: &[f64], factor: MatRef<f64>) -> Result<Self> {
        let dimension = center.len();
        let is_pivot = |k: usize| factor[(k, k)] > 0.0 && (0..k).all(|row| factor[(row, k)] == 0.0);
        (factor.ncols() == dimension && (0..dimension).all(is_pivot))
            .then_some(())
            .ok_or_else(create_singular_matrix_error)?;
        let mut inverse = Mat::identity(dimension, dimension);
        solve_upper_triangular_in_place(factor.transpose(), inverse.as_mut(), Par::Seq);
        let to_row_major = |matrix: MatRef<f64>| {
            (0..dimension * dimension).map(|k| matrix[(k / dimension, k % dimension)]).collect()
        };
        let [forward, backward] = [factor.transpose(), inverse.as_ref()].map(to_row_major);
        let whitening =
            Some(Whitening { center: center.to_vec(), matrix: forward, inverse_matrix: backward });
        Ok(Self { whitening, ..Self::new(Law::NORMAL, 2.0 * scale, &vec![1.0; dimension])? })
    }

    /// The distribution of each block.
    pub fn law(&self) -> Law {
        self.law
    }

    /// Evaluates the rate function, the scheme's divergence, at `point`. It is +∞ if a block with zero
    /// reference has mass.
    pub fn rate(&self, point: &[f64]) -> f64 {
        if point.len() == self.mean.len() {
            self.compute_rate_of_sums(&self.map_point_to_sums(point))
        } else {
            f64::NAN
        }
    }

    /// Returns the m > 0 that minimizes the rate of m·`point`. That minimum is the rate J of the normalized
    /// vector.
    pub fn compute_optimal_mass(&self, point: &[f64]) -> f64 {
        if point.len() != self.mean.len() {
            return f64::NAN;
        }
        if let Some(order) = self.get_power_order().filter(|_| point.iter().all(|&q| q >= 0.0)) {
            let (mass, total) = (self.total_mass(), point.iter().sum::<f64>());
            let support = point.iter().zip(&self.reference).filter(|&(_, &p)| p > 0.0);
            let divergence = support.map(|(q, p)| self.generator().evaluate_term(q / total, p / mass)).sum();
            return mass / total * simplex::compute_optimal_mass(order, divergence);
        }
        let (start, end) = (self.map_scaled_point_to_sums(point, 0.0), self.map_point_to_sums(point));
        let is_increasing = |mass: f64| {
            let varying_indices = (0..start.len()).filter(|&k| start[k] != end[k] && self.reference[k] > 0.0);
            let tilt_parameter = |k: usize| {
                self.compute_tilt_parameter(k, (start[k] + mass * (end[k] - start[k])) / self.reference[k])
            };
            let derivative: f64 = varying_indices.map(|k| (end[k] - start[k]) * tilt_parameter(k)).sum();
            derivative >= 0.0 || derivative.is_nan()
        };
        // The bit patterns of positive floats have the same order as their values, so this bisects the
        // exponent first.
        let (mut low, mut high) = (1e-100_f64.to_bits(), 1e100_f64.to_bits());
        for _ in 0..MASS_BISECTION_COUNT {
            let middle = low.midpoint(high);
            *(if is_increasing(f64::from_bits(middle)) { &mut high } else { &mut low }) = middle;
        }
        f64::from_bits(low)
    }

    pub(super) fn generator(&self) -> Generator {
        self.law.generator()
    }

    /// The sum of the reference.
    pub(super) fn total_mass(&self) -> f64 {
        self.reference.iter().sum()
    }

    /// Whether each coordinate of a point is one block sum, with no whitening transform.
    pub(super) fn has_identity_transform(&self) -> bool {
        self.whitening.is_none()
    }

    /// Returns γ if the rate function is a power divergence from the reference.
    pub(crate) fn get_power_order(&self) -> Option<f64> {
        let Generator::Power(order) = self.generator() else { return None };
        (self.has_identity_transform() && self.mean == self.reference).then_some(order)
    }

    /// Returns the tilt parameter that shifts the mean of block `block_index` from the scheme's mean to
    /// `ratio` times the reference.
    pub(super) fn compute_tilt_parameter(&self, block_index: usize, ratio: f64) -> f64 {
        self.generator().evaluate_derivative(ratio) - self.compute_base_tilt_parameter(block_index)
    }

    fn compute_base_tilt_parameter(&self, block_index: usize) -> f64 {
        let (mean, p) = (self.mean[block_index], self.reference[block_index]);
        if mean == p { 0.0 } else { self.generator().evaluate_derivative(mean / p) }
    }

    pub(super) fn compute_rate_of_sums(&self, sums: &[f64]) -> f64 {
        self.list_rate_terms(sums).sum()
    }

    /// Returns the term of each block in the rate of V = `sums`.
    pub(super) fn list_rate_terms(&self, sums: &[f64]) -> impl Iterator<Item = f64> {
        let evaluate_term = |(k, (&sum, &p)): (usize, (&f64, &f64))| match self.mean[k] {
            _ if p == 0.0 && sum != 0.0 => f64::INFINITY,
            mean if mean == p => self.generator().evaluate_term(sum, p),
            mean => {
                self.generator().evaluate_term(sum, p)
                    - self.generator().evaluate_term(mean, p)
                    - self.compute_base_tilt_parameter(k) * (sum - mean)
            }
        };
        sums.iter().zip(&self.reference).enumerate().map(evaluate_term).map(|term| self.scale * term)
    }

    /// Builds the graph node for `compute_rate_of_sums`, without the special case for blocks with zero
    /// reference.
    pub(super) fn build_rate_node(&self, graph: &mut Graph, sums: NodeId) -> NodeId {
        let (reference, scale) = (graph.add_constant(self.reference.clone()), graph.add_scalar(self.scale));
        let mut terms = graph.add_binary(Binary::DivergenceTerm(self.generator()), sums, reference);
        if self.mean != self.reference {
            let base_tilt_parameters = graph.add_constant(
                (0..self.mean.len()).map(|k| self.compute_base_tilt_parameter(k)).collect::<Vec<_>>(),
            );
            let mean = graph.add_constant(self.mean.clone());
            let (deviation, value_at_mean) = (
                graph.add_binary(Binary::Subtract, sums, mean),
                graph.add_binary(Binary::DivergenceTerm(self.generator()), mean, reference),
            );
            let linear_term = graph.add_binary(Binary::Multiply, base_tilt_parameters, deviation);
            let tangent = graph.add_binary(Binary::Add, value_at_mean, linear_term);
            terms = graph.add_binary(Binary::Subtract, terms, tangent);
        }
        let total = graph.add_reduction(Reduction::Sum, terms);
        graph.add_binary(Binary::Multiply, scale, total)
    }

    /// Returns the V that corresponds to `point`.
    pub(super) fn map_point_to_sums(&self, point: &[f64]) -> Vec<f64> {
        self.map_scaled_point_to_sums(point, 1.0)
    }

    /// Returns the V that corresponds to `mass`·`point`.
    pub(super) fn map_scaled_point_to_sums(&self, point: &[f64], mass: f64) -> Vec<f64> {
        let scaled = point.iter().map(|q| mass * q);
        let Some(Whitening { center, matrix: forward, .. }) = &self.whitening else {
            return scaled.collect();
        };
        let deviation: Vec<f64> = scaled.zip(center).map(|(q, center)| q - center).collect();
        forward.chunks(deviation.len()).map(|row| 1.0 + dot(row, &deviation)).collect()
    }

    /// Returns the point that corresponds to V = `sums`.
    pub(super) fn map_sums_to_point(&self, sums: Vec<f64>) -> Vec<f64> {
        let Some(Whitening { center, inverse_matrix: backward, .. }) = &self.whitening else { return sums };
        let deviation: Vec<f64> = sums.iter().map(|sum| sum - 1.0).collect();
        backward
            .chunks(deviation.len())
            .zip(center)
            .map(|(row, center)| center + dot(row, &deviation))
            .collect()
    }

    /// Builds the graph node for `map_sums_to_point`.
    pub(super) fn build_point_node(&self, graph: &mut Graph, sums: NodeId) -> NodeId {
        let Some(Whitening { center, inverse_matrix: backward, .. }) = &self.whitening else { return sums };
        let (dimension, one) = (center.len(), graph.add_scalar(1.0));
        let (left, right) =
            (graph.add_constant(backward.clone()), graph.add_binary(Binary::Subtract, sums, one));
        let (center, deviation) = (
            graph.add_constant(center.clone()),
            graph.add_node(Op::MatMul { left, right, inner_dimension: dimension }, dimension),
        );
        graph.add_binary(Binary::Add, center, deviation)
    }

    /// Builds the standardized deviations of the point's coordinates, from those of the blocks in `scores`.
    pub(super) fn build_score_node(&self, graph: &mut Graph, scores: NodeId) -> NodeId {
        let Some(Whitening { center, inverse_matrix, .. }) = &self.whitening else { return scores };
        let normalize_row = |row: &[f64]| {
            let norm = dot(row, row).sqrt();
            Vec::from_iter(row.iter().map(|x| x / norm))
        };
        let left =
            graph.add_constant(Vec::from_iter(inverse_matrix.chunks(center.len()).flat_map(normalize_row)));
        graph.add_node(Op::MatMul { left, right: scores, inner_dimension: center.len() }, center.len())
    }

    /// Converts `gradient`, with respect to V, to the gradient with respect to the point.
    pub(super) fn pull_back_gradient(&self, gradient: Vec<f64>) -> Vec<f64> {
        let Some(Whitening { matrix, .. }) = &self.whitening else { return gradient };
        let mut product = vec![0.0; gradient.len()];
        matrix
            .chunks(gradient.len())
            .zip(&gradient)
            .for_each(|(row, &factor)| add_scaled(&mut product, factor, row));
        product
    }

    /// Returns the gradient, with respect to V, of the sum of the point's coordinates.
    pub(super) fn compute_total_gradient(&self) -> impl Iterator<Item = f64> {
        let dimension = self.mean.len();
        (0..dimension).map(move |k| {
            self.whitening
                .as_ref()
                .map_or(1.0, |whitening| whitening.inverse_matrix[k..].iter().step_by(dimension).sum())
        })
    }
}

fn create_singular_matrix_error() -> Error {
    Error::Input("the matrix is singular, so it is the precision of no normal law".into())
}

/// Returns an error if `reference` has a negative or non-finite entry, or sums to 0.
pub(super) fn validate_reference(reference: &[f64]) -> Result<()> {
    match reference.iter().enumerate().find(|(_, p)| !(**p >= 0.0 && p.is_finite())) {
        Some((index, p)) => {
            Err(Error::Input(format!("entry {index} of the reference is {p}; it must be 0 or more")))
        }
        None if reference.iter().all(|&p| p == 0.0) => Err(Error::Input("the reference has no mass".into())),
        None => Ok(()),
    }
}
