//! The search for real-valued functions of the caller, whose evaluations may be costly. It starts with a
//! quasi-Newton run and a small CMA-ES, and stops once independent runs agree. Only if they disagree do the
//! populations grow, alternating with small local runs as in BIPOP-CMA-ES (Hansen, 2009).

use baresim_core::{Phase, Result};
use rand::RngExt;
use rand_distr::StandardNormal;

use super::batch_evaluator::BatchEvaluator;
use super::black_box::BlackBox;
use super::evolution::{self, DIVERGENCE_THRESHOLD, RunParameters, ZERO_TOLERANCE};
use super::{coordinate_search, quasi_newton};
use crate::solve::candidate::Candidate;
use crate::solve::context::{HostRng, SolveContext, Stage};
use crate::solve::heuristic::PrimalHeuristic;
use crate::solve::settings::StoppingRule;
use crate::solve::state::SearchState;

/// Each global run has this multiple of the population of the last, up to `MAX_POPULATION_SIZE`.
const POPULATION_GROWTH: f64 = 2.0;
const MAX_POPULATION_SIZE: usize = 4096;

/// The initial standard deviation of a global run, in units of the variables' scales.
const GLOBAL_STEP_SIZE: f64 = 0.6;

/// The local runs get this fraction of the evaluations of the global ones.
const LOCAL_EVALUATION_FRACTION: f64 = 0.4;

/// The evaluations of about 40 quasi-Newton iterations.
const RESERVED_EVALUATIONS_PER_VARIABLE: usize = 80;

/// Two results are the same minimum if their values or, in units of the scales, their points agree this well.
pub(super) const VALUE_TOLERANCE: f64 = 1e-10;
const POINT_TOLERANCE: f64 = 1e-6;

/// The kinds of round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Run {
    QuasiNewton,
    /// CMA-ES over the whole domain, with the next population size.
    Global,
    /// CMA-ES with a small population and a random, smaller step size.
    Local,
    CoordinateSearch,
}

/// Each round is one run.
pub(super) struct RestartStrategy<'a> {
    context: &'a SolveContext<'a>,
    /// The evaluators that [`BlackBox::new`] takes.
    evaluators: [&'a BatchEvaluator<'a>; 2],
    global_run_count: usize,
    /// The evaluations of the global runs, and of the local ones.
    evaluation_counts: [u64; 2],
    /// The numbers of global runs that have ended at the incumbent, and that have failed to improve it.
    agreement_count: usize,
    stall_count: usize,
    is_multimodal: bool,
    has_searched_axes: bool,
}

impl<'a> RestartStrategy<'a> {
    pub(super) fn new(context: &'a SolveContext<'a>, evaluators: [&'a BatchEvaluator<'a>; 2]) -> Self {
        Self {
            context,
            evaluators,
            global_run_count: 0,
            evaluation_counts: [0; 2],
            agreement_count: 0,
            stall_count: 0,
            is_multimodal: false,
            has_searched_axes: false,
        }
    }

    fn allows_quasi_newton(&self) -> bool {
        self.context.execution.allows_derivatives()
            && self.context.variable_count() <= quasi_newton::MAX_DIMENSION
    }

    fn select_run(&self, state: &SearchState, round_index: usize) -> Run {
        let [global_count, local_count] = self.evaluation_counts.map(|count| count as f64);
        match () {
            () if round_index == 0 && self.allows_quasi_newton() => Run::QuasiNewton,
            () if !self.is_multimodal || state.incumbent().is_none() => Run::Global,
            () if !self.has_searched_axes => Run::CoordinateSearch,
            () if local_count < LOCAL_EVALUATION_FRACTION * global_count => Run::Local,
            () => Run::Global,
        }
    }

    fn is_bounded(&self, k: usize) -> bool {
        self.context.model.upper[k] - self.context.model.lower[k] <= 3.5 * self.context.scaling.scales[k]
    }

