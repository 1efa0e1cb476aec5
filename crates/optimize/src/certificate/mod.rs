//! The certificate checker: the only source of a bound, of a proof of infeasibility and of a proof of
//! unboundedness.
//!
//! A check takes multipliers or a ray from any solver and ignores the solver's status. It evaluates the dual
//! function in compensated arithmetic and subtracts the rounding error. The one tolerance is a backward error:
//! a coefficient of the Lagrangian counts as 0 if it is within 16 units in the last place of its own terms.
//! That test does not depend on the unit or the origin of any variable, row or objective.

mod asymptote;
mod bound;
mod convex;
mod lagrangian;
mod least_norm;
mod linear;
mod minorant;
mod moment;
mod ray;
mod repair;
mod rounding;
mod segmentation;
mod separable;
mod summation;
#[cfg(test)]
mod tests;

pub use bound::CheckedBound;
pub(crate) use convex::{Claim, check_dual_point, compute_reduced_costs};
pub use convex::{check_bound, check_infeasibility, check_presolve};
pub(crate) use lagrangian::DualPoint;
pub use least_norm::SparseSystem;
pub use linear::{LinearProgram, WeightedRow, check_linear_infeasibility};
pub(crate) use moment::{BoxCertificate, convert_moment_bound, tighten_ranges};
pub use ray::{check_curve, check_pole, check_ray};
pub use rounding::estimate_objective_error;
pub(crate) use segmentation::check_segmentation;
pub use separable::{SeparableTerm, check_separable};
