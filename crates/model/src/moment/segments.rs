//! A limit on the number of change points of q, and the smaller problem that fixed change points leave.

use baresim_core::Generator;

use super::entries::Basis;
use super::expansion::{Expansion, Value};
use super::{Column, Extraction, Feature, MomentProblem, RecordBound, require};
use crate::expr::{Binary, NodeId, Op, Reduction, Unary};

/// The search over change points takes time quadratic in the number of records.
const MAX_RECORD_COUNT: usize = 30_000;

impl Expansion<'_> {
    /// Matches the comparison `count(abs(diff(q)) > 0) <= limit` and records its limit. Returns whether it matches.
    pub(super) fn add_change_limit(&mut self, comparison: NodeId) -> Extraction<bool> {
        let graph = self.graph;
        let &Op::Binary(relation @ (Binary::Less | Binary::LessEqual), count, limit) = graph.op(comparison)
        else {
            return Ok(false);
        };
        let (&Op::Reduce(Reduction::Sum, test), Some(&[limit])) =
            (graph.op(count), graph.constant_values(limit))
        else {
            return Ok(false);
        };
        let &Op::Binary(Binary::Less, threshold, distance) = graph.op(test) else { return Ok(false) };
        let (Some(&[0.0]), &Op::Unary(Unary::Abs | Unary::Power(2.0), difference)) =
            (graph.constant_values(threshold), graph.op(distance))
        else {
            return Ok(false);
        };
        let Value::Entries(entries) = self.expand_root(difference)? else { return Ok(false) };
        let match_shift = |term: &super::entries::EntryTerm| {
            let first = term.get_record(0);
            let is_shift = term.basis == Basis::LINEAR
                && (0..entries.len).all(|index| term.get_record(index) == first + index as u32);
            is_shift.then_some((first, term.fold_coefficient()?.as_constant()?))
        };
        let problem = &mut self.registry.problem;
        let is_difference = matches!(Vec::from_iter(entries.terms.iter().map(match_shift))[..], [Some(a), Some(b)] if a.0 + b.0 == 1 && a.1 == -b.1);
        let limit = if relation == Binary::Less { limit.ceil() - 1.0 } else { limit.floor() };
        let is_match = is_difference
            && entries.len + 1 == problem.record_count()
            && graph.len(count) == 1
            && limit >= 0.0;
        if is_match {
            problem.max_change_count =
                Some((limit as usize).min(problem.max_change_count.unwrap_or(entries.len)));
        }
        Ok(is_match)
    }
}

/// The order g of a power divergence, which determines how the references of a segment combine.
#[derive(Clone, Copy)]
pub struct SegmentOrder(pub f64);

impl SegmentOrder {
    /// The quantity whose mean over a segment determines [`Self::restore_mean`].
    pub fn transform(self, reference: f64) -> f64 {
        if self.0 == 1.0 { reference.ln() } else { reference.powf(1.0 - self.0) }
    }

    /// The power mean of a segment's references, given the mean of their transforms.
    pub fn restore_mean(self, mean: f64) -> f64 {
        match self.0 {
            1.0 => mean.exp(),
            0.0 => mean,
            2.0 => mean.recip(),
            order => mean.powf((1.0 - order).recip()),
        }
    }

    /// If q is constant on a segment, its divergence is that from the power mean, plus the sum of this function
    /// over the references, less its sum over as many copies of the mean.
    pub fn compute_offset(self, reference: f64) -> f64 {
        if self.0 == 0.0 { reference * reference.ln() } else { reference / self.0 }
    }
}

impl MomentProblem {
    /// The order of the divergence, if it is a power divergence.
    pub fn get_segment_order(&self) -> Option<SegmentOrder> {
        if let Generator::Power(order) = self.generator { Some(SegmentOrder(order)) } else { None }
    }

    pub(super) fn validate_change_limit(&self) -> Extraction<()> {
        let is_supported = || {
            self.scalars.is_empty()
                && self.get_segment_order().is_some()
                && self.reference.compute_range().low > 0.0
                && self.record_count() <= MAX_RECORD_COUNT
        };
        require(
            self.max_change_count.is_none() || is_supported(),
            "change points need a power divergence and linear rows",
        )
    }

    /// The problem in the totals of the segments that end before `ends`, and the constant by which its objective is
    /// lower.
    pub fn merge_segments(&self, order: SegmentOrder, ends: &[usize]) -> (Self, f64) {
        let segments = Vec::from_iter([0].iter().chain(ends).zip(ends).map(|(&start, &end)| start..end));
        let average = |get_value: &dyn Fn(usize) -> f64| {
            Vec::from_iter(
                segments
                    .iter()
                    .map(|segment| segment.clone().map(get_value).sum::<f64>() / segment.len() as f64),
            )
        };
        let means = average(&|record| order.transform(self.reference.get(record)))
            .into_iter()
            .map(|mean| order.restore_mean(mean));
        let offset = self.reference.iter().map(|p| order.compute_offset(p)).sum::<f64>()
            - means
                .clone()
                .zip(&segments)
                .map(|(mean, segment)| segment.len() as f64 * order.compute_offset(mean))
                .sum::<f64>();
        let merge_feature = |(moment, feature): &(usize, Feature)| match feature {
            Feature::Data(column) => {
                (*moment, Feature::Data(average(&|record| column.get(record)).into_iter().collect()))
            }
            _ => unreachable!("only a scalar has other features"),
        };
        let merge_bound = |bound: &RecordBound| {
            let tighten = if bound.is_upper { f64::min } else { f64::max };
            let find_limit = |segment: &std::ops::Range<usize>| {
                segment.len() as f64
                    * segment.clone().map(|record| bound.limits.get(record)).fold(f64::NAN, tighten)
            };
            RecordBound { limits: segments.iter().map(find_limit).collect(), source: None, ..bound.clone() }
        };
        let mut triplets = self.triplets.clone();
        for partition in &self.partitions {
            // Before any crossing, each cell is in exactly one moment.
            let get_weight =
                |record| partition.weights.as_ref().map_or(1.0, |weights: &Column| weights.get(record));
            let cells = partition.cells.iter().enumerate();
            triplets.extend(cells.map(|(record, &cell)| {
                (record as u32, partition.memberships[cell as usize].1, get_weight(record))
            }));
        }
        for (record, _, coefficient) in &mut triplets {
            let segment = ends.partition_point(|&end| end <= *record as usize);
            (*record, *coefficient) = (segment as u32, *coefficient / segments[segment].len() as f64);
        }
        triplets.sort_by_key(|triplet| triplet.0);
        let merged = Self {
            records: 0..ends.len(),
            reference: means.zip(&segments).map(|(mean, segment)| segment.len() as f64 * mean).collect(),
            features: self.features.iter().map(merge_feature).collect(),
            partitions: Vec::new(),
            triplets,
            bounds: self.bounds.iter().map(merge_bound).collect(),
            max_change_count: None,
            ..self.clone()
        };
        (merged, offset)
    }
}
