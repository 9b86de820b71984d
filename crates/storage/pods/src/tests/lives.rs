//! How a pod's state moves its Workflow, and what the pod and its volume are told.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use serde_json::{Value, json};
use warren_api::dws::WorkflowState::{
    self, DataIn, DataOut, PostRun, PreRun, Proposal, Setup, Teardown,
};
use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{Cause, StateStatus, Workflow, WorkflowStatus};
use warren_directive::record::Record;
use warren_meta::Meta;
use warren_plan::ending::Failure::{Exited, Killed};

use super::pod;
use crate::claims::{Reclaim, reclaim, storage_for};
use crate::delivery::{Delivery, Stage};
use crate::driving::{Move, Need, next};
use crate::life::{Conclusion, Followed, Observed, Step};
use crate::outcome::Outcome;
use crate::work::Work;

pub fn workflow(state: WorkflowState, status: StateStatus) -> Workflow {
    let mut workflow = Workflow::new("team", "wf");
    workflow.spec.desired_state = state;
    let reached = WorkflowStatus::default().with_state(state).with_status(status);
    workflow.with_status(reached.with_ready(status == StateStatus::Completed))
}

pub fn ready(state: WorkflowState) -> Workflow {
    workflow(state, StateStatus::Completed)
}

/// A running pod that waits for its outcome, and whose own container has ended at 00:00:10 with `code`.
fn ended(code: i32, changes: Value) -> Pod {
    let state = json!({ "terminated": { "exitCode": code, "finishedAt": "2027-01-01T00:00:10Z" } });
    let mut all = json!({
        "spec": { "nodeName": "n1", "containers": [{ "name": "work" }, { "name": "warren-results" }] },
        "status": { "phase": "Running", "containerStatuses": [{ "name": "work", "state": state }] },
    });
    json_patch::merge(&mut all, &changes);
    pod(all)
}

#[test]
fn work_has_succeeded_only_if_it_ended_by_itself_and_will_not_run_again() {
    let policy = |policy| json!({ "spec": { "restartPolicy": policy } });
    let deleted = |until| json!({ "metadata": { "deletionTimestamp": until, "deletionGracePeriodSeconds": 30 } });
    let rule = json!({ "action": "Restart", "exitCodes": { "operator": "In", "values": [42] } });
    let ruled = json!({ "spec": { "containers": [{ "name": "work", "restartPolicy": "Never", "restartPolicyRules": [rule] }] } });
    let disrupted = |reason| json!({ "status": { "conditions": [{ "type": "DisruptionTarget", "status": "True", "reason": reason }] } });
    let cases = [
        (0, json!({}), Work::Ended(None)),
        (0, disrupted("TerminationByKubelet"), Work::Ended(Some(Killed))),
        (0, disrupted("PreemptionByScheduler"), Work::Ended(None)),
        (3, json!({}), Work::Ended(Some(Exited))),
        (137, json!({}), Work::Ended(Some(Killed))),
        (0, policy("OnFailure"), Work::Ended(None)),
        (3, policy("OnFailure"), Work::Unfinished),
        (0, policy("Always"), Work::Unfinished),
        (42, ruled.clone(), Work::Unfinished),
        (3, ruled, Work::Ended(Some(Exited))),
        (0, deleted("2027-01-01T00:00:39Z"), Work::Ended(Some(Killed))),
        (0, deleted("2027-01-01T00:00:45Z"), Work::Ended(None)),
        (
            0,
            json!({ "status": { "phase": "Failed", "reason": "DeadlineExceeded" } }),
            Work::Ended(Some(Killed)),
        ),
        (0, json!({ "status": { "containerStatuses": null } }), Work::Unfinished),
        (
            0,
            json!({ "status": { "phase": "Failed", "containerStatuses": null } }),
            Work::Ended(Some(Killed)),
        ),
    ];
    for (code, changes, expected) in cases {
        assert_eq!(
            Work::of(Some(&ended(code, changes.clone()))),
            expected,
            "{code} with {changes}"
        );
    }
    assert_eq!(Work::of(None), Work::Ended(Some(Killed)));
}

