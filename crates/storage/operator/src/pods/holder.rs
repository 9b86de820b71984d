//! The [holders](warren_plan::holder) of the Workflows whose paths lie in claims.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use warren_api::dws::{Workflow, WorkflowState};
use warren_directive::Directives;
use warren_directive::pod::ClaimMount;
use warren_directive::record::Record;
use warren_directive::submission::Submission;
use warren_kit::{Error, Key, Meta, Pass, Result};
use warren_plan::holder::{Holder, key_of, node_for};
use warren_pods::names::HOLDS_LABEL;
use warren_pods::work;

use super::Pods;
use super::events::Audience;

/// A kubelet that has refused a holder, as on a node that is full, would refuse the next at once.
const RESTART_DELAY: Duration = Duration::from_secs(10);

/// Teardown, and a deletion too, may have copies to finish.
fn is_over(workflow: &Workflow) -> bool {
    workflow.has_reached(WorkflowState::Teardown)
}

pub async fn provide(pods: &Pods, pass: &Pass, workflow: Arc<Workflow>) -> Result<()> {
    let terms = Submission::on(&*workflow).ok().flatten().and_then(|it| it.pod);
    let terms = terms.filter(|it| !it.claims.is_empty() && !is_over(&workflow));
    let (Some(terms), cache) = (terms, &pods.operator.workflows) else { return Ok(()) };
    let own =
        pods.holders.get(pass, &key_of(&workflow)).filter(|it| it.is_owned_by(workflow.uid()));
    let phase = own.as_ref().and_then(|it| it.status.as_ref()?.phase.as_deref());
    let running = own
        .as_ref()
        .filter(|_| phase == Some("Running"))
        .and_then(|pod| Some(Holder { uid: pod.uid().into(), node: work::node_of(pod)?.into() }));
    let record = |it: &mut Workflow| match &running {
        Some(holder) => holder.put_on(it),
        None if it.annotation(Holder::ANNOTATION).is_some() => {
            it.remove_annotation(Holder::ANNOTATION)
        }
        None => {}
    };
    let workflow = cache.update(&workflow, record).await?;

    let node = || node_for(&pods.operator.view(pass), &workflow, &Directives::of(&workflow).ok()?);
    // A kubelet that finds a claim unbound tries the pod again only after ten seconds.
    let is_bound = |mount: &ClaimMount| {
        let claim = pods.claims.get(pass, &Key::new(workflow.namespace(), &mount.claim));
        claim.is_some_and(|it| {
            it.status.as_ref().and_then(|it| it.phase.as_deref()) == Some("Bound")
        })
    };
    let is_wanted = own.is_none()
        && workflow.spec.desired_state > WorkflowState::Proposal
        && terms.claims.iter().all(is_bound);
    let Some(node) = is_wanted.then(node).flatten() else { return Ok(()) };
    let created = pods
        .holders
        .create(&warren_pods::holder::pod(&workflow, &terms, &node, &pods.image)?)
        .await;
    if let Err(Error::Refused { message }) = &created
        && pass.is_new("refused")
    {
        let audience = Audience::of(&workflow, pods.pod_of(pass, &workflow));
        let note = format!("cannot make the pod that mounts the claims for copying: {message}");
        pods.tell(&audience, true, "HolderRefused", &note).await;
    }
    created.map(drop)
}

/// Ends a holder that is no longer needed, or that the kubelet has stopped.
pub async fn retire(pods: &Pods, pass: &Pass, holder: Arc<Pod>) -> Result<()> {
    let owner = holder.controller().filter(|it| holder.label(HOLDS_LABEL) == Some(&it.uid));
    let Some(owner) = owner else { return Ok(()) };
    let workflow = pods.operator.workflows.get(pass, &Key::new(holder.namespace(), &owner.name));
    if work::is_terminal(&holder) && !pass.has_lasted("stopped", RESTART_DELAY) {
        return Ok(());
    }
    if work::is_terminal(&holder) || workflow.is_none_or(|it| it.uid() != owner.uid || is_over(&it))
    {
        pods.holders.kill(&holder).await?;
    }
    Ok(())
}

impl Pods {
    /// The first of the Workflow's claims that only one pod can mount.
    pub fn exclusive_claim(&self, pass: &Pass, workflow: &Workflow) -> Option<String> {
        let terms = Submission::on(workflow).ok()??.pod?;
        terms.claims.into_iter().map(|it| it.claim).find(|name| {
            let claim = self.claims.get(pass, &Key::new(workflow.namespace(), name));
            let mut modes =
                claim.iter().flat_map(|it| &it.spec).flat_map(|it| &it.access_modes).flatten();
            modes.any(|mode| mode == "ReadWriteOncePod")
        })
    }
}
