//! `warren kubeconfig`: having the cluster certify the agent of a node that runs no pods.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch};
use serde_json::{Value, json};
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
    let kind = GroupVersionKind::gvk("certificates.k8s.io", "v1", "CertificateSigningRequest");
    let resource = ApiResource::from_gvk(&kind);
    let api = Api::<DynamicObject>::all_with(client, &resource);
    let name = format!("warren-agent-{:016x}", fastrand::u64(..));
    let object = DynamicObject::new(&name, &resource).data(json!({ "spec": {
        "request": BASE64_STANDARD.encode(request),
        "signerName": "kubernetes.io/kube-apiserver-client",
        "usages": ["client auth", "digital signature"],
    }}));
    api.create(&Default::default(), &object).await.context("cannot ask for a certificate")?;
    let signed = async {
        let approved =
            json!({ "type": "Approved", "status": "True", "reason": "WarrenKubeconfig" });
        let approval = Patch::Merge(json!({ "status": { "conditions": [approved] } }));
        let sent = api.patch_subresource("approval", &name, &Default::default(), &approval).await;
        sent.context("cannot approve the certificate")?;
        loop {
            if let Value::String(certificate) = &api.get(&name).await?.data["status"]["certificate"]
            {
                return anyhow::Ok(BASE64_STANDARD.decode(certificate)?);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    let signed = tokio::time::timeout(DEADLINE, signed).await;
    // Kubernetes would also do this, in an hour or a day.
    api.delete(&name, &Default::default()).await.ok();
    signed.ok().with_context(|| {
        format!(
            "the cluster has not signed the certificate; use its own way to make credentials for \
             the user {} in the group {AGENT_GROUP}",
            agent_user("NODE")
        )
    })?
}
