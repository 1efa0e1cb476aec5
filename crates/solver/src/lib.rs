//! The solve driver with its sampling heuristics, and the estimators of hit probabilities.

pub mod bootstrap;
pub mod estimate;
pub mod pipeline;
pub mod solve;
