//! The objects that a message names, as in "waiting for the Job default/job-rabbit-0 to end".

use serde_json::Value;

use super::Fields;
use crate::kind::Kind;
use crate::object::{Id, Object};

/// These quote the API server or a user's settings, and the mistake is the object's own.
const OWN_MISTAKES: [&str; 3] = ["InvalidSpec", "InvalidConfig", "ApplyFailed"];
/// With these, each item of a policy's message starts with a node.
const ABOUT_NODES: [&str; 6] = [
    "UpgradeFailed",
    "Upgrading",
    "OSLabelsMissing",
    "DriverOutdated",
    "UnknownWorkload",
    "WorkloadChanging",
];

pub fn find(object: &mut Object, json: &Value) {
    let is_policy = object.id.kind == Kind::ClusterPolicy;
    if object.cause.is_empty() || OWN_MISTAKES.contains(&&*object.reason) {
        return;
    }
    if is_policy && ABOUT_NODES.contains(&&*object.reason) {
        let nodes = object.cause.split("; ").filter_map(|item| item.split(' ').next());
        return object.names.extend(nodes.map(|node| Id::new(Kind::Node, "", node)));
    }
    let home =
        if is_policy { json["status"]["namespace"].text() } else { object.id.namespace.clone() };
    let trimmed =
        object.cause.split(' ').map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    let words = Vec::from_iter(trimmed);
    for (at, pair) in words.windows(2).enumerate() {
        let (namespace, name) = pair[1].split_once('/').unwrap_or((&home, pair[1]));
        object.names.push(match (object.id.kind, pair[0]) {
            (Kind::TinkerbellMachine, "Workflow") => Id::new(Kind::Imaging, namespace, name),
            (Kind::TinkerbellMachine, "Job") => Id::new(Kind::PowerJob, namespace, name),
            // Every message of a machine that is being imaged has its server.
            (_, "Hardware") if object.reason == "Provisioning" => continue,
            // A user of persistent storage is a directive, which is the job's name and an index.
            (_, "Workflow") if pair[1].contains('/') => {
                Id::new(Kind::Workflow, namespace, name.rsplit_once('-').map_or(name, |it| it.0))
            }
            (_, "node") if words[..at].ends_with(&["storage"]) => {
                Id::new(Kind::Storage, super::inventory::NAMESPACE, name)
            }
            (_, "pod") => Id::new(Kind::Pod, namespace, name),
            (_, "policy") => Id::new(Kind::ClusterPolicy, namespace, name),
            (_, word) => match Kind::ALL.iter().find(|kind| kind.name() == word) {
                Some(kind) => Id::new(*kind, namespace, name),
                None => continue,
            },
        });
    }
}
