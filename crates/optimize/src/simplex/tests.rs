//! Checks the simplex method on random programs by the optimality conditions.

use baresim_core::random::create_rng;
use rand::RngExt;

use super::*;

const TOLERANCE: f64 = 1e-7;

/// The minimum over `bounds` of the Lagrangian of `costs` and `rows`, in plain arithmetic.
fn minimize_lagrangian(costs: &[f64], rows: &[LinearRow], bounds: &[Interval], multipliers: &[f64]) -> f64 {
    let minimize = |slope: f64, range: Interval| match slope {
        _ if slope.abs() < 1e-10 => 0.0,
        0.0.. => slope * range.low,
        _ => slope * range.high,
    };
    let (mut reduced_costs, mut minimum) = (costs.to_vec(), 0.0);
    for (row, &multiplier) in rows.iter().zip(multipliers) {
        minimum += minimize(multiplier, row.range);
        row.terms.iter().for_each(|&(column, value)| reduced_costs[column] -= multiplier * value);
    }
    minimum + reduced_costs.iter().zip(bounds).map(|(&cost, &range)| minimize(cost, range)).sum::<f64>()
}

#[test]
fn random_programs_end_with_a_certificate_from_any_basis() {
    let (control, mut infeasible_count) = (SolveControl::default(), 0);
    for seed in 0..300 {
        let rng = &mut create_rng(seed, 0);
        let (column_count, row_count) = (rng.random_range(1..40), rng.random_range(0..60));
        let bounds = vec![Interval::new(-1.0, 2.0); column_count];
        let rows: Vec<LinearRow> = (0..row_count)
            .map(|_| {
                let terms = (0..column_count).map(|column| (column, f64::from(rng.random_range(-9..=9) / 7)));
                let terms = terms.filter(|term| term.1 != 0.0).collect();
                let high = f64::from(rng.random_range(-1..6));
                LinearRow {
                    terms,
                    range: Interval::new(if rng.random_bool(0.1) { high } else { f64::NEG_INFINITY }, high),
                }
            })
            .collect();
        let row_references: Vec<&LinearRow> = rows.iter().collect();
        let (origin, scales) = (vec![0.5; column_count], vec![3.0; column_count]);
        let polyhedron = Polyhedron {
            rows: &row_references,
            bounds: &bounds,
            origin: &origin,
            scales: &scales,
            radius: 1e6,
        };
        let statuses: Vec<BasisStatus> = (0..(column_count + row_count) * (seed as usize % 2))
            .map(|_| if rng.random() { BasisStatus::Basic } else { BasisStatus::AtLower })
            .collect();
        let mut simplex = Simplex::new(&control, polyhedron, &statuses);
        for objective_index in 0..3 {
            let costs: Vec<f64> = (0..column_count).map(|_| rng.random_range(-1.0..1.0)).collect();
            simplex.set_objective(&Vec::from_iter(costs.iter().copied().enumerate()));
            let status =
                if objective_index == 0 { simplex.solve_dual(f64::INFINITY) } else { simplex.solve_primal() };
            let (point, multipliers) = (simplex.extract_point(), simplex.extract_multipliers());
            if status == SimplexStatus::Infeasible {
                assert!(
                    minimize_lagrangian(&vec![0.0; column_count], &rows, &bounds, &multipliers) > 0.0,
                    "seed {seed}"
                );
                infeasible_count += 1;
                break;
            }
            assert_eq!(status, SimplexStatus::Optimal, "seed {seed}");
            for row in &rows {
                let activity = row.compute_activity(&point);
                assert!(
                    row.range.low - TOLERANCE <= activity && activity <= row.range.high + TOLERANCE,
                    "seed {seed}"
                );
            }
            let value: f64 = costs.iter().zip(&point).map(|(cost, x)| cost * x).sum();
            let dual_value = minimize_lagrangian(&costs, &rows, &bounds, &multipliers);
            assert!((value - dual_value).abs() < TOLERANCE, "seed {seed}: primal {value}, dual {dual_value}");
        }
    }
    assert!((30..270).contains(&infeasible_count), "{infeasible_count} programs are infeasible");
}
