//! Corrects an approximate dual point so that the Lagrangian is stationary to rounding error.
//!
//! A solver leaves small residuals in the gradient of the Lagrangian, and along an unbounded variable any
//! residual makes the bound −∞. The correction is a Gauss–Newton step of least weighted norm. Nothing here is
//! trusted: the corrected point is evaluated again.

use baresim_model::model::AffineExpr;

use super::lagrangian::{DualPoint, Minorant};
use super::least_norm::SparseSystem;
use crate::convex_program::{ConvexProgram, Evaluation, Node, NodeKind, compute_norm};

/// A dual variable that a correction reduces below this fraction of its value is set to exactly 0.
const CANCELLATION_RATIO: f64 = 1e-7;

/// A row is active, and the slopes of a norm are on the unit sphere, within this relative tolerance.
const ACTIVE_TOLERANCE: f64 = 1e-7;

/// What a step along one direction changes.
#[derive(Clone, Copy)]
enum Target {
    Multiplier(usize),
    /// The slope at `position` changes by the step over `weight`, and that at `opposite` by its negative.
    Slope {
        position: usize,
        opposite: Option<usize>,
        weight: f64,
    },
    /// The weight of a node, which follows from the other dual variables.
    NodeWeight,
}

/// The data that stay fixed while a dual point is corrected.
pub(super) struct Repair<'a> {
    pub(super) program: &'a ConvexProgram<'a>,
    pub(super) evaluation: &'a Evaluation,
    /// The magnitude of the Lagrangian's value, which sets the cost of changing each dual variable.
    pub(super) value_scale: f64,
}

/// The linearized stationarity conditions: one equation for each constrained variable and each node whose
/// weight can change.
struct Linearization<'a> {
    program: &'a ConvexProgram<'a>,
    equation_indices: Vec<Option<usize>>,
    system: SparseSystem,
    targets: Vec<(Target, f64)>,
}

impl Linearization<'_> {
    /// Adds an unknown whose unit changes the Lagrangian by `scale`·Σ factor·expr over `operands`.
    fn add_direction(
        &mut self,
        target: Target,
        scale: f64,
        operands: impl IntoIterator<Item = (AffineExpr, f64)>,
    ) {
        if !(scale > 0.0 && scale.is_finite()) {
            return;
        }
        let entry_count = self.system.entries.len();
        for (expr, factor) in operands.into_iter().filter(|operand| operand.1 != 0.0) {
            for (index, coefficient) in self.program.view(expr).terms() {
                if index >= self.program.variable_count() && self.equation_indices[index].is_none() {
                    self.equation_indices[index] = Some(self.system.add_equation(0.0, 0.0));
                }
                let entry = |equation| (self.targets.len(), equation, scale * factor * coefficient);
                self.system.entries.extend(self.equation_indices[index].map(entry));
            }
        }
        if self.system.entries.len() > entry_count {
            self.targets.push((target, scale));
        }
    }
}

