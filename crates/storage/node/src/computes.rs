//! Which computes a storage node has, and at which index.

use std::collections::BTreeMap;

use warren_api::dws::{SystemConfiguration, node_of_storage};
use warren_kit::{Cache, Cluster, Pass, Scope};
use warren_plan::names::{is_derived, system_key};
use warren_pool::Kind;

use crate::Agent;

/// The computes' names, by index.
pub type Computes = BTreeMap<usize, String>;

pub struct Source {
    node: String,
    served: Computes,
    /// Watched only where an index stands for a cable, which the administrator knows best.
    systems: Option<Cache<SystemConfiguration>>,
}

impl Source {
    pub fn new(cluster: &mut Cluster, agent: &Agent, served: Vec<String>) -> Self {
        let has_cables = agent.pool.kind() == Kind::Nvme;
        let systems = has_cables.then(|| cluster.cache(Scope::One(system_key())));
        Self { node: agent.node.clone(), served: served.into_iter().enumerate().collect(), systems }
    }

    pub fn now(&self, pass: &Pass) -> Computes {
        let system = self.systems.as_ref().and_then(|systems| systems.get(pass, &system_key()));
        // A SystemConfiguration that warren derived only repeats what this agent said.
        let mut nodes =
            system.iter().filter(|s| !is_derived(s)).flat_map(|s| &s.spec.storage_nodes);
        match nodes.find(|node| node_of_storage(&node.name) == self.node) {
            Some(node) => node.computes_access.iter().map(|c| (c.index, c.name.clone())).collect(),
            None => self.served.clone(),
        }
    }
}
