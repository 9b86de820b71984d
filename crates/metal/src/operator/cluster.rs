//! A TinkerbellCluster is ready once it has an endpoint. Nothing is made for it, or probed.

use std::sync::Arc;

use serde_json::json;
use warren_api::tinkerbell::{Endpoint, TinkerbellCluster};
use warren_kit::{Meta, Pass, Result};

use super::report::{self, Severity};
use super::{Operator, owners};
use crate::foreign::ClusterV2;

const MANAGED_BY_ANNOTATION: &str = "cluster.x-k8s.io/managed-by";
const DEFAULT_PORT: i32 = 6443;

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    mut ours: Arc<TinkerbellCluster>,
) -> Result<()> {
    let is_anothers = !operator.is_ours(&*ours) || ours.annotation(MANAGED_BY_ANNOTATION).is_some();
    if is_anothers || ours.is_deleting() || owners::owner::<ClusterV2>(&*ours).is_none() {
        return Ok(());
    }
    let (cache, owner_chain) = (&operator.clusters, operator.owners.of(pass, &*ours).await?);
    let Some(theirs) = &owner_chain.cluster else { return Ok(()) };
    let earlier = ours.status.clone().unwrap_or_default();
    let (mut status, own) =
        (earlier.clone(), ours.spec.control_plane_endpoint.clone().unwrap_or_default());
    let report = match endpoint(&own, &theirs.spec.control_plane_endpoint) {
        _ if owner_chain.pauses(&*ours) => None,
        None => Some(
            Severity::Warning
                .report("NoEndpoint", "set spec.controlPlaneEndpoint.host, here or on the Cluster"),
        ),
        Some(endpoint) => {
            if endpoint != own {
                ours = cache
                    .merge(&ours, json!({ "spec": { "controlPlaneEndpoint": endpoint } }))
                    .await?;
            }
            (status.ready, status.initialization.provisioned) = (true, true);
            Some(Severity::Normal.report("Ready", "it has an endpoint"))
        }
    };
    status.conditions = report::conditions(
        &earlier.conditions,
        ours.metadata.generation,
        report.as_ref(),
        status.ready,
    );
    cache.update_status(pass, &ours, |it| it.status = Some(status)).await?;
    if let Some(report) = report {
        report.record_event(cache, &ours, &earlier.conditions).await;
    }
    Ok(())
}

fn endpoint(own: &Endpoint, theirs: &Endpoint) -> Option<Endpoint> {
    if let Some(whole) = [own, theirs].into_iter().find(|it| !it.host.is_empty() && it.port != 0) {
        return Some(whole.clone());
    }
    let host = [theirs, own].into_iter().map(|it| &it.host).find(|host| !host.is_empty())?;
    let port = [theirs.port, own.port].into_iter().find(|port| *port != 0).unwrap_or(DEFAULT_PORT);
    Some(Endpoint::default().with_host(host).with_port(port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_endpoint_comes_first_and_otherwise_the_clusters_parts() {
        let at = |(host, port): (&str, i32)| Endpoint::default().with_host(host).with_port(port);
        for (own, theirs, expected) in [
            (("a", 1), ("b", 2), Some(("a", 1))),
            (("a", 0), ("b", 2), Some(("b", 2))),
            (("a", 0), ("b", 0), Some(("b", 6443))),
            (("a", 0), ("", 2), Some(("a", 2))),
            (("", 1), ("b", 0), Some(("b", 1))),
            (("", 1), ("", 2), None),
        ] {
            assert_eq!(endpoint(&at(own), &at(theirs)), expected.map(at));
        }
    }
}
