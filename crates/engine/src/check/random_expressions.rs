//! Generates random well-typed expressions in six variables from a grammar.

use baresim_core::random::HostRng;
use rand::RngExt;
use rand::seq::IndexedRandom;

pub(crate) const VARIABLE_COUNT: usize = 6;

/// The grammar's nonterminals: S is a scalar, V a vector, C a constant vector, P a vector of nonnegative
/// masses, and N a number.
#[rustfmt::skip]
const SCALAR_PRODUCTIONS: &[&str] = &[
    "(S + S)", "(S - S)", "(S * S)", "(S / S)", "(N * S)", "minimum(S, S)", "where(S < S, S, S)", "V[2]", "sum(V)", "prod(V)",
    "max(V)", "min(V)", "dot(V, V)", "dot(C, V)", "norm2(V)", "count(V <= V)", "entropy(V)", "variance(C, abs(V))",
    "quantile(C, V, 0.4)", "cvar(C, abs(V), 0.7)", "kl(V, P)", "reverse_kl(V, P)", "kl(P, abs(V))", "pearson(V, P)", "neyman(V, P)",
    "hellinger(V, P)", "power(V, P, 2.5)", "js(V, P)", "generalized_kl(V, P, -0.2)", "triangular(V, P)", "smooth_l1(V, P, 0.3)",
    "renyi(V, P, 0.6)", "wasserstein(V, P, C)", "kolmogorov(V, P)", "max(outer(V, V) @ V)", "min(sum(reshape(V, 2, 3), 0))",
    "max(totals(V, [1, 2, 1, 3, 3, 1]))", "sum(cumsum(reshape(outer(V, C), 36, 1)[:, 0]) ** 2)",
];
#[rustfmt::skip]
const VECTOR_PRODUCTIONS: &[&str] = &[
    "(V + V)", "(V - V)", "(V * V)", "(V / V)", "(S * V)", "(V - S)", "(C * V)", "(V + C)", "abs(V)", "sqrt(V)", "log(V)",
    "exp(tanh(V))", "exp(V)", "sin(V)", "cos(V)", "floor(V)", "(V ** 3)", "(V ** -2)", "(V ** 1.7)", "(abs(V) ** tanh(S))",
    "maximum(V, V)", "where(V > N and not V > V, V, C)", "cumsum(V)", "(outer(C, C) @ V)", "(V @ outer(C, C))",
    "[S, N, q[1], S, N, S]", "log1p(V)", "expm1(V)", "atan(V)", "erf(V)", "normal_cdf(V)", "normal_quantile(tanh(V) ** 2)",
];

/// Expands the nonterminal `symbol` to at most `depth` levels.
pub(crate) fn generate_expression(rng: &mut HostRng, symbol: char, depth: u32) -> String {
    let production = match symbol {
        'N' => return format!("({:.3})", rng.random_range(-1.0..2.0)),
        'M' => {
            return format!("{:.3}", if rng.random_bool(0.03) { 0.0 } else { rng.random_range(0.1..2.0) });
        }
        'C' => "[N, N, N, N, N, N]",
        'P' => "[M, M, M, M, M, M]",
        'S' if depth == 0 => ["(q[0] + N)", "dot(C, q)"].choose(rng).unwrap(),
        'V' if depth == 0 || rng.random_bool(0.2) => {
            ["(P * q)", "(q + N)", "(P * q + P)"].choose(rng).unwrap()
        }
        'S' => SCALAR_PRODUCTIONS.choose(rng).unwrap(),
        'V' => VECTOR_PRODUCTIONS.choose(rng).unwrap(),
        terminal => return terminal.into(),
    };
    production.chars().map(|symbol| generate_expression(rng, symbol, depth.saturating_sub(1))).collect()
}
