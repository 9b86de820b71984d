//! `warren operator`. Every replica serves admission, and only the leader runs controllers.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};
use warren_install::OPERATOR;
use warren_kit::election::{Election, Term};
use warren_kit::retry::{BACKOFF, Retryable};
use warren_kit::webhook::{self, Webhook};
use warren_kit::{Cluster, Key, connect_to_control};

use super::families::Families;
use super::{Lifecycle, end};
use crate::arguments::roles::Operator;

/// API servers go on calling a replica until they have heard that it is being stopped.
const TIME_TO_BE_UNLISTED: Duration = Duration::from_secs(3);
const TIME_TO_RESIGN: Duration = Duration::from_secs(3);

struct Controllers<'a> {
    client: kube::Client,
    families: Families<'a>,
    running: Option<Cluster>,
}

pub async fn run(arguments: Operator) -> Result<()> {
    let (lifecycle, mut signals) = Lifecycle::begin("operator", &arguments.common).await?;
    let families = Families::of(&arguments)?;
    if let Some(folder) = &arguments.bound_logs {
        warren_local::logs::keep_bounded(folder.clone());
    }
    let client = connect_to_control(arguments.common.kubeconfig.as_deref()).await?;
    let (mut shared, mut webhook) = (Cluster::new(client.clone()), Webhook::default());
    let has_rules = families.admit_with(&mut shared, &mut webhook);
    let installed = arguments.namespace.as_ref().map(|namespace| Key::new(namespace, OPERATOR));
    let replica = warren_local::host_node_name();
    let election = installed.clone().map(|lease| Election::new(&mut shared, lease, &replica));
    let settings = webhook::Settings {
        address: arguments.webhook_address,
        service: installed,
        client_authority: arguments.webhook_client_ca.clone(),
        certificate_lifetime: arguments.certificate_lifetime,
    };

    let mut controllers = Controllers { client, families, running: None };
    let mut serving = None;
    let synced = shared.synced();
    let admit = async {
        if let Some(has_rules) = has_rules {
            has_rules.await;
        }
        if !webhook.is_empty() {
            serving = Some(webhook.serve(&mut shared, settings).await?);
        }
        lifecycle.set_ready();
        anyhow::Ok(())
    };
    let work = async {
        synced.await;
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
    lifecycle.run_until_signal(&mut signals, work).await?;

    let hand_over = async {
        if let Some(cluster) = controllers.running {
            cluster.drain().await;
        }
        if let Some(election) = &election
            && !matches!(timeout(TIME_TO_RESIGN, election.release()).await, Ok(Ok(())))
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

impl Controllers<'_> {
    /// Each term begins with empty caches, since what the last one knew may be long out of date.
    async fn run_while_leading(&mut self, election: &Election) -> ! {
        loop {
            let term = election.acquire().await;
            let lead = async {
                self.start(Some(&term)).await.ok();
                std::future::pending().await
            };
            tokio::select! {
                () = election.keep_renewing(&term) => self.running = None,
                () = lead => {}
            }
        }
    }

    /// Starts the controllers. A replica never gives up, as its webhook would stop with it.
    async fn start(&mut self, term: Option<&Term>) -> warren_kit::Result<()> {
        let attempt = async || {
            let mut cluster = Cluster::new(self.client.clone()).with_term(term.cloned());
            self.families.start(&mut cluster).await.map(|()| cluster)
        };
        let started = attempt
            .retry(BACKOFF)
            .when(|error| term.is_some() || error.is_outage())
            .notify(|error, _| tracing::warn!("cannot start the controllers yet: {error}"));
        self.running = Some(started.await?);
        Ok(())
    }
}
