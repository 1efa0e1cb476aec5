//! The linear constraints of a model, in a form whose variables can be merged. Records in the same cell of a
//! table have equal columns, so a system over a million records often shrinks to a few thousand variables.

use std::collections::{BTreeMap, HashMap, HashSet};

use baresim_model::model::{BoundConstraint, Model, RowOrigin};

use crate::local::extract_linear_constraints;

/// A violation below this fraction of a row's terms is attributed to rounding.
pub(super) const RELATIVE_TOLERANCE: f64 = 1e-9;

/// `terms`·x + `constant` ≤ 0, or = 0 if `is_equality`.
pub(super) struct LinearRow {
    pub(super) origin: RowOrigin,
    pub(super) terms: Vec<(usize, f64)>,
    pub(super) constant: f64,
    pub(super) is_equality: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Variable {
    pub(super) lower: f64,
    pub(super) upper: f64,
    pub(super) scale: f64,
}

pub(super) struct LinearSystem {
    /// The rows, except that of the simplex.
    pub(super) rows: Vec<LinearRow>,
    pub(super) variables: Vec<Variable>,
    pub(super) is_simplex: bool,
}

impl LinearSystem {
    /// Returns the system with only the bounds of the domain, and the bounds of each constraint that limits many
    /// variables one by one. Any other bound becomes a row, such as the target of a cell with one record.
    pub(super) fn from_model(
        model: &Model,
        domain_lower: f64,
        scales: &[f64],
    ) -> Option<(Self, BTreeMap<u32, Vec<BoundConstraint>>)> {
        // A model with inner variables has them outside the simplex.
        (model.variable_count() == model.original_variable_count).then_some(())?;
        let affine_mask = model.compute_affine_mask();
        let model_rows = model
            .rows
            .iter()
            .filter(|row| row.origin != RowOrigin::Simplex && model.is_affine(row.expr, &affine_mask));
        let constraints =
            extract_linear_constraints(model, model_rows.clone().map(|row| (row.expr, row.is_equality)))?;
        let mut rows = Vec::from_iter(model_rows.zip(constraints).map(|(row, constraint)| LinearRow {
            origin: row.origin,
            terms: constraint.terms().collect(),
            constant: constraint.constant,
            is_equality: row.is_equality,
        }));
        let get_constraint = |origin| {
            if let RowOrigin::Constraint { constraint_index, .. } = origin {
                Some(constraint_index)
            } else {
                None
            }
        };
        let constraints_with_rows: HashSet<u32> =
            rows.iter().filter_map(|row| get_constraint(row.origin)).collect();
        let mut bounds_by_constraint: BTreeMap<u32, Vec<BoundConstraint>> = BTreeMap::new();
        for bound in &model.bounds {
            bounds_by_constraint.entry(get_constraint(bound.origin)?).or_default().push(*bound);
        }
        let row_bounds = bounds_by_constraint.extract_if(.., |constraint, bounds| {
            constraints_with_rows.contains(constraint)
                || bounds.len() == 1
                || bounds.iter().any(|bound| bound.is_equality)
        });
        rows.extend(row_bounds.flat_map(|(_, bounds)| bounds).map(|bound| LinearRow {
            origin: bound.origin,
            terms: vec![(bound.variable_index as usize, bound.coefficient)],
            constant: -bound.coefficient * bound.limit,
            is_equality: bound.is_equality,
        }));
        let variables = scales
            .iter()
            .map(|&scale| Variable { lower: domain_lower, upper: f64::INFINITY, scale })
            .collect();
        Some((Self { rows, variables, is_simplex: model.is_simplex }, bounds_by_constraint))
    }

    /// The approximate number of nonzeros in its elastic program.
    pub(super) fn compute_size(&self) -> usize {
        4 * self.variables.len() + self.rows.iter().map(|row| row.terms.len()).sum::<usize>()
    }

    /// Tightens the variables by the inequalities `bounds`.
    pub(super) fn apply_bounds(&mut self, bounds: &[BoundConstraint]) {
        for bound in bounds {
            let variable = &mut self.variables[bound.variable_index as usize];
            match bound.coefficient > 0.0 {
                true => variable.upper = variable.upper.min(bound.limit),
                false => variable.lower = variable.lower.max(bound.limit),
            }
        }
    }

    /// Returns the system of `rows`, in which each variable is the sum of a group with equal columns, and the
    /// group of each variable. The groups are found by partition refinement.
    pub(super) fn merge_variables(&self, rows: &[usize]) -> (Self, Vec<usize>) {
        let (mut groups, mut next_group) = (vec![0; self.variables.len()], 0);
        for &row in rows {
            let mut subgroups = HashMap::new();
            for &(variable, coefficient) in &self.rows[row].terms {
                groups[variable] =
                    *subgroups.entry((groups[variable], coefficient.to_bits())).or_insert_with(|| {
                        next_group += 1;
                        next_group
                    });
            }
        }
        let (mut dense_indices, mut is_representative) = (HashMap::new(), Vec::new());
        for group in &mut groups {
            let group_count = dense_indices.len();
            *group = *dense_indices.entry(*group).or_insert(group_count);
            is_representative.push(*group == group_count);
        }
        let merge_row = |row: &LinearRow| {
            let terms = row.terms.iter().filter(|&&(variable, _)| is_representative[variable]);
            LinearRow {
                terms: terms.map(|&(variable, coefficient)| (groups[variable], coefficient)).collect(),
                ..*row
            }
        };
        let rows = rows.iter().map(|&row| merge_row(&self.rows[row])).collect();
        (
            Self {
                rows,
                variables: self.sum_variables(&groups, dense_indices.len()),
                is_simplex: self.is_simplex,
            },
            groups,
        )
    }

