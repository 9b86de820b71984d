//! Advancing every node's driver upgrade by one step, in one pass since the nodes share the slots.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use warren_kit::{BriefNode, Error, Meta, Pass, Result, finish_all};

use super::{Operator, namespace, user_pods};
use crate::inventory::{Inventory, system_of_driver};
use crate::stack::ignored_driver_fields;
use crate::upgrade::{self, Inputs, Progress, State, UserPods};
use crate::usage::GpuClaims;
use crate::workload::is_for_containers;

/// How often to poll while a step depends on users' pods.
const POLL_INTERVAL: Duration = Duration::from_secs(3);

pub async fn reconcile(operator: &Operator, pass: &Pass) -> Result<()> {
    let nodes = operator.nodes.all(pass);
    let Some(policy) = operator.active_policy(pass) else {
        let begun = nodes.iter().filter(|node| Progress::on(node).since.is_some());
        return finish_all(begun.map(|node| release(operator, node))).await.map(drop);
    };
    // A successor policy does not know its namespace until it has taken over.
    if namespace::recorded(&policy).is_none() {
        return Ok(());
    }
    let (spec, now) = (&policy.spec, Timestamp::now().as_second());
    let (rules, left_out) = (&spec.driver.upgrade_policy, &ignored_driver_fields(spec));
    let (sets, pods) = (operator.sets.all(pass), operator.pods.all(pass));
    let inventory = Inventory::of(namespace::of(&policy), &sets, &pods);
    for pod in inventory.outdated_and_unscheduled() {
        operator.pods.delete(pod).await?;
    }
    let is_on = |node: &BriefNode| {
        rules.auto_upgrade && spec.driver.operand.is_enabled() && is_for_containers(node, spec)
    };
    let targets = Vec::from_iter(
        nodes.iter().map(|node| inventory.driver_node(node).filter(|_| is_on(node))),
    );
    let mut free = upgrade::free_slots(rules, &Vec::from_iter(targets.iter().flatten().copied()));
    let upgrades = nodes.iter().zip(targets).map(|(node, target)| {
        let has_slot = free > 0
            && target.is_some_and(|target| upgrade::would_take_slot(target, rules, left_out));
        free -= usize::from(has_slot);
        async move {
            match target {
                Some(target) if target.has_foreign_driver() => Ok(()),
                Some(target) => {
                    let (user_pods, gpu_claims) = (&Ok(Vec::new()), &GpuClaims::new());
                    let inputs = Inputs {
                        target,
                        policy: rules,
                        user_pods,
                        gpu_claims,
                        left_out,
                        has_slot,
                        now,
                    };
                    Box::pin(advance(operator, pass, node, inputs)).await
                }
                // The node's driver DaemonSet is about to be created.
                None if is_on(node) && system_of_driver(node).is_some() => Ok(()),
                None => release(operator, node).await,
            }
        }
    });
    finish_all(upgrades).await.map(drop)
}

/// Adds the node's pods to `inputs`, if its step depends on them, and takes that step.
async fn advance(
    operator: &Operator,
    pass: &Pass,
    node: &Arc<BriefNode>,
    inputs: Inputs<'_>,
) -> Result<()> {
    let (state, Inputs { target, policy, .. }) = (Progress::on(node).state, inputs);
    let user_pods = &list(operator, pass, node, upgrade::pod_selector(state, policy)).await?;
    let gpu_claims =
        &user_pods::gpu_claims(operator, user_pods.as_deref().unwrap_or_default()).await?;
    let step = upgrade::next(&Inputs { user_pods, gpu_claims, ..inputs });
    step.seconds_left.inspect(|left| pass.wake_in(Duration::from_secs((*left).into())));
    let failure = (step.progress.state == State::Failed && state != State::Failed)
        .then(|| step.progress.note.clone());
    record(operator, node, step.progress, true).await?;
    if let Some(note) = failure {
        operator.nodes.warn(node, "DriverUpgradeFailed", &note).await;
    }
    for pod in step.evict {
        // A pod that cannot be evicted is reported when the step times out.
        match operator.user_pods.evict(pod).await {
            Ok(true) => {
                tracing::info!("evicted {} to upgrade the driver of {}", pod.key(), node.name())
            }
            Ok(false) => {}
            Err(error) => tracing::warn!("cannot evict {}: {error}", pod.key()),
        }
    }
    match target.driver.filter(|_| step.deletes_driver) {
        Some(driver) => operator.pods.delete(driver).await,
        None => Ok(()),
    }
}

async fn list(
    operator: &Operator,
    pass: &Pass,
    node: &BriefNode,
    selector: Option<&str>,
) -> Result<UserPods> {
    let Some(selector) = selector else { return Ok(Ok(Vec::new())) };
    pass.wake_in(POLL_INTERVAL);
    match operator.user_pods.fetch_on(node.name(), selector).await {
        Err(Error::Refused { message }) => Ok(Err(message)),
        listed => listed.map(Ok),
    }
}

/// Ends an upgrade that no policy asks for any longer, and lifts its cordon.
async fn release(operator: &Operator, node: &Arc<BriefNode>) -> Result<()> {
    record(operator, node, Progress::default(), false).await
}

async fn record(
    operator: &Operator,
    node: &Arc<BriefNode>,
    progress: Progress,
    is_managed: bool,
) -> Result<()> {
    if progress.differs_from(node, is_managed) {
        Box::pin(operator.nodes.update(node, |node| progress.write_to(node, is_managed))).await?;
    }
    Ok(())
}
