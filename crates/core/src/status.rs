//! The termination status of a solve, a fit or a pruning.

/// How a solve terminated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Status {
    /// The point satisfies every constraint to 1e-9 of its scale, and the search has converged.
    Solved,
    /// No feasible point was found.
    Infeasible,
    /// The objective improves without limit.
    Unbounded,
    /// The work budget or the time limit was reached first.
    NotConverged,
    /// The cancel flag was set.
    Interrupted,
}
