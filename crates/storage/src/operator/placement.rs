//! Checking a scheduler's choice of nodes, and choosing for one that makes none. All of it is pure.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use warren_api::dws::{
    ComputeNode, ErrorType, PlacedAllocationSet, PlacedNode, RequiredAllocationSet, ResourceStatus,
    Severity, Storage, StorageState,
};
use warren_kit::Meta;

use crate::outcome::Fault;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("Servers must hold exactly the allocation sets [{wanted}], but holds [{given}]")]
    WrongSets { wanted: String, given: String },
    #[error("the allocation set {0} in Servers names no storage node")]
    NoNodes(String),
    #[error("Servers gives {given} bytes to each {label} allocation, but {wanted} are needed")]
    TooSmall { label: String, given: u64, wanted: u64 },
    #[error("{0} is not a storage node: it has no Storage")]
    UnknownNode(String),
    #[error("the storage node {node} is {status}, and takes no new jobs")]
    NodeNotReady { node: String, status: ResourceStatus },
    #[error("the storage node {node} lacks the label {label}, which the profile asks for")]
    MissingLabel { node: String, label: String },
    #[error("no storage node is Ready with the labels {0}")]
    NoCandidate(String),
    #[error("the job's Computes lists no node")]
    NoComputes,
    #[error("the compute {0} is listed twice")]
    RepeatedCompute(String),
    #[error("the compute {0} is not attached to any storage node")]
    UnknownCompute(String),
    #[error("the compute {0} is not attached to a storage node that has an allocation left for it")]
    NoAllocationFor(String),
    #[error(
        "the pool of {node} does not serve the compute {compute}, which would have to be on the same machine"
    )]
    OtherMachine { compute: String, node: String },
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::Wlm, Severity::Fatal)
    }
}

/// The storage nodes, and the computes attached to them.
pub struct Inventory<'a> {
    storages: BTreeMap<&'a str, &'a Storage>,
    node_of_compute: HashMap<&'a str, &'a str>,
}

impl<'a> Inventory<'a> {
    pub fn new(storages: &'a [Arc<Storage>]) -> Self {
        let attachments = storages.iter().flat_map(|storage| {
            let computes = storage.status.iter().flat_map(|status| &status.access.computes);
            computes.map(|compute| (compute.name.as_str(), storage.name()))
        });
        Self {
            storages: storages.iter().map(|storage| (storage.name(), &**storage)).collect(),
            node_of_compute: attachments.collect(),
        }
    }

