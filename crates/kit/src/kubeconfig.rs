//! Writing a kubeconfig.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::pki::pem;

/// A kubeconfig that knows a single `cluster`, and a single `user` called `name`.
pub fn single(cluster: Value, name: &str, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "warren", "cluster": cluster }],
        "users": [{ "name": name, "user": user }],
        "contexts": [{ "name": "warren", "context": { "cluster": "warren", "user": name } }],
        "current-context": "warren",
    })
}

/// A user with a client certificate and its key, both in PEM.
pub fn user(certificate: Vec<u8>, key: Vec<u8>) -> Value {
    json!({ "client-certificate-data": ByteString(certificate), "client-key-data": ByteString(key) })
}

/// The cluster that `config` leads to, for those who reach it at `server` if that is given.
pub fn cluster(config: &kube::Config, server: Option<String>) -> Value {
    let mut cluster = json!({ "server": server.unwrap_or_else(|| config.cluster_url.to_string()) });
    if let Some(authorities) = &config.root_cert {
        let bundle: String = authorities.iter().map(|der| pem("CERTIFICATE", der)).collect();
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(bundle).into();
    }
    if let Some(name) = &config.tls_server_name {
        cluster["tls-server-name"] = name.as_str().into();
    }
    cluster
}
