//! The elastic program of a linear system (Brown and Graves, 1975): minimizes a norm of the rows' relative
//! violations, subject to the bounds and the simplex.

use baresim_core::SolveControl;
use clarabel::algebra::CscMatrix;
use clarabel::solver::{DefaultSettings, DefaultSolver, IPSolver, SolverStatus, SupportedConeT};

use super::system::LinearSystem;

const SOLVER_TOLERANCE: f64 = 1e-10;

/// A smaller total violation is attributed to the solver's tolerance.
const MIN_VIOLATION: f64 = 1e-7;

/// Scales the squared violations, which would otherwise be near the solver's absolute tolerance.
const SQUARE_WEIGHT: f64 = 1e4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ViolationNorm {
    /// The sum of the magnitudes. It is accurate near 0, and its multipliers are sparse.
    Absolute,
    /// The sum of the squares, each weighted by the share of the variables in its row. It spreads a change
    /// over the cells of a table in proportion to their sizes.
    ChiSquare,
}

pub(super) struct ElasticSolution {
    pub(super) point: Vec<f64>,
    /// The multiplier of each scaled row.
    pub(super) multipliers: Vec<f64>,
    total_violation: f64,
}

impl ElasticSolution {
    pub(super) fn is_infeasible(&self) -> bool {
        self.total_violation > MIN_VIOLATION
    }
}

/// The rows of Ax + s = b with s in `cones`, and A as triplets.
#[derive(Default)]
struct RowBuilder {
    triplets: (Vec<usize>, Vec<usize>, Vec<f64>),
    limits: Vec<f64>,
    cones: Vec<SupportedConeT<f64>>,
}

impl RowBuilder {
    fn add_row(&mut self, terms: impl IntoIterator<Item = (usize, f64)>, limit: f64, is_equality: bool) {
        let row = self.limits.len();
        self.triplets.extend(terms.into_iter().map(|(column, coefficient)| (row, column, coefficient)));
        self.limits.push(limit);
        match (self.cones.last_mut(), is_equality) {
            (Some(SupportedConeT::ZeroConeT(size)), true)
            | (Some(SupportedConeT::NonnegativeConeT(size)), false) => *size += 1,
            (_, true) => self.cones.push(SupportedConeT::ZeroConeT(1)),
            (_, false) => self.cones.push(SupportedConeT::NonnegativeConeT(1)),
        }
    }
}

/// The columns are the variables divided by their scales, then the signed violation of each row, and for the
/// absolute norm then its magnitude.
pub(super) fn solve_elastic_program(
    control: &SolveControl,
    system: &LinearSystem,
    norm: ViolationNorm,
) -> Option<ElasticSolution> {
    let LinearSystem { rows, variables, is_simplex } = system;
    let mut builder = RowBuilder::default();
    let violation_columns = variables.len()..variables.len() + rows.len();
    for (violation_column, row) in violation_columns.clone().zip(rows) {
        let terms =
            || row.terms.iter().map(|&(index, coefficient)| (index, coefficient * variables[index].scale));
        let magnitude = terms().map(|(_, coefficient)| coefficient.abs()).sum::<f64>().max(f64::MIN_POSITIVE);
        let scaled_terms = terms().map(|(index, coefficient)| (index, coefficient / magnitude));
        builder.add_row(
            scaled_terms.chain([(violation_column, -1.0)]),
            -row.constant / magnitude,
            row.is_equality,
        );
    }
    if *is_simplex {
        builder.add_row(variables.iter().map(|variable| variable.scale).enumerate(), 1.0, true);
    }
    for (index, variable) in variables.iter().enumerate() {
        for (sign, limit) in
            [(-1.0, variable.lower), (1.0, variable.upper)].into_iter().filter(|side| side.1.is_finite())
        {
            builder.add_row([(index, sign)], sign * limit / variable.scale, false);
        }
    }
    let mut costs = vec![0.0; violation_columns.end];
    let (mut square_columns, mut square_weights) = (Vec::new(), Vec::new());
    let total_scale: f64 = variables.iter().map(|variable| variable.scale).sum();
    for (column, row) in violation_columns.zip(rows) {
        if norm == ViolationNorm::Absolute {
            [-1.0, 1.0]
                .into_iter()
                .for_each(|sign| builder.add_row([(column, sign), (costs.len(), -1.0)], 0.0, false));
            costs.push(1.0);
        } else {
            square_columns.push(column);
            square_weights.push(
                SQUARE_WEIGHT * row.terms.iter().map(|term| variables[term.0].scale).sum::<f64>()
                    / total_scale,
            );
        }
    }
    let RowBuilder { triplets: (row_indices, column_indices, values), limits, cones } = builder;
    let matrix = CscMatrix::new_from_triplets(limits.len(), costs.len(), row_indices, column_indices, values);
    let hessian = CscMatrix::new_from_triplets(
        costs.len(),
        costs.len(),
        square_columns.clone(),
        square_columns,
        square_weights,
    );
    let settings = DefaultSettings {
        verbose: false,
        tol_feas: SOLVER_TOLERANCE,
        tol_gap_abs: SOLVER_TOLERANCE,
        tol_gap_rel: SOLVER_TOLERANCE,
        ..DefaultSettings::default()
    };
    let mut solver = (!rows.is_empty())
        .then(|| DefaultSolver::new(&hessian, &costs, &matrix, &limits, &cones, settings))?
        .ok()?;
    let token = control.token().clone();
    solver.set_termination_callback(move |_: &_| token.stop_reason().is_some());
    solver.solve();
    let solution = &solver.solution;
    matches!(solution.status, SolverStatus::Solved | SolverStatus::AlmostSolved).then(|| ElasticSolution {
        point: variables.iter().zip(&solution.x).map(|(variable, value)| variable.scale * value).collect(),
        multipliers: solution.z[..rows.len()].to_vec(),
        total_violation: solution.obj_val.min(solution.obj_val_dual),
    })
}
