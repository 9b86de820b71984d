//! NnfNode: telling the cluster that this storage node is there, how full it is, and how well.

use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use warren_api::lustre::MOUNT_POINT_ANNOTATION;
use warren_api::nnf::{Health, NODE_NAME, NnfNode, ResourceStatus, ServerStatus};
use warren_kit::metrics::{self, Gauge};
use warren_kit::{Meta, Pass, Result};
use warren_plan::names::{ABANDONED_ANNOTATION, FREE_ANNOTATION, on_node};
use warren_pool::DriveReport;

use crate::computes::Computes;
use crate::requirements::device_unit;
use crate::{StorageAgent, audit, layout};

/// Usage changes with every job and no job waits for it, so it is written at most this often.
const USAGE_DELAY: Duration = Duration::from_secs(10);
/// Nothing announces a change in a drive's health or in a link.
const INSPECT_EVERY: Duration = Duration::from_secs(30);

static SIZE: LazyLock<Gauge> =
    LazyLock::new(|| metrics::register("pool_size_bytes", "The size of this node's pool"));
static USED: LazyLock<Gauge> =
    LazyLock::new(|| metrics::register("pool_used_bytes", "The part of it that is reserved"));

pub async fn reconcile(node: &StorageAgent, pass: &Pass) -> Result<()> {
    let StorageAgent { reports, pod, .. } = node;
    if node.namespace.get(pass).is_none_or(|namespace| namespace.is_deleting()) {
        return Ok(());
    }
    let name = &node.agent.node;
    let key = on_node(name, NODE_NAME);
    let mut blank = NnfNode::default().with_metadata(key.metadata());
    blank.spec.name.clone_from(name);
    let identify = |report: &mut NnfNode| {
        report.spec.pod.clone_from(pod);
        report.remove_annotation(ABANDONED_ANNOTATION);
        match node.pool_mount_point.as_deref().and_then(Path::to_str) {
            Some(path) => report.set_annotation(MOUNT_POINT_ANNOTATION, path),
            None => report.remove_annotation(MOUNT_POINT_ANNOTATION),
        }
    };
    let report = reports.create_or_update(reports.get(pass, &key), blank, identify).await?;
    // Usage changes only on account of the objects that this reads, which brings the next pass.
    let unaccounted = match audit::run(node, pass, &report).await {
        Ok(unaccounted) => unaccounted,
        Err(stall) => {
            tracing::warn!("cannot compare the pool with the cluster: {stall:?}");
            pass.retry();
            report.status.clone().unwrap_or_default().unaccounted
        }
    };
    let drives = inspect_drives(node, pass).await;
    let before = report.status.clone().unwrap_or_default();
    let (mut described, own) = (before.clone(), name.clone());
    let describe = node.agent.on_pool_unlimited(move |pool| {
        let answers = layout::ENGINES.map(|it| it.describe_node(pool, &own, &mut described));
        Ok((described, answers.contains(&false)))
    });
    let usage = node.agent.on_pool(|pool| Ok(pool.usage()?));
    let (Ok((described, is_incomplete)), Ok((size, used))) = (describe.await, usage.await) else {
        pass.retry();
        return Ok(());
    };
    if is_incomplete {
        pass.retry();
    }
    SIZE.set(size.try_into().unwrap_or(i64::MAX));
    USED.set(used.try_into().unwrap_or(i64::MAX));

    let (status, health) = drives.condition();
    let described = described.with_status(status).with_health(health);
    let described = described.with_device_unit(device_unit(&node.agent.pool));
    let described = described.with_fixed_sizes(!node.agent.pool.can_grow());
    let described = described.with_servers(servers(name, &node.computes.now(pass), &drives));
    let described = described.with_drives(drives.drives_of(size.max(used)));
    for item in unaccounted.iter().filter(|item| !before.unaccounted.contains(item)) {
        tracing::warn!("no object accounts for {} {}; see `warren pool`", item.id, item.location);
    }
    let is_freeing_done = report.annotation(FREE_ANNOTATION).is_some()
        && !unaccounted.iter().any(|item| audit::is_to_be_freed(&report, &item.id));
    let described = described.with_unaccounted(unaccounted);
    let report = match is_freeing_done {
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

fn servers(node: &str, computes: &Computes, drives: &DriveReport) -> Vec<ServerStatus> {
    let computes = computes.iter().map(|(index, host)| {
        let is_up = host == node || drives.links.as_ref().is_none_or(|up| up.contains(index));
        (index.saturating_add(1), host.as_str(), is_up)
    });
    let each = std::iter::once((0, node, true)).chain(computes).map(|(id, host, is_up)| {
        let server = ServerStatus::default().with_id(id.to_string()).with_hostname(host);
        match is_up {
            true => server.with_status(ResourceStatus::READY).with_health(Health::OK),
            false => server.with_status(ResourceStatus::OFFLINE).with_health(Health::CRITICAL),
        }
    });
    each.collect()
}

async fn inspect_drives(node: &StorageAgent, pass: &Pass) -> DriveReport {
    let last = node.drives.lock().clone();
    let (at, drives) = match last {
        Some((at, drives)) if at.elapsed() < INSPECT_EVERY => (at, drives),
        _ => {
            let taken = node.agent.on_pool_unlimited(|pool| Ok(pool.inspect_drives()?)).await;
            let drives = taken.unwrap_or_else(|error| {
                tracing::warn!("cannot look at the pool's drives: {error}");
                DriveReport { has_failed: true, ..last.unzip().1.unwrap_or_default() }
            });
            node.drives.lock().insert((Instant::now(), drives)).clone()
        }
    };
    if !drives.drives.is_empty() || drives.has_failed {
        pass.wake_in(INSPECT_EVERY.saturating_sub(at.elapsed()));
    }
    drives
}
