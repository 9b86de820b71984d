//! Advice on a job that has ended, for which nothing is tried again.

use warren_api::dws::Cause;
use warren_api::site::Outcome;

use super::{Advisor, MEND_CONTAINER, Step, run, say};
use crate::object::Details;
use crate::text::quoted;

impl Advisor<'_> {
    pub fn ended_job(&self) -> Vec<Step> {
        let Details::Record(record) = &self.root_cause.details else { return vec![say(SUBMIT)] };
        let cause = record.interruption.as_ref().and_then(|it| it.cause);
        vec![match (record.outcome, cause) {
            // Kept storage that is still there has advice of its own.
            (Outcome::ResultsKept, _) if self.blocker.id == self.root_cause.id => {
                say("If the results are still wanted, look where they were saved.")
            }
            (Outcome::ResultsKept, _) => say(format!(
                "The results are safe on the persistent storage {}. Save them with another job that uses it.",
                quoted(&self.blocker.id.name)
            )),
            (Outcome::CommandFailed, _) => {
                say("Read the job's own output. Its storage and staging went well.")
            }
            (
                _,
                Some(
                    Cause::OverQuota | Cause::AwaitingQuota | Cause::NoSpace | Cause::AwaitingSpace,
                ),
            ) => run(
                "Ask for less or free storage, and submit the job again. This shows the limits, and what is held.",
                self.warren("usage", ""),
            ),
            (Outcome::Cancelled, _) => say("Submit the job again if it is still wanted."),
            (_, Some(Cause::CopyFailed | Cause::SourceMissing)) => say(
                "Check the copy's two paths, and that the job's user may read the one and write the other. Then submit the job again.",
            ),
            (_, Some(Cause::ContainersFailed)) => say(MEND_CONTAINER),
            _ => say(SUBMIT),
        }]
    }
}

const SUBMIT: &str = "Mend what the cause names, and submit the job again.";
