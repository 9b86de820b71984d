//! NnfNode: telling the cluster that this storage node is there, and how full it is.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use warren_api::nnf::{Health, NODE_NAME, NnfNode, ResourceStatus, ServerStatus};
use warren_kit::{Cache, Cluster, Meta, Pass, Result, Scope};

use super::volume::lustre;
use super::{Home, StorageAgent, audit, command};
use crate::names::{FREE_ANNOTATION, on_node};

/// Usage changes with every job and no job waits for it, so it is written at most this often.
const USAGE_DELAY: Duration = Duration::from_secs(10);

struct Reporter {
    node: Arc<StorageAgent>,
    reports: Cache<NnfNode>,
    home: Arc<Home>,
    address: OnceLock<String>,
}

pub fn start(cluster: &mut Cluster, node: Arc<StorageAgent>, home: Arc<Home>, own: Scope) {
    let reporter =
        Arc::new(Reporter { node, home, reports: cluster.cache(own), address: OnceLock::new() });
    cluster.keep(&reporter, "the NnfNode", reconcile);
}

async fn reconcile(reporter: &Reporter, pass: &Pass) -> Result<()> {
    let Reporter { node, reports, home, address } = reporter;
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
    // Usage changes only on account of the objects that this reads, which brings the next pass.
    let unaccounted = match audit::square(node, pass, &report).await {
        Ok(unaccounted) => unaccounted,
        Err(stall) => {
            tracing::warn!("cannot square the pool with the cluster: {stall:?}");
            pass.retry();
            report.status.clone().unwrap_or_default().unaccounted
        }
    };
    let lnet_nid = match node.agent.pool.is_null() {
        true => Some(format!("{name}@null")),
        false => lustre_address(node, pass, address).await,
    };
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
    let described = described.with_lnet_nid(lnet_nid.unwrap_or_default());
    for item in unaccounted.iter().filter(|item| !before.unaccounted.contains(item)) {
        tracing::warn!("no object accounts for {} {}; see `warren pool`", item.id, item.location);
    }
    let is_squared = |named: &str| {
        !unaccounted.iter().any(|item| named.contains(&item.id) && !item.id.is_empty())
    };
    let is_order_done = report.annotation(FREE_ANNOTATION).is_some_and(is_squared);
    let described = described.with_unaccounted(unaccounted);
    let report = match is_order_done {
        true => reports.update(&report, |report| report.remove_annotation(FREE_ANNOTATION)).await?,
        false => report,
    };
    let is_urgent =
        described != before || before.capacity + before.capacity_allocated != size.max(used);
    let after = described.with_capacity(size.saturating_sub(used)).with_capacity_allocated(used);
    if after != before && (is_urgent || pass.has_lasted("usage", USAGE_DELAY)) {
        pass.reset_clock("usage");
        reports.update_status_fields(&report, |report| report.status = Some(after)).await?;
    }
    Ok(())
}

/// Asks again until there is one, as Lustre's network may come up after the agent.
async fn lustre_address(
    node: &StorageAgent,
    pass: &Pass,
    known: &OnceLock<String>,
) -> Option<String> {
    if known.get().is_none() && command::is_installed("lctl") {
        match node.agent.out_of_turn(|_| Ok(lustre::address())).await {
            Ok(Some(address)) => drop(known.set(address)),
            _ => pass.retry(),
        }
    }
    known.get().cloned()
}
