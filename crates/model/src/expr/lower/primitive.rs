//! Lowers the primitives: the functions that the prelude declares without a body.

use baresim_core::error::DiagnosticKind;
use baresim_core::{Generator, Result};

use super::{Lowering, Value};
use crate::expr::BatchFunction;
use crate::expr::graph::{Binary, NodeId, Op, Reduction, Unary};
use crate::expr::incomplete::ContinuousFamily::{LogGamma, LogitBeta};
use crate::expr::quantile_table::QuantileTable;
use crate::expr::shape::Shape;
use crate::expr::special::SpecialFunction;
use crate::expr::syntax::Comparison;

impl Lowering {
    /// Lowers the primitive `name`. `arguments` must already be checked against the parameter types.
    pub(super) fn lower_primitive(&mut self, name: &str, arguments: &[Value]) -> Result<Value> {
        if let Some(slot) = self.defer_quantile(name, arguments) {
            return Ok(slot);
        }
        match (name, arguments) {
            ("abs", [x]) => self.lower_unary(Unary::Abs, x),
            ("exp", [x]) => self.lower_unary(Unary::Exp, x),
            ("log", [x]) => self.lower_unary(Unary::Log, x),
            ("sin", [x]) => self.lower_unary(Unary::Sin, x),
            ("cos", [x]) => self.lower_unary(Unary::Cos, x),
            ("tanh", [x]) => self.lower_unary(Unary::Tanh, x),
            ("floor", [x]) => self.lower_unary(Unary::Floor, x),
            ("_x_log_x", [x]) => self.lower_unary(Unary::XLogX, x),
            ("log2", [x]) => self.lower_unary(Unary::Special(SpecialFunction::Log2), x),
            ("log10", [x]) => self.lower_unary(Unary::Special(SpecialFunction::Log10), x),
            ("log1p", [x]) => self.lower_unary(Unary::Special(SpecialFunction::Log1p), x),
            ("expm1", [x]) => self.lower_unary(Unary::Special(SpecialFunction::Expm1), x),
            ("atan", [x]) => self.lower_unary(Unary::Special(SpecialFunction::Atan), x),
            ("erf", [x]) => self.lower_unary(Unary::Special(SpecialFunction::Erf), x),
            ("normal_cdf", [x]) => self.lower_unary(Unary::Special(SpecialFunction::NormalCdf), x),
            ("_log_normal_cdf", [x]) => self.lower_unary(Unary::Special(SpecialFunction::LogNormalCdf), x),
            ("normal_quantile", [x]) => self.lower_unary(Unary::Special(SpecialFunction::NormalQuantile), x),
            ("_stabilizing_shift", [x]) => {
                self.lower_unary(Unary::Special(SpecialFunction::StabilizingShift), x)
            }
            ("solve", [matrix, right_side]) => self.lower_linear_solve(matrix, right_side),
            ("cholesky", [matrix]) => self.lower_cholesky(matrix),
            ("_poisson", [u, mean]) => {
                self.lower_transform(u, [mean], |[mean]| QuantileTable::from_poisson_mean(mean))
            }
            ("_log_gamma_quantile", [u, shape]) => {
                self.lower_transform(u, [shape], |[shape]| QuantileTable::from_family(LogGamma(shape)))
            }
            ("_logit_beta_quantile", [u, a, b]) => {
                self.lower_transform(u, [a, b], |[a, b]| QuantileTable::from_family(LogitBeta(a, b)))
            }
            ("diag", [x]) => self.lower_diagonal(x),
            ("minimum", [a, b]) => self.lower_binary(Binary::Minimum, a, b),
            ("maximum", [a, b]) => self.lower_binary(Binary::Maximum, a, b),
            ("where", [predicate, a, b]) => self.lower_select(predicate, a, b),
            ("sum", [x, axis @ ..]) => self.lower_reduction(Reduction::Sum, x, axis.first()),
            ("prod", [x, axis @ ..]) => self.lower_reduction(Reduction::Product, x, axis.first()),
            ("min", [x, axis @ ..]) => self.lower_reduction(Reduction::Minimum, x, axis.first()),
            ("max", [x, axis @ ..]) => self.lower_reduction(Reduction::Maximum, x, axis.first()),
            ("mean", [x, axis @ ..]) => self.lower_mean(x, axis.first()),
            ("any" | "all", [predicate, axis @ ..]) => {
                self.lower_quantifier(name == "any", predicate, axis.first())
            }
            ("cumsum", [x]) => Ok(self.defer_numeric_op(x.shape, [x], |x| Op::Scan(x[0]))),
            ("len", [x]) => Ok(self.add_scalar(x.shape.axes()[0] as f64)),
            ("transpose", [x]) => Ok(self.lower_transpose(x)),
            ("reshape", [x, rows, columns]) => self.lower_reshape(x, rows, columns),
            ("ones", [length]) => self.lower_ones(length),
            ("levels", [column]) => self.lower_levels(column),
            ("totals", [q, columns @ ..]) => self.lower_totals(q, columns),
            ("frequencies", columns) => self.lower_frequencies(columns),
            ("quantile" | "cvar", [x, q, level]) => {
                let (level, is_quantile) =
                    (self.require_finite_scalar(level, "the level")?, name == "quantile");
                Ok(self.defer_numeric_op(Shape::Scalar, [x, q], move |x| match is_quantile {
                    true => Op::Quantile { values: x[0], weights: x[1], level },
                    false => Op::Cvar { values: x[0], weights: x[1], level },
                }))
            }
            ("_known", [x]) if self.lazy_graph.depends_on_variable(x.lazy_node) => Ok(self.add_scalar(0.0)),
            ("_known", [x]) => Ok(x.clone()),
            ("_power_term", [q, p, g]) => self.lower_divergence_term(Generator::Power, q, p, g),
            ("_generalized_kl_term", [q, p, a]) => {
                self.lower_divergence_term(Generator::GeneralizedKl, q, p, a)
            }
            ("_blended_term", [q, p, b]) => self.lower_divergence_term(Generator::Blended, q, p, b),
            ("_two_gamma_term", [q, p, a]) => self.lower_divergence_term(Generator::TwoGamma, q, p, a),
            ("_factor", [matrix]) => {
                let factor = self.factorize_matrix(matrix, "the matrix of `mahalanobis`")?;
                Ok(self.add_constant(factor, matrix.shape))
            }
            ("_sorted_by", [values, points]) => self.sort_by_points(values, points),
            ("_dudley_norm", [signed_masses, spacings]) => {
                let build_norm = |x: &[NodeId]| Op::BoundedLipschitz { signed_masses: x[0], spacings: x[1] };
                Ok(self.defer_numeric_op(Shape::Scalar, [signed_masses, spacings], build_norm))
            }
            _ => unreachable!("the prelude declares {name}, which is not a primitive"),
        }
    }

