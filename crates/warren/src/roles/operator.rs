//! `warren operator`. Every replica serves admission, and only the leader runs controllers.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{sleep, timeout};
use warren_install::{Family, OPERATOR};
use warren_kit::election::{Election, Term};
use warren_kit::retry::Backoff;
use warren_kit::webhook::{self, Webhook};
use warren_kit::{Cluster, Key, connect_to_control};
use warren_metal::template::Site;
use warren_storage::{deadline, operator};

use super::{Life, end};
use crate::arguments::roles::Operator;

/// API servers go on calling a replica until they have heard that it is being stopped.
const TIME_TO_BE_UNLISTED: Duration = Duration::from_secs(3);
const TIME_TO_RESIGN: Duration = Duration::from_secs(3);

struct Controllers {
    client: kube::Client,
    storage: Option<operator::Settings>,
    has_features: bool,
    gpu: Option<warren_gpu::operator::Settings>,
    metal: Option<warren_metal::operator::Settings>,
    is_installed: bool,
    running: Option<Cluster>,
}

pub async fn run(arguments: Operator) -> Result<()> {
    let (life, mut signals) = Life::begin("operator", &arguments.common).await?;
    let families = arguments.common.families();
    let storage = families.contains(&Family::Storage).then(|| storage(&arguments)).transpose()?;
    let client = connect_to_control(arguments.common.kubeconfig.as_deref()).await?;
    let (mut shared, mut webhook) = (Cluster::new(client.clone()), Webhook::default());
    let has_rules = storage.is_some().then(|| operator::admit_with(&mut shared, &mut webhook));
    let metal = families.contains(&Family::Metal).then(|| metal(&arguments));
    if metal.is_some() {
        warren_metal::admit_with(&mut webhook);
    }
    let installed = arguments.namespace.map(|namespace| Key::new(namespace, OPERATOR));
    let replica = warren_local::host_node_name();
    let election = installed.clone().map(|lease| Election::new(&mut shared, lease, &replica));
    let settings = webhook::Settings {
        address: arguments.webhook_address,
        service: installed,
        client_authority: arguments.webhook_client_ca,
        certificate_lifetime: arguments.certificate_lifetime,
    };

    let (has_features, is_installed) = (families.contains(&Family::Features), election.is_some());
    let gpu =
        warren_gpu::operator::Settings { is_installed, label_grace: arguments.gpu_label_grace };
    let gpu = families.contains(&Family::Gpu).then_some(gpu);
    let mut controllers =
        Controllers { client, storage, has_features, gpu, metal, is_installed, running: None };
    let mut serving = None;
    let filled = shared.filled();
    let admit = async {
        if let Some(has_rules) = has_rules {
            has_rules.await;
        }
        if !webhook.is_empty() {
            serving = Some(webhook.serve(&mut shared, settings).await?);
        }
        life.set_ready();
        anyhow::Ok(())
    };
    let work = async {
        filled.await;
        match &election {
            Some(election) => tokio::select! {
                Err(error) = admit => Err(error),
                never = controllers.run_while_leading(election) => never,
            },
            // Whoever starts a lone operator takes admission as the sign that jobs can run.
            None => {
                controllers.start(None).await?;
                admit.await
            }
        }
    };
    life.live(&mut signals, work).await?;

    let hand_over = async {
        if let Some(cluster) = controllers.running {
            cluster.drain().await;
        }
        if let Some(election) = &election
            && !matches!(timeout(TIME_TO_RESIGN, election.resign()).await, Ok(Ok(())))
        {
            tracing::warn!("cannot give up the Lease, so it has to run out");
        }
    };
    let stop_admitting = async {
        if let Some(serving) = serving {
            sleep(if election.is_some() { TIME_TO_BE_UNLISTED } else { Duration::ZERO }).await;
            serving.drain().await;
        }
    };
    end(signals, async { tokio::join!(hand_over, stop_admitting).0 }).await;
    Ok(())
}

impl Controllers {
    /// Each term begins with empty caches, since what the last one knew may be long out of date.
    async fn run_while_leading(&mut self, election: &Election) -> ! {
        loop {
            let term = election.win().await;
            let lead = async {
                self.start(Some(&term)).await.ok();
                std::future::pending().await
            };
            tokio::select! {
                () = election.defend(&term) => self.running = None,
                () = lead => {}
            }
        }
    }

    /// A replica never gives up, as it would take its webhook with it.
    async fn start(&mut self, term: Option<&Term>) -> warren_kit::Result<()> {
        let mut backoff = Backoff::default();
        loop {
            let mut cluster = Cluster::new(self.client.clone()).during(term.cloned());
            match self.start_families(&mut cluster).await {
                Err(error) if term.is_some() || error.is_outage() => {
                    tracing::warn!("cannot start the controllers yet: {error}");
                }
                ended => return ended.map(|()| self.running = Some(cluster)),
            }
            backoff.wait().await;
        }
    }

    async fn start_families(&self, cluster: &mut Cluster) -> warren_kit::Result<()> {
        if let Some(settings) = &self.storage {
            operator::start(cluster, settings.clone()).await?;
        }
        if self.has_features {
            warren_features::operator::start(cluster, self.is_installed).await?;
        }
        if let Some(settings) = self.gpu {
            warren_gpu::operator::start(cluster, settings).await?;
        }
        if let Some(settings) = &self.metal {
            warren_metal::operator::start(cluster, settings.clone()).await?;
        }
        Ok(())
    }
}

fn storage(arguments: &Operator) -> Result<operator::Settings> {
    ensure!(
        arguments.compute_mounts.starts_with('/') && arguments.server_mounts.starts_with('/'),
        "--compute-mounts and --server-mounts must be absolute paths"
    );
    deadline::NODE.set(arguments.node_deadline);
    Ok(operator::Settings {
        compute_mounts: arguments.compute_mounts.clone(),
        server_mounts: arguments.server_mounts.clone(),
        keep_results: arguments.keep_results,
        taint_storage_nodes: arguments.taint_storage_nodes,
        namespace: arguments.namespace.clone(),
    })
}

fn metal(Operator { metal, namespace, .. }: &Operator) -> warren_metal::operator::Settings {
    let given = |text: &Option<String>| {
        text.as_deref().map(str::trim).filter(|it| !it.is_empty()).map(Into::into)
    };
    warren_metal::operator::Settings {
        is_installed: namespace.is_some(),
        namespace: given(&metal.watch_namespace),
        filter: given(&metal.watch_filter),
        site: Site {
            host: metal.tinkerbell_ip.clone(),
            port: metal.metadata_port,
            images: metal.action_images.clone(),
        },
    }
}
