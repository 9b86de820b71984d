//! This node's part in NVMe over the network, apart from any job: what its kernel can do, where it
//! listens, and whom it can reach. It says so before a job depends on it.

mod host;
mod lock_manager;
mod target;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use parking_lot::Mutex;
use warren_api::site::{NvmeTargetSpec, Transport};
use warren_kit::retry::Backoff;
use warren_kit::{Cluster, Scope};
use warren_pool::Pool;
use warren_pool::fabrics::{KeyPair, target as nvmet};

pub(crate) use self::host::knock;
use crate::{Agent, Host, OwnNamespace};

/// Nothing announces a new address, a new route or a module that an administrator has loaded.
const LOOK_EVERY: Duration = Duration::from_secs(10);
const TURNED_OFF: &str = "NVMe over the network is turned off there";

pub struct Settings {
    /// What this node's exports use. With none, it neither serves nor connects.
    pub transport: Option<Transport>,
    pub address: Address,
    pub port: u16,
    pub trusts_network: bool,
    pub tls: bool,
}

/// Which of its addresses a storage node serves at.
pub enum Address {
    Within(IpNet),
    Exactly(IpAddr),
    /// The one from which it reaches this host and port.
    Towards(String),
}

/// What the node's controllers share.
pub(crate) struct Fabrics {
    /// Nothing if the cluster has no other machines.
    pub settings: Option<Arc<Settings>>,
    /// They live only here, so that no file or object can give them away.
    pub keys: KeyPair,
    /// The node's side as it last was, for new exports.
    pub target: Mutex<Option<NvmeTargetSpec>>,
    /// How the one attempt at each kernel module has ended.
    modules: Mutex<HashMap<String, Result<(), String>>>,
    host: Host,
}

impl Fabrics {
    pub fn new(host: Host, settings: Option<Arc<Settings>>) -> Self {
        Self {
            settings,
            keys: KeyPair::generate(),
            target: Mutex::default(),
            modules: Mutex::default(),
            host,
        }
    }

    /// Loads `nvme-TRANSPORT`, or the same of `nvmet`. It blocks.
    pub fn load(&self, side: &str, transport: Transport) -> Result<(), String> {
        if Path::new(&format!("/sys/module/{side}_{transport}")).exists() {
            return Ok(());
        }
        let mut modules = self.modules.lock();
        let outcome = modules.entry(format!("{side}-{transport}")).or_insert_with_key(|module| {
            self.host.load_module(module).map_err(|error| {
                tracing::info!("{error}");
                format!("its kernel module {module} cannot be loaded")
            })
        });
        outcome.clone()
    }

    /// The cluster of the lock manager, if computes on other machines could share a GFS2 with this node.
    pub fn lock_cluster(&self) -> Option<String> {
        self.settings.as_ref()?.transport?;
        lock_manager::find(&self.host).map(|manager| manager.cluster)
    }

    /// Readies the kernel for an export. It blocks.
    pub fn open_target(&self, transport: Transport) -> Result<(), String> {
        self.load("nvmet", transport)?;
        nvmet::open().map_err(|error| error.to_string())
    }

    fn restore(&self, pool: &Pool) -> Result<(), String> {
        let record = pool.snapshot().map_err(|error| error.to_string())?;
        for export in record.volumes.values().flat_map(|volume| volume.exports.values()) {
            self.open_target(export.endpoint.transport)?;
        }
        pool.restore_exports().map_err(|error| error.to_string())
    }
}

/// Brings back the exports on record, whatever the settings say now and whether or not the API
/// server answers: jobs are waiting on them.
pub(crate) async fn restore_exports(agent: Arc<Agent>) {
    let mut backoff = Backoff::default();
    loop {
        let fabrics = agent.fabrics.clone();
        match agent.on_pool_unlimited(move |pool| Ok(fabrics.restore(pool))).await {
            Ok(Err(error)) => tracing::warn!("cannot restore an export: {error}"),
            _ => return,
        }
        backoff.wait().await;
    }
}

pub(crate) fn start(
    cluster: &mut Cluster,
    agent: &Arc<Agent>,
    namespace: &Arc<OwnNamespace>,
    settings: Arc<Settings>,
    is_storage_node: bool,
) {
    let targets = cluster.cache(Scope::All);
    let host = host::Reporter::new(cluster, agent, &targets, settings.transport.is_some());
    cluster.control_singleton(&Arc::new(host), "the NvmeHost", host::reconcile);
    let target = target::Reporter {
        agent: agent.clone(),
        namespace: namespace.clone(),
        has_pool: is_storage_node && agent.pool.can_export(),
        settings,
        targets,
        listener: Mutex::default(),
    };
    cluster.control_singleton(&Arc::new(target), "the NvmeTarget", target::reconcile);
}
