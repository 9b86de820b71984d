//! Admission of new Workflows. Updates are checked by rules in the schema, with no webhook.

use warren_api::dws::{DWDirectiveRule, RULE_NAMESPACE, Workflow, WorkflowState};
use warren_kit::webhook::Webhook;
use warren_kit::{Cluster, Pass, Scope, time, wait_for};

use super::workflow::{hold, status};
use crate::directive::rules;

/// Adds this family's hooks to `webhook`. What it returns ends once there are rules to go by, which
/// in a new cluster the leader has to make first.
pub fn admit_with(
    cluster: &mut Cluster,
    webhook: &mut Webhook,
) -> impl Future<Output = ()> + use<> {
    let rules = cluster.cache::<DWDirectiveRule>(Scope::Namespace(RULE_NAMESPACE.into()));
    let for_hook = rules.clone();
    webhook.on_create(move |workflow| {
        admit(for_hook.all(&Pass::default()).iter().map(|set| &**set), workflow)
    });
    wait_for(move |pass| (!rules.is_empty(pass)).then_some(()))
}

/// Refuses a new workflow, or gives it its first status.
pub fn admit<'a>(
    rule_sets: impl IntoIterator<Item = &'a DWDirectiveRule>,
    workflow: &mut Workflow,
) -> Result<(), String> {
    // The schema states these limits too, but it is consulted only after this has done its work.
    let directives = &workflow.spec.dw_directives;
    rules::within_limits(directives).map_err(|excess| excess.to_string())?;
    if workflow.status.as_ref().is_some_and(|status| status.state.is_some()) {
        return Err("a new workflow's status.state must be empty".into());
    }

    let entries = rules::admit(rule_sets, directives).map_err(|refusal| refusal.to_string())?;

    // Whatever is settled here costs no write of its own later.
    let mut first = status::current(workflow).with_drivers(entries);
    status::enter(&mut first, WorkflowState::Proposal, &time::now());
    workflow.status = Some(first);
    hold(workflow);
    Ok(())
}
