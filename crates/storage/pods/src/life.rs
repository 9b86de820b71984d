//! What a pod with directives needs next, apart from the states of its Workflow.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use warren_api::dws::WorkflowState::{PreRun, Setup};
use warren_api::dws::{Cause, Workflow, WorkflowSpec};
use warren_directive::Directives;
use warren_directive::record::Record;
use warren_directive::submission::{JOB_ID, Submission};
use warren_meta::{Key, Meta};
use warren_plan::ending::{has_users_error, quoted_directive};
use warren_plan::kept::KUBERNETES;
use warren_plan::names::{FAILED_ANNOTATION, UNGRANTED_LABEL, short_digest};

use crate::delivery::{Delivery, OPEN_ANNOTATION, Stage, items_of};
use crate::driving::{Need, has_failed};
use crate::grant::{Identity, Site};
use crate::names::{JOB_LABEL, LINEAGE_LABEL, SELECTED_NODE};
use crate::outcome::Outcome;
use crate::request::Part;
use crate::work::{self, Work, awaits_outcome, is_terminal};

const REMOVED: &str =
    "The pod's Workflow has been deleted. If it had results, `warren kept` lists them.";

/// A pod, and what has been made for it.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub pod: &'a Pod,
    /// A ResourceQuota may refuse it, and the pod gets no space without it.
    pub claim: Option<&'a PersistentVolumeClaim>,
    pub volume: Option<&'a PersistentVolume>,
    pub own: Option<Followed<'a>>,
    /// The Workflow that its Job's pods share.
    pub shared: Option<Followed<'a>>,
}

#[derive(Clone, Copy)]
pub struct Followed<'a> {
    pub workflow: &'a Workflow,
    pub computes: &'a [String],
    /// Whether it has been given its space, whether or not the storage is made yet.
    pub has_space: bool,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    SubmitOwn,
    SubmitShared,
    /// Make the pod's volume on this node, so that the scheduler binds the pod.
    Provision(String),
    /// Have the scheduler choose again, for this reason.
    Reschedule(String),
    Deliver(Stage),
    /// End a pod that has not started.
    Conclude(Conclusion),
    Report(Outcome),
}

#[derive(Debug, PartialEq)]
pub enum Conclusion {
    /// If it `is_final`, another pod would fail too.
    Failed { message: String, is_final: bool },
    /// It replaces a pod that was stopped after all of the Job's work was done and saved.
    Needless,
}

impl Observed<'_> {
    fn is_sharing(&self) -> bool {
        self.pod.label(JOB_LABEL).is_some()
    }

    pub fn stage(&self) -> Option<Stage> {
        Some(Delivery::on(self.volume?).ok()??.stage)
    }

    /// The node that the pod has, or that the scheduler means to give it.
    pub fn node(&self) -> Option<&str> {
        work::node_of(self.pod).or(self.claim?.annotation(SELECTED_NODE))
    }

    /// What the pod needs of its own Workflow.
    pub fn need(&self) -> Need {
        if let Work::Ended(failure) = Work::of(Some(self.pod)) {
            return Need::End { failure, is_awaited: is_unanswered(self.pod) };
        }
        // The shared storage gets its space first, or the pods that wait for it could take all there is.
        let is_due = self.own.is_some_and(|it| !it.computes.is_empty())
            || self.claim.is_some()
                && (!self.is_sharing() || self.shared.is_some_and(|it| it.has_space));
        match self.node().filter(|_| is_due).map(|node| vec![node.to_owned()]) {
            None => Need::Nothing,
            Some(nodes) if work::node_of(self.pod).is_some() => Need::Mounts(nodes),
            Some(nodes) => Need::Input(nodes),
        }
    }

    pub fn next(&self) -> Option<Step> {
        match (self.stage(), Work::of(Some(self.pod))) {
            // A node that is waiting to mount the volume holds up the pod's removal.
            (Some(Stage::Preparing), work)
                if work != Work::Unfinished || self.pod.is_deleting() =>
            {
                Some(Step::Deliver(Stage::Failed))
            }
            _ if is_terminal(self.pod) || self.pod.is_deleting() => None,
            // A status that the kubelet had on its way can undo a conclusion.
            (None | Some(Stage::Preparing | Stage::Failed), _)
                if let Ok(Some(outcome)) = Outcome::on(self.pod) =>
            {
                match outcome.is_failure {
                    true => fail(&outcome.message, false),
                    false => Some(Step::Conclude(Conclusion::Needless)),
                }
            }
            (None | Some(Stage::Preparing), _) => self.prepare(),
            (Some(Stage::Ready(_)), Work::Ended(_)) if awaits_outcome(self.pod) => {
                Some(Step::Deliver(Stage::Over))
            }
            (_, Work::Ended(failure)) if is_unanswered(self.pod) => {
                let removed = || Some(Outcome::failure(REMOVED));
                let own = self.own.map_or_else(removed, |it| Outcome::of(it.workflow))?;
                match self.shared {
                    _ if failure.is_some() => Some(Outcome { is_failure: false, ..own }),
                    _ if own.is_failure || !self.is_sharing() => Some(own),
                    None => removed(),
                    // Whether the pod has to wait for the shared results depends on all the others.
                    Some(_) => None,
                }
                .map(Step::Report)
            }
            _ => None,
        }
    }

    fn prepare(&self) -> Option<Step> {
        let shared = match self.shared {
            None if self.is_sharing() => return Some(Step::SubmitShared),
            Some(it) if it.workflow.is_deleting() => return None,
            Some(it) if it.workflow.spec.desired_state > PreRun => {
                // One that was ended early, as by a suspension, makes way for another if it was saved.
                let is_whole = it.workflow.annotation(FAILED_ANNOTATION).is_none();
                let outcome = Outcome::of(it.workflow).filter(|it| is_whole || it.is_failure)?;
                return match outcome.is_failure {
                    true => fail(&outcome.message, true),
                    false => Some(Step::Conclude(Conclusion::Needless)),
                };
            }
            shared => shared,
        };
        let own = match self.own.filter(|it| !it.workflow.is_deleting()) {
            Some(own) => own,
            None if self.volume.is_some() => return fail(REMOVED, false),
            None => return self.own.is_none().then_some(Step::SubmitOwn),
        };
        let can_move = self.volume.is_none() && work::node_of(self.pod).is_none();
        if can_move && is_misplaced(own.workflow) {
            let message = &own.workflow.status.as_ref()?.message;
            return self
                .node()
                .map(|node| Step::Reschedule(format!("{node} will not do: {message}")));
        }
        let all = || [own].into_iter().chain(shared).map(|it| it.workflow);
        if let Some(failed) = all().find(|it| has_failed(it)) {
            return fail(&describe(failed), is_users_fault(failed));
        }
        if self.volume.is_none() {
            let node = self.node().filter(|node| own.has_space && own.computes == [*node])?;
            return self.claim.map(|_| Step::Provision(node.into()));
        }
        all()
            .all(|it| it.spec.desired_state == PreRun && it.has_reached(PreRun))
            .then(|| Step::Deliver(Stage::Ready(all().flat_map(items_of).collect())))
    }
}

