//! The names that R, NumPy, SciPy and spreadsheets have for functions of the language, for suggestions.

/// Foreign names, separated by spaces, and their equivalent in this language.
const EQUIVALENTS: [(&str, &str); 42] = [
    ("pnorm ndtr normcdf norm_cdf", "normal_cdf(x)"),
    ("qnorm ndtri norminv norm_ppf probit", "normal_quantile(p)"),
    ("dnorm normpdf norm_pdf", "exp(-x**2 / 2) / sqrt(2 * pi)"),
    ("plogis expit sigmoid", "1 / (1 + exp(-x))"),
    ("qlogis logit", "log(p / (1 - p))"),
    ("ifelse if_else if iif", "where(test, a, b)"),
    ("pmin fmin", "minimum(a, b)"),
    ("pmax fmax", "maximum(a, b)"),
    ("clip clamp", "minimum(maximum(x, lower), upper)"),
    ("ln", "log(x)"),
    ("pow", "x ** y"),
    ("square", "x ** 2"),
    ("fabs absolute", "abs(x)"),
    ("arctan", "atan(x)"),
    ("erfc", "1 - erf(x)"),
    ("ceil ceiling", "-floor(-x)"),
    ("round rint", "floor(x + 0.5)"),
    ("sign", "(x > 0) - (x < 0)"),
    ("c array concatenate", "[a, b, c]"),
    ("length nrow", "len(x)"),
    ("t", "transpose(A)"),
    ("matrix", "reshape(v, rows, columns)"),
    ("matmul mmult", "A @ B"),
    ("crossprod", "transpose(A) @ B"),
    ("inner vdot sumproduct", "dot(a, b)"),
    ("colsums", "sum(A, 0)"),
    ("rowsums", "sum(A, 1)"),
    ("colmeans", "mean(A, 0)"),
    ("rowmeans", "mean(A, 1)"),
    ("average", "mean(x)"),
    ("var", "variance(x, q)"),
    ("sd std stdev", "sqrt(variance(x, q))"),
    ("cor corr corrcoef", "correlation(x, y, q)"),
    ("median", "quantile(x, q, 0.5)"),
    ("rep full zeros", "value * ones(K)"),
    ("seq seq_len range", "arange(K)"),
    ("identity", "eye(K)"),
    ("unique", "levels(column)"),
    ("table crosstab value_counts", "frequencies(column)"),
    ("tapply xtabs rowsum bincount groupby sumif", "totals(q, column)"),
    ("kl_div rel_entr", "kl(q, p)"),
    ("count_nonzero countif", "count(test)"),
];

/// Returns how to write the foreign function `name`, in any letter case.
pub(super) fn find_equivalent(name: &str) -> Option<&'static str> {
    let has_name = |names: &str| names.split(' ').any(|candidate| candidate.eq_ignore_ascii_case(name));
    EQUIVALENTS.iter().find(|(names, _)| has_name(names)).map(|&(_, equivalent)| equivalent)
}
