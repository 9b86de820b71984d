//! When the storage that a Job's pods share is staged out, and which pods wait for that.
//!
//! A Job is Complete as soon as enough of its pods have succeeded, so the last of them must not end
//! before the shared results are safe. The others end at once, or they would keep their nodes, and
//! keep the Job from starting more.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use warren_api::dws::Workflow;
use warren_api::dws::WorkflowState::PreRun;
use warren_meta::Meta;
use warren_plan::containers::progress::true_condition;
use warren_plan::ending::Failure;
use warren_plan::names::FAILED_ANNOTATION;

use crate::driving::{Need, has_failed};
use crate::life::is_unanswered;
use crate::outcome::Outcome;
use crate::work::{Work, is_terminal};

/// A Job takes this off a pod once its own status has the pod's end on record.
const UNCOUNTED: &str = "batch.kubernetes.io/job-tracking";

/// One pod of the Job.
#[derive(Clone, Debug, PartialEq)]
pub enum Member {
    /// It has yet to run or to save its own results, on this node if that is chosen.
    Working {
        node: Option<String>,
        is_bound: bool,
    },
    /// It has succeeded, with this outcome of its own, and ends when it is told to.
    Waiting(Outcome),
    /// It is ending, and the Job has not counted it yet.
    Leaving,
    Counted,
}

impl Member {
    pub fn of(pod: &Pod, node: Option<&str>, own: Option<&Workflow>) -> Self {
        let is_bound = crate::work::node_of(pod).is_some();
        let working = Self::Working { node: node.map(String::from), is_bound };
        match Work::of(Some(pod)) {
            _ if is_terminal(pod) && !pod.has_finalizer(UNCOUNTED) => Self::Counted,
            _ if is_terminal(pod) || pod.is_deleting() => Self::Leaving,
            Work::Unfinished => working,
            Work::Ended(None) if is_unanswered(pod) => match own.map(Outcome::of) {
                Some(None) => working,
                Some(Some(outcome)) if !outcome.is_failure => Self::Waiting(outcome),
                _ => Self::Leaving,
            },
            Work::Ended(_) => Self::Leaving,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Plan {
    pub need: Need,
    pub waiters: Waiters,
}

/// What becomes of the members that are waiting.
#[derive(Debug, PartialEq)]
pub enum Waiters {
    Hold,
    /// They end with their own outcomes, and with this one if there is one.
    Release(Option<Outcome>),
}

pub struct Observed<'a> {
    pub workflow: &'a Workflow,
    pub has_results: bool,
    pub computes: &'a [String],
    /// If a member is waiting, this has to have been read after the members were.
    pub job: Option<&'a Job>,
    pub members: &'a [Member],
}

impl Observed<'_> {
    pub fn plan(&self) -> Plan {
        let (working, waiting) =
            (self.count(|it| matches!(it, Member::Working { .. })), self.waiting());
        let is_over = self.job.is_none_or(|job| {
            job.is_deleting()
                || ["Complete", "SuccessCriteriaMet", "Failed", "FailureTarget"]
                    .iter()
                    .any(|it| holds(job, it))
        });
        if self.workflow.spec.desired_state > PreRun {
            // One that has seen all the work done stays, so that no later pod begins that again. So
            // does one that was not saved, or the Job could be Complete without its early results.
            let outcome = Outcome::of(self.workflow);
            let is_whole = self.workflow.annotation(FAILED_ANNOTATION).is_none();
            let stays = is_whole || outcome.as_ref().is_some_and(|it| it.is_failure);
            let need = Need::End { failure: None, is_awaited: waiting > 0 || stays && !is_over };
            let waiters = outcome.map_or(Waiters::Hold, |it| Waiters::Release(Some(it)));
            return Plan { need, waiters };
        }

        let spec = self.job.and_then(|job| job.spec.as_ref());
        let is_suspended = spec.is_some_and(|it| it.suspend == Some(true));
        let (leaving, done) = (self.count(|it| *it == Member::Leaving), self.succeeded() + waiting);
        // With no number of completions, the Job is complete once one pod has succeeded and none is left.
        let completions = spec.and_then(|it| usize::try_from(it.completions?).ok());
        let is_done = working + leaving == 0 && waiting > 0 && done >= completions.unwrap_or(1);
        let has_more = completions.is_some_and(|all| working > 0 || done + leaving < all);
        let waiters =
            if has_more || !self.has_results { Waiters::Release(None) } else { Waiters::Hold };

        let end = |failure| Need::End { failure, is_awaited: true };
        let need = if is_done && self.has_results {
            end(None)
        } else if working == 0 && (is_over || is_suspended || has_failed(self.workflow)) {
            let is_complete = self
                .job
                .is_some_and(|job| holds(job, "Complete") || holds(job, "SuccessCriteriaMet"));
            end((!is_complete).then_some(Failure::Killed))
        } else {
            self.mounts()
        };
        Plan { need, waiters }
    }

    /// A node stays on the list, since the next pod may be there again.
    fn mounts(&self) -> Need {
        let mut nodes = self.computes.to_vec();
        for member in self.members {
            if let Member::Working { node: Some(node), is_bound } = member
                && (*is_bound || nodes.is_empty())
                && !nodes.contains(node)
            {
                nodes.push(node.clone());
            }
        }
        if nodes.is_empty() { Need::Nothing } else { Need::Mounts(nodes) }
    }

    fn count(&self, is_counted: impl Fn(&Member) -> bool) -> usize {
        self.members.iter().filter(|it| is_counted(it)).count()
    }

    fn waiting(&self) -> usize {
        self.count(|it| matches!(it, Member::Waiting(_)))
    }

    fn succeeded(&self) -> usize {
        let Some(status) = self.job.and_then(|job| job.status.as_ref()) else { return 0 };
        let uncounted =
            status.uncounted_terminated_pods.iter().flat_map(|it| &it.succeeded).flatten();
        usize::try_from(status.succeeded.unwrap_or(0)).unwrap_or(0) + uncounted.count()
    }
}

fn holds(job: &Job, condition: &str) -> bool {
    true_condition(job, condition).is_some()
}
