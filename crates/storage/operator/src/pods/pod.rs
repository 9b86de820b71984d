//! Pod: makes its Workflows and its volume, and tells it how things went.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, PodCondition};
use warren_api::dws::Workflow;
use warren_directive::record::Record;
use warren_kit::{Error, Key, Meta, Pass, Result, time};
use warren_pods::delivery::{Delivery, Stage};
use warren_pods::injection::room_for;
use warren_pods::life::{Conclusion, Step, workflow_for};
use warren_pods::names::{
    DIRECTIVES_ANNOTATION, FAILED_CONDITION, JOB_LABEL, POD_LABEL, SELECTED_NODE, STORAGE_FAILED,
    job_of,
};
use warren_pods::outcome::Outcome;
use warren_pods::request::{Origin, Part};
use warren_pods::{volume, work};

use super::Pods;
use super::observing::{own_key, shared_key};

pub async fn reconcile(pods: &Pods, pass: &Pass, pod: Arc<Pod>) -> Result<()> {
    let found = pods.find(pass, pod.clone());
    match (found.observed().next(), &found.claim, &found.volume) {
        (Some(step @ (Step::SubmitOwn | Step::SubmitShared)), ..) => {
            let Err(message) = submit(pods, pass, &pod, step == Step::SubmitShared).await? else {
                return Ok(());
            };
            conclude(pods, pass, &pod, Conclusion::Failed { message, is_final: true }).await
        }
        (Some(Step::Provision(node)), Some(claim), _) => {
            let mut volume =
                volume::for_claim(claim, &node, volume::requested_by(claim).unwrap_or(1));
            Delivery { pod: pod.uid().into(), stage: Stage::Preparing }.put_on(&mut volume);
            pods.volumes.create(&volume).await.map(drop)
        }
        (Some(Step::Reschedule(why)), Some(claim), _) => {
            pods.claims.update(claim, |it| it.remove_annotation(SELECTED_NODE)).await?;
            pods.pods.record_normal(&pod, "Rescheduled", &why).await;
            Ok(())
        }
        (Some(Step::Deliver(stage)), _, Some(volume)) => {
            let delivery = Delivery { pod: pod.uid().into(), stage };
            pods.volumes.update(volume, |it| delivery.put_on(it)).await?;
            if let (Stage::Ready(_), Some(own)) = (&delivery.stage, &found.own) {
                pods.announce_start(&pod, &own.workflow).await;
            }
            Ok(())
        }
        (Some(Step::Conclude(conclusion)), ..) => conclude(pods, pass, &pod, conclusion).await,
        (Some(Step::Report(outcome)), ..) => report(pods, &pod, &outcome).await,
        _ => Ok(()),
    }
}

/// Makes one of the pod's Workflows, or gives the reason why it may have none.
async fn submit(
    pods: &Pods,
    pass: &Pass,
    pod: &Pod,
    is_shared: bool,
) -> Result<Result<(), String>> {
    let job = match job_of(pod) {
        Some(job) => pods.jobs.get_or_fetch(pass, &Key::new(pod.namespace(), &job.name)).await?,
        None => None,
    };
    let origin = Origin::of_pod(pod, job.as_ref().and_then(|it| it.spec.as_ref()));
    let asked = (
        pod.annotation(DIRECTIVES_ANNOTATION).unwrap_or_default(),
        &pod.spec.clone().unwrap_or_default(),
    );
    let (request, identity) = match pods.site.judge(pass, pod.namespace(), asked, &origin) {
        Ok(judged) => judged,
        Err(refusal) => return Ok(Err(refusal)),
    };
    // A ResourceQuota counts the claim, so the directives must not have grown since it was sized.
    let shared = shared_key(pod).zip(request.shared.as_ref());
    if volume::claimed_by(pod) < Some(room_for(&request))
        || request.shared.is_some() != shared.is_some()
        || pod.label(JOB_LABEL).is_some() != shared.is_some()
    {
        return Ok(Err(format!(
            "the pod's {DIRECTIVES_ANNOTATION} or its labels have been edited"
        )));
    }

    let made = |key: &Key, part: &Part| -> Workflow {
        let mut workflow = pods
            .site
            .with_site(pass, pod.namespace(), |site| workflow_for(key, part, &identity, site));
        job_of(pod).inspect(|job| workflow.set_label(JOB_LABEL, &job.uid));
        workflow
    };
    let workflow = match shared.filter(|_| is_shared) {
        Some((key, part)) => made(&key, part),
        None => {
            let mut own = made(&own_key(pod), &request.own);
            own.set_label(POD_LABEL, pod.uid());
            own
        }
    };
    if let Some(claim) = pods.exclusive_claim(pass, &workflow) {
        return Ok(Err(format!(
            "the claim {claim} is ReadWriteOncePod, so warren cannot mount it to copy"
        )));
    }
    // A job replaces only results that were there when it was submitted, and may resume from them.
    if !is_shared && pods.has_predecessor(pass, &workflow) {
        if pass.is_new("predecessor") {
            let note = "Waiting until the results of the pod that this one replaces are saved";
            pods.pods.record_normal(pod, "AwaitingOtherJob", note).await;
        }
        return Ok(Ok(()));
    }
    match pods.operator.workflows.create(&workflow).await {
        // A namespace that is being deleted refuses it too, and takes the pod along.
        Err(Error::Refused { message }) => Ok(Err(message)),
        created => created.map(|_| Ok(())),
    }
}

/// Kubernetes' own garbage collector ends a pod in this way, and the kubelet follows.
async fn conclude(pods: &Pods, pass: &Pass, pod: &Arc<Pod>, conclusion: Conclusion) -> Result<()> {
    let (phase, reason, message, is_final) = match conclusion {
        Conclusion::Failed { message, is_final } => ("Failed", STORAGE_FAILED, message, is_final),
        Conclusion::Needless => (
            "Succeeded",
            "AlreadyDone",
            "The Job's work is done, and its results are safe.".into(),
            false,
        ),
    };
    if !work::is_service(pod) {
        let end = |pod: &mut Pod| {
            // The kubelet does not notice a change of the status alone.
            Outcome { is_failure: phase == "Failed", message: message.clone() }.put_on(pod);
            if is_final {
                fail_job(pod, &message);
            }
            let status = pod.status.get_or_insert_default();
            (status.phase, status.reason, status.message) =
                (Some(phase.into()), Some(reason.into()), Some(message.clone()));
        };
        pods.pods.update_status_fields(pod, end).await?;
    }
    if phase == "Failed" && pass.is_new("failed") {
        pods.warn_pod_and_job(pod, reason, &message).await;
    }
    Ok(())
}

/// The condition goes in the same write, so that the Job has it before the pod fails.
pub async fn report(pods: &Pods, pod: &Arc<Pod>, outcome: &Outcome) -> Result<()> {
    let tell = |pod: &mut Pod| {
        outcome.put_on(pod);
        if outcome.is_failure {
            fail_job(pod, &outcome.message);
        }
    };
    pods.pods.update_status_fields(pod, tell).await.map(drop)
}

fn fail_job(pod: &mut Pod, message: &str) {
    let conditions = pod.status.get_or_insert_default().conditions.get_or_insert_default();
    conditions.retain(|it| it.type_ != FAILED_CONDITION);
    conditions.push(PodCondition {
        type_: FAILED_CONDITION.into(),
        status: "True".into(),
        message: Some(message.into()),
        last_transition_time: Some(time::whole_seconds_now()),
        ..PodCondition::default()
    });
}
