//! An affine change of a model's decision variables.

use super::{AffineExpr, Model, Row};

impl Model {
    /// The model in the free variables z, where variable k is `origin[k]` + Σⱼ `basis[j][k]`·zⱼ. The variable
    /// bounds are dropped.
    pub fn change_variables(&self, origin: &[f64], basis: &[Vec<f64>]) -> Self {
        let count = basis.len();
        let mut model =
            Self::from_bounds(count, false, vec![f64::NEG_INFINITY; count], vec![f64::INFINITY; count]);
        let express_variable = |(k, &value): (usize, &f64)| {
            let operands =
                basis.iter().enumerate().map(|(j, vector)| (AffineExpr::from_variable(j), vector[k]));
            model.arena.create_weighted_sum(operands, value)
        };
        let mut substitutes: Vec<AffineExpr> = origin.iter().enumerate().map(express_variable).collect();
        substitutes.extend((count..count + self.atoms.len()).map(AffineExpr::from_variable));
        let mut substitute =
            |expr| model.arena.substitute_variables(self.view(expr), |index, _| substitutes[index]);
        model.atoms = self.atoms.iter().map(|atom| atom.map_arguments(&mut substitute)).collect();
        model.rows = self.rows.iter().map(|row| Row { expr: substitute(row.expr), ..*row }).collect();
        model.objective = substitute(self.objective);
        model.objective_transforms.clone_from(&self.objective_transforms);
        model
    }
}
