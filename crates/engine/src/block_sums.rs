//! The public sampler of block sums.

use std::ops::Range;

use baresim_core::{Error, Result};

use super::ExecutionContext;
use crate::law::{Block, Law};

impl Law {
    /// The maximum number of block sums that one call to [`sample`](Self::sample) returns.
    pub const MAX_SAMPLE_COUNT: u64 = 1_000_000_000;

    /// Block sums of `size` copies of W, each copy tilted to the mean `mean`.
    ///
    /// Each sum follows from the seed and its index alone, on any backend. A draw costs the same at
    /// every size. Fewer come back if the run is stopped.
    pub fn sample(
        self,
        context: &ExecutionContext,
        size: f64,
        mean: f64,
        indices: Range<u64>,
    ) -> Result<Vec<f64>> {
        self.validate_block(size, mean)?;
        if indices.end.saturating_sub(indices.start) > Self::MAX_SAMPLE_COUNT {
            return Err(Error::Input(format!(
                "at most {} sums can be drawn at once",
                Self::MAX_SAMPLE_COUNT
            )));
        }
        context.draw_block_sums(self, 0, &[Block { size, mean, scale: 1.0, offset: 0.0 }], indices)
    }
}
