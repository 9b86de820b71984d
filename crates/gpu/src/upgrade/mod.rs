//! Replacing drivers node by node. All of it is pure.
//!
//! Start at [`next`], which takes one node one step on. Where a node has got to is kept on the
//! Node, and written in one step with its cordon, so that the operator can stop at any point.

mod evictions;
mod progress;
mod slots;
mod step;

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Node;
use warren_kit::Meta;

pub use self::progress::{Progress, State};
pub use self::slots::{Share, free_slots, most_unavailable};
pub use self::step::{Occupants, Turn, next, occupants_needed, would_take_slot};
use crate::labels::deploys;
use crate::pod::BriefPod;
use crate::stack::{DRIVER, INSTALL_ANNOTATION, REVISION_ANNOTATION, set_name};
use crate::system::{SYSTEM_LABEL, System};

/// A node that is to have a driver, and what it runs.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub node: &'a Node,
    pub set: &'a DaemonSet,
    pub driver: Option<&'a BriefPod>,
    pub validator: Option<&'a BriefPod>,
}

/// What runs in the programs' namespace.
pub struct Survey<'a> {
    sets: HashMap<&'a str, &'a DaemonSet>,
    /// By node, and by whether it is the driver.
    pods: HashMap<(&'a str, bool), &'a BriefPod>,
}

impl<'a> Survey<'a> {
    pub fn of(namespace: &str, sets: &'a [Arc<DaemonSet>], pods: &'a [Arc<BriefPod>]) -> Self {
        let sets = sets.iter().filter(|set| set.namespace() == namespace);
        let mut pods = Vec::from_iter(pods.iter().filter(|pod| pod.namespace() == namespace));
        // Of two, the one that is not on its way out.
        pods.sort_by_key(|pod| !pod.is_deleting());
        let place = |pod: &'a BriefPod| (pod.node(), pod.label("app") == Some(DRIVER));
        Self {
            sets: sets.map(|set| (set.name(), &**set)).collect(),
            pods: pods.into_iter().map(|pod| (place(pod), &**pod)).collect(),
        }
    }

    /// Whether the DaemonSet's node selector takes in `node`.
    pub fn selects(&self, set: &str, node: &Node) -> bool {
        let pod = self.sets.get(set).and_then(|set| set.spec.as_ref()?.template.spec.as_ref());
        let selector = pod.and_then(|pod| pod.node_selector.as_ref());
        selector.is_some_and(|it| it.iter().all(|(key, value)| node.label(key) == Some(value)))
    }

    pub fn site(&self, node: &'a Node) -> Option<Site<'a>> {
        let system = System::recorded_on(node).filter(|_| deploys(node, "driver"))?;
        let pod = |is_driver| self.pods.get(&(node.name(), is_driver)).copied();
        Some(Site {
            node,
            set: self.sets.get(&*set_name(&system))?,
            driver: pod(true),
            validator: pod(false),
        })
    }
}

impl Site<'_> {
    pub fn is_outdated(&self) -> bool {
        self.differs_in(REVISION_ANNOTATION)
    }

    /// Whether its pod belongs to a DaemonSet of NVIDIA's operator, which would make it again.
    pub fn has_foreign_driver(&self) -> bool {
        self.driver.is_some_and(|pod| pod.label(SYSTEM_LABEL).is_none() && pod.has_owner())
    }

    fn needs_reinstall(&self) -> bool {
        self.differs_in(INSTALL_ANNOTATION)
    }

    fn differs_in(&self, digest: &str) -> bool {
        let template = self.set.spec.as_ref().and_then(|spec| spec.template.metadata.as_ref());
        let wanted = template.and_then(|it| it.annotations.as_ref()?.get(digest));
        self.driver.is_some_and(|pod| pod.annotation(digest) != wanted.map(String::as_str))
    }

    /// Whether a pod that is made now is of the DaemonSet's latest template.
    fn is_set_seen(&self) -> bool {
        self.set.status.as_ref().and_then(|it| it.observed_generation)
            == self.set.metadata.generation
    }
}

fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

/// Whether pods may be using `driver`, on `node`.
pub fn is_in_use(node: &Node, driver: &BriefPod) -> bool {
    driver.label("app") == Some(DRIVER)
        && driver.node() == node.name()
        && driver.is_ready()
        && !is_cordoned(node)
}

#[cfg(test)]
mod tests;
