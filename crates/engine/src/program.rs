//! The expressions that a sampling pass evaluates at each replicate, and their evaluation in f64.

use baresim_model::expr::{BulkEvaluator, Evaluator, Graph, NodeId};

use crate::law::Law;

/// The most replicates that a batch function gets in one call. A stop takes effect between calls.
const MAX_BATCH_SIZE: usize = 4096;

/// The map from the draws V to the evaluated point `q`.
#[derive(Clone, Debug, Default)]
pub struct Projection {
    /// The bounds that V is clipped to. `lower` and `upper` are both empty if there are none.
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    /// Whether V is then divided by its sum.
    pub normalize: bool,
}

impl Projection {
    pub(super) fn has_bounds(&self) -> bool {
        self.lower.iter().chain(&self.upper).any(|bound| bound.is_finite())
    }

    /// The lower and upper bounds of the component at `index`.
    pub(super) fn bounds(&self, index: usize) -> (f64, f64) {
        let get_bound = |bounds: &[f64], default_bound| bounds.get(index).copied().unwrap_or(default_bound);
        (get_bound(&self.lower, f64::NEG_INFINITY), get_bound(&self.upper, f64::INFINITY))
    }

    pub(super) fn project_point(&self, point: &mut [f64]) {
        point.iter_mut().zip(&self.lower).for_each(|(x, &lower_bound)| *x = x.max(lower_bound));
        point.iter_mut().zip(&self.upper).for_each(|(x, &upper_bound)| *x = x.min(upper_bound));
        if self.normalize {
            let total: f64 = point.iter().sum();
            point.iter_mut().for_each(|x| *x /= total);
        }
    }
}

/// `constant` + Σ `coefficients[k]`·Z_k, where Z_k is the sum of block k, standardized to mean 0 and variance
/// 1.
#[derive(Clone, Debug)]
pub struct LogWeight {
    pub constant: f64,
    pub coefficients: Vec<f64>,
}

/// Scalar nodes of a graph, to be evaluated at each replicate.
pub(super) struct Program<'a> {
    pub(super) graph: &'a Graph,
    /// A constraint violation when ranking, or an event indicator in importance sampling.
    pub(super) predicate: NodeId,
    pub(super) objective: NodeId,
    pub(super) law: Law,
    pub(super) projection: Projection,
    /// K, the number of blocks.
    pub(super) block_count: usize,
    /// The number of log weights per population.
    pub(super) log_weight_count: usize,
    /// Additional log weights, as functions of the point and of V before projection. Only the host evaluates
    /// the second.
    pub(super) point_log_weight: Option<NodeId>,
    pub(super) sums_log_weight: Option<NodeId>,
}

impl Program<'_> {
    /// The nodes that are functions of the point: the predicate, the objective, and any `point_log_weight`.
    pub(super) fn roots(&self) -> Vec<NodeId> {
        [self.predicate, self.objective].into_iter().chain(self.point_log_weight).collect()
    }
}

/// The outputs of a program for one replicate.
#[derive(Clone, Copy, Debug)]
pub(super) struct SampleEvaluation {
    pub(super) predicate: f64,
    pub(super) objective: f64,
    pub(super) log_weight: f64,
}

/// Evaluates a program in f64.
pub(super) struct HostEvaluator<'a> {
    program: &'a Program<'a>,
    point_evaluator: Evaluator<'a>,
    /// Replaces `point_evaluator` if the program calls a function that takes a whole batch.
    bulk_evaluator: BulkEvaluator<'a>,
    sums_evaluator: Evaluator<'a>,
}

impl<'a> HostEvaluator<'a> {
    pub(super) fn new(program: &'a Program) -> Self {
        let sums_evaluator = Evaluator::new(program.graph, program.sums_log_weight.as_slice());

        let bulk_evaluator = BulkEvaluator::new(program.graph, program.roots());
        Self {
            program,
            point_evaluator: Evaluator::new(program.graph, &program.roots()),
            bulk_evaluator,
            sums_evaluator,
        }
    }

    /// The number of replicates that `evaluate_samples` should get at once.
    pub(super) fn batch_size(&self) -> usize {
        if self.bulk_evaluator.has_vectorized_calls() { MAX_BATCH_SIZE } else { 1 }
    }

    /// Appends to `evaluations` the outputs at each row of `draws`, which are projected in place.
    pub(super) fn evaluate_samples(&mut self, draws: &mut [f64], evaluations: &mut Vec<SampleEvaluation>) {
        let Self { program, sums_evaluator, bulk_evaluator, .. } = self;
        if draws.len() == program.block_count {
            return evaluations.push(self.evaluate_sample(draws));
        }
        let project_row = |row: &mut [f64]| {
            sums_evaluator.evaluate_points(row);
            program.projection.project_point(row);
            program.sums_log_weight.map_or(0.0, |node| sums_evaluator.values(node)[0])
        };
        let log_weights = Vec::from_iter(draws.chunks_exact_mut(program.block_count).map(project_row));
        let outputs = bulk_evaluator.evaluate_rows(draws, program.block_count);
        evaluations.extend(outputs.chunks(bulk_evaluator.output_count()).zip(log_weights).map(
            |(row, log_weight)| SampleEvaluation {
                predicate: row[0],
                objective: row[1],
                log_weight: row.get(2).unwrap_or(&0.0) + log_weight,
            },
        ));
    }

    /// Evaluates the program at `draws`, the vector V, which is projected in place.
    pub(super) fn evaluate_sample(&mut self, draws: &mut [f64]) -> SampleEvaluation {
        let Self { program, point_evaluator, sums_evaluator, .. } = self;
        sums_evaluator.evaluate_points(draws);
        program.projection.project_point(draws);
        point_evaluator.evaluate_points(draws);
        let get_log_weight = |evaluator: &Evaluator, node: Option<NodeId>| {
            node.map_or(0.0, |node_id| evaluator.values(node_id)[0])
        };
        let [predicate, objective] =
            [program.predicate, program.objective].map(|root| point_evaluator.values(root)[0]);
        SampleEvaluation {
            predicate,
            objective,
            log_weight: get_log_weight(point_evaluator, program.point_log_weight)
                + get_log_weight(sums_evaluator, program.sums_log_weight),
        }
    }
}
