//! `warren kubeconfig`: having the cluster certify the agent of a node that runs no pods.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::api::Api;
use warren_install::access::{AGENT_GROUP, agent_user};
use warren_kit::{Cluster, Meta, Scope, certificates, configuration, kubeconfig};

use crate::arguments::{Format, Kubeconfig};
use crate::manifests;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const DEADLINE: Duration = Duration::from_secs(30);

pub async fn print(arguments: Kubeconfig) -> Result<()> {
    let node = arguments.node.trim();
    ensure!(
        node.starts_with(|c: char| c.is_ascii_alphanumeric())
            && node.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)),
        "{node:?} is not the name of a node"
    );
    let config = configuration(arguments.kubeconfig.as_deref()).await?;
    let cluster = kubeconfig::cluster(&config, arguments.server);
    let client = kube::Client::try_from(config)?;
    let (api, (key, request)) = (Api::all(client.clone()), certificates::request_for(node)?);
    let request = api.create(&Default::default(), &request).await;
    let request = request.context("cannot ask for a certificate")?;
    let signed = async {
        let requests = Cluster::new(client).cache::<CertificateSigningRequest>(Scope::Unwatched);
        let approved = requests.approve(&request, "WarrenKubeconfig").await;
        approved.context("cannot approve the certificate")?;
        await_signed(&api, &request).await
    };
    let signed = signed.await;
    // Kubernetes would also delete the request, in an hour or a day.
    api.delete(request.name(), &Default::default()).await.ok();
    let certificate = signed?.with_context(|| {
        format!(
            "the cluster has not signed the certificate; use its own way to make credentials for \
             the user {} in the group {AGENT_GROUP}",
            agent_user("NODE")
        )
    })?;
    let user = kubeconfig::user(certificate, key.into_bytes());
    manifests::print(&[kubeconfig::single(cluster, node, user)], Format::Yaml)
}

/// The certificate in PEM, unless the cluster takes too long.
pub async fn await_signed(
    api: &Api<CertificateSigningRequest>,
    request: &CertificateSigningRequest,
) -> Result<Option<Vec<u8>>> {
    let signed = async {
        loop {
            let status = api.get(request.name()).await?.status;
            if let Some(certificate) = status.and_then(|it| it.certificate) {
                return Ok(certificate.0);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    tokio::time::timeout(DEADLINE, signed).await.ok().transpose()
}