fn fail(message: &str, is_final: bool) -> Option<Step> {
    Some(Step::Conclude(Conclusion::Failed { message: message.into(), is_final }))
}

/// Whether a container of the pod's may still be waiting for its outcome.
pub fn is_unanswered(pod: &Pod) -> bool {
    awaits_outcome(pod)
        && !is_terminal(pod)
        && !pod.is_deleting()
        && pod.annotation(Outcome::ANNOTATION).is_none()
}

/// Whether another node might do. The scheduler goes by figures that can be a moment old.
pub fn is_misplaced(workflow: &Workflow) -> bool {
    let status = workflow.status.as_ref().filter(|it| it.state == Some(Setup) && !it.ready);
    let cause = status.and_then(|it| it.reason.as_ref()).map(|it| it.cause);
    // It knows nothing of a dataset's size, and would choose the same node again.
    let has_dataset = || Directives::of(workflow).is_ok_and(|it| it.datasets().next().is_some());
    cause == Some(Cause::InvalidPlacement)
        || matches!(cause, Some(Cause::AwaitingSpace | Cause::NoSpace)) && !has_dataset()
}

fn is_users_fault(workflow: &Workflow) -> bool {
    let reason = workflow.status.as_ref().and_then(|it| it.reason.as_ref());
    reason.is_some_and(|it| it.cause == Cause::SourceMissing) || has_users_error(workflow)
}

/// The Workflow's message, with the directive that it is about, since a pod's author sees no numbers.
pub fn describe(workflow: &Workflow) -> String {
    let message = workflow.status.as_ref().map_or("", |status| &status.message);
    match quoted_directive(workflow) {
        Some(directive) => format!("{message}, in {directive:?}"),
        None => message.into(),
    }
}

/// The Workflow for one part of a pod's directives. It has no owner, as it has to outlast the pod.
pub fn workflow_for(key: &Key, part: &Part, identity: &Identity, site: &Site) -> Workflow {
    let terms = site.complete(part.terms(), identity);
    let job_id = part.directives.submission.variable(JOB_ID).unwrap_or_default();
    let spec = WorkflowSpec::default()
        .with_wlm_id(KUBERNETES)
        .with_job_id(IntOrString::String(job_id.into()))
        .with_user_id(identity.user)
        .with_group_id(identity.group)
        .with_dw_directives(part.directives.lines.clone());
    let mut workflow = Workflow::default().with_metadata(key.metadata()).with_spec(spec);
    if !identity.is_granted {
        workflow.set_label(UNGRANTED_LABEL, "true");
    }
    if identity.is_open {
        workflow.set_annotation(OPEN_ANNOTATION, "true");
    }
    if part.directives.has_copy_out() {
        let folder = terms.folder.as_deref().unwrap_or_default();
        workflow.set_label(
            LINEAGE_LABEL,
            short_digest(&format!("{}/{job_id}/{folder}", key.namespace)),
        );
    }
    Submission { pod: Some(terms), ..part.directives.submission.clone() }.put_on(&mut workflow);
    workflow
}
