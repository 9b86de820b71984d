//! Slurm's identity in the cluster. It can act for any user, so it gets no more than it needs.

use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{Api, PostParams};
use serde_json::{Value, json};
use warren_api::dws::{Computes, PersistentStorageInstance, Servers, Storage, Workflow};
use warren_api::nnf::{NnfContainerProfile, NnfDataMovement};
use warren_install::access;
use warren_kit::family::Rights;
use warren_kit::{Cluster, describe, kubeconfig};

use crate::{Error, Result};

const ACCOUNT: &str = "warren-slurm";
const A_YEAR_IN_SECONDS: i64 = 365 * 24 * 3600;

pub struct Credentials {
    pub kubeconfig: Value,
    /// When the token expires. The cluster may allow less time than was asked for.
    pub expiry: String,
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
        .on::<PersistentStorageInstance>("get list watch")
        .on::<NnfContainerProfile>("get")
        .on::<Servers>("get");
    let everywhere = Rights::default().on::<NnfDataMovement>("list watch").on::<Storage>("get");
    let cluster = Cluster::new(client.clone());
    for object in access::scheduler(namespace, ACCOUNT, &there, &everywhere) {
        cluster.apply_manifest(&object).await?;
    }

    let mut request = TokenRequest::default();
    request.spec.expiration_seconds = Some(A_YEAR_IN_SECONDS);
    let accounts = Api::<ServiceAccount>::namespaced(client, namespace);
    let reply = accounts.create_token_request(ACCOUNT, &PostParams::default(), &request).await;
    let issued = reply.map_err(|error| Error::NoToken(describe(&error)))?.status;
    let issued = issued.ok_or_else(|| Error::NoToken("its reply has no status".into()))?;
    let mut kubeconfig = kubeconfig::single(server, ACCOUNT, json!({ "token": issued.token }));
    kubeconfig["contexts"][0]["context"]["namespace"] = namespace.into();
    Ok(Credentials { kubeconfig, expiry: issued.expiration_timestamp.0.to_string() })
}
