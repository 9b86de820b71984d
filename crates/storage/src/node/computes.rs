//! Which computes a storage node has, and at which index.

use std::collections::BTreeMap;

use warren_api::dws::SystemConfiguration;
use warren_kit::{Cache, Cluster, Key, Meta, Pass, Scope};

use super::Agent;
use super::pool::Kind;
use crate::names::SYSTEM_NAMESPACE;

/// The generation that the operator last derived. Any later one is an administrator's.
const DERIVED_GENERATION: &str = "warren.internal/derived-generation";

/// Their names, by index.
pub type Computes = BTreeMap<usize, String>;

pub struct Source {
    node: String,
    served: Computes,
    /// Only where an index stands for a cable, which the administrator knows best.
    systems: Option<Cache<SystemConfiguration>>,
}

impl Source {
    pub fn new(cluster: &mut Cluster, agent: &Agent, served: Vec<String>) -> Self {
        let is_cabled = agent.pool.kind() == Kind::Nvme;
        let systems = is_cabled.then(|| cluster.cache(Scope::One(system_key())));
        Self { node: agent.node.clone(), served: served.into_iter().enumerate().collect(), systems }
    }

    pub fn now(&self, pass: &Pass) -> Computes {
        let system = self.systems.as_ref().and_then(|systems| systems.get(pass, &system_key()));
        // One that warren derived only repeats what this agent said.
        let mut nodes =
            system.iter().filter(|s| !is_derived(s)).flat_map(|s| &s.spec.storage_nodes);
        match nodes.find(|node| node.name == self.node) {
            Some(node) => node.computes_access.iter().map(|c| (c.index, c.name.clone())).collect(),
            None => self.served.clone(),
        }
    }
}

fn system_key() -> Key {
    Key::new(SYSTEM_NAMESPACE, "default")
}

fn is_derived(system: &SystemConfiguration) -> bool {
    let generation = system.metadata.generation.unwrap_or(0);
    system.annotation(DERIVED_GENERATION) == Some(&generation.to_string())
}
