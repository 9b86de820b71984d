//! What an administrator can decide about a node.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use warren_api::dws::labels::{OWNER_UID, WORKFLOW_NAME};
use warren_api::dws::{ClientMount, DeviceType, ResourceStatus, Storage, StorageMode};
use warren_api::nnf::{NODE_NAME, NnfNode};
use warren_api::node_namespace;
use warren_kit::{Cache, Cluster, Meta, Object, Pass, Scope, wait_for};
use warren_plan::names::{
    ABANDONED_ANNOTATION, FREE_ANNOTATION, SYSTEM_NAMESPACE, find_storage, on_node,
};
use warren_plan::placement::{Inventory, condition_of};
use warren_storage_common::client_mounts::{is_unmounted, is_wanted};

use crate::Error;
use crate::deadlines::{OPERATOR_DEADLINE, within};

/// How long an agent that is running may take to show it.
const ANSWER_DEADLINE: Duration = Duration::from_secs(10);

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

    /// Gives up the storage node `node`, unless its agent answers. An agent that runs takes the
    /// annotation off at once, whatever its value.
    pub async fn abandon_storage(&mut self, node: &str) -> Result<(), Error> {
        let (storages, storage) = self.storage(node).await?;
        let key = on_node(node, NODE_NAME);
        let reports = self.watch::<NnfNode>(Scope::One(key.clone())).await?;
        let report = reports.get(&Pass::default(), &key);
        let report =
            report.ok_or_else(|| Error::Refused("its agent has never reported in".into()))?;
        let mark =
            |value| json!({ "metadata": { "annotations": { ABANDONED_ANNOTATION: value } } });
        if report.annotation(ABANDONED_ANNOTATION) != Some("true") {
            reports.merge(&report, mark("asked")).await?;
            let answer = wait_for(|pass| {
                reports.get(pass, &key).filter(|it| it.annotation(ABANDONED_ANNOTATION).is_none())
            });
            if tokio::time::timeout(ANSWER_DEADLINE, answer).await.is_ok() {
                return Err(Error::Refused(
                    "its agent is running; to empty the node, use `warren drain`".into(),
                ));
            }
            reports.merge(&report, mark("true")).await?;
        }
        let is_shown = |pass: &Pass| {
            storages
                .get(pass, &storage.key())
                .is_none_or(|it| condition_of(&it) != Some(ResourceStatus::Ready))
        };
        until(is_shown, "that is on record, but the operator has not acted on it yet").await
    }

    /// Has `node` take no new jobs for this `reason`, or with none take them again. Returns its
    /// Storage once the operator has acted on that.
    pub async fn set_drain(
        &mut self,
        node: &str,
        reason: Option<&str>,
    ) -> Result<Arc<Storage>, Error> {
        let (storages, storage) = self.storage(node).await?;
        storages.merge(&storage, json!({ "spec": { "drainReason": reason } })).await?;
        let latest = |pass: &Pass| storages.get(pass, &storage.key());
        if latest(&Pass::default()).is_some_and(|it| it.spec.drain_reason.as_deref() != reason) {
            return Err(Error::Refused(
                "the cluster dropped the change; apply this release's manifests".into(),
            ));
        }
        let is_shown = |storage: Arc<Storage>| {
            let shown = storage.status.as_ref().and_then(|status| status.drain_reason.as_deref());
            storage.spec.mode != StorageMode::Live || shown == reason
        };
        let pending = "that is on record, but the operator has not acted on it yet";
        until(|pass| latest(pass).is_none_or(is_shown), pending).await?;
        Ok(latest(&Pass::default()).unwrap_or(storage))
    }

    /// Why `node` is drained, if it is.
    pub async fn drain_reason(&mut self, node: &str) -> Result<Option<String>, Error> {
        Ok(self.storage(node).await?.1.spec.drain_reason.clone())
    }

    async fn storage(&mut self, node: &str) -> Result<(Cache<Storage>, Arc<Storage>), Error> {
        let storages = self.watch::<Storage>(Scope::Namespace(SYSTEM_NAMESPACE.into())).await?;
        if let Some(storage) = find_storage(node, |key| storages.get(&Pass::default(), key)) {
            return Ok((storages, storage));
        }
        let all = storages.all(&Pass::default());
        let hint = match Inventory::new(&all).node_of(node) {
            Some(serving) => format!("; it is a compute, whose storage node is {serving}"),
            None => String::new(),
        };
        Err(Error::Refused(format!("there is no storage node called {node}{hint}")))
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
