//! NvmeHost: what this compute's kernel can connect to, and which storage nodes it cannot reach.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use warren_api::node_namespace;
use warren_api::site::{FABRICS_NAME, NvmeHost, NvmeHostSpec, NvmeTarget, Transport};
use warren_kit::{Cache, Cluster, Meta, Pass, Result, Scope};
use warren_plan::names::on_node;
use warren_pool::fabrics::host::can_authenticate;
use warren_pool::fabrics::tls::obstacle_to_tls;

use super::{Fabrics, LOOK_EVERY, TURNED_OFF, lock_manager};
use crate::Agent;

const PROBE_DEADLINE: Duration = Duration::from_secs(3);
const MOST_PROBES_AT_ONCE: usize = 16;

pub struct Reporter {
    agent: Arc<Agent>,
    is_enabled: bool,
    hosts: Cache<NvmeHost>,
    targets: Cache<NvmeTarget>,
    probes: Mutex<BTreeMap<SocketAddr, Probe>>,
}

#[derive(Clone, Copy)]
struct Probe {
    at: Instant,
    was_answered: bool,
}

/// Finds out whether anything listens at `address`. It blocks.
pub fn knock(address: &SocketAddr) -> std::io::Result<TcpStream> {
    TcpStream::connect_timeout(address, PROBE_DEADLINE)
}

pub async fn reconcile(reporter: &Reporter, pass: &Pass) -> Result<()> {
    let Reporter { agent, hosts, .. } = reporter;
    let key = on_node(&agent.node, FABRICS_NAME);
    let mut targets = reporter.targets.all(pass);
    targets
        .retain(|it| it.namespace() == node_namespace(&it.spec.node) && it.spec.node != agent.node);
    let mut spec = NvmeHostSpec::default().with_problem(TURNED_OFF);
    if reporter.is_enabled {
        pass.wake_in(LOOK_EVERY);
        let needs_rdma = targets.iter().any(|it| it.spec.transport == Some(Transport::Rdma));
        let (needs_tls, fabrics) = (targets.iter().any(|it| it.spec.tls), agent.fabrics.clone());
        let Ok(found) = spawn_blocking(move || examine(&fabrics, needs_rdma, needs_tls)).await
        else {
            return Ok(());
        };
        spec = found;
    }
    let (existing, spec) = (hosts.get(pass, &key), spec.with_node(&agent.node));
    let blank = || NvmeHost::default().with_metadata(key.metadata());
    // A job may be waiting for the new key, and should not wait for the probes too.
    let describe = |host: &mut NvmeHost| {
        host.spec = spec.with_unreachable(std::mem::take(&mut host.spec.unreachable));
    };
    let host = hosts.create_or_update(existing, blank(), describe).await?;
    targets.retain(|it| it.spec.transport.is_some_and(|it| host.spec.transports.contains(&it)));
    let unreachable = reporter.probe(&targets).await;
    hosts.update(&host, |host| host.spec.unreachable = unreachable).await.map(drop)
}

fn examine(fabrics: &Fabrics, needs_rdma: bool, needs_tls: bool) -> NvmeHostSpec {
    let (mut spec, mut problem) = (NvmeHostSpec::default(), None);
    for transport in [Transport::Tcp].into_iter().chain(needs_rdma.then_some(Transport::Rdma)) {
        match fabrics.load("nvme", transport) {
            Ok(()) => spec.transports.push(transport),
            Err(lack) => problem = problem.or(Some(lack)),
        }
    }
    spec.lock_manager = lock_manager::find(&fabrics.host);
    spec.can_encrypt = needs_tls && obstacle_to_tls().is_none();
    match problem.filter(|_| spec.transports.is_empty()) {
        Some(problem) => spec.with_problem(problem),
        None => {
            spec.with_can_authenticate(can_authenticate()).with_public_key(fabrics.keys.public())
        }
    }
}

impl Reporter {
    pub fn new(
        cluster: &mut Cluster,
        agent: &Arc<Agent>,
        targets: &Cache<NvmeTarget>,
        is_enabled: bool,
    ) -> Self {
        let hosts = cluster.cache(Scope::Namespace(node_namespace(&agent.node)));
        Self {
            agent: agent.clone(),
            is_enabled,
            hosts,
            targets: targets.clone(),
            probes: Mutex::default(),
        }
    }

    /// Probes those of `targets` that are due, and names all whose latest probe failed.
    async fn probe(&self, targets: &[Arc<NvmeTarget>]) -> Vec<String> {
        let addressed =
            targets.iter().filter_map(|it| Some((it.spec.address.parse().ok()?, &it.spec.node)));
        let nodes: BTreeMap<SocketAddr, _> = addressed.collect();
        let mut probes = self.probes.lock().clone();
        probes.retain(|address, _| nodes.contains_key(address));
        let due = due(nodes.keys().copied(), &probes, Instant::now());
        let each = due.into_iter().map(async |address| {
            let at = Instant::now();
            let answer = spawn_blocking(move || knock(&address)).await;
            (address, Probe { at, was_answered: matches!(answer, Ok(Ok(_))) })
        });
        let made = stream::iter(Vec::from_iter(each)).buffer_unordered(MOST_PROBES_AT_ONCE);
        probes.extend(made.collect::<Vec<_>>().await);
        let failed = probes.iter().filter(|(_, probe)| !probe.was_answered);
        let unreachable = failed.map(|(address, _)| nodes[address].clone()).collect();
        *self.probes.lock() = probes;
        unreachable
    }
}

/// The addresses that are new, and the stalest few of the others, so that a large cluster costs each
/// node no more than a small one. Those that were silent get more turns.
fn due(
    addresses: impl Iterator<Item = SocketAddr>,
    probes: &BTreeMap<SocketAddr, Probe>,
    now: Instant,
) -> Vec<SocketAddr> {
    let mut stale = Vec::from_iter(probes.iter().filter(|(_, it)| now >= it.at + LOOK_EVERY / 2));
    stale.sort_by_key(|(_, probe)| probe.at);
    let (answered, silent): (Vec<_>, Vec<_>) =
        stale.into_iter().partition(|(_, it)| it.was_answered);
    let again =
        answered.into_iter().take(2).chain(silent.into_iter().take(MOST_PROBES_AT_ONCE / 2));
    addresses
        .filter(|it| !probes.contains_key(it))
        .chain(again.map(|(address, _)| *address))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_and_silent_nodes_are_probed_but_only_the_stalest_of_the_rest() {
        let (start, at) = (Instant::now(), |port| SocketAddr::from(([127, 0, 0, 1], port)));
        let earlier = [(1, 3, true), (2, 1, true), (3, 2, true), (4, 4, false), (5, 59, false)];
        let probes = earlier.map(|(port, second, was_answered)| {
            (at(port), Probe { at: start + Duration::from_secs(second), was_answered })
        });
        let due = due((1..=6).map(at), &probes.into(), start + Duration::from_secs(60));
        assert_eq!(due, [6, 2, 3, 4].map(at));
    }
}
