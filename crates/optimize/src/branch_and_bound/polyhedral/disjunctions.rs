//! Lowers the nonsmooth and discontinuous atoms to integer columns and implications.
//!
//! Each side of a discontinuity is closed, with no margin, so the formulation contains the points on it.

use baresim_model::model::{AffineExpr, Interval, Locks, has_pole_at_zero};

use super::formulation::{Definition, Implication, Integrality, Operand};
use super::lowering::Lowering;
use super::polynomial::Polynomial;

const UNIT_INTERVAL: Interval = Interval::new(0.0, 1.0);

/// 1 − `condition`.
fn negate_condition(condition: Operand) -> Operand {
    Operand { scale: -condition.scale, offset: 1.0 - condition.offset, ..condition }
}

impl Lowering<'_> {
    fn push_binary(&mut self) -> Operand {
        Operand::from_column(self.builder.push_column(
            Definition::Independent,
            UNIT_INTERVAL,
            Integrality::Required,
        ))
    }

    fn push_implication(&mut self, condition: Operand, residual: &Polynomial) {
        let residual = self.builder.build_operand(residual, Locks::UP);
        for operand in [condition, residual].into_iter().filter(|operand| operand.scale != 0.0) {
            self.builder.add_locks(operand.column, Locks::UP.apply_sign(Some(operand.scale)));
        }
        self.builder.formulation.implications.push(Implication { condition, residual });
    }

    pub(super) fn lower_maximum(&mut self, branches: &[Polynomial], locks: Locks) -> Polynomial {
        let operands: Vec<Operand> =
            branches.iter().map(|branch| self.builder.build_operand(branch, locks)).collect();
        let is_integer = operands.iter().all(|&operand| self.builder.formulation.is_integer_operand(operand));
        let maximum = Polynomial::from_column(
            self.builder.push_definition(Definition::Max(operands.clone()), is_integer),
        );
        let excesses: Vec<Polynomial> =
            operands.iter().map(|&operand| maximum.subtract(&operand.into())).collect();
        if locks.up {
            excesses
                .iter()
                .for_each(|excess| self.builder.constrain_polynomial(excess, Interval::NONNEGATIVE));
        }
        if locks.down {
            let mut selectors = vec![self.push_binary()];
            if branches.len() == 2 {
                selectors.push(negate_condition(selectors[0]));
            } else {
                selectors.extend((1..branches.len()).map(|_| self.push_binary()));
                let terms = selectors.iter().map(|selector| (selector.column, 1.0)).collect();
                self.builder.push_constraint(terms, Interval::from_point(1.0));
            }
            selectors
                .into_iter()
                .zip(&excesses)
                .for_each(|(selector, excess)| self.push_implication(selector, excess));
        }
        maximum
    }

    /// The nearest point of `domain` to `operand`.
    pub(super) fn clamp_operand(&mut self, mut operand: Operand, domain: Interval) -> Operand {
        for limit in [domain.low, -domain.high] {
            if limit.is_finite() {
                let maximum =
                    self.lower_maximum(&[operand.into(), Polynomial::from_constant(limit)], Locks::BOTH);
                operand = self.builder.build_operand(&maximum, Locks::BOTH);
            }
            operand = operand.negate();
        }
        operand
    }

    pub(super) fn lower_floor(&mut self, argument: &Polynomial) -> Polynomial {
        let operand = self.builder.build_operand(argument, Locks::BOTH);
        let formulation = &self.builder.formulation;
        if formulation.is_integer_operand(operand) {
            return operand.into();
        }
        // The fractional part of an integer divided by k is at most 1 − 1/k. Half of that step is excluded,
        // which rounding cannot reach.
        let is_integer_quotient = formulation.is_integer(operand.column)
            && operand.offset == 0.0
            && operand.scale.recip().fract() == 0.0
            && operand.scale.abs() > 1e-6;
        let max_fraction = if is_integer_quotient { 1.0 - 0.5 * operand.scale.abs() } else { 1.0 };
        let range = operand.enclose_range(&formulation.bounds);
        let bounds = Interval::new(range.low.floor(), range.high.floor());
        let floor = Polynomial::from_column(self.builder.push_column(
            Definition::Independent,
            bounds,
            Integrality::Required,
        ));
        self.builder.constrain_polynomial(
            &Polynomial::from(operand).subtract(&floor),
            Interval::new(0.0, max_fraction),
        );
        floor
    }

    pub(super) fn lower_indicator(
        &mut self,
        residual_expr: AffineExpr,
        is_strict: bool,
        locks: Locks,
    ) -> Result<Polynomial, &'static str> {
        let operand =
            self.builder.build_operand(&self.expand_expr(residual_expr)?, locks.apply_sign(Some(-1.0)));
        let partial_atoms = self.analysis.find_partial_atoms(self.model, residual_expr);
        let range = operand.enclose_range(&self.builder.formulation.bounds);
        if if is_strict { range.low >= 0.0 } else { range.low > 0.0 } {
            return Ok(Polynomial::default());
        }
        if partial_atoms.is_empty() && if is_strict { range.high < 0.0 } else { range.high <= 0.0 } {
            return Ok(Polynomial::from_constant(1.0));
        }
        // A strict inequality between integers holds by at least 1.
        let step = f64::from(self.builder.formulation.is_integer_operand(operand));
        let (true_margin, false_margin) = if is_strict { (step, 0.0) } else { (0.0, step) };
        let indicator = self.push_binary();
        if locks.down {
            self.push_implication(
                indicator,
                &Operand { offset: operand.offset + true_margin, ..operand }.into(),
            );
        }
        if locks.up {
            // The comparison is false where one of these is nonnegative.
            let mut causes =
                vec![Polynomial::from(Operand { offset: operand.offset - false_margin, ..operand })];
            for (function, argument) in partial_atoms {
                let (argument, domain) = (self.expand_expr(argument)?, function.domain());
                if domain.low.is_finite() {
                    causes.push(Polynomial::from_constant(domain.low).subtract(&argument));
                } else if has_pole_at_zero(function) {
                    let branches = [Polynomial::default().subtract(&argument), argument.clone()];
                    causes.push(Polynomial::default().subtract(&self.lower_maximum(&branches, Locks::UP)));
                }
                if domain.high.is_finite() {
                    causes.push(argument.subtract(&Polynomial::from_constant(domain.high)));
                }
            }
            let cause =
                if causes.len() == 1 { causes.remove(0) } else { self.lower_maximum(&causes, Locks::DOWN) };
            self.push_implication(negate_condition(indicator), &Polynomial::default().subtract(&cause));
        }
        Ok(indicator.into())
    }

    pub(super) fn lower_select(
        &mut self,
        arguments: [Polynomial; 3],
        locks: Locks,
    ) -> Result<Polynomial, &'static str> {
        let [condition, a, b] = &arguments;
        if condition.terms.is_empty() {
            return Ok(if condition.constant != 0.0 { a } else { b }.clone());
        }
        let condition = self.builder.build_operand(condition, Locks::BOTH);
        let range = condition.enclose_range(&self.builder.formulation.bounds);
        if !self.builder.formulation.is_integer_operand(condition) || range.low <= -0.5 || range.high >= 1.5 {
            return Err("the test of a `where` is not binary");
        }
        let [a, b] = [a, b].map(|branch| self.builder.build_operand(branch, locks));
        let selected = Polynomial::from_column(
            self.builder.push_definition(Definition::Select([condition, a, b]), false),
        );
        for (condition, branch) in [(condition, Polynomial::from(a)), (negate_condition(condition), b.into())]
        {
            if locks.up {
                self.push_implication(condition, &branch.subtract(&selected));
            }
            if locks.down {
                self.push_implication(condition, &selected.subtract(&branch));
            }
        }
        Ok(selected)
    }
}