impl Repair<'_> {
    /// Moves the residual of each of `variables` into the slope of a univariate node of that variable alone,
    /// if it has one. Returns whether any slope changed.
    pub(super) fn absorb_residuals(
        &self,
        minorant: &Minorant,
        mut variables: Vec<bool>,
        dual: &mut DualPoint,
    ) -> bool {
        let mut is_changed = false;
        for node in self.program.nodes.iter().filter(|node| matches!(node.kind, NodeKind::Univariate(..))) {
            let (position, weight) = (node.arguments.start, minorant.coefficients[node.index].value());
            if let Some((k, coefficient)) =
                self.program.view(self.program.arguments[position]).as_single_term()
                && weight != 0.0
                && variables.get_mut(k).is_some_and(std::mem::take)
            {
                add_step(
                    &mut dual.slopes[position],
                    -minorant.coefficients[k].value() / (weight * coefficient),
                );
                is_changed = true;
            }
        }
        is_changed
    }

    /// Takes one step toward a zero coefficient for each variable in `is_constrained`. With
    /// `may_activate_rows`, an active inequality may gain a multiplier.
    pub(super) fn project(
        &self,
        minorant: &Minorant,
        is_constrained: &[bool],
        may_activate_rows: bool,
        dual: &mut DualPoint,
    ) -> Option<()> {
        let program = self.program;
        let mut system = SparseSystem::default();
        let mut equation_indices = vec![None; program.index_count];
        for k in (0..is_constrained.len()).filter(|&k| is_constrained[k]) {
            let residual = minorant.coefficients[k];
            equation_indices[k] =
                Some(system.add_equation(-residual.value(), f64::EPSILON * residual.magnitude));
        }
        let mut linearization = Linearization { program, equation_indices, system, targets: Vec::new() };
        for (row_index, (&(expr, is_equality), &multiplier)) in
            program.rows.iter().zip(&dual.multipliers).enumerate()
        {
            let view = program.view(expr);
            let (value, magnitude) = (
                view.evaluate(&self.evaluation.variables),
                view.compute_magnitude(&self.evaluation.variables),
            );
            let is_adjustable = is_equality || may_activate_rows && value >= -ACTIVE_TOLERANCE * magnitude;
            let min_scale =
                if is_adjustable && magnitude > 0.0 { 1e-3 * self.value_scale / magnitude } else { 0.0 };
            let scale =
                if multiplier != 0.0 && !is_equality { multiplier } else { multiplier.abs().max(min_scale) };
            linearization.add_direction(Target::Multiplier(row_index), scale, [(expr, 1.0)]);
        }
        for node in program.nodes.iter().rev() {
            let (coefficient, slopes) =
                (minorant.coefficients[node.index], &dual.slopes[node.arguments.clone()]);
            self.add_slope_directions(&mut linearization, node, coefficient.value(), slopes);
            if linearization.equation_indices[node.index].is_some() {
                let operands = program.get_arguments(node).iter().copied().zip(slopes.iter().copied());
                let operands = operands.chain([(AffineExpr::from_variable(node.index), -1.0)]);
                linearization.add_direction(Target::NodeWeight, coefficient.magnitude, operands);
            }
        }
        let Linearization { system, targets, .. } = linearization;
        let steps = system.solve_least_norm(targets.len())?;
        let previous_slopes = dual.slopes.clone();
        for ((target, scale), step) in targets.into_iter().zip(steps) {
            match target {
                Target::Multiplier(row_index) => add_step(&mut dual.multipliers[row_index], scale * step),
                Target::Slope { position, opposite, weight } => {
                    add_step(&mut dual.slopes[position], scale * step / weight);
                    opposite.into_iter().for_each(|position| dual.slopes[position] -= scale * step / weight);
                }
                Target::NodeWeight => {}
            }
        }
        for node in program.nodes.iter().filter(|node| node.kind == NodeKind::Norm) {
            let previous_norm = compute_norm(&previous_slopes[node.arguments.clone()]);
            if previous_norm > 1.0 - ACTIVE_TOLERANCE {
                let factor = previous_norm / compute_norm(&dual.slopes[node.arguments.clone()]);
                dual.slopes[node.arguments.clone()].iter_mut().for_each(|slope| *slope *= factor);
            }
        }
        Some(())
    }

    /// Adds the directions in which the `slopes` of `node` can move within the domain of its conjugate.
    fn add_slope_directions(
        &self,
        linearization: &mut Linearization,
        node: &Node,
        weight: f64,
        slopes: &[f64],
    ) {
        let (arguments, start) = (self.program.get_arguments(node), node.arguments.start);
        let mut add_direction =
            |i: usize, opposite: Option<usize>, scale: f64, coupling: (AffineExpr, f64)| {
                let target =
                    Target::Slope { position: start + i, opposite: opposite.map(|j| start + j), weight };
                linearization.add_direction(target, weight.abs() * scale, [(arguments[i], 1.0), coupling]);
            };
        // A change d of a slope lowers the bound by about weight·d²/(2·curvature).
        let compute_smooth_scale = |curvature: f64| {
            let scale = (curvature * self.value_scale / weight).abs().sqrt();
            slopes[0].abs().max(if scale.is_finite() { scale } else { 0.0 })
        };
        let values = &self.evaluation.arguments[node.arguments.clone()];
        match node.kind {
            NodeKind::Identity => {}
            NodeKind::Univariate(function, _) => {
                let scale = compute_smooth_scale(function.compute_derivatives(values[0]).1);
                add_direction(0, None, scale, (arguments[0], 0.0));
            }
            NodeKind::Max | NodeKind::LogSumExp => {
                let largest = (0..slopes.len()).max_by(|&i, &j| slopes[i].total_cmp(&slopes[j])).unwrap_or(0);
                for i in (0..slopes.len()).filter(|&i| i != largest) {
                    add_direction(i, Some(largest), slopes[i], (arguments[largest], -1.0));
                }
            }
            NodeKind::PerspectiveLogSumExp => {
                let last = slopes.len() - 1;
                let largest = (0..last).max_by(|&i, &j| slopes[i].total_cmp(&slopes[j])).unwrap_or(0);
                for i in (0..last).filter(|&i| i != largest) {
                    let target =
                        Target::Slope { position: start + i, opposite: Some(start + largest), weight };
                    // The slope of the last argument is the entropy of the others.
                    let entropy_change = (arguments[last], (slopes[largest] / slopes[i]).ln());
                    let operands = [(arguments[i], 1.0), (arguments[largest], -1.0), entropy_change];
                    linearization.add_direction(target, weight.abs() * slopes[i], operands);
                }
            }
            NodeKind::Norm => {
                let (norm, value) = (compute_norm(slopes), AffineExpr::from_variable(node.index));
                for (i, slope) in slopes.iter().enumerate() {
                    if norm <= 1.0 - ACTIVE_TOLERANCE {
                        add_direction(i, None, 1.0 - norm, (value, 0.0));
                    } else if slopes.len() > 1 {
                        add_direction(
                            i,
                            None,
                            (slopes.len() as f64).sqrt().recip(),
                            (value, -slope / (norm * norm)),
                        );
                    }
                }
            }
            NodeKind::Perspective(generator) => {
                let ratio = generator.compute_tilted_mean(slopes[0]);
                let scale =
                    compute_smooth_scale(1.0 / (values[1] * generator.compute_tilted_variance(ratio)));
                add_direction(0, None, scale, (arguments[1], -ratio));
            }
            NodeKind::QuadraticOverLinear => add_direction(
                0,
                None,
                compute_smooth_scale(2.0 / values[1]),
                (arguments[1], -slopes[0] / 2.0),
            ),
        }
    }
}

fn add_step(value: &mut f64, step: f64) {
    *value = if (*value + step).abs() <= CANCELLATION_RATIO * value.abs() { 0.0 } else { *value + step };
}