    pub fn node_of(&self, compute: &str) -> Option<&'a str> {
        self.node_of_compute.get(compute).copied()
    }

    /// The machine's compute, if it has just one.
    pub fn only_compute(&self) -> Option<&'a str> {
        self.node_of_compute.keys().next().copied().filter(|_| self.node_of_compute.len() == 1)
    }

    /// One allocation beside each of `computes`. If they are not known yet, just one, on the
    /// node that has most left besides the bytes `promised` to other jobs.
    pub fn place(
        &self,
        wanted: &RequiredAllocationSet,
        computes: &[ComputeNode],
        promised: impl Fn(&str) -> u64,
    ) -> Result<PlacedAllocationSet, Error> {
        let mut counts = BTreeMap::<&str, usize>::new();
        for ComputeNode { name, .. } in computes {
            let node = self.node_of(name).ok_or_else(|| Error::UnknownCompute(name.clone()))?;
            *counts.entry(node).or_default() += 1;
        }
        if counts.is_empty() {
            let usable = self.storages.keys().filter(|node| self.check_node(node, wanted).is_ok());
            let size = |node: &str| {
                self.storages[node].status.as_ref().map_or(0, |status| status.capacity)
            };
            let roomiest =
                usable.rev().max_by_key(|node| size(node).saturating_sub(promised(node)));
            let none = || Error::NoCandidate(wanted.constraints.labels.join(", "));
            counts.insert(roomiest.ok_or_else(none)?, 1);
        }
        let nodes = counts.into_iter().map(|(node, count)| {
            PlacedNode::default().with_name(node).with_allocation_count(count)
        });
        Ok(PlacedAllocationSet::default()
            .with_label(wanted.label.as_str())
            .with_allocation_size(wanted.minimum_capacity)
            .with_storage(nodes.collect::<Vec<_>>()))
    }

    /// Checks per-compute sets. `computes` may still be empty, as some schedulers name them later.
    pub fn check(
        &self,
        wanted: &[RequiredAllocationSet],
        placed: &[PlacedAllocationSet],
        computes: &[ComputeNode],
    ) -> Result<(), Error> {
        let wrong_sets = || Error::WrongSets {
            wanted: wanted.iter().map(|set| set.label.as_str()).collect::<Vec<_>>().join(", "),
            given: placed.iter().map(|set| set.label.as_str()).collect::<Vec<_>>().join(", "),
        };
        if wanted.len() != placed.len() {
            return Err(wrong_sets());
        }
        for wanted in wanted {
            let placed = placed.iter().find(|set| set.label == wanted.label.as_str());
            self.check_set(wanted, placed.ok_or_else(wrong_sets)?, computes)?;
        }
        Ok(())
    }

    fn check_set(
        &self,
        wanted: &RequiredAllocationSet,
        placed: &PlacedAllocationSet,
        computes: &[ComputeNode],
    ) -> Result<(), Error> {
        let label = placed.label.clone();
        if placed.storage.is_empty() {
            return Err(Error::NoNodes(label));
        }
        if placed.allocation_size < wanted.minimum_capacity {
            let (given, wanted) = (placed.allocation_size, wanted.minimum_capacity);
            return Err(Error::TooSmall { label, given, wanted });
        }
        let mut unclaimed = HashMap::<&str, usize>::new();
        for node in &placed.storage {
            self.check_node(&node.name, wanted)?;
            let count = unclaimed.entry(&node.name).or_default();
            *count = count.saturating_add(node.allocation_count);
        }
        check_distinct(computes)?;
        for ComputeNode { name, .. } in computes {
            let node = self.node_of(name).ok_or_else(|| Error::UnknownCompute(name.clone()))?;
            let count = unclaimed.get_mut(node).filter(|count| **count > 0);
            *count.ok_or_else(|| Error::NoAllocationFor(name.clone()))? -= 1;
        }
        Ok(())
    }

    fn check_node(&self, node: &str, wanted: &RequiredAllocationSet) -> Result<(), Error> {
        let storage = self.storages.get(node).ok_or_else(|| Error::UnknownNode(node.into()))?;
        let status = match storage.spec.state {
            StorageState::Enabled => storage.status.as_ref().and_then(|status| status.status),
            _ => Some(ResourceStatus::Disabled),
        };
        if status != Some(ResourceStatus::Ready) {
            let status = status.unwrap_or(ResourceStatus::Unknown);
            return Err(Error::NodeNotReady { node: node.into(), status });
        }
        let lacks = |label: &&String| match label.split_once('=') {
            Some((key, value)) => storage.label(key) != Some(value),
            None => storage.label(label).is_none(),
        };
        match wanted.constraints.labels.iter().find(lacks) {
            Some(label) => Err(Error::MissingLabel { node: node.into(), label: label.clone() }),
            None => Ok(()),
        }
    }
}

