//! The problem as one local search sees it: real-valued functions of the free variables, in units of their
//! scales.

use baresim_optimize::cma_es::Score;

use super::batch_evaluator::BatchEvaluator;
use super::elimination::VariableElimination;
use crate::solve::context::SolveContext;

/// A point and the function values there.
#[derive(Clone, Debug)]
pub(super) struct Sample {
    pub(super) coordinates: Vec<f64>,
    /// The minimized objective. It is +∞ if it or a constraint is undefined.
    pub(super) value: f64,
    /// Each inequality's violation, which is negative where it has slack.
    pub(super) constraints: Vec<f64>,
    /// The violation of the equalities, and of the bounds of the variables that they determine.
    pub(super) equality_violation: f64,
}

impl Sample {
    /// The score that ranks every feasible sample before any other.
    pub(super) fn to_score(&self) -> Score {
        let violation = self.constraints.iter().map(|violation| violation.max(0.0)).sum::<f64>()
            + self.equality_violation;
        Score {
            violation: if self.value < f64::INFINITY { violation } else { f64::INFINITY },
            value: self.value,
        }
    }
}

/// Evaluates samples, and keeps the best.
pub(super) struct BlackBox<'a> {
    pub(super) context: &'a SolveContext<'a>,
    /// Outputs the objective, and then each inequality's violation.
    functions: &'a BatchEvaluator<'a>,
    elimination: VariableElimination<'a>,
    /// The value of each free variable at the coordinate 0, and its change per unit.
    origin: Vec<f64>,
    scales: Vec<f64>,
    pub(super) lower: Vec<f64>,
    pub(super) upper: Vec<f64>,
    pub(super) best: Option<Sample>,
}

impl<'a> BlackBox<'a> {
    /// The coordinates are 0 at `start`.
    pub(super) fn new(
        context: &'a SolveContext<'a>,
        [functions, residuals]: [&'a BatchEvaluator<'a>; 2],
        start: &[f64],
        scales: &[f64],
    ) -> Self {
        let elimination = VariableElimination::new(context, residuals, start);
        let (origin, scales) =
            (elimination.select_free_entries(start), elimination.select_free_entries(scales));
        let [lower, upper] = [&context.model.lower, &context.model.upper].map(|bounds| {
            let bounds = elimination.select_free_entries(bounds);
            (0..origin.len()).map(|k| (bounds[k] - origin[k]) / scales[k]).collect()
        });
        Self { context, functions, elimination, origin, scales, lower, upper, best: None }
    }

    pub(super) fn dimension(&self) -> usize {
        self.origin.len()
    }

    pub(super) fn constraint_count(&self) -> usize {
        self.functions.output_count() - 1
    }

    /// The magnitude of variable `k` at `coordinate`, in units of its scale and at least 1. Rounding errors
    /// are proportional to it.
    pub(super) fn get_magnitude(&self, k: usize, coordinate: f64) -> f64 {
        (self.origin[k] / self.scales[k] + coordinate).abs().max(1.0)
    }

    /// Evaluates the functions at each of `batch`, which must be within the bounds, in one call.
    pub(super) fn evaluate_batch(&mut self, batch: Vec<Vec<f64>>) -> Vec<Sample> {
        let (points, equality_violations) = self.reconstruct_points(&batch);
        let outputs = self.functions.evaluate_points(&points);
        self.context.execution.add_replicates(batch.len() as u64);
        let rows =
            batch.into_iter().zip(equality_violations).zip(outputs.chunks(self.functions.output_count()));
        let samples = Vec::from_iter(rows.map(|((coordinates, equality_violation), outputs)| Sample {
            coordinates,
            value: if outputs.iter().any(|output| output.is_nan()) { f64::INFINITY } else { outputs[0] },
            constraints: outputs[1..].to_vec(),
            equality_violation,
        }));
        for sample in &samples {
            if self.best.as_ref().is_none_or(|best| sample.to_score().compare(&best.to_score()).is_lt()) {
                self.best = Some(sample.clone());
            }
        }
        samples
    }

    pub(super) fn evaluate_point(&mut self, coordinates: Vec<f64>) -> Sample {
        self.evaluate_batch(vec![coordinates]).remove(0)
    }

    /// The point of the problem that `coordinates` stand for.
    pub(super) fn to_point(&self, coordinates: &[f64]) -> Vec<f64> {
        self.reconstruct_points(&[coordinates.to_vec()]).0.concat()
    }

    fn reconstruct_points(&self, batch: &[Vec<f64>]) -> (Vec<Vec<f64>>, Vec<f64>) {
        let to_free_entries = |coordinates: &Vec<f64>| {
            (0..coordinates.len()).map(|k| self.origin[k] + self.scales[k] * coordinates[k]).collect()
        };
        self.elimination.reconstruct_points(&Vec::from_iter(batch.iter().map(to_free_entries)))
    }
}
