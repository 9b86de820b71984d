//! Choosing nodes for a scheduler that chooses none.

use std::cmp::Reverse;

use warren_api::dws::{
    AllocationStrategy, ComputeNode, PlacedAllocationSet, PlacedNode, RequiredAllocationSet,
    node_of_storage,
};
use warren_meta::Meta;

use super::{Error, Inventory, holds_mgt, is_spread};
use crate::counts;

impl Inventory<'_> {
    /// Puts storage beside `computes`. If they are not known yet, it goes to the nodes that
    /// have most left besides the bytes `promised` to other jobs.
    pub fn place(
        &self,
        wanted: &[RequiredAllocationSet],
        computes: &[ComputeNode],
        promised: impl Fn(&str) -> u64,
    ) -> Result<Vec<PlacedAllocationSet>, Error> {
        let beside =
            counts::by_node(computes.iter().filter_map(|c| Some((self.node_of(&c.name)?, 1))));
        let mut placed = Vec::<PlacedAllocationSet>::new();
        for set in wanted {
            let mut usable: Vec<_> =
                self.storages.keys().copied().filter(|n| self.check_node(n, set).is_ok()).collect();
            usable.sort_by_cached_key(|&node| {
                let mut targets = placed.iter().flat_map(|set| &set.storage);
                let is_in_the_way =
                    is_spread(set) && targets.any(|other| node_of_storage(&other.name) == node);
                let size = self.storages[node].status.as_ref().map_or(0, |status| status.capacity);
                let left = size.saturating_sub(promised(node));
                (is_in_the_way, !beside.contains_key(node), Reverse(left))
            });
            let is_per_compute = set.allocation_strategy == AllocationStrategy::PerCompute;
            let counts = if is_per_compute && !computes.is_empty() {
                self.check_attached(beside.clone(), computes)?;
                beside.clone().into_iter().collect()
            } else {
                self.spread(set, usable)?
            };
            let total: usize = counts.iter().map(|(_, count)| count).sum();
            let parts = if is_per_compute { 1 } else { total as u64 };
            let nodes = counts.into_iter().map(|(node, count)| {
                let name = self.storages.get(node).map_or(node, |storage| storage.name());
                PlacedNode::default().with_name(name).with_allocation_count(count)
            });
            placed.push(
                PlacedAllocationSet::default()
                    .with_label(set.label.as_str())
                    .with_allocation_size(set.minimum_capacity.div_ceil(parts))
                    .with_storage(nodes.collect::<Vec<_>>()),
            );
        }
        Ok(placed)
    }

    /// Deals the set's allocations out to `nodes`, which has the best first.
    fn spread<'a>(
        &self,
        set: &RequiredAllocationSet,
        mut nodes: Vec<&'a str>,
    ) -> Result<Vec<(&'a str, usize)>, Error> {
        if nodes.is_empty() {
            return Err(Error::NoCandidate(set.constraints.labels.join(", ")));
        }
        let too_few = || Error::TooFewNodes(set.label.to_string());
        if holds_mgt(set) {
            let free = nodes.iter().position(|node| !self.with_mgt.contains(*node));
            nodes[..=free.ok_or_else(too_few)?].rotate_right(1);
        }
        let by_scale =
            set.constraints.scale.map(|tenths| (nodes.len() * tenths as usize).div_ceil(10));
        let total = match set.allocation_strategy {
            AllocationStrategy::AcrossServers => {
                set.constraints.count.map(|count| count as usize).or(by_scale).unwrap_or(1).max(1)
            }
            _ => 1,
        };
        if is_spread(set) && total > nodes.len() {
            return Err(too_few());
        }
        let share = |position| total / nodes.len() + usize::from(position < total % nodes.len());
        Ok(nodes.iter().take(total).enumerate().map(|(i, node)| (*node, share(i))).collect())
    }
}
