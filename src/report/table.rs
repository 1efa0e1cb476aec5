//! A small table, rendered as aligned text columns or as HTML.

use std::fmt::{self, Display, Formatter};

use super::sanitize_text;

/// The maximum number of characters per cell in terminal output.
const MAX_CELL_WIDTH: usize = 64;

/// Rows of text under a header.
pub struct Table {
    pub(super) header: Vec<String>,
    pub(super) rows: Vec<Vec<String>>,
}

impl Table {
    /// Creates a table with no rows.
    pub fn new(header: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { header: header.into_iter().map(|name| name.to_string()).collect(), rows: Vec::new() }
    }

    /// Appends `cells`, padded or truncated to the length of `header`.
    pub fn add_row(&mut self, cells: impl IntoIterator<Item = impl ToString>) {
        let mut row: Vec<_> = cells.into_iter().map(|cell| cell.to_string()).collect();
        row.resize(self.header.len(), String::new());
        self.rows.push(row);
    }

    /// Whether the table has no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn row_count(&self) -> usize {
        self.rows.len()
    }

    /// Removes the columns whose cells are all empty.
    pub(super) fn remove_empty_columns(mut self) -> Self {
        for column_index in (0..self.header.len()).rev() {
            if self.rows.iter().all(|row| row[column_index].is_empty()) {
                self.rows.iter_mut().chain([&mut self.header]).for_each(|row| drop(row.remove(column_index)));
            }
        }
        self
    }

    /// Whether the column at `column_index` is numeric, and therefore right-aligned.
    pub(super) fn is_numeric(&self, column_index: usize) -> bool {
        let is_number =
            |cell: &String| cell.split([' ', '%']).next().is_some_and(|token| token.parse::<f64>().is_ok());
        self.rows
            .iter()
            .map(|row| &row[column_index])
            .all(|cell| cell.len() <= 1 || is_number(cell) && cell.len() < MAX_CELL_WIDTH / 2)
    }
}

impl Display for Table {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let sanitize_row = |row: &Vec<String>| {
            row.iter().map(|cell| sanitize_text(cell, MAX_CELL_WIDTH)).collect::<Vec<_>>()
        };
        let lines: Vec<_> = [&self.header].into_iter().chain(&self.rows).map(sanitize_row).collect();
        let width = |column_index: usize| {
            lines.iter().map(|line| line[column_index].chars().count()).max().unwrap_or(0)
        };
        let column_layouts: Vec<_> = (0..self.header.len())
            .map(|column_index| (width(column_index), self.is_numeric(column_index)))
            .collect();
        for line in &lines {
            let cells =
                line.iter().zip(&column_layouts).map(|(cell, &(width, is_numeric))| match is_numeric {
                    true => format!("  {cell:>width$}"),
                    false => format!("  {cell:<width$}"),
                });
            writeln!(formatter, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}
