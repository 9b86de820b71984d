//! The scheduler's side of one job, and in [`nodes`] an administrator's side of a node.
//!
//! Start at [`Job`], which takes a Workflow through its states. `ending.rs` has the one way in which
//! every scheduler ends a job. The operator is reached only through objects: the API that any
//! scheduler has, and a few annotations of warren's own.

mod copies;
mod credentials;
pub mod datasets;
mod deadlines;
mod ending;
mod error;
mod job;
pub mod kept;
pub mod lease;
pub mod nodes;
mod persistent;
mod space;

pub use warren_plan::ending::{Failure, has_staged_out, troubles_after_run};

pub use self::deadlines::OPERATOR_DEADLINE;
pub use self::ending::{RunResult, may_have_run};
pub use self::error::Error;
pub use self::job::{Job, Progress, is_independent_of_computes};
pub use self::persistent::{Share, retain_reachable, shares};
pub use self::space::retain_best_placed;
