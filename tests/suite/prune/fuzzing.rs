//! Fuzz tests: a mutated model or IDX file is parsed or rejected, and never causes a panic.

use baresim::prune::{Dataset, Model};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::fixture::{IMAGE_WIDTH, Images, encode_idx, encode_model};
use crate::support::{TempDirectory, run_fuzzer};

/// Applies 1 to 3 random mutations, mostly near the start or end of the file, where its metadata is.
fn mutate_bytes(valid_bytes: &[u8], rng: &mut Xoshiro256PlusPlus) -> Vec<u8> {
    let mut bytes = valid_bytes.to_vec();
    for _ in 0..rng.random_range(1..=3) {
        let max_offset = bytes.len().min(*[16, 600, usize::MAX].choose(rng).unwrap());
        let offset = rng.random_range(0..max_offset);
        let index = if rng.random() { offset } else { bytes.len() - 1 - offset };
        match rng.random_range(0..6) {
            0 => drop(bytes.remove(index)),
            1 => bytes.insert(index, rng.random()),
            2 => bytes[index] = *[0, 1, 0x7f, 0x80, 0xff].choose(rng).unwrap(),
            3 => bytes[index] = rng.random(),
            _ => bytes[index] ^= 1 << rng.random_range(0..8),
        }
    }
    bytes
}

#[test]
fn mutated_models_do_not_panic() {
    let (valid_bytes, mut rng) = (encode_model(|_| ()), Xoshiro256PlusPlus::seed_from_u64(0));
    run_fuzzer(|| mutate_bytes(&valid_bytes, &mut rng), |bytes| Model::from_bytes(bytes.clone()).is_ok());
}

#[test]
fn mutated_idx_files_do_not_panic() {
    let (directory, images) = (TempDirectory::with_files(&[]), Images::new(8, 0));
    let (valid_bytes, mut rng) =
        (encode_idx(&[8, IMAGE_WIDTH, IMAGE_WIDTH], &images.pixels), Xoshiro256PlusPlus::seed_from_u64(0));
    let labels_path = directory.write_file("labels", encode_idx(&[8], &images.labels));
    run_fuzzer(
        || mutate_bytes(&valid_bytes, &mut rng),
        |bytes| Dataset::open(directory.write_file("images", bytes), &labels_path).is_ok(),
    );
}
