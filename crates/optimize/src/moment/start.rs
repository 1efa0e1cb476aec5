//! The starting point of the search: the solution without the rows that have scalars, and the scalars there.

use baresim_core::linalg::{add_scaled, compute_infinity_norm};
use baresim_model::moment::{Factor, Goal, MASS_MOMENT, Scalar, ScalarKind};
use faer::Mat;
use faer::linalg::solvers::SolveLstsq;

use super::solver::MomentSolver;
use super::subproblem::Subproblem;
use crate::records::RecordPass;

const MAX_GAUSS_NEWTON_ITERATIONS: usize = 30;

/// The ridge of the Gauss-Newton system, relative to the norm of each column.
const RIDGE_FACTOR: f64 = 1e-7;

impl MomentSolver<'_> {
    /// Sets `relaxation`. `flat_start` is the problem's own starting point, if it has one.
    pub(super) fn solve_relaxation(&mut self, flat_start: Option<&[f64]>) {
        let problem = self.problem;
        let get_initial_value = |scalar: &Scalar| match scalar.kind {
            ScalarKind::Variable(index) => {
                flat_start.map_or(0.0, |start| start[index]).max(scalar.range.low).min(scalar.range.high)
            }
            ScalarKind::Extreme(bound_index) if problem.bounds[bound_index].is_upper => {
                scalar.range.high.min(f64::MAX.sqrt())
            }
            // No record is above this threshold, so a cost on a tail does not act.
            ScalarKind::Threshold(_) => scalar.range.high,
            _ => 0.0,
        };
        let mut scalars: Vec<f64> = problem.scalars.iter().map(get_initial_value).collect();
        // A limit of NaN never applies, so this leaves out the bounds that depend on a scalar.
        for index in problem.bounds.iter().filter_map(|bound| bound.scalar_index) {
            if !problem.cost.contains(Factor::Scalar(index)) {
                scalars[index] = f64::NAN;
            }
        }
        self.update_statistics(&scalars);
        self.is_included = problem.rows.iter().map(|row| row.is_static()).collect();
        self.relaxation = self.solve_subproblem(&scalars, &[], self.create_limits(f64::INFINITY));
        self.is_included.fill(true);
    }

    /// The scalars that describe the relaxation's solution, which must be the last solve. Also sets `scales`.
    pub(super) fn derive_scalars(&mut self) -> Vec<f64> {
        let (problem, mut scalars) = (self.problem, self.relaxation.scalars.clone());
        let mut moments = self.relaxation.sums.moments.clone();
        let threshold_indices =
            Vec::from_iter((0..scalars.len()).filter(|&index| self.get_threshold(index).is_some()));
        for (index, threshold) in
            threshold_indices.iter().filter_map(|&index| Some((index, self.get_threshold(index)?)))
        {
            let support = self.get_support(index);
            let count = support
                .partition_point(|&x| self.compute_tail_probability(threshold, x) > 1.0 - threshold.level);
            scalars[index] = support[count.saturating_sub(1)];
        }
        if !threshold_indices.is_empty() {
            moments = RecordPass { problem, scalars: &scalars }.sum_moments(&self.iterate.point, |x| x);
            self.update_statistics(&scalars);
        }
        self.derive_dependent_scalars(&moments, &mut scalars);
        self.fit_variables(&moments, &mut scalars);
        self.derive_dependent_scalars(&moments, &mut scalars);
        if let Goal::Budget { level_index, objective, .. } = &problem.goal {
            scalars[*level_index] = objective.evaluate(&moments, &scalars);
        }
        self.scales = self.compute_scales(&moments, &scalars);
        scalars
    }

    fn derive_dependent_scalars(&self, moments: &[f64], scalars: &mut [f64]) {
        for (index, scalar) in self.problem.scalars.iter().enumerate() {
            scalars[index] = match &scalar.kind {
                ScalarKind::Moment(moment_index) => moments[*moment_index],
                ScalarKind::SquareRoot(argument) => argument.evaluate(moments, scalars).max(0.0).sqrt(),
                ScalarKind::Extreme(bound_index) if self.list_central_values(moments, index).count() == 1 => {
                    let bound = &self.problem.bounds[*bound_index];
                    let ratios =
                        self.iterate.point.iter().zip(bound.limits.iter()).map(|(q, limit)| q / limit);
                    ratios.reduce(if bound.is_upper { f64::max } else { f64::min }).unwrap_or(0.0)
                }
                _ if scalars[index].is_nan() => {
                    let values = Vec::from_iter(self.list_central_values(moments, index));
                    let is_upper = self
                        .problem
                        .bounds
                        .iter()
                        .any(|bound| bound.scalar_index == Some(index) && bound.is_upper);
                    let factor = if values.len() > 1 {
                        1.0
                    } else if is_upper {
                        2.0
                    } else {
                        0.5
                    };
                    factor * values.iter().product::<f64>().abs().powf((values.len() as f64).recip())
                }
                _ => scalars[index],
            };
        }
    }

    /// For each bound that the scalar at `index` scales, the value at which its limits sum to the mass.
    fn list_central_values(&self, moments: &[f64], index: usize) -> impl Iterator<Item = f64> {
        let bounds = self.problem.bounds.iter().filter(move |bound| bound.scalar_index == Some(index));
        bounds.map(|bound| moments[MASS_MOMENT] / bound.limits.compute_sum())
    }

    /// The standard deviation of each row under the reference, approximately. It is 0 for a row without moments.
    fn compute_row_deviations(&self, scalars: &[f64]) -> Vec<f64> {
        let subproblem = Subproblem::new(self.problem, &self.statistics, scalars, &self.is_included);
        let variances = subproblem.combine_second_moments(&self.statistics.second_moments);
        variances.iter().map(|variance| (variance * self.statistics.mass).sqrt()).collect()
    }

    /// Fits the problem's own scalar variables to the equalities at fixed `moments`, by the Gauss-Newton method.
    /// For estimating equations, this is the method of moments.
    fn fit_variables(&self, moments: &[f64], scalars: &mut [f64]) {
        let problem = self.problem;
        let indices = Vec::from_iter(
            (0..scalars.len()).filter(|&i| matches!(problem.scalars[i].kind, ScalarKind::Variable(_))),
        );
        let is_fitted = |&i: &usize| {
            problem.rows[i].is_equality
                && problem.rows[i].residual.has_moments()
                && !problem.rows[i].is_static()
        };
        let rows = Vec::from_iter((0..problem.rows.len()).filter(is_fitted));
        for _ in (0..MAX_GAUSS_NEWTON_ITERATIONS).take_while(|_| !indices.is_empty() && !rows.is_empty()) {
            let deviations = self.compute_row_deviations(scalars);
            let mut system = Mat::zeros(rows.len() + indices.len(), indices.len());
            let mut right_hand_side = Mat::zeros(system.nrows(), 1);
            for (position, &row) in rows.iter().enumerate() {
                let (residual, mut gradient) = (&problem.rows[row].residual, vec![0.0; scalars.len()]);
                let weight = if deviations[row] > 0.0 { deviations[row].recip() } else { 1.0 };
                residual.add_scalar_gradient(moments, scalars, weight, &mut gradient);
                indices.iter().enumerate().for_each(|(j, &index)| system[(position, j)] = gradient[index]);
                right_hand_side[(position, 0)] = -weight * residual.evaluate(moments, scalars);
            }
            for j in 0..indices.len() {
                let norm: f64 = system.col(j).norm_l2();
                system[(rows.len() + j, j)] = if norm > 0.0 { RIDGE_FACTOR * norm } else { 1.0 };
            }
            let solution = system.qr().solve_lstsq(&right_hand_side);
            let mut step = vec![0.0; scalars.len()];
            indices.iter().enumerate().for_each(|(j, &index)| step[index] = solution[(j, 0)]);
            if !solution.is_all_finite() {
                break;
            }
            add_scaled(scalars, 1.0, &step);
            if compute_infinity_norm(indices.iter().map(|&index| step[index] / scalars[index])) <= 1e-10 {
                break;
            }
        }
    }

    fn compute_scales(&self, moments: &[f64], scalars: &[f64]) -> Vec<f64> {
        let (problem, statistics) = (self.problem, &self.statistics);
        // The change in each scalar that moves some row by its standard deviation.
        let mut row_scales = vec![f64::INFINITY; scalars.len()];
        for (row, deviation) in
            problem.rows.iter().zip(self.compute_row_deviations(scalars)).filter(|pair| pair.1 > 0.0)
        {
            let mut gradient = vec![0.0; scalars.len()];
            row.residual.add_scalar_gradient(moments, scalars, deviation.recip(), &mut gradient);
            row_scales
                .iter_mut()
                .zip(gradient)
                .for_each(|(scale, slope)| *scale = scale.min(slope.abs().recip()));
        }
        let compute_scale = |(index, scalar): (usize, &Scalar)| {
            let scale = match scalar.kind {
                ScalarKind::Moment(moment_index) => {
                    let square = statistics.second_moments[moment_index] * statistics.mass;
                    (square - moments[moment_index].powi(2)).max(1e-3 * square).sqrt()
                }
                ScalarKind::SquareRoot(_) => scalars[index],
                ScalarKind::Extreme(bound_index) => {
                    moments[MASS_MOMENT].abs() / problem.bounds[bound_index].limits.compute_sum()
                }
                ScalarKind::Threshold(_) => scalar.range.width() / 8.0,
                ScalarKind::Variable(_) | ScalarKind::Level => row_scales[index],
            };
            Some(scale).filter(|scale| scale.is_normal())
        };
        let mut scales: Vec<Option<f64>> = problem.scalars.iter().enumerate().map(compute_scale).collect();
        // A scalar that occurs only in rows without moments takes its scale from the other scalars of such a row.
        for row in problem.rows.iter().filter(|row| !row.residual.has_moments()) {
            let mut gradient = vec![0.0; scalars.len()];
            row.residual.add_scalar_gradient(moments, scalars, 1.0, &mut gradient);
            let deviation: f64 =
                gradient.iter().zip(&scales).filter_map(|(slope, scale)| Some(slope.abs() * (*scale)?)).sum();
            for (scale, slope) in scales.iter_mut().zip(gradient) {
                *scale = scale.or(Some(deviation / slope.abs()).filter(|scale| scale.is_normal()));
            }
        }
        let fallbacks = scalars.iter().map(|x| if x.is_normal() { x.abs() } else { 1.0 });
        scales.into_iter().zip(fallbacks).map(|(scale, fallback)| scale.unwrap_or(fallback)).collect()
    }
}
