//! Fit diagnostics: checks that the search converged, that no parameter diverged, and that every parameter is
//! identifiable.

use baresim_core::Result;
use baresim_core::random::create_rng;
use baresim_optimize::cma_es::Score;
use rayon::prelude::*;

use super::linearization::FiniteDifferences;
use super::multistart::MultistartSearch;
use super::start_sampler::{StartPoint, clamp_std_dev};
use super::{RngStream, standard_errors};
use crate::samples::SearchResult;

/// A parameter is probed farther from 0 by this multiple of its magnitude or its step, whichever is larger.
const DIVERGENCE_PROBE_FACTOR: f64 = 10.0;
/// Values that differ by less than this fraction of the null divergence are equal.
const VALUE_TOLERANCE: f64 = 0.01;
/// A bound is active if the parameter is within this fraction of its step from it.
const ACTIVE_BOUND_TOLERANCE: f64 = 0.02;

/// The diagnostics of a search result.
pub(super) struct FitDiagnostics {
    pub(super) is_valid: bool,
    pub(super) std_errors: Option<Vec<f64>>,
    pub(super) notices: Vec<String>,
}

impl FitDiagnostics {
    /// Checks only whether `candidate` converged.
    pub(super) fn from_convergence(candidate: &SearchResult) -> Self {
        match candidate.is_converged {
            true => Self { is_valid: true, std_errors: None, notices: Vec::new() },
            false => Self::from_failure("the search ended before it converged".into()),
        }
    }

    /// Checks each parameter of an expression and computes the standard errors.
    pub(super) fn from_formula(
        search: &MultistartSearch,
        candidate: &SearchResult,
        names: &[String],
    ) -> Result<Self> {
        search.execution.report_progress(baresim_core::Phase::StandardErrors, Some(candidate.score.value));
        let diagnostics = match FiniteDifferences::new(search.objective, &candidate.point)
            .filter(|_| candidate.is_converged)
        {
            Some(differences) => {
                IdentifiabilityChecker { search, candidate, names }.check_parameters(differences)?
            }
            None => Self::from_convergence(candidate),
        };
        Ok(if search.execution.is_stopped() {
            Self::from_failure("the run was stopped before its end".into())
        } else {
            diagnostics
        })
    }

    fn from_failure(notice: String) -> Self {
        Self { is_valid: false, std_errors: None, notices: vec![notice] }
    }
}

struct IdentifiabilityChecker<'a> {
    search: &'a MultistartSearch<'a>,
    candidate: &'a SearchResult,
    names: &'a [String],
}

impl IdentifiabilityChecker<'_> {
    fn check_parameters(&self, differences: FiniteDifferences) -> Result<FitDiagnostics> {
        let (MultistartSearch { execution: control, objective: exact, bounds: limits, .. }, point) =
            (self.search, &self.candidate.point);
        let free_indices: Vec<usize> = (0..point.len()).filter(|&k| limits[k].0 < limits[k].1).collect();
        let step_lengths: Vec<Option<f64>> =
            free_indices.par_iter().map(|&k| differences.find_parameter_step(k)).collect();
        let (mut parameter_steps, mut notices) = (Vec::new(), Vec::new());
        for (k, step) in free_indices.into_iter().zip(step_lengths) {
            let Some(step) = step else {
                return Ok(FitDiagnostics::from_failure(format!(
                    "{} has no effect on the fit",
                    self.names[k]
                )));
            };
            if self.has_diverged(k, step) {
                return Ok(FitDiagnostics::from_failure(format!(
                    "{} diverged: the fit is no worse at a much larger magnitude",
                    self.names[k]
                )));
            }
            if (point[k] - limits[k].0).min(limits[k].1 - point[k]) < ACTIVE_BOUND_TOLERANCE * step {
                notices.push(format!("{} lies on a bound, which the standard errors ignore", self.names[k]));
            }
            parameter_steps.push((k, step));
        }
        if parameter_steps.is_empty() {
            return Ok(FitDiagnostics { is_valid: true, std_errors: Some(vec![0.0; point.len()]), notices });
        }
        let std_errors = match differences.build_linearization(&parameter_steps) {
            Ok(linearization) => standard_errors::compute_std_errors(control, exact, &linearization),
            Err(k) if self.is_unidentifiable(k, &parameter_steps)? => {
                return Ok(FitDiagnostics::from_failure(format!(
                    "the data do not determine {}: other parameters can compensate for it",
                    self.names[k]
                )));
            }
            Err(_) => None,
        };
        if std_errors.is_none() {
            notices
                .push("there are no standard errors: near the fit, the distribution is far from linear in the parameters".into());
        }
        Ok(FitDiagnostics { is_valid: true, std_errors, notices })
    }

    /// Returns the fitted parameters with entry `k` moved far from 0.
    fn displace_parameter(&self, k: usize, step: f64) -> Vec<f64> {
        let mut point = self.candidate.point.clone();
        point[k] += (DIVERGENCE_PROBE_FACTOR * step.max(point[k].abs())).copysign(point[k]);
        point[k] = point[k].clamp(f64::MIN, f64::MAX);
        point
    }

    /// Returns the increase of `score` over the fit's value, in units of `VALUE_TOLERANCE` times the null
    /// divergence.
    fn compute_scaled_increase(&self, score: Score) -> f64 {
        let increase =
            if score.violation > 0.0 { f64::INFINITY } else { score.value - self.candidate.score.value };
        increase / (VALUE_TOLERANCE * self.search.objective.compute_null_divergence())
    }

    /// A better point beyond a bound is not divergence, because the bound then constrains the parameter.
    fn has_diverged(&self, k: usize, step: f64) -> bool {
        let (point, (lower, upper)) = (self.displace_parameter(k, step), self.search.bounds[k]);
        let increase = self.compute_scaled_increase(self.search.objective.compute_score(&point));
        increase < 1.0 && (increase > -1.0 || (lower..=upper).contains(&point[k]))
    }

    /// Profile test: whether the other parameters reach an equally good fit with `fixed_index` fixed far from
    /// its estimate.
    fn is_unidentifiable(&self, fixed_index: usize, steps: &[(usize, f64)]) -> Result<bool> {
        let MultistartSearch { execution: control, bounds: limits, .. } = self.search;
        let step = |k: usize| {
            steps
                .iter()
                .find(|parameter_step| parameter_step.0 == k)
                .map_or(0.0, |parameter_step| parameter_step.1)
        };
        let point = self.displace_parameter(fixed_index, step(fixed_index));
        let unbounded = (f64::NEG_INFINITY, f64::INFINITY);
        let is_fixed = |k: usize| k == fixed_index || limits[k].0 == limits[k].1;
        let limits: Vec<_> =
            (0..point.len()).map(|k| if is_fixed(k) { (point[k], point[k]) } else { unbounded }).collect();
        let std_devs =
            (0..point.len()).map(|k| clamp_std_dev(step(k).max(point[k].abs()), limits[k])).collect();
        let mut rng = create_rng(control.seed(), RngStream::Search as u64);
        let coarse_minimum =
            self.search.minimize_coarse(&StartPoint { point, std_devs }, &limits, true, &mut rng)?;
        Ok(self.compute_scaled_increase(
            self.search.refine_point(&coarse_minimum.point, &limits, &mut rng)?.score,
        ) < 1.0)
    }
}
