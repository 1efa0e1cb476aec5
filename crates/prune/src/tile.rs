//! Tiled storage of records, one record per SIMD lane, and its arithmetic kernels.
//!
//! A tile is a slice of rows, one per input or unit. A sparse weight then costs one multiply-add of whole
//! rows, with no gather. Row 0 is all ones, so a bias is an ordinary weight.

use std::array::from_fn;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};
use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Mat, MatRef, Par};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};
use rayon::prelude::*;

/// Records per tile: enough independent accumulators to hide the latency of a multiply-add.
pub const LANE_COUNT: usize = 64;
/// The index of the row of ones.
pub const CONSTANT_ROW: usize = 0;
/// Tiles per matrix product in [`compute_second_moments`]: large enough for peak throughput, and small enough
/// to stay in cache.
const TILES_PER_PRODUCT: usize = 8;

/// The values of one input or unit for each record of a tile.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Row(pub [f32; LANE_COUNT]);

impl Row {
    pub const ZEROS: Self = Self([0.0; LANE_COUNT]);
    pub const ONES: Self = Self([1.0; LANE_COUNT]);

    #[inline(always)]
    pub fn from_fn(lane_value: impl FnMut(usize) -> f32) -> Self {
        Self(from_fn(lane_value))
    }

    /// Returns the maximum over `rows` in each lane.
    pub fn elementwise_max(rows: &[Self]) -> Self {
        rows.iter().fold(rows[0], |maximum, row| Self::from_fn(|lane| maximum[lane].max(row[lane])))
    }

    pub fn sum(&self) -> f32 {
        dispatch!(Level::new(), simd => sum_lanes(self.load_vectors(simd)))
    }

    pub fn dot(&self, other: &Self) -> f32 {
        dispatch!(Level::new(), simd => sum_lanes(multiply_vectors(self.load_vectors(simd), other.load_vectors(simd))))
    }

    #[inline(always)]
    fn load_vectors<S: Simd>(&self, simd: S) -> Vectors<S> {
        let chunks = self.0.as_chunks().0;
        [
            f32x16::load_array_ref(simd, &chunks[0]),
            f32x16::load_array_ref(simd, &chunks[1]),
            f32x16::load_array_ref(simd, &chunks[2]),
            f32x16::load_array_ref(simd, &chunks[3]),
        ]
    }

    #[inline(always)]
    fn store_vectors<S: Simd>(&mut self, vectors: Vectors<S>) {
        for (chunk, vector) in self.0.as_chunks_mut::<16>().0.iter_mut().zip(vectors) {
            vector.store_slice(chunk);
        }
    }
}

impl Deref for Row {
    type Target = [f32; LANE_COUNT];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Row {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// A row in SIMD registers. The helper functions below are unrolled manually, because a closure might not be
/// inlined.
type Vectors<S> = [f32x16<S>; 4];

#[inline(always)]
fn multiply_vectors<S: Simd>(a: Vectors<S>, b: Vectors<S>) -> Vectors<S> {
    [a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]]
}

#[inline(always)]
fn multiply_add<S: Simd>(a: Vectors<S>, b: Vectors<S>, c: Vectors<S>) -> Vectors<S> {
    [a[0].mul_add(b[0], c[0]), a[1].mul_add(b[1], c[1]), a[2].mul_add(b[2], c[2]), a[3].mul_add(b[3], c[3])]
}

#[inline(always)]
fn sum_lanes<S: Simd>(a: Vectors<S>) -> f32 {
    ((a[0] + a[1]) + (a[2] + a[3])).reduce_sum()
}

/// Sets `output` to the weighted sum of the rows indexed by `inputs`, clamped below at `lower_bound`.
pub fn compute_weighted_sum(
    rows: &[Row],
    inputs: &[usize],
    weights: &[f32],
    lower_bound: f32,
    output: &mut Row,
) {
    dispatch!(Level::new(), simd => {
        let mut sum = Row::ZEROS.load_vectors(simd);
        for (&input, &weight) in inputs.iter().zip(weights) {
            sum = multiply_add(rows[input].load_vectors(simd), [f32x16::splat(simd, weight); 4], sum);
        }
        output.store_vectors([sum[0].max(lower_bound), sum[1].max(lower_bound), sum[2].max(lower_bound), sum[3].max(lower_bound)]);
    })
}

/// Sets `products` to the dot products of `unit_gradient` with the rows indexed by `inputs`.
pub fn compute_dot_products(rows: &[Row], inputs: &[usize], unit_gradient: &Row, products: &mut [f32]) {
    dispatch!(Level::new(), simd => {
        let unit_gradient = unit_gradient.load_vectors(simd);
        for (&input, product) in inputs.iter().zip(products) {
            *product = sum_lanes(multiply_vectors(rows[input].load_vectors(simd), unit_gradient));
        }
    })
}

/// Returns, for each record, the dot product of its values in the tiles `left` and `right`.
pub fn compute_lanewise_dot(left: &[Row], right: &[Row]) -> Row {
    let mut products = Row::ZEROS;
    dispatch!(Level::new(), simd => {
        let mut sum = products.load_vectors(simd);
        for (left, right) in left.iter().zip(right) {
            sum = multiply_add(left.load_vectors(simd), right.load_vectors(simd), sum);
        }
        products.store_vectors(sum);
    });
    products
}

/// Views `rows` as the columns of a matrix that has one row per record.
fn as_matrix(rows: &[Row]) -> MatRef<'_, f32> {
    MatRef::from_column_major_slice(bytemuck::cast_slice(rows), LANE_COUNT, rows.len())
}

