//! The WGSL that GPU kernels are linked from.

use crate::dispatch::{generate_operation_dispatch, generate_sampler_dispatch};
use crate::{Operation, Sampler};

/// The shared functions with their optimization barriers, the memory access functions and the entry points.
pub const LIBRARY: &str = concat!(
    include_str!(concat!(env!("OUT_DIR"), "/library.wgsl")),
    include_str!("../wgsl/gpu/memory.wgsl"),
    include_str!("../wgsl/gpu/entry_points.wgsl"),
);

/// The arithmetic functions for a device whose `fma` is fused.
pub const NATIVE_ARITHMETIC: &str = include_str!("../wgsl/gpu/native_arithmetic.wgsl");

/// The arithmetic functions for any other device. They need 64-bit floats and integers.
pub const EMULATED_ARITHMETIC: &str = include_str!("../wgsl/gpu/emulated_arithmetic.wgsl");

/// The self-contained kernel of elite selection.
pub const SELECTION_KERNEL: &str = include_str!("../wgsl/gpu/selection.wgsl");

/// A bit set of samplers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SamplerSet(pub(crate) u64);

impl SamplerSet {
    pub fn insert(&mut self, sampler: Sampler) {
        self.0 |= 1 << sampler as u32;
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether `sampler` is the only member.
    pub fn is_only(self, sampler: Sampler) -> bool {
        self.0 == 1 << sampler as u32
    }

    /// Returns the source of `sample_block` and `sample_run` for these samplers.
    pub fn generate_dispatch(self) -> String {
        let samplers =
            Sampler::FUNCTIONS.iter().enumerate().map(|(id, &(name, word_count))| (id, name, word_count));
        generate_sampler_dispatch(&Vec::from_iter(samplers.filter(|(id, ..)| self.0 >> id & 1 == 1)))
    }
}

impl Operation {
    /// The name of the WGSL function that defines this operation.
    pub fn function_name(self) -> &'static str {
        Self::FUNCTIONS[self as usize].0
    }

    /// Returns the source of the interpreter's `dispatch_elementwise` for `operations`, which may repeat.
    pub fn generate_dispatch(operations: impl IntoIterator<Item = Self>) -> String {
        let ids = std::collections::BTreeSet::from_iter(operations.into_iter().map(|id| id as usize));
        let describe = |id: usize| (id, Self::FUNCTIONS[id].0, Self::FUNCTIONS[id].1);
        generate_operation_dispatch(&Vec::from_iter(ids.into_iter().map(describe)))
    }
}
