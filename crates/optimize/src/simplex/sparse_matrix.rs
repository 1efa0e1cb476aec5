//! A compressed sparse matrix that grows by one row or column at a time.

/// A list of sparse vectors: the rows of a CSR matrix, or the columns of a CSC matrix.
pub(super) struct SparseMatrix {
    starts: Vec<usize>,
    entries: Vec<(usize, f64)>,
}

impl Default for SparseMatrix {
    fn default() -> Self {
        Self::with_capacity(64, 256)
    }
}

impl SparseMatrix {
    pub(super) fn with_capacity(vector_count: usize, nonzero_count: usize) -> Self {
        let mut starts = Vec::with_capacity(vector_count + 1);
        starts.push(0);
        Self { starts, entries: Vec::with_capacity(nonzero_count) }
    }

    /// The number of vectors.
    pub(super) fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn nonzero_count(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn clear(&mut self) {
        self.starts.truncate(1);
        self.entries.clear();
    }

    pub(super) fn push_vector(&mut self, entries: impl IntoIterator<Item = (usize, f64)>) {
        self.entries.extend(entries);
        self.starts.push(self.entries.len());
    }

    #[inline]
    pub(super) fn get_vector(&self, index: usize) -> &[(usize, f64)] {
        &self.entries[self.starts[index]..self.starts[index + 1]]
    }

    #[inline]
    pub(super) fn compute_dot_product(&self, index: usize, dense: &[f64]) -> f64 {
        self.get_vector(index).iter().fold(0.0, |sum, &(position, value)| sum + value * dense[position])
    }

    /// Adds `factor` times the vector at `index` to `dense`.
    #[inline]
    pub(super) fn add_scaled_vector(&self, index: usize, factor: f64, dense: &mut [f64]) {
        self.get_vector(index).iter().for_each(|&(position, value)| dense[position] += factor * value);
    }

    /// The transpose, given the `dimension` of each vector.
    pub(super) fn transpose(&self, dimension: usize) -> Self {
        let mut starts = vec![0; dimension + 2];
        self.entries.iter().for_each(|entry| starts[entry.0 + 2] += 1);
        (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut entries = vec![(0, 0.0); self.entries.len()];
        for index in 0..self.len() {
            for &(position, value) in self.get_vector(index) {
                entries[starts[position + 1]] = (index, value);
                starts[position + 1] += 1;
            }
        }
        starts.pop();
        Self { starts, entries }
    }
}
