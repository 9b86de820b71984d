//! `warren agent`. Stopping it leaves every mount and device as it is.

use anyhow::{Context, Result, bail};
use rustix::fs::Mode;
use warren_features::agent::Machine;
use warren_install::Family;
use warren_kit::{Cluster, connect_to_control, heartbeat};
use warren_storage::node::Host;
use warren_storage::node::pool::{Kind, Pool, obstacle_to_file_pool};
use warren_storage::{deadline, node};

use super::{Life, end};
use crate::arguments::roles::Agent;

pub async fn run(arguments: Agent) -> Result<()> {
    let (life, mut signals) = Life::begin("agent", &arguments.common).await?;
    let name = arguments.node.clone().unwrap_or_else(warren_local::host_node_name);
    let families = arguments.common.families();
    let storage =
        families.contains(&Family::Storage).then(|| storage(&arguments, &name)).transpose()?;
    let mut cluster =
        Cluster::new(connect_to_control(arguments.common.kubeconfig.as_deref()).await?);
    if let Some(settings) = storage {
        node::start(&mut cluster, settings);
    }
    if families.contains(&Family::Features) {
        let machine = match &arguments.feature_root {
            Some(root) => Machine::copy_at(root).context("cannot open --feature-root")?,
            None => Machine::this(arguments.host_root.as_deref()),
        };
        warren_features::agent::start(&mut cluster, &name, machine);
    }
    let start = async {
        cluster.filled().await;
        if arguments.register_node {
            heartbeat::keep_ready(&mut cluster, &name).await?;
        }
        life.set_ready();
        Ok(())
    };
    life.live(&mut signals, start).await?;
    end(signals, cluster.drain()).await;
    Ok(())
}

fn storage(arguments: &Agent, name: &str) -> Result<node::Settings> {
    if let (Kind::File, Some(obstacle)) = (arguments.pool.kind, obstacle_to_file_pool()) {
        bail!("the file pool cannot be used: {obstacle}; try --pool dir:DIR");
    }
    deadline::COMMAND.set(arguments.command_deadline);
    // Jobs' users have to be able to pass through the folders on the way to their mounts.
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let (pool, serves) = match arguments.serves.clone() {
        _ if arguments.compute_only => {
            if arguments.pool.kind == Kind::Nvme && !arguments.pool.names.is_empty() {
                bail!("a compute is given its drives by its storage node; use plain --pool nvme");
            }
            (Pool::visit(&arguments.pool)?, None)
        }
        serves if serves.is_empty() => (Pool::open(&arguments.pool)?, Some(vec![name.into()])),
        serves => (Pool::open(&arguments.pool)?, Some(serves)),
    };
    let host = Host::at(arguments.host_root.as_deref()).context("cannot find --host-root")?;
    if !host.shares_processes() {
        bail!(
            "the agent's pod needs hostPID to see jobs' processes; apply `warren manifests` again"
        );
    }
    if let (Kind::Dir, Some(folder)) = (arguments.pool.kind, &arguments.pool.folder) {
        let restricted = host.restrict_binds_from(folder);
        restricted.context("with --host-root, the pool's folder has to be a volume of its own")?;
    }
    Ok(node::Settings {
        node: name.into(),
        pool,
        pod: arguments.pod.clone(),
        host,
        serves,
        private_mounts: arguments.private_mounts.clone(),
        private_lustre_mounts: arguments.private_lustre_mounts.clone(),
    })
}
