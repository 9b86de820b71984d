//! The demo's part on GPUs.

use std::io::Write;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Node;
use warren_api::nfd::FEATURE_NAMESPACE;
use warren_api::nvidia::ClusterPolicy;
use warren_kit::{Cluster, Key, Meta, Scope, wait_for};

use super::DEADLINE;
use crate::terminal::say;

const NODE: &str = "simulated-gpu";
/// All but the MIG manager, which waits to hear that the GPU can be divided.
const PROGRAMS: usize = 7;
const FEATURES: [(&str, &str); 3] = [
    ("pci-0302_10de.present", "true"),
    ("system-os_release.ID", "ubuntu"),
    ("system-os_release.VERSION_ID", "24.04"),
];

pub async fn show(cluster: &mut Cluster) -> Result<()> {
    let (nodes, sets) = (cluster.cache::<Node>(Scope::All), cluster.cache::<DaemonSet>(Scope::All));
    let mut node = Node { metadata: Key::global(NODE).metadata(), ..Node::default() };
    for (name, value) in FEATURES {
        node.set_label(&format!("{FEATURE_NAMESPACE}/{name}"), value);
    }
    say(
        "\n$ kubectl create -f -    # a simulated Node with a GPU's labels, and an empty ClusterPolicy",
    );
    nodes.create(&node).await?;
    cluster.cache(Scope::Unwatched).create(&ClusterPolicy::new("gpus")).await?;

    let reached = wait_for(|pass| {
        let (node, sets) = (nodes.get(pass, &node.key())?, sets.all(pass));
        let lines = Vec::from_iter(sets.iter().filter_map(|set| line(set, &node)));
        (lines.len() >= PROGRAMS).then_some(lines)
    });
    let lines = tokio::time::timeout(DEADLINE, reached).await.context("no DaemonSet was made")?;
    say(format_args!(
        "$ kubectl get daemonsets -A    # those that select {NODE}; no pod runs here"
    ));
    lines.iter().try_for_each(|line| writeln!(std::io::stdout(), "{line}"))?;
    Ok(())
}

fn line(set: &DaemonSet, node: &Node) -> Option<String> {
    let pod = set.spec.as_ref()?.template.spec.as_ref()?;
    let is_selected =
        pod.node_selector.as_ref()?.iter().all(|(key, value)| node.label(key) == Some(value));
    let image = pod.containers.first()?.image.as_ref().filter(|_| is_selected)?;
    Some(format!("{:38}{image}", set.name()))
}
