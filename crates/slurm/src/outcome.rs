//! How a run of a job has ended, as far as Slurm lets that be known.

use warren_client::Failure;

use crate::controller;
use crate::history::Run;

/// squeue shows these in place of the state in which the job has ended.
const TRANSITIONAL: [&str; 2] = ["COMPLETING", "STAGE_OUT"];

/// What Slurm says of a job whose run has ended.
#[derive(Debug, Default)]
pub struct Outcome {
    state: String,
    restarts: u32,
    /// Whether the job shows signs of having failed or been stopped. They count if its state stays hidden.
    is_suspect: bool,
    /// The script's status as `wait` gives it, if it ended with no sign that Slurm had stopped it.
    wait_status: Option<u32>,
}

impl Outcome {
    /// The outcome, unless Slurm has forgotten the job or does not answer.
    pub async fn of(job: u32) -> Option<Self> {
        let names = ["State", "RestartCnt", "exit_code", "PreemptTime", "Reason"];
        let [mut state, restarts, status, preempted, reason] =
            controller::fields(job, names).await.ok()??;
        if TRANSITIONAL.contains(&&*state) {
            state = controller::hidden_state(job).await.unwrap_or(state);
        }
        let was_stopped =
            preempted.parse::<u64>().is_ok() || ["TimeLimit", "NodeDown"].contains(&&*reason);
        let is_suspect = !["0", "0:0"].contains(&&*status) || was_stopped;
        let wait_status = wait_status(&status).filter(|_| !was_stopped);
        Some(Self { state, restarts: restarts.parse().ok()?, is_suspect, wait_status })
    }

    /// How `run` has failed, unless it has succeeded. When Slurm stops a job it signals the steps
    /// too, so the script's own status says nothing of them.
    pub fn failure(&self, run: Option<&Run>) -> Option<Failure> {
        let exited = self.wait_status.filter(|it| self.state == "FAILED" && it % 256 == 0);
        let failure = exited.and_then(|it| Failure::of_status(u8::try_from(it >> 8).ok()?));
        (!self.is_success(run)).then(|| failure.unwrap_or(Failure::Killed))
    }

    /// Whether `run` ended as COMPLETED. Of a run that 4d24e0d set up, nothing is recorded.
    pub fn is_success(&self, run: Option<&Run>) -> bool {
        let is_requeued = run.is_some_and(|run| run.restarts != self.restarts);
        !is_requeued
            && (self.state == "COMPLETED"
                || (TRANSITIONAL.contains(&&*self.state) && !self.is_suspect))
    }

    /// Whether Slurm's hurry with a job that has run can only have come from `scancel --hurry`. It
    /// also hurries any cancel of a job that is waiting again, whose earlier run may still be staging
    /// out, and a job that it believes after a crash never to have started.
    pub fn is_hurry_meant(&self, run: Option<&Run>) -> bool {
        self.restarts == run.map_or(0, |run| run.restarts) && self.state != "PENDING"
    }
}

/// squeue prints the number that `wait` gave, or the status and the signal.
fn wait_status(text: &str) -> Option<u32> {
    match text.split_once(':') {
        Some((status, signal)) => {
            Some(u32::from(status.parse::<u8>().ok()?) << 8 | u32::from(signal.parse::<u8>().ok()?))
        }
        None => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_failed_by_itself_counts_as_not_killed() {
        use Failure::{Exited, Killed};
        let cases = [
            ("COMPLETED", "0:0", None),
            ("FAILED", "3:0", Some(Exited)),
            ("FAILED", "768", Some(Exited)),
            ("FAILED", "1:0", Some(Killed)),
            ("FAILED", "0:9", Some(Killed)),
            ("FAILED", "137:0", Some(Killed)),
            ("TIMEOUT", "1:0", Some(Killed)),
            ("OTHER", "1:0", Some(Killed)),
        ];
        for (state, status, expected) in cases {
            let outcome = Outcome {
                state: state.into(),
                wait_status: wait_status(status),
                ..Outcome::default()
            };
            assert_eq!(outcome.failure(None), expected, "{state} {status}");
        }
    }

    #[test]
    fn doubt_neither_replaces_results_nor_gives_them_up() {
        // The state, the restarts now and when the run was set up, and whether there are bad signs.
        // Then whether it succeeded, and whether a hurry gives its results up.
        let cases = [
            ("hurried while staging out", "COMPLETED", 0, Some(0), false, true, true),
            ("hurried while running", "CANCELLED", 0, Some(0), false, false, true),
            ("its second run hurried", "CANCELLED", 1, Some(1), false, false, true),
            ("requeued, then cancelled", "CANCELLED", 1, Some(0), false, false, false),
            ("hidden, and requeued", "COMPLETING", 1, Some(0), false, false, false),
            ("forgotten in a crash", "PENDING", 0, Some(0), false, false, false),
            ("out of time", "TIMEOUT", 0, Some(0), false, false, true),
            ("hidden, with no bad sign", "STAGE_OUT", 2, Some(2), false, true, true),
            ("hidden, and killed", "COMPLETING", 0, Some(0), true, false, true),
            ("unrecorded, and never requeued", "CANCELLED", 0, None, false, false, true),
            ("unrecorded, and once requeued", "COMPLETED", 1, None, false, true, false),
        ];
        for (name, state, restarts, before, is_suspect, is_success, is_meant) in cases {
            let outcome = Outcome { state: state.into(), restarts, is_suspect, wait_status: None };
            let run = before.map(|restarts| Run { restarts, ..Run::default() });
            let found = (outcome.is_success(run.as_ref()), outcome.is_hurry_meant(run.as_ref()));
            assert_eq!(found, (is_success, is_meant), "{name}");
        }
    }
}
