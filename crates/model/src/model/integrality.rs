//! Finds the integer variables of a model: those with the constraint `x == floor(x)`.

use super::{Atom, Model, Row};

impl Model {
    /// The decision variable that `row` declares to be an integer, and the variable index of its `floor`.
    pub fn match_integrality_row(&self, row: Row) -> Option<(usize, usize)> {
        let view = self.view(row.expr);
        let mut terms = view.terms();
        let ((variable_index, coefficient), (floor_index, floor_coefficient)) =
            (terms.next()?, terms.next()?);
        let &Atom::Floor(argument) = self.get_atom(floor_index)? else { return None };
        let is_match = (row.is_equality || coefficient > 0.0)
            && (view.len(), view.constant, floor_coefficient) == (2, 0.0, -coefficient)
            && variable_index < self.variable_count()
            && self.view(argument).as_single_term() == Some((variable_index, 1.0))
            && self.view(argument).constant == 0.0;
        is_match.then_some((variable_index, floor_index))
    }

    /// The indices of the integer variables.
    pub fn find_integer_variables(&self) -> Vec<usize> {
        self.rows.iter().filter_map(|&row| Some(self.match_integrality_row(row)?.0)).collect()
    }
}
