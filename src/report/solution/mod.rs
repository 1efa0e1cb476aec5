//! The reports of a [`Solution`](crate::Solution).

mod balance;
mod conflict;
mod constraints;
mod html;
mod json;
mod json_values;
mod summary;
mod variables;
mod weighting;

pub use html::create_problem_page;
pub use json::SolutionJson;
pub use summary::{Summary, get_optimum_name};
pub use variables::{KeyColumns, format_variable_entry};
