//! `warren operator` and `warren agent`.

use anyhow::{Result, bail};
use rustix::fs::Mode;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use warren_kit::signals::Signals;
use warren_kit::webhook::Webhook;
use warren_kit::{Cluster, connect, heartbeat};
use warren_storage::node::pool::{Kind, Pool, obstacle_to_file_pool};
use warren_storage::{deadline, node, operator};

use crate::arguments::{Agent, Operator};

pub async fn operator(arguments: Operator) -> Result<()> {
    start_logging()?;
    deadline::NODE.set(arguments.node_deadline);
    let settings = operator::Settings {
        compute_mounts: arguments.compute_mounts,
        server_mounts: arguments.server_mounts,
        keep_results: arguments.keep_results,
        taint_storage_nodes: arguments.taint_storage_nodes,
    };
    if !settings.compute_mounts.starts_with('/') || !settings.server_mounts.starts_with('/') {
        bail!("--compute-mounts and --server-mounts must be absolute paths");
    }
    serve("operator", async {
        let mut cluster = Cluster::new(connect(arguments.kubeconfig.as_deref()).await?);
        let mut webhook = Webhook::default();
        operator::start(&mut cluster, &mut webhook, settings).await?;
        let client_authority = arguments.webhook_client_ca.as_deref();
        webhook.serve(&mut cluster, arguments.webhook_address, client_authority).await?;
        Ok(cluster)
    })
    .await
}

pub async fn agent(arguments: Agent) -> Result<()> {
    start_logging()?;
    if let (Kind::File, Some(obstacle)) = (arguments.pool.kind, obstacle_to_file_pool()) {
        bail!("the file pool cannot be used: {obstacle}; try --pool dir:DIR");
    }
    deadline::COMMAND.set(arguments.command_deadline);
    // Jobs' users have to be able to pass through the folders on the way to their mounts.
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let name = arguments.node.unwrap_or_else(warren_local::host_node_name);
    let (pool, serves) = match arguments.serves {
        _ if arguments.compute_only && arguments.pool.kind == Kind::Nvme => {
            if !arguments.pool.names.is_empty() {
                bail!("a compute is given its drives by its storage node; use plain --pool nvme");
            }
            (Pool::visit(&arguments.pool)?, None)
        }
        _ if arguments.compute_only => (Pool::visit(&arguments.pool)?, None),
        serves if serves.is_empty() => (Pool::open(&arguments.pool)?, Some(vec![name.clone()])),
        serves => (Pool::open(&arguments.pool)?, Some(serves)),
    };
    let settings = node::Settings {
        node: name.clone(),
        pool,
        pod: arguments.pod,
        serves,
        private_mounts: arguments.private_mounts,
        private_lustre_mounts: arguments.private_lustre_mounts,
    };
    serve("agent", async {
        let mut cluster = Cluster::new(connect(arguments.kubeconfig.as_deref()).await?);
        node::start(&mut cluster, settings);
        cluster.filled().await;
        if arguments.register_node {
            heartbeat::keep_ready(&mut cluster, &name).await?;
        }
        Ok(cluster)
    })
    .await
}

/// Keeps what `start` starts running until a signal comes. Any step can be the last, so there is
/// nothing to wind down.
async fn serve(role: &str, start: impl Future<Output = Result<Cluster>>) -> Result<()> {
    let mut signals = Signals::listen()?;
    let _cluster = tokio::select! {
        started = start => started?,
        _ = signals.next() => return Ok(()),
    };
    tracing::info!("warren {} is running as the {role}", env!("CARGO_PKG_VERSION"));
    let signal = signals.next().await;
    tracing::info!("stopping on signal {}", signal.as_raw());
    Ok(())
}

fn start_logging() -> Result<()> {
    let filter =
        std::env::var("WARREN_LOG").ok().map(|filter| filter.parse::<Targets>()).transpose()?;
    let filter = filter.unwrap_or_else(|| {
        Targets::new().with_default(Level::INFO).with_target("kube_client", Level::ERROR)
    });
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(log).with(filter).init();
    Ok(())
}
