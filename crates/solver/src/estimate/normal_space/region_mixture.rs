//! The mixture proposal of one nonlinear region.

use baresim_core::linalg::{add_scaled, dot};
use baresim_core::random::HostRng;

use super::categorical::{Categorical, LogSum};
use super::gaussian::Gaussian;
use super::tilted_product::TiltedProduct;

/// The share of each cluster's twin, which is no narrower than the true law and so bounds the variance.
const DEFENSIVE_SHARE: f64 = 0.2;
/// This fraction of the clusters' share is divided equally among them.
const UNIFORM_SHARE: f64 = 0.1;
/// In at most `MAX_RADIAL_DIMENSION` dimensions, a wide centered normal with this share covers any mode that
/// the clusters miss.
const RADIAL_SHARE: f64 = 0.04;
const MAX_RADIAL_DIMENSION: usize = 12;

/// A standard normal shifted along one coordinate, for a region that a single large input reaches.
#[derive(Clone, Copy)]
pub(super) struct AxisShift {
    pub(super) index: usize,
    pub(super) distance: f64,
    pub(super) share: f64,
}

pub(super) enum Component {
    /// A cluster or its twin. `cluster_index` is the index of the cluster's first component.
    Gaussian {
        gaussian: Gaussian,
        cluster_index: Option<usize>,
    },
    AxisShift(AxisShift),
    Product(TiltedProduct),
}

pub(super) struct RegionMixture {
    pub(super) components: Vec<Component>,
    pub(super) shares: Categorical,
    /// The log of each component's share, plus the terms of its log density ratio that are constant.
    log_constants: Vec<f64>,
}

impl RegionMixture {
    /// Builds the mixture of the `clusters`, with their weights, and `axis_shifts`, whose shares sum to less
    /// than 1.
    pub(super) fn new(clusters: Vec<(Gaussian, f64)>, axis_shifts: &[AxisShift]) -> Self {
        let (total_weight, cluster_count) =
            (clusters.iter().map(|cluster| cluster.1).sum::<f64>(), clusters.len() as f64);
        let (dimension, cluster_share) =
            (clusters[0].0.mean.len(), 1.0 - axis_shifts.iter().map(|shift| shift.share).sum::<f64>());
        let (mut components, mut shares, mut squared_norm) = (Vec::new(), Vec::new(), 0.0);
        for (gaussian, weight) in clusters {
            let share = cluster_share
                * ((1.0 - UNIFORM_SHARE) * weight / total_weight + UNIFORM_SHARE / cluster_count);
            squared_norm += weight / total_weight
                * (dot(&gaussian.mean, &gaussian.mean) + dot(&gaussian.scales, &gaussian.scales));
            let (cluster_index, twin) = (Some(components.len()), gaussian.widen());
            components
                .extend([gaussian, twin].map(|gaussian| Component::Gaussian { gaussian, cluster_index }));
            shares.extend([(1.0 - DEFENSIVE_SHARE) * share, DEFENSIVE_SHARE * share]);
        }
        if dimension <= MAX_RADIAL_DIMENSION {
            let scales = vec![(squared_norm / dimension as f64).sqrt().max(1.0); dimension];
            let gaussian = Gaussian { scales, ..Gaussian::from_mean(vec![0.0; dimension]) };
            components.push(Component::Gaussian { gaussian, cluster_index: None });
            shares.push(RADIAL_SHARE);
        }
        components.extend(axis_shifts.iter().copied().map(Component::AxisShift));
        shares.extend(axis_shifts.iter().map(|shift| shift.share));
        let shares = Categorical::new(&shares);
        let compute_constant = |(component, log_share): (&Component, &f64)| match component {
            Component::Gaussian { gaussian, .. } => log_share - gaussian.compute_log_determinant(),
            Component::AxisShift(shift) => log_share - shift.distance * shift.distance / 2.0,
            Component::Product(_) => *log_share,
        };
        Self {
            log_constants: components.iter().zip(&shares.log_shares).map(compute_constant).collect(),
            components,
            shares,
        }
    }

    pub(super) fn from_product(product: TiltedProduct) -> Self {
        Self {
            components: vec![Component::Product(product)],
            shares: Categorical::new(&[1.0]),
            log_constants: vec![0.0],
        }
    }

    /// Maps the standard normal vector `point` to a sample of a random component, and returns its index.
    pub(super) fn transform_point(&self, point: &mut [f64], rng: &mut HostRng) -> usize {
        let component_index = self.shares.sample_index(rng);
        match &self.components[component_index] {
            Component::AxisShift(shift) => point[shift.index] += shift.distance,
            Component::Product(product) => product.sample_point(point, rng),
            Component::Gaussian { gaussian, .. } => {
                for (axis, std_dev) in &gaussian.axes {
                    add_scaled(point, (std_dev - 1.0) * dot(axis, point), axis);
                }
                for ((x, mean), scale) in point.iter_mut().zip(&gaussian.mean).zip(&gaussian.scales) {
                    *x = mean + scale * *x;
                }
            }
        }
        component_index
    }

    /// The log of the mixture's density over the standard normal density at `point`.
    pub(super) fn compute_log_ratio(&self, point: &[f64], buffer: &mut Vec<f64>) -> f64 {
        let squared_norm = dot(point, point);
        let compute_term = |(component, log_constant): (&Component, &f64)| match component {
            Component::Gaussian { gaussian, .. } => {
                log_constant + (squared_norm - gaussian.compute_squared_distance(point, buffer)) / 2.0
            }
            Component::AxisShift(shift) => log_constant + shift.distance * point[shift.index],
            Component::Product(product) => log_constant + product.compute_log_ratio(point),
        };
        self.components.iter().zip(&self.log_constants).map(compute_term).sum::<LogSum>().ln()
    }

    /// The number of scalar operations in one draw and its density.
    pub(super) fn estimate_cost(&self) -> usize {
        let component_cost = |component: &Component| match component {
            Component::Gaussian { gaussian, .. } => 30 + gaussian.mean.len() * (3 + gaussian.axes.len()),
            Component::AxisShift(_) => 10,
            Component::Product(product) => 10 * product.moments.len(),
        };
        self.components.iter().map(component_cost).sum()
    }
}
