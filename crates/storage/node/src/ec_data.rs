//! NnfNodeECData: a copy of the pool's record, for an administrator. warren never reads it back.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use warren_api::nnf::{NODE_NAME, NnfNodeECData, NnfNodeECDataStatus};
use warren_kit::{Cache, Cluster, Meta, Pass, Result, Scope};
use warren_plan::names::on_node;

use crate::StorageAgent;

const NAME: &str = "ec-data";
const STORE: &str = "warren";
const KEY: &str = "pool.json";
/// No job waits for the copy, and one that is over sooner than this costs it no write.
const DELAY: Duration = Duration::from_secs(30);

type Context = (Arc<StorageAgent>, Cache<NnfNodeECData>);

pub fn start(cluster: &mut Cluster, node: Arc<StorageAgent>, own: Scope) {
    if !node.agent.pool.is_null() {
        let context = Arc::new((node, cluster.cache(own)));
        cluster.control_singleton(&context, "the NnfNodeECData", reconcile);
    }
}

async fn reconcile((node, copies): &Context, pass: &Pass) -> Result<()> {
    // The record changes only along with one of these, so reading them brings the next pass.
    node.block_storages.all(pass);
    node.node_storages.all(pass);
    if node.reports.get(pass, &on_node(&node.agent.node, NODE_NAME)).is_none() {
        return Ok(());
    }
    let key = on_node(&node.agent.node, NAME);
    let copy = match copies.get(pass, &key) {
        Some(copy) => copy,
        None => copies.create(&NnfNodeECData::default().with_metadata(key.metadata())).await?,
    };
    let Ok(record) =
        node.agent.on_pool_unlimited(|pool| Ok(pool.snapshot()?.without_secrets().encode()?)).await
    else {
        pass.retry();
        return Ok(());
    };
    let mut status = NnfNodeECDataStatus::default();
    status.data.insert(STORE.into(), [(KEY.into(), BASE64_STANDARD.encode(record))].into());
    let is_due =
        |earlier: &NnfNodeECDataStatus| *earlier != status && pass.has_lasted("stale", DELAY);
    if !copy.is_deleting() && copy.status.as_ref().is_none_or(is_due) {
        pass.reset_clock("stale");
        copies.update_status(pass, &copy, |copy| copy.status = Some(status)).await?;
    }
    Ok(())
}
