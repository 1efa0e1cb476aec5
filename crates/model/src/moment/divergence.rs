//! Recognizes a divergence in a sum of nonlinear terms, whether it is named or written out.

use baresim_core::Generator;

use super::entries::{Basis, EntryTerm};
use super::registry::{Registry, Symbol, compute_finite_range};
use super::{Column, Extraction, Polynomial, Rational, require};

/// A sum that equals `scale`·Σ p φ(q/p) + `mass_coefficient`·Σq + `constant`.
struct DivergenceSum {
    generator: Generator,
    reference: Column,
    scale: f64,
    mass_coefficient: f64,
    constant: f64,
}

impl Registry {
    /// The sum of `terms`, in terms of the problem's one divergence.
    pub(super) fn sum_nonlinear_terms(&mut self, terms: &[&EntryTerm]) -> Extraction<Rational> {
        let mut weights = Column::from_constant(0.0, self.problem.record_count());
        for term in terms {
            require(term.record_indices.is_none(), "a nonlinear function applies to only a part of q")?;
            require(term.basis == terms[0].basis, "a sum has two kinds of nonlinear term")?;
            weights = weights.add(&term.fold_coefficient().ok_or("a nonlinear term has a variable weight")?);
        }
        let sum = self.match_divergence(&terms[0].basis, &weights)?;
        let range = compute_finite_range(&sum.reference)?;
        // Otherwise a record whose reference is 0 can take mass, which no tilt of the reference describes.
        let fixes_zeros = range.low == 0.0 && sum.generator.recession_slope() == f64::INFINITY;
        require(range.high > 0.0 && (range.low > 0.0 || fixes_zeros), "the reference is not positive")?;
        if self.symbols.contains(&Symbol::Divergence) {
            let is_same = self.problem.generator == sum.generator && self.problem.reference == sum.reference;
            require(is_same, "there are two different divergences")?;
        }
        (self.problem.generator, self.problem.reference) = (sum.generator, sum.reference);
        let affine_part =
            Polynomial::from_constant(sum.constant).add_scaled(sum.mass_coefficient, &self.get_mass());
        Rational::from(affine_part).add_scaled(sum.scale, &self.add_symbol(Symbol::Divergence)?)
    }

    /// Matches Σ `weights`·`basis`(q). A written-out divergence determines its reference only up to a factor,
    /// which is chosen so that the reference sums to 1 on the simplex, and has the mean 1 otherwise.
    fn match_divergence(&self, basis: &Basis, weights: &Column) -> Extraction<DivergenceSum> {
        let record_count = self.problem.record_count();
        let mass = if self.problem.is_simplex { 1.0 } else { record_count as f64 };
        let get_uniform_weight =
            || weights.as_constant().ok_or("the terms of a divergence have unequal weights");
        let (exponent, has_log) = match *basis {
            Basis::DivergenceTerm(generator, ref reference) => {
                let (reference, scale) = (reference.clone(), get_uniform_weight()?);
                return Ok(DivergenceSum {
                    generator,
                    reference,
                    scale,
                    mass_coefficient: 0.0,
                    constant: 0.0,
                });
            }
            Basis::Power { exponent, has_log } => (exponent, has_log),
        };
        require(self.problem.is_nonnegative || exponent == 2.0, "a power of q is taken over the reals")?;
        let sign = compute_finite_range(weights)?.sign().ok_or("the terms of a sum differ in curvature")?;
        Ok(match (exponent, has_log) {
            // q log q = p φ(q/p) + (1 + log p) q − p.
            (1.0, true) => {
                let (scale, p) = (get_uniform_weight()?, mass / record_count as f64);
                let (mass_coefficient, constant) = (scale * (1.0 + p.ln()), -scale * mass);
                let reference = Column::from_constant(p, record_count);
                DivergenceSum {
                    generator: Generator::Power(1.0),
                    reference,
                    scale,
                    mass_coefficient,
                    constant,
                }
            }
            // p log q = −p φ(q/p) + q + p log p − p.
            (0.0, true) => {
                let factor = weights.compute_sum() / mass;
                let reference = weights.scale_by(factor.recip());
                let constant = factor * (reference.map(|p| p * p.ln()).compute_sum() - mass);
                let generator = Generator::Power(0.0);
                DivergenceSum { generator, reference, scale: -factor, mass_coefficient: factor, constant }
            }
            // p^(1 − g) q^g = g (g − 1) p φ(q/p) + g q + (1 − g) p.
            (g, false) => {
                require(weights.iter().all(|weight| weight != 0.0), "a term of a sum has the weight 0")?;
                let unscaled = weights.map(|weight| weight.abs().powf((1.0 - g).recip()));
                let ratio = unscaled.compute_sum() / mass;
                let factor = sign * ratio.powf(1.0 - g);
                DivergenceSum {
                    generator: Generator::Power(g),
                    reference: unscaled.scale_by(ratio.recip()),
                    scale: factor * g * (g - 1.0),
                    mass_coefficient: factor * g,
                    constant: factor * (1.0 - g) * mass,
                }
            }
            _ => return Err("a sum of logarithmic terms is no divergence"),
        })
    }
}
