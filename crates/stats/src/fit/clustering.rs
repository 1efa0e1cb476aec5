//! Divisive k-means clustering of the data, which initializes the modes of a network.

use crate::samples::{
    Columns, center_columns, compute_mean, compute_principal_axes, project_points, select_rows,
};

/// Iterations of Lloyd's algorithm after each split.
const LLOYD_ITERATION_COUNT: usize = 8;

/// A partition of `points` into nonempty clusters.
pub(super) struct Clustering<'a> {
    points: &'a [Vec<f64>],
    clusters: Vec<Vec<usize>>,
}

impl<'a> Clustering<'a> {
    /// Creates a single cluster of all `points`.
    pub(super) fn new(points: &'a [Vec<f64>]) -> Self {
        Self { points, clusters: vec![(0..points[0].len()).collect()] }
    }

    /// Splits the cluster with the largest scatter along its principal axis, then runs Lloyd's algorithm.
    pub(super) fn split_largest_cluster(&mut self) {
        let project_on_principal_axis = |(k, row_indices): (usize, &Vec<usize>)| {
            let centered_points = center_columns(select_rows(self.points, row_indices));
            let (variance, axis) = compute_principal_axes(&centered_points).into_iter().next()?;
            Some((variance * row_indices.len() as f64, k, project_points(&centered_points, &axis)))
        };
        let largest_scatter = self
            .clusters
            .iter()
            .enumerate()
            .filter_map(project_on_principal_axis)
            .max_by(|a, b| a.0.total_cmp(&b.0));
        let Some((_, k, projections)) = largest_scatter else { return };
        let mut projections = projections.into_iter();
        let (upper, lower) =
            self.clusters.swap_remove(k).into_iter().partition(|_| projections.next() > Some(0.0));
        self.clusters.extend([upper, lower]);
        for _ in 0..LLOYD_ITERATION_COUNT {
            self.clusters.retain(|row_indices| !row_indices.is_empty());
            let centroids = self.compute_centroids();
            self.clusters.iter_mut().for_each(Vec::clear);
            for row in 0..self.points[0].len() {
                let point: Vec<f64> = self.points.iter().map(|column| column[row]).collect();
                self.clusters[find_nearest_centroid(&centroids, &point)].push(row);
            }
        }
        self.clusters.retain(|row_indices| !row_indices.is_empty());
    }

    /// Returns each cluster's centroid and fraction of the points, ordered by the nearest-neighbor heuristic.
    pub(super) fn compute_centroid_path(&self) -> Vec<(Vec<f64>, f64)> {
        let mut centroids = self.compute_centroids();
        let mut weights: Vec<f64> = self
            .clusters
            .iter()
            .map(|row_indices| row_indices.len() as f64 / self.points[0].len() as f64)
            .collect();
        // If the clusters form a chain, the centroid farthest from an arbitrary one is an endpoint.
        let farthest_index = (0..centroids.len()).max_by(|&i, &j| {
            compute_squared_distance(&centroids[i], &centroids[0])
                .total_cmp(&compute_squared_distance(&centroids[j], &centroids[0]))
        });
        let (mut next_index, mut path) = (farthest_index.unwrap_or(0), Vec::new());
        while !centroids.is_empty() {
            let centroid = centroids.swap_remove(next_index);
            let weight = weights.swap_remove(next_index);
            next_index = find_nearest_centroid(&centroids, &centroid);
            path.push((centroid, weight));
        }
        path
    }

    /// Returns each point minus its cluster's centroid.
    pub(super) fn compute_residuals(&self) -> Columns {
        let cluster_residuals: Vec<Columns> = self
            .clusters
            .iter()
            .map(|row_indices| center_columns(select_rows(self.points, row_indices)))
            .collect();
        (0..self.points.len())
            .map(|k| cluster_residuals.iter().flat_map(|residuals| &residuals[k]).copied().collect())
            .collect()
    }

    fn compute_centroids(&self) -> Vec<Vec<f64>> {
        self.clusters
            .iter()
            .map(|row_indices| {
                select_rows(self.points, row_indices).iter().map(|column| compute_mean(column)).collect()
            })
            .collect()
    }
}

fn compute_squared_distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum()
}

fn find_nearest_centroid(centroids: &[Vec<f64>], point: &[f64]) -> usize {
    let squared_distances =
        centroids.iter().map(|centroid| compute_squared_distance(centroid, point)).enumerate();
    squared_distances.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(k, _)| k)
}
