//! Local search by CMA-ES (Hansen and Ostermeier, 2001) with restarts, in f64.

use baresim_optimize::cma_es::{Score, Search};
use rand::RngExt;

use super::batch_evaluator::BatchEvaluator;
use super::elimination::VariableElimination;
use super::evolution::{DIVERGENCE_THRESHOLD, limit_population_size};
use crate::solve::context::{HostRng, SolveContext};
use crate::solve::feasibility::Candidate;

/// A search first converges to `COARSE_TOLERANCE`. It continues to `FINE_TOLERANCE` only if its value is then
/// within `REFINEMENT_THRESHOLD` of the best known value. All three are relative.
const COARSE_TOLERANCE: f64 = 1e-4;
const REFINEMENT_THRESHOLD: f64 = 3e-3;
const FINE_TOLERANCE: f64 = 1e-10;

/// A restart from a point confirms it if the two objective values agree to this relative tolerance.
const CONFIRMATION_TOLERANCE: f64 = 1e-6;
const MAX_RESTART_COUNT: usize = 8;

/// The initial standard deviations of a restart, as a fraction of the variable scales.
const RESTART_STEP_SIZE: f64 = 0.01;

/// A perturbation's standard deviations are up to this multiple of a restart's.
const MAX_PERTURBATION_FACTOR: f64 = 50.0;

/// Population size per free variable. With a smaller one, the distribution converges prematurely at a
/// constraint boundary.
const POPULATION_PER_VARIABLE: usize = 6;
const MIN_POPULATION_SIZE: usize = 24;
const MAX_POPULATION_SIZE: usize = 256;

const MAX_WORK: usize = 100_000_000;

/// The evaluators that rank CMA-ES samples.
pub(super) struct CmaEsLocalSearch<'a> {
    pub(super) context: &'a SolveContext<'a>,
    /// Outputs the violation of the inequality constraints, and the objective.
    pub(super) scores: BatchEvaluator<'a>,
    pub(super) residuals: BatchEvaluator<'a>,
}

