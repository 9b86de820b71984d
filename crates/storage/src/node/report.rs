//! NnfNode: telling the cluster that this storage node is there, and how full it is.

use std::sync::Arc;
use std::time::Duration;

use warren_api::nnf::{Health, NODE_NAME, NnfNode, ResourceStatus, ServerStatus};
use warren_kit::{Cache, Cluster, Meta, Pass, Result, Scope};

use super::{Home, StorageAgent};
use crate::names::on_node;

/// Usage changes with every job and no job waits for it, so it is written at most this often.
const USAGE_DELAY: Duration = Duration::from_secs(10);

struct Reporter {
    node: Arc<StorageAgent>,
    reports: Cache<NnfNode>,
    home: Arc<Home>,
}

pub fn start(cluster: &mut Cluster, node: Arc<StorageAgent>, home: Arc<Home>, own: Scope) {
    let reporter = Arc::new(Reporter { node, home, reports: cluster.cache(own) });
    cluster.keep(&reporter, "the NnfNode", reconcile);
}

async fn reconcile(Reporter { node, reports, home }: &Reporter, pass: &Pass) -> Result<()> {
    if home.namespaces.get(pass, &home.key).is_none_or(|namespace| namespace.is_deleting()) {
        return Ok(());
    }
    let name = &node.agent.node;
    let key = on_node(name, NODE_NAME);
    let report = match reports.get(pass, &key) {
        Some(report) => report,
        None => {
            let mut report = NnfNode::default().with_metadata(key.metadata());
            report.spec.name = name.clone();
            reports.create(&report).await?
        }
    };
    // Usage changes only on their account, so reading them is what brings the next pass.
    node.block_storages.all(pass);
    node.node_storages.all(pass);
    let Ok((size, used)) = node.agent.on_pool(|pool| pool.usage()).await else {
        pass.retry();
        return Ok(());
    };

    let hosts = std::iter::once(name).chain(&node.computes).enumerate().map(|(id, host)| {
        ServerStatus::default()
            .with_id(id.to_string())
            .with_hostname(host)
            .with_status(ResourceStatus::READY)
            .with_health(Health::OK)
    });
    let before = report.status.clone().unwrap_or_default();
    let described = before.clone().with_status(ResourceStatus::READY).with_health(Health::OK);
    let described = described.with_servers(hosts.collect::<Vec<_>>());
    let is_urgent =
        described != before || before.capacity + before.capacity_allocated != size.max(used);
    let after = described.with_capacity(size.saturating_sub(used)).with_capacity_allocated(used);
    if after != before && (is_urgent || pass.has_lasted("usage", USAGE_DELAY)) {
        pass.reset_clock("usage");
        reports.update_status(pass, &report, |report| report.status = Some(after)).await?;
    }
    Ok(())
}
