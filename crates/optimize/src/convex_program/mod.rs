//! A convex model in canonical form: a composition of a few kinds of convex or concave node, each of which has
//! a known conjugate and a conic representation. The certificate checker and the conic solver both use it.
//!
//! Composite patterns of the model become single nodes (norm, log-sum-exp, quadratic-over-linear), and
//! semidefinite quadratic forms become sums of squares.

mod perspective;
mod quadratic;
mod translation;

use std::ops::Range;

use baresim_core::Generator;
use baresim_model::model::{AffineArena, AffineExpr, AffineView, Interval, Model, UnivariateFunction};

/// The function that a node applies to its arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NodeKind {
    Identity,
    /// A function that is convex or concave on the given range of its argument.
    Univariate(UnivariateFunction, Interval),
    Max,
    /// The Euclidean norm, which is the absolute value if there is one argument.
    Norm,
    LogSumExp,
    /// t·log Σ exp(a/t), where t ≥ 0 is the last argument and a ranges over the others.
    PerspectiveLogSumExp,
    Perspective(Generator),
    /// a²/b for b ≥ 0.
    QuadraticOverLinear,
}

/// One nonlinear operation, whose value is the variable `index`.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) index: usize,
    pub(crate) kind: NodeKind,
    /// 1 if `kind` is convex in the arguments, −1 if it is concave, and 0 for `Identity`.
    pub(crate) curvature: f64,
    /// The positions of the arguments in `ConvexProgram::arguments`.
    pub(crate) arguments: Range<usize>,
    /// The variable index of the model's atom, if the node has one.
    pub(crate) atom_index: Option<usize>,
}

/// The minimization of `objective` subject to `rows` and the variable bounds of `model`.
pub(crate) struct ConvexProgram<'a> {
    pub(crate) model: &'a Model,
    arena: AffineArena,
    /// In topological order. Indices below `model.variable_count()` are the model's decision variables.
    pub(crate) nodes: Vec<Node>,
    pub(crate) arguments: Vec<AffineExpr>,
    /// One more than the largest variable index.
    pub(crate) index_count: usize,
    pub(crate) objective: AffineExpr,
    /// Each is an expression that is at most 0, with its `is_equality` flag: the rows of `model`, followed by
    /// those that the domains of its functions imply.
    pub(crate) rows: Vec<(AffineExpr, bool)>,
}

impl ConvexProgram<'_> {
    pub(crate) fn view(&self, expr: AffineExpr) -> AffineView<'_> {
        self.arena.view(expr)
    }

    pub(crate) fn variable_count(&self) -> usize {
        self.model.variable_count()
    }

    pub(crate) fn get_bounds(&self, variable_index: usize) -> Interval {
        Interval::new(self.model.lower[variable_index], self.model.upper[variable_index])
    }

    pub(crate) fn get_arguments(&self, node: &Node) -> &[AffineExpr] {
        &self.arguments[node.arguments.clone()]
    }

    /// The value of every variable and of every argument at `point`.
    pub(crate) fn evaluate(&self, point: &[f64]) -> Evaluation {
        let (mut variables, mut arguments) = (point.to_vec(), vec![0.0; self.arguments.len()]);
        variables.resize(self.index_count, 0.0);
        for node in &self.nodes {
            for position in node.arguments.clone() {
                arguments[position] = self.view(self.arguments[position]).evaluate(&variables);
            }
            variables[node.index] = node.kind.evaluate(&arguments[node.arguments.clone()]);
        }
        Evaluation { variables, arguments }
    }
}

/// The values of a program at a point.
pub(crate) struct Evaluation {
    pub(crate) variables: Vec<f64>,
    pub(crate) arguments: Vec<f64>,
}

impl NodeKind {
    pub(crate) fn evaluate(self, arguments: &[f64]) -> f64 {
        let find_maximum = || arguments.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        match self {
            Self::Identity => arguments[0],
            Self::Univariate(function, _) => function.evaluate(arguments[0]),
            Self::Max => find_maximum(),
            Self::Norm => compute_norm(arguments),
            Self::LogSumExp => {
                let maximum = find_maximum();
                maximum + arguments.iter().map(|x| (x - maximum).exp()).sum::<f64>().ln()
            }
            Self::PerspectiveLogSumExp => {
                let (exponents, t) = (&arguments[..arguments.len() - 1], arguments[arguments.len() - 1]);
                let maximum = Self::Max.evaluate(exponents);
                let sum: f64 = exponents.iter().map(|x| ((x - maximum) / t).exp()).sum();
                if t > 0.0 { maximum + t * sum.ln() } else { maximum }
            }
            Self::Perspective(generator) => generator.evaluate_term(arguments[0], arguments[1]),
            Self::QuadraticOverLinear => arguments[0] * arguments[0] / arguments[1],
        }
    }
}

/// The Euclidean norm of `entries`.
pub(crate) fn compute_norm(entries: &[f64]) -> f64 {
    if let [entry] = entries { entry.abs() } else { baresim_core::linalg::dot(entries, entries).sqrt() }
}
