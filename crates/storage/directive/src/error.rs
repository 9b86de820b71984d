//! What can be wrong with a directive that has been split into words.

use warren_api::UnknownWord;

use super::path::{self, JOB_PREFIX, PERSISTENT_PREFIX};
use super::{SyntaxError, capacity};

/// How the name of a job's storage starts when it is kept as persistent storage.
pub const KEPT_PREFIX: &str = "kept-";
/// The name goes into labels, and into the names of other objects.
pub(crate) const LONGEST_PERSISTENT_NAME: usize = 50;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("capacity {0}")]
    Capacity(#[from] capacity::Error),
    #[error("{0} needs a value")]
    Missing(&'static str),
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error("type {0}")]
    Type(#[from] UnknownWord),
    #[error("{0} must be a job's only directive")]
    NotAlone(String),
    #[error("persistent storage may have a name of at most {LONGEST_PERSISTENT_NAME} characters")]
    LongName,
    #[error("names that start with {KEPT_PREFIX} are for results that could not be staged out")]
    ReservedName,
    #[error("{0} is raw storage, which has no files to copy")]
    Raw(String),
    #[error("{key} {path:?} {cause}")]
    Path { key: String, path: String, cause: path::Error },
    #[error(
        "{key} {path:?} is a pattern, which only a source can be; to mean the text itself, put it in single quotes"
    )]
    Pattern { key: String, path: String },
    #[error("{0:?} is not a key of this command (it takes name, destination)")]
    NotAKeyOfSaving(String),
    #[error("{key} cannot be {value:?}: it must be {expected}")]
    Choice { key: &'static str, value: String, expected: &'static str },
    #[error("{key} {path:?} needs a {command} directive with name={name}")]
    NoSuchStorage { key: &'static str, path: String, command: &'static str, name: String },
    #[error(
        "the {key} of a {command} must be the job's storage, written ${JOB_PREFIX}name or ${PERSISTENT_PREFIX}name"
    )]
    GlobalWorkingStorage { key: &'static str, command: &'static str },
    #[error("{key} {problem}")]
    Conflict { key: &'static str, problem: &'static str },
    #[error("a job may have only one container directive")]
    SecondContainer,
    #[error("{key} needs a {command} directive with name={name}")]
    NotAStorage { key: String, command: &'static str, name: String },
    #[error("{key} {path:?} must be a path in a global file system")]
    NotAPath { key: String, path: String },
}

impl Error {
    /// Whether admission refuses the job for this. Only there can a path still be expanded.
    pub fn is_refused(&self) -> bool {
        matches!(self, Self::Path { .. } | Self::Pattern { .. })
    }
}
