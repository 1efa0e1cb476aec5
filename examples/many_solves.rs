//! One problem solved for many targets, in a loop on one engine and then as a sweep. Run it with
//! `cargo run --release --example many_solves`.

use std::time::Instant;

use baresim::{Domain, Engine, Options, Problem};

const TARGET_COUNT: u32 = 10_000;

fn main() -> baresim::Result<()> {
    let problem = Problem::minimize("kl(q, uniform(6))")
        .over(Domain::Simplex)
        .data("target", 4.0)
        .subject_to("dot([1, 2, 3, 4, 5, 6], q) >= target")
        .build()?;
    let targets =
        Vec::from_iter((0..TARGET_COUNT).map(|index| 4.0 + f64::from(index) / f64::from(TARGET_COUNT)));
    let (engine, options) = (Engine::new(), Options::default());
    let print_throughput = |method_name: &str, start_time: Instant, last_value: Option<f64>| {
        let solves_per_second = f64::from(TARGET_COUNT) / start_time.elapsed().as_secs_f64();
        println!("{method_name}: {solves_per_second:.0} minima a second, the last of them {last_value:.6?}");
    };

    let (start_time, mut last_value) = (Instant::now(), None);
    for &target in &targets {
        last_value = engine.solve(&problem.with("target", target)?, &options)?.value();
    }
    print_throughput("a loop", start_time, last_value);

    let start_time = Instant::now();
    engine.sweep(&problem, "target", &targets, &options, |_, result| {
        last_value = result.ok().and_then(|solution| solution.value())
    })?;
    print_throughput("a sweep", start_time, last_value);
    Ok(())
}
