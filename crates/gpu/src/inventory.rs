//! The driver and validator that each node runs, beside what it should run. Pure.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::DaemonSet;
use warren_kit::{BriefNode, Meta};

use crate::labels::{self, deploys};
use crate::pod::BriefPod;
use crate::stack::{INSTALL_ANNOTATION, REVISION_ANNOTATION, TOOLKIT, set_name};
use crate::system::{SYSTEM_LABEL, System};

/// A node that is to have a driver, and what it runs.
#[derive(Clone, Copy)]
pub struct DriverNode<'a> {
    pub node: &'a BriefNode,
    pub set: &'a DaemonSet,
    pub driver: Option<&'a BriefPod>,
    pub validator: Option<&'a BriefPod>,
}

/// The DaemonSets and pods in the operands' namespace.
pub struct Inventory<'a> {
    sets: HashMap<&'a str, &'a DaemonSet>,
    /// Pods by node, and by whether each is the driver or the validator.
    placed: HashMap<(&'a str, bool), &'a BriefPod>,
    drivers: Vec<&'a BriefPod>,
}

impl<'a> Inventory<'a> {
    pub fn of(namespace: &str, sets: &'a [Arc<DaemonSet>], pods: &'a [Arc<BriefPod>]) -> Self {
        let sets = sets.iter().filter(|set| set.namespace() == namespace);
        let pods = pods.iter().map(|pod| &**pod).filter(|pod| pod.namespace() == namespace);
        let mut pods = Vec::from_iter(pods);
        // Of two pods on a node, the one that is not being deleted wins.
        pods.sort_by_key(|pod| !pod.is_deleting());
        Self {
            sets: sets.map(|set| (set.name(), &**set)).collect(),
            placed: pods.iter().map(|pod| ((pod.node(), pod.is_driver()), *pod)).collect(),
            drivers: pods.into_iter().filter(|pod| pod.is_driver()).collect(),
        }
    }

    /// Whether the DaemonSet's node selector takes in `node`.
    pub fn selects(&self, set: &str, node: &BriefNode) -> bool {
        let pod = self.sets.get(set).and_then(|set| set.spec.as_ref()?.template.spec.as_ref());
        let selector = pod.and_then(|pod| pod.node_selector.as_ref());
        selector.is_some_and(|it| it.iter().all(|(key, value)| node.label(key) == Some(value)))
    }

    pub fn driver_node(&self, node: &'a BriefNode) -> Option<DriverNode<'a>> {
        let set = self.sets.get(&*set_name(&system_of_driver(node)?))?;
        let pod = |is_driver| self.placed.get(&(node.name(), is_driver)).copied();
        Some(DriverNode { node, set, driver: pod(true), validator: pod(false) })
    }

    /// Drivers that have yet to get to their nodes, and are outdated already.
    pub fn outdated_and_unscheduled(&self) -> impl Iterator<Item = &'a BriefPod> {
        let is_outdated = |pod: &BriefPod| {
            let system = pod.label(SYSTEM_LABEL).and_then(System::parse);
            let set = system.and_then(|system| self.sets.get(&*set_name(&system)));
            set.is_some_and(|set| is_observed(set) && differ(set, pod, REVISION_ANNOTATION))
        };
        self.drivers.iter().copied().filter(move |pod| pod.node().is_empty() && is_outdated(pod))
    }

    /// The container runtime that the toolkit has set up.
    pub fn runtime(&self) -> Option<&'a str> {
        let pod = self.sets.get(TOOLKIT)?.spec.as_ref()?.template.spec.as_ref()?;
        let variables = pod.containers.first()?.env.as_ref()?;
        variables.iter().find(|it| it.name == "RUNTIME")?.value.as_deref()
    }

    pub fn has_first_generation_drivers(&self) -> bool {
        self.drivers.iter().any(|pod| pod.is_first_generation())
    }
}

impl DriverNode<'_> {
    pub fn is_outdated(&self) -> bool {
        self.differs_in(REVISION_ANNOTATION)
    }

    pub fn needs_reinstall(&self) -> bool {
        self.differs_in(INSTALL_ANNOTATION)
    }

    /// Whether the driver pod belongs to a DaemonSet of NVIDIA's operator, which would recreate it.
    pub fn has_foreign_driver(&self) -> bool {
        self.driver.is_some_and(|pod| pod.label(SYSTEM_LABEL).is_none() && !pod.owners().is_empty())
    }

    /// Whether the driver pod was created by NVIDIA's operator.
    pub fn has_inherited_driver(&self) -> bool {
        self.driver.is_some_and(|pod| pod.annotation(REVISION_ANNOTATION).is_none())
    }

    pub fn runs_wanted_image(&self) -> bool {
        let pod = self.set.spec.as_ref().and_then(|it| it.template.spec.as_ref());
        let wanted = pod.and_then(|it| it.containers.first()?.image.as_deref());
        self.driver.is_some_and(|pod| wanted.is_some_and(|image| pod.runs(image)))
    }

    pub fn wanted_revision(&self) -> Option<&str> {
        wanted(self.set, REVISION_ANNOTATION)
    }

    /// Whether a pod that is made now is of the DaemonSet's latest template.
    pub fn is_set_observed(&self) -> bool {
        is_observed(self.set)
    }

    fn differs_in(&self, digest: &str) -> bool {
        let has_new_system = labels::new_system(self.node).is_some();
        self.driver.is_some_and(|pod| has_new_system || differ(self.set, pod, digest))
    }
}

/// The system whose driver `node` is to run, if any.
pub fn system_of_driver(node: &BriefNode) -> Option<System> {
    System::recorded_on(node).filter(|_| deploys(node, "driver"))
}

fn wanted<'a>(set: &'a DaemonSet, digest: &str) -> Option<&'a str> {
    Some(set.spec.as_ref()?.template.metadata.as_ref()?.annotations.as_ref()?.get(digest)?)
}

fn differ(set: &DaemonSet, pod: &BriefPod, digest: &str) -> bool {
    pod.annotation(digest) != wanted(set, digest)
}

fn is_observed(set: &DaemonSet) -> bool {
    set.status.as_ref().and_then(|status| status.observed_generation) == set.metadata.generation
}
