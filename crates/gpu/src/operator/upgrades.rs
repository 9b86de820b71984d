//! Taking every node's upgrade a step on. One pass speaks for all, since they share the slots.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use warren_kit::{BriefNode, Error, Meta, Pass, Result, finish_all};

use super::{Operator, namespace, occupants};
use crate::stack::left_out_of_driver;
use crate::survey::{Survey, system_of_driver};
use crate::upgrade::{self, Occupants, Progress, State, Turn};
use crate::work::GpuClaims;
use crate::workload::is_for_containers;

/// While a step depends on users' pods.
const LOOK_AGAIN: Duration = Duration::from_secs(3);

pub async fn reconcile(operator: &Operator, pass: &Pass) -> Result<()> {
    let nodes = operator.nodes.all(pass);
    let Some(policy) = operator.in_force(pass) else {
        let begun = nodes.iter().filter(|node| Progress::on(node).since.is_some());
        return finish_all(begun.map(|node| release(operator, node))).await.map(drop);
    };
    // An heir does not know its namespace until it has taken over.
    if namespace::recorded(&policy).is_none() {
        return Ok(());
    }
    let (spec, now) = (&policy.spec, Timestamp::now().as_second());
    let (rules, left_out) = (&spec.driver.upgrade_policy, &left_out_of_driver(spec));
    let (sets, pods) = (operator.sets.all(pass), operator.pods.all(pass));
    let survey = Survey::of(namespace::of(&policy), &sets, &pods);
    for pod in survey.outdated_and_unplaced() {
        operator.pods.delete(pod).await?;
    }
    let is_on = |node: &BriefNode| {
        rules.auto_upgrade && spec.driver.operand.is_enabled() && is_for_containers(node, spec)
    };
    let sites = Vec::from_iter(nodes.iter().map(|node| survey.site(node).filter(|_| is_on(node))));
    let mut free = upgrade::free_slots(rules, &Vec::from_iter(sites.iter().flatten().copied()));
    let turns = nodes.iter().zip(sites).map(|(node, site)| {
        let has_slot =
            free > 0 && site.is_some_and(|site| upgrade::would_take_slot(site, rules, left_out));
        free -= usize::from(has_slot);
        async move {
            match site {
                Some(site) if site.has_foreign_driver() => Ok(()),
                Some(site) => {
                    let (occupants, gpu_claims) = (&Ok(Vec::new()), &GpuClaims::new());
                    let turn = Turn {
                        site,
                        policy: rules,
                        occupants,
                        gpu_claims,
                        left_out,
                        has_slot,
                        now,
                    };
                    Box::pin(advance(operator, pass, node, turn)).await
                }
                // Its DaemonSet is about to be made.
                None if is_on(node) && system_of_driver(node).is_some() => Ok(()),
                None => release(operator, node).await,
            }
        }
    });
    finish_all(turns).await.map(drop)
}

/// Fills in the occupants of `turn`, if its step depends on them, and takes that step.
async fn advance(
    operator: &Operator,
    pass: &Pass,
    node: &Arc<BriefNode>,
    turn: Turn<'_>,
) -> Result<()> {
    let (state, Turn { site, policy, .. }) = (Progress::on(node).state, turn);
    let occupants = &list(operator, pass, node, upgrade::occupants_needed(state, policy)).await?;
    let gpu_claims =
        &occupants::gpu_claims(operator, occupants.as_deref().unwrap_or_default()).await?;
    let step = upgrade::next(&Turn { occupants, gpu_claims, ..turn });
    step.seconds_left.inspect(|left| pass.wake_in(Duration::from_secs((*left).into())));
    let failure = (step.progress.state == State::Failed && state != State::Failed)
        .then(|| step.progress.note.clone());
    record(operator, node, step.progress, true).await?;
    if let Some(note) = failure {
        operator.nodes.warn(node, "DriverUpgradeFailed", &note).await;
    }
    for pod in step.evict {
        // One pod that cannot be evicted is for the deadline to report.
        match operator.occupants.evict(pod).await {
            Ok(true) => {
                tracing::info!("evicted {} to upgrade the driver of {}", pod.key(), node.name())
            }
            Ok(false) => {}
            Err(error) => tracing::warn!("cannot evict {}: {error}", pod.key()),
        }
    }
    match site.driver.filter(|_| step.deletes_driver) {
        Some(driver) => operator.pods.delete(driver).await,
        None => Ok(()),
    }
}

async fn list(
    operator: &Operator,
    pass: &Pass,
    node: &BriefNode,
    selector: Option<&str>,
) -> Result<Occupants> {
    let Some(selector) = selector else { return Ok(Ok(Vec::new())) };
    pass.wake_in(LOOK_AGAIN);
    match operator.occupants.fetch_on(node.name(), selector).await {
        Err(Error::Refused { message }) => Ok(Err(message)),
        listed => listed.map(Ok),
    }
}

/// Ends an upgrade that nothing stands behind any longer, and lifts its cordon.
async fn release(operator: &Operator, node: &Arc<BriefNode>) -> Result<()> {
    record(operator, node, Progress::default(), false).await
}

async fn record(
    operator: &Operator,
    node: &Arc<BriefNode>,
    progress: Progress,
    is_managed: bool,
) -> Result<()> {
    if progress.is_news(node, is_managed) {
        Box::pin(operator.nodes.update(node, |node| progress.put_on(node, is_managed))).await?;
    }
    Ok(())
}
