//! The optimization algorithms. None of them depends on the sampling engine or on a device.

pub mod branch_and_bound;
pub mod certificate;
pub mod cma_es;
pub mod conflict;
mod conic;
mod convex_program;
mod dense;
mod interior_point;
mod linalg;
mod linear_constraint;
pub mod local;
pub mod moment;
mod records;
mod simplex;
#[cfg(test)]
mod test_problems;
