//! The GPU buffers of a dispatch.

use std::sync::Mutex;

use wgpu::{Buffer, BufferDescriptor, BufferUsages};

use crate::lock;

/// The buffers that only the device accesses. Submissions run in order, so they can all share these.
#[derive(Clone, Copy)]
pub(super) enum ScratchKind {
    Registers,
    Results,
    Elites,
}

/// One buffer of each kind, grown on demand.
#[derive(Default)]
pub(super) struct ScratchBuffers(Mutex<[Option<Buffer>; 3]>);

impl ScratchBuffers {
    /// Returns a buffer of at least `word_count` words.
    pub(super) fn get_or_create(
        &self,
        device: &wgpu::Device,
        kind: ScratchKind,
        word_count: usize,
    ) -> Buffer {
        let slot = &mut lock(&self.0)[kind as usize];
        slot.take_if(|buffer| buffer.size() < to_byte_count(word_count));
        slot.get_or_insert_with(|| {
            create_buffer(device, word_count, BufferUsages::STORAGE | BufferUsages::COPY_SRC)
        })
        .clone()
    }
}

pub(super) fn to_byte_count(word_count: usize) -> u64 {
    4 * word_count as u64
}

/// Creates a buffer of whole quads, and at least one, because a binding may not be empty.
pub(super) fn create_buffer(device: &wgpu::Device, word_count: usize, usage: BufferUsages) -> Buffer {
    let size = to_byte_count(word_count.max(1).next_multiple_of(4));
    device.create_buffer(&BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}
