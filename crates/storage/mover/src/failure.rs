//! What went wrong with single paths, and a bounded record of it.

use std::fmt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

const FAILURES_NAMED: usize = 4;
/// With [`FAILURES_NAMED`], this keeps a whole message under 2 kB.
const PATH_BYTES_SHOWN: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("{}", describe(*.0))]
    System(#[from] Errno),
    #[error("a folder is in the way")]
    FolderInTheWay,
    #[error("a file is in the way")]
    FileInTheWay,
    #[error("a FIFO, socket or device is in the way")]
    SpecialInTheWay,
    #[error("the source and the destination are the same file")]
    SameFile,
    #[error("a folder would be copied into itself")]
    IntoItself,
    #[error("the file kept changing during the copy")]
    Changed,
    #[error("the destination cannot hold extended attributes or access control lists")]
    NoPlaceForAttributes,
    #[error("the path leads outside its file system's root")]
    Outside,
    #[error("a symbolic link on the path leads to no folder")]
    BrokenLink,
    #[error("a symbolic link leads to nothing")]
    DanglingLink,
    #[error(
        "a link in a folder that others can write was made by neither the user nor its target's owner"
    )]
    UntrustedLink,
    #[error(
        "a link leads into other storage of the job's, which needs a copy_out of its own (links=keep saves the bare link)"
    )]
    OtherStorage,
    #[error("only a file or a folder can be staged")]
    NotStageable,
    #[error("a pattern needs 1 to 63 names, none of them `..`, and ranges that run upwards")]
    BadPattern,
    #[error("nothing matches the pattern")]
    NoMatch,
    #[error("something is there that this copy may not replace")]
    NotReplaceable,
    #[error("the copy has another checksum than the original")]
    Damaged,
    #[error(
        "the key has a part that is empty, `.` or `..`, or a control character (exclude it, or rename it)"
    )]
    OddKey,
    #[error("the key is both an object's and the start of others, as with `a` and `a/b`")]
    FileAndFolder,
    #[error("a key has to be UTF-8 with no control character, and at most 1024 bytes long")]
    NotAKey,
    #[error("the object store has refused")]
    Store,
}

impl Cause {
    /// Whether a lookup showed that nothing is there, as opposed to being unable to tell. "Not a
    /// folder" is no such proof: it is also the answer for a file that is named with a final slash.
    pub fn is_absence(self) -> bool {
        matches!(self, Self::System(Errno::NOENT) | Self::NoMatch)
    }

    /// Whether following a symbolic link failed because it leads to nothing.
    pub fn is_broken_link(self) -> bool {
        matches!(
            self,
            Self::System(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG)
        )
    }

    pub fn is_lack_of_space(self) -> bool {
        matches!(self, Self::System(Errno::NOSPC | Errno::DQUOT))
    }
}

fn describe(errno: Errno) -> String {
    match errno {
        Errno::NOSPC => "no space left at the destination".to_owned(),
        Errno::DQUOT => "no space left in the destination's quota".to_owned(),
        _ => {
            let text = errno.to_string().to_lowercase();
            text.split(" (os error").next().unwrap_or(&text).to_owned()
        }
    }
}

/// What the engine was trying to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Read,
    Create,
    Write,
    Link,
    SetAttributes,
    Sync,
    Verify,
    Abort,
}

impl Action {
    pub fn because(self, cause: impl Into<Cause>) -> Fault {
        Fault { action: self, cause: cause.into() }
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Create => "create",
            Self::Write => "write",
            Self::Link => "make the hard link",
            Self::SetAttributes => "set the attributes of",
            Self::Sync => "sync",
            Self::Verify => "verify",
            Self::Abort => "remove the parts of an upload to",
        }
    }
}

/// A failed action, before its path is known. Paths are costly to build in a deep tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub action: Action,
    pub cause: Cause,
}

impl Fault {
    pub fn at(self, path: &Path) -> Failure {
        Failure { fault: self, path: shorten(path), told: None }
    }
}

pub trait During<T> {
    /// Says which action an error interrupted.
    fn during(self, action: Action) -> Result<T, Fault>;
}

impl<T, E: Into<Cause>> During<T> for Result<T, E> {
    fn during(self, action: Action) -> Result<T, Fault> {
        self.map_err(|cause| action.because(cause))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}: cannot {} {path}", .told.clone().unwrap_or(.fault.cause.to_string()), .fault.action.verb())]
pub struct Failure {
    pub fault: Fault,
    path: String,
    /// The cause, if it is in an object store's words.
    pub told: Option<String>,
}

/// Quotes a path so that no name can break a log line, and cuts the middle out of a long one.
pub fn shorten(path: &Path) -> String {
    let quoted = format!("{path:?}");
    if quoted.len() <= PATH_BYTES_SHOWN {
        return quoted;
    }
    let head = quoted.floor_char_boundary(PATH_BYTES_SHOWN / 2);
    let tail = quoted.ceil_char_boundary(quoted.len() - PATH_BYTES_SHOWN / 2);
    format!("{}...{}", &quoted[..head], &quoted[tail..])
}

/// The first few failures of a copy, and a count of the rest.
#[derive(Debug, Default)]
pub struct Failures {
    named: Vec<Failure>,
    count: usize,
    /// Whether any failure, named or not, was a link into the job's other storage. That storage may
    /// hold results, and is kept only if the caller hears of the link.
    pub needs_other_storage: bool,
}

impl Failures {
    pub fn record(&mut self, fault: Fault, path: impl FnOnce() -> PathBuf) {
        self.record_as(fault, || fault.at(&path()));
    }

    /// Like [`Self::record`], where `failure` spells `fault` out.
    pub fn record_as(&mut self, fault: Fault, failure: impl FnOnce() -> Failure) {
        self.count += 1;
        self.needs_other_storage |= fault.cause == Cause::OtherStorage;
        // A full destination explains most of what else goes wrong, so it leads the message.
        let leads = fault.cause.is_lack_of_space()
            && !self.named.first().is_some_and(|first| first.fault.cause.is_lack_of_space());
        if leads {
            self.named.insert(0, failure());
            self.named.truncate(FAILURES_NAMED);
        } else if self.named.len() < FAILURES_NAMED {
            self.named.push(failure());
        }
    }

    pub fn names(&self, cause: Cause) -> bool {
        self.named.iter().any(|failure| failure.fault.cause == cause)
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named: Vec<_> = self.named.iter().map(Failure::to_string).collect();
        f.write_str(&named.join("; "))?;
        match self.count - named.len() {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_lack_of_space_leads_a_message_that_stays_bounded() {
        let mut failures = Failures::default();
        for _ in 0..1000 {
            let path = || "é\n/".repeat(5000).into();
            failures.record(Action::SetAttributes.because(Cause::NotStageable), path);
        }
        failures.record(Action::Write.because(Errno::DQUOT), || "/full".into());

        let message = failures.to_string();
        let lead = r#"no space left in the destination's quota: cannot write "/full"; "#;
        assert!(message.starts_with(lead), "{message}");
        assert!(message.ends_with("; and 997 more"), "{message}");
        assert!(message.len() < 1900 && !message.contains('\n'), "{message}");
    }
}
