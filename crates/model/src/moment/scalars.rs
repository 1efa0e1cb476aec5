//! Makes every row linear in the moments: clears denominators, and replaces symbols and enough moments by
//! scalars.

use std::collections::BTreeMap;

use super::constraints::Comparison;
use super::registry::{Registry, Symbol};
use super::{
    Column, Extraction, Factor, Feature, Goal, MomentProblem, MomentRow, Monomial, Polynomial, Rational,
    RecordBound, Scalar, ScalarKind, Threshold, require,
};
use crate::model::{Interval, RowOrigin, UnivariateFunction};

/// The probability by which a solution stays clear of the jump of a quantile. It exceeds the rounding error of
/// a cumulative sum of millions of weights.
const QUANTILE_MARGIN: f64 = 1e-10;

/// A polynomial counts as nonnegative if it is at least minus this fraction of the magnitude of its terms.
const SIGN_TOLERANCE: f64 = 1e-14;

impl Registry {
    pub(super) fn build_rows(
        mut self,
        comparisons: Vec<Comparison>,
        cap_mask: u32,
    ) -> Extraction<MomentProblem> {
        comparisons.iter().for_each(|comparison| self.tighten_range(comparison));
        for comparison in comparisons {
            self.add_rows(comparison, cap_mask)?;
        }
        let cost = std::mem::take(&mut self.problem.cost);
        self.problem.cost = self.resolve_inequality(&cost)?;
        if let Goal::Budget { scale, origin, level_index, objective } = self.problem.goal.clone() {
            let objective = self.resolve_rational(&objective, Self::resolve_inequality)?;
            self.problem.goal = Goal::Budget { scale, origin, level_index, objective };
        }
        self.fix_moments()?;
        self.problem.tighten_bound_scalars();
        self.problem.validate_scalars()?;
        self.problem.validate_change_limit()?;
        self.problem.triplets.sort_by_key(|triplet| triplet.0);
        Ok(self.problem)
    }

    /// Applies a comparison of one scalar, or an equality of Σq, with a constant.
    fn tighten_range(&mut self, comparison: &Comparison) {
        match comparison.residual.as_polynomial().and_then(Polynomial::as_single_factor) {
            Some((Factor::Scalar(index), slope, constant)) => {
                let slack =
                    if comparison.is_equality { Interval::from_point(0.0) } else { Interval::NONNEGATIVE };
                let range = &mut self.problem.scalars[index].range;
                *range = range.intersect(slack.scale_and_shift(-slope, -constant / slope));
            }
            Some((Factor::Moment(super::MASS_MOMENT), slope, constant))
                if comparison.is_equality && self.problem.is_nonnegative && constant / slope < 0.0 =>
            {
                self.problem.mass.get_or_insert(-constant / slope);
            }
            _ => {}
        }
    }

    fn add_rows(&mut self, comparison: Comparison, cap_mask: u32) -> Extraction<()> {
        let Comparison { residual: Rational { numerator, mut denominators }, is_equality, origin } =
            comparison;
        let mut sign = 1.0;
        for denominator in denominators.iter().filter(|_| !is_equality) {
            let is_squared = denominators.iter().filter(|&other| other == denominator).count() % 2 == 0;
            sign *= if is_squared {
                1.0
            } else {
                self.find_sign(denominator).ok_or("a denominator may change sign")?
            };
        }
        denominators =
            denominators.iter().map(|factor| self.resolve_polynomial(factor)).collect::<Extraction<_>>()?;
        let find_tail = |term: &(Monomial, f64)| match self.get_tail(term.0)? {
            Symbol::Tail { is_cvar, .. } => Some((*is_cvar, term.1)),
            _ => None,
        };
        let tails: Vec<(bool, f64)> = numerator.terms().iter().filter_map(find_tail).collect();
        let signs = match (is_equality, tails.iter().find(|tail| tail.0)) {
            (true, _) if tails.is_empty() => {
                let residual = self.resolve_polynomial(&numerator)?;
                self.problem.rows.push(MomentRow {
                    residual,
                    is_equality,
                    margin: 0.0,
                    origin,
                    denominators,
                });
                return Ok(());
            }
            (true, Some(&(_, coefficient))) => {
                let is_cap = cap_mask.unbounded_shr(self.problem.relaxed_equality_count) & 1 == 1;
                self.problem.relaxed_equality_count += 1;
                vec![if is_cap { coefficient.signum() } else { -coefficient.signum() }]
            }
            (true, None) => vec![1.0, -1.0],
            (false, _) => vec![sign],
        };
        // The optimum is a step function of a limit on a quantile.
        let origin: Option<RowOrigin> = origin.filter(|_| tails.iter().all(|tail| tail.0));
        for sign in signs {
            let residual = self.resolve_inequality(&numerator.scale_by(sign))?;
            let mut denominators = denominators.clone();
            denominators.extend((sign < 0.0).then(|| Polynomial::from_constant(sign)));
            self.problem.rows.push(MomentRow {
                residual,
                is_equality: false,
                margin: 0.0,
                origin,
                denominators,
            });
        }
        Ok(())
    }

