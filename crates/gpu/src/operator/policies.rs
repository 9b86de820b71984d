//! Reconciling all ClusterPolicies in one pass, so that no two own an object at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_api::nvidia::{ClusterPolicy, State};
use warren_kit::conditions::{Cause, listed, settle};
use warren_kit::{Error, Meta, Pass, Result};

use super::report::{self, Summary};
use super::{FINALIZER, Operator, namespace};
use crate::inventory::Inventory;
use crate::labels;
use crate::stack::{self, ClusterState};
use crate::system::System;
use crate::upgrade::max_unavailable;
use crate::workload::is_for_containers;

type Policy = Arc<ClusterPolicy>;

pub async fn reconcile(operator: &Operator, pass: &Pass) -> Result<()> {
    let (cache, mut chosen) = (&operator.policies, operator.active_policy(pass));
    let mut others = cache.all(pass);
    others.retain(|policy| chosen.as_ref().is_none_or(|chosen| chosen.uid() != policy.uid()));
    if let Some(chosen) = &mut chosen {
        *chosen = cache.add_finalizer(chosen, FINALIZER).await?;
    }
    for former in others.iter_mut().filter(|policy| policy.has_finalizer(FINALIZER)) {
        // With no successor, Kubernetes collects the objects once their owner has gone.
        if let Some(successor) = &mut chosen {
            *successor = cache
                .update_status(pass, successor, |it| set_namespace(it, namespace::of(former)))
                .await?;
            operator.operands.transfer(pass, &**former, &**successor).await?;
        }
        *former = cache.remove_finalizer(former, FINALIZER).await?;
    }
    let Some(mut chosen) = chosen else { return Ok(()) };
    if namespace::recorded(&chosen).is_none() {
        let first = namespace::first(operator, pass);
        chosen = cache.update_status(pass, &chosen, |it| set_namespace(it, &first)).await?;
    }
    let (summary, ignored) = match apply_policy(operator, pass, &chosen).await {
        Err(Error::Refused { message }) => {
            pass.retry();
            (Summary::refused([message]), None)
        }
        other => other?,
    };
    others.retain(|policy| !policy.is_deleting());
    let successors = Vec::from_iter(others.iter().map(|policy| policy.as_owner()));
    operator.operands.share(pass, &*chosen, &successors).await?;
    let nodes = operator.nodes.all(pass);
    let left_out = listed(nodes.iter().filter_map(|node| report::left_out(&chosen.spec, node)));
    publish(operator, pass, &chosen, summary, ignored, &left_out).await?;
    for policy in &others {
        publish(operator, pass, policy, Summary::ignored_for(&chosen), None, "").await?;
    }
    Ok(())
}

fn set_namespace(policy: &mut ClusterPolicy, namespace: &str) {
    policy.status.get_or_insert_default().namespace = namespace.into();
}

/// Applies the policy's objects. Returns its status, and its ignored fields if planning got that
/// far.
async fn apply_policy(
    operator: &Operator,
    pass: &Pass,
    policy: &Policy,
) -> Result<(Summary, Option<Vec<String>>)> {
    namespace::keep(operator, pass, policy).await?;
    let (all, pods, namespace) =
        (operator.nodes.all(pass), operator.pods.all(pass), namespace::of(policy));
    let nodes = Vec::from_iter(all.iter().map(|it| &**it).filter(|it| labels::is_gpu_node(it)));
    let served =
        nodes.iter().filter(|it| is_for_containers(it, &policy.spec) && !labels::has_opted_out(it));
    let sets = operator.sets.all(pass);
    let before = Inventory::of(namespace, &sets, &pods);
    let cluster = ClusterState {
        namespace,
        systems: nodes.iter().filter_map(|node| System::recorded_on(node)).collect(),
        runtimes: BTreeSet::from_iter(served.filter_map(|node| node.runtime())),
        configured_runtime: before.runtime(),
        has_first_generation_drivers: before.has_first_generation_drivers(),
        overrides: &operator.overrides,
    };
    let mut plan = match stack::plan(&policy.spec, &cluster) {
        Ok(plan) => plan,
        Err(error) => return Ok((Summary::invalid([error]), None)),
    };
    plan.errors.extend(max_unavailable(&policy.spec.driver.upgrade_policy).err());
    let left = operator.operands.apply(pass, &**policy, &plan.objects).await?;
    let summary = if !plan.errors.is_empty() {
        Summary::invalid(plan.errors)
    } else if !left.refusals.is_empty() {
        Summary::refused(left.refusals)
    } else if nodes.is_empty() {
        Summary::without_gpus(all.iter().any(|it| labels::has_features(it)))
    } else {
        let sets = operator.sets.all(pass);
        report::summarise(
            &policy.spec,
            &nodes,
            &Inventory::of(namespace, &sets, &pods),
            namespace,
            &left.waits,
        )
    };
    Ok((summary, Some(plan.ignored)))
}

async fn publish(
    operator: &Operator,
    pass: &Pass,
    policy: &Policy,
    summary: Summary,
    ignored: Option<Vec<String>>,
    left_out: &str,
) -> Result<()> {
    let Summary { state, is_error, reason, message, blocked_by, needs_auto_upgrade } = summary;
    let generation = policy.metadata.generation;
    let earlier = policy.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let (states, cause) = (
        [("Ready", state == State::Ready), ("Error", is_error)],
        Cause { reason, message: &message, generation },
    );
    let mut conditions = settle(earlier, &states, &cause);
    if let Some(ignored) = ignored {
        let names = format!("warren does not act on {}", ignored.join(", "));
        let cause = match ignored.is_empty() {
            true => Cause { reason: "None", message: "", generation },
            false => Cause { reason: "NotSupported", message: &names, generation },
        };
        conditions.extend(settle(earlier, &[("FieldsIgnored", !ignored.is_empty())], &cause));
    }
    if !left_out.is_empty() {
        let cause = Cause { reason: "NotForContainers", message: left_out, generation };
        conditions.extend(settle(earlier, &[("NodesLeftOut", true)], &cause));
    }
    let renew = |it: &mut ClusterPolicy| {
        let status = it.status.get_or_insert_default();
        status.namespace = if state == State::Ignored { "" } else { namespace::of(policy) }.into();
        (status.state, status.conditions) = (state, conditions);
        (status.blocked_by, status.needs_auto_upgrade) = (blocked_by, needs_auto_upgrade);
    };
    operator.policies.update_status(pass, policy, renew).await?;
    if is_error
        && earlier
            .first()
            .is_none_or(|it| (&*it.reason, it.observed_generation) != (reason, generation))
    {
        operator.policies.warn_and_log(policy, reason, &message).await;
    }
    Ok(())
}
