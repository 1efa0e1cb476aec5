//! Sample loading and comparison plots, shared by `divergence` and `fit`.

use std::path::Path;

use baresim::Result;
use baresim::data::{DecimalMark, ReadOptions, parse_separator};
use baresim::divergence::{Kind, Sample};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::report::{HtmlPage, Plot, Table};

/// The maximum number of columns plotted in a report.
const MAX_PLOTTED_COLUMNS: usize = 8;
/// The fraction trimmed from each tail, so that outliers do not dominate the axis range.
const TRIM_FRACTION: f64 = 0.005;
/// The maximum number of levels listed for a categorical column.
const MAX_LISTED_LEVELS: usize = 30;
const QUANTILE_COUNT: u32 = 99;
/// The maximum number of points per sample in a scatter plot.
const MAX_SCATTER_POINTS: usize = 1500;

/// The columns and sheet of a file that form the sample.
#[derive(Args)]
pub struct SampleSelection {
    /// The columns to use, by name [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// The sheet of a workbook [default: the first]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// Whether the first row holds the column names [default: inferred]
    #[arg(long, value_name = "true|false", hide_possible_values = true)]
    header: Option<bool>,
    /// The decimal mark, "." or "," [default: inferred]
    #[arg(long, value_name = "MARK")]
    decimal: Option<DecimalMark>,
    /// The cell separator [default: inferred]
    #[arg(long, value_name = "CHARACTER", value_parser = parse_separator)]
    separator: Option<u8>,
    /// The texts that mark a missing value, besides an empty cell [default: NA, NaN and the like]
    #[arg(long, value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true)]
    missing: Option<Vec<String>>,
}

impl SampleSelection {
    pub fn load_sample(&self, path: &Path) -> Result<Sample> {
        let &Self { header, decimal, separator, .. } = self;
        let options = ReadOptions {
            sheet: self.sheet.clone(),
            header,
            decimal,
            separator,
            missing_markers: self.missing.clone(),
        };
        Sample::open_with(path, &options, self.columns.as_deref())
    }
}

/// Creates the value parser for divergence names, which also lists them in the help text.
pub fn create_kind_parser() -> impl TypedValueParser<Value = Kind> {
    PossibleValuesParser::new(Kind::ALL.iter().map(|kind| kind.name())).try_map(|name| name.parse::<Kind>())
}

/// Returns the final component of `path`.
pub fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Adds to `page` a scatter plot of the first two numeric columns of the harmonized `samples`. Then it adds
/// histograms and a Q-Q plot for each numeric column, and the frequencies of each categorical column.
pub fn add_comparison_plots(page: &mut HtmlPage, labels: [&str; 2], samples: &[Sample; 2]) {
    let column_names = samples[0].column_names();
    let get_values = |index: usize| samples.each_ref().map(|sample| &sample.columns()[index][..]);
    let sort_numeric_column = |index: usize| {
        samples[0].levels(index).is_none().then(|| SortedColumnPair::new(get_values(index)))?
    };
    let columns: Vec<Option<SortedColumnPair>> =
        (0..column_names.len().min(MAX_PLOTTED_COLUMNS)).map(sort_numeric_column).collect();
    let mut numeric_columns =
        columns.iter().enumerate().filter_map(|(index, column)| Some((index, column.as_ref()?)));
    if let (Some((x_index, x_column)), Some((y_index, y_column))) =
        (numeric_columns.next(), numeric_columns.next())
    {
        let add_scatter_series = |plot: Plot, side: usize| {
            let points =
                get_values(x_index)[side].iter().copied().zip(get_values(y_index)[side].iter().copied());
            let subsampled = points.step_by(samples[side].rows().div_ceil(MAX_SCATTER_POINTS));
            plot.points(
                labels[side],
                subsampled
                    .filter(|&(x, y)| x_column.is_in_trimmed_range(x) && y_column.is_in_trimmed_range(y)),
            )
        };
        let plot = Plot::new("The first two numeric columns", &column_names[x_index], &column_names[y_index]);
        page.add_plot(&(0..2).fold(plot, add_scatter_series));
    }
    for (index, (name, column)) in column_names.iter().zip(&columns).enumerate() {
        if let Some(levels) = samples[0].levels(index) {
            page.add_heading(name).add_table(&build_frequency_table(levels, labels, get_values(index)));
        } else if let Some(column) = column {
            page.add_heading(name)
                .add_plot(&column.create_histogram_plot(name, labels))
                .add_plot(&column.create_qq_plot(labels));
        }
    }
    if column_names.len() > MAX_PLOTTED_COLUMNS {
        page.add_paragraph(&format!(
            "Only the first {MAX_PLOTTED_COLUMNS} of the {} columns are plotted.",
            column_names.len()
        ));
    }
}

