//! Colour, columns and the size of the terminal.

use console::{Alignment, Style, Term, measure_text_width, pad_str, truncate_str};
use warren_insight::Health;

use crate::terminal;

const BAR_WIDTH: usize = 10;

#[derive(Clone, Copy, Default)]
pub struct Screen {
    pub has_colour: bool,
    /// Rows and columns. Off a terminal nothing is cut to fit.
    pub size: Option<(usize, usize)>,
}

impl Screen {
    pub fn of_stdout() -> Self {
        let size =
            Term::stdout().size_checked().map(|(rows, columns)| (rows.into(), columns.into()));
        Self { has_colour: terminal::has_colour(), size }
    }

    fn styled(&self, style: Style, text: &str) -> String {
        style.force_styling(self.has_colour && !text.is_empty()).apply_to(text).to_string()
    }

    pub fn bold(&self, text: &str) -> String {
        self.styled(Style::new().bold(), text)
    }

    pub fn dim(&self, text: &str) -> String {
        self.styled(Style::new().dim(), text)
    }

    pub fn tinted(&self, health: Health, text: &str) -> String {
        let style = match health {
            Health::Ready => Style::new().green(),
            Health::Working => Style::new().cyan(),
            Health::Warning => Style::new().yellow(),
            Health::Failed => Style::new().red(),
        };
        self.styled(style, text)
    }

    pub fn sign(&self, health: Health) -> String {
        self.tinted(health, health.sign())
    }

    pub fn bar(&self, percent: u8) -> String {
        let full = (usize::from(percent) * BAR_WIDTH).div_ceil(100).min(BAR_WIDTH);
        format!("{}{} {percent:3}%", "█".repeat(full), self.dim(&"░".repeat(BAR_WIDTH - full)))
    }

    /// A table under a line of `headings`, or nothing if it has no rows.
    pub fn table(
        &self,
        headings: &[&str],
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Vec<String> {
        let rows = Vec::from_iter(rows);
        let is_used =
            |column: usize| rows.iter().any(|row| row.get(column).is_some_and(|it| !it.is_empty()));
        let headings = headings
            .iter()
            .enumerate()
            .map(|(at, it)| self.bold(if is_used(at) { it } else { "" }));
        if rows.is_empty() {
            Vec::new()
        } else {
            aligned(&[vec![headings.collect()], rows.clone()].concat())
        }
    }

    /// `blocks` of lines, with a blank line between two, after any `notes` on what is missing.
    pub fn page(&self, notes: &[String], blocks: impl IntoIterator<Item = Vec<String>>) -> String {
        let notes = Vec::from_iter(notes.iter().map(|note| self.tinted(Health::Warning, note)));
        let blocks = [notes].into_iter().chain(blocks).filter(|block| !block.is_empty());
        Vec::from_iter(blocks.map(|block| block.join("\n") + "\n")).join("\n")
    }

    /// `line`, cut off at the terminal's edge.
    pub fn fitted(&self, line: &str) -> String {
        let fits = |(_, columns)| truncate_str(line, columns, "…").into_owned();
        self.size.map_or_else(|| line.into(), fits)
    }

    /// `text` in lines that fit after `indent` columns. A word is never broken.
    pub fn wrapped(&self, text: &str, indent: usize) -> Vec<String> {
        let room = self.size.map_or(usize::MAX, |(_, columns)| columns.saturating_sub(indent));
        let mut lines: Vec<String> = Vec::new();
        for word in text.split(' ') {
            match lines.last_mut() {
                Some(line) if measure_text_width(line) + measure_text_width(word) < room => {
                    line.extend([" ", word]);
                }
                _ => lines.push(word.into()),
            }
        }
        lines
    }
}

/// The cells of each row, lined up. A column that is empty throughout takes no room.
pub fn aligned(rows: &[Vec<String>]) -> Vec<String> {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        widths[column] = widths[column].max(measure_text_width(cell));
    }
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).filter(|(_, width)| **width > 0);
        let cells = cells.map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None));
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