    /// Returns the bounds and the scale of the sum of each group.
    pub(super) fn sum_variables(&self, groups: &[usize], group_count: usize) -> Vec<Variable> {
        let mut sums = vec![Variable::default(); group_count];
        for (variable, &group) in self.variables.iter().zip(groups) {
            let Variable { lower, upper, scale } = sums[group];
            sums[group] = Variable {
                lower: lower + variable.lower,
                upper: upper + variable.upper,
                scale: scale + variable.scale,
            };
        }
        sums
    }

    /// Distributes each of `group_values` over its group's variables, within their bounds.
    pub(super) fn split_values(&self, groups: &[usize], group_values: &[f64]) -> Vec<f64> {
        let clamp = |value: f64, variable: &Variable| value.max(variable.lower).min(variable.upper);
        let mut point = Vec::from_iter(self.variables.iter().map(|variable| clamp(0.0, variable)));
        let mut remainders = group_values.to_vec();
        point.iter().zip(groups).for_each(|(value, &group)| remainders[group] -= value);
        for ((value, variable), &group) in point.iter_mut().zip(&self.variables).zip(groups) {
            let new_value = clamp(*value + remainders[group], variable);
            remainders[group] -= new_value - *value;
            *value = new_value;
        }
        point
    }

    /// The sum of the lower bounds, and the sum of the ranges above them, of variables on the simplex.
    fn sum_bounds(&self) -> (f64, f64) {
        let add_variable = |(lower, range): (f64, f64), variable: &Variable| {
            (lower + variable.lower, range + variable.get_capacity())
        };
        self.variables.iter().fold((0.0, 0.0), add_variable)
    }

    /// On the simplex, returns the nearest sum to 1 that the bounds allow, unless that is 1.
    pub(super) fn find_unreachable_sum(&self) -> Option<f64> {
        let (lower_sum, capacity) = self.is_simplex.then(|| self.sum_bounds())?;
        Some(1f64.min(lower_sum + capacity).max(lower_sum))
            .filter(|sum| (sum - 1.0).abs() > RELATIVE_TOLERANCE)
    }

    /// Returns the one of `rows` that by itself is furthest from feasible.
    pub(super) fn find_out_of_range_row(&self, rows: &[usize]) -> Option<usize> {
        let bound_sums = self.sum_bounds();
        let violations =
            rows.iter().filter_map(|&row| Some((self.minimize_violation(row, bound_sums)?.0, row)));
        violations.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, row)| row)
    }

    /// If `row` cannot hold within the bounds and the simplex, returns its least relative violation, and the
    /// values of its variables that attain it.
    pub(super) fn compute_least_violation(&self, row: usize) -> Option<(f64, Vec<(usize, f64)>)> {
        self.minimize_violation(row, self.sum_bounds())
    }

    fn minimize_violation(&self, row: usize, bound_sums: (f64, f64)) -> Option<(f64, Vec<(usize, f64)>)> {
        let row = &self.rows[row];
        [1.0, -1.0].into_iter().take(1 + usize::from(row.is_equality)).find_map(|sign| {
            let mut terms = Vec::from_iter(
                row.terms.iter().map(|&(variable, coefficient)| (variable, sign * coefficient)),
            );
            let values = self.minimize_terms(&mut terms, bound_sums);
            let products = || terms.iter().zip(&values).map(|(&(_, coefficient), value)| coefficient * value);
            let magnitude = products().map(f64::abs).sum::<f64>() + row.constant.abs();
            let violation = (products().sum::<f64>() + sign * row.constant) / magnitude;
            (violation > RELATIVE_TOLERANCE)
                .then(|| (violation, terms.iter().map(|term| term.0).zip(values).collect()))
        })
    }

    /// Returns the value of each of `terms`, which it reorders, at their minimum. On the simplex this is a
    /// continuous knapsack problem, in which the variables outside `terms` are one item of cost 0.
    fn minimize_terms(&self, terms: &mut [(usize, f64)], (lower_sum, capacity): (f64, f64)) -> Vec<f64> {
        if !self.is_simplex {
            let get_extreme = |&(index, coefficient): &(usize, f64)| {
                if coefficient > 0.0 { self.variables[index].lower } else { self.variables[index].upper }
            };
            return terms.iter().map(get_extreme).collect();
        }
        terms.sort_by(|a, b| a.1.total_cmp(&b.1));
        let mut other_capacity =
            capacity - terms.iter().map(|term| self.variables[term.0].get_capacity()).sum::<f64>();
        let mut remainder = 1.0 - lower_sum;
        let fill_variable = |&(index, coefficient): &(usize, f64)| {
            if coefficient > 0.0 {
                remainder -= std::mem::take(&mut other_capacity);
            }
            let increment = remainder.min(self.variables[index].get_capacity()).max(0.0);
            remainder -= increment;
            self.variables[index].lower + increment
        };
        terms.iter().map(fill_variable).collect()
    }
}

impl Variable {
    /// How far the variable can rise above its lower bound on the simplex.
    fn get_capacity(&self) -> f64 {
        self.upper.min(1.0) - self.lower
    }
}
