//! Pods, and the kinds that run them.

use serde_json::Value;
use warren_pods::names::{STORAGE_FAILED, WORKFLOW_LABEL, workflow_name};

use super::Fields;
use crate::kind::Kind;
use crate::object::{Details, Health, Id, Object, Reason, Role, Wait};
use crate::text::plain;

/// A container that waits for one of these reasons is on its way.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

/// A Job, an MPIJob or a BMC's Job.
pub fn job(object: &mut Object, json: &Value) {
    let has_directives = json.label(WORKFLOW_LABEL).is_string();
    if has_directives {
        let shared = workflow_name(&object.id.name, &object.uid);
        object.dependencies = vec![Id::new(Kind::Workflow, &object.id.namespace, &shared)];
    }
    if json.holds("Failed") {
        object.read_condition(Health::Failed, json.condition("Failed"));
        object.state = format!("failed {}", object.state).trim_end().into();
    } else if ["Complete", "Completed", "Succeeded"].iter().any(|it| json.holds(it)) {
        object.state = "complete".into();
    } else if has_directives && json.holds("Suspended") {
        object.state = "suspended".into();
    } else if has_directives && json["status"]["ready"] != json["status"]["active"] {
        // Its pods are not ready before their input is there, nor once their work has ended.
        object.set_state(Health::Working, "active");
    } else if json["status"]["ready"].number() > 0 || json.holds("Running") {
        object.wait = Wait::Long;
        object.set_state(Health::Working, "running");
    } else {
        object.set_state(Health::Working, "starting");
    }
}

/// A DaemonSet or a Deployment.
pub fn set(object: &mut Object, json: &Value) {
    let status = &json["status"];
    let [wanted, available, updated] = match object.id.kind {
        Kind::Deployment => {
            [&json["spec"]["replicas"], &status["availableReplicas"], &status["updatedReplicas"]]
        }
        _ => ["desiredNumberScheduled", "numberAvailable", "updatedNumberScheduled"]
            .map(|it| &status[it]),
    }
    .map(Fields::number);
    let counts = format!("{available} of {wanted} ready");
    if status["observedGeneration"] != json["metadata"]["generation"] {
        object.set_state(Health::Working, "not taken up by Kubernetes");
    } else if available < wanted {
        object.set_state(Health::Working, counts);
    } else if updated < wanted {
        object.set_state(Health::Working, format!("{counts}, {updated} current"));
    } else {
        object.state = counts;
    }
}

pub fn pod(object: &mut Object, json: &Value) {
    let (status, phase) = (&json["status"], json["status"]["phase"].text());
    object.node = Some(json["spec"]["nodeName"].text()).filter(|node| !node.is_empty());
    if json.label("app.kubernetes.io/name") == "warren-agent" {
        object.role = Some(Role::Agent);
    }
    if json.label("app") == "nvidia-driver-daemonset" {
        object.details = Details::GpuDriver;
    }
    let workflow = json.label(WORKFLOW_LABEL).as_str().map(plain);
    object
        .dependencies
        .extend(workflow.map(|it| Id::new(Kind::Workflow, &object.id.namespace, &it)));
    // A pod's ReplicaSet is named for its Deployment and a hash.
    let set = json["metadata"]["ownerReferences"].items().find(|it| it["kind"] == "ReplicaSet");
    let set = set.map(|set| set["name"].text()).unwrap_or_default();
    object.parents.extend(
        set.rsplit_once('-').map(|it| Id::new(Kind::Deployment, &object.id.namespace, it.0)),
    );
    object.since = json.condition("Ready")["lastTransitionTime"].time().or(object.since);

    let containers =
        status["initContainerStatuses"].items().chain(status["containerStatuses"].items());
    if json.holds("Ready") || phase == "Succeeded" {
        object.state = phase;
    } else if phase == "Failed" && status["reason"] == STORAGE_FAILED {
        object.set_state(Health::Failed, "not started");
        object.message = status["message"].text();
    } else if let Some((state, reason, message)) = containers.clone().find_map(failure) {
        object.set_state(Health::Failed, state);
        (object.reason, object.message) = (reason, message);
    } else if json.condition("PodScheduled")["status"] == "False" {
        object.read_condition(Health::Warning, json.condition("PodScheduled"));
    } else {
        let health = if phase == "Failed" { Health::Failed } else { Health::Working };
        object.set_state(health, if phase == "Running" { "not ready".into() } else { phase });
        object.message = status["message"].text();
        if !json.is_deleted() && containers.clone().any(|it| it["restartCount"].number() > 0) {
            object.reason = Reason::ContainerFailed;
        }
    }
}

/// The state, reason and message of a container that has exited badly or cannot start.
fn failure(container: &Value) -> Option<(String, Reason, String)> {
    let (name, state) = (container["name"].text(), &container["state"]);
    let mut ends = [state, &container["lastState"]].into_iter().map(|it| &it["terminated"]);
    let end = ends.next().filter(|it| it.is_object()).or(ends.next())?;
    let (waiting, code) = (state["waiting"]["reason"].text(), end["exitCode"].number());
    let with = |start: String, more: &Value| match more.text() {
        none if none.is_empty() => start,
        more => format!("{start}: {more}"),
    };
    if code != 0 && !state["running"].is_object() {
        let state = if waiting.is_empty() { "failed".into() } else { waiting };
        let message = with(format!("the container {name} exited with {code}"), &end["message"]);
        return Some((state, Reason::ContainerFailed, message));
    }
    let message = with(format!("the container {name} cannot start"), &state["waiting"]["message"]);
    let cannot_start = !waiting.is_empty() && !STARTING.contains(&&*waiting);
    cannot_start.then_some((waiting, Reason::None, message))
}