    /// Lowers the flat concatenation of `parts`.
    pub(crate) fn concatenate(&mut self, parts: &[Value]) -> Value {
        let len = parts.iter().map(|part| part.shape.entry_count()).sum();
        let lazy_nodes = Vec::from_iter(parts.iter().map(|part| part.lazy_node));
        let lazy_node = self.lazy_graph.defer_op(len, &lazy_nodes, |parts| Op::Concat(parts.to_vec()));
        Value::new_numeric(lazy_node, Shape::Vector(len))
    }

    /// Lowers a call of the user-supplied `closure` on `q`.
    pub(crate) fn lower_closure(&mut self, closure: &BatchFunction, q: &Value) -> Value {
        let closure = closure.clone();
        let shape =
            if closure.output_count() == 1 { Shape::Scalar } else { Shape::Vector(closure.output_count()) };
        self.defer_numeric_op(shape, [q], move |q| Op::Call(closure.clone(), q[0]))
    }

    /// Lowers the constraint `closure(q) >= 0`.
    pub(crate) fn lower_closure_constraint(&mut self, closure: &BatchFunction, q: &Value) -> Result<Value> {
        let (constraint_value, zero) = (self.lower_closure(closure, q), self.add_scalar(0.0));
        self.lower_comparison(Comparison::GreaterEqual, &constraint_value, &zero)
    }

    pub(super) fn defer_numeric_op<const N: usize>(
        &mut self,
        shape: Shape,
        operands: [&Value; N],
        op: impl Fn(&[NodeId]) -> Op + 'static,
    ) -> Value {
        Value::new_numeric(
            self.lazy_graph.defer_op(shape.entry_count(), &operands.map(|value| value.lazy_node), op),
            shape,
        )
    }

    fn lower_ones(&mut self, length: &Value) -> Result<Value> {
        let length = self.require_integer(length, "a length")?;
        let negative_length_error =
            |_| DiagnosticKind::Value.with_message(format!("a length cannot be {length}"));
        let len = usize::try_from(length).map_err(negative_length_error)?;
        let shape = Shape::Vector(len).validate_entry_count()?;
        Ok(Value::new_numeric(
            self.lazy_graph.defer_node(len, &[], move |graph, _| graph.add_constant(vec![1.0; len])),
            shape,
        ))
    }

    fn lower_divergence_term(
        &mut self,
        family: fn(f64) -> Generator,
        q: &Value,
        p: &Value,
        parameter: &Value,
    ) -> Result<Value> {
        let generator = family(self.require_finite_scalar(parameter, "the parameter")?);
        self.lower_binary(Binary::DivergenceTerm(generator), q, p)
    }
}
