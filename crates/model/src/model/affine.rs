//! Sparse affine expressions in indexed variables, stored in one arena.
//!
//! To avoid one allocation per variable, an expression is a four-byte handle: either a variable index, or the
//! index of a header that scales a range of the arena's terms and adds a constant. Headers share term ranges.

/// A handle to an affine expression, valid only with its [`AffineArena`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AffineExpr(u32);

const VARIABLE_TAG: u32 = 1 << 31;

impl AffineExpr {
    pub fn from_variable(variable_index: usize) -> Self {
        Self(variable_index as u32 | VARIABLE_TAG)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct ExprHeader {
    start: u32,
    len: u32,
    scale: f64,
    constant: f64,
}

/// Identifies an expression's linear part. Expressions with equal keys differ only in scale and constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LinearPartKey {
    Constant,
    Variable(usize),
    TermRange(u32),
}

/// An expression's terms, in ascending order of variable index, and its constant.
#[derive(Clone, Copy)]
pub struct AffineView<'a> {
    single_variable: Option<usize>,
    variable_indices: &'a [u32],
    coefficients: &'a [f64],
    scale: f64,
    pub constant: f64,
}

impl<'a> AffineView<'a> {
    pub fn len(self) -> usize {
        self.variable_indices.len() + usize::from(self.single_variable.is_some())
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub fn terms(self) -> impl Iterator<Item = (usize, f64)> + Clone + 'a {
        let range_terms =
            self.variable_indices.iter().zip(self.coefficients).map(move |(&variable_index, coefficient)| {
                (variable_index as usize, coefficient * self.scale)
            });
        self.single_variable.map(|variable_index| (variable_index, 1.0)).into_iter().chain(range_terms)
    }

    /// The expression's (variable index, coefficient), if it has exactly one term.
    pub fn as_single_term(self) -> Option<(usize, f64)> {
        if self.len() == 1 { self.terms().next() } else { None }
    }

    /// Whether every variable index in the expression is less than `index_limit`.
    pub fn has_only_indices_below(self, index_limit: usize) -> bool {
        self.single_variable
            .or(self.variable_indices.last().map(|&last_index| last_index as usize))
            .is_none_or(|last_index| last_index < index_limit)
    }

    pub fn evaluate(self, values: &[f64]) -> f64 {
        self.terms().map(|(variable_index, coefficient)| coefficient * values[variable_index]).sum::<f64>()
            + self.constant
    }

    /// The sum of the absolute values of the terms and the constant: the scale of the rounding error.
    pub fn compute_magnitude(self, values: &[f64]) -> f64 {
        self.terms()
            .map(|(variable_index, coefficient)| (coefficient * values[variable_index]).abs())
            .sum::<f64>()
            + self.constant.abs()
    }
}

/// The storage for all affine expressions of one model.
#[derive(Clone, Debug, Default)]
pub struct AffineArena {
    headers: Vec<ExprHeader>,
    variable_indices: Vec<u32>,
    coefficients: Vec<f64>,
}

