//! What is wrong with an object, located by field and not yet by line.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use crate::expression;
use crate::report::Severity;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Field(String),
    Item(usize),
}

/// The way from an object to one of its values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Path(pub Vec<Step>);

impl Path {
    /// Parses a path such as `spec.terms[0].name`.
    pub fn of(text: &str) -> Self {
        Self::default().join(text)
    }

    pub fn join(&self, text: &str) -> Self {
        let parts = text.split(['.', '[']).filter(|part| !part.is_empty());
        parts.fold(self.clone(), |path, part| {
            let index = part.strip_suffix(']').and_then(|index| index.parse().ok());
            index.map_or_else(|| path.field(part), |index| path.item(index))
        })
    }

    pub fn field(&self, name: &str) -> Self {
        Self([&self.0[..], &[Step::Field(name.into())]].concat())
    }

    pub fn item(&self, index: usize) -> Self {
        Self([&self.0[..], &[Step::Item(index)]].concat())
    }

    pub fn find<'a>(&self, object: &'a serde_json::Value) -> Option<&'a serde_json::Value> {
        self.0.iter().try_fold(object, |value, step| match step {
            Step::Field(name) => value.get(name),
            Step::Item(index) => value.get(index),
        })
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return formatter.write_str("the object");
        }
        self.0.iter().enumerate().try_for_each(|(depth, step)| match step {
            Step::Field(name) => write!(formatter, "{}{name}", if depth == 0 { "" } else { "." }),
            Step::Item(index) => write!(formatter, "[{index}]"),
        })
    }
}

/// Which text at a path is to be shown.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Key,
    Value,
    /// A value that is not text only because it has no quotes.
    Unquoted,
    /// These bytes of a string.
    Within(Range<usize>),
    /// These bytes of this line of a text that has several.
    InLine(Range<usize>, String),
}

#[derive(Debug, PartialEq)]
pub struct Finding {
    pub severity: Severity,
    pub path: Path,
    pub part: Part,
    pub message: String,
    pub suggestion: Option<String>,
}

impl Finding {
    pub fn error(path: &Path, message: impl fmt::Display) -> Self {
        let (path, message) = (path.clone(), message.to_string());
        Self { severity: Severity::Error, path, part: Part::Value, message, suggestion: None }
    }

    /// An error whose message goes on from the field's name.
    pub fn about(path: &Path, complaint: impl fmt::Display) -> Self {
        Self::error(path, format_args!("{path} {complaint}"))
    }

    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub fn at(self, part: Part) -> Self {
        Self { part, ..self }
    }

    pub fn suggest(self, suggestion: impl Into<String>) -> Self {
        Self { suggestion: Some(suggestion.into()), ..self }
    }
}

/// All that is found in one object.
#[derive(Default)]
pub struct Findings {
    found: Vec<Finding>,
    /// Fields that have had their error. A second would most often be the same mistake again.
    reported: HashSet<Path>,
    /// Rules that could not be evaluated, which any other error would explain.
    unevaluated: Vec<Finding>,
}

impl Findings {
    pub fn push(&mut self, finding: Finding) {
        if finding.severity == Severity::Warning || self.reported.insert(finding.path.clone()) {
            self.found.push(finding);
        }
    }

    /// Adds findings that are known to be distinct, though they may share a field.
    pub fn push_distinct(&mut self, findings: impl IntoIterator<Item = Finding>) {
        let is_new = |finding: &Finding| !self.reported.contains(&finding.path);
        self.found.extend(findings.into_iter().filter(is_new));
    }

    /// Suppresses later errors at `path`, such as that a misspelt field is also missing.
    pub fn suppress(&mut self, path: Path) {
        self.reported.insert(path);
    }

    /// Records a rule that could not be evaluated, for which the API server would refuse the
    /// object.
    pub fn push_unevaluated(&mut self, path: &Path, rule: &str, error: &expression::Error) {
        let finding = Finding::error(path, format_args!("{error}, which this rule needs: {rule}"));
        self.unevaluated.push(match error {
            expression::Error::Missing(field) => finding.suggest(format!("add `{field}`")),
            _ => finding,
        });
    }

    pub fn has_error(&self) -> bool {
        self.found.iter().any(|finding| finding.severity == Severity::Error)
    }

    pub fn into_list(mut self) -> Vec<Finding> {
        if !self.has_error() {
            self.found.extend(self.unevaluated.into_iter().take(1));
        }
        self.found
    }
}
