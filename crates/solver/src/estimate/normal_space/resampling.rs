//! Sampling-importance-resampling (Rubin, 1988) of a fitted region.
//!
//! One of several candidates is chosen in proportion to its weight, and carries their mean weight, whose
//! variance is smaller by their number. Without it, the variances of the regions of an intersection multiply.

use baresim_core::random::HostRng;
use rand::RngExt;

use super::region::RegionEvaluator;
use super::region_fit::RegionFit;
use crate::estimate::sample_standard_normals;

/// Writes a point of the region to `point`. Returns the index of its mixture component and the log of its
/// weight over the region's nominal probability, or `None` if no candidate is inside.
pub(super) fn resample_point(
    fit: &RegionFit,
    evaluator: &mut RegionEvaluator,
    candidate_count: usize,
    point: &mut [f64],
    rng: &mut HostRng,
) -> Option<(usize, f64)> {
    let mut candidates = sample_standard_normals(rng, candidate_count * point.len());
    let components = Vec::from_iter(
        candidates.chunks_exact_mut(point.len()).map(|candidate| fit.mixture.transform_point(candidate, rng)),
    );
    let (margins, mut total_weight, mut chosen, mut buffer) =
        (evaluator.compute_margins(&candidates), 0.0, None, Vec::new());
    for (index, candidate) in
        candidates.chunks_exact(point.len()).enumerate().filter(|pair| margins[pair.0] >= 0.0)
    {
        let weight =
            (-fit.mixture.compute_log_ratio(candidate, &mut buffer) - fit.moments.log_probability).exp();
        total_weight += weight;
        if rng.random::<f64>() * total_weight < weight {
            chosen = Some((components[index], candidate));
        }
    }
    let (component_index, candidate) = chosen?;
    point.copy_from_slice(candidate);
    Some((component_index, (total_weight / candidate_count as f64).ln()))
}