impl AffineArena {
    #[inline]
    pub fn view(&self, expr: AffineExpr) -> AffineView<'_> {
        if expr.0 & VARIABLE_TAG != 0 {
            let single_variable = Some((expr.0 ^ VARIABLE_TAG) as usize);
            return AffineView {
                single_variable,
                variable_indices: &[],
                coefficients: &[],
                scale: 1.0,
                constant: 0.0,
            };
        }
        let ExprHeader { start, len, scale, constant } = self.headers[expr.0 as usize];
        let term_range = start as usize..(start + len) as usize;
        AffineView {
            single_variable: None,
            variable_indices: &self.variable_indices[term_range.clone()],
            coefficients: &self.coefficients[term_range],
            scale,
            constant,
        }
    }

    /// The number of terms in the arena.
    pub(crate) fn term_count(&self) -> usize {
        self.variable_indices.len()
    }

    pub(crate) fn as_constant(&self, expr: AffineExpr) -> Option<f64> {
        let view = self.view(expr);
        view.is_empty().then_some(view.constant)
    }

    /// The key of the linear part of `expr`, and the factor that scales it.
    pub(crate) fn get_linear_part(&self, expr: AffineExpr) -> (LinearPartKey, f64) {
        let view = self.view(expr);
        match view.as_single_term() {
            Some((variable_index, coefficient)) => (LinearPartKey::Variable(variable_index), coefficient),
            None if view.is_empty() => (LinearPartKey::Constant, 0.0),
            None => (LinearPartKey::TermRange(self.headers[expr.0 as usize].start), view.scale),
        }
    }

    /// The (ratio, offset) with `expr` = ratio·`other` + offset, if both have the same nonconstant
    /// `LinearPartKey`.
    pub(crate) fn find_affine_relation(&self, expr: AffineExpr, other: AffineExpr) -> Option<(f64, f64)> {
        let ((key, factor), (other_key, other_factor)) =
            (self.get_linear_part(expr), self.get_linear_part(other));
        let ratio = factor / other_factor;
        (key == other_key && key != LinearPartKey::Constant)
            .then(|| (ratio, self.view(expr).constant - ratio * self.view(other).constant))
    }

    pub fn create_constant(&mut self, constant: f64) -> AffineExpr {
        self.push_header(ExprHeader { start: 0, len: 0, scale: 0.0, constant })
    }

    /// `scale`·`expr` + `constant`.
    pub(crate) fn scale_and_shift(&mut self, expr: AffineExpr, scale: f64, constant: f64) -> AffineExpr {
        self.create_weighted_sum([(expr, scale)], constant)
    }

    pub fn create_difference(&mut self, a: AffineExpr, b: AffineExpr) -> AffineExpr {
        self.create_weighted_sum([(a, 1.0), (b, -1.0)], 0.0)
    }

    /// Σ weight·expr over `operands`, plus `constant`. An operand of weight 0 is skipped, even if it is not
    /// finite.
    pub fn create_weighted_sum(
        &mut self,
        operands: impl IntoIterator<Item = (AffineExpr, f64)>,
        mut constant: f64,
    ) -> AffineExpr {
        let start = self.variable_indices.len();
        let (mut deferred_operand, mut nonconstant_count) = (None, 0);
        for (expr, weight) in operands.into_iter().filter(|&(_, weight)| weight != 0.0) {
            let view = self.view(expr);
            constant += weight * view.constant;
            if view.is_empty() {
                continue;
            }
            nonconstant_count += 1;
            if nonconstant_count == 1 {
                deferred_operand = Some((expr, weight));
                continue;
            }
            if let Some((expr, weight)) = deferred_operand.take() {
                self.copy_terms(expr, weight);
            }
            self.copy_terms(expr, weight);
        }
        match deferred_operand {
            Some((expr, 1.0)) if self.view(expr).constant == constant => return expr,
            Some((expr, weight)) if expr.0 & VARIABLE_TAG == 0 => {
                let header = self.headers[expr.0 as usize];
                return self.push_header(ExprHeader { scale: header.scale * weight, constant, ..header });
            }
            Some((expr, weight)) => self.copy_terms(expr, weight),
            None => self.merge_terms_from(start),
        }
        match (&self.variable_indices[start..], &self.coefficients[start..]) {
            ([], _) => self.create_constant(constant),
            (new_indices, _) => self.push_header(ExprHeader {
                start: start as u32,
                len: new_indices.len() as u32,
                scale: 1.0,
                constant,
            }),
        }
    }

    /// Copies `view`, an expression of another arena, replacing each variable by the expression of this arena
    /// that `replace` returns for its index and coefficient.
    pub fn substitute_variables(
        &mut self,
        view: AffineView<'_>,
        replace: impl Fn(usize, f64) -> AffineExpr,
    ) -> AffineExpr {
        self.create_weighted_sum(
            view.terms()
                .map(|(variable_index, coefficient)| (replace(variable_index, coefficient), coefficient)),
            view.constant,
        )
    }

    fn push_header(&mut self, header: ExprHeader) -> AffineExpr {
        // Consecutive duplicates share a header, so a uniform reference of any length needs only one.
        if self.headers.last() != Some(&header) {
            self.headers.push(header);
        }
        AffineExpr(self.headers.len() as u32 - 1)
    }

    #[inline]
    fn copy_terms(&mut self, expr: AffineExpr, weight: f64) {
        if expr.0 & VARIABLE_TAG != 0 {
            self.variable_indices.push(expr.0 ^ VARIABLE_TAG);
            return self.coefficients.push(weight);
        }
        let ExprHeader { start, len, scale, .. } = self.headers[expr.0 as usize];
        let (term_range, end) = (start as usize..(start + len) as usize, self.variable_indices.len());
        self.variable_indices.extend_from_within(term_range.clone());
        self.coefficients.extend_from_within(term_range);
        self.coefficients[end..].iter_mut().for_each(|coefficient| *coefficient *= scale * weight);
    }

    /// Sorts the terms from `start` onward by variable index, sums those of equal index, and removes those
    /// that cancel.
    fn merge_terms_from(&mut self, start: usize) {
        if self.variable_indices[start..].is_sorted_by(|a, b| a < b) {
            return;
        }
        let mut terms: Vec<(u32, f64)> =
            self.variable_indices.drain(start..).zip(self.coefficients.drain(start..)).collect();
        terms.sort_by_key(|&(variable_index, _)| variable_index);
        for group in terms.chunk_by(|a, b| a.0 == b.0) {
            let coefficient: f64 = group.iter().map(|term| term.1).sum();
            if coefficient != 0.0 {
                self.variable_indices.push(group[0].0);
                self.coefficients.push(coefficient);
            }
        }
    }
}
