//! What a local cluster cannot show: pods, Leases, long waits, and objects that make no sense.

mod figures;
mod reasons;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::kind::Kind::{self, *};
use crate::read::read;
use crate::snapshot::Snapshot;
use crate::why::{Branch, Detail};
use crate::{Explanation, Graph, Health, Overview, Query, Source, explain};

const START: &str = "2030-01-01T00:00:00Z";

/// An object whose UID is its name, and which was made at [`START`].
fn object(kind: Kind, name: &str, owner: &str, mut json: Value) -> (Kind, Value) {
    let metadata = &mut json["metadata"];
    (metadata["name"], metadata["uid"]) = (json!(name), json!(name));
    (metadata["namespace"], metadata["creationTimestamp"]) = (json!("default"), json!(START));
    metadata["ownerReferences"] = json!([{ "uid": owner }]);
    (kind, json)
}

fn graph(objects: &[(Kind, Value)], seconds_later: i64) -> Graph {
    let mut snapshot = Snapshot::new("");
    for (kind, json) in objects {
        snapshot.put(Source { kind: *kind, labels: "" }, read(*kind, json));
    }
    let start: Timestamp = START.parse().unwrap();
    Graph::new(&snapshot, start + jiff::SignedDuration::from_secs(seconds_later))
}

fn why(graph: &Graph, object: &str, detail: Detail) -> Explanation {
    explain(graph, object.parse::<Query>().unwrap().find(graph, "default").unwrap(), detail)
}

fn named(kind: &str, name: &str) -> Value {
    json!({ "kind": kind, "namespace": "default", "name": name })
}

/// A job that waits for its mounts on 1,000 nodes.
fn mounting() -> Vec<(Kind, Value)> {
    let state = json!({ "spec": { "desiredState": "PreRun" }, "status": { "state": "PreRun" } });
    let mount = |number| {
        let spec = json!({ "node": format!("n{number}"), "desiredState": "mounted" });
        object(ClientMount, &format!("m{number}"), "access", json!({ "spec": spec }))
    };
    let owners =
        [object(Workflow, "job", "", state), object(NnfAccess, "access", "job", json!({}))];
    owners.into_iter().chain((0..1000).map(mount)).collect()
}

fn crashing_pod(owner: &str, labels: Value) -> (Kind, Value) {
    let container = json!({
        "name": "main", "state": { "waiting": { "reason": "CrashLoopBackOff" } },
        "lastState": { "terminated": { "exitCode": 3 } },
    });
    let pod = json!({
        "metadata": { "labels": labels }, "spec": { "nodeName": "n700" },
        "status": { "containerStatuses": [container] },
    });
    object(Pod, "pod", owner, pod)
}

#[test]
fn whatever_has_stopped_is_found_among_a_thousand_waits() {
    let lease = object(Lease, "warren-operator", "", json!({ "spec": { "renewTime": START } }));
    let agent = crashing_pod("", json!({ "app.kubernetes.io/name": "warren-agent" }));
    let cases = [
        (lease.clone(), 5, "ClientMount/default/m0", Health::Working),
        (lease, 60, "Lease/default/warren-operator", Health::Failed),
        (object(Node, "n700", "", json!({})), 5, "Node/n700", Health::Failed),
        (agent, 5, "Pod/default/pod", Health::Failed),
        (crashing_pod("", json!({})), 5, "ClientMount/default/m0", Health::Working),
        (crashing_pod("", json!({})), 601, "ClientMount/default/m0", Health::Warning),
    ];
    for (extra, seconds, expected, health) in cases {
        let graph = graph(&[mounting(), vec![extra]].concat(), seconds);
        let blocker = why(&graph, "job/job", Detail::Folded).blocker.unwrap();
        assert_eq!((&*blocker.object.to_string(), blocker.health), (expected, health));
        let overview = Overview::of(&graph);
        let seen = (overview.problems.len(), overview.jobs[0].row.health);
        assert_eq!(seen, (usize::from(health.is_problem()), health), "{expected}");
    }
}

#[test]
fn a_lease_that_was_left_behind_is_not_taken_for_a_stopped_operator() {
    let lease = |name, time| object(Lease, name, "", json!({ "spec": { "renewTime": time } }));
    let leases = [lease("left", START), lease("renewed", "2030-01-01T00:01:00Z")];
    assert!(Overview::of(&graph(&leases, 60)).problems.is_empty());
    assert!(!Overview::of(&graph(&leases, 120)).problems.is_empty());
}

#[test]
fn folding_keeps_the_blocker_and_counts_the_rest() {
    let graph = graph(&[mounting(), vec![object(Node, "n700", "", json!({}))]].concat(), 0);
    let access = why(&graph, "job/job", Detail::Folded).tree.children.remove(0);
    assert_eq!((access.children.len(), access.omitted[0].count), (3, 997));
    assert!(access.children[0].children[0].is_blocker);
    assert_eq!(why(&graph, "job/job", Detail::Whole).tree.children[0].children.len(), 1000);
}

