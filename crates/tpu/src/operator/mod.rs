//! The controllers of Nodes and of ProviderConfigs.

mod config;
mod connection;
mod node;
mod secret;
mod status;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use warren_api::crossplane::{ProviderConfig, ProviderConfigUsage};
use warren_api::tpu::Node;
use warren_kit::{Cache, Cluster, Meta, Pass, Result, Scope, guard};

use self::connection::Connections;
use crate::FAMILY;

const FINALIZER: &str = "finalizer.managedresource.crossplane.io";
const ADVICE: &str = "since the cluster has TPU Nodes or ProviderConfigs, and TPUs are billed until \
                      they are deleted. Apply the manifests again, and delete those first";

#[derive(Clone)]
pub struct Settings {
    /// Whether this runs from the manifests, whose deletion then has to be guarded against.
    pub is_installed: bool,
    pub endpoint: String,
    /// For a Node that names none. It may be empty.
    pub zone: String,
    /// How often a TPU at rest is looked at. Every other delay is a multiple of this.
    pub poll: Duration,
}

struct Operator {
    settings: Settings,
    nodes: Cache<Node>,
    configs: Cache<ProviderConfig>,
    usages: Cache<ProviderConfigUsage>,
    /// Those that Nodes write.
    secrets: Cache<Secret>,
    connections: Connections,
}

pub async fn start(cluster: &mut Cluster, settings: Settings) -> Result<()> {
    // Google's crates use the process's provider. It is an error only that there is one already.
    Arc::unwrap_or_clone(warren_kit::pki::cryptography()).install_default().ok();
    let operator = Arc::new(Operator {
        settings,
        nodes: cluster.cache(Scope::All),
        configs: cluster.cache(Scope::All),
        usages: cluster.cache(Scope::All),
        secrets: cluster.cache(Scope::Labelled(secret::LABEL.into())),
        connections: Connections::default(),
    });
    if operator.settings.is_installed {
        let crds = warren_api::tpu_crds().iter().map(|crd| crd.name().into()).collect();
        let (nodes, configs) = (operator.nodes.clone(), operator.configs.clone());
        let is_in_use = move |pass: &Pass| !(nodes.is_empty(pass) && configs.is_empty(pass));
        guard::start::<Node>(cluster, FAMILY, crds, None, ADVICE, is_in_use).await?;
    }
    cluster.control(&operator.configs, &operator, config::reconcile);
    cluster.control(&operator.nodes, &operator, node::reconcile);
    Ok(())
}

/// The figures are for the usual minute.
impl Settings {
    /// 10 s.
    fn while_busy(&self) -> Duration {
        self.poll / 6
    }

    /// How long a create, or its TPU, may take to show. Only a simulation has less than 30 s.
    fn time_to_show(&self) -> Duration {
        let least = if self.endpoint.starts_with("http://") { 0 } else { 30 };
        (self.poll / 2).max(Duration::from_secs(least))
    }

    /// The first and the longest: from 1 s to 60 s, or for a shortage from 2 to 15 minutes.
    fn delays(&self, is_shortage: bool) -> [Duration; 2] {
        if is_shortage { [self.poll * 2, self.poll * 15] } else { [self.poll / 60, self.poll] }
    }
}
