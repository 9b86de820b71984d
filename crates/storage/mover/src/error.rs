//! How a whole copy ends when it does not succeed.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use rustix::io::Errno;

use crate::failure::{Action, Cause, Failure, Failures, Fault, shorten};
use crate::results::Obstacle;

/// Why a copy was refused or is incomplete.
///
/// The message is one line of less than 2 kB that starts with the cause and the path.
#[derive(Debug, thiserror::Error)]
#[error("{outcome}")]
pub struct Error {
    outcome: Outcome,
    invalid: bool,
    source_missing: bool,
}

#[derive(Debug, thiserror::Error)]
enum Outcome {
    /// The text, which may be empty, suggests what the user may have meant.
    #[error("{0}{1}; the copy did not begin")]
    NotStarted(Failure, String),
    #[error("{0}; the copy is incomplete, so put that right and copy again")]
    Incomplete(Failures),
    #[error(
        "something that this copy may not replace has appeared at {}",
        shorten(.0.path.as_ref())
    )]
    Obstructed(Obstacle),
    #[error("the copy was stopped, and is incomplete")]
    Stopped,
    #[error("{path} takes {needed}, but the storage had only {free} free; ask for more capacity")]
    TooLarge { path: String, needed: ByteSize, free: ByteSize },
    #[error("{0}")]
    Checkpoint(String),
}

impl Error {
    /// Whether the request was refused before copying began, as opposed to having failed.
    pub fn is_invalid(&self) -> bool {
        self.invalid
    }

    /// Whether the source is known not to exist.
    ///
    /// This is false whenever data might be there after all: when permission is lacking, when the
    /// source's root cannot be opened, when a file is named as if it were a folder, and when a
    /// symbolic link on a staged path is broken.
    pub fn is_source_missing(&self) -> bool {
        self.source_missing
    }

    /// Whether a cause that the message names is that the user lacks permission.
    pub fn is_denial(&self) -> bool {
        self.names(Errno::ACCESS.into())
    }

    /// Whether the destination or its quota is full.
    pub fn is_lack_of_space(&self) -> bool {
        [Errno::NOSPC, Errno::DQUOT].into_iter().any(|errno| self.names(errno.into()))
    }

    /// Whether the copy met a link into [`crate::Staging::other_storage`], even one that the message
    /// leaves out.
    pub fn needs_other_storage(&self) -> bool {
        match &self.outcome {
            Outcome::Incomplete(failures) => failures.needs_other_storage,
            _ => self.names(Cause::OtherStorage),
        }
    }

    fn names(&self, cause: Cause) -> bool {
        match &self.outcome {
            Outcome::NotStarted(failure, _) => failure.fault.cause == cause,
            Outcome::Incomplete(failures) => failures.names(cause),
            _ => false,
        }
    }

    /// What came in the way of results after their place had been decided. They have to be copied
    /// again, to another.
    pub fn obstacle(&self) -> Option<&Obstacle> {
        if let Outcome::Obstructed(obstacle) = &self.outcome { Some(obstacle) } else { None }
    }

    pub(crate) fn refused(fault: Fault, path: &Path) -> Self {
        Self::not_started(fault.at(path)).invalid_if(true)
    }

    pub(crate) fn not_started(failure: Failure) -> Self {
        Self::of(Outcome::NotStarted(failure, String::new()))
    }

    /// The lookup of the source itself failed.
    pub(crate) fn no_source(cause: Cause, path: &Path) -> Self {
        let refused = Self::refused(Action::Read.because(cause), path);
        Self { source_missing: cause.is_absence(), ..refused }
    }

    /// Adds what the user may have meant by a source that is missing.
    pub(crate) fn suggest(mut self, names: Vec<PathBuf>) -> Self {
        if let Outcome::NotStarted(_, text) = &mut self.outcome
            && self.source_missing
            && !names.is_empty()
        {
            let names = Vec::from_iter(names.iter().map(|name| shorten(name))).join(", ");
            *text = format!("; the nearest names there are {names}");
        }
        self
    }

    pub(crate) fn incomplete(failures: Failures) -> Self {
        Self::of(Outcome::Incomplete(failures))
    }

    /// The copy could not be made whole, for this one fault.
    pub(crate) fn failed(fault: Fault, path: &Path) -> Self {
        let mut failures = Failures::default();
        failures.record(fault, || path.into());
        Self::incomplete(failures)
    }

    pub(crate) fn obstructed(obstacle: Obstacle) -> Self {
        Self::of(Outcome::Obstructed(obstacle))
    }

    pub(crate) fn stopped() -> Self {
        Self::of(Outcome::Stopped)
    }

    pub(crate) fn too_large(source: &Path, needed: u64, free: u64) -> Self {
        let (path, needed, free) = (shorten(source), ByteSize(needed), ByteSize(free));
        Self::of(Outcome::TooLarge { path, needed, free }).invalid_if(true)
    }

    /// A checkpoint's folder holds something that rules the request out.
    pub(crate) fn in_checkpoint(problem: impl ToString) -> Self {
        Self::of(Outcome::Checkpoint(problem.to_string())).invalid_if(true)
    }

    fn of(outcome: Outcome) -> Self {
        Self { outcome, invalid: false, source_missing: false }
    }

    pub(crate) fn invalid_if(self, invalid: bool) -> Self {
        Self { invalid, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_into_other_storage_counts_wherever_it_comes_among_the_failures() {
        let (link, denied, full) = (Cause::OtherStorage, Errno::ACCESS.into(), Errno::NOSPC.into());
        let cases = [
            ("after the named ones", vec![denied, denied, denied, denied, link], true),
            ("pushed out by a full disk", vec![denied, denied, denied, link, full], true),
            ("absent", vec![denied, full], false),
        ];
        for (name, causes, expected) in cases {
            let mut failures = Failures::default();
            for cause in causes {
                failures.record(Action::Read.because(cause), PathBuf::new);
            }
            assert_eq!(Error::incomplete(failures).needs_other_storage(), expected, "{name}");
        }
    }
}
