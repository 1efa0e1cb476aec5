//! Assembles the conic solver's matrices row by row, and records how its duals map back to the program.

use baresim_model::model::AffineExpr;
use clarabel::solver::SupportedConeT;

use super::scaling::Scaling;
use crate::certificate::DualPoint;

/// A quantity that a row of a cone may contain.
#[derive(Clone, Copy)]
pub(super) enum Operand {
    /// The expression of a row of the program.
    Row(usize),
    /// The argument at a position in the program's argument list.
    Argument(usize),
    /// A decision variable or the value of a node.
    Variable(usize),
    /// A column of the conic problem that has no variable of the program.
    Column(usize),
    Constant(f64),
}

/// A linear combination of operands.
pub(super) type Combination = Vec<(Operand, f64)>;

/// The problem of minimizing `costs`·z + ½ Σ `curvatures`·z² subject to `constants` − `entries`·z ∈ `cones`.
pub(super) struct ConicProblem<'a> {
    pub(super) scaling: &'a Scaling<'a>,
    /// The column of each variable index whose unit is not 0. Decision variables come first.
    pub(super) column_indices: Vec<Option<usize>>,
    pub(super) costs: Vec<f64>,
    pub(super) curvatures: Vec<(usize, f64)>,
    /// (row, column, coefficient).
    pub(super) entries: Vec<(usize, usize, f64)>,
    pub(super) constants: Vec<f64>,
    pub(super) cones: Vec<SupportedConeT<f64>>,
    /// (row, operand, coefficient).
    dual_entries: Vec<(usize, Operand, f64)>,
}

impl<'a> ConicProblem<'a> {
    /// A problem with no rows, and a column for each decision variable that is not fixed.
    pub(super) fn new(scaling: &'a Scaling) -> Self {
        let mut problem = Self {
            scaling,
            column_indices: vec![None; scaling.units.len()],
            costs: Vec::new(),
            curvatures: Vec::new(),
            entries: Vec::new(),
            constants: Vec::new(),
            cones: Vec::new(),
            dual_entries: Vec::new(),
        };
        for k in (0..scaling.program.variable_count()).filter(|&k| scaling.units[k] > 0.0) {
            problem.column_indices[k] = Some(problem.add_column());
        }
        problem
    }

    pub(super) fn add_column(&mut self) -> usize {
        self.costs.push(0.0);
        self.costs.len() - 1
    }

    /// Requires the vector of `rows` to lie in `cone`.
    pub(super) fn add_cone<R: AsRef<[(Operand, f64)]>>(
        &mut self,
        cone: SupportedConeT<f64>,
        rows: impl IntoIterator<Item = R>,
    ) {
        self.cones.push(cone);
        rows.into_iter().for_each(|row| self.add_row(row.as_ref()));
    }

    pub(super) fn add_nonnegative(&mut self, row: &[(Operand, f64)]) {
        self.add_cone(SupportedConeT::NonnegativeConeT(1), [row]);
    }

    pub(super) fn add_zero(&mut self, row: &[(Operand, f64)]) {
        self.add_cone(SupportedConeT::ZeroConeT(1), [row]);
    }

    fn add_row(&mut self, operands: &[(Operand, f64)]) {
        let (row, program, mut constant) = (self.constants.len(), self.scaling.program, 0.0);
        for &(operand, factor) in operands.iter().filter(|operand| operand.1 != 0.0) {
            let expr = match operand {
                Operand::Row(row_index) => program.rows[row_index].0,
                Operand::Argument(position) => program.arguments[position],
                Operand::Variable(index) => AffineExpr::from_variable(index),
                Operand::Column(column) => {
                    self.entries.push((row, column, -factor));
                    continue;
                }
                Operand::Constant(value) => {
                    constant += factor * value;
                    continue;
                }
            };
            constant += factor * self.scaling.evaluate(expr);
            for (index, coefficient) in program.view(expr).terms() {
                let entry = -factor * coefficient * self.scaling.units[index];
                self.entries.extend(self.column_indices[index].map(|column| (row, column, entry)));
            }
            self.dual_entries.push((row, operand, factor));
        }
        self.constants.push(constant);
    }

    /// Overwrites `dual` with what `cone_duals` imply. `weights` holds the objective's coefficient for each
    /// node that has no epigraph, and 0 for any other variable index.
    pub(super) fn extract_dual_point(&self, cone_duals: &[f64], mut weights: Vec<f64>, dual: &mut DualPoint) {
        let mut weighted_slopes = vec![0.0; dual.slopes.len()];
        for &(row, operand, factor) in &self.dual_entries {
            match operand {
                Operand::Row(row_index) => dual.multipliers[row_index] = -cone_duals[row] * factor,
                Operand::Argument(position) => weighted_slopes[position] -= cone_duals[row] * factor,
                Operand::Variable(index) => weights[index] += cone_duals[row] * factor,
                Operand::Column(_) | Operand::Constant(_) => {}
            }
        }
        for node in self.scaling.program.nodes.iter().filter(|node| weights[node.index] != 0.0) {
            for position in node.arguments.clone() {
                dual.slopes[position] = weighted_slopes[position] / weights[node.index];
            }
        }
    }
}