impl CmaEsLocalSearch<'_> {
    /// Finds a local minimum from `start`. A search that cannot improve on `best_known` terminates early.
    pub(super) fn minimize_from(
        &self,
        start: &[f64],
        std_devs: &[f64],
        best_known: Option<&Candidate>,
        rng: &mut HostRng,
    ) -> Candidate {
        let mut work = 0;
        let mut best = self.run_cma_es(start, std_devs, best_known, rng, &mut work);
        for _ in 0..MAX_RESTART_COUNT {
            let is_improvement = best_known.is_none_or(|best_known| {
                best.is_better_than(
                    best_known,
                    if best_known.is_converged { CONFIRMATION_TOLERANCE } else { -CONFIRMATION_TOLERANCE },
                )
            });
            if !is_improvement
                || best.is_unbounded
                || work > self.context.scale_budget(MAX_WORK)
                || self.context.is_stopped()
            {
                break;
            }
            let previous = best.clone();
            best = self.confirm_minimum(best, rng, &mut work);
            if !best.is_converged
                && best.is_feasible()
                && !best.is_better_than(&previous, CONFIRMATION_TOLERANCE)
            {
                // At a sharp vertex, almost every sample of a restart is infeasible. A second search from
                // `start` approaches it from the interior.
                best = self.merge_results(best, self.run_cma_es(start, std_devs, None, rng, &mut work));
            }
            if best.is_converged
                || !best.is_feasible() && !best.is_better_than(&previous, CONFIRMATION_TOLERANCE)
            {
                return Candidate { work, ..best };
            }
        }
        // A result that matches a confirmed minimum needs no restart.
        let is_converged = best_known
            .is_some_and(|best_known| best_known.is_converged && self.is_same_minimum(&best, best_known));
        Candidate { work, is_converged, ..best }
    }

    /// Perturbation step of iterated local search: restarts CMA-ES from `incumbent` with a large step size.
    /// Unlike the cross-entropy stage it adapts a full covariance, so it can follow a curved valley across
    /// discontinuities and local barriers.
    pub(super) fn perturb_incumbent(
        &self,
        incumbent: &Candidate,
        best_known: Option<&Candidate>,
        rng: &mut HostRng,
    ) -> Candidate {
        let relative_step = RESTART_STEP_SIZE * MAX_PERTURBATION_FACTOR.powf(rng.random());
        self.minimize_from(
            &incumbent.point,
            &self.compute_std_devs(&incumbent.point, relative_step),
            best_known,
            rng,
        )
    }

    fn compute_std_devs(&self, point: &[f64], relative_step: f64) -> Vec<f64> {
        self.context
            .scaling
            .scales
            .iter()
            .zip(point)
            .map(|(scale, x)| relative_step * scale.max(x.abs()))
            .collect()
    }

    /// Restarts CMA-ES from `candidate` to confirm that it is a local minimum.
    pub(super) fn confirm_minimum(
        &self,
        candidate: Candidate,
        rng: &mut HostRng,
        work: &mut usize,
    ) -> Candidate {
        let restart_result = self.run_cma_es(
            &candidate.point,
            &self.compute_std_devs(&candidate.point, RESTART_STEP_SIZE),
            None,
            rng,
            work,
        );
        self.merge_results(candidate, restart_result)
    }

    /// Returns the better of `candidate` and `restart_result`, marked as converged if they agree.
    fn merge_results(&self, candidate: Candidate, restart_result: Candidate) -> Candidate {
        let is_converged = restart_result.is_converged && self.is_same_minimum(&restart_result, &candidate);
        Candidate {
            is_converged,
            ..if restart_result.is_better_than(&candidate, 0.0) { restart_result } else { candidate }
        }
    }

    /// Whether `a` and `b` are feasible and have equal values. Near a minimum of 0, their points must be
    /// equal instead.
    fn is_same_minimum(&self, a: &Candidate, b: &Candidate) -> bool {
        let is_near = |k: usize| {
            (a.point[k] - b.point[k]).abs() <= CONFIRMATION_TOLERANCE * self.context.scaling.scales[k]
        };
        let has_equal_value = (a.value - b.value).abs() <= CONFIRMATION_TOLERANCE * b.value.abs();
        a.is_feasible() && b.is_feasible() && (has_equal_value || (0..a.point.len()).all(is_near))
    }

    fn run_cma_es(
        &self,
        start: &[f64],
        std_devs: &[f64],
        best_known: Option<&Candidate>,
        rng: &mut HostRng,
        work: &mut usize,
    ) -> Candidate {
        let SolveContext { execution, model, scaling, .. } = self.context;
        let elimination = VariableElimination::new(self.context, &self.residuals, start);
        let free_count = elimination.free_indices.len();
        let population_size =
            (POPULATION_PER_VARIABLE * free_count).clamp(MIN_POPULATION_SIZE, MAX_POPULATION_SIZE);
        let population_size = limit_population_size(population_size, free_count);
        let clamped_std_devs: Vec<f64> = std_devs
            .iter()
            .zip(&scaling.scales)
            .map(|(std_dev, scale)| std_dev.max(0.1 * RESTART_STEP_SIZE * scale))
            .collect();
        let search = Search::new(
            &elimination.select_free_entries(start),
            &elimination.select_free_entries(&clamped_std_devs),
            rng.random(),
        );
        let Ok(search) = search.and_then(|search| {
            search.within(
                &elimination.select_free_entries(&model.lower),
                &elimination.select_free_entries(&model.upper),
            )
        }) else {
            // There are no free variables, so the equalities determine the point.
            return Candidate {
                is_converged: free_count == 0,
                ..self.context.evaluate_point(elimination.reconstruct_points(&[Vec::new()]).0.concat())
            };
        };
        let mut search = search.population(population_size).tolerance(COARSE_TOLERANCE);
        let has_diverged = |x: &[f64]| {
            x.iter()
                .zip(&elimination.free_indices)
                .any(|(x, &k)| x.abs() > DIVERGENCE_THRESHOLD * scaling.scales[k])
        };
        let (mut value_history, mut is_dominated) = (Vec::new(), false);
        for is_fine in [false, true] {
            while *work <= self.context.scale_budget(MAX_WORK) && !self.context.is_stopped() {
                let (points, equality_violations) = elimination.reconstruct_points(&search.ask());
                let outputs = self.scores.evaluate_points(&points);
                let score = |(pair, equality_violation): (&[f64], f64)| Score {
                    violation: pair[0] + equality_violation,
                    value: pair[1],
                };
                search.tell(&outputs.chunks(2).zip(equality_violations).map(score).collect::<Vec<_>>());
                execution.add_replicates(population_size as u64);
                *work += population_size
                    * (self.scores.work_per_point
                        + 3 * self.residuals.work_per_point
                        + free_count.min(100) * free_count / 100
                        + free_count / 4);
                value_history.extend(search.best().map(|best| best.1.value));
                if search.is_settled() || search.best().is_some_and(|best| has_diverged(best.0)) {
                    break;
                }
            }
            let is_worse_than = |best_known: &Candidate| {
                search.best().is_none_or(|(_, score)| {
                    score.violation > 0.0
                        || score.value > best_known.value + REFINEMENT_THRESHOLD * best_known.value.abs()
                })
            };
            if !is_fine && best_known.is_some_and(is_worse_than) {
                is_dominated = search.is_settled();
                break;
            }
            search = search.tolerance(FINE_TOLERANCE);
        }
        let final_point = search.best().map_or_else(|| search.centre(), |best| best.0.to_vec());
        let candidate = self
            .context
            .evaluate_point(elimination.reconstruct_points(std::slice::from_ref(&final_point)).0.concat());
        // Decaying improvements indicate a finite infimum that is not attained, not an unbounded objective.
        let value_at_quarter = |quarters: usize| value_history[(value_history.len() - 1) * quarters / 4];
        let is_unbounded = candidate.is_unbounded
            || candidate.is_feasible()
                && has_diverged(&final_point)
                && value_at_quarter(3) - value_at_quarter(4)
                    > 0.25 * (value_at_quarter(2) - value_at_quarter(3))
                && value_at_quarter(4) < value_at_quarter(3);
        Candidate {
            is_converged: search.is_settled() && !has_diverged(&final_point),
            is_dominated,
            is_unbounded,
            ..candidate
        }
    }
}
