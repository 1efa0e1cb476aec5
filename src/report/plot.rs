//! Line, scatter and histogram plots as SVG. Points are decimated to the display resolution, so a million
//! points produce no larger a page than a few thousand.

use std::error::Error;
use std::ops::Range;

use plotters::prelude::*;

use super::format_significant;

const IMAGE_SIZE: (u32, u32) = (760, 320);

/// The dimensions of the decimation grid. Each cell is about three pixels square and renders one point.
const DECIMATION_GRID: (usize, usize) = (230, 90);

/// A series with at most this many points uses large markers.
const MAX_LARGE_MARKER_COUNT: usize = 60;

/// The Okabe-Ito palette, which is distinguishable under color vision deficiency.
const PALETTE: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(0, 0, 0),
    RGBColor(240, 228, 66),
];

type Point = (f64, f64);

#[derive(Clone, Copy, PartialEq)]
enum SeriesKind {
    Line,
    Scatter,
    /// The area between a line and 0.
    Area,
}

struct Series {
    name: String,
    kind: SeriesKind,
    points: Vec<Point>,
}

/// Data series on shared axes. Non-finite points are omitted.
pub struct Plot {
    title: String,
    axis_labels: [String; 2],
    is_log_x: bool,
    series: Vec<Series>,
}

impl Plot {
    /// Creates a plot with no series.
    pub fn new(title: &str, x_label: &str, y_label: &str) -> Self {
        Self {
            title: title.into(),
            axis_labels: [x_label.into(), y_label.into()],
            is_log_x: false,
            series: Vec::new(),
        }
    }

    /// Makes the x axis logarithmic. Applies only to series added after this call.
    pub fn log_x(self) -> Self {
        Self { is_log_x: true, ..self }
    }

    /// Adds a polyline through `points`. A series with an empty `name` is omitted from the legend.
    pub fn line(self, name: &str, points: impl IntoIterator<Item = Point>) -> Self {
        self.with_series(name, SeriesKind::Line, points)
    }

    /// Adds a scatter series.
    pub fn points(self, name: &str, points: impl IntoIterator<Item = Point>) -> Self {
        self.with_series(name, SeriesKind::Scatter, points)
    }

    /// Adds a histogram of `values` normalized to unit area, so samples of different sizes are comparable.
    pub fn histogram(self, name: &str, values: &[f64]) -> Self {
        let finite_values = || values.iter().copied().filter(|value| value.is_finite());
        let Some(range) = compute_axis_range(finite_values(), 0.0) else { return self };
        let value_count = finite_values().count() as f64;
        let bin_count = (2.0 * value_count.cbrt()).clamp(5.0, 80.0) as usize;
        let mut bin_counts = vec![0.0; bin_count];
        finite_values().for_each(|value| bin_counts[compute_bin_index(value, &range, bin_count)] += 1.0);
        let bin_width = (range.end - range.start) / bin_count as f64;
        let bar_corners = |bin_index: usize| {
            [bin_index, bin_index + 1].map(|edge_index| {
                (range.start + edge_index as f64 * bin_width, bin_counts[bin_index] / value_count / bin_width)
            })
        };
        let outline = (0..bin_count).flat_map(bar_corners);
        self.with_series(
            name,
            SeriesKind::Area,
            [(range.start, 0.0)].into_iter().chain(outline).chain([(range.end, 0.0)]),
        )
    }

    fn with_series(mut self, name: &str, kind: SeriesKind, points: impl IntoIterator<Item = Point>) -> Self {
        let transformed = points.into_iter().map(|(x, y)| (if self.is_log_x { x.log10() } else { x }, y));
        let points = transformed.filter(|(x, y)| x.is_finite() && y.is_finite()).collect();
        self.series.push(Series { name: name.into(), kind, points });
        self
    }

    pub(super) fn title(&self) -> &str {
        &self.title
    }

    /// Returns each series name with its CSS color. The page renders the legend outside the plot area, where
    /// it cannot overlap data.
    pub(super) fn list_legend_entries(&self) -> impl Iterator<Item = (&str, String)> {
        let named_series =
            self.assign_colors().filter(|(series, _)| !series.name.is_empty() && !series.points.is_empty());
        named_series.map(|(series, RGBColor(red, green, blue))| {
            (series.name.as_str(), format!("rgb({red},{green},{blue})"))
        })
    }

    /// Assigns the next palette color to each named series. An unnamed series reuses the preceding color.
    fn assign_colors(&self) -> impl Iterator<Item = (&Series, RGBColor)> {
        self.series.iter().scan(0_usize, |named_count, series| {
            *named_count += usize::from(!series.name.is_empty());
            Some((series, PALETTE[named_count.saturating_sub(1) % PALETTE.len()]))
        })
    }