#[test]
fn a_workflow_follows_its_pod_and_is_never_deleted_between_running_and_teardown() {
    let (here, there) = (vec!["n1".to_owned()], vec!["n2".to_owned()]);
    let end = |is_awaited| Need::End { failure: Some(Killed), is_awaited };
    let cases = [
        (ready(Proposal), &vec![], Need::Nothing, None),
        (
            ready(Proposal),
            &vec![],
            Need::Input(here.clone()),
            Some(Move::ListComputes(here.clone())),
        ),
        (ready(Proposal), &here, Need::Input(here.clone()), Some(Move::Enter(Setup))),
        (ready(Setup), &here, Need::Nothing, Some(Move::Withdraw)),
        (ready(Setup), &here, Need::Input(there), Some(Move::Withdraw)),
        (ready(DataIn), &here, Need::Input(here.clone()), None),
        (ready(DataIn), &here, Need::Mounts(here.clone()), Some(Move::Enter(PreRun))),
        (ready(DataIn), &here, end(false), Some(Move::Delete)),
        (ready(PreRun), &here, Need::Nothing, None),
        (ready(PreRun), &here, end(false), Some(Move::End(Some(Killed)))),
        (workflow(PostRun, StateStatus::TransientCondition), &here, end(false), None),
        (ready(PostRun), &here, Need::Nothing, Some(Move::Enter(DataOut))),
        (workflow(DataOut, StateStatus::Error), &here, end(false), Some(Move::Enter(Teardown))),
        (workflow(Teardown, StateStatus::DriverWait), &here, end(false), None),
        (ready(Teardown), &here, end(true), None),
        (ready(Teardown), &here, end(false), Some(Move::Delete)),
    ];
    for (workflow, computes, need, expected) in cases {
        assert_eq!(
            next(&workflow, computes, &need),
            expected,
            "{need:?} in {}",
            workflow.spec.desired_state
        );
    }
}

fn step(pod: &Pod, own: Option<&Workflow>, stage: Option<Stage>) -> Option<Step> {
    let claim =
        json!({ "metadata": { "annotations": { "volume.kubernetes.io/selected-node": "n1" } } });
    let claim: PersistentVolumeClaim = serde_json::from_value(claim).unwrap();
    let volume = stage.map(|stage| {
        let mut volume = PersistentVolume::default();
        Delivery { pod: "p1".into(), stage }.put_on(&mut volume);
        volume
    });
    let computes = &["n1".to_owned()];
    let own =
        own.map(|workflow| Followed { workflow, computes, has_space: workflow.has_reached(Setup) });
    Observed { pod, claim: Some(&claim), volume: volume.as_ref(), own, shared: None }.next()
}

#[test]
fn a_pod_starts_only_with_its_storage_and_moves_only_while_it_can() {
    let (new, bound) = (pod(json!({})), pod(json!({ "spec": { "nodeName": "n1" } })));
    let mut queued = workflow(Setup, StateStatus::DriverWait);
    queued.status.as_mut().unwrap().reason = Some(Cause::AwaitingSpace.into());
    let preparing = || Some(Stage::Preparing);
    assert_eq!(step(&new, None, None), Some(Step::SubmitOwn));
    assert_eq!(step(&new, Some(&ready(Setup)), None), Some(Step::Provision("n1".into())));
    assert!(matches!(step(&new, Some(&queued), None), Some(Step::Reschedule(_))));
    assert_eq!(step(&bound, Some(&queued), None), None);
    assert_eq!(step(&bound, Some(&workflow(PreRun, StateStatus::DriverWait)), preparing()), None);
    assert_eq!(
        step(&bound, Some(&ready(PreRun)), preparing()),
        Some(Step::Deliver(Stage::Ready(vec![])))
    );
    for own in [Some(&workflow(DataIn, StateStatus::Error)), None] {
        assert!(matches!(
            step(&bound, own, preparing()),
            Some(Step::Conclude(Conclusion::Failed { .. }))
        ));
    }
    let failed = pod(json!({ "status": { "phase": "Failed" } }));
    assert_eq!(step(&failed, None, preparing()), Some(Step::Deliver(Stage::Failed)));
}

