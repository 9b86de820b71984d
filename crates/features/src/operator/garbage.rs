//! Removing the NodeFeatures whose discovery or Node has gone.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use warren_api::nfd::{NODE_NAME_LABEL, NodeFeature};
use warren_kit::{Key, Meta, Pass, Result};

use super::Operator;
use crate::outcome::{ANNOTATION, DISCOVERY_LABEL, TROUBLE_LABEL};
use crate::precedence::is_built_in;

/// How long a third party's NodeFeature may precede its Node, as when both are applied together.
const TIME_TO_JOIN: Duration = Duration::from_secs(10);

pub async fn reconcile(operator: &Operator, pass: &Pass, feature: Arc<NodeFeature>) -> Result<()> {
    let active = operator.active(pass);
    let node = match feature.label(DISCOVERY_LABEL) {
        Some(uid) => match active.iter().find(|discovery| discovery.uid() == uid) {
            None => return operator.features.delete(&feature).await,
            Some(discovery) if !is_built_in(discovery) => {
                return hand_over(operator, &feature).await;
            }
            Some(_) => Some(feature.name()),
        },
        // With no active discovery, a third party's NodeFeature is left to somebody else's NFD.
        None => feature.label(NODE_NAME_LABEL).filter(|_| !active.is_empty()),
    };
    let Some(node) = node.filter(|node| !node.is_empty()).map(Key::global) else { return Ok(()) };
    if operator.nodes.get(pass, &node).is_some()
        || (feature.label(DISCOVERY_LABEL).is_none() && !pass.has_lasted("no node", TIME_TO_JOIN))
        || operator.nodes.fetch(&node).await?.is_some()
    {
        return Ok(());
    }
    // NFD's own updater does not make the Node the topology's owner.
    if let Some(topology) = operator.topologies.fetch(&node).await? {
        operator.topologies.delete(&topology).await?;
    }
    operator.features.delete(&feature).await
}

/// Hands a NodeFeature over to NFD's image. The object stays, since NFD's master would strip a node
/// that had none until its worker has started. The outcome goes, as nothing keeps it fresh.
async fn hand_over(operator: &Operator, feature: &NodeFeature) -> Result<()> {
    if feature.annotation(ANNOTATION).is_some() || feature.label(TROUBLE_LABEL).is_some() {
        let metadata =
            json!({ "labels": { TROUBLE_LABEL: null }, "annotations": { ANNOTATION: null } });
        // Not through the cache of outlines, which would keep the whole reply.
        operator.whole_features.merge(feature, json!({ "metadata": metadata })).await?;
    }
    Ok(())
}