    /// An unbounded variable's scale is a guess. It grows to the incumbent's distance from the center, and
    /// tenfold with each run that finds no feasible point.
    fn compute_scales(&self, state: &SearchState) -> Vec<f64> {
        let scaling = &self.context.scaling;
        let factor = state.incumbent().map_or(10f64.powi(self.global_run_count.min(6) as i32), |incumbent| {
            let square_distance =
                |k: usize| ((incumbent.point[k] - scaling.center[k]) / scaling.scales[k]).powi(2);
            ((0..scaling.center.len()).map(square_distance).sum::<f64>() / scaling.center.len() as f64)
                .sqrt()
                .max(1.0)
        });
        (0..scaling.scales.len())
            .map(|k| scaling.scales[k] * if self.is_bounded(k) { 1.0 } else { factor })
            .collect()
    }

    /// A uniform point of the inner part of the bounds, and a normal one where there are none.
    fn sample_start(&self, scales: &[f64], rng: &mut HostRng) -> Vec<f64> {
        let (model, center) = (&self.context.model, &self.context.scaling.center);
        let sample_entry = |k: usize| match self.is_bounded(k) && !model.is_simplex {
            true => model.lower[k] + (model.upper[k] - model.lower[k]) * rng.random_range(0.1..0.9),
            false => {
                let entry = center[k] + scales[k] * rng.sample::<f64, _>(StandardNormal);
                entry.max(2.0 * model.lower[k] - entry).min(model.upper[k]).max(model.lower[k])
            }
        };
        let mut start = Vec::from_iter((0..center.len()).map(sample_entry));
        self.context.project_to_domain(&mut start);
        start
    }

    /// Executes `run`. Returns its best point, and the spread of the values that it started among.
    fn execute_run(&self, run: Run, state: &SearchState, rng: &mut HostRng) -> (Candidate, f64) {
        let (context, scales) = (self.context, self.compute_scales(state));
        let base_size = 4.0 + (3.0 * (context.variable_count() as f64).ln()).floor();
        let global_size = (base_size * POPULATION_GROWTH.powi(self.global_run_count as i32))
            .min(MAX_POPULATION_SIZE as f64);
        let incumbent_point = state.incumbent().map(|incumbent| incumbent.point.clone());
        let (start, population_size, step_size) = match run {
            Run::QuasiNewton | Run::Global if self.global_run_count == 0 => {
                (Some(context.scaling.center.clone()), base_size, GLOBAL_STEP_SIZE)
            }
            Run::QuasiNewton | Run::Global => (None, global_size, GLOBAL_STEP_SIZE),
            Run::CoordinateSearch => (incumbent_point, base_size, 1e-3),
            Run::Local => {
                let population_size =
                    base_size * (global_size / (4.0 * base_size)).max(1.0).powf(rng.random::<f64>().powi(2));
                (
                    incumbent_point.filter(|_| rng.random_bool(0.3)),
                    population_size,
                    GLOBAL_STEP_SIZE * 0.01f64.powf(rng.random()),
                )
            }
        };
        let start = start.unwrap_or_else(|| self.sample_start(&scales, rng));
        let mut black_box = BlackBox::new(context, self.evaluators, &start, &scales);
        if run == Run::CoordinateSearch {
            coordinate_search::search_axes(&mut black_box);
            let best_point =
                black_box.best.as_ref().map_or(start, |best| black_box.to_point(&best.coordinates));
            black_box = BlackBox::new(context, self.evaluators, &best_point, &scales);
        }
        let origin = vec![0.0; black_box.dimension()];
        let (mut is_converged, mut spread) = (origin.is_empty(), 0.0);
        let cutoff = state.incumbent().map_or(f64::INFINITY, |incumbent| incumbent.value);
        // A constrained run ends slightly infeasible, so it must leave evaluations for the quasi-Newton run.
        let needs_refinement = self.allows_quasi_newton() && black_box.constraint_count() > 0;
        let reserved_count = Some(RESERVED_EVALUATIONS_PER_VARIABLE * origin.len())
            .filter(|&count| needs_refinement && context.evaluations.allows(2 * count))
            .unwrap_or(0);
        let parameters = RunParameters {
            population_size: population_size as usize,
            step_size,
            seed: rng.random(),
            cutoff,
            reserved_count,
        };
        if run == Run::QuasiNewton && !origin.is_empty() {
            let sample = black_box.evaluate_point(origin.clone());
            quasi_newton::minimize_from(&mut black_box, sample, step_size);
        } else if let Some(result) = evolution::run_cma_es(&mut black_box, parameters) {
            (is_converged, spread) = (result.is_converged, result.initial_spread);
            if needs_refinement {
                quasi_newton::minimize_from(&mut black_box, result.last_sample, result.step_size.max(1e-3));
            }
        }
        let coordinates = black_box.best.as_ref().map_or(&origin, |best| &best.coordinates);
        let candidate = context.evaluate_point(black_box.to_point(coordinates));
        let has_diverged = candidate.is_feasible()
            && coordinates.iter().any(|coordinate| coordinate.abs() > DIVERGENCE_THRESHOLD);
        (
            Candidate { is_converged, is_unbounded: candidate.is_unbounded || has_diverged, ..candidate },
            spread,
        )
    }

