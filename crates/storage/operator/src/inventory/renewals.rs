//! CertificateSigningRequest: lets the agents outside pods renew their certificates.
//!
//! Kubernetes cannot revoke a certificate, so a node that is taken out of the SystemConfiguration
//! gets no new one.

use std::sync::Arc;

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use warren_api::dws::node_of_storage;
use warren_kit::certificates::renewed_by;
use warren_kit::{Pass, Result};
use warren_plan::names::system_key;

use crate::Operator;

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    request: Arc<CertificateSigningRequest>,
) -> Result<()> {
    let is_decided = request.status.iter().flat_map(|it| &it.conditions).flatten().next().is_some();
    let Some(node) = renewed_by(&request.spec).filter(|_| !is_decided) else { return Ok(()) };
    let system = operator.systems.get(pass, &system_key());
    let is_listed = system.iter().any(|system| {
        let storage_nodes = system.spec.storage_nodes.iter().map(|it| node_of_storage(&it.name));
        storage_nodes.chain(system.spec.computes()).any(|name| name == node)
    });
    if !is_listed {
        tracing::warn!(
            "{node} is not in the SystemConfiguration, so its certificate is not renewed"
        );
        return Ok(());
    }
    operator.signing_requests.approve(&request, "WarrenRenewal").await
}