#[test]
fn a_pod_that_names_its_node_gets_no_space_without_its_own_claim() {
    let spec = |class, size| json!({ "storageClassName": class, "resources": { "requests": { "storage": size } } });
    let volume = json!({ "name": "warren-dw", "ephemeral": { "volumeClaimTemplate": { "spec": spec("warren", "1Gi") } } });
    let bound = pod(json!({ "spec": { "nodeName": "n1", "volumes": [volume] } }));
    let owner = json!({ "apiVersion": "v1", "kind": "Pod", "name": "train-x", "uid": "p1" });
    let metadata =
        json!({ "labels": { "warren.internal/workflow": "" }, "ownerReferences": [owner] });
    for (class, size, is_own) in
        [("warren", "1Gi", true), ("warren", "1", false), ("a", "1Gi", false)]
    {
        let claim =
            serde_json::from_value(json!({ "metadata": metadata, "spec": spec(class, size) }))
                .unwrap();
        let claim = Some(&claim).filter(|it| crate::volume::is_claim_of(&bound, it));
        let need = Observed { pod: &bound, claim, volume: None, own: None, shared: None }.need();
        assert_eq!(need, if is_own { Need::Mounts(vec!["n1".into()]) } else { Need::Nothing });
    }
}

#[test]
fn a_claims_storage_is_never_taken_for_that_of_the_owner_that_it_names() {
    let owner = json!({ "apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "another's", "controller": true });
    let claim = json!({ "metadata": { "uid": "c1", "ownerReferences": [owner] } });
    let storage = storage_for(&serde_json::from_value(claim).unwrap(), "n1", 1, (1, 1));
    assert_eq!(storage.label(OWNER_UID), Some("c1"));
}

#[test]
fn a_pod_is_failed_again_if_the_kubelet_has_put_its_phase_back() {
    let mut revived = pod(json!({ "status": { "phase": "Pending" } }));
    Outcome::failure("no input").put_on(&mut revived);
    for stage in [None, Some(Stage::Preparing), Some(Stage::Failed)] {
        let again = Conclusion::Failed { message: "no input".into(), is_final: false };
        assert_eq!(step(&revived, None, stage), Some(Step::Conclude(again)));
    }
}

#[test]
fn only_unsaved_results_of_work_that_succeeded_fail_the_job() {
    let (saved, unsaved) = (ready(Teardown), workflow(Teardown, StateStatus::Error));
    let cases = [
        (0, Some(&ready(DataOut)), None),
        (0, Some(&saved), Some(false)),
        (0, Some(&unsaved), Some(true)),
        (0, None, Some(true)),
        (3, Some(&unsaved), Some(false)),
    ];
    for (code, own, expected) in cases {
        let told = step(&ended(code, json!({})), own, Some(Stage::Over)).map(|step| match step {
            Step::Report(outcome) => outcome.is_failure,
            other => panic!("{other:?}"),
        });
        assert_eq!(told, expected, "{code} with {:?}", own.map(|it| &it.status));
    }
}

#[test]
fn a_volume_is_freed_only_under_the_delete_policy_and_never_while_it_is_bound() {
    let cases = [
        ("Bound", "Delete", true, Reclaim::Keep),
        ("Pending", "Delete", false, Reclaim::Keep),
        ("Released", "Retain", false, Reclaim::Keep),
        ("Released", "Retain", true, Reclaim::LetGo),
        ("Released", "Delete", false, Reclaim::Free),
        ("Available", "Delete", true, Reclaim::Free),
    ];
    for (phase, policy, is_deleted, expected) in cases {
        let volume = json!({
            "metadata": { "deletionTimestamp": is_deleted.then_some("2027-01-01T00:00:00Z") },
            "spec": { "persistentVolumeReclaimPolicy": policy },
            "status": { "phase": phase },
        });
        assert_eq!(reclaim(&serde_json::from_value(volume).unwrap()), expected, "{phase} {policy}");
    }
}
