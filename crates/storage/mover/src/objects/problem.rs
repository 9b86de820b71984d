//! Why a step for one object has failed.

use std::error::Error as _;
use std::fmt;
use std::path::Path;

use http::StatusCode;

use crate::error::Error;
use crate::failure::{Action, Cause, Failure, Fault};

#[derive(Debug)]
pub enum Problem {
    Local(Fault),
    /// The server has answered, and said no.
    Refused(Refusal),
    /// It has not answered, or not in a way that makes sense.
    Unanswered(String),
    /// The copy is ending, for a reason that is on record.
    Halted,
}

/// An error that a server has sent. Its document is dropped, since that can repeat a token.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Refusal {
    pub status: StatusCode,
    pub code: String,
    pub message: String,
    /// Where the bucket is, if that is the trouble.
    pub region: Option<String>,
    pub is_anonymous: bool,
}

impl Refusal {
    /// Whether S3's documentation says to send the request again.
    pub fn may_pass(&self) -> bool {
        let passing =
            ["RequestTimeout", "BadDigest", "XAmzContentSHA256Mismatch", "IncompleteBody"];
        matches!(self.status.as_u16(), 408 | 409 | 429 | 500 | 502..=504)
            || passing.contains(&&*self.code)
    }

    /// Whether every other request would be refused too.
    fn is_general(&self) -> bool {
        let general = [
            "ExpiredToken",
            "InvalidToken",
            "InvalidAccessKeyId",
            "SignatureDoesNotMatch",
            "NoSuchBucket",
        ];
        self.may_pass() || self.status.is_server_error() || general.contains(&&*self.code)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, code, message, .. } = self;
        match code.is_empty() {
            true => write!(formatter, "the object store answers {status}")?,
            false => write!(formatter, "the object store answers {code} ({message})")?,
        }
        match &self.region {
            Some(region) => write!(formatter, ", and has the bucket in the region {region}"),
            None if self.is_anonymous && self.status == StatusCode::FORBIDDEN => {
                write!(formatter, ", and no credentials were found")
            }
            None if status.is_redirection() => write!(formatter, ", which warren does not follow"),
            None => Ok(()),
        }
    }
}

impl Problem {
    pub fn has_status(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.status == wanted)
    }

    /// Whether the object is no longer the one that the request was for.
    pub fn is_outdated(&self) -> bool {
        self.has_status(StatusCode::PRECONDITION_FAILED)
            || matches!(self, Self::Refused(it) if it.status == StatusCode::NOT_FOUND && !it.is_general())
    }

    pub fn is_caused_by(&self, cause: Cause) -> bool {
        matches!(self, Self::Local(fault) if fault.cause == cause)
    }

    /// Whether there is no point in going on with other objects.
    pub fn is_general(&self) -> bool {
        match self {
            Self::Local(fault) => fault.cause.is_lack_of_space(),
            Self::Refused(refusal) => refusal.is_general(),
            Self::Unanswered(_) | Self::Halted => true,
        }
    }

    /// `action` is what the store was asked to do at `path`.
    pub fn at(&self, action: Action, path: &Path) -> Failure {
        let (fault, told) = match self {
            Self::Local(fault) => (*fault, None),
            Self::Refused(refusal) => (action.because(Cause::Store), Some(refusal.to_string())),
            Self::Unanswered(text) => (action.because(Cause::Store), Some(text.clone())),
            Self::Halted => (action.because(rustix::io::Errno::CANCELED), None),
        };
        let mut failure = fault.at(path);
        failure.told = told;
        failure
    }

    /// The error of a copy that this has kept from beginning.
    pub fn refusing(&self, action: Action, path: &Path) -> Error {
        let is_users = match self {
            Self::Halted => return Error::stopped(),
            Self::Refused(refusal) => !refusal.may_pass(),
            other => matches!(other, Self::Local(_)),
        };
        Error::not_started(self.at(action, path)).invalid_if(is_users)
    }

    pub fn of(error: &(dyn std::error::Error + 'static)) -> Self {
        let mut chain = std::iter::successors(Some(error), |&error| error.source());
        let innermost = chain.clone().last().map(ToString::to_string).unwrap_or_default();
        let unanswered = || {
            Self::Unanswered(format!("the object store cannot be reached ({})", brief(&innermost)))
        };
        chain.find_map(|it| it.downcast_ref().cloned()).map_or_else(unanswered, Self::Refused)
    }
}

/// A server's words, fit for one line of a message.
pub fn brief(text: &str) -> String {
    text.trim_end_matches('.').chars().filter(|it| !it.is_control()).take(160).collect()
}

impl From<Fault> for Problem {
    fn from(fault: Fault) -> Self {
        Self::Local(fault)
    }
}

impl From<object_store::Error> for Problem {
    fn from(error: object_store::Error) -> Self {
        Self::of(error.source().unwrap_or(&error))
    }
}