/// The variance of each row over all the tiles.
pub fn compute_variances(tiles: &[&[Row]]) -> Vec<f32> {
    let mut sums = vec![(0.0, 0.0); tiles[0].len()];
    for tile in tiles {
        for (row, (sum, sum_of_squares)) in tile.iter().zip(&mut sums) {
            *sum += f64::from(row.sum());
            *sum_of_squares += f64::from(row.dot(row));
        }
    }
    let record_count = (tiles.len() * LANE_COUNT) as f64;
    sums.iter()
        .map(|(sum, sum_of_squares)| {
            (sum_of_squares / record_count - (sum / record_count).powi(2)).max(0.0) as f32
        })
        .collect()
}

/// Returns the second-moment matrix of the rows indexed by `inputs`, after multiplying each tile's records by
/// `scale(tile_index)`.
pub fn compute_second_moments(tiles: &[&[Row]], inputs: &[usize], scale: impl Fn(usize) -> Row) -> Mat<f32> {
    let mut products = Mat::zeros(inputs.len(), inputs.len());
    let mut gathered = Vec::new();
    for (group_index, group_tiles) in tiles.chunks(TILES_PER_PRODUCT).enumerate() {
        let scales: Vec<Row> = (0..group_tiles.len())
            .map(|tile_offset| scale(group_index * TILES_PER_PRODUCT + tile_offset))
            .collect();
        gathered.resize(inputs.len() * group_tiles.len(), Row::ZEROS);
        dispatch!(Level::new(), simd => {
            for (&input, column) in inputs.iter().zip(gathered.chunks_mut(group_tiles.len())) {
                for ((tile, scale), row) in group_tiles.iter().zip(&scales).zip(column) {
                    row.store_vectors(multiply_vectors(tile[input].load_vectors(simd), scale.load_vectors(simd)));
                }
            }
        });
        let values = bytemuck::cast_slice(&gathered);
        let records =
            MatRef::<f32>::from_column_major_slice(values, group_tiles.len() * LANE_COUNT, inputs.len());
        let (lower, full) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
        let normalization = 1.0 / (tiles.len() * LANE_COUNT) as f32;
        matmul(
            &mut products,
            lower,
            Accum::Add,
            records.transpose(),
            full,
            records,
            full,
            normalization,
            Par::Seq,
        );
    }
    Mat::from_fn(inputs.len(), inputs.len(), |i, j| products[(i.max(j), i.min(j))])
}

/// Returns the mean product of each row of `left` with each row of `right`.
pub fn compute_cross_moments(left: &[&[Row]], right: &[&[Row]]) -> Mat<f32> {
    /// The number of partial sums. It is fixed so that rounding does not depend on the thread count.
    const PARTITION_COUNT: usize = 8;
    let (partition_size, normalization) =
        (left.len().div_ceil(PARTITION_COUNT), 1.0 / (left.len() * LANE_COUNT) as f32);
    let create_zero_matrix = || Mat::zeros(left[0].len(), right[0].len());
    let sum = |(left, right): (&[&[Row]], &[&[Row]])| {
        let mut sum = create_zero_matrix();
        for (left, right) in left.iter().zip(right) {
            let (left, right) = (as_matrix(left).transpose(), as_matrix(right));
            faer::linalg::matmul::matmul(&mut sum, Accum::Add, left, right, normalization, Par::Seq);
        }
        sum
    };
    let partial_sums: Vec<Mat<f32>> =
        left.par_chunks(partition_size).zip(right.par_chunks(partition_size)).map(sum).collect();
    partial_sums.iter().fold(create_zero_matrix(), |sum, partial_sum| sum + partial_sum)
}

/// Borrows each tile.
pub fn as_slices(tiles: &[Vec<Row>]) -> Vec<&[Row]> {
    tiles.iter().map(Vec::as_slice).collect()
}
