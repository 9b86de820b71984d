//! The Secret in which a Node says how to reach its TPU.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use warren_api::tpu::{NetworkEndpoint, Node};
use warren_kit::{Error, Key, Meta, Pass, Result};

use super::Operator;

/// Marks a connection Secret. Its value is the Node's UID.
pub const LABEL: &str = "warren.internal/connection-of";
const TYPE: &str = "connection.crossplane.io/v1alpha1";

pub async fn publish(
    operator: &Operator,
    pass: &Pass,
    node: &Node,
    first: Option<&NetworkEndpoint>,
) -> Result<()> {
    let Some(at) = &node.spec.write_connection_secret_to_ref else { return Ok(()) };
    let key = Key::new(at.namespace.trim(), at.name.trim());
    if key.namespace.is_empty() || key.name.is_empty() {
        return Err(Error::Refused {
            message: "writeConnectionSecretToRef needs a namespace and a name".into(),
        });
    }
    let data = first.map(|it| [("endpoint", it.ip_address.clone()), ("port", it.port.to_string())]);
    let fill = |secret: &mut Secret| {
        secret.set_label(LABEL, node.uid());
        secret.set_owner(node.as_unblocked_controller());
        secret.data =
            data.map(|data| data.map(|(key, value)| (key.into(), ByteString(value.into()))).into());
    };
    let is_ours = |secret: &Secret| match secret.controller() {
        Some(owner) => owner.uid == node.uid(),
        None => secret.type_.as_deref() == Some(TYPE),
    };
    let existing = operator.secrets.get_or_fetch(pass, &key).await?;
    if !existing.as_deref().is_none_or(is_ours) {
        return Err(Error::NotOurs { kind: "Secret".into(), key });
    }
    let blank = Secret { metadata: key.metadata(), type_: Some(TYPE.into()), ..Secret::default() };
    operator.secrets.create_or_update(existing, blank, fill).await.map(drop)
}
