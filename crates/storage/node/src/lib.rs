//! One node's agent: its pool, file systems, mounts and copies.
//!
//! It watches the node's own namespace, where the operator puts all that a job needs, so other
//! nodes' jobs cost it nothing. A storage node also watches the profiles for copies and, with an
//! `nvme` pool, the SystemConfiguration. The controllers here hand their system calls to [`pool`],
//! `volume` and `mount`, which block and know nothing of the API server.

mod audit;
mod block_storage;
mod client_mount;
mod command;
mod computes;
mod error;
pub mod first_start;
mod host;
mod mgt;
mod mirror;
mod mount;
pub mod movement;
mod needs;
mod node_storage;
mod occupancy;
pub mod pool;
mod quoting;
mod report;
mod shell;
mod volume;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::sync::Semaphore;
use warren_api::dws::ClientMount;
use warren_api::nnf::{NnfNodeBlockStorage, NnfNodeStorage};
use warren_api::node_namespace;
use warren_kit::{Cache, Cluster, Key, Meta, Pass, Scope, Trigger, time};
use warren_plan::names::namespace_of;

pub use self::error::Error;
pub use self::host::Host;
pub use self::mount::{host_path, may_mount, stopper_of};
use self::pool::Pool;

/// `mkfs` and `mount` contend for the same drives, so more at once would be no quicker.
const MOST_DEVICE_STEPS_AT_ONCE: usize = 8;

pub struct Settings {
    pub node: String,
    /// The node's own pool, or for a plain compute that of its storage node on the same machine.
    pub pool: Pool,
    /// The pod that this agent runs in, if any.
    pub pod: Option<String>,
    /// Where the disk that holds the pool's folder is mounted, unless that is `/`.
    pub pool_mount_point: Option<PathBuf>,
    pub host: Host,
    /// The computes attached to this node, if it is a storage node.
    pub serves: Option<Vec<String>>,
    /// For a simulated node, a folder that stands in for the mount prefix. Every compute of a
    /// job mounts at the same path, and here they share one machine.
    pub private_mounts: Option<PathBuf>,
    /// The same for Lustre alone, which is all that simulated storage nodes have in common.
    pub private_lustre_mounts: Option<PathBuf>,
}

struct Agent {
    node: String,
    host: Host,
    pool: Arc<Pool>,
    private_mounts: Option<PathBuf>,
    private_lustre_mounts: Option<PathBuf>,
    client_mounts: Cache<ClientMount>,
    unmount_waits: occupancy::Waits,
    device_steps: Semaphore,
}

/// The agent of a node that holds storage.
struct StorageAgent {
    agent: Arc<Agent>,
    started: Time,
    computes: computes::Source,
    /// Whether the pool may hold things that are not on record.
    has_strangers: AtomicBool,
    /// Pulled when sealing has given space back, which no object's change announces.
    reservations_shrunk: Trigger,
    block_storages: Cache<NnfNodeBlockStorage>,
    node_storages: Cache<NnfNodeStorage>,
}

/// Reports the node in, and starts its controllers in `cluster`.
pub fn start(cluster: &mut Cluster, settings: Settings) {
    let namespace = node_namespace(&settings.node);
    let own = || Scope::Namespace(namespace.clone());
    // Computes are many, and each watch is a connection. The operator keeps their namespaces.
    let is_watched = settings.serves.is_some();
    let scope = if is_watched { Scope::One(Key::global(&namespace)) } else { Scope::Unwatched };
    let (wanted, namespaces) = (namespace_of(&settings.node), cluster.cache(scope));
    let home = Arc::new(Home { wanted, namespaces });
    cluster.control_singleton(&home, "the node's namespace", provide_namespace);

    let agent = Arc::new(Agent {
        node: settings.node,
        host: settings.host,
        pool: Arc::new(settings.pool),
        private_mounts: settings.private_mounts,
        private_lustre_mounts: settings.private_lustre_mounts,
        client_mounts: cluster.cache(own()),
        unmount_waits: occupancy::Waits::default(),
        device_steps: Semaphore::new(MOST_DEVICE_STEPS_AT_ONCE),
    });
    cluster.control(&agent.client_mounts, &agent, client_mount::reconcile);

    if let Some(computes) = settings.serves {
        movement::start(cluster, &agent, own());
        mgt::start(cluster, &agent, own());
        let storage = Arc::new(StorageAgent {
            computes: computes::Source::new(cluster, &agent, computes),
            agent,
            started: time::whole_seconds_now(),
            has_strangers: AtomicBool::new(true),
            reservations_shrunk: Trigger::default(),
            block_storages: cluster.cache(own()),
            node_storages: cluster.cache(own()),
        });
        cluster.control(&storage.block_storages, &storage, block_storage::reconcile);
        cluster.control(&storage.node_storages, &storage, node_storage::reconcile);
        mirror::start(cluster, storage.clone(), own());
        report::start(cluster, storage, home, settings.pod, settings.pool_mount_point, own());
    }
}

struct Home {
    wanted: Namespace,
    namespaces: Cache<Namespace>,
}

async fn provide_namespace(home: &Home, pass: &Pass) -> warren_kit::Result<()> {
    let by_name = format!("metadata.name={}", home.wanted.name());
    if home.namespaces.get(pass, &home.wanted.key()).is_none()
        && home.namespaces.fetch_all("", "", &by_name).await?.is_empty()
    {
        home.namespaces.create(&home.wanted).await?;
    }
    Ok(())
}

impl Agent {
    /// Runs blocking work on the pool without holding up the other controllers.
    async fn on_pool<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Pool) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let _turn = self.device_steps.acquire().await;
        self.out_of_turn(|pool| {
            pool.make_headroom();
            work(pool).inspect(|_| pool.refill_reserve())
        })
        .await
    }

    /// The same for work that may hang, and must not keep other jobs waiting for its turn.
    async fn out_of_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Pool) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let pool = self.pool.clone();
        tokio::task::spawn_blocking(move || work(&pool)).await.map_err(|_| Error::Interrupted)?
    }
}
