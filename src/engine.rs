//! The documented [`Engine`] type: the sampling engine, with the methods that need a solver.

use baresim_solver::bootstrap::{check_bootstrap, run_bootstrap};
use baresim_solver::pipeline::{find_optimum, solve_problem};
use baresim_solver::solve::solve_batch;

use crate::device::Adapter;
use crate::{Bootstrap, ExecutionContext, Options, Problem, Range, Result, Solution};

/// Keeps the threads, the device and the compiled kernels from one call to the next.
#[derive(Default)]
pub struct Engine(baresim_engine::Engine);

impl Engine {
    /// An engine that opens a device when it first needs one.
    pub fn new() -> Self {
        Self::default()
    }

    /// The machine's GPU adapters, in order of preference.
    pub fn adapters() -> Vec<Adapter> {
        baresim_engine::Engine::list_adapters()
    }

    /// The adapter that a run with `options` would select.
    pub fn find_adapter(options: &Options) -> Result<Adapter> {
        baresim_engine::Engine::find_adapter(options)
    }

    /// The name of the CPU's SIMD instruction set, and the number of replicates in a vector.
    pub fn vector_unit(&self) -> (&'static str, usize) {
        self.0.simd_info()
    }

    /// Validates `options`, and calls `task` on their thread pool. A panic in `task` propagates to the
    /// caller and leaves the engine usable.
    pub fn run<T: Send>(
        &self,
        options: &Options,
        task: impl FnOnce(&ExecutionContext) -> Result<T> + Send,
    ) -> Result<T> {
        self.0.run(options, task)
    }

    /// Finds the optimum of `problem`, as [`Problem::solve`] does.
    pub fn solve(&self, problem: &Problem, options: &Options) -> Result<Solution> {
        self.run(options, |context| solve_problem(context, problem.as_ref()))
    }

    /// Finds both the minimum and the maximum of the objective of `problem`.
    pub fn solve_range(&self, problem: &Problem, options: &Options) -> Result<Range> {
        self.run(options, |context| Range::solve(context, problem))
    }

    /// Solves `problem`, and then `resample_count` resamples each for the p-value and for the interval. The
    /// problem must minimize a divergence from a reference with `observations`. There is no bootstrap unless
    /// it is solved.
    pub fn bootstrap(
        &self,
        problem: &Problem,
        resample_count: usize,
        options: &Options,
    ) -> Result<(Solution, Option<Bootstrap>)> {
        self.run(options, |context| {
            check_bootstrap(problem.as_ref(), resample_count)?;
            let solution = solve_problem(context, problem.as_ref())?;
            run_bootstrap(context, problem.as_ref(), &solution, resample_count)
                .map(|bootstrap| (solution, bootstrap))
        })
    }

    /// Solves `problem` with the scalar `name` set to each of `values`, as [`solve_batch`](Self::solve_batch) does.
    pub fn sweep(
        &self,
        problem: &Problem,
        name: &str,
        values: &[f64],
        options: &Options,
        mut on_result: impl FnMut(f64, Result<Solution>) + Send,
    ) -> Result<()> {
        let build_problem = |index: usize| problem.with(name, values[index]);
        self.solve_batch(values.len(), build_problem, options, |index, result| {
            on_result(values[index], result)
        })
    }

    /// Solves `build_problem(index)` for each index below `count`, in parallel, and calls `on_result` in order.
    /// Each result is bit-identical to that of a separate solve, but has no [`Solution::estimate`].
    ///
    /// The time limit applies to the whole batch. After a stop, problems that were not started are omitted.
    pub fn solve_batch(
        &self,
        count: usize,
        build_problem: impl Fn(usize) -> Result<Problem> + Send + Sync,
        options: &Options,
        on_result: impl FnMut(usize, Result<Solution>) + Send,
    ) -> Result<()> {
        self.run(options, |context| {
            solve_batch(
                context,
                count,
                |context, index| find_optimum(context, build_problem(index)?.as_ref()),
                on_result,
            );
            Ok(())
        })
    }
}
