//! How a copy ends, and what its status then says.

use serde::{Deserialize, Serialize};
use warren_api::dws::{Cause, ErrorType, Reason, ResourceError, Severity};
use warren_api::nnf::{MovementResult, MovementState, NnfDataMovementStatus};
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
    /// There was nothing to copy, and this says all that there is to say.
    Done(String),
    Cancelled,
    Failed(Failure, String),
    /// It could not begin, for a reason that has been classified already.
    Refused(ResourceError),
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
    /// The same, because the destination or its quota is full.
    NoRoom,
}

impl Ending {
    pub fn record(self, status: &mut NnfDataMovementStatus) {
        let now = time::now();
        status.start_time.get_or_insert_with(|| now.clone());
        (status.state, status.end_time) = (Some(MovementState::Finished), Some(now));
        (status.error, status.waiting_for, status.reason) = (None, String::new(), None);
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
            Self::Done(message) => (Some(MovementResult::Success), message),
            Self::Cancelled => (Some(MovementResult::Cancelled), String::new()),
            Self::Refused(error) => {
                let is_users = error.error_type == ErrorType::User;
                let whose = if is_users { ErrorType::User } else { ErrorType::Internal };
                let fatal = ResourceError::new(whose, Severity::Fatal, &error.user_message);
                status.error = Some(fatal.with_reason(error.reason));
                (Some(MovementResult::Invalid), error.user_message)
            }
            Self::Failed(failure, message) => {
                let (result, whose) = match failure {
                    Failure::SourceMissing | Failure::BadRequest => {
                        (MovementResult::Invalid, ErrorType::User)
                    }
                    Failure::Unprepared => (MovementResult::Invalid, ErrorType::Internal),
                    Failure::Incomplete => (MovementResult::Failed, ErrorType::Internal),
                    Failure::NoRoom => (MovementResult::Failed, ErrorType::User),
                };
                status.source_missing = failure == Failure::SourceMissing;
                let cause =
                    if status.source_missing { Cause::SourceMissing } else { Cause::CopyFailed };
                let error = ResourceError::new(whose, Severity::Fatal, &message);
                status.error = Some(error.with_reason(Reason::from(cause)));
                (Some(result), message)
            }
        };
    }
}
