//! The result of a check. This is also the JSON output, to which fields may only be added.

use serde::Serialize;

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// In the order of the files, and of their lines.
    pub problems: Vec<Problem>,
    pub skipped: Vec<Skipped>,
    /// These count problems that were too many to be listed, too.
    pub errors: usize,
    pub warnings: usize,
    pub files: usize,
    /// The objects of warren's kinds that were checked.
    pub objects: usize,
    pub scripts: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The API server would refuse the object, or the script's job would fail.
    Error,
    /// The input would be accepted, but will not do what it says.
    Warning,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Problem {
    pub severity: Severity,
    pub file: String,
    /// A problem with a whole file has none.
    #[serde(flatten)]
    pub place: Option<Place>,
    /// As `Kind/name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Place {
    /// Both count from 1, the column in characters.
    pub line: usize,
    pub column: usize,
    /// The line, or of a long one the part around the column.
    pub excerpt: String,
    /// The bytes of the excerpt that are at fault.
    #[serde(skip)]
    pub marked: std::ops::Range<usize>,
}

/// A kind that is not warren's.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Skipped {
    pub api_version: String,
    pub kind: String,
    pub count: usize,
}
