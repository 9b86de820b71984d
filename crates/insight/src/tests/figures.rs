//! Figures that must not mislead: a copy's progress, a pool's use, and which job is meant.

use serde_json::{Value, json};

use super::{START, graph, object, why};
use crate::kind::Kind::{self, *};
use crate::why::Detail;
use crate::{Health, Overview};

/// A job in DataIn with two `copy_in`s and so many computes, and its copies' directives and figures.
fn progress(computes: usize, copies: &[(u8, u64, u64, bool)]) -> String {
    let drivers = [1, 2].map(|_| json!({ "driverID": "nnf", "watchState": "DataIn" }));
    let job = json!({ "spec": { "desiredState": "DataIn" }, "status": { "state": "DataIn", "drivers": drivers } });
    let listed = json!({ "data": vec![json!({ "name": "c" }); computes] });
    let copies = copies.iter().enumerate().map(|(at, (directive, copied, found, listing))| {
        let labels = json!({ "dm.cray.hpe.com/initiator": "copy_in", "nnf.cray.hpe.com/directive_index": directive.to_string() });
        let figures = json!({ "bytesCopied": copied, "bytesFound": found, "listing": listing });
        let json = json!({ "metadata": { "labels": labels }, "status": { "state": "Running", "commandStatus": figures } });
        object(NnfDataMovement, &format!("copy-{at}"), "job", json)
    });
    let objects = [object(Workflow, "job", "", job), object(Computes, "listed", "job", listed)];
    let overview = Overview::of(&graph(&Vec::from_iter(objects.into_iter().chain(copies)), 0));
    overview.jobs[0].copy.as_ref().unwrap().to_string()
}

#[test]
fn a_percentage_is_given_only_once_it_cannot_go_back() {
    let cases: [(_, &[_], _); 6] = [
        (1, &[(1, 0, 0, false)], "starting to copy in"),
        (1, &[(1, 50, 100, false)], "50 B copied in so far"),
        (1, &[(1, 50, 100, false), (2, 0, 0, false)], "50 B copied in so far"),
        (1, &[(1, 50, 100, false), (2, 10, 20, true)], "60 B copied in so far"),
        (2, &[(1, 50, 100, false), (2, 10, 300, false)], "60 B copied in so far"),
        (1, &[(1, 50, 100, false), (2, 10, 300, false)], "15% of 400 B copied in"),
    ];
    for (computes, copies, expected) in cases {
        assert_eq!(progress(computes, copies), expected);
    }
}

fn pool_with(reserved: u64) -> Vec<(Kind, Value)> {
    let on_node = json!({ "annotations": { "warren.internal/node": "node" } });
    let block = json!({ "metadata": on_node, "status": { "ready": true, "allocations": [{ "capacityAllocated": reserved }] } });
    vec![
        object(Storage, "node", "", json!({ "status": { "status": "Ready", "capacity": 1000 } })),
        object(
            NnfNode,
            "report",
            "",
            json!({ "spec": { "name": "node" }, "status": { "capacityAllocated": 500 } }),
        ),
        object(NnfNodeBlockStorage, "block", "", block),
    ]
}

#[test]
fn a_pool_is_as_full_as_what_is_reserved_whatever_its_node_last_said() {
    for (reserved, health) in [(0, Health::Ready), (899, Health::Ready), (900, Health::Warning)] {
        let node = Overview::of(&graph(&pool_with(reserved), 0)).nodes.remove(0);
        assert_eq!(
            (node.space.used_bytes, node.space.free_bytes, node.row.health),
            (reserved, 1000 - reserved, health)
        );
    }
}

#[test]
fn a_full_pool_does_not_hide_that_its_agent_has_stopped() {
    let agent = super::crashing_pod("", json!({ "app.kubernetes.io/name": "warren-agent" }));
    let mut objects = [pool_with(999), vec![agent]].concat();
    objects[3].1["spec"]["nodeName"] = json!("node");
    let blocker = why(&graph(&objects, 0), "node", Detail::Folded).blocker.unwrap();
    assert_eq!((blocker.object.kind, blocker.health), (Pod, Health::Failed));
}

#[test]
fn a_jobs_id_means_its_running_job_or_else_its_latest_record() {
    let record = |name, ended| {
        object(
            JobRecord,
            name,
            "",
            json!({ "spec": { "workflow": "it", "jobID": "7", "ended": ended } }),
        )
    };
    let mut objects = vec![
        record("a", "2030-01-01T00:00:01.000000Z"),
        record("b", "2030-01-01T00:00:03.000000Z"),
        record("c", START),
        object(Workflow, "requeued", "", json!({ "spec": { "jobID": 7 } })),
    ];
    let found =
        |objects: &[_], words| why(&graph(objects, 9), words, Detail::Folded).tree.object.name;
    assert_eq!(
        ["7", "job/7", "it", "job/default/it"].map(|words| found(&objects, words)),
        ["requeued", "requeued", "b", "b"]
    );
    objects.pop();
    assert_eq!(found(&objects, "7"), "b");
}

#[test]
fn an_agent_whose_pod_stays_unready_has_stopped() {
    let labels = json!({ "app.kubernetes.io/name": "warren-agent" });
    let pod = json!({ "metadata": { "labels": labels }, "spec": { "nodeName": "node" }, "status": { "phase": "Pending" } });
    let objects = [pool_with(0), vec![object(Pod, "agent", "", pod)]].concat();
    let state = |seconds| Overview::of(&graph(&objects, seconds)).nodes.remove(0).row.state;
    assert_eq!([30, 90].map(state), ["Ready", "no agent"]);
}

#[test]
fn another_warning_does_not_hide_a_full_pool() {
    let mut objects = pool_with(990);
    objects[0].1["status"]["message"] = json!("some data is unaccounted for");
    let cause = why(&graph(&objects, 0), "node", Detail::Folded).blocker.unwrap().cause;
    assert!(cause.contains("unaccounted for; the pool of node is 99% used"), "{cause}");
}
