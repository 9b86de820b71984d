//! Finding the objects that belong to a pod.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use warren_api::dws::{Workflow, WorkflowState};
use warren_directive::Directives;
use warren_kit::{Key, Meta, Pass};
use warren_pods::life::{Followed, Observed};
use warren_pods::names::{
    JOB_LABEL, LINEAGE_LABEL, POD_LABEL, WORKFLOW_LABEL, claim_of, job_of, shared_workflow_name,
};
use warren_pods::volume;
use warren_pods::work::Work;

use super::Pods;

/// What an [`Observed`] borrows.
pub struct Found {
    pod: Arc<Pod>,
    pub claim: Option<Arc<PersistentVolumeClaim>>,
    pub volume: Option<Arc<PersistentVolume>>,
    pub own: Option<Progress>,
    shared: Option<Progress>,
}

pub struct Progress {
    pub workflow: Arc<Workflow>,
    computes: Vec<String>,
    has_space: bool,
}

impl Found {
    pub fn observed(&self) -> Observed<'_> {
        fn followed(it: &Progress) -> Followed<'_> {
            Followed { workflow: &it.workflow, computes: &it.computes, has_space: it.has_space }
        }
        Observed {
            pod: &self.pod,
            claim: self.claim.as_deref(),
            volume: self.volume.as_deref(),
            own: self.own.as_ref().map(followed),
            shared: self.shared.as_ref().map(followed),
        }
    }
}

pub fn own_key(pod: &Pod) -> Key {
    Key::new(pod.namespace(), pod.label(WORKFLOW_LABEL).unwrap_or_default())
}

pub fn shared_key(pod: &Pod) -> Option<Key> {
    let job = job_of(pod).filter(|job| pod.label(JOB_LABEL) == Some(&job.uid))?;
    Some(Key::new(pod.namespace(), shared_workflow_name(job)))
}

impl Pods {
    /// A pod's author chooses its labels, so a Workflow is the pod's only if it says so itself.
    pub fn own_workflow(&self, pass: &Pass, pod: &Pod) -> Option<Arc<Workflow>> {
        let named = self.operator.workflows.get(pass, &own_key(pod));
        named.filter(|it| it.label(POD_LABEL) == Some(pod.uid()))
    }

    pub fn pod_of(&self, pass: &Pass, workflow: &Workflow) -> Option<Arc<Pod>> {
        let mut named = self.pods.labelled(pass, WORKFLOW_LABEL, workflow.name()).into_iter();
        named.find(|pod| workflow.label(POD_LABEL) == Some(pod.uid()))
    }

    pub fn claim_of(&self, pass: &Pass, pod: &Pod) -> Option<Arc<PersistentVolumeClaim>> {
        let named = self.claims.get(pass, &claim_of(pod));
        named.filter(|it| volume::is_claim_of(pod, it))
    }

    pub fn computes_of(&self, pass: &Pass, workflow: &Workflow) -> Vec<String> {
        let computes = self.operator.computes.get(pass, &workflow.key());
        computes.iter().flat_map(|it| &it.data).map(|node| node.name.clone()).collect()
    }

    pub fn find(&self, pass: &Pass, pod: Arc<Pod>) -> Found {
        let claim = self.claim_of(pass, &pod);
        let volume = claim.as_ref().and_then(|it| self.volumes.get(pass, &volume::key_for(it)));
        let shared = shared_key(&pod).and_then(|key| self.operator.workflows.get(pass, &key));
        let shared = shared.filter(|it| {
            it.label(JOB_LABEL) == pod.label(JOB_LABEL) && it.label(POD_LABEL).is_none()
        });
        let own = self.own_workflow(pass, &pod);
        let [own, shared] = [own, shared].map(|it| it.map(|it| self.progress_of(pass, it)));
        Found { pod, claim, volume, own, shared }
    }

    /// The scheduler looks only once a second whether a claim is bound, so that does not wait for mkfs.
    fn progress_of(&self, pass: &Pass, workflow: Arc<Workflow>) -> Progress {
        let is_reserved = || {
            let Ok(directives) = Directives::of(&workflow) else { return false };
            let storages =
                crate::ownership::children(&self.operator.nnf_storages, pass, &*workflow);
            !storages.is_empty() && storages.len() == directives.scratch_file_systems().len()
        };
        let has_space = match workflow.spec.desired_state {
            WorkflowState::Proposal => false,
            WorkflowState::Setup => workflow.has_reached(WorkflowState::Setup) || is_reserved(),
            state => state <= WorkflowState::PreRun && !workflow.is_deleting(),
        };
        Progress { computes: self.computes_of(pass, &workflow), has_space, workflow }
    }

    /// Whether a pod that this Workflow's replaces is still saving its results, on a node that is up.
    pub fn has_predecessor(&self, pass: &Pass, own: &Workflow) -> bool {
        let Some(lineage) = own.label(LINEAGE_LABEL) else { return false };
        let is_up = |node: &String| {
            self.operator.nodes.get(pass, &Key::global(node)).is_some_and(|it| it.is_ready())
        };
        self.operator.workflows.labelled(pass, LINEAGE_LABEL, lineage).iter().any(|other| {
            let is_ending = || {
                let pod = self.pod_of(pass, other);
                pod.is_none_or(|it| it.is_deleting() || Work::of(Some(&it)) != Work::Unfinished)
            };
            other.label(POD_LABEL).is_some()
                && (WorkflowState::PreRun..WorkflowState::Teardown)
                    .contains(&other.spec.desired_state)
                && is_ending()
                && self.computes_of(pass, other).iter().all(is_up)
        })
    }
}