    fn get_tail(&self, monomial: Monomial) -> Option<&Symbol> {
        let Factor::Symbol(index) = monomial.as_single_factor()? else { return None };
        Some(&self.symbols[index]).filter(|symbol| matches!(symbol, Symbol::Tail { .. }))
    }

    fn get_range(&self, factor: Factor) -> Interval {
        match factor {
            Factor::Moment(index) => self.problem.get_moment_range(index),
            Factor::Scalar(index) => self.problem.scalars[index].range,
            Factor::Symbol(index) => match self.symbols[index] {
                Symbol::Function(UnivariateFunction::Power(_), _) => Interval::NONNEGATIVE,
                Symbol::Extreme { .. } if self.problem.is_nonnegative => Interval::NONNEGATIVE,
                _ => Interval::REALS,
            },
        }
    }

    fn enclose(&self, polynomial: &Polynomial) -> Interval {
        Polynomial::enclose_terms(polynomial.terms().iter().copied(), |factor| self.get_range(factor))
    }

    /// 1 if `polynomial` is nonnegative on the domain, or −1 if it is nonpositive.
    fn find_sign(&self, polynomial: &Polynomial) -> Option<f64> {
        let is_concave_and_nonnegative =
            |sign: &f64| self.is_nonnegative_at_vertices(&polynomial.scale_by(*sign));
        self.enclose(polynomial).sign().or_else(|| [1.0, -1.0].into_iter().find(is_concave_and_nonnegative))
    }

    /// Whether `polynomial` is concave in q and nonnegative at every vertex of the simplex, as a variance is.
    fn is_nonnegative_at_vertices(&self, polynomial: &Polynomial) -> bool {
        let find_column = |factor| {
            self.problem.features.iter().find_map(|(index, feature)| match feature {
                Feature::Data(column) if factor == Factor::Moment(*index) => Some(column),
                _ => None,
            })
        };
        let match_term = |&(monomial, coefficient): &(Monomial, f64)| {
            let columns: Vec<&Column> = monomial.factors().map(find_column).collect::<Option<_>>()?;
            let is_concave =
                columns.len() < 2 || matches!(columns[..], [a, b] if std::ptr::eq(a, b) && coefficient < 0.0);
            is_concave.then_some((columns, coefficient))
        };
        let Some(terms) = polynomial.terms().iter().map(match_term).collect::<Option<Vec<_>>>() else {
            return false;
        };
        let is_nonnegative = |record: usize| {
            let values = terms.iter().map(|(columns, coefficient)| {
                columns.iter().fold(*coefficient, |product, column| product * column.get(record))
            });
            values.map(|value| value + SIGN_TOLERANCE * value.abs()).sum::<f64>() >= 0.0
        };
        self.problem.is_simplex && (0..self.problem.record_count()).all(is_nonnegative)
    }

    /// The index of the scalar that stands for `factor`, which is not a moment.
    pub(super) fn resolve_scalar(&mut self, factor: Factor) -> Extraction<usize> {
        let (Factor::Symbol(symbol_index) | Factor::Scalar(symbol_index) | Factor::Moment(symbol_index)) =
            factor;
        if factor != Factor::Symbol(symbol_index) {
            return Ok(symbol_index);
        } else if let Some(scalar_index) = self.symbol_scalars[symbol_index] {
            return Ok(scalar_index);
        }
        let scalar_index = match self.symbols[symbol_index].clone() {
            Symbol::Function(UnivariateFunction::Power(0.5), argument) => self.add_square_root(&argument)?,
            Symbol::Extreme { limits, is_maximum } => {
                let range = self.get_range(factor);
                let scalar_index = self.add_scalar(ScalarKind::Extreme(self.problem.bounds.len()), range)?;
                let bound = RecordBound {
                    is_upper: is_maximum,
                    limits,
                    scalar_index: Some(scalar_index),
                    source: None,
                };
                self.problem.bounds.push(bound);
                scalar_index
            }
            Symbol::Divergence => return Err("the divergence occurs twice, or enters nonlinearly"),
            Symbol::Tail { .. } => return Err("a quantile or a `cvar` enters nonlinearly"),
            Symbol::Function(..) => {
                return Err("a logarithm, an exponential or a power of moments is in a sum");
            }
        };
        self.symbol_scalars[symbol_index] = Some(scalar_index);
        Ok(scalar_index)
    }

