//! Moments that are totals over the cells of a partition of the records, and the presolve that shortens a pass
//! over them: crossing partitions, and merging identical records.

use std::sync::Arc;

use super::{Column, Feature, MomentProblem, RecordBound};

/// Two partitions are crossed through a table with at most this many slots per record.
const MAX_SLOTS_PER_RECORD: usize = 8;

/// Crossed partitions have at most one cell per this many records, so the cost of their cells is negligible.
const MIN_RECORDS_PER_CELL: usize = 16;

/// Records are merged if that leaves at most this fraction of them.
const MAX_MERGED_FRACTION: f64 = 0.7;

/// An assignment of each record to one of `cell_count` cells.
#[derive(Clone, Debug)]
pub struct Partition {
    pub cells: Arc<Vec<u32>>,
    pub cell_count: usize,
    /// The coefficient of each record, unless it is 1.
    pub weights: Option<Column>,
    /// The pairs (cell, moment) for which the moment includes the cell's total.
    pub memberships: Vec<(u32, u32)>,
}

/// The common refinement of two partitions.
struct Crossing {
    cells: Vec<u32>,
    /// The first record of each cell.
    representatives: Vec<u32>,
}

impl Crossing {
    /// Returns `None` if there are more than `max_cell_count` cells, or too many possible ones.
    fn new(cells: &[u32], cell_count: usize, other: &Partition, max_cell_count: usize) -> Option<Self> {
        let slot_count = cell_count.checked_mul(other.cell_count)?;
        (slot_count <= MAX_SLOTS_PER_RECORD * cells.len()).then_some(())?;
        // A slot holds its cell plus 1, so that untouched pages of the table stay unmapped.
        let mut table = vec![0u32; slot_count];
        let mut crossing = Self { cells: Vec::with_capacity(cells.len()), representatives: Vec::new() };
        for (record, (&a, &b)) in (0..).zip(cells.iter().zip(other.cells.iter())) {
            let slot = &mut table[a as usize * other.cell_count + b as usize];
            if *slot == 0 {
                (crossing.representatives.len() < max_cell_count).then_some(())?;
                crossing.representatives.push(record);
                *slot = crossing.representatives.len() as u32;
            }
            crossing.cells.push(*slot - 1);
        }
        Some(crossing)
    }
}

impl Partition {
    /// One partition with the moments of both, if it has at most `max_cell_count` cells.
    fn cross(&self, other: &Self, max_cell_count: usize) -> Option<Self> {
        (self.weights == other.weights).then_some(())?;
        let Crossing { cells, representatives } =
            Crossing::new(&self.cells, self.cell_count, other, max_cell_count)?;
        let mut memberships = Vec::new();
        for partition in [self, other] {
            let mut sorted = partition.memberships.clone();
            sorted.sort_unstable();
            for (cell, &record) in (0..).zip(&representatives) {
                let old_cell = partition.cells[record as usize];
                let tail = &sorted[sorted.partition_point(|pair| pair.0 < old_cell)..];
                memberships
                    .extend(tail.iter().take_while(|pair| pair.0 == old_cell).map(|pair| (cell, pair.1)));
            }
        }
        Some(Self {
            cells: Arc::new(cells),
            cell_count: representatives.len(),
            weights: self.weights.clone(),
            memberships,
        })
    }
}

impl MomentProblem {
    /// Replaces partitions by their crossings where those have few cells.
    pub fn cross_partitions(&mut self) {
        let max_cell_count = self.record_count() / MIN_RECORDS_PER_CELL;
        let mut partitions = std::mem::take(&mut self.partitions);
        partitions.sort_by_key(|partition| std::cmp::Reverse(partition.cell_count));
        for partition in partitions {
            match self.partitions.last().and_then(|last| last.cross(&partition, max_cell_count)) {
                Some(crossed) => *self.partitions.last_mut().expect("a partition was crossed") = crossed,
                None => self.partitions.push(partition),
            }
        }
    }

    /// Merges the records that are in the same cell of every partition, if that describes all their
    /// coefficients and their bounds are proportional to the reference. By Jensen's inequality they have the same
    /// ratio q/p at an optimum. Returns the smaller problem, and the index in it of each record.
    pub fn merge_records(&self) -> Option<(Self, Vec<u32>)> {
        let has_only_cells = self.features.len() == 1
            && self.triplets.is_empty()
            && self.partitions.iter().all(|partition| partition.weights.is_none());
        let ratios: Vec<f64> = has_only_cells
            .then(|| self.bounds.iter().map(|bound| bound.limits.find_ratio(&self.reference)).collect())
            .flatten()?;
        let max_cell_count = (MAX_MERGED_FRACTION * self.record_count() as f64) as usize;
        let mut crossing = Crossing { cells: vec![0; self.record_count()], representatives: vec![0] };
        for partition in &self.partitions {
            crossing =
                Crossing::new(&crossing.cells, crossing.representatives.len(), partition, max_cell_count)?;
        }
        let Crossing { cells, representatives } = crossing;
        let mut totals = vec![0.0; representatives.len()];
        cells.iter().zip(self.reference.iter()).for_each(|(&cell, p)| totals[cell as usize] += p);
        let reference = Column::from_shared(&Arc::new(totals));
        let merge_partition = |partition: &Partition| Partition {
            cells: Arc::new(representatives.iter().map(|&record| partition.cells[record as usize]).collect()),
            ..partition.clone()
        };
        let merge_bound = |(bound, ratio): (&RecordBound, f64)| RecordBound {
            limits: reference.scale_by(ratio),
            ..bound.clone()
        };
        let merged = Self {
            records: 0..representatives.len(),
            features: vec![(
                super::MASS_MOMENT,
                Feature::Data(Column::from_constant(1.0, representatives.len())),
            )],
            partitions: self.partitions.iter().map(merge_partition).collect(),
            bounds: self.bounds.iter().zip(ratios).map(merge_bound).collect(),
            reference: reference.clone(),
            ..self.clone()
        };
        Some((merged, cells))
    }
}
