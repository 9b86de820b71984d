//! Putting an outcome into an object's status, when that is worth a write.

use std::sync::Arc;
use std::time::Duration;

use warren_api::dws::labels::OWNER_UID;
use warren_kit::{Cache, Meta, Object, Pass};
use warren_plan::outcome::{Readiness, Stall, Step};

/// Most waits are over sooner than this, and then cost no write at all.
const PROGRESS_DELAY: Duration = Duration::from_secs(2);

/// Has `describe` put `outcome` into the object's status: at once if it is success or failure,
/// and after a while if it is only progress.
pub async fn publish<K: Object>(
    cache: &Cache<K>,
    pass: &Pass,
    object: &Arc<K>,
    outcome: Step,
    describe: impl FnOnce(&mut K, Readiness),
) -> warren_kit::Result<()> {
    let mut readiness = Readiness::new(outcome.is_ok(), None);
    let mut is_progress = false;
    match outcome {
        Ok(()) => {}
        Err(Stall::Api(stale @ warren_kit::Error::Stale { .. })) => return Err(stale),
        Err(Stall::Waiting(wait)) => {
            (readiness.waiting_for, readiness.reason) = (wait.to_string(), Some(wait.reason()));
            is_progress = true;
        }
        Err(failure) => {
            readiness.error = failure.error();
            pass.retry();
        }
    }
    let complaint = readiness.error.as_ref().map(|error| error.debug_message.clone());
    // What belongs to something else is reported on that, which is what its user looks at.
    let is_event =
        complaint.is_some() && object.label(OWNER_UID).is_none() && pass.is_new("failing");
    let mut wanted = (**object).clone();
    describe(&mut wanted, readiness);
    if wanted == **object || (is_progress && !progress_is_due(pass)) {
        return Ok(());
    }
    if let Some(complaint) = complaint {
        tracing::warn!("{} {}: {complaint}", K::KIND, object.key());
        if is_event {
            cache.warn(object, "Error", &complaint).await;
        }
    }
    cache.update_status(pass, object, |object| *object = wanted).await.map(drop)
}

/// Whether news that is only progress has gone unwritten for long enough to be written now.
pub fn progress_is_due(pass: &Pass) -> bool {
    let is_due = pass.has_lasted("progress", PROGRESS_DELAY);
    if is_due {
        pass.reset_clock("progress");
    }
    is_due
}
