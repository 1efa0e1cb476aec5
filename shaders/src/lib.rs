//! The compiled shaders of both backends: SIMD Rust for the CPU, and a WGSL library for the GPU's kernels.

#[cfg(test)]
mod build;
pub mod cpu;
mod dispatch;
pub mod gpu;
mod intrinsics;
#[cfg(test)]
mod tests;

pub use intrinsics::{Memory, Register, VECTOR_LANES};
pub use kernels::{Operation, Sampler};

/// The functions and `i32` constants of the shared WGSL files, translated by the build script.
#[allow(unused, clippy::all)]
pub mod kernels {
    use fearless_simd::prelude::*;
    use fearless_simd::{f32x16, i32x16, mask32x16, u32x16};

    use super::intrinsics::*;

    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
}
