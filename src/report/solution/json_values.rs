//! The JSON forms of arrays, labels, a conflict and a weighting. Arrays and labels are streamed without a copy.

use baresim_model::expr::{AxisLabels, LabeledShape, Shape};
use baresim_model::problem::{self as model, Sense};
use serde::{Serialize, Serializer};

use super::conflict::describe_conflict;
use super::weighting::{BoundCount, WeightSpread, Weighting};
use crate::{Conflict, ConflictMember, TargetChange};

/// Serializes as a number, a list or a list of rows.
pub(super) struct ArrayJson<'a>(pub(super) Shape, pub(super) &'a [f64]);

impl Serialize for ArrayJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Shape::Scalar => self.1[0].serialize(serializer),
            Shape::Vector(_) => self.1.serialize(serializer),
            Shape::Matrix(_, column_count) => serializer.collect_seq(self.1.chunks(column_count.max(1))),
        }
    }
}

/// Serializes as the list of a vector's labels, or as the `rows` and the `columns` of a matrix.
pub(super) struct LabelsJson<'a>(pub(super) &'a LabeledShape);

struct AxisJson<'a>(usize, &'a AxisLabels);

impl Serialize for LabelsJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut axes = self.0.list_axes().map(|(len, labels)| labels.map(|labels| AxisJson(len, labels)));
        match self.0.shape {
            Shape::Matrix(..) => serializer.collect_map(["rows", "columns"].into_iter().zip(axes)),
            _ => axes.next().flatten().serialize(serializer),
        }
    }
}

impl Serialize for AxisJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((0..self.0).map(|index| self.1.format_label(index)))
    }
}

#[derive(Serialize)]
pub(super) struct ConflictJson<'a> {
    cause: String,
    members: Vec<MemberJson<'a>>,
    target_changes: Vec<TargetChangeJson<'a>>,
}

#[derive(Serialize)]
struct MemberJson<'a> {
    constraint: &'a str,
    /// `None` for the whole constraint.
    entries: Option<&'a [usize]>,
    labels: Option<Vec<String>>,
}

#[derive(Serialize)]
struct TargetChangeJson<'a> {
    constraint: &'a str,
    entry: usize,
    label: Option<String>,
    target: f64,
    new_target: f64,
}

impl<'a> ConflictJson<'a> {
    pub(super) fn new(problem: &'a model::Problem, conflict: &'a Conflict) -> Self {
        let convert_member = |member: &'a ConflictMember| {
            let constraint = &problem.constraints[member.constraint_index];
            let entries = Some(&member.entries[..]).filter(|entries| !entries.is_empty());
            let labels = entries
                .and_then(|entries| entries.iter().map(|&entry| constraint.format_label(entry)).collect());
            MemberJson { constraint: &constraint.text, entries, labels }
        };
        let convert_change =
            |&TargetChange { constraint_index, entry, target, new_target, .. }: &TargetChange| {
                let constraint = &problem.constraints[constraint_index];
                TargetChangeJson {
                    constraint: &constraint.text,
                    entry,
                    label: constraint.format_label(entry),
                    target,
                    new_target,
                }
            };
        Self {
            cause: describe_conflict(problem, conflict),
            members: conflict.members.iter().map(convert_member).collect(),
            target_changes: conflict.target_changes.iter().map(convert_change).collect(),
        }
    }
}

#[derive(Serialize)]
pub(super) struct WeightingJson<'a> {
    #[serde(flatten)]
    spread: Option<WeightSpread>,
    bounds: Vec<BoundCount<'a>>,
    /// `None` if there are more than `MAX_REPORTED_ENTRY_COUNT`.
    margins: Option<Vec<MarginJson>>,
}

#[derive(Serialize)]
struct MarginJson {
    /// The index in `conditions`.
    condition: usize,
    label: Option<String>,
    relation: &'static str,
    target: f64,
    before: f64,
    after: f64,
}

impl<'a> From<Weighting<'a>> for WeightingJson<'a> {
    fn from(weighting: Weighting<'a>) -> Self {
        let margins = weighting.margins.iter().map(|margin| MarginJson {
            condition: margin.constraint_index,
            label: weighting.format_level(margin),
            relation: match margin.comparison.sense {
                Sense::AtMost => "<=",
                Sense::AtLeast => ">=",
                Sense::Equal => "==",
            },
            target: margin.target,
            before: margin.before,
            after: margin.after,
        });
        let margins = (margins.len() <= model::MAX_REPORTED_ENTRY_COUNT).then(|| margins.collect());
        Self { spread: weighting.spread, bounds: weighting.bounds, margins }
    }
}
