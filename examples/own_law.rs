//! Bare simulation with a custom distribution: a Weibull variable from `rand_distr`.
//!
//! Its divergence generator has no closed form, and none is needed. Run it with `cargo run --release
//! --example own_law`.

use baresim::estimate::{Estimate, OwnLaw, Random};
use baresim::{Domain, Engine, Options, Problem};
use rand_distr::{Distribution, Weibull};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // With the shape 2, the mean is the scale times √π/2.
    let weibull = Weibull::new(std::f64::consts::FRAC_2_SQRT_PI, 2.0)?;
    let reference = [0.25, 0.25, 0.5];
    // The objective only ranks the feasible samples. The hit rate depends only on the distribution and the
    // feasible set.
    let problem = Problem::minimize("pearson(q, p)")
        .over(Domain::Reals)
        .data("p", reference)
        .subject_to("q[0] + q[1] >= 0.6")
        .build()?;
    let scheme =
        OwnLaw::new(&problem, &reference, |rng: &mut Random| weibull.sample(rng))?.replicates(400_000);

    let engine = Engine::new();
    let mut estimates = Vec::new();
    for n in [32, 64, 128] {
        let simulation = engine.run(&Options::default(), |run| scheme.simulate(run, n))?;
        let probability_estimate = simulation.probability.reading?;
        println!(
            "n = {n}: blocks {:?}, hit rate {:.5}",
            simulation.block_sizes, probability_estimate.hit_rate
        );
        println!("  plain estimate {:.4}", -probability_estimate.log_probability / probability_estimate.n);
        if let Some(best_sample) = simulation.argmin {
            println!("  best hit {:.3?}", best_sample.point);
        }
        estimates.push(probability_estimate);
    }
    if let Some(estimate) = estimates.try_into().ok().and_then(Estimate::from_readings) {
        println!("The minimum of the law's divergence is {:.4} ± {:.4}.", estimate.value, estimate.std_error);
    }
    Ok(())
}
