//! The error bars of `probability`, on random events whose probabilities are known exactly.
//!
//! An event is a random tree of gates over disjoint blocks of inputs. Given a common normal factor, the
//! blocks are independent, so the probability is a one-dimensional integral of closed forms.

use std::f64::consts::{SQRT_2, TAU};

use baresim::estimate::{Random, Settings, estimate_probability};
use baresim::{Engine, Options, Problem, RandomInput};
use rand::{RngExt, SeedableRng};

const FACTOR_STEP: f64 = 0.02;
const FACTOR_STEP_COUNT: i32 = 600;
const MAX_DIMENSION: usize = 300;
const LOG_PROBABILITY_RANGE: std::ops::Range<f64> = -50.0..-1.0;

fn compute_normal_tail(x: f64) -> f64 {
    libm::erfc(x / SQRT_2) / 2.0
}

/// P(Binomial(`count`, `p`) ≥ `level`).
fn compute_binomial_tail(count: usize, p: f64, level: usize) -> f64 {
    let log_factorial = |k: usize| libm::lgamma(k as f64 + 1.0);
    let compute_mass = |k: usize| {
        (log_factorial(count) - log_factorial(k) - log_factorial(count - k)).exp()
            * p.powi(k as i32)
            * (1.0 - p).powi((count - k) as i32)
    };
    (level..=count).map(compute_mass).sum::<f64>().min(1.0)
}

/// P(Gamma(`shape`, 1) ≥ `x`).
fn compute_gamma_tail(shape: usize, x: f64) -> f64 {
    (0..shape).map(|k| (k as f64 * x.ln() - x - libm::lgamma(k as f64 + 1.0)).exp()).sum()
}

fn list_factor_values() -> impl Iterator<Item = f64> {
    (-FACTOR_STEP_COUNT..=FACTOR_STEP_COUNT).map(|index| f64::from(index) * FACTOR_STEP)
}

/// A predicate, and its probability at each value of the factor.
struct Predicate(String, Vec<f64>);

struct EventGenerator {
    rng: Random,
    inputs: Vec<(String, RandomInput)>,
    dimension: usize,
    /// The correlation of each normal input with the factor.
    loading: f64,
}

impl EventGenerator {
    fn add_input(&mut self, input: RandomInput, size: usize) -> String {
        let name = format!("x{}", self.inputs.len());
        self.inputs.push((name.clone(), input.size(size)));
        self.dimension += size;
        name
    }

    fn add_normals(&mut self, size: usize) -> String {
        self.add_input(RandomInput::new("normal").set("mean", 0.0).set("std", 1.0), size)
    }

    /// A condition on a vector of correlated normals.
    fn generate_vector_predicate(&mut self) -> Predicate {
        let (kind, loading) = (self.rng.random_range(0..8), self.loading);
        let max_size = if kind == 3 || kind == 4 { 12.0 } else { 280.0 };
        let size = f64::powf(max_size, self.rng.random_range(0.3..1.0)).round() as usize;
        let (name, residual) = (self.add_normals(size), (1.0 - loading * loading).sqrt());
        let x = if loading > 0.0 { format!("({loading} * factor + {residual} * {name})") } else { name };
        let (high, low) = (self.rng.random_range(3.0..5.5), self.rng.random_range(0.3..2.2));
        let (level, middle) = (self.rng.random_range(2..=size.min(6)), self.rng.random_range(2.0..3.5));
        let (text, threshold, is_two_sided, level) = match kind {
            0 => (format!("max({x}) >= {high}"), high, false, 1),
            1 => (format!("max(abs({x})) > {high}"), high, true, 1),
            2 => (format!("any(where({x} > 0, exp({x}), 0) >= exp({high}))"), high, false, 1),
            3 => (format!("min({x}) >= {low}"), low, false, size),
            4 => (format!("all(abs({x}) >= {low})"), low, true, size),
            5 => (format!("count({x} >= {middle}) >= {level}"), middle, false, level),
            6 => (format!("count(abs({x}) > {middle}) > {}", level - 1), middle, true, level),
            _ => (format!("sum(where({x} < {middle}, 0, 2)) >= {}", 2 * level), middle, false, level),
        };
        let compute_probability = |factor: f64| {
            let [upper, lower] =
                [factor, -factor].map(|f| compute_normal_tail((threshold - loading * f) / residual));
            compute_binomial_tail(size, upper + f64::from(is_two_sided) * lower, level)
        };
        Predicate(text, list_factor_values().map(compute_probability).collect())
    }

