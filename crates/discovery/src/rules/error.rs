//! What can be wrong with a rule.

use warren_api::nfd::Operator;

/// Why a rule, or a part of one, cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Another error, and where it is.
    #[error("{place}: {cause}")]
    At { place: String, cause: Box<Error> },
    #[error("{0:?} is not a feature's name; write domain.feature, such as kernel.version")]
    Feature(String),
    #[error("{op} takes {wanted}, but has {given}")]
    ValueCount { op: Operator, wanted: &'static str, given: usize },
    #[error("the type {0:?} is unknown; use version, or leave it out to compare integers")]
    Type(String),
    #[error("{0:?} is not an integer; to compare versions, set type: version")]
    NotInteger(String),
    #[error("{0:?} is not a version such as 5, 5.4 or 5.4.1")]
    NotVersion(String),
    #[error("the first value must be below the second")]
    Bounds,
    #[error("the pattern {text:?} cannot be used: {reason}")]
    Pattern { text: String, reason: String },
    /// A template cannot be parsed, or failed as it ran.
    #[error("{0}")]
    Template(String),
    #[error("these functions are not supported: {0}")]
    Function(String),
    #[error("it printed {0:?}, but each line must be name=value")]
    Line(String),
    #[error("it is past the limit of {limit} {unit}")]
    Limit { limit: usize, unit: &'static str },
    #[error("the rule takes too much time or memory; match fewer elements, or do less with each")]
    Budget,
    #[error(
        "the name is not valid; use up to 63 letters, digits, '-', '_' and '.', with a letter or \
         digit at each end, after a lower-case domain and '/'"
    )]
    Key,
    #[error(
        "the value {0:?} is not valid; use up to 63 letters, digits, '-', '_' and '.', with a \
         letter or digit at each end"
    )]
    Value(String),
    #[error("{0:?} is not a whole quantity of 0 or more, such as 8 or 2Gi")]
    Quantity(String),
    #[error("the effect {0:?} is not one of NoSchedule, PreferNoSchedule and NoExecute")]
    Effect(String),
    #[error("{0:?} is not of the form @domain.feature.element")]
    Reference(String),
    #[error("this node has no attribute {0}")]
    NoAttribute(String),
    /// Custom rules are not written as they should be.
    #[error("{0}")]
    Syntax(String),
}

impl Error {
    pub(super) fn at(self, place: impl Into<String>) -> Self {
        Self::At { place: place.into(), cause: Box::new(self) }
    }

    /// The message for a person. It may quote any input, yet has to fit in an event, so a long one
    /// loses its middle.
    pub(super) fn in_rule(&self, rule: &str) -> String {
        const KEPT: usize = 250;
        let mut message = format!("rule {rule:?}: {self}");
        if message.len() > 2 * KEPT {
            let end = message.ceil_char_boundary(message.len() - KEPT);
            message.replace_range(message.floor_char_boundary(KEPT)..end, "...");
        }
        message
    }
}

/// Fails if `amount` is past `limit`.
pub(super) fn within(amount: usize, limit: usize, unit: &'static str) -> Result<(), Error> {
    if amount > limit { Err(Error::Limit { limit, unit }) } else { Ok(()) }
}
