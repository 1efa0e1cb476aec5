//! Runs Clarabel's interior-point method so that a stop takes effect promptly.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use baresim_core::SolveControl;
use clarabel::algebra::CscMatrix;
use clarabel::solver::{DefaultSettings, DefaultSolution, DefaultSolver, IPSolver, SupportedConeT};

/// Clarabel checks for a stop only between iterations. Above this many nonzeros its ordering or one
/// factorization can take seconds, so it runs on a thread that a stop abandons.
const MAX_INLINE_NONZERO_COUNT: usize = 20_000;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Minimize ½ xᵀ·`hessian`·x + `costs`·x subject to `constants` − `matrix`·x ∈ `cones`.
pub(crate) struct ClarabelProblem {
    pub(crate) hessian: CscMatrix,
    pub(crate) costs: Vec<f64>,
    pub(crate) matrix: CscMatrix,
    pub(crate) constants: Vec<f64>,
    pub(crate) cones: Vec<SupportedConeT<f64>>,
}

impl ClarabelProblem {
    /// Solves to `tolerance` on the residuals and the gap. Returns `None` if the data are rejected or the
    /// solve is abandoned.
    pub(crate) fn solve(self, control: &SolveControl, tolerance: f64) -> Option<DefaultSolution<f64>> {
        let is_small = self.hessian.nnz() + self.matrix.nnz() <= MAX_INLINE_NONZERO_COUNT;
        let token = control.token().clone();
        let run_solver = move || {
            let settings = DefaultSettings {
                verbose: false,
                max_iter: 100,
                tol_gap_abs: tolerance,
                tol_gap_rel: tolerance,
                tol_feas: tolerance,
                // At the default of 1e-8, a distant feasible set counts as empty.
                tol_infeas_abs: tolerance / 10.0,
                tol_infeas_rel: tolerance / 10.0,
                presolve_enable: false,
                ..DefaultSettings::default()
            };
            let Self { hessian, costs, matrix, constants, cones } = self;
            let mut solver =
                DefaultSolver::new(&hessian, &costs, &matrix, &constants, &cones, settings).ok()?;
            drop((hessian, matrix));
            solver.set_termination_callback(move |_: &_| token.stop_reason().is_some());
            solver.solve();
            Some(solver.solution)
        };
        if is_small {
            return run_solver();
        }
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new().spawn(move || _ = sender.send(run_solver())).ok()?;
        loop {
            match receiver.recv_timeout(POLL_INTERVAL) {
                Err(RecvTimeoutError::Timeout) if !control.is_stopped() => {}
                result => return result.ok().flatten().filter(|_| !control.is_stopped()),
            }
        }
    }
}
