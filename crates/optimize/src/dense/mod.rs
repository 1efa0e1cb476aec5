//! A dense interior-point method for quadratic objectives and sums of hinge terms: a kernel quadratic form, the
//! `cvar` of a portfolio over many scenarios, or a regression with absolute deviations. A sparse factorization
//! gains nothing on these, and dense linear algebra is an order of magnitude faster.

mod interior_point;
mod program;

use interior_point::{Bound, InteriorPoint};
use program::DenseProgram;
pub(crate) use program::is_dense_program;

use crate::certificate::DualPoint;
use crate::conic::{ConicOutcome, ConicSolution};
use crate::convex_program::{ConvexProgram, NodeKind};

/// The start is at least this fraction of a variable's range, or of its scale, away from its bounds.
const START_MARGIN: f64 = 0.1;

/// A variable is moved onto a bound if its dual exceeds its slack by this factor, both relative to the start.
const SNAP_RATIO: f64 = 1e3;

/// Solves `program` from `center`. Returns `None` if it is not of the supported form, or if the method fails, as it
/// does on an infeasible or unbounded program.
pub(crate) fn solve_dense(
    control: &baresim_core::SolveControl,
    program: &ConvexProgram,
    center: &[f64],
    default_scales: &[f64],
) -> Option<ConicSolution> {
    let (dense, variable_count) = (DenseProgram::from_program(program)?, program.variable_count());
    let is_equality = program.rows.iter().map(|row| row.1).collect();
    let mut method =
        InteriorPoint { program: &dense, bounds: Vec::new(), is_equality, fixed_indices: Vec::new() };
    let (mut start, mut scales) = (center[..variable_count].to_vec(), default_scales.to_vec());
    scales.truncate(variable_count);
    for index in scales.len()..variable_count {
        scales.push(estimate_scale(&dense, index, center, &scales));
    }
    for (index, x) in start.iter_mut().enumerate() {
        let range = program.get_bounds(index);
        let margin = START_MARGIN * range.width().min(scales[index]);
        *x = x.max(range.low + margin).min(range.high - margin);
        let sides = [(-1.0, range.low), (1.0, range.high)].into_iter().filter(|side| side.1.is_finite());
        match margin > 0.0 {
            true => method.bounds.extend(sides.map(|(sign, limit)| Bound { index, sign, limit })),
            false => method.fixed_indices.push(index),
        }
    }
    let start = method.create_start(&start, &scales);
    let (solution, iteration_count) = method.solve(control, start.clone(), &scales)?;

    let clamp = |index: usize| {
        solution.primal[index].max(program.get_bounds(index).low).min(program.get_bounds(index).high)
    };
    let (point, hinge_count) = (Vec::from_iter((0..variable_count).map(clamp)), dense.hinge_nodes.len());
    let mut snapped_point = point.clone();
    for (position, bound) in (2 * hinge_count..).zip(&method.bounds) {
        if solution.duals[position] / start.duals[position]
            > SNAP_RATIO * solution.slacks[position] / start.slacks[position]
        {
            snapped_point[bound.index] = bound.limit;
        }
    }
    let row_multipliers = &solution.duals[2 * hinge_count + method.bounds.len()..];
    let mut dual = DualPoint::from_tangents(program, &program.evaluate(&point), row_multipliers, |_| None);
    for (i, &position) in dense.hinge_nodes.iter().enumerate() {
        let (node, share) = (
            &program.nodes[position],
            solution.duals[i] / (solution.duals[i] + solution.duals[hinge_count + i]),
        );
        let slopes: &[f64] =
            if node.kind == NodeKind::Max { &[share, 1.0 - share] } else { &[2.0 * share - 1.0] };
        dual.slopes[node.arguments.clone()].copy_from_slice(slopes);
    }
    let work_units = (1 + iteration_count)
        * (variable_count + hinge_count)
        * (variable_count.pow(2) / 2000 + variable_count / 10 + 1);
    Some(ConicSolution {
        outcome: ConicOutcome::Optimal { point, snapped_point, dual },
        variable_scales: scales,
        work_units,
    })
}

/// The change in the variable at `index` that moves the hinges as much as those with `scales` do.
fn estimate_scale(dense: &DenseProgram, index: usize, center: &[f64], scales: &[f64]) -> f64 {
    let (mut variation, mut slope) = (0.0, 0.0);
    for hinge in
        (0..dense.hinges.ncols()).map(|i| dense.hinges.col_as_slice(i)).filter(|hinge| hinge[index] != 0.0)
    {
        variation += hinge.iter().zip(scales).map(|(a, scale)| (a * scale).abs()).sum::<f64>();
        slope += hinge[index].abs();
    }
    Some(variation / slope).filter(|scale| scale.is_normal()).unwrap_or(center[index].abs().max(1.0))
}
