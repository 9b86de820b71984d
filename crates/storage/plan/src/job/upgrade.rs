//! Bringing a job that an earlier release began into the form that this one keeps.

use std::sync::Arc;

use warren_api::dws::{
    Cause, Computes, DirectiveBreakdown, ErrorType, JobState, ResourceError, Severity,
};
use warren_api::nnf::{NnfAccess, NnfDataMovementProfile, NnfStorage};
use warren_directive::record::Record;
use warren_directive::submission::Submission;
use warren_host::versioned;
use warren_meta::Meta;

use super::context::Job;
use crate::outcome::Step;

/// On a Workflow. Each is now a field of [`JobState`].
const VERDICT: &str = "warren.internal/verdict";
const DESTROYS: &str = "warren.internal/destroys";
const REFUSED: &str = "warren.internal/refused";
/// The same, on its Computes.
const MOVING: &str = "warren.internal/moving";

/// Succeeds once there is nothing left to change.
pub fn migrate(job: Job<'_>) -> Step {
    let workflow = &**job.workflow;
    // A job with no record of its submission is from before objects were created protected.
    if workflow.annotation(Submission::ANNOTATION).is_none() && job.needs_protection() {
        job.protect::<NnfStorage>(workflow)?;
        job.protect::<DirectiveBreakdown>(workflow)?;
        job.protect::<NnfAccess>(workflow)?;
        job.protect::<NnfDataMovementProfile>(workflow)?;
    }
    if workflow.status.as_ref().is_none_or(|status| status.warren.is_some()) {
        return Ok(());
    }

    let verdict = workflow.annotation(VERDICT).map(|text| versioned::decode(text.as_bytes(), 1));
    let verdict = verdict.transpose().map_err(|error| {
        let message = format!("the annotation {VERDICT} cannot be read: {error}");
        ResourceError::new(ErrorType::Internal, Severity::Major, message)
    })?;
    let computes = job.get::<Computes>(&workflow.key());
    let state = JobState::default()
        .with_verdict(verdict)
        .with_destroys(workflow.annotation(DESTROYS).map(String::from))
        .with_refused(workflow.annotation(REFUSED).map(|_| Cause::StorageInUse))
        .with_relocating(computes.is_some_and(|it| it.annotation(MOVING).is_some()));
    if state == JobState::default() { Ok(()) } else { job.record(|stored| *stored = state) }
}

/// Succeeds once the job's Computes no longer says that its storage is being moved.
pub fn forget_relocation(job: Job<'_>, computes: &Arc<Computes>) -> Step {
    job.update(computes, |it| it.remove_annotation(MOVING))
}
