//! The dual function of a convex program, by one reverse pass over its nodes.
//!
//! The Lagrangian starts as an affine function of the decision variables and the nodes. Each node in turn is
//! replaced by an affine minorant in its arguments. What remains is affine in the decision variables, and is
//! minimized over their bounds. Every step is valid for any multipliers and slopes, so only this file and
//! [`minorant`](super::minorant) need to be trusted, not the code that chooses them.

use baresim_model::model::AffineExpr;

use super::linear::{add_linear_minimum, find_linear_minimizer};
use super::minorant::{compute_intercept, set_tangent_slopes};
use super::summation::CompensatedSum;
use crate::convex_program::{ConvexProgram, Evaluation, NodeKind};

/// A point of the dual problem.
#[derive(Clone)]
pub(crate) struct DualPoint {
    /// One for each row of the program.
    pub(crate) multipliers: Vec<f64>,
    /// The slope of each node's minorant with respect to each of its arguments.
    pub(crate) slopes: Vec<f64>,
}

impl DualPoint {
    /// Takes the tangent of each node at `evaluation`. `get_branch_weights` may give, for the variable index
    /// of a maximum in the model, the weight of each branch in its subgradient.
    pub(crate) fn from_tangents(
        program: &ConvexProgram,
        evaluation: &Evaluation,
        row_multipliers: &[f64],
        get_branch_weights: impl Fn(usize) -> Option<Vec<f64>>,
    ) -> Self {
        let (mut multipliers, mut slopes) = (row_multipliers.to_vec(), vec![0.0; program.arguments.len()]);
        multipliers.resize(program.rows.len(), 0.0);
        for node in &program.nodes {
            let slopes = &mut slopes[node.arguments.clone()];
            match node
                .atom_index
                .and_then(&get_branch_weights)
                .filter(|weights| weights.iter().any(|&x| x > 0.0))
            {
                Some(weights) if node.kind == NodeKind::Norm => slopes[0] = weights[0] - weights[1],
                Some(weights) => slopes.copy_from_slice(&weights),
                None => set_tangent_slopes(node, &evaluation.arguments[node.arguments.clone()], slopes),
            }
        }
        Self { multipliers, slopes }
    }
}

/// An affine minorant of the Lagrangian.
pub(super) struct Minorant {
    /// The coefficient of each decision variable, followed by that of each node before it was replaced.
    pub(super) coefficients: Vec<CompensatedSum>,
    constant: CompensatedSum,
    /// The objective's own coefficient of each decision variable.
    costs: Vec<f64>,
}

impl Minorant {
    /// The minorant for `dual`, which is first moved into the dual's domain. A Farkas certificate has an
    /// `objective_weight` of 0.
    pub(super) fn new(program: &ConvexProgram, objective_weight: f64, dual: &mut DualPoint) -> Self {
        let coefficients = vec![CompensatedSum::default(); program.index_count];
        let mut minorant = Self { coefficients, constant: CompensatedSum::default(), costs: Vec::new() };
        minorant.add_expression(program, program.objective, objective_weight, objective_weight);
        minorant.costs =
            minorant.coefficients[..program.variable_count()].iter().map(|cost| cost.value()).collect();
        for (&(expr, is_equality), multiplier) in program.rows.iter().zip(&mut dual.multipliers) {
            *multiplier = if is_equality { *multiplier } else { multiplier.max(0.0) };
            minorant.add_expression(program, expr, *multiplier, multiplier.abs());
        }
        for node in program.nodes.iter().rev() {
            let coefficient = minorant.coefficients[node.index];
            let (weight, slopes) = (coefficient.value(), &mut dual.slopes[node.arguments.clone()]);
            let intercept = compute_intercept(node, slopes);
            if weight == 0.0 && node.kind != NodeKind::Identity {
                continue;
            }
            let term =
                if weight * node.curvature < 0.0 { f64::NEG_INFINITY } else { weight * intercept.value() };
            minorant.constant.add_with_magnitude(term, coefficient.magnitude * intercept.magnitude);
            for (&argument, &slope) in program.get_arguments(node).iter().zip(&*slopes) {
                minorant.add_expression(
                    program,
                    argument,
                    weight * slope,
                    coefficient.magnitude * slope.abs(),
                );
            }
        }
        minorant
    }

    fn add_expression(
        &mut self,
        program: &ConvexProgram,
        expr: AffineExpr,
        weight: f64,
        weight_magnitude: f64,
    ) {
        if weight_magnitude != 0.0 {
            let view = program.view(expr);
            self.constant.add_with_magnitude(weight * view.constant, weight_magnitude * view.constant.abs());
            for (index, coefficient) in view.terms() {
                self.coefficients[index]
                    .add_with_magnitude(weight * coefficient, weight_magnitude * coefficient.abs());
            }
        }
    }

    /// The minimum over the variable bounds. A negligible coefficient is evaluated at `point`.
    pub(super) fn minimize(&self, program: &ConvexProgram, point: &[f64]) -> CompensatedSum {
        let mut minimum = self.constant;
        for (k, &cost) in self.costs.iter().enumerate() {
            add_linear_minimum(&mut minimum, self.coefficients[k], cost, program.get_bounds(k), point[k]);
        }
        minimum
    }

    /// The decrease of the minorant when variable `k` moves from `value` to its minimizer.
    pub(super) fn compute_decrease(&self, program: &ConvexProgram, k: usize, value: f64) -> f64 {
        let minimizer =
            find_linear_minimizer(self.coefficients[k], self.costs[k], program.get_bounds(k), value);
        self.coefficients[k].value() * (value - minimizer)
    }
}
