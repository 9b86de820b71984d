//! What is wrong with some bytes of a file, and the line that those are on.

use std::ops::Range;

use warren_kit::text::head;

use crate::report::{Place, Problem, Severity};

/// How much of a long line is shown on either side of a problem's start.
const MARGIN: usize = 100;
/// A message may quote a value of any size.
const MAX_MESSAGE_LENGTH: usize = 500;

#[derive(Debug, PartialEq)]
pub struct Diagnostic {
    pub severity: Severity,
    /// None for the file as a whole.
    pub span: Option<Range<usize>>,
    pub object: Option<String>,
    pub field: Option<String>,
    pub message: String,
    pub suggestion: Option<String>,
}

impl Diagnostic {
    pub fn error(message: impl ToString) -> Self {
        Self {
            severity: Severity::Error,
            span: None,
            object: None,
            field: None,
            message: message.to_string(),
            suggestion: None,
        }
    }

    pub fn warning(message: impl ToString) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }

    pub fn at(self, span: Range<usize>) -> Self {
        Self { span: Some(span), ..self }
    }

    pub fn suggest(self, suggestion: impl Into<String>) -> Self {
        Self { suggestion: Some(suggestion.into()), ..self }
    }

    pub fn into_problem(self, file: &str, text: &str) -> Problem {
        Problem {
            severity: self.severity,
            file: file.into(),
            place: self.span.map(|span| place(text, span)),
            object: self.object.map(shortened),
            field: self.field.map(shortened),
            message: shortened(self.message),
            suggestion: self.suggestion.map(shortened),
        }
    }
}

/// Shortens a long message. Both ends are kept, since the complaint may come before a quoted value
/// or after it.
fn shortened(text: String) -> String {
    if text.len() <= MAX_MESSAGE_LENGTH {
        return text;
    }
    format!("{}…{}", head(&text, MAX_MESSAGE_LENGTH / 2), tail(&text, MAX_MESSAGE_LENGTH / 2))
}

fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

fn place(text: &str, span: Range<usize>) -> Place {
    // What goes wrong at the very end is shown on the last line that has something on it.
    let start = text.floor_char_boundary(span.start.min(text.trim_end().len()));
    let (before, after) = text.split_at(start);
    let left = before.rsplit('\n').next().unwrap_or_default();
    let right = after.split('\n').next().unwrap_or_default();
    let (shown_left, shown_right) = (tail(left, MARGIN), head(right, MARGIN));
    let length = shown_right.floor_char_boundary(span.end.saturating_sub(start));
    Place {
        line: before.matches('\n').count() + 1,
        column: left.chars().count() + 1,
        excerpt: [shown_left, shown_right].concat(),
        marked: shown_left.len()..shown_left.len() + length,
    }
}
