//! How an attempt at an object ends: it succeeds, waits for something, or fails.

use warren_api::dws::{Cause, ErrorType, Reason, ResourceError, Severity};
use warren_meta::{Meta, Object};

use crate::wait::{Wait, blocked, blocker, blocker_of_kind};

pub type Step<T = ()> = Result<T, Stall>;

/// Why an attempt stopped short.
#[derive(Clone, Debug)]
pub enum Stall {
    Waiting(Box<Wait>),
    Failed(Box<ResourceError>),
    /// A request to the API server failed.
    Api(warren_meta::Error),
    /// The plan has asked for an action, and is made again once that is over. This never gets
    /// past [`crate::planner::next`].
    Acting,
}

/// An error that knows how it is to be reported.
pub trait Fault: std::error::Error {
    /// Whose mistake it is, and how likely it is to pass.
    fn class(&self) -> (ErrorType, Severity);

    fn reason(&self) -> Reason;

    fn report(&self) -> ResourceError {
        let (error_type, severity) = self.class();
        ResourceError::new(error_type, severity, self.to_string()).with_reason(self.reason())
    }
}

impl Fault for warren_directive::request::Error {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::User, Severity::Fatal)
    }

    fn reason(&self) -> Reason {
        Cause::InvalidDirective.into()
    }
}

impl<F: Fault> From<F> for Stall {
    fn from(fault: F) -> Self {
        fault.report().into()
    }
}

impl From<ResourceError> for Stall {
    fn from(error: ResourceError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Wait> for Stall {
    fn from(wait: Wait) -> Self {
        Self::Waiting(wait.into())
    }
}

impl From<warren_meta::Error> for Stall {
    fn from(error: warren_meta::Error) -> Self {
        Self::Api(error)
    }
}

impl Stall {
    /// The error to report. A wait is none, and neither is a write that rested on a late view.
    pub fn error(&self) -> Option<ResourceError> {
        use warren_meta::Error::{NotOurs, Refused, Stale};
        // A scheduler ends a job over a lasting problem, which a busy API server is not.
        let (error, severity, reason) = match self {
            Self::Waiting(_) | Self::Acting | Self::Api(Stale { .. }) => return None,
            Self::Failed(error) => return Some((**error).clone()),
            Self::Api(error @ NotOurs { kind, key }) => {
                (error, Severity::Major, blocked(Cause::NameTaken, blocker_of_kind(kind, key)))
            }
            Self::Api(error @ Refused { .. }) => (error, Severity::Major, Cause::ApiError.into()),
            Self::Api(error) => (error, Severity::Minor, Cause::ApiError.into()),
        };
        let error = ResourceError::new(ErrorType::Internal, severity, error.to_string());
        Some(error.with_reason(reason))
    }

    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Waiting(wait) => Some(wait.reason()),
            _ => self.error()?.reason,
        }
    }

    /// What to tell a job's author.
    pub fn message(&self) -> Option<String> {
        match self {
            Self::Waiting(wait) => Some(format!("waiting for {wait}")),
            _ => Some(self.error()?.driver_message()),
        }
    }
}

/// What the status of an object says of the last attempt at it.
#[derive(Clone, Debug, Default)]
pub struct Readiness {
    pub ready: bool,
    pub error: Option<ResourceError>,
    pub waiting_for: String,
    /// Goes with `waiting_for`. An error carries its own.
    pub reason: Option<Reason>,
}

impl Readiness {
    /// For a kind whose status does not say what it waits for.
    pub fn new(ready: bool, error: Option<ResourceError>) -> Self {
        Self { ready, error, ..Self::default() }
    }

    /// Succeeds once `child`, which another controller reconciles, is ready. Until then it passes
    /// on the child's error, or what the child is waiting for.
    pub fn await_ready<K: Object>(self, child: &K) -> Step {
        let child = blocker::<K>(&child.key());
        Err(match self.error {
            Some(error) => error.within(&child.to_string()).into(),
            None if self.ready => return Ok(()),
            None if self.waiting_for.is_empty() => Wait::Object(child).into(),
            None => {
                let reason = self.reason.unwrap_or(blocked(Cause::AwaitingObject, child));
                Wait::Inherited { text: self.waiting_for, reason }.into()
            }
        })
    }

    /// [`Self::await_ready`] for a job, whose user knows `task` and not the child.
    pub fn await_task<K: Object>(self, child: &K, task: &'static str) -> Step {
        self.await_ready(child).map_err(|stall| match stall {
            Stall::Waiting(ref wait) if let Wait::Object(child) = &**wait => {
                Wait::Task(task, Some(child.clone())).into()
            }
            other => other,
        })
    }

    /// Passes on what holds up a `child` that is being deleted. It never succeeds.
    pub fn await_gone(self, child: &impl Object, task: &'static str) -> Step {
        let error = of_removal(self.error.as_ref()).cloned();
        Self { ready: false, error, ..self }.await_task(child, task)
    }
}

/// Drops a fatal error. No removal fails for good, so such an error is left over from making the
/// object, and a scheduler that saw it again would give up on Teardown too.
pub fn of_removal(error: Option<&ResourceError>) -> Option<&ResourceError> {
    error.filter(|error| error.severity != Severity::Fatal)
}
