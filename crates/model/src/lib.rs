//! From text to a sparse model: [`expr`] parses and evaluates expressions, [`problem`] validates a
//! problem file or a builder, and [`model`] finds the structure that the optimizers exploit.

pub mod expr;
pub mod model;
pub mod moment;
pub mod problem;
