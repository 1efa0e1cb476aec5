//! Branch and bound: one tree, over two kinds of node relaxation.
//!
//! [`PolyhedralRelaxation`] bounds any expression by linear programs. [`ConvexRelaxation`] keeps the convex
//! parts of a model exact, which suits a large divergence with a few disjunctions. Both take every bound from
//! the certificate checker, and neither trusts a solver's status.

mod convex;
mod dive;
mod node;
mod polyhedral;
mod pseudocost;
mod relaxation;
#[cfg(test)]
mod tests;
mod tree;

pub use convex::ConvexRelaxation;
pub use polyhedral::PolyhedralRelaxation;
pub use relaxation::{HeuristicStart, NodeRelaxation, StartQuality};
pub use tree::BranchAndBound;