    fn is_same_minimum(&self, a: &Candidate, b: &Candidate, spread: f64) -> bool {
        let is_near =
            |k: usize| (a.point[k] - b.point[k]).abs() <= POINT_TOLERANCE * self.context.scaling.scales[k];
        let tolerance = VALUE_TOLERANCE * b.value.abs() + 1e3 * ZERO_TOLERANCE * spread;
        a.is_feasible() && ((a.value - b.value).abs() <= tolerance || (0..a.point.len()).all(is_near))
    }
}

impl PrimalHeuristic for RestartStrategy<'_> {
    fn phase(&self) -> Phase {
        Phase::EvolutionStrategy
    }

    fn stopping_rule(&self, _: &SearchState) -> StoppingRule {
        self.context.settings.restarts
    }

    fn is_finished(&self) -> bool {
        let settings = &self.context.settings;
        // A caller who sets a limit has agreed to that many evaluations, where they can still gain.
        let has_limit = self.context.evaluations.has_limit();
        self.agreement_count
            >= settings.restart_agreement_count + usize::from(has_limit) + usize::from(self.is_multimodal)
            || !has_limit && self.stall_count >= settings.restart_stall_count
    }

    fn run_round(&mut self, state: &SearchState, round_index: usize) -> Result<Vec<Candidate>> {
        let (run, first_count) = (self.select_run(state, round_index), self.context.evaluations.count());
        let (mut candidate, spread) =
            self.execute_run(run, state, &mut self.context.create_rng(Stage::LocalSearch, round_index));
        let evaluation_count = self.context.evaluations.count() - first_count;
        log::debug!("{run:?} run: the value {} after {evaluation_count} evaluations", candidate.value);
        // Each evaluation is counted at the cost of sampling it, since the function's own cost is unknown.
        candidate.work = evaluation_count as usize * (20 + self.context.variable_count());
        let is_global = usize::from(run == Run::Global);
        self.evaluation_counts[1 - is_global] += evaluation_count;
        self.global_run_count += is_global;
        self.has_searched_axes |= run == Run::CoordinateSearch;
        match state.incumbent() {
            Some(incumbent) if self.is_same_minimum(&candidate, incumbent, spread) => {
                (self.agreement_count, self.stall_count) =
                    (self.agreement_count + is_global, self.stall_count + is_global);
                let work = candidate.work;
                let best = if incumbent.value < candidate.value { incumbent.clone() } else { candidate };
                candidate = Candidate { is_converged: true, work, ..best };
            }
            incumbent
                if incumbent.is_none_or(|incumbent| candidate.is_better_than(incumbent, 0.0))
                    && candidate.is_feasible() =>
            {
                // The quasi-Newton run may have stopped at a kink, so beating it is no sign of a second minimum.
                self.is_multimodal |= self.global_run_count > 1 && incumbent.is_some();
                (self.agreement_count, self.stall_count) = (is_global, 0);
            }
            incumbent => {
                self.is_multimodal |= incumbent.is_some();
                self.stall_count += is_global;
            }
        }
        Ok(vec![candidate])
    }
}
