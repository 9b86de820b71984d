//! Workflow: is the scheduler of those that were made for pods.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use warren_api::dws::{ComputeNode, Workflow, WorkflowState};
use warren_directive::Directives;
use warren_kit::{Key, Meta, Pass, Result, finish_all, text};
use warren_plan::ending::Failure;
use warren_plan::kept::KUBERNETES;
use warren_plan::names::{FAILED_ANNOTATION, TRIAL_ANNOTATION};
use warren_pods::driving::{self, Move, Need};
use warren_pods::names::{JOB_LABEL, POD_LABEL, SELECTED_NODE};
use warren_pods::sharing::{self, Member, Waiters};
use warren_pods::work;

use super::events::Audience;
use super::{Pods, pod};

/// A Job whose label has been taken off is not watched.
const LOOK_AT_UNWATCHED_JOB_EVERY: Duration = Duration::from_secs(60);

pub async fn reconcile(pods: &Pods, pass: &Pass, workflow: Arc<Workflow>) -> Result<()> {
    if workflow.spec.wlm_id != KUBERNETES || workflow.is_deleting() {
        return Ok(());
    }
    let computes = pods.computes_of(pass, &workflow);
    let (need, pod) = match (workflow.label(POD_LABEL), workflow.label(JOB_LABEL)) {
        (Some(_), _) => match pods.pod_of(pass, &workflow) {
            Some(pod) => (pods.find(pass, pod.clone()).observed().need(), Some(pod)),
            None => (Need::End { failure: Some(Failure::Killed), is_awaited: false }, None),
        },
        (None, Some(job)) => (share(pods, pass, &workflow, job, &computes).await?, None),
        (None, None) => return Ok(()),
    };

    let (cache, audience) = (&pods.operator.workflows, Audience::of(&workflow, pod));
    let enter = |state| move |it: &mut Workflow| it.spec.desired_state = state;
    match driving::next(&workflow, &computes, &need) {
        None => pods.announce_progress(pass, &audience, &workflow).await,
        Some(Move::ListComputes(nodes)) => {
            let Some(list) = pods.operator.computes.get(pass, &workflow.key()) else {
                return Ok(());
            };
            let nodes = nodes.iter().map(|node| ComputeNode::default().with_name(node));
            pods.operator.computes.update(&list, |it| it.data = nodes.collect()).await?;
        }
        Some(Move::Enter(state)) => drop(cache.update(&workflow, enter(state)).await?),
        Some(Move::End(failure)) => {
            let end = |it: &mut Workflow| {
                failure.inspect(|failure| it.set_annotation(FAILED_ANNOTATION, failure.mark()));
                enter(WorkflowState::PostRun)(it);
            };
            cache.update(&workflow, end).await?;
        }
        Some(Move::Delete) => {
            cache.delete(&workflow).await?;
            pods.announce_end(&audience, &workflow).await;
        }
        Some(Move::Withdraw) => {
            let marked =
                cache.update(&workflow, |it| it.set_annotation(TRIAL_ANNOTATION, "true")).await?;
            cache.delete(&marked).await?;
        }
    }
    Ok(())
}

/// Lets the Job's pods end that need not wait any longer, and says what the others need.
async fn share(
    pods: &Pods,
    pass: &Pass,
    workflow: &Workflow,
    uid: &str,
    computes: &[String],
) -> Result<Need> {
    let mut all = pods.pods.labelled(pass, JOB_LABEL, uid);
    all.retain(|pod| pod.namespace() == workflow.namespace());
    let members = Vec::from_iter(all.iter().map(|pod| {
        let claim = work::node_of(pod).is_none().then(|| pods.claim_of(pass, pod)).flatten();
        let node =
            work::node_of(pod).or(claim.as_ref().and_then(|it| it.annotation(SELECTED_NODE)));
        Member::of(pod, node, pods.own_workflow(pass, pod).as_deref())
    }));

    let key = Key::new(workflow.namespace(), text::spelled(&workflow.spec.job_id));
    let mut job: Option<Arc<Job>> = pods.jobs.get(pass, &key);
    if job.is_none() {
        pass.wake_in(LOOK_AT_UNWATCHED_JOB_EVERY);
    }
    // A count that is behind the pods would let the last of them end too soon.
    if job.is_none() || members.iter().any(|it| matches!(it, Member::Waiting(_))) {
        job = pods.jobs.fetch(&key).await?;
    }
    let plan = sharing::Observed {
        workflow,
        has_results: Directives::of(workflow).is_ok_and(|it| it.has_results()),
        computes,
        job: job.as_deref().filter(|it| it.uid() == uid),
        members: &members,
    }
    .plan();

    if let Waiters::Release(shared) = &plan.waiters {
        let outcomes = all.iter().zip(members).filter_map(|(pod, member)| {
            let Member::Waiting(own) = member else { return None };
            Some((pod, shared.iter().fold(own, |own, shared| own.and(shared))))
        });
        let outcomes = Vec::from_iter(outcomes);
        finish_all(outcomes.iter().map(|(it, outcome)| pod::report(pods, it, outcome))).await?;
    }
    Ok(plan.need)
}