    /// A condition on inputs that are independent of the factor.
    fn generate_sum_predicate(&mut self) -> Predicate {
        let (size, score) = (2 * self.rng.random_range(1..20), self.rng.random_range(2.0..5.0));
        let root = (size as f64).sqrt();
        let (text, probability) = match self.rng.random_range(0..5) {
            0 => (
                format!("abs(sum({})) >= {}", self.add_normals(size), score * root),
                2.0 * compute_normal_tail(score),
            ),
            1 => {
                let radius = root + 0.75 * score;
                (
                    format!("norm2({}) >= {radius}", self.add_normals(size)),
                    compute_gamma_tail(size / 2, radius * radius / 2.0),
                )
            }
            2 => {
                let (name, level) = (
                    self.add_input(RandomInput::new("exponential").set("rate", 1.0), size),
                    (root + score / 2.0).powi(2),
                );
                (format!("sum({name}) >= {level}"), compute_gamma_tail(size, level))
            }
            3 => {
                // The sum of two products of normals has the Laplace distribution.
                let (name, level) = (self.add_normals(4), score * score / 2.0);
                (format!("{name}[0] * {name}[1] + {name}[2] * {name}[3] >= {level}"), (-level).exp() / 2.0)
            }
            _ => {
                let name =
                    self.add_input(RandomInput::new("weibull").set("scale", 2.0).set("exponent", 1.5), size);
                (
                    format!("max({name}) > {}", 2.0 * score + 2.0),
                    compute_binomial_tail(size, (-(score + 1.0).powf(1.5)).exp(), 1),
                )
            }
        };
        Predicate(text, list_factor_values().map(|_| probability).collect())
    }

    fn generate_predicate(&mut self, depth: usize) -> Predicate {
        if depth == 0 || self.rng.random_bool(0.3) {
            let is_vector = self.rng.random_bool(0.7);
            return if is_vector { self.generate_vector_predicate() } else { self.generate_sum_predicate() };
        }
        let [Predicate(a, p), Predicate(b, q)] = [(); 2].map(|()| self.generate_predicate(depth - 1));
        let pairs = p.into_iter().zip(q);
        match self.rng.random_bool(0.5) {
            true => Predicate(format!("({a} or {b})"), pairs.map(|(p, q)| p + q - p * q).collect()),
            false => Predicate(format!("({a} and {b})"), pairs.map(|(p, q)| p * q).collect()),
        }
    }
}

/// Returns an event with its text and its log probability, unless it is out of range.
fn generate_event(seed: u64, depth: usize) -> Option<(Problem, String, f64)> {
    let mut rng = Random::seed_from_u64(seed);
    let loading = if rng.random_bool(0.4) { rng.random_range(0.2..0.7) } else { 0.0 };
    let mut generator = EventGenerator { rng, inputs: Vec::new(), dimension: 1, loading };
    let Predicate(text, probabilities) = generator.generate_predicate(depth);
    let terms = list_factor_values().zip(probabilities).map(|(factor, p)| p * (-factor * factor / 2.0).exp());
    let log_probability = (terms.sum::<f64>() * FACTOR_STEP / TAU.sqrt()).ln();
    (generator.dimension <= MAX_DIMENSION && LOG_PROBABILITY_RANGE.contains(&log_probability))
        .then_some(())?;
    let builder =
        Problem::event().random("factor", RandomInput::new("normal").set("mean", 0.0).set("std", 1.0));
    let builder =
        generator.inputs.into_iter().fold(builder, |builder, (name, input)| builder.random(name, input));
    Some((builder.subject_to(&text).build().expect(&text), text, log_probability))
}

/// Returns the fraction of `count` events whose estimates are within two standard errors. None may be
/// beyond five. An event with no estimate counts as not covered.
fn measure_coverage(count: usize, depth: usize, precision: f64) -> f64 {
    let (engine, settings) = (Engine::new(), Settings::default().precision(precision));
    let (mut covered_count, mut failures) = (0, Vec::new());
    for (index, (problem, text, expected)) in
        (0..).filter_map(|seed| generate_event(seed, depth)).take(count).enumerate()
    {
        let options = Options::default().seed(index as u64);
        let estimate =
            engine.run(&options, |context| estimate_probability(context, &problem, &settings)).unwrap();
        let score = estimate
            .reading
            .map_or(f64::NAN, |reading| (reading.log_probability - expected) / reading.std_error);
        println!(
            "{index}: z {score:.2}, error {:.4?}, {:.2} s, log {expected:.3}, {text}",
            estimate.std_error(),
            estimate.seconds
        );
        covered_count += usize::from(score.abs() < 2.0);
        failures.extend(
            (score.abs() > 5.0).then(|| format!("{text}: {:?}, expected {expected}", estimate.reading)),
        );
    }
    println!("{covered_count} of {count} are within two standard errors");
    assert!(failures.is_empty(), "{failures:#?}");
    covered_count as f64 / count as f64
}

#[test]
fn error_bars_cover_sample_of_random_events() {
    assert!(measure_coverage(20, 1, 0.03) >= 0.8);
}

#[test]
#[ignore = "takes minutes"]
fn error_bars_cover_500_random_events() {
    assert!(measure_coverage(500, 2, 0.02) >= 0.93);
}
