//! When a copy counts as having saved what it was given.

use warren_api::nnf::{MovementResult, NnfDataMovement};

/// Whether the copy has left nothing behind that it should have taken.
pub fn is_safe(movement: &NnfDataMovement) -> bool {
    let status = movement.status.as_ref();
    status.is_some_and(|status| {
        status.status == Some(MovementResult::Success) || status.source_missing
    })
}
