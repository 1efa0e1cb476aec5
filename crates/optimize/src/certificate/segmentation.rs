//! The Lagrangian bound under a limit on the number of change points. For fixed multipliers the Lagrangian is a sum
//! over segments, which the segment neighborhood algorithm (Auger and Lawrence, 1989) minimizes exactly.

use baresim_core::SolveControl;
use baresim_model::moment::{MomentProblem, SegmentOrder};

use super::CheckedBound;
use super::summation::CompensatedSum;
use crate::records::RecordPass;

/// Returns the bound that `multipliers` give for `problem`, which has no scalars, if q has at most
/// `max_segment_count` constant segments, and the end of each segment of the Lagrangian's minimizer.
pub(crate) fn check_segmentation(
    control: &SolveControl,
    problem: &MomentProblem,
    order: SegmentOrder,
    max_segment_count: usize,
    multipliers: &[f64],
) -> Option<(CheckedBound, Vec<usize>)> {
    let (mut moment_costs, mut value) = (vec![0.0; problem.moment_count()], CompensatedSum::default());
    let row_weights =
        problem.rows.iter().zip(multipliers).map(|(row, &y)| if row.is_equality { y } else { y.max(0.0) });
    for (polynomial, weight) in problem.list_polynomials().zip(row_weights.chain([1.0])) {
        for &(monomial, coefficient) in polynomial.terms() {
            match monomial.moment() {
                Some(moment) => moment_costs[moment] += weight * coefficient,
                None => value.add(weight * coefficient),
            }
        }
    }
    let [costs, lower, upper] = RecordPass { problem, scalars: &[] }.list_costs_and_bounds(&moment_costs);
    let transforms = Vec::from_iter(problem.reference.iter().map(|p| order.transform(p)));
    problem.reference.iter().for_each(|p| value.add(order.compute_offset(p)));
    let is_unbounded_kl = order.0 == 1.0 && problem.bounds.is_empty();

    // Entry `end`·`width` + s is the minimum over the first `end` records in at most s segments.
    let (record_count, width) = (costs.len(), max_segment_count + 1);
    let mut minima = vec![f64::INFINITY; (record_count + 1) * width];
    let mut starts = vec![0u32; minima.len()];
    minima[..width].fill(0.0);
    for end in 1..=record_count {
        (!control.is_stopped()).then_some(())?;
        let (finished, current) = minima.split_at_mut(end * width);
        let (mut cost_sum, mut transform_sum, mut low, mut high) =
            (0.0, 0.0, f64::NEG_INFINITY, f64::INFINITY);
        for start in (0..end).rev() {
            (cost_sum, transform_sum) = (cost_sum + costs[start], transform_sum + transforms[start]);
            (low, high) = (low.max(lower[start]), high.min(upper[start]));
            if low > high {
                break;
            }
            let len = (end - start) as f64;
            let segment_minimum = len
                * if is_unbounded_kl {
                    -((transform_sum - cost_sum) / len).exp()
                } else {
                    let (mean, cost) = (order.restore_mean(transform_sum / len), cost_sum / len);
                    let q = (mean * problem.generator.compute_tilted_mean(-cost)).clamp(low, high);
                    problem.generator.evaluate_term(q, mean) + cost * q - order.compute_offset(mean)
                };
            (!segment_minimum.is_nan()).then_some(())?;
            let previous = &finished[start * width..][..max_segment_count];
            for ((minimum, best_start), previous) in
                current[1..width].iter_mut().zip(&mut starts[end * width + 1..]).zip(previous)
            {
                if previous + segment_minimum < *minimum {
                    (*minimum, *best_start) = (previous + segment_minimum, start as u32);
                }
            }
        }
    }
    let minimum =
        Some(minima[record_count * width + max_segment_count]).filter(|minimum| minimum.is_finite())?;
    // The error of a running sum grows like a random walk, and the logarithms of the references amplify it.
    let largest_exponent = costs
        .iter()
        .zip(problem.reference.iter())
        .fold(1.0, |max, (cost, p)| f64::max(max, cost.abs() + p.ln().abs()));
    let magnitude =
        (minimum.abs() + problem.reference.compute_sum()) * largest_exponent * (record_count as f64).sqrt();
    value.add_with_magnitude(minimum, magnitude);
    let mut ends = vec![record_count];
    while let start @ 1.. = starts[ends[ends.len() - 1] * width + width - ends.len()] {
        ends.push(start as usize);
    }
    ends.reverse();
    Some((CheckedBound::from_dual_value(value), ends))
}
