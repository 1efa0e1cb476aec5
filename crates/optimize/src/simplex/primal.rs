//! The primal simplex method, with Dantzig's pricing and Harris's ratio test. It serves a sequence of
//! objectives over one polyhedron, since each solve leaves a feasible basis for the next.

use super::{
    BasisStatus, DUAL_TOLERANCE, MAX_UPDATE_COUNT, PIVOT_TOLERANCE, PRIMAL_TOLERANCE, Simplex, SimplexStatus,
};

impl Simplex<'_> {
    /// Minimizes the objective, from the feasible basis of an earlier solve.
    pub(crate) fn solve_primal(&mut self) -> SimplexStatus {
        let mut solved_column = vec![0.0; self.rows.len()];
        let mut iteration = 0;
        loop {
            self.compute_duals();
            let Some(entering) = self.select_improving_variable() else { return SimplexStatus::Optimal };
            if !self.begin_iteration(iteration) {
                return SimplexStatus::Stalled;
            }
            iteration += 1;
            self.solve_column(entering, &mut solved_column);
            let direction = -self.reduced_costs[entering].signum();
            let (own_status, own_distance) = self.find_blocking_bound(entering, direction);
            let blocking_rows = || {
                let entries =
                    solved_column.iter().enumerate().filter(|entry| entry.1.abs() > PIVOT_TOLERANCE);
                entries.map(|(row, entry)| {
                    let (status, distance) =
                        self.find_blocking_bound(self.basic_variables[row], -direction * entry);
                    (row, status, distance, entry.abs())
                })
            };
            let max_step = blocking_rows().fold(own_distance, |step, (.., distance, rate)| {
                step.min((distance + PRIMAL_TOLERANCE) / rate)
            });
            let leaving = blocking_rows()
                .filter(|&(.., distance, rate)| distance / rate <= max_step && max_step < own_distance)
                .max_by(|a, b| a.3.total_cmp(&b.3));
            let Some((row, status, distance, rate)) = leaving else {
                self.move_variable(entering, direction * own_distance, &solved_column);
                self.statuses[entering] = own_status;
                continue;
            };
            self.move_variable(entering, direction * distance / rate, &solved_column);
            self.exchange_variables(row, entering, status, &solved_column);
            if self.factorization.update_count() >= MAX_UPDATE_COUNT {
                self.factorize_basis();
                self.compute_values();
            }
        }
    }

    fn select_improving_variable(&self) -> Option<usize> {
        let (mut selected, mut best_rate) = (None, DUAL_TOLERANCE);
        for (variable, (&cost, status)) in self.reduced_costs.iter().zip(&self.statuses).enumerate() {
            let rate = match status {
                BasisStatus::Basic => continue,
                BasisStatus::AtLower => -cost,
                BasisStatus::AtUpper => cost,
                BasisStatus::AtOrigin => cost.abs(),
            };
            if rate > best_rate && self.bounds[variable].width() > 0.0 {
                (selected, best_rate) = (Some(variable), rate);
            }
        }
        selected
    }

    /// The bound that `variable` reaches when it moves with the sign of `direction`, and the distance to it.
    fn find_blocking_bound(&self, variable: usize, direction: f64) -> (BasisStatus, f64) {
        let (value, bound) = (self.values[variable], self.bounds[variable]);
        if direction > 0.0 {
            (BasisStatus::AtUpper, (bound.high - value).max(0.0))
        } else {
            (BasisStatus::AtLower, (value - bound.low).max(0.0))
        }
    }
}
