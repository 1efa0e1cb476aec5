//! Minimize a divergence, or any function, over a set by bare simulation.
//!
//! Build a [`Problem`] from expressions, closures or a file, solve it with some [`Options`], and read
//! the [`Solution`]. An [`Engine`] keeps its threads and its device from one solve to the next.
//!
//! ```
//! use baresim::{Domain, Options, Problem};
//!
//! // The odds nearest to fair for a die whose mean is off by one, either way.
//! let problem = Problem::minimize("kl(q, uniform(6))")
//!     .over(Domain::Simplex)
//!     .subject_to("abs(dot([1, 2, 3, 4, 5, 6], q) - 3.5) >= 1")
//!     .build()?;
//! let solution = problem.solve(&Options::default())?;
//! assert!((solution.value().unwrap() - 0.178178).abs() < 1e-6);
//! # Ok::<(), baresim::Error>(())
//! ```
//!
//! [`law`] and [`estimate`] hold the method itself: the random vectors, and the probability that one
//! lands in a set. [`divergence`] and [`fit`] apply it to samples.

pub mod divergence;
mod engine;
pub mod fit;
mod problem;
mod range;
#[cfg(feature = "report")]
pub mod report;

pub use baresim_core::{Diagnostic, DiagnosticKind, Error, Phase, Progress, Result, SolveControl, Status};
#[cfg(feature = "mpi")]
pub use baresim_engine::Cluster;
pub use baresim_engine::{Backend, ExecutionContext, Options};
pub use baresim_model::expr::{BatchFunction, Formula, FunctionError};
pub use baresim_model::problem::{Data, Domain, RandomInput, Variable};
pub use baresim_optimize::cma_es::{Score, Search};
pub use baresim_solver::bootstrap::Bootstrap;
pub use baresim_solver::estimate::Estimate;
pub use baresim_solver::solve::{
    Alternative, ConditionReport, Conflict, ConflictCause, ConflictMember, Multiplier, PhaseStatistics,
    Solution, TargetChange,
};
pub use engine::Engine;
pub use problem::{Problem, ProblemBuilder};
pub use range::Range;

pub mod data {
    //! Readers of CSV, TSV, `.xlsx`, `.npy`, `.npz` and `.mtx` files.

    pub use baresim_data::{
        Array, Column, ColumnValues, DecimalMark, Matrix, ReadOptions, SparseMatrix, Table, parse_separator,
    };
}

pub mod device {
    //! GPU adapters, and the comparison of their results with those of the CPU.

    pub use baresim_engine::{Adapter, BackendComparison};
}

pub mod law {
    //! The probability distributions of the method, and the generators of their divergences.
    //!
    //! ```
    //! use baresim::law::{Generator, Law};
    //! use baresim::{Engine, Options};
    //!
    //! let law = Law::new(Generator::Power(0.5))?;
    //! let sums = Engine::new().run(&Options::default(), |context| law.sample(context, 40.0, 1.5, 0..10_000))?;
    //! assert!((sums.iter().sum::<f64>() / 1e4 - 60.0).abs() < 0.5);
    //! # Ok::<(), baresim::Error>(())
    //! ```

    pub use baresim_core::Generator;
    pub use baresim_engine::law::Law;
}

pub mod estimate {
    //! The estimators of the method: hit probabilities, and the minimum that they imply.
    //!
    //! ```
    //! use baresim::estimate::{Scheme, Simulation};
    //! use baresim::{Domain, Engine, Options, Problem};
    //!
    //! let problem = Problem::minimize("kl(q, p)")
    //!     .over(Domain::Simplex)
    //!     .data("p", [0.25, 0.75])
    //!     .subject_to("q[0] >= 0.5")
    //!     .build()?;
    //! let simulation = Simulation::new(&problem, Scheme::of(&problem)?)?.tilted_to(&[0.5, 0.5])?;
    //! let estimate = Engine::new().run(&Options::default(), |context| simulation.minimum(context, 2000.0))?.unwrap();
    //! assert!((estimate.value - 0.143_841).abs() < 1e-4);
    //! # Ok::<(), baresim::Error>(())
    //! ```

    pub use baresim_solver::estimate::{
        Argmin, Bounds, DesignPoint, Estimate, EstimateError, EstimateResult, EventEstimate,
        LogProbabilityEstimate, MinimumEstimate, OwnLaw, OwnLawResult, Probability, Random, Route, Scheme,
        Settings, Simulation, estimate_minimum, estimate_probability, sampling_error, simplex,
    };
}

#[cfg(feature = "onnx")]
pub mod prune {
    //! Removes as many dense weights from a trained classifier as its accuracy allows.
    //!
    //! ```no_run
    //! use baresim::Options;
    //! use baresim::prune::{Model, Pruning, Dataset};
    //!
    //! let model = Model::open("fashion.onnx")?;
    //! let dataset = Dataset::open("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz")?;
    //! let pruned = Pruning::new(1.0).run(&model, &dataset, &Options::default())?;
    //! println!("{} of {} weights are left", pruned.after().nonzero_count, model.weight_count());
    //! std::fs::write("pruned.onnx", pruned.onnx())?;
    //! # Ok::<(), Box<dyn std::error::Error>>(())
    //! ```

    pub use baresim_prune::*;
}

#[cfg(doctest)]
#[doc = include_str!("../docs/problem-file.md")]
struct ProblemFilePage;

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/probability.md")]
struct ProbabilityPage;
