//! What an administrator can decide about a node.

use std::sync::Arc;

use serde_json::json;
use warren_api::dws::labels::{OWNER_UID, WORKFLOW_NAME};
use warren_api::dws::{ClientMount, DeviceType};
use warren_api::nnf::{NODE_NAME, NnfNode};
use warren_api::node_namespace;
use warren_kit::{Cache, Cluster, Meta, Object, Pass, Scope, wait_for};
use warren_plan::names::{ABANDONED_ANNOTATION, FREE_ANNOTATION, on_node};
use warren_storage_common::client_mounts::{is_unmounted, is_wanted};

use crate::Error;
use crate::deadlines::{OPERATOR_DEADLINE, within};

pub struct Nodes(Cluster);

impl Nodes {
    pub fn new(client: kube::Client) -> Self {
        Self(Cluster::new(client))
    }

    /// Gives up on the unmounts that `compute` owes, and returns whose they were. What it is
    /// meant to have mounted is left alone, as cutting that off would lose a running job's writes.
    pub async fn abandon(&mut self, compute: &str) -> Result<Vec<String>, Error> {
        let clients = self.watch::<ClientMount>(Scope::Namespace(node_namespace(compute))).await?;
        let is_owed = |client: &Arc<ClientMount>| {
            !is_wanted(client)
                && !is_unmounted(client)
                && client.label(OWNER_UID).is_some()
                && client.spec.mounts.iter().all(|m| m.device.device_type != DeviceType::Reference)
        };
        let mut owed = clients.all(&Pass::default());
        owed.retain(is_owed);
        for client in &owed {
            let fields = json!({ "metadata": { "annotations": { ABANDONED_ANNOTATION: "true" } } });
            clients.merge(client, fields).await?;
        }
        let are_settled = |pass: &Pass| {
            owed.iter()
                .all(|client| !clients.get(pass, &client.key()).as_ref().is_some_and(is_owed))
        };
        let pending = "its storage node has not cut it off yet, and goes on trying; the job's message says why";
        until(are_settled, pending).await?;
        Ok(owed.iter().map(|c| c.label(WORKFLOW_NAME).unwrap_or(c.name()).to_owned()).collect())
    }

    /// What each storage node says of itself.
    pub async fn reports(&mut self) -> Result<Vec<Arc<NnfNode>>, Error> {
        Ok(self.watch::<NnfNode>(Scope::All).await?.all(&Pass::default()))
    }

    /// Has `node` delete data that it cannot account for.
    pub async fn free(&mut self, node: &str, id: &str) -> Result<(), Error> {
        let (reports, key) = (self.watch::<NnfNode>(Scope::All).await?, on_node(node, NODE_NAME));
        let listing = |pass: &Pass| {
            let report = reports.get(pass, &key)?;
            let items = &report.status.as_ref()?.unaccounted;
            items.iter().any(|item| item.id == id && !id.is_empty()).then_some(report)
        };
        let unlisted =
            || Error::Refused(format!("{node} has no unaccounted data with the id {id:?}"));
        let report = listing(&Pass::default()).ok_or_else(unlisted)?;
        let fields = json!({ "metadata": { "annotations": { FREE_ANNOTATION: id } } });
        reports.merge(&report, fields).await?;
        let pending = "it is not freed yet, and the node goes on trying; its agent's log says why";
        until(|pass| listing(pass).is_none(), pending).await
    }

    async fn watch<K: Object>(&mut self, scope: Scope) -> Result<Cache<K>, Error> {
        let cache = self.0.cache(scope);
        within(OPERATOR_DEADLINE, self.0.synced()).await?;
        Ok(cache)
    }
}

async fn until(is_done: impl Fn(&Pass) -> bool, pending: &str) -> Result<(), Error> {
    let done = wait_for(|pass| is_done(pass).then_some(()));
    tokio::time::timeout(OPERATOR_DEADLINE, done).await.map_err(|_| Error::Refused(pending.into()))
}
