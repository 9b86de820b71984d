//! Why a Node is not in sync with its TPU.

use warren_api::tpu::SyncError;

/// The message is for people, and the kind for programs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fault {
    pub kind: SyncError,
    pub message: String,
}

impl Fault {
    pub fn new(kind: SyncError, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn other(message: impl ToString) -> Self {
        Self::new(SyncError::Other, message)
    }

    /// The same fault, as the failure of `step`.
    pub fn during(self, step: &str) -> Self {
        Self { message: format!("{step} failed: {}", self.message), ..self }
    }
}
