//! Reserving the storage nodes: other pods are evicted from them once, and then kept off.
//!
//! Each round is finished on all nodes before the next starts, so that an evicted pod cannot land
//! on another storage node. The nodes themselves are the record of how far it has come.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Taint;
use warren_api::dws::node_of_storage;
use warren_api::nnf::labels::{STORAGE_NODE, TAINTS_AND_LABELS_COMPLETED};
use warren_kit::{BriefNode, Key, Meta, Pass, Result, finish_all};
use warren_plan::names::system_key;

use crate::Operator;

const KEEP_OFF: &str = "NoSchedule";
const EVICT: &str = "NoExecute";
/// Kubernetes evicts by the taints that it finds when it looks, and could miss a briefer one.
const EVICTION_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Round {
    KeepOff,
    Evict,
    Finish,
}

pub async fn reconcile(operator: &Operator, pass: &Pass) -> Result<()> {
    let system = operator.systems.get(pass, &system_key());
    let listed = system.iter().flat_map(|system| &system.spec.storage_nodes);
    let keys: BTreeSet<_> = listed.map(|node| Key::global(node_of_storage(&node.name))).collect();
    let nodes: Vec<_> = keys.iter().filter_map(|key| operator.nodes.get(pass, key)).collect();
    let Some(round) = next_round(nodes.iter().map(|node| &**node)) else { return Ok(()) };
    if round == Round::Finish && !pass.has_lasted("eviction", EVICTION_TIME) {
        return Ok(());
    }
    let due = nodes.iter().filter(|node| due(node) == Some(round));
    let writes = due.map(|node| operator.nodes.update(node, |node| take(node, round)));
    finish_all(writes).await.map(drop)
}

fn next_round<'a>(nodes: impl IntoIterator<Item = &'a BriefNode>) -> Option<Round> {
    nodes.into_iter().filter_map(due).min()
}

fn due(node: &BriefNode) -> Option<Round> {
    let is_kept = node.label(STORAGE_NODE) == Some("true") && has_taint(node, KEEP_OFF);
    let is_completed = node.label(TAINTS_AND_LABELS_COMPLETED) == Some("true");
    match (is_kept, has_taint(node, EVICT), is_completed) {
        (true, false, true) => None,
        (true, false, false) => Some(Round::Evict),
        (true, true, false) => Some(Round::Finish),
        _ => Some(Round::KeepOff),
    }
}

fn take(node: &mut BriefNode, round: Round) {
    match round {
        Round::KeepOff => {
            node.remove_label(TAINTS_AND_LABELS_COMPLETED);
            node.set_label(STORAGE_NODE, "true");
            add_taint(node, KEEP_OFF);
        }
        Round::Evict => add_taint(node, EVICT),
        Round::Finish => {
            taints_without(node, EVICT);
            node.set_label(TAINTS_AND_LABELS_COMPLETED, "true");
        }
    }
}

fn has_taint(node: &BriefNode, effect: &str) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
    taints
        .any(|t| t.key == STORAGE_NODE && t.effect == effect && t.value.as_deref() == Some("true"))
}

/// A node may have only one taint of a key and an effect, so one with another value gives way.
fn add_taint(node: &mut BriefNode, effect: &str) {
    taints_without(node, effect).push(Taint {
        key: STORAGE_NODE.into(),
        value: Some("true".into()),
        effect: effect.into(),
        time_added: None,
    });
}

fn taints_without<'a>(node: &'a mut BriefNode, effect: &str) -> &'a mut Vec<Taint> {
    let taints = node.spec.get_or_insert_default().taints.get_or_insert_default();
    taints.retain(|taint| taint.key != STORAGE_NODE || taint.effect != effect);
    taints
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{from_value, json};

    use super::*;

    fn node([label, keep_off, evict, completed]: [Option<bool>; 4]) -> BriefNode {
        let ours =
            [(KEEP_OFF, keep_off), (EVICT, evict)].into_iter().filter_map(|(effect, value)| {
                Some(json!({ "key": STORAGE_NODE, "effect": effect, "value": value?.to_string() }))
            });
        let taints: Vec<_> =
            [json!({ "key": "site", "effect": EVICT })].into_iter().chain(ours).collect();
        let mut node: BriefNode = from_value(json!({ "spec": { "taints": taints } })).unwrap();
        for (key, value) in [(STORAGE_NODE, label), (TAINTS_AND_LABELS_COMPLETED, completed)] {
            value.iter().for_each(|value| node.set_label(key, value.to_string()));
        }
        node
    }

    proptest! {
        /// One write at a time, as if the operator died after each.
        #[test]
        fn from_any_start_no_pod_is_evicted_until_every_node_keeps_it_off(
            starts in prop::collection::vec(any::<[Option<bool>; 4]>(), 1..5),
        ) {
            let mut nodes: Vec<_> = starts.into_iter().map(node).collect();
            let unfinished: Vec<_> = nodes.iter().map(|node| due(node).is_some()).collect();
            let mut finished = vec![false; nodes.len()];
            for _ in 0..3 * nodes.len() {
                let Some(round) = next_round(&nodes) else { break };
                let at = nodes.iter().position(|node| due(node) == Some(round)).unwrap();
                prop_assert!(round == Round::KeepOff || nodes.iter().all(|n| has_taint(n, KEEP_OFF)));
                finished[at] = round == Round::Finish && has_taint(&nodes[at], EVICT);
                take(&mut nodes[at], round);
            }
            prop_assert_eq!(finished, unfinished);
            for node in &nodes {
                prop_assert_eq!(node.label(STORAGE_NODE), Some("true"));
                prop_assert_eq!(node.label(TAINTS_AND_LABELS_COMPLETED), Some("true"));
                prop_assert!(has_taint(node, KEEP_OFF) && !has_taint(node, EVICT));
                prop_assert_eq!(&json!(node)["spec"]["taints"][0]["key"], "site");
            }
        }
    }
}
