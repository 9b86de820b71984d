//! How a copy ends, and what its status then says.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_api::dws::{ErrorType, ResourceError, Severity};
use warren_api::nnf::{
    Arrivals, MovementResult, MovementState, NnfDataMovement, NnfDataMovementStatus,
};
use warren_kit::time;

#[derive(Debug, Serialize, Deserialize)]
pub enum Ending {
    Copied {
        to: String,
        message: String,
    },
    /// Nothing had to be copied, for this reason.
    Skipped(String),
    /// The source does not exist, and need not.
    NoSource(String),
    Cancelled,
    Failed(Failure, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Failure {
    SourceMissing,
    /// Refused for any other reason that lies in what the user asked for.
    BadRequest,
    /// Refused for a reason that is not the user's doing.
    Unprepared,
    /// Begun, but not everything was copied.
    Incomplete,
}

impl Ending {
    pub fn record(self, status: &mut NnfDataMovementStatus) {
        let now = time::now();
        status.start_time.get_or_insert_with(|| now.clone());
        (status.state, status.end_time) = (Some(MovementState::Finished), Some(now));
        status.error = None;
        (status.status, status.message) = match self {
            Self::Copied { to, message } => {
                status.copied_to = to;
                (Some(MovementResult::Success), message)
            }
            Self::Skipped(reason) => {
                (Some(MovementResult::Success), format!("nothing was copied: {reason}"))
            }
            Self::NoSource(message) => {
                status.source_missing = true;
                (Some(MovementResult::Success), message)
            }
            Self::Cancelled => (Some(MovementResult::Cancelled), String::new()),
            Self::Failed(failure, message) => {
                let (result, whose) = match failure {
                    Failure::SourceMissing | Failure::BadRequest => {
                        (MovementResult::Invalid, ErrorType::User)
                    }
                    Failure::Unprepared => (MovementResult::Invalid, ErrorType::Internal),
                    Failure::Incomplete => (MovementResult::Failed, ErrorType::Internal),
                };
                status.error = Some(ResourceError::new(whose, Severity::Fatal, &message));
                status.source_missing = failure == Failure::SourceMissing;
                (Some(result), message)
            }
        };
    }
}

/// Whatever arrived while `copies` ran. At their destination that is their own work.
pub fn span_of(copies: &[Arc<NnfDataMovement>]) -> Option<Arrivals> {
    let statuses = || copies.iter().filter_map(|copy| copy.status.as_ref());
    let from =
        statuses().filter_map(|status| status.start_time.clone()).min_by_key(|time| time.0)?;
    let until = statuses().filter_map(|status| status.end_time.clone()).max_by_key(|time| time.0);
    Some(Arrivals::default().with_until(until.unwrap_or_else(|| from.clone())).with_from(from))
}