#[test]
fn a_policy_is_followed_to_the_container_that_crashes() {
    let ready = json!({
        "type": "Ready", "status": "False", "reason": "OperandNotReady",
        "message": "the DaemonSet set has pods that are not ready",
    });
    let status = json!({ "status": { "namespace": "default", "conditions": [ready], "blockedBy": [named("DaemonSet", "set")] } });
    let objects = [
        object(ClusterPolicy, "gpus", "", status),
        object(DaemonSet, "set", "gpus", json!({ "status": { "desiredNumberScheduled": 1 } })),
        crashing_pod("set", json!({})),
    ];
    let blocker = why(&graph(&objects, 0), "gpu/gpus", Detail::Folded).blocker.unwrap();
    assert_eq!(blocker.cause, "the container main exited with 3");
    let command = blocker.advice[0].command.as_deref();
    assert_eq!(command, Some("kubectl logs pods/pod -n default --all-containers"));
}

#[test]
fn a_name_stays_one_word_in_a_command() {
    let name = "a b;$(c)'";
    let storage = object(Storage, name, "", json!({ "status": { "status": "Disabled" } }));
    let blocker = Overview::of(&graph(&[storage], 0)).problems.remove(0).blocker;
    let words = shlex::split(blocker.advice[0].command.as_ref().unwrap()).unwrap();
    assert_eq!(words[2], format!("storages.dataworkflowservices.github.io/{name}"));
}

#[test]
fn a_disabled_node_is_enabled_by_the_switch_that_is_off() {
    for (state, switch) in [("Disabled", "patch storages."), ("Enabled", "patch nnfnodes.")] {
        let fields = json!({ "spec": { "state": state }, "status": { "status": "Disabled" } });
        let problems = Overview::of(&graph(&[object(Storage, "node", "", fields)], 0)).problems;
        let command = problems[0].blocker.advice[0].command.as_ref().unwrap();
        assert!(command.contains(switch), "{command}");
    }
}

fn nonsense(random: &mut fastrand::Rng, depth: usize) -> Value {
    const KEYS: &str = "status conditions type reason message error userMessage waitingFor ready \
        state desiredState node capacity capacityAllocated commandStatus bytesCopied startTime drivers \
        cause blockedBy kind name nodes overdue";
    const TEXTS: &str = "Ready|True|Failed|Running|Workflow|Node|NoSpace|AwaitingNodes|o3|o4|\x1b[2J\n|\
        2030-01-01T00:00:00Z|9999-12-30T00:00:00Z|-009999-01-03T00:00:00Z";
    let keys = Vec::from_iter(KEYS.split_whitespace());
    match random.u8(if depth == 0 { 0..3 } else { 0..9 }) {
        0 => json!(random.choice([0, 7, u64::MAX])),
        1 => json!(random.bool()),
        2..5 => json!(random.choice(Vec::from_iter(TEXTS.split('|')))),
        5 => json!([nonsense(random, depth - 1), nonsense(random, depth - 1)]),
        _ => Value::from_iter(
            (0..12).map(|_| (keys[random.usize(..keys.len())], nonsense(random, depth - 1))),
        ),
    }
}

fn flatten<'a>(branch: &'a Branch, all: &mut Vec<&'a Branch>) {
    all.push(branch);
    branch.children.iter().for_each(|child| flatten(child, all));
}

#[test]
fn any_objects_give_a_finite_tree_with_one_blocker_and_some_advice() {
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..150 {
        let made = (0..12).map(|number| {
            let json =
                json!({ "spec": nonsense(&mut random, 1), "status": nonsense(&mut random, 2) });
            let (kind, owner) = (*random.choice(Kind::ALL).unwrap(), random.u8(..12));
            object(kind, &format!("o{number}"), &format!("o{owner}"), json)
        });
        let graph = graph(&Vec::from_iter(made), 700);
        assert!(!serde_json::to_string(&Overview::of(&graph)).unwrap().contains("\\u001b"));
        for object in graph.objects() {
            let (explanation, mut all) = (explain(&graph, object, Detail::Folded), Vec::new());
            flatten(&explanation.tree, &mut all);
            let marked = Vec::from_iter(all.iter().filter(|it| it.is_blocker).map(|it| &it.object));
            assert_eq!(marked, Vec::from_iter(explanation.blocker.as_ref().map(|it| &it.object)));
            assert!(all.len() <= 12 && (object.health == Health::Ready || !marked.is_empty()));
            assert!(
                explanation.blocker.iter().all(|it| !it.cause.is_empty() && !it.advice.is_empty())
            );
            assert!(!serde_json::to_string(&explanation).unwrap().contains("\\u001b"));
        }
    }
}