/// Lists the percentage of each sample's `codes` at the most frequent `levels`.
fn build_frequency_table(levels: &[String], labels: [&str; 2], codes: [&[f64]; 2]) -> Table {
    let mut rows: Vec<(&str, [f64; 2])> =
        levels.iter().map(String::as_str).chain(["missing"]).map(|level| (level, [0.0; 2])).collect();
    for (side, codes) in codes.iter().enumerate() {
        for &code in *codes {
            rows[if code.is_nan() { levels.len() } else { code as usize }].1[side] +=
                100.0 / codes.len() as f64;
        }
    }
    rows.retain(|row| row.1 != [0.0; 2]);
    rows.sort_by(|a, b| (b.1[0] + b.1[1]).total_cmp(&(a.1[0] + a.1[1])));
    let mut table = Table::new(["level", labels[0], labels[1]]);
    for (level, [first, second]) in rows.into_iter().take(MAX_LISTED_LEVELS) {
        table.add_row([level, &format!("{first:.1}%"), &format!("{second:.1}%")]);
    }
    table
}

/// The same column of both samples, without missing values, each sorted in ascending order.
struct SortedColumnPair([Vec<f64>; 2]);

impl SortedColumnPair {
    /// Returns `None` if either sample has only missing values.
    fn new(values: [&[f64]; 2]) -> Option<Self> {
        let mut values =
            values.map(|values| Vec::from_iter(values.iter().copied().filter(|value| !value.is_nan())));
        values.iter_mut().for_each(|values| values.sort_unstable_by(f64::total_cmp));
        values.iter().all(|values| !values.is_empty()).then_some(Self(values))
    }

    fn compute_quantiles(&self, probability: f64) -> [f64; 2] {
        self.0.each_ref().map(|values| values[(probability * values.len() as f64) as usize])
    }

    fn is_in_trimmed_range(&self, value: f64) -> bool {
        let (lower_quantiles, upper_quantiles) =
            (self.compute_quantiles(TRIM_FRACTION), self.compute_quantiles(1.0 - TRIM_FRACTION));
        (lower_quantiles[0].min(lower_quantiles[1])..=upper_quantiles[0].max(upper_quantiles[1]))
            .contains(&value)
    }

    fn create_histogram_plot(&self, name: &str, labels: [&str; 2]) -> Plot {
        let add_histogram = |plot: Plot, (label, values): (&str, &Vec<f64>)| {
            plot.histogram(
                label,
                &values.iter().copied().filter(|&x| self.is_in_trimmed_range(x)).collect::<Vec<f64>>(),
            )
        };
        labels
            .into_iter()
            .zip(&self.0)
            .fold(Plot::new("Histograms, without the furthest tails", name, "density"), add_histogram)
    }

    fn create_qq_plot(&self, labels: [&str; 2]) -> Plot {
        let quantile_pairs = || {
            (1..=QUANTILE_COUNT).map(|percentile| {
                self.compute_quantiles(f64::from(percentile) / f64::from(QUANTILE_COUNT + 1))
            })
        };
        Plot::new("Percentiles against each other", labels[1], labels[0])
            .points("percentiles", quantile_pairs().map(|[first, second]| (second, first)))
            .line("equal distributions", quantile_pairs().map(|[_, second]| (second, second)))
    }
}
