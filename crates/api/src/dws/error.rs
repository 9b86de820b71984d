use super::{DriverStatus, Reason};
use crate::UnknownWord;
use crate::macros::{model, words};

words! {
    /// Whose mistake an error is.
    pub enum ErrorType {
        /// The system's own.
        Internal = "Internal",
        /// The job's author's: a directive is wrong.
        User = "User",
        /// The scheduler's: the placement is wrong.
        Wlm = "WLM",
    }

    /// How likely an error is to go away, from most to least.
    #[derive(PartialOrd, Ord)]
    pub enum Severity {
        /// It should clear by itself.
        Minor = "Minor",
        /// It may clear.
        Major = "Major",
        /// Trying again will not help unless something is changed.
        Fatal = "Fatal",
    }
}

model! {
    /// Why the latest attempt at an object failed. A good attempt removes it.
    pub struct ResourceError {
        required {
            /// Whose mistake it is.
            #[serde(rename = "type")]
            error_type: ErrorType,
            /// How likely it is to go away.
            severity: Severity,
            /// The whole story, for an administrator.
            debug_message: String,
        }
        optional {
            /// What to tell the job's author.
            user_message: String,
            /// The cause, for programs. Only warren has this field.
            reason: Option<Reason>,
        }
    }
}

impl Severity {
    /// Reads a severity in any case. Empty text is [`Severity::Minor`].
    pub fn parse(text: &str) -> Result<Self, UnknownWord> {
        match Self::ALL.iter().find(|known| known.as_str().eq_ignore_ascii_case(text)) {
            Some(known) => Ok(*known),
            None if text.is_empty() => Ok(Self::Minor),
            None => text.parse(),
        }
    }

    /// How a driver entry shows an error of this severity.
    pub fn driver_status(self) -> DriverStatus {
        match self {
            Self::Minor => DriverStatus::Running,
            Self::Major => DriverStatus::TransientCondition,
            Self::Fatal => DriverStatus::Error,
        }
    }
}

impl ResourceError {
    /// An error that tells the user and the administrator the same thing.
    pub fn new(error_type: ErrorType, severity: Severity, message: impl Into<String>) -> Self {
        let user_message = message.into();
        Self {
            error_type,
            severity,
            debug_message: user_message.clone(),
            user_message,
            reason: None,
        }
    }

    /// The error as a parent reports it: the same, with `context` ahead of the debug message.
    #[must_use]
    pub fn within(mut self, context: &str) -> Self {
        self.debug_message = format!("{context}: {}", self.debug_message);
        self
    }

    /// The text for a driver entry's `message`.
    pub fn driver_message(&self) -> String {
        format!("{} error: {}", self.error_type, first_set(&self.user_message, &self.debug_message))
    }

    /// The text for a driver entry's `error`.
    pub fn driver_error(&self) -> String {
        let whose = self.error_type.as_str().to_lowercase();
        format!("{whose} error: {}", first_set(&self.debug_message, &self.user_message))
    }
}

fn first_set<'a>(preferred: &'a str, fallback: &'a str) -> &'a str {
    if preferred.is_empty() { fallback } else { preferred }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn severities_parse_in_any_case() {
        assert_eq!(Severity::parse("fATAL"), Ok(Severity::Fatal));
        assert_eq!(Severity::parse(""), Ok(Severity::Minor));
        let refusal = Severity::parse("dire").unwrap_err().to_string();
        assert_eq!(refusal, r#""dire" is not one of: Minor, Major, Fatal"#);
    }

    #[test]
    fn parents_add_context_for_administrators_only() {
        let error = ResourceError::new(ErrorType::Wlm, Severity::Fatal, "no room")
            .within("Node: a")
            .within("setup");
        assert_eq!(error.driver_message(), "WLM error: no room");
        assert_eq!(error.driver_error(), "wlm error: setup: Node: a: no room");
    }
}
