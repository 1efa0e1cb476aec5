//! The balance table and the balance plot of a weighting, with standardized differences (Rosenbaum and Rubin,
//! 1985).

use std::collections::HashMap;

use baresim_model::expr::{Binary, Evaluator, Graph, NodeId, Op, Reduction};
use baresim_model::problem::Sense;

use super::constraints::get_entry_multiplier;
use super::summary::{Section, Summary, select_top_indices};
use super::weighting::{Margin, Weighting, get_factor_names};
use crate::report::dot_plot::DotPlot;
use crate::report::{Table, format_number, format_significant};

/// The depth of arithmetic through which a weighted sum is recognized.
const MAX_DEPTH: usize = 8;

/// If each entry of `node` is Σ aₖwₖ, builds Σ aₖ²wₖ.
fn build_second_moment(graph: &mut Graph, node: NodeId, depth: usize) -> Option<NodeId> {
    let is_constant = |node| graph.constant_values(node).is_some();
    let (op, len) = (graph.op(node).clone(), graph.len(node));
    let varying_operand = match op {
        Op::Variable => return Some(node),
        Op::Gather(operand, _) | Op::Scatter(operand, _) | Op::Reduce(Reduction::Sum, operand) => operand,
        Op::Binary(Binary::Multiply | Binary::Divide, operand, factor)
        | Op::Binary(Binary::Multiply, factor, operand)
        | Op::MatMul { left: operand, right: factor, .. }
        | Op::MatMul { left: factor, right: operand, .. }
            if is_constant(factor) =>
        {
            operand
        }
        _ => return None,
    };
    let moment = build_second_moment(graph, varying_operand, depth.checked_sub(1)?)?;
    let mut map_operand = |operand| {
        if operand == varying_operand { moment } else { graph.add_binary(Binary::Multiply, operand, operand) }
    };
    let op = match op {
        Op::Gather(_, indices) => Op::Gather(moment, indices),
        Op::Scatter(_, indices) => Op::Scatter(moment, indices),
        Op::Binary(function, left, right) => Op::Binary(function, map_operand(left), map_operand(right)),
        Op::MatMul { left, right, inner_dimension } => {
            Op::MatMul { left: map_operand(left), right: map_operand(right), inner_dimension }
        }
        _ => Op::Reduce(Reduction::Sum, moment),
    };
    Some(graph.add_node(op, len))
}

impl Weighting<'_> {
    /// Returns each margin's distance from its target before and after, in standard deviations of its covariate
    /// under the base weights. Both are NaN unless the margin is a weighted sum.
    fn compute_standardized_differences(&self) -> Vec<[f64; 2]> {
        let (mut graph, mut moments) = (self.problem.graph.clone(), HashMap::new());
        for margin in &self.margins {
            let node = margin.comparison.value;
            moments.entry(node).or_insert_with(|| build_second_moment(&mut graph, node, MAX_DEPTH));
        }
        let mut evaluator = Evaluator::<1>::new(&graph, &Vec::from_iter(moments.values().flatten().copied()));
        evaluator.evaluate_points(&self.base_weights);
        let total_weight: f64 = self.base_weights.iter().sum();
        let standardize = |margin: &Margin| {
            let moment = moments[&margin.comparison.value]
                .and_then(|node| evaluator.values(node).get(margin.entry).copied());
            let square_scale = moment.unwrap_or(f64::NAN) * total_weight;
            let variance = square_scale - margin.before.powi(2);
            // A constant covariate has a variance of rounding error.
            let deviation = if variance > 1e-12 * square_scale { variance.sqrt() } else { f64::NAN };
            [margin.before, margin.after].map(|value| (value - margin.target) / deviation)
        };
        self.margins.iter().map(standardize).collect()
    }

    /// Returns the `max_count` margins that moved most, with their standardized differences.
    fn select_margins(&self, max_count: usize) -> Vec<(&Margin, [f64; 2])> {
        let differences = self.compute_standardized_differences();
        let indices = select_top_indices(differences.len(), max_count, |index| {
            (differences[index][0] - differences[index][1]).abs()
        });
        indices.into_iter().map(|index| (&self.margins[index], differences[index])).collect()
    }

    fn format_margin_name(&self, margin: &Margin) -> String {
        let constraint = &self.problem.constraints[margin.constraint_index];
        get_factor_names(constraint).unwrap_or_else(|| constraint.text.clone())
    }

    /// Builds a Love plot of the `max_count` margins that moved most.
    pub(super) fn build_balance_plot(&self, max_count: usize) -> DotPlot {
        let format_row = |(margin, differences): (&Margin, _)| {
            let constraint = &self.problem.constraints[margin.constraint_index];
            let label = match (get_factor_names(constraint), self.format_level(margin)) {
                (Some(factor_names), Some(level)) => format!("{factor_names}: {level}"),
                (None, Some(level))
                    if constraint.labels.as_ref().is_some_and(|labels| labels.has_labels()) =>
                {
                    level
                }
                (_, level) => format!("{} {}", level.unwrap_or_default(), constraint.text),
            };
            (label, differences)
        };
        DotPlot {
            title: if self.margins.len() > max_count {
                "Balance of the margins that moved most"
            } else {
                "Balance"
            },
            axis_label: "distance from the target, in standard deviations",
            series_names: ["before", "after"],
            rows: self.select_margins(max_count).into_iter().map(format_row).collect(),
        }
    }
}

impl Summary<'_> {
    pub(super) fn build_margin_section(&self, max_rows: usize) -> Option<Section> {
        let weighting = self.weighting.as_ref()?;
        let mut table = Table::new(["margin", "entry", "target", "before", "after", "imbalance", "cost"]);
        for (margin, [imbalance, _]) in weighting.select_margins(max_rows) {
            let qualifier = match margin.comparison.sense {
                Sense::AtMost => " or less",
                Sense::AtLeast => " or more",
                Sense::Equal => "",
            };
            // A residual that is negligible beside the change is rounding error.
            let is_on_target =
                (margin.after - margin.target).abs() <= 1e-9 * (margin.before - margin.target).abs();
            let multiplier = get_entry_multiplier(self.solution, margin.constraint_index, margin.entry);
            table.add_row([
                weighting.format_margin_name(margin),
                weighting.format_level(margin).unwrap_or_default(),
                format!("{}{qualifier}", format_number(margin.target)),
                format_number(margin.before),
                format_number(if is_on_target { margin.target } else { margin.after }),
                if imbalance.is_finite() { format!("{imbalance:+.3}") } else { String::new() },
                multiplier.map_or_default(|multiplier| format_significant(multiplier, 4)),
            ]);
        }
        let subject = "The margins, with the imbalance before weighting in standard deviations";
        Section::new(subject, table.remove_empty_columns(), weighting.margins.len(), "those that moved most")
    }
}
