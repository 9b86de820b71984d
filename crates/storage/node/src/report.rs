//! NnfNode: telling the cluster that this storage node is there, how full it is, and how well.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warren_api::lustre::MOUNT_POINT_ANNOTATION;
use warren_api::nnf::{Health, NODE_NAME, NnfNode, ResourceStatus, ServerStatus};
use warren_kit::metrics::{self, Gauge};
use warren_kit::{Cache, Cluster, Meta, Pass, Result, Scope};
use warren_plan::names::{FREE_ANNOTATION, on_node};

use super::computes::Computes;
use super::pool::{Pool, Survey};
use super::volume::lustre;
use super::{Home, StorageAgent, audit, command};

/// Usage changes with every job and no job waits for it, so it is written at most this often.
const USAGE_DELAY: Duration = Duration::from_secs(10);
/// Nothing announces a change in a drive's health or in a link.
const SURVEY_EVERY: Duration = Duration::from_secs(30);

static SIZE: LazyLock<Gauge> =
    LazyLock::new(|| metrics::register("pool_size_bytes", "The size of this node's pool"));
static USED: LazyLock<Gauge> =
    LazyLock::new(|| metrics::register("pool_used_bytes", "The part of it that is reserved"));

struct Reporter {
    node: Arc<StorageAgent>,
    reports: Cache<NnfNode>,
    home: Arc<Home>,
    pod: String,
    /// Noted on the NnfNode for the agent's next start, at which the disk may be away.
    pool_mount_point: Option<PathBuf>,
    address: OnceLock<String>,
    /// The last look at the drives, and when it was.
    survey: Mutex<Option<(Instant, Survey)>>,
}

pub fn start(
    cluster: &mut Cluster,
    node: Arc<StorageAgent>,
    home: Arc<Home>,
    pod: Option<String>,
    pool_mount_point: Option<PathBuf>,
    own: Scope,
) {
    let reporter = Arc::new(Reporter {
        node,
        home,
        reports: cluster.cache(own),
        pod: pod.unwrap_or_default(),
        pool_mount_point,
        address: OnceLock::new(),
        survey: Mutex::default(),
    });
    cluster.control_singleton(&reporter, "the NnfNode", reconcile);
}

async fn reconcile(reporter: &Reporter, pass: &Pass) -> Result<()> {
    let Reporter { node, reports, home, pod, address, .. } = reporter;
    if home.namespaces.get(pass, &home.wanted.key()).is_none_or(|namespace| namespace.is_deleting())
    {
        return Ok(());
    }
    let name = &node.agent.node;
    let key = on_node(name, NODE_NAME);
    let mut blank = NnfNode::default().with_metadata(key.metadata());
    blank.spec.name.clone_from(name);
    let identify = |report: &mut NnfNode| {
        report.spec.pod.clone_from(pod);
        match reporter.pool_mount_point.as_deref().and_then(Path::to_str) {
            Some(path) => report.set_annotation(MOUNT_POINT_ANNOTATION, path),
            None => report.remove_annotation(MOUNT_POINT_ANNOTATION),
        }
    };
    let report = reports.create_or_update(reports.get(pass, &key), blank, identify).await?;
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
    let survey = survey(reporter, pass).await;
    let Ok((size, used)) = node.agent.on_pool(|pool| pool.usage()).await else {
        pass.retry();
        return Ok(());
    };
    SIZE.set(size.try_into().unwrap_or(i64::MAX));
    USED.set(used.try_into().unwrap_or(i64::MAX));

    let before = report.status.clone().unwrap_or_default();
    let (status, health) = survey.condition();
    let described = before.clone().with_status(status).with_health(health);
    let described = described.with_servers(servers(name, &node.computes.now(pass), &survey));
    let described = described.with_drives(survey.drives_of(size.max(used)));
    let described = described.with_lnet_nid(lnet_nid.unwrap_or_default());
    for item in unaccounted.iter().filter(|item| !before.unaccounted.contains(item)) {
        tracing::warn!("no object accounts for {} {}; see `warren pool`", item.id, item.location);
    }
    let is_order_done = report.annotation(FREE_ANNOTATION).is_some()
        && !unaccounted.iter().any(|item| audit::is_to_be_freed(&report, &item.id));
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

fn servers(node: &str, computes: &Computes, survey: &Survey) -> Vec<ServerStatus> {
    let computes = computes.iter().map(|(index, host)| {
        let is_up = host == node || survey.links.as_ref().is_none_or(|up| up.contains(index));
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

async fn survey(reporter: &Reporter, pass: &Pass) -> Survey {
    let last = reporter.survey.lock().clone();
    let (at, survey) = match last {
        Some((at, survey)) if at.elapsed() < SURVEY_EVERY => (at, survey),
        _ => {
            let taken = reporter.node.agent.out_of_turn(Pool::survey).await;
            let survey = taken.unwrap_or_else(|error| {
                tracing::warn!("cannot look at the pool's drives: {error}");
                last.unzip().1.unwrap_or_default().unanswered()
            });
            reporter.survey.lock().insert((Instant::now(), survey)).clone()
        }
    };
    if !survey.drives.is_empty() || survey.has_failed {
        pass.wake_in(SURVEY_EVERY.saturating_sub(at.elapsed()));
    }
    survey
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
