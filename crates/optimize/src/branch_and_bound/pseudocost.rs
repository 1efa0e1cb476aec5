//! Pseudocosts (Bénichou et al., 1971): the observed gain in the bound per unit of branching distance.

use super::relaxation::BranchingCandidate;

/// The gain that branching on one variable achieved in one child.
#[derive(Clone, Copy)]
pub(super) struct Observation {
    pub(super) variable_index: usize,
    pub(super) child_index: usize,
    pub(super) gain: f64,
    pub(super) distance: f64,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    gain: f64,
    distance: f64,
    count: usize,
}

/// The totals of the observations of each variable, for the lowest child and for the others.
#[derive(Clone, Default)]
pub(super) struct Pseudocosts {
    totals: Vec<[Totals; 2]>,
}

impl Pseudocosts {
    pub(super) fn record_observation(&mut self, observation: Observation) {
        let Observation { variable_index, child_index, gain, distance } = observation;
        if !(gain + distance).is_finite() {
            return;
        }
        if self.totals.len() <= variable_index {
            self.totals.resize(variable_index + 1, Default::default());
        }
        // Old observations decay, because gains and distances shrink with the depth.
        const DECAY: f64 = 0.9;
        let totals = &mut self.totals[variable_index][child_index.min(1)];
        *totals = Totals {
            gain: DECAY * totals.gain + gain,
            distance: DECAY * totals.distance + distance,
            count: totals.count + 1,
        };
    }

    /// The number of observations of the variable's less observed side.
    pub(super) fn count_observations(&self, variable_index: usize) -> usize {
        self.totals.get(variable_index).map_or(0, |sides| sides[0].count.min(sides[1].count))
    }

    /// The predicted gain of each child of `candidate`: 0 without observations.
    pub(super) fn predict_gains(&self, candidate: &BranchingCandidate) -> Vec<f64> {
        let sides = self.totals.get(candidate.variable_index).copied().unwrap_or_default();
        let predict_gain = |(child_index, &(_, distance)): (usize, &(_, f64))| {
            let totals = sides[child_index.min(1)];
            (totals.gain * (distance / totals.distance)).max(0.0)
        };
        candidate.children.iter().enumerate().map(predict_gain).collect()
    }
}
