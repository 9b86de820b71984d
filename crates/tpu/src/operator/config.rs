//! Keeping a ProviderConfig for as long as anything uses it.

use std::sync::Arc;

use warren_api::crossplane::{ProviderConfig, ProviderConfigUsage, TypedReference};
use warren_api::tpu::{self, Node};
use warren_kit::{Meta, Pass, Result};

use super::Operator;
use super::status::set_condition;

const FINALIZER: &str = "in-use.crossplane.io";
const LABEL: &str = "crossplane.io/provider-config";

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    mut config: Arc<ProviderConfig>,
) -> Result<()> {
    let (cache, mut users) = (&operator.configs, 0);
    for usage in operator.usages.labelled(pass, LABEL, config.name()) {
        match usage.controller().is_some() {
            true => users += 1,
            false => operator.usages.delete(&usage).await?,
        }
    }
    if !config.is_deleting() {
        config = cache.add_finalizer(&config, FINALIZER).await?;
    } else {
        // Foreground deletion removes a Node's usage before its TPU, so the Nodes are checked too.
        let needs_it = |node: &Arc<Node>| {
            node.spec.provider_config_ref.name == config.name()
                && node.has_finalizer(super::FINALIZER)
        };
        if users == 0 && !operator.nodes.all(pass).iter().any(needs_it) {
            operator.connections.forget(config.name());
            return cache.remove_finalizer(&config, FINALIZER).await.map(drop);
        }
    }
    let (mut status, note) =
        (config.status.clone().unwrap_or_default(), "it is deleted once nothing uses it");
    status.users = users;
    let has_changed = config.is_deleting()
        && set_condition(&mut status.conditions, "Terminating", true, "InUse", note);
    cache.update_status(pass, &config, |it| it.status = Some(status)).await?;
    if has_changed {
        cache.warn(&config, "UsageAccounting", note).await;
    }
    Ok(())
}

pub async fn record_usage(operator: &Operator, pass: &Pass, node: &Node) -> Result<()> {
    let mut wanted = ProviderConfigUsage::new(node.uid());
    let describe = |usage: &mut ProviderConfigUsage| {
        usage.set_label(LABEL, &node.spec.provider_config_ref.name);
        usage.provider_config_ref = node.spec.provider_config_ref.clone();
        usage.resource_ref = TypedReference::default()
            .with_api_version(tpu::API_VERSION)
            .with_kind("Node")
            .with_name(node.name());
    };
    match operator.usages.get(pass, &wanted.key()) {
        Some(existing) => operator.usages.update(&existing, describe).await.map(drop),
        // The garbage collector would delete a new usage at once, again and again.
        None if node.has_finalizer("foregroundDeletion") || node.has_finalizer("orphan") => Ok(()),
        None => {
            describe(&mut wanted);
            // The usage must not block the Node's deletion, which needs it to the end.
            wanted.set_owner(node.as_unblocked_controller());
            match operator.usages.create(&wanted).await {
                Err(warren_kit::Error::Stale { .. }) => Ok(()),
                other => other.map(drop),
            }
        }
    }
}
