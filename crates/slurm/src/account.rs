//! Slurm's identity in the cluster. It can act for any user, so it gets no more than it needs.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::api::{Api, PostParams};
use kube::runtime::wait::await_condition;
use serde_json::{Value, json};
use warren_api::dws::{Computes, PersistentStorageInstance, Servers, Storage, Workflow};
use warren_api::nnf::{NnfContainerProfile, NnfDataMovement};
use warren_api::site::{NvmeHost, NvmeTarget};
use warren_install::access;
use warren_kit::family::Rights;
use warren_kit::{Cluster, describe, kubeconfig};

use crate::{Error, Result};

const ACCOUNT: &str = "warren-slurm";
const A_YEAR_IN_SECONDS: i64 = 365 * 24 * 3600;
const TIME_TO_FILL_A_SECRET: Duration = Duration::from_secs(15);

pub struct Credentials {
    pub kubeconfig: Value,
    /// When the token expires. One that is kept in a Secret lasts as long as that.
    pub expiry: Option<String>,
}

pub fn connect(administrator: &kube::Config) -> Result<kube::Client> {
    kube::Client::try_from(administrator.clone()).map_err(|error| Error::NoToken(describe(&error)))
}

/// Makes the account if it is missing, and a new token for it.
pub async fn open(administrator: &kube::Config, namespace: &str) -> Result<Credentials> {
    let (server, client) = (kubeconfig::cluster(administrator, None), connect(administrator)?);
    let there = Rights::default()
        .on::<Workflow>("get list watch create patch delete")
        .on::<Computes>("get patch")
        // To hand over a job's credentials for object stores. It can read none.
        .on::<Secret>("create")
        .on::<PersistentStorageInstance>("get list watch")
        .on::<NnfContainerProfile>("get")
        .on::<Servers>("get");
    let everywhere = Rights::default()
        .on::<NnfDataMovement>("list watch")
        .on::<Storage>("get")
        .on::<NvmeHost>("list")
        .on::<NvmeTarget>("list");
    let cluster = Cluster::new(client.clone());
    for object in access::scheduler(namespace, ACCOUNT, &there, &everywhere) {
        cluster.apply_manifest(&object).await?;
    }

    let mut request = TokenRequest::default();
    request.spec.expiration_seconds = Some(A_YEAR_IN_SECONDS);
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
    let reply = accounts.create_token_request(ACCOUNT, &PostParams::default(), &request).await;
    let issued = reply.map_err(|error| Error::NoToken(describe(&error)))?.status;
    let issued = issued.ok_or_else(|| Error::NoToken("its reply has no status".into()))?;
    let expiry = issued.expiration_timestamp.0;
    // Managed clusters allow only a day or two, after which no job with storage could start.
    let is_capped = expiry.duration_since(Timestamp::now()).as_secs() < A_YEAR_IN_SECONDS / 2;
    let lasting = if is_capped { lasting_token(client, namespace).await? } else { None };
    let expiry = lasting.is_none().then(|| expiry.to_string());
    let user = json!({ "token": lasting.unwrap_or(issued.token) });
    let mut kubeconfig = kubeconfig::single(server, ACCOUNT, user);
    kubeconfig["contexts"][0]["context"]["namespace"] = namespace.into();
    Ok(Credentials { kubeconfig, expiry })
}

/// The token that the cluster puts into a Secret for the account, unless it does no such thing.
async fn lasting_token(client: kube::Client, namespace: &str) -> Result<Option<String>> {
    let annotations = json!({ "kubernetes.io/service-account.name": ACCOUNT });
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/service-account-token",
        "metadata": { "name": ACCOUNT, "namespace": namespace, "annotations": annotations },
    });
    Cluster::new(client.clone()).apply_manifest(&secret).await?;
    let secrets = Api::<Secret>::namespaced(client, namespace);
    let token =
        |secret: &Secret| String::from_utf8(secret.data.as_ref()?.get("token")?.0.clone()).ok();
    let filled = await_condition(secrets.clone(), ACCOUNT, |it: Option<&Secret>| {
        it.and_then(token).is_some()
    });
    let Ok(filled) = tokio::time::timeout(TIME_TO_FILL_A_SECRET, filled).await else {
        secrets.delete(ACCOUNT, &Default::default()).await.ok();
        return Ok(None);
    };
    Ok(filled.map_err(|error| Error::NoToken(describe(&error)))?.as_ref().and_then(token))
}
