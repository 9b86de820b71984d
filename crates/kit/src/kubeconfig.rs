//! Writing a kubeconfig.

use k8s_openapi::ByteString;
use serde_json::{Value, json};

/// One that knows a single `cluster`, and a single `user` called `name`.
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

/// Both are in PEM.
pub fn user(certificate: Vec<u8>, key: Vec<u8>) -> Value {
    json!({ "client-certificate-data": ByteString(certificate), "client-key-data": ByteString(key) })
}
