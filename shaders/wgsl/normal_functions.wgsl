// The distribution function Φ of the standard normal distribution, and its inverse.

// The largest argument of `compute_scaled_normal_tail`.
const MAX_NORMAL_SCORE = 12.0;

// (1 − Φ(x)) exp(x²/2), for x from 0 to MAX_NORMAL_SCORE.
fn compute_scaled_normal_tail(x: f32) -> f32 {
    let t = reciprocal(fma(x, 0.25, 1.0));
    let u = t - 0.625;
    return t * join_cubics(
        u,
        evaluate_cubic(u, 0.233652949, 0.420169294, 0.550638855, 0.500629902),
        evaluate_cubic(u, 0.262193471, 0.00356118893, -0.0840341151, -0.0271455348),
    );
}

// 1 − Φ(|x|). It saturates below 1e-30.
fn compute_normal_tail(x: f32) -> f32 {
    let score = min(abs(x), MAX_NORMAL_SCORE);
    return compute_scaled_normal_tail(score) * exponential(-0.5 * (score * score));
}

// The largest argument of `compute_central_quantile`.
const MAX_CENTRAL_MASS = 0.99876;

// The x for which the interval from −x to x has the probability `mass`. It is a polynomial in
// log(1 − mass²), as in Giles, "Approximating the erfinv function" (2011).
fn compute_central_quantile(mass: f32) -> f32 {
    let l = log2_of_fraction(fma(-mass, mass, 1.0));
    let square = l * l;
    let even_terms = evaluate_cubic_horner(square, 1.25331378, 0.00781626254, -6.80935118e-5, -1.41779628e-6);
    let odd_terms = evaluate_cubic_horner(square, -0.227442175, 0.00105886825, -1.97111131e-5, -3.66109063e-8);
    return mass * fma(l, odd_terms, even_terms);
}

// The x for which 1 − Φ(x) is `probability`, from 2⁻⁶² to (1 − MAX_CENTRAL_MASS)/2.
fn compute_tail_quantile(probability: f32) -> f32 {
    let r = square_root(-logarithm(probability)) - 4.65;
    return join_cubics(
        r,
        evaluate_cubic(r, 6.1422205, 1.47680593, -0.0103877811, 0.0018279975),
        evaluate_cubic(r, -3.19574203e-4, 5.50157674e-5, -1.50854084e-5, 3.44187083e-6),
    );
}
