//! A node's NUMA zones, and how much of each is free for pods that need resources to themselves.
//!
//! Start at [`describe`]. It reads sysfs, the kubelet's configuration and its pod-resources
//! socket, and no API server. The same state always gives the same object.

mod client;
mod hardware;
mod policy;
#[cfg(test)]
mod tests;
mod wire;
mod zones;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use policy::{Command, Policy};
use warren_api::topology::{Attribute, NodeResourceTopology};

use crate::machine::Machine;

/// Where the kubelet keeps its state, which changes when it pins resources to a pod.
pub const KUBELET_FOLDER: &str = "/var/lib/kubelet";
const SOCKET: &str = "pod-resources/kubelet.sock";
const DEADLINE: Duration = Duration::from_secs(10);

/// Why a node could not be described.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", .path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(
        "cannot ask the kubelet at {KUBELET_FOLDER}/{SOCKET}: {0}; \
         check that it is running, and that this process is root"
    )]
    Kubelet(io::Error),
}

impl Error {
    fn file(path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::File { path: path.into(), cause }
    }
}

/// The node's zones, attributes and policies, with no metadata but its name. It gives up on a
/// kubelet that has not answered in ten seconds.
pub async fn describe(machine: &Machine, node: &str) -> Result<NodeResourceTopology, Error> {
    describe_within(machine, node, DEADLINE).await
}

async fn describe_within(
    machine: &Machine,
    node: &str,
    deadline: Duration,
) -> Result<NodeResourceTopology, Error> {
    let socket = machine.find(Path::new(KUBELET_FOLDER).join(SOCKET)).map_err(Error::Kubelet)?;
    let replies = tokio::time::timeout(deadline, client::query(&socket))
        .await
        .unwrap_or_else(|_| Err(io::Error::other(format!("no answer in {deadline:?}"))))
        .map_err(Error::Kubelet)?;
    let policy = Policy::read(machine, replies.pid.and_then(Command::of).as_ref())?;
    let hardware = hardware::read(machine)?;

    let pods = &replies.pods.pods;
    let attributes = [
        ("topologyManagerPolicy", policy.name()),
        ("topologyManagerScope", policy.scope()),
        ("nodeTopologyPodsFingerprint", &zones::fingerprint(pods)),
    ]
    .map(|(name, value)| Attribute::default().with_name(name).with_value(value));
    Ok(NodeResourceTopology::new(node)
        .with_zones(zones::zones(&hardware, &replies.allocatable, pods))
        .with_attributes(attributes)
        .with_topology_policies([policy.legacy_name()]))
}