    /// Adds a scalar s ≥ 0 with s² = `argument`.
    fn add_square_root(&mut self, argument: &Rational) -> Extraction<usize> {
        let argument = self.resolve_rational(argument, Self::resolve_polynomial)?;
        let high = argument.as_polynomial().map_or(f64::INFINITY, |polynomial| self.enclose(polynomial).high);
        let range = Interval::new(0.0, high.max(0.0).sqrt().next_up());
        let scalar_index = self.add_scalar(ScalarKind::SquareRoot(argument.clone()), range)?;
        let root = Rational::from_factor(Factor::Scalar(scalar_index));
        self.add_definition(argument.add_scaled(-1.0, &root.multiply(&root)?)?.numerator, true, 0.0);
        Ok(scalar_index)
    }

    fn add_definition(&mut self, residual: Polynomial, is_equality: bool, margin: f64) {
        self.problem.rows.push(MomentRow {
            residual,
            is_equality,
            margin,
            origin: None,
            denominators: Vec::new(),
        });
    }

    fn resolve_polynomial(&mut self, polynomial: &Polynomial) -> Extraction<Polynomial> {
        let has_symbols = polynomial
            .terms()
            .iter()
            .flat_map(|term| term.0.factors())
            .any(|x| matches!(x, Factor::Symbol(_)));
        if !has_symbols {
            return Ok(polynomial.clone());
        }
        polynomial.rename_factors(|factor| match factor {
            Factor::Symbol(_) => self.resolve_scalar(factor).map(Factor::Scalar),
            _ => Ok(factor),
        })
    }

    fn resolve_rational(
        &mut self,
        rational: &Rational,
        resolve_numerator: fn(&mut Self, &Polynomial) -> Extraction<Polynomial>,
    ) -> Extraction<Rational> {
        let denominators =
            rational.denominators.iter().map(|x| self.resolve_polynomial(x)).collect::<Extraction<_>>()?;
        Ok(Rational { numerator: resolve_numerator(self, &rational.numerator)?, denominators })
    }

    /// Resolves a polynomial that is limited from above, so that each tail needs a bound on only one side.
    fn resolve_inequality(&mut self, polynomial: &Polynomial) -> Extraction<Polynomial> {
        let (tails, others): (Vec<_>, Vec<_>) =
            polynomial.terms().iter().partition(|term| self.get_tail(term.0).is_some());
        let mut resolved = self.resolve_polynomial(&Polynomial::from_terms(others))?;
        for (monomial, coefficient) in tails {
            if let Some(Symbol::Tail { values, level, is_cvar }) = self.get_tail(monomial).cloned() {
                resolved = resolved
                    .add_scaled(coefficient, &self.build_tail(values, level, is_cvar, coefficient > 0.0)?);
            }
        }
        Ok(resolved)
    }

    /// An expression in a threshold that is at least the quantile or the `cvar` if `is_capped`. Otherwise it is
    /// at most the quantile, or it equals the `cvar` at the threshold that minimizes it.
    fn build_tail(
        &mut self,
        values: Column,
        level: f64,
        is_cvar: bool,
        is_capped: bool,
    ) -> Extraction<Polynomial> {
        let find_equal = |(index, scalar): (usize, &Scalar)| match &scalar.kind {
            ScalarKind::Threshold(other)
                if (other.level, other.is_capped, other.tail_moments.is_some())
                    == (level, is_capped, is_cvar)
                    && other.values == values =>
            {
                Some((index, other.tail_moments))
            }
            _ => None,
        };
        let (index, tail_moments) = match self.problem.scalars.iter().enumerate().find_map(find_equal) {
            Some(existing) => existing,
            None => self.add_threshold(values, level, is_cvar, is_capped)?,
        };
        let excess = tail_moments
            .map_or_else(Polynomial::default, |tail| Polynomial::from_factor(Factor::Moment(tail.0)));
        Ok(Polynomial::from_factor(Factor::Scalar(index)).add_scaled((1.0 - level).recip(), &excess))
    }

