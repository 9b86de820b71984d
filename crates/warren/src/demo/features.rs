//! The demo's part on node features.

use std::io::Write;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use warren_api::nfd::FEATURE_NAMESPACE;
use warren_api::nfd_operator::NodeFeatureDiscovery;
use warren_kit::{Cluster, Meta, Scope, wait_for};

use super::DEADLINE;
use crate::terminal::say;

pub async fn show(cluster: &mut Cluster) -> Result<()> {
    let discovery = NodeFeatureDiscovery::new("default", "features");
    say("\n$ kubectl create -f -    # an empty NodeFeatureDiscovery");
    cluster.cache(Scope::Unwatched).create(&discovery).await?;

    let nodes = cluster.cache::<Node>(Scope::All);
    let labelled =
        wait_for(|pass| nodes.all(pass).into_iter().find(|node| !features(node).is_empty()));
    let node = tokio::time::timeout(DEADLINE, labelled).await.context("no Node was labelled")?;
    say(format_args!("$ kubectl get node {} --show-labels", node.name()));
    let (flags, others): (Vec<_>, Vec<_>) =
        features(&node).into_iter().partition(|label| label.contains("/cpu-cpuid."));
    others.iter().try_for_each(|label| writeln!(std::io::stdout(), "{label}"))?;
    say(format_args!("... and {} of the processor's flags", flags.len()));
    Ok(())
}

fn features(node: &Node) -> Vec<String> {
    let all = node.metadata.labels.iter().flatten();
    let ours = all.filter(|(key, _)| key.starts_with(FEATURE_NAMESPACE));
    ours.map(|(key, value)| format!("{key}={value}")).collect()
}
