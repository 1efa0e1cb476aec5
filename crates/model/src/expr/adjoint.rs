//! The one rule for a divergence whose arguments are swapped.

use baresim_core::Generator;

/// Returns the adjoint generator t φ(1/t), which gives the same divergence with its arguments swapped.
pub(crate) fn find_adjoint_generator(generator: Generator) -> Option<Generator> {
    match generator {
        Generator::Power(g) => Some(Generator::Power(1.0 - g)),
        Generator::Blended(b) => Some(Generator::Blended(1.0 - b)),
        Generator::GeneralizedKl(1.0) => Some(generator),
        _ => None,
    }
}
