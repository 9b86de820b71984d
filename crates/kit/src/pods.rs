//! Requests that only pods have.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, DeleteParams, EvictParams, Preconditions};

use crate::{Cache, Meta, Result};

impl Cache<Pod> {
    /// Asks the API server for the unfinished pods on `node` that match a label selector.
    pub async fn fetch_on(&self, node: &str, selector: &str) -> Result<Vec<Pod>> {
        let fields = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
        let pods = self.fetch_all("", selector, &fields).await?;
        Ok(pods.into_iter().map(Arc::unwrap_or_clone).collect())
    }

    /// Deletes this very pod with a second's grace, even if it is being deleted with more.
    pub async fn kill(&self, pod: &Pod) -> Result<()> {
        if pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds <= 1) {
            return Ok(());
        }
        let uid = Preconditions { uid: Some(pod.uid().into()), resource_version: None };
        let params = DeleteParams::default().preconditions(uid).grace_period(1);
        let api = self.untyped.api(pod.namespace());
        self.untyped.send(&pod.key(), || api.delete_opt(pod.name(), &params)).await.map(drop)
    }

    /// Evicts this very pod. Returns false if a disruption budget forbids that for now.
    pub async fn evict(&self, pod: &Pod) -> Result<bool> {
        let uid = Preconditions { uid: Some(pod.uid().into()), resource_version: None };
        let delete_options = Some(DeleteParams::default().preconditions(uid));
        let params = EvictParams { delete_options, ..EvictParams::default() };
        let api = Api::<Pod>::namespaced(self.untyped.requests.client.clone(), pod.namespace());
        let request = || async {
            match api.evict(pod.name(), &params).await {
                Err(kube::Error::Api(status)) if status.code == 429 => Ok(false),
                Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Ok(true),
                other => other.map(|_| true),
            }
        };
        self.untyped.send(&pod.key(), request).await
    }
}
