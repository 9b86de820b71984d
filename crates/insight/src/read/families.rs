//! Node features, GPUs, machines and TPUs. Each says how it is doing in conditions.

use serde_json::Value;

use super::Fields;
use crate::kind::Kind;
use crate::object::{Facts, Health, Id, Object, Wait};
use crate::text::{counted, few};

const OUTCOME: &str = "warren.internal/outcome";

/// Follows `condition`, unless that is about an earlier spec or there is none yet.
fn follow_if_current(object: &mut Object, json: &Value, health: Health, condition: &Value) {
    if condition.is_object() && condition["observedGeneration"] == json["metadata"]["generation"] {
        object.follow(health, condition);
    } else {
        object.is(Health::Working, "not seen yet");
        object.cause = "the operator has not acted on its latest spec".into();
        object.reason = "Unseen".into();
    }
}

pub fn discovery(object: &mut Object, json: &Value) {
    let holding = ["Degraded", "Progressing", "Available"].into_iter().find(|it| json.holds(it));
    let condition = json.condition(holding.unwrap_or_default());
    let health = match holding {
        Some("Degraded") => Health::Failed,
        Some("Available") if condition["reason"].text().ends_with("WithWarnings") => {
            Health::Warning
        }
        Some("Available") => Health::Ready,
        _ => Health::Working,
    };
    follow_if_current(object, json, health, condition);
    if object.reason == "RollingOut" {
        object.wait = Wait::Overdue;
    }
    let rival = object.cause.split(' ').next().and_then(|word| word.split_once('/'));
    if let Some((namespace, name)) = rival.filter(|_| object.reason == "Conflict") {
        object.names.push(Id::new(Kind::NodeFeatureDiscovery, namespace, name));
    }
    let image = json["spec"]["operand"]["image"].text();
    object.facts = Facts::Detail(if image.is_empty() { "built in".into() } else { image });
}

/// Only the NodeFeatures of scans that failed are listed.
pub fn failed_scan(object: &mut Object, json: &Value) {
    let outcome = json.annotation(OUTCOME).as_str().unwrap_or_default();
    let outcome: Value = serde_json::from_str(outcome).unwrap_or_default();
    let first = outcome["failures"].items().next().unwrap_or(&outcome["topologyFailure"]);
    object.is(Health::Failed, "scan failed");
    object.cause = first.text();
}

pub fn policy(object: &mut Object, json: &Value) {
    let ready = json.condition("Ready");
    let health = match &*ready["reason"].text() {
        _ if json.holds("Error") => Health::Failed,
        "Ignored" | "OSLabelsMissing" | "DriverOutdated" | "NFDLabelsMissing"
        | "UnknownWorkload" | "WorkloadChanging" => Health::Warning,
        _ if json.holds("Ready") => Health::Ready,
        _ => Health::Working,
    };
    follow_if_current(
        object,
        json,
        health,
        json.condition(if json.holds("Error") { "Error" } else { "Ready" }),
    );
    if object.reason == "Upgrading" {
        object.wait = Wait::Long;
    }
    let notes = ["FieldsIgnored", "NodesLeftOut"].map(|it| json.condition(it)["message"].text());
    object.facts =
        Facts::Detail(Vec::from_iter(notes.into_iter().filter(|it| !it.is_empty())).join("; "));
}

/// A TinkerbellMachine or a TinkerbellCluster.
pub fn machine(object: &mut Object, json: &Value) {
    let ready = json.condition("Ready");
    let health = match &*ready["reason"].text() {
        "Provisioned" | "Ready" => Health::Ready,
        "Provisioning"
        | "PoweringOff"
        | "Deleting"
        | "WaitingForMachine"
        | "WaitingForBootstrapData"
        | "WaitingForCluster" => Health::Working,
        "WaitingForHardware" | "WaitingForTemplate" | "NotInstalled" => Health::Warning,
        _ => Health::Failed,
    };
    if json.holds("Paused") {
        object.follow(Health::Warning, json.condition("Paused"));
        (object.reason, object.state) = ("Paused".into(), "Paused".into());
        object.cause = "it or its Cluster is paused, so nothing is done for it".into();
    } else if json.annotation("cluster.x-k8s.io/managed-by").is_string() {
        object.state = "managed by another".into();
    } else {
        follow_if_current(object, json, health, ready);
    }
    if object.reason == "Provisioning" {
        object.wait = Wait::Long;
    }
    let server = json["spec"]["hardwareName"].text();
    if !server.is_empty() {
        object.needs.push(Id::new(Kind::Hardware, &object.id.namespace, &server));
        let address = json["status"]["addresses"][0]["address"].text();
        object.facts = Facts::Detail(format!("on {server} {address}").trim_end().into());
    }
}

/// Tinkerbell's Workflow. Its machine puts its failure into words.
pub fn imaging(object: &mut Object, json: &Value) {
    let status = &json["status"];
    let state = status["state"].text().trim_start_matches("STATE_").to_lowercase();
    let actions =
        [&status["currentAction"], &status["currentState"]["actionName"]].map(Fields::text);
    let action = actions.iter().find(|it| !it.is_empty()).map(|it| format!(" at {it}"));
    match &*state {
        "success" => object.state = state,
        "failed" | "timeout" => object.is(Health::Failed, state + &action.unwrap_or_default()),
        "" => object.is(Health::Working, "pending"),
        _ => object.is(Health::Working, state + &action.unwrap_or_default()),
    }
}

pub fn tpu(object: &mut Object, json: &Value) {
    let (ready, synced, spec) = (json.condition("Ready"), json.condition("Synced"), &json["spec"]);
    match (&*synced["reason"].text(), &*ready["reason"].text()) {
        ("ReconcileError", _) => object.follow(Health::Failed, synced),
        ("ReconcilePaused", _) => {
            object.follow(Health::Warning, synced);
            object.cause =
                "it is paused, so nothing is done for it, and its TPU is still billed".into();
        }
        (_, "Unavailable") => object.follow(Health::Failed, ready),
        (_, "Available") if ready["message"].text().is_empty() => {
            object.follow(Health::Ready, ready)
        }
        (_, "Available") => object.follow(Health::Warning, ready),
        (_, "") => follow_if_current(object, json, Health::Working, &Value::Null),
        _ => {
            object.follow(Health::Working, ready);
            object.wait = Wait::Long;
        }
    }
    object.needs.push(Id::new(Kind::ProviderConfig, "", &spec["providerConfigRef"]["name"].text()));
    let fields = ["acceleratorType", "zone"].map(|it| spec["forProvider"][it].text());
    object.facts = Facts::Detail(few(fields.iter().filter(|it| !it.is_empty())));
}

pub fn provider(object: &mut Object, json: &Value) {
    object.state = format!("project {}", json["spec"]["projectID"].text());
    if json.holds("Terminating") {
        object.follow(Health::Working, json.condition("Terminating"));
        let users = counted(json["status"]["users"].number(), "TPU");
        object.cause = format!("it is deleted once nothing uses it, and is used by {users}");
    }
}
