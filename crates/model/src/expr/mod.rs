//! The expression language: parsing, lowering to a graph of primitives, and evaluation in f64.

mod adjoint;
mod axis_labels;
mod batch_function;
mod bulk_evaluator;
mod constraint_tree;
pub(crate) mod distribution_family;
mod evaluate;
mod formula;
mod function_aliases;
mod graph;
mod incomplete;
mod lazy_graph;
mod lower;
mod prelude;
mod quantile_table;
mod rounding;
mod set_closure;
mod shape;
pub mod special;
mod statistics;
mod substitute;
mod syntax;
mod value_set;
mod variable_quantile;

pub(crate) use adjoint::find_adjoint_generator;
pub use axis_labels::{AxisLabels, LabeledShape};
pub use batch_function::{BatchFunction, FunctionError};
pub use bulk_evaluator::BulkEvaluator;
pub use constraint_tree::{Comparison, ConstraintNode, Relation};
pub use evaluate::Evaluator;
pub use formula::Formula;
pub use graph::{Binary, Graph, NodeId, Op, Reduction, Unary};
pub(crate) use lazy_graph::check_allocation;
pub use lower::sort_levels;
pub(crate) use lower::{
    DivergenceCall, Lowering, MISSING_LEVEL, ReferenceOverride, Scope, TargetRow, Value, ValueKind,
};
pub use quantile_table::QuantileTable;
pub use shape::Shape;
pub(crate) use shape::{MAX_ENTRY_COUNT, validate_variable_count};
pub use special::SpecialFunction;
pub use statistics::bounded_lipschitz_witness;
pub(crate) use statistics::find_quantile_index;
pub(crate) use syntax::{Expression, MAX_NESTING_DEPTH, is_identifier};
