//! The model and the variable scaling of a problem, built on first use. A stage that works on the expression
//! graph alone then pays for neither.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use baresim_model::model::Model;
use baresim_model::problem::Problem;

use super::scaling::VariableScaling;

/// Dereferences to the problem's [`Model`]. Clones share it.
#[derive(Clone)]
pub(super) struct LazyModel<'a> {
    problem: &'a Problem,
    model: Arc<OnceLock<Model>>,
}

impl<'a> LazyModel<'a> {
    pub(super) fn new(problem: &'a Problem) -> Self {
        Self { problem, model: Arc::default() }
    }
}

impl Deref for LazyModel<'_> {
    type Target = Model;

    fn deref(&self) -> &Model {
        self.model.get_or_init(|| Model::from_problem(self.problem))
    }
}

/// Dereferences to the problem's [`VariableScaling`].
pub(super) struct LazyScaling<'a> {
    model: LazyModel<'a>,
    scaling: OnceLock<VariableScaling>,
}

impl<'a> LazyScaling<'a> {
    pub(super) fn new(model: LazyModel<'a>) -> Self {
        Self { model, scaling: OnceLock::new() }
    }
}

impl Deref for LazyScaling<'_> {
    type Target = VariableScaling;

    fn deref(&self) -> &VariableScaling {
        self.scaling.get_or_init(|| VariableScaling::from_problem(self.model.problem, &self.model))
    }
}
