//! The random streams of the host.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// The host's random number generator. The algorithm is fixed, so that its streams are reproducible.
pub type HostRng = Xoshiro256PlusPlus;

/// The stream `stream_id` of `seed`. Each parallel task takes a stream of its own, so that results do not
/// depend on the thread count.
pub fn create_rng(seed: u64, stream_id: u64) -> HostRng {
    // The seed is mixed first, so that adjacent seeds share no streams.
    HostRng::seed_from_u64(HostRng::seed_from_u64(seed).random::<u64>().wrapping_add(stream_id))
}