    /// Renders the plot, or returns `None` if it has no drawable data.
    pub(super) fn to_svg(&self) -> Option<String> {
        let all_points = || self.series.iter().flat_map(|series| &series.points);
        let x_range = compute_axis_range(all_points().map(|point| point.0), 0.03)?;
        let y_range = compute_axis_range(all_points().map(|point| point.1), 0.05)?;
        let mut svg = String::new();
        self.render_svg(&mut svg, &x_range, &y_range).ok()?;
        Some(svg)
    }

    fn render_svg(
        &self,
        svg: &mut String,
        x_range: &Range<f64>,
        y_range: &Range<f64>,
    ) -> Result<(), Box<dyn Error>> {
        let drawing_area = SVGBackend::with_string(svg, IMAGE_SIZE).into_drawing_area();
        let mut chart_builder = ChartBuilder::on(&drawing_area);
        chart_builder.margin(10).margin_right(30).x_label_area_size(44).y_label_area_size(96);
        let mut chart = chart_builder.build_cartesian_2d(x_range.clone(), y_range.clone())?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(RGBColor(232, 235, 239))
            .label_style(("sans-serif", 16))
            .x_labels(8)
            .y_labels(6)
            .x_label_formatter(&|&x| {
                if self.is_log_x {
                    format_significant(10_f64.powf(x), 3)
                } else {
                    format_tick_label(x, x_range)
                }
            })
            .y_label_formatter(&|&y| format_tick_label(y, y_range))
            .x_desc(&self.axis_labels[0])
            .y_desc(&self.axis_labels[1])
            .draw()?;
        for (series, color) in self.assign_colors() {
            let points = series.decimate_points(x_range, y_range);
            let radius = if series.points.len() <= MAX_LARGE_MARKER_COUNT { 4 } else { 2 };
            let create_marker = |point| Circle::new(point, radius, color.filled());
            match series.kind {
                SeriesKind::Line => chart.draw_series([PathElement::new(points, color.stroke_width(2))])?,
                SeriesKind::Scatter => chart.draw_series(points.into_iter().map(create_marker))?,
                SeriesKind::Area => chart.draw_series([Polygon::new(points, color.mix(0.55))])?,
            };
        }
        Ok(drawing_area.present()?)
    }
}

impl Series {
    /// Keeps one point per grid cell for a scatter series, and drops consecutive points in the same cell for
    /// a line.
    fn decimate_points(&self, x_range: &Range<f64>, y_range: &Range<f64>) -> Vec<Point> {
        let compute_cell_index = |&(x, y): &Point| {
            compute_bin_index(x, x_range, DECIMATION_GRID.0) * DECIMATION_GRID.1
                + compute_bin_index(y, y_range, DECIMATION_GRID.1)
        };
        let mut points = self.points.clone();
        let mut is_cell_empty = vec![true; DECIMATION_GRID.0 * DECIMATION_GRID.1];
        match self.kind {
            SeriesKind::Scatter => {
                points.retain(|point| std::mem::take(&mut is_cell_empty[compute_cell_index(point)]))
            }
            SeriesKind::Line if points.len() > DECIMATION_GRID.0 => {
                points.dedup_by_key(|point| compute_cell_index(point))
            }
            SeriesKind::Line | SeriesKind::Area => {}
        }
        points
    }
}

/// Returns the index of the bin that contains `value` when `range` is split into `bin_count` equal bins.
fn compute_bin_index(value: f64, range: &Range<f64>, bin_count: usize) -> usize {
    (((value - range.start) / (range.end - range.start) * bin_count as f64) as usize).min(bin_count - 1)
}

/// Returns the range of `values`, extended at each end by `padding_fraction` of its length. Values that
/// differ only by rounding error are treated as equal, because no ticks fit between them.
fn compute_axis_range(values: impl Iterator<Item = f64>, padding_fraction: f64) -> Option<Range<f64>> {
    let (min_value, max_value) =
        values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
    let magnitude = min_value.abs().max(max_value.abs());
    let padding = match max_value - min_value {
        _ if magnitude < 1e-290 => 1.0,
        length if length < 1e-9 * magnitude => 0.1 * magnitude,
        length => padding_fraction * length,
    };
    (magnitude < 1e290).then_some(min_value - padding..max_value + padding)
}

/// Formats `value` with enough significant digits to distinguish it from adjacent ticks in `range`.
fn format_tick_label(value: f64, range: &Range<f64>) -> String {
    let digit_count = (value.abs() / (range.end - range.start)).log10().ceil() + 3.0;
    if digit_count > 0.0 { format_significant(value, digit_count as usize) } else { "0".to_owned() }
}
