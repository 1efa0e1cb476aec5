//! Sparse half-spaces, and the projection of the origin onto their intersection.

use baresim_core::linalg::{add_scaled, dot};

/// Hildreth's method stops when no multiplier moves the point by more than this.
const PROJECTION_TOLERANCE: f64 = 1e-9;

/// The points x with `normal`·x[`indices`] ≥ `offset`. The normal has length 1, and the indices ascend.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::estimate) struct HalfSpace {
    pub(in crate::estimate) indices: Vec<u32>,
    pub(in crate::estimate) normal: Vec<f64>,
    pub(in crate::estimate) offset: f64,
}

impl HalfSpace {
    /// The half-space Σ coefficient·x[index] + `constant` ≥ 0. Returns `None` if every coefficient is 0.
    pub(in crate::estimate) fn from_terms(
        terms: impl IntoIterator<Item = (u32, f64)>,
        constant: f64,
    ) -> Option<Self> {
        let (indices, mut normal): (Vec<u32>, Vec<f64>) =
            terms.into_iter().filter(|term| term.1 != 0.0).unzip();
        let norm = normal.iter().fold(0.0, |norm: f64, x| norm.hypot(*x));
        normal.iter_mut().for_each(|x| *x /= norm);
        (norm > 0.0 && norm.is_finite()).then(|| Self { indices, normal, offset: -constant / norm })
    }

    /// The half-space with the normal multiplied by `sign`, and with `offset`.
    pub(in crate::estimate) fn to_parallel(&self, sign: f64, offset: f64) -> Self {
        Self { indices: self.indices.clone(), normal: self.normal.iter().map(|x| sign * x).collect(), offset }
    }

    pub(in crate::estimate) fn terms(&self) -> impl Iterator<Item = (usize, f64)> {
        self.indices.iter().zip(&self.normal).map(|(&index, &coefficient)| (index as usize, coefficient))
    }

    /// The range of the indices, if they are consecutive.
    fn get_dense_range(&self) -> Option<std::ops::Range<usize>> {
        let range = self.indices[0] as usize..self.indices[self.indices.len() - 1] as usize + 1;
        (range.len() == self.indices.len() && range.len() >= 8).then_some(range)
    }

    /// The coordinate of `point` along the normal.
    pub(in crate::estimate) fn project_point(&self, point: &[f64]) -> f64 {
        match self.get_dense_range() {
            Some(range) => dot(&self.normal, &point[range]),
            None => self.terms().map(|(index, coefficient)| coefficient * point[index]).sum(),
        }
    }

    /// The signed distance of `point` from the boundary, positive inside.
    pub(in crate::estimate) fn compute_margin(&self, point: &[f64]) -> f64 {
        self.project_point(point) - self.offset
    }

    /// Moves `point` by `distance` along the normal.
    pub(in crate::estimate) fn translate_point(&self, point: &mut [f64], distance: f64) {
        match self.get_dense_range() {
            Some(range) => add_scaled(&mut point[range], distance, &self.normal),
            None => self.terms().for_each(|(index, coefficient)| point[index] += distance * coefficient),
        }
    }

    /// The inner product of the two normals.
    pub(in crate::estimate) fn compute_cosine(&self, other: &Self) -> f64 {
        if self.get_dense_range().is_some_and(|range| Some(range) == other.get_dense_range()) {
            return dot(&self.normal, &other.normal);
        }
        let mut other_terms = other.terms().peekable();
        let multiply_term = |(index, coefficient): (usize, f64)| {
            while other_terms.next_if(|term| term.0 < index).is_some() {}
            other_terms.next_if(|term| term.0 == index).map_or(0.0, |term| term.1 * coefficient)
        };
        self.terms().map(multiply_term).sum()
    }
}

/// Projects the origin of `dimension` coordinates onto the intersection of `half_spaces`, by at most
/// `max_sweep_count` sweeps of Hildreth's (1957) dual coordinate ascent. Also returns the dual lower bound on
/// the distance, which diverges if the intersection is empty.
pub(in crate::estimate) fn project_origin(
    half_spaces: &[&HalfSpace],
    dimension: usize,
    max_sweep_count: usize,
) -> (Vec<f64>, f64) {
    let (mut point, mut multipliers) = (vec![0.0; dimension], vec![0.0; half_spaces.len()]);
    for _ in 0..max_sweep_count {
        let mut max_step: f64 = 0.0;
        for (half_space, multiplier) in half_spaces.iter().zip(&mut multipliers) {
            let step = f64::max(-half_space.compute_margin(&point), -*multiplier);
            half_space.translate_point(&mut point, step);
            *multiplier += step;
            max_step = max_step.max(step.abs());
        }
        if max_step < PROJECTION_TOLERANCE {
            break;
        }
    }
    // The multipliers combine the constraints into one half-space that contains the intersection.
    let offset: f64 = half_spaces.iter().zip(&multipliers).map(|(half_space, x)| half_space.offset * x).sum();
    let distance = if offset > 0.0 { offset / dot(&point, &point).sqrt() } else { 0.0 };
    (point, distance)
}
