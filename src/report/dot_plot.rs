//! A Cleveland dot plot as SVG: two values for each labeled row, on an axis that is symmetric about 0.

use std::fmt::Write;

use super::{escape_html, format_significant, sanitize_text};

const WIDTH: f64 = 760.0;
const LABEL_WIDTH: f64 = 290.0;
const ROW_HEIGHT: f64 = 22.0;
const MAX_LABEL_LENGTH: usize = 38;

/// Orange and blue of the Okabe-Ito palette.
pub(super) const SERIES_COLORS: [&str; 2] = ["#e69f00", "#0072b2"];

pub(super) struct DotPlot {
    pub(super) title: &'static str,
    pub(super) axis_label: &'static str,
    pub(super) series_names: [&'static str; 2],
    /// A row with a non-finite value is omitted.
    pub(super) rows: Vec<(String, [f64; 2])>,
}

impl DotPlot {
    /// Renders the plot, or returns `None` if it has no drawable row.
    pub(super) fn to_svg(&self) -> Option<String> {
        let rows = Vec::from_iter(
            self.rows.iter().filter(|(_, values)| values.iter().all(|value| value.is_finite())),
        );
        let max_magnitude =
            rows.iter().flat_map(|(_, values)| values.map(f64::abs)).reduce(f64::max)?.max(0.01);
        let decade = 10f64.powf((max_magnitude / 2.0).log10().floor());
        let tick_step = [1.0, 2.0, 2.5, 5.0, 10.0]
            .map(|factor| factor * decade)
            .into_iter()
            .find(|step| 2.0 * step >= max_magnitude)?;
        let to_x = |value: f64| {
            LABEL_WIDTH + 15.0 + (WIDTH - LABEL_WIDTH - 45.0) * (0.5 + value / (4.0 * tick_step))
        };
        let axis_y = ROW_HEIGHT * rows.len() as f64 + 6.0;
        let height = axis_y + 44.0;
        let mut svg = format!(
            r#"<svg width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-size="13" text-anchor="middle">"#
        );
        for tick in (-2..=2).map(|index| f64::from(index) * tick_step) {
            let (x, color) = (to_x(tick), if tick == 0.0 { "#1c2430" } else { "#e8ebef" });
            let (label_y, label) = (axis_y + 16.0, format_significant(tick, 3));
            write!(svg, r#"<path d="M{x:.1} 0V{axis_y}" stroke="{color}"/><text x="{x:.1}" y="{label_y}">{label}</text>"#).ok()?;
        }
        for (row_index, (label, values)) in rows.iter().enumerate() {
            let (y, label) =
                (ROW_HEIGHT * (row_index as f64 + 0.6), escape_html(&sanitize_text(label, MAX_LABEL_LENGTH)));
            let [first_x, second_x] = values.map(to_x);
            write!(svg, r#"<text x="{LABEL_WIDTH}" y="{:.1}" text-anchor="end">{label}</text>"#, y + 4.0)
                .ok()?;
            write!(svg, r##"<path d="M{first_x:.1} {y:.1}H{second_x:.1}" stroke="#c3c9d2"/>"##).ok()?;
            for (x, color) in [first_x, second_x].into_iter().zip(SERIES_COLORS) {
                write!(svg, r#"<circle cx="{x:.1}" cy="{y:.1}" r="4.5" fill="{color}"/>"#).ok()?;
            }
        }
        write!(svg, r#"<text x="{:.1}" y="{}">{}</text></svg>"#, to_x(0.0), axis_y + 36.0, self.axis_label)
            .ok()?;
        Some(svg)
    }
}
