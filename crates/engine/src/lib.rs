//! Monte Carlo sampling passes on the CPU and on the GPU.
//!
//! `ranking`, `importance_sampling` and `raw_sampling` are the three kinds of pass. Each compiles a `program`
//! to a `tape`, packs each population into a `population_buffer`, and uses `scheduler` to distribute the
//! `job` to `gpu` and `cpu`. The CPU interprets the tape, and the GPU runs a `kernel` generated from it.

mod accumulator;
mod block_sums;
mod check;
#[cfg(feature = "mpi")]
mod cluster;
mod context;
mod cpu;
#[cfg(feature = "mpi")]
mod distributed;
mod elite_selection;
mod gpu;
mod importance_sampling;
mod job;
mod kernel;
pub mod law;
mod margins;
mod options;
mod population_buffer;
mod population_parameters;
mod program;
mod ranking;
mod raw_sampling;
mod scheduler;
mod tape;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::Mutex;

pub use accumulator::WeightAccumulator;
use baresim_core::lock;
pub use check::BackendComparison;
#[cfg(feature = "mpi")]
pub use cluster::Cluster;
pub use context::ExecutionContext;
pub use elite_selection::EliteSelection;
use fearless_simd::Level;
pub use gpu::Adapter;
pub use importance_sampling::{IntegrandSpec, Proposal};
pub use options::{Backend, Options};
pub use program::{LogWeight, Projection};
pub use ranking::{Population, Ranker, RankingSpec};
use rayon::ThreadPool;

/// Caches the thread pools, the GPU device and the compiled kernels across solves.
pub struct Engine {
    simd_level: Level,
    /// Thread pools that no execution is using.
    idle_pools: Mutex<Vec<ThreadPool>>,
    gpu: Mutex<gpu::DeviceCache>,
}

impl Engine {
    /// Creates an engine that opens its GPU device lazily.
    pub fn new() -> Self {
        Self { simd_level: Level::new(), idle_pools: Mutex::default(), gpu: Mutex::default() }
    }

    /// The name of the CPU backend's SIMD instruction set, and its lane count (replicates per vector).
    pub fn simd_info(&self) -> (&'static str, usize) {
        let name = match self.simd_level {
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Level::Avx512(_) => "AVX-512",
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Level::Avx2(_) => "AVX2",
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Level::Sse2(_) | Level::Sse4_2(_) => "SSE",
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_) => "NEON",
            _ => "portable",
        };
        (name, baresim_shaders::VECTOR_LANES)
    }
}

impl Default for Engine {
    fn default() -> Self {
        Self::new()
    }
}
