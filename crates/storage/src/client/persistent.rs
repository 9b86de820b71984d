//! What a scheduler has to mind about persistent storage.

use std::collections::BTreeSet;

use serde_json::json;
use warren_api::dws::{PersistentStorageInstance, Servers, Storage, StorageType, WorkflowState};
use warren_kit::{Key, Scope};

use super::{Error, Job};
use crate::directive::request::Request;
use crate::names::storage_of;

impl Job {
    /// Leaves those of `computes` that can reach all the persistent storage in `directives`.
    pub async fn narrow(
        &mut self,
        computes: &mut Vec<String>,
        directives: &[String],
    ) -> Result<(), Error> {
        let instances = self.cluster.cache::<PersistentStorageInstance>(Scope::Unwatched);
        let placements = self.cluster.cache::<Servers>(Scope::Unwatched);
        let storages = self.cluster.cache::<Storage>(Scope::Unwatched);
        for (_, request) in Request::all(directives) {
            let Request::Use(used) = request else { continue };
            // What is wrong with a directive is for the operator to say.
            let instance = instances.fetch(&Key::new(&self.key.namespace, used.name)).await?;
            let local = instance.filter(|instance| instance.spec.fs_type != StorageType::Lustre);
            let Some(servers) = local.and_then(|i| i.status.as_ref()?.servers.clone()) else {
                continue;
            };
            let servers = placements.fetch(&Key::from(&servers)).await?;
            let mut attached = BTreeSet::new();
            for node in
                servers.iter().flat_map(|s| &s.spec.allocation_sets).flat_map(|set| &set.storage)
            {
                let status =
                    storages.fetch(&storage_of(&node.name)).await?.and_then(|s| s.status.clone());
                attached.extend(status.into_iter().flat_map(|s| s.access.computes).map(|c| c.name));
            }
            if computes.iter().any(|compute| attached.contains(compute)) {
                computes.retain(|compute| attached.contains(compute));
            }
        }
        Ok(())
    }

    /// Tells the operator that the job has failed, if it was to destroy persistent storage.
    pub async fn call_off_destruction(&self) -> Result<(), Error> {
        let workflow = self.workflow()?;
        let mut requests = Request::all(&workflow.spec.dw_directives);
        if requests.any(|(_, request)| matches!(request, Request::Destroy { .. })) {
            let spec = json!({ "desiredState": WorkflowState::Teardown, "hurry": true });
            self.workflows.merge(&workflow, json!({ "spec": spec })).await?;
        }
        Ok(())
    }
}