pub fn check_distinct(computes: &[ComputeNode]) -> Result<(), Error> {
    let mut seen = HashSet::new();
    match computes.iter().find(|compute| !seen.insert(&compute.name)) {
        Some(repeated) => Err(Error::RepeatedCompute(repeated.name.clone())),
        None => Ok(()),
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;
    use serde_json::{from_value, json};

    use super::*;

    /// `a` and `b` with the computes `a0` to `b2`, and `down`, which is offline.
    pub fn rack() -> Vec<Arc<Storage>> {
        let storage = |(name, status): (&str, &str)| {
            let computes = [0, 1, 2].map(|index| json!({ "name": format!("{name}{index}") }));
            let storage = json!({
                "metadata": { "name": name, "labels": { "tier": "fast" } },
                "status": { "status": status, "capacity": 100, "access": { "computes": computes } },
            });
            Arc::new(from_value(storage).unwrap())
        };
        [("a", "Ready"), ("b", "Ready"), ("down", "Offline")].map(storage).into()
    }

    pub fn computes(names: &[&str]) -> Vec<ComputeNode> {
        names.iter().map(|&name| ComputeNode::default().with_name(name)).collect()
    }

    fn wanted(label: &str) -> RequiredAllocationSet {
        let constraints = json!({ "labels": [label] });
        from_value(json!({ "label": "xfs", "minimumCapacity": 10, "constraints": constraints }))
            .unwrap()
    }

    fn placed(label: &str, size: u64, nodes: &[(&str, usize)]) -> PlacedAllocationSet {
        let nodes: Vec<_> =
            nodes.iter().map(|(n, c)| json!({ "name": n, "allocationCount": c })).collect();
        from_value(json!({ "label": label, "allocationSize": size, "storage": nodes })).unwrap()
    }

    #[test]
    fn a_schedulers_mistake_is_named() {
        let cases: [(_, &[&str], _); 10] = [
            (placed("xfs", 10, &[("a", 1), ("a", 1)]), &["a0", "a2"], ""),
            (placed("xfs", 11, &[("a", 1)]), &[], ""),
            (placed("raw", 10, &[("a", 1)]), &[], "sets [xfs], but holds [raw]"),
            (placed("xfs", 10, &[]), &[], "names no storage node"),
            (placed("xfs", 9, &[("a", 1)]), &[], "gives 9 bytes"),
            (placed("xfs", 10, &[("z", 1)]), &[], "z is not a storage node"),
            (placed("xfs", 10, &[("down", 1)]), &[], "down is Offline"),
            (placed("xfs", 10, &[("a", 2)]), &["a0", "a0"], "a0 is listed twice"),
            (
                placed("xfs", 10, &[("a", 1)]),
                &["a0", "a1"],
                "a1 is not attached to a storage node that",
            ),
            (placed("xfs", 10, &[("a", 1)]), &["z0"], "z0 is not attached to any"),
        ];
        let rack = rack();
        for (placed, names, expected) in cases {
            let outcome =
                Inventory::new(&rack).check(&[wanted("tier=fast")], &[placed], &computes(names));
            let message = outcome.err().map(|error| error.to_string()).unwrap_or_default();
            assert!(
                message.contains(expected) && message.is_empty() == expected.is_empty(),
                "{message}"
            );
        }
    }

    #[test]
    fn without_computes_the_roomiest_usable_node_is_chosen() {
        let rack = rack();
        let place = |label| {
            Inventory::new(&rack).place(&wanted(label), &[], |node| if node == "a" { 2 } else { 1 })
        };
        assert_eq!(place("tier"), Ok(placed("xfs", 10, &[("b", 1)])));
        assert_eq!(place("tier=slow"), Err(Error::NoCandidate("tier=slow".into())));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn our_own_placement_passes_our_own_check(
            names in prop::sample::subsequence(vec!["a0", "a1", "a2", "b0", "b1", "b2"], 1..=6),
        ) {
            let (rack, wanted, computes) = (rack(), wanted("tier=fast"), computes(&names));
            let inventory = Inventory::new(&rack);
            let placed = inventory.place(&wanted, &computes, |_| 0)?;
            let total: usize = placed.storage.iter().map(|node| node.allocation_count).sum();
            prop_assert_eq!(total, names.len());
            prop_assert_eq!(inventory.check(&[wanted], &[placed], &computes), Ok(()));
        }
    }
}
