//! A feasible set defined by a membership oracle: the minimum-cost reserves that meet a plant's demand in
//! every week of a simulated year. Run it with `cargo run --release --example black_box`.

use baresim::{Domain, Options, Problem};

/// Simulates 52 weeks. `reserves` holds the three decision variables: storage capacity, weekly supply and
/// emergency stock.
fn is_demand_met(reserves: &[f64]) -> bool {
    let &[capacity, weekly_supply, emergency_stock] = reserves else { return false };
    let (mut inventory, mut remaining_emergency_stock) = (capacity, emergency_stock);
    (0..52).all(|week| {
        let demand = 10.0 + 6.0 * (f64::from(week) / 8.0).sin() + if week == 30 { 25.0 } else { 0.0 };
        inventory = (inventory + weekly_supply - demand).min(capacity);
        remaining_emergency_stock += inventory.min(0.0);
        inventory = inventory.max(0.0);
        remaining_emergency_stock >= 0.0
    })
}

fn main() -> baresim::Result<()> {
    let compute_cost = |reserves: &[f64]| reserves[0].powf(0.9) + 12.0 * reserves[1] + 1.5 * reserves[2];
    let problem =
        Problem::minimize_fn(compute_cost).over(Domain::Positives).size(3).subject_to_fn(is_demand_met);
    let solution = problem.build()?.solve(&Options::default())?;
    println!("{:?}: cost {:.3?} at {:.3?}", solution.status(), solution.value(), solution.minimizer());
    Ok(())
}
