//! Carrying out the policy in force. One pass speaks for all, so that no two own anything at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_api::nvidia::{ClusterPolicy, State};
use warren_kit::conditions::{Cause, listed, settle};
use warren_kit::{Error, Meta, Pass, Result};

use super::report::{self, Verdict};
use super::{FINALIZER, Operator, namespace};
use crate::labels;
use crate::stack::{self, Surroundings};
use crate::survey::Survey;
use crate::system::System;
use crate::upgrade::most_unavailable;
use crate::workload::is_for_containers;

type Policy = Arc<ClusterPolicy>;

pub async fn reconcile(operator: &Operator, pass: &Pass) -> Result<()> {
    let (cache, mut chosen) = (&operator.policies, operator.in_force(pass));
    let mut others = cache.all(pass);
    others.retain(|policy| chosen.as_ref().is_none_or(|chosen| chosen.uid() != policy.uid()));
    if let Some(chosen) = &mut chosen {
        *chosen = cache.hold(chosen, FINALIZER).await?;
    }
    for former in others.iter_mut().filter(|policy| policy.has_finalizer(FINALIZER)) {
        // With no heir, Kubernetes collects the objects once their owner has gone.
        if let Some(heir) = &mut chosen {
            *heir =
                cache.update_status(pass, heir, |it| begin_in(it, namespace::of(former))).await?;
            operator.operands.bequeath(pass, &**former, &**heir).await?;
        }
        *former = cache.release(former, FINALIZER).await?;
    }
    let Some(mut chosen) = chosen else { return Ok(()) };
    if namespace::recorded(&chosen).is_none() {
        let first = namespace::first(operator, pass);
        chosen = cache.update_status(pass, &chosen, |it| begin_in(it, &first)).await?;
    }
    let (verdict, unheeded) = match carry_out(operator, pass, &chosen).await {
        Err(Error::Refused { message }) => {
            pass.retry();
            (Verdict::refused([message]), None)
        }
        other => other?,
    };
    others.retain(|policy| !policy.is_deleting());
    let heirs = Vec::from_iter(others.iter().map(|policy| policy.as_owner()));
    operator.operands.share(pass, &*chosen, &heirs).await?;
    let nodes = operator.nodes.all(pass);
    let left_out = listed(nodes.iter().filter_map(|node| report::left_out(&chosen.spec, node)));
    publish(operator, pass, &chosen, verdict, unheeded, &left_out).await?;
    for policy in &others {
        publish(operator, pass, policy, Verdict::ignored_for(chosen.name()), None, "").await?;
    }
    Ok(())
}

fn begin_in(policy: &mut ClusterPolicy, namespace: &str) {
    policy.status.get_or_insert_default().namespace = namespace.into();
}

/// Also returns the fields that are not acted on, if it gets as far as knowing them.
async fn carry_out(
    operator: &Operator,
    pass: &Pass,
    policy: &Policy,
) -> Result<(Verdict, Option<Vec<String>>)> {
    namespace::keep(operator, pass, policy).await?;
    let (all, pods, namespace) =
        (operator.nodes.all(pass), operator.pods.all(pass), namespace::of(policy));
    let nodes = Vec::from_iter(all.iter().map(|it| &**it).filter(|it| labels::is_gpu_node(it)));
    let served =
        nodes.iter().filter(|it| is_for_containers(it, &policy.spec) && !labels::has_opted_out(it));
    let sets = operator.sets.all(pass);
    let before = Survey::of(namespace, &sets, &pods);
    let surroundings = Surroundings {
        namespace,
        systems: nodes.iter().filter_map(|node| System::recorded_on(node)).collect(),
        runtimes: BTreeSet::from_iter(served.filter_map(|node| node.runtime())),
        configured_runtime: before.runtime(),
        has_early_drivers: before.has_early_drivers(),
        overrides: &operator.overrides,
    };
    let mut plan = match stack::plan(&policy.spec, &surroundings) {
        Ok(plan) => plan,
        Err(fault) => return Ok((Verdict::invalid([fault]), None)),
    };
    plan.faults.extend(most_unavailable(&policy.spec.driver.upgrade_policy).err());
    let left = operator.operands.keep(pass, &**policy, &plan.objects).await?;
    let verdict = if !plan.faults.is_empty() {
        Verdict::invalid(plan.faults)
    } else if !left.refusals.is_empty() {
        Verdict::refused(left.refusals)
    } else if nodes.is_empty() {
        Verdict::without_gpus(all.iter().any(|it| labels::has_features(it)))
    } else {
        let sets = operator.sets.all(pass);
        report::judge(&policy.spec, &nodes, &Survey::of(namespace, &sets, &pods), &left.waits)
    };
    Ok((verdict, Some(plan.unheeded)))
}

async fn publish(
    operator: &Operator,
    pass: &Pass,
    policy: &Policy,
    verdict: Verdict,
    unheeded: Option<Vec<String>>,
    left_out: &str,
) -> Result<()> {
    let Verdict { state, is_error, reason, message } = verdict;
    let generation = policy.metadata.generation;
    let earlier = policy.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let (states, cause) = (
        [("Ready", state == State::Ready), ("Error", is_error)],
        Cause { reason, message: &message, generation },
    );
    let mut conditions = settle(earlier, &states, &cause);
    if let Some(unheeded) = unheeded {
        let names = format!("warren does not act on {}", unheeded.join(", "));
        let cause = match unheeded.is_empty() {
            true => Cause { reason: "None", message: "", generation },
            false => Cause { reason: "NotSupported", message: &names, generation },
        };
        conditions.extend(settle(earlier, &[("FieldsIgnored", !unheeded.is_empty())], &cause));
    }
    if !left_out.is_empty() {
        let cause = Cause { reason: "NotForContainers", message: left_out, generation };
        conditions.extend(settle(earlier, &[("NodesLeftOut", true)], &cause));
    }
    let renew = |it: &mut ClusterPolicy| {
        let status = it.status.get_or_insert_default();
        status.namespace = if state == State::Ignored { "" } else { namespace::of(policy) }.into();
        (status.state, status.conditions) = (state, conditions);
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
