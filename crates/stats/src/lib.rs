//! Statistics on samples: estimates of divergences, and minimum-divergence fits.

pub mod divergence;
pub mod fit;
mod samples;
