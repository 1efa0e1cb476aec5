//! Centers a convex program on a point and chooses a unit for each variable and node, so that the conic
//! solver's data are of order 1 in any units of the problem.
//!
//! A reverse pass limits each variable to the change that alters the objective, a row or the argument of a
//! node by its own size. A forward pass then derives the units of the nodes.

use baresim_core::linalg::compute_infinity_norm;
use baresim_model::model::{AffineExpr, UnivariateFunction};

use crate::convex_program::{ConvexProgram, Node, NodeKind};

/// The units are enlarged until no row is violated by more than this many units.
const MAX_SCALED_VIOLATION: f64 = 100.0;
const MAX_ENLARGEMENT_COUNT: usize = 10;

/// The origin and unit of each variable index.
pub(super) struct Scaling<'a> {
    pub(super) program: &'a ConvexProgram<'a>,
    pub(super) centers: Vec<f64>,
    pub(super) units: Vec<f64>,
}

impl<'a> Scaling<'a> {
    /// `default_units` apply to variables that nothing limits. Unless `is_near_optimal`, exponentials are
    /// centered on 1 and the distance to a domain boundary sets no unit, because at `point` either may be wrong
    /// by any factor.
    pub(super) fn new(
        program: &'a ConvexProgram,
        point: &[f64],
        default_units: &[f64],
        is_near_optimal: bool,
    ) -> Self {
        let mut centers = point.to_vec();
        centers.resize(program.index_count, 0.0);
        let mut scaling = Self { program, centers, units: vec![0.0; program.index_count] };
        for node in &program.nodes {
            let arguments: Vec<f64> =
                program.get_arguments(node).iter().map(|&expr| scaling.evaluate(expr)).collect();
            let value = node.kind.evaluate(&arguments);
            scaling.centers[node.index] = match node.kind {
                NodeKind::Univariate(UnivariateFunction::Exp, _)
                    if !(is_near_optimal && value.is_normal()) =>
                {
                    1.0
                }
                _ if value.is_finite() => value,
                _ => 0.0,
            };
        }
        let objective = program.view(program.objective);
        let mut objective_size: f64 =
            objective.terms().map(|(k, cost)| (cost * scaling.centers[k]).abs()).sum();
        let mut previous_violation = f64::INFINITY;
        for _ in 0..MAX_ENLARGEMENT_COUNT {
            scaling.set_units(objective_size, default_units, is_near_optimal);
            let scaled_violations = program.rows.iter().map(|&(expr, is_equality)| {
                let value = scaling.evaluate(expr);
                (if is_equality { value } else { value.max(0.0) }) / scaling.compute_variation(expr)
            });
            let violation = compute_infinity_norm(scaled_violations.filter(|x| x.is_finite()));
            if violation <= MAX_SCALED_VIOLATION || violation > previous_violation / 2.0 {
                break;
            }
            (objective_size, previous_violation) = (objective_size * violation, violation);
        }
        scaling
    }

    pub(super) fn evaluate(&self, expr: AffineExpr) -> f64 {
        self.program.view(expr).evaluate(&self.centers)
    }

    /// The largest change of `expr` that one unit of one variable causes.
    pub(super) fn compute_variation(&self, expr: AffineExpr) -> f64 {
        compute_infinity_norm(
            self.program.view(expr).terms().map(|(index, coefficient)| coefficient * self.units[index]),
        )
    }

    /// The larger of the variation of `expr` and its absolute value, or 1 if both are 0.
    pub(super) fn compute_size(&self, expr: AffineExpr) -> f64 {
        Some(self.compute_variation(expr).max(self.evaluate(expr).abs()))
            .filter(|size| *size > 0.0)
            .unwrap_or(1.0)
    }

    /// The size of the arguments of `node` if it is homogeneous in them.
    pub(super) fn compute_argument_size(&self, node: &Node) -> f64 {
        let reference = match node.kind {
            NodeKind::Univariate(UnivariateFunction::DivergenceTerm(_, reference), _) => reference,
            _ => 0.0,
        };
        let sizes = self
            .program
            .get_arguments(node)
            .iter()
            .map(|&expr| self.compute_variation(expr).max(self.evaluate(expr).abs()));
        Some(sizes.fold(reference, f64::max)).filter(|size| *size > 0.0).unwrap_or(1.0)
    }

    fn set_units(&mut self, objective_size: f64, default_units: &[f64], is_near_optimal: bool) {
        let program = self.program;
        let mut limits = vec![f64::INFINITY; program.index_count];
        let limit_variables = |limits: &mut [f64], expr: AffineExpr, size: f64| {
            for (index, coefficient) in program.view(expr).terms().filter(|_| size > 0.0) {
                limits[index] = limits[index].min(size / coefficient.abs());
            }
        };
        limit_variables(&mut limits, program.objective, objective_size);
        for &(expr, _) in &program.rows {
            limit_variables(&mut limits, expr, program.view(expr).compute_magnitude(&self.centers));
        }
        for node in program.nodes.iter().rev() {
            let (limit, arguments) = (limits[node.index], program.get_arguments(node));
            for (i, &expr) in arguments.iter().enumerate() {
                let size = match node.kind {
                    NodeKind::Identity | NodeKind::Max | NodeKind::Norm => limit,
                    NodeKind::LogSumExp | NodeKind::Univariate(UnivariateFunction::Exp, _) => 1.0,
                    NodeKind::Univariate(UnivariateFunction::Power(exponent @ 1.0..), _) => {
                        limit.powf(exponent.recip())
                    }
                    NodeKind::Univariate(UnivariateFunction::Special(_) | UnivariateFunction::Tanh, _) => 1.0,
                    NodeKind::Univariate(UnivariateFunction::DivergenceTerm(_, reference), _) => {
                        reference.max(self.evaluate(expr).abs())
                    }
                    NodeKind::QuadraticOverLinear if i == 0 => {
                        (limit * self.evaluate(arguments[1]).abs()).sqrt()
                    }
                    _ if !is_near_optimal => f64::INFINITY,
                    _ => compute_infinity_norm(arguments[i..].iter().map(|&expr| self.evaluate(expr))),
                };
                limit_variables(&mut limits, expr, size);
            }
        }
        for (k, &limit) in limits[..program.variable_count()].iter().enumerate() {
            let default_unit = default_units.get(k).map_or(1.0, |unit| unit.max(self.centers[k].abs()));
            self.units[k] =
                if limit.is_normal() { limit } else { default_unit }.min(program.get_bounds(k).width());
        }
        for node in &program.nodes {
            let arguments = program.get_arguments(node);
            let variation = compute_infinity_norm(arguments.iter().map(|&expr| self.compute_variation(expr)));
            let size = self.compute_argument_size(node);
            self.units[node.index] = match node.kind {
                _ if variation == 0.0 => 0.0,
                NodeKind::Identity | NodeKind::Max => variation,
                NodeKind::LogSumExp | NodeKind::Univariate(UnivariateFunction::Log, _) => 1.0,
                NodeKind::Univariate(UnivariateFunction::Exp, _) => self.centers[node.index],
                NodeKind::Univariate(UnivariateFunction::Power(exponent), _) => size.powf(exponent),
                NodeKind::QuadraticOverLinear => {
                    self.compute_size(arguments[0]).powi(2) / self.compute_size(arguments[1])
                }
                _ => size,
            };
        }
    }
}
