//! A self-contained HTML page. All text is escaped to prevent markup injection.

use std::fmt::{self, Display, Formatter};

use super::dot_plot::{DotPlot, SERIES_COLORS};
use super::{Plot, Table, escape_html, sanitize_text};

/// Blocks all external resources and scripts, regardless of the page content.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// The lengths, in characters, at which a cell and a paragraph are truncated.
const MAX_CELL_LENGTH: usize = 200;
const MAX_PARAGRAPH_LENGTH: usize = 2000;

/// A table ends when it, or the page, reaches its size in bytes. The rest of 500 KB is left for plots.
const MAX_TABLE_BYTES: usize = 220_000;
const MAX_BODY_BYTES: usize = 400_000;

/// An HTML document built by appending elements. `Display` gives its markup.
pub struct HtmlPage {
    title: String,
    body: String,
}

impl HtmlPage {
    /// The accepted file extensions.
    pub const EXTENSIONS: &[&str] = &["html", "htm"];

    /// Creates a page whose title and first heading are `title`.
    pub fn new(title: &str) -> Self {
        let title = escape_html(title);
        Self { body: format!("<h1>{title}</h1>\n"), title }
    }

    /// Appends a section heading.
    pub fn add_heading(&mut self, text: &str) -> &mut Self {
        self.append_markup(&format!("<h2>{}</h2>", escape_html(text)))
    }

    /// Appends a paragraph.
    pub fn add_paragraph(&mut self, text: &str) -> &mut Self {
        self.append_markup(&format!("<p>{}</p>", escape_html(&sanitize_text(text, MAX_PARAGRAPH_LENGTH))))
    }

    /// Appends `table`.
    pub fn add_table(&mut self, table: &Table) -> &mut Self {
        let class = |column_index| if table.is_numeric(column_index) { " class=\"number\"" } else { "" };
        let classes: Vec<_> = (0..table.header.len()).map(class).collect();
        let format_row = |tag: &str, cells: &[String]| {
            let cells = cells.iter().zip(&classes).map(|(cell, class)| {
                format!("<{tag}{class}>{}</{tag}>", escape_html(&sanitize_text(cell, MAX_CELL_LENGTH)))
            });
            format!("<tr>{}</tr>\n", cells.collect::<String>())
        };
        let max_byte_count = MAX_TABLE_BYTES.min(MAX_BODY_BYTES.saturating_sub(self.body.len()));
        let (mut markup, mut rows) = (format_row("th", &table.header), table.rows.iter());
        while markup.len() < max_byte_count
            && let Some(cells) = rows.next()
        {
            markup += &format_row("td", cells);
        }
        self.append_markup(&format!("<table>\n{markup}</table>"));
        match rows.len() {
            0 => self,
            omitted_count => self.add_paragraph(&format!("{omitted_count} more rows are omitted.")),
        }
    }

    /// Appends pairs of a name and a value.
    pub(super) fn add_definitions(&mut self, definitions: &[(&str, String)]) -> &mut Self {
        let format_pair = |(name, value): &(&str, String)| {
            format!("<dt>{}</dt><dd>{}</dd>", escape_html(name), escape_html(value))
        };
        self.append_markup(&format!("<dl>{}</dl>", definitions.iter().map(format_pair).collect::<String>()))
    }

    /// Appends `plot`, unless it has no drawable data.
    pub fn add_plot(&mut self, plot: &Plot) -> &mut Self {
        self.add_figure(plot.title(), plot.list_legend_entries(), plot.to_svg())
    }

    pub(super) fn add_dot_plot(&mut self, plot: &DotPlot) -> &mut Self {
        self.add_figure(plot.title, plot.series_names.into_iter().zip(SERIES_COLORS), plot.to_svg())
    }

    /// `legend_entries` are pairs of a name and a CSS color.
    fn add_figure<'a>(
        &mut self,
        title: &str,
        legend_entries: impl Iterator<Item = (&'a str, impl Display)>,
        svg: Option<String>,
    ) -> &mut Self {
        let Some(svg) = svg else { return self };
        let format_legend_entry =
            |(name, color)| format!("<span><b style=\"color:{color}\">■</b> {}</span>", escape_html(name));
        let legend: String = legend_entries.map(format_legend_entry).collect();
        let caption = escape_html(title);
        self.append_markup(&format!("<figure><figcaption>{caption}{legend}</figcaption>\n{svg}</figure>"))
    }

    /// Appends the content of another `page`, its title included.
    pub fn add_page(&mut self, page: &Self) -> &mut Self {
        self.append_markup(&page.body)
    }

    fn append_markup(&mut self, markup: &str) -> &mut Self {
        self.body.extend([markup, "\n"]);
        self
    }
}

impl Display for HtmlPage {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let (Self { title, body }, style) = (self, include_str!("page.css"));
        write!(
            formatter,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{CONTENT_SECURITY_POLICY}\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n{body}</body>\n</html>\n"
        )
    }
}
