//! The conic representation of each node's epigraph, or its hypograph if it is concave (MOSEK Modeling
//! Cookbook, chapters 3 to 5).

use baresim_core::Generator;
use baresim_model::model::{Interval, UnivariateFunction};
use clarabel::solver::SupportedConeT::{ExponentialConeT, PowerConeT, SecondOrderConeT};

use super::builder::{Combination, ConicProblem, Operand};
use crate::convex_program::{Node, NodeKind};

const ONE: (Operand, f64) = (Operand::Constant(1.0), 1.0);

/// Σ factor·combination over `parts`.
fn combine(parts: &[(&Combination, f64)]) -> Combination {
    parts
        .iter()
        .flat_map(|&(part, factor)| part.iter().map(move |&(operand, x)| (operand, x * factor)))
        .collect()
}

impl ConicProblem<'_> {
    /// Returns `None` if `node` has no conic representation.
    pub(super) fn add_epigraph(&mut self, node: &Node) -> Option<()> {
        let scaling = self.scaling;
        let (unit, size) = (scaling.units[node.index], scaling.compute_argument_size(node));
        let arguments = scaling.program.get_arguments(node);
        let get_value = |factor: f64| (Operand::Variable(node.index), factor / unit);
        let get_argument = |i: usize, factor: f64| (Operand::Argument(node.arguments.start + i), factor);
        let (value, argument) = (vec![get_value(1.0)], vec![get_argument(0, size.recip())]);
        match node.kind {
            NodeKind::Identity => self.add_zero(&[get_value(1.0), get_argument(0, -unit.recip())]),
            NodeKind::Max => {
                for (i, &expr) in arguments.iter().enumerate() {
                    let divisor = unit.max(scaling.centers[node.index] - scaling.evaluate(expr));
                    self.add_nonnegative(&[get_value(unit / divisor), get_argument(i, -divisor.recip())]);
                }
            }
            NodeKind::Norm if arguments.len() == 1 => [1.0, -1.0]
                .into_iter()
                .for_each(|sign| self.add_nonnegative(&[get_value(1.0), get_argument(0, sign / unit)])),
            NodeKind::Norm => {
                let entries = (0..arguments.len()).map(|i| [get_argument(i, unit.recip())]);
                self.add_cone(
                    SecondOrderConeT(1 + arguments.len()),
                    [[get_value(1.0)]].into_iter().chain(entries),
                );
            }
            NodeKind::LogSumExp => {
                let mut remainder = vec![ONE];
                for i in 0..arguments.len() {
                    let share = Operand::Column(self.add_column());
                    remainder.push((share, -1.0));
                    let exponent = vec![get_argument(i, 1.0), get_value(-unit)];
                    self.add_cone(ExponentialConeT(), [exponent, vec![ONE], vec![(share, 1.0)]]);
                }
                self.add_nonnegative(&remainder);
            }
            NodeKind::PerspectiveLogSumExp => {
                let t = vec![get_argument(arguments.len() - 1, size.recip())];
                let mut remainder = t.clone();
                for i in 0..arguments.len() - 1 {
                    let share = Operand::Column(self.add_column());
                    remainder.push((share, -1.0));
                    let exponent = vec![get_argument(i, size.recip()), get_value(-unit / size)];
                    self.add_cone(ExponentialConeT(), [exponent, t.clone(), vec![(share, 1.0)]]);
                }
                self.add_nonnegative(&remainder);
            }
            NodeKind::Perspective(generator) => {
                self.add_divergence(generator, &argument, &vec![get_argument(1, size.recip())], &value)
            }
            NodeKind::QuadraticOverLinear => {
                let [a, b] =
                    [0, 1].map(|i| vec![get_argument(i, scaling.compute_size(arguments[i]).recip())]);
                self.add_rotated_cone(&a, &b, &value);
            }
            NodeKind::Univariate(UnivariateFunction::Exp, _) => {
                let exponent = vec![get_argument(0, 1.0), (Operand::Constant(-unit.ln()), 1.0)];
                self.add_cone(ExponentialConeT(), [exponent, vec![ONE], value]);
            }
            NodeKind::Univariate(UnivariateFunction::Log, _) => {
                let exponent = vec![get_value(unit), (Operand::Constant(-size.ln()), 1.0)];
                self.add_cone(ExponentialConeT(), [exponent, vec![ONE], argument]);
            }
            NodeKind::Univariate(UnivariateFunction::XLogX, _) => {
                let exponent = combine(&[(&value, -1.0), (&argument, size.ln())]);
                self.add_cone(ExponentialConeT(), [exponent, argument, vec![ONE]]);
            }
            NodeKind::Univariate(UnivariateFunction::Power(exponent), range) => {
                self.add_power(exponent, range, &argument, &value)
            }
            NodeKind::Univariate(UnivariateFunction::DivergenceTerm(generator, reference), _) => self
                .add_divergence(
                    generator,
                    &argument,
                    &vec![(Operand::Constant(reference), size.recip())],
                    &value,
                ),
            NodeKind::Univariate(..) => return None,
        }
        Some(())
    }

    /// a² ≤ b·c, with b and c nonnegative.
    fn add_rotated_cone(&mut self, a: &Combination, b: &Combination, c: &Combination) {
        let rows = [combine(&[(b, 1.0), (c, 1.0)]), combine(&[(b, 1.0), (c, -1.0)]), combine(&[(a, 2.0)])];
        self.add_cone(SecondOrderConeT(3), rows);
    }

    fn add_power(&mut self, exponent: f64, range: Interval, argument: &Combination, value: &Combination) {
        let side = if range.low < 0.0 && range.high <= 0.0 { -1.0f64 } else { 1.0 };
        let (base, power) = (combine(&[(argument, side)]), combine(&[(value, side.powf(exponent))]));
        match exponent {
            2.0 => self.add_rotated_cone(&base, &vec![ONE], &power),
            1.0.. => {
                if exponent.fract() != 0.0 {
                    self.add_nonnegative(&base);
                }
                self.add_cone(PowerConeT(exponent.recip()), [power, vec![ONE], base]);
            }
            0.0.. => self.add_cone(PowerConeT(exponent), [base, vec![ONE], power]),
            _ => self.add_cone(PowerConeT((1.0 - exponent).recip()), [power, base, vec![ONE]]),
        }
    }

    /// b·φ(a/b) ≤ `value`.
    fn add_divergence(
        &mut self,
        generator: Generator,
        a: &Combination,
        b: &Combination,
        value: &Combination,
    ) {
        const KL: Generator = Generator::Power(1.0);
        let difference = combine(&[(a, 1.0), (b, -1.0)]);
        match generator {
            KL => {
                let exponent = combine(&[(value, -1.0), (&difference, -1.0)]);
                self.add_cone(ExponentialConeT(), [&exponent, a, b]);
            }
            Generator::Power(0.0) => self.add_divergence(KL, b, a, value),
            Generator::Power(2.0) => self.add_divergence(Generator::Blended(0.0), a, b, value),
            Generator::Power(order) => {
                let power = combine(&[(value, order * (order - 1.0)), (a, order), (b, 1.0 - order)]);
                match order {
                    1.0.. => {
                        self.add_nonnegative(a);
                        self.add_cone(PowerConeT(order.recip()), [&power, b, a]);
                    }
                    0.0.. => self.add_cone(PowerConeT(order), [a, b, &power]),
                    _ => self.add_cone(PowerConeT((1.0 - order).recip()), [&power, a, b]),
                }
            }
            Generator::Blended(blend) => self.add_rotated_cone(
                &difference,
                &combine(&[(a, 2.0 * blend), (b, 2.0 - 2.0 * blend)]),
                value,
            ),
            // Each is a sum of two Kullback–Leibler terms that involve a mixture of a and b.
            Generator::GeneralizedKl(weight) => {
                let mixture = combine(&[(a, weight / (1.0 + weight)), (b, (1.0 + weight).recip())]);
                let first_term = vec![(Operand::Column(self.add_column()), 1.0)];
                let factor = if weight > 0.0 { weight } else { -weight / (1.0 + weight) };
                let second_term = combine(&[(value, factor), (&first_term, -factor)]);
                let (reference, other) = if weight > 0.0 { (&mixture, b) } else { (b, &mixture) };
                self.add_divergence(KL, a, reference, &first_term);
                self.add_divergence(KL, other, reference, &second_term);
            }
            // With h = hypot(b, (a − b)/shape), the term is shape·(KL(b, (b + h)/2) + (h − b)/2).
            Generator::TwoGamma(shape) => {
                let hypotenuse = vec![(Operand::Column(self.add_column()), 1.0)];
                self.add_cone(
                    SecondOrderConeT(3),
                    [&hypotenuse, b, &combine(&[(&difference, shape.recip())])],
                );
                let remainder = combine(&[(value, shape.recip()), (&hypotenuse, -0.5), (b, 0.5)]);
                self.add_divergence(KL, b, &combine(&[(b, 0.5), (&hypotenuse, 0.5)]), &remainder);
            }
        }
    }
}