    fn add_threshold(
        &mut self,
        values: Column,
        level: f64,
        is_cvar: bool,
        is_capped: bool,
    ) -> Extraction<(usize, Option<(usize, usize)>)> {
        let (index, range) = (self.problem.scalars.len(), values.compute_range());
        let indicator = if is_cvar || is_capped { Feature::Above } else { Feature::AtLeast };
        let probability = self.add_feature(indicator(values.clone(), index), Interval::new(0.0, 1.0));
        let tail_moments = is_cvar.then(|| {
            (
                self.add_feature(Feature::Excess(values.clone(), index), Interval::new(0.0, range.width())),
                probability,
            )
        });
        if !is_cvar {
            let excess = Polynomial::from_constant(level - 1.0)
                .add_scaled(1.0, &Polynomial::from_factor(Factor::Moment(probability)));
            self.add_definition(excess.scale_by(if is_capped { 1.0 } else { -1.0 }), false, QUANTILE_MARGIN);
        }
        self.add_scalar(ScalarKind::Threshold(Threshold { values, level, is_capped, tail_moments }), range)?;
        Ok((index, tail_moments))
    }

    /// Replaces moments by scalars until no term has two moments as factors: a greedy vertex cover.
    fn fix_moments(&mut self) -> Extraction<()> {
        while let Some(moment_index) = self.problem.choose_moment_to_fix() {
            let range = self.problem.get_moment_range(moment_index);
            let scalar = Factor::Scalar(self.add_scalar(ScalarKind::Moment(moment_index), range)?);
            let moment = Factor::Moment(moment_index);
            let polynomials =
                self.problem.rows.iter_mut().map(|row| &mut row.residual).chain([&mut self.problem.cost]);
            for polynomial in polynomials.filter(|polynomial| polynomial.contains(moment)) {
                *polynomial =
                    polynomial.rename_factors(|factor| Ok(if factor == moment { scalar } else { factor }))?;
            }
            self.add_definition(
                Polynomial::from_factor(moment).add_scaled(-1.0, &Polynomial::from_factor(scalar)),
                true,
                0.0,
            );
        }
        Ok(())
    }
}

impl MomentProblem {
    /// The residual of each row, followed by `cost`.
    pub fn list_polynomials(&self) -> impl Iterator<Item = &Polynomial> {
        self.rows.iter().map(|row| &row.residual).chain([&self.cost])
    }

    /// Prefers a moment that is squared, then one that an equality fixes, then the one in the most products.
    fn choose_moment_to_fix(&self) -> Option<usize> {
        let mut scores = BTreeMap::<usize, (bool, bool, usize)>::new();
        for &(monomial, _) in self.list_polynomials().flat_map(Polynomial::terms) {
            let moments = monomial
                .factors()
                .filter_map(|x| if let Factor::Moment(index) = x { Some(index) } else { None });
            for index in moments.clone().filter(|_| moments.clone().count() > 1) {
                let score = scores.entry(index).or_default();
                *score = (score.0 || monomial.get_exponent(Factor::Moment(index)) > 1, false, score.2 + 1);
            }
        }
        for row in self.rows.iter().filter(|row| row.is_equality) {
            if let Some((Factor::Moment(index), ..)) = row.residual.as_single_factor() {
                scores.entry(index).and_modify(|score| score.1 = true);
            }
        }
        scores.into_iter().max_by_key(|&(_, score)| score).map(|(index, _)| index)
    }

    /// Upper bounds sum to at least the mass and lower bounds to at most that, and no record exceeds it.
    fn tighten_bound_scalars(&mut self) {
        let Some(mass) = self.mass else { return };
        for (position, bound) in self.bounds.iter().enumerate() {
            if let Some(index) = bound.scalar_index
                && let (total, least) = (bound.limits.compute_sum(), bound.limits.compute_range().low)
                && total.is_normal()
                && least > 0.0
            {
                let scalar = &mut self.scalars[index];
                let is_extreme = matches!(scalar.kind, ScalarKind::Extreme(own) if own == position);
                let (low, high) = match bound.is_upper {
                    true => (mass / total, if is_extreme { mass / least } else { f64::INFINITY }),
                    false => (f64::NEG_INFINITY, mass / total),
                };
                scalar.range =
                    scalar.range.intersect(Interval::new(low * (1.0 - 1e-12), high * (1.0 + 1e-12)));
            }
        }
    }

    /// Checks what the bound on a box of scalars assumes: the scalar of a record bound multiplies no moment.
    fn validate_scalars(&self) -> Extraction<()> {
        let terms = || self.list_polynomials().flat_map(Polynomial::terms);
        require(terms().all(|term| term.1.is_finite()), "a coefficient is not finite")?;
        require(
            self.scalars.iter().all(|scalar| scalar.range.width() >= 0.0),
            "the bounds of a scalar cross",
        )?;
        let is_bound_scalar = |index| self.bounds.iter().any(|bound| bound.scalar_index == Some(index));
        let is_separate =
            |term: &(Monomial, f64)| term.0.moment().is_none() || !term.0.scalars().any(is_bound_scalar);
        require(terms().all(is_separate), "a maximum or a minimum of q multiplies a moment")
    }
}
