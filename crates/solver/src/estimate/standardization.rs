//! Writes an event as a function of independent standard normals, by isoprobabilistic transforms.

use std::collections::BTreeMap;
use std::sync::Arc;

use baresim_engine::law::Law;
use baresim_model::expr::{Binary, Graph, NodeId, Op, QuantileTable, Reduction, Unary};
use baresim_model::problem::{Domain, Problem};

use super::Scheme;
use super::event::Event;
use super::normal_space::NormalEvent;

/// The limits on the distinct block sizes, each of which needs a quantile table, and on a block's shape.
const MAX_TABLE_COUNT: usize = 1000;
const SHAPE_RANGE: std::ops::RangeInclusive<f64> = 1e-2..=1e5;

/// Returns the event of a problem with random inputs, or `None` for any other problem.
pub(super) fn standardize_inputs(problem: &Problem) -> Option<NormalEvent> {
    let (scores, Event { mut graph, indicator, .. }) = (problem.normal_scores?, Event::new(problem));
    let inputs = graph.add_node(
        Op::Concat(problem.variable_table.iter().map(|input| input.node).collect()),
        problem.size(),
    );
    Some(NormalEvent { graph, dimension: problem.size(), indicator, inputs, scores })
}

/// Returns the event that V_n lies in the set of `problem`, if the law of `scheme` is normal, Poisson or gamma.
pub(super) fn standardize_scheme(problem: &Problem, scheme: &Scheme, n: f64) -> Option<NormalEvent> {
    let mut event = if scheme.law == Law::NORMAL { Event::with_domain(problem) } else { Event::new(problem) };
    let (graph, variables, mass) = (&mut event.graph, event.variables, n * scheme.scale);
    let sums = if scheme.law == Law::NORMAL {
        let std_devs = graph.add_constant(Vec::from_iter(scheme.reference.iter().map(|p| (p / mass).sqrt())));
        let (mean, deviations) = (
            graph.add_constant(scheme.mean.clone()),
            graph.add_binary(Binary::Multiply, std_devs, variables),
        );
        graph.add_binary(Binary::Add, mean, deviations)
    } else if scheme.law == Law::POISSON {
        let counts = add_transforms(
            graph,
            variables,
            scheme.mean.iter().map(|mean| mass * mean),
            QuantileTable::from_poisson_mean,
        )?;
        let mass = graph.add_scalar(mass);
        graph.add_binary(Binary::Divide, counts, mass)
    } else if scheme.law == Law::GAMMA {
        let logarithms = add_transforms(
            graph,
            variables,
            scheme.reference.iter().map(|p| mass * p),
            QuantileTable::from_log_gamma_shape,
        )?;
        let scales = graph.add_constant(Vec::from_iter(
            scheme.mean.iter().zip(&scheme.reference).map(|(mean, p)| mean / p / mass),
        ));
        let sums = graph.add_unary(Unary::Exp, logarithms);
        graph.add_binary(Binary::Multiply, scales, sums)
    } else {
        return None;
    };
    let mut inputs = scheme.build_point_node(graph, sums);
    if problem.domain == Domain::Simplex {
        let total = graph.add_reduction(Reduction::Sum, inputs);
        inputs = graph.add_binary(Binary::Divide, inputs, total);
    }
    let scores = scheme.build_score_node(graph, variables);
    let Event { graph, indicator, .. } = event.substitute_point(inputs);
    Some(NormalEvent { graph, dimension: problem.size(), indicator, inputs, scores })
}

/// Maps each of `scores` through the table that `build_table` makes of its shape.
fn add_transforms(
    graph: &mut Graph,
    scores: NodeId,
    shapes: impl Iterator<Item = f64>,
    build_table: fn(f64) -> QuantileTable,
) -> Option<NodeId> {
    let mut groups = BTreeMap::<u64, Vec<u32>>::new();
    for (index, shape) in (0..).zip(shapes) {
        SHAPE_RANGE.contains(&shape).then(|| groups.entry(shape.to_bits()).or_default().push(index))?;
    }
    (groups.len() <= MAX_TABLE_COUNT).then_some(())?;
    let mut positions = vec![0; graph.len(scores)];
    (0..).zip(groups.values().flatten()).for_each(|(position, &index)| positions[index as usize] = position);
    let transform_group = |(shape, indices): (u64, Vec<u32>)| {
        let (len, scores) = (indices.len(), graph.add_gather(scores, indices));
        graph.add_node(Op::Transform(Arc::new(build_table(f64::from_bits(shape))), scores), len)
    };
    let parts = groups.into_iter().map(transform_group).collect();
    let grouped = graph.add_node(Op::Concat(parts), positions.len());
    Some(graph.add_gather(grouped, positions))
}
