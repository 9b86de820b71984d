//! `warren kubeconfig`: having the cluster certify the agent of a node that runs no pods.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::api::{Api, Patch};
use serde_json::json;
use warren_install::access::{AGENT_GROUP, agent_user};
use warren_kit::{configuration, kubeconfig, pki};

use crate::arguments::{Format, Kubeconfig};
use crate::manifests;

const LOOK_EVERY: Duration = Duration::from_millis(100);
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
    let (key, request) = pki::request(&agent_user(node), AGENT_GROUP)?;
    let certificate = certify(config.try_into()?, &request).await?;
    let user = kubeconfig::user(certificate, key.into_bytes());
    manifests::print(&[kubeconfig::single(cluster, node, user)], Format::Yaml)
}

async fn certify(client: kube::Client, request: &str) -> Result<Vec<u8>> {
    let api = Api::<CertificateSigningRequest>::all(client);
    let name = format!("warren-agent-{:016x}", fastrand::u64(..));
    let mut object = CertificateSigningRequest::default();
    object.metadata.name = Some(name.clone());
    object.spec.request = ByteString(request.into());
    object.spec.signer_name = "kubernetes.io/kube-apiserver-client".into();
    object.spec.usages = Some(vec!["client auth".into(), "digital signature".into()]);
    api.create(&Default::default(), &object).await.context("cannot ask for a certificate")?;
    let signed = async {
        let approved =
            json!({ "type": "Approved", "status": "True", "reason": "WarrenKubeconfig" });
        let approval = Patch::Merge(json!({ "status": { "conditions": [approved] } }));
        let sent = api.patch_approval(&name, &Default::default(), &approval).await;
        sent.context("cannot approve the certificate")?;
        loop {
            if let Some(certificate) = api.get(&name).await?.status.and_then(|it| it.certificate) {
                return anyhow::Ok(certificate.0);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    let signed = tokio::time::timeout(DEADLINE, signed).await;
    // Kubernetes would also delete the request, in an hour or a day.
    api.delete(&name, &Default::default()).await.ok();
    signed.ok().with_context(|| {
        format!(
            "the cluster has not signed the certificate; use its own way to make credentials for \
             the user {} in the group {AGENT_GROUP}",
            agent_user("NODE")
        )
    })?
}
