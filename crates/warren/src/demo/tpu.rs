//! The demo's part on Cloud TPUs.

use std::io::Write;

use anyhow::{Context, Result};
use warren_api::crossplane::{CredentialsSource, ProviderConfig};
use warren_api::tpu::{Node, NodeParameters};
use warren_kit::{Cluster, Meta, Scope, wait_for};
use warren_tpu::simulation::Simulation;

use super::DEADLINE;
use crate::terminal::say;

/// The last two could lead to the user's real credentials.
pub fn environment(cloud: &Simulation) -> Vec<(&'static str, Option<String>)> {
    let simulated = cloud.environment().map(|(name, value)| (name, Some(value)));
    [&simulated[..], &[("GOOGLE_APPLICATION_CREDENTIALS", None), ("HOME", None)]].concat()
}

pub async fn show(cluster: &mut Cluster) -> Result<()> {
    let (mut config, mut node) = (ProviderConfig::new("default"), Node::new("simulated"));
    (config.spec.project_id, config.spec.credentials.source) =
        ("simulated".into(), CredentialsSource::InjectedIdentity);
    node.spec.for_provider = NodeParameters::default()
        .with_name("trainer")
        .with_zone("us-central1-b")
        .with_accelerator_type("v3-8")
        .with_tensorflow_version("2.13.0");
    say("\n$ kubectl create -f -    # a TPU Node; Google's API is simulated, on loopback");
    let nodes = cluster.cache(Scope::All);
    cluster.cache(Scope::Unwatched).create(&config).await?;
    nodes.create(&node).await?;

    let ready = wait_for(|pass| {
        let status = nodes.get(pass, &node.key())?.status.clone()?;
        status.conditions.iter().any(|it| it.reason == "Available").then_some(status.at_provider.id)
    });
    let id = tokio::time::timeout(DEADLINE, ready).await.context("no TPU became ready")?;
    say("$ kubectl get nodes.tpu.gcp.jet.crossplane.io");
    Ok(writeln!(std::io::stdout(), "{}  Available  {id}", node.name())?)
}
