//! Getting a job's credentials for object stores to the nodes that copy for it, and to no others.
//!
//! They lie in a Secret, which no agent can read. A node shows a public key in its copy's status, and
//! the operator seals them to that key.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use warren_api::dws::labels::{WORKFLOW_NAME, WORKFLOW_NAMESPACE, WORKFLOW_UID};
use warren_api::dws::{Workflow, WorkflowState};
use warren_api::nnf::{NnfDataMovement, StoreAccess};
use warren_directive::Directives;
use warren_kit::{Key, Meta, Pass, Result};
use warren_mover::s3::Variables;
use warren_plan::nodes::OnNode;
use warren_plan::{names, stores};
use warren_pool::fabrics::seal;

use crate::Operator;
use crate::ownership::children;

/// Answers the node of `movement`, if it has asked with a new key.
pub async fn hand_over(
    operator: &Operator,
    pass: &Pass,
    movement: &Arc<NnfDataMovement>,
) -> Result<()> {
    let key = movement.status.as_ref().map_or("", |status| &status.public_key);
    let is_answered = movement.spec.store_access.as_ref().is_some_and(|it| it.sealed_to == key);
    if key.is_empty() || is_answered || movement.is_finished() {
        return Ok(());
    }
    let address = stores::address_in(&movement.spec).unwrap_or_default();
    let granted = variables_for(operator, pass, movement).await?.and_then(|variables| {
        let stores = stores::for_address(&operator.object_stores.all(pass), address);
        let text = serde_json::to_vec(&variables).unwrap_or_default();
        let sealed = seal(&text, key).ok_or("the node's key is malformed")?;
        let access = StoreAccess::default().with_stores(stores.map_err(|it| it.to_string())?);
        Ok(access.with_sealed_credentials(sealed))
    });
    let access = granted.unwrap_or_else(|refusal| StoreAccess::default().with_refusal(refusal));
    let answer = |it: &mut NnfDataMovement| it.spec.store_access = Some(access.with_sealed_to(key));
    operator.movements.update(movement, answer).await.map(drop)
}

/// The variables of the movement's job, or else why its node gets none. With no job it is anonymous.
async fn variables_for(
    operator: &Operator,
    pass: &Pass,
    movement: &NnfDataMovement,
) -> Result<Result<Variables, String>> {
    let [namespace, name, uid] = [WORKFLOW_NAMESPACE, WORKFLOW_NAME, WORKFLOW_UID]
        .map(|it| movement.label(it).unwrap_or_default());
    let workflow =
        operator.workflows.get(pass, &Key::new(namespace, name)).filter(|it| it.uid() == uid);
    let Some((job, workflow)) = workflow.and_then(|it| Some((Directives::of(&it).ok()?, it)))
    else {
        return Ok(Ok(Variables::default()));
    };
    let node = movement.node();
    let is_home = names::on_node(node, "").namespace == movement.namespace();
    if !is_home || !stores::works_for(&operator.view(pass), &workflow, &job, node) {
        return Ok(Err(format!(
            "{node} has no part in the job, and so gets none of its credentials"
        )));
    }
    let Some(pod) = &job.submission.pod else {
        let own =
            own_secret(operator, &workflow).await?.map(|it| variables_in(&it)).unwrap_or_default();
        // A published dataset is fetched as its owner, whose files the job's user must not name.
        let is_as_user = movement.spec.user_id == workflow.spec.user_id;
        return Ok(Ok(if is_as_user { own } else { own.without_files() }));
    };
    let Some(name) = &pod.secret else { return Ok(Ok(Variables::default())) };
    let secret = operator.secrets.fetch(&Key::new(namespace, name)).await?;
    // A pod's author must not have the node read its files.
    Ok(match secret.map(|it| variables_in(&it).without_files()) {
        None => Err(format!("the namespace {namespace} has no Secret {name}")),
        Some(none) if none == Variables::default() => Err(format!(
            "the Secret {name} has no key AWS_ACCESS_KEY_ID, nor any other that warren reads"
        )),
        Some(variables) => Ok(variables),
    })
}

fn variables_in(secret: &Secret) -> Variables {
    Variables::of(|name| Some(String::from_utf8_lossy(&secret.data.as_ref()?.get(name)?.0).into()))
}

async fn own_secret(operator: &Operator, workflow: &Workflow) -> Result<Option<Arc<Secret>>> {
    let secret = operator.secrets.fetch(&stores::secret_of(&workflow.key())).await?;
    let is_own = |it: &Arc<Secret>| {
        it.metadata.owner_references.iter().flatten().any(|it| it.uid == workflow.uid())
    };
    Ok(secret.filter(is_own))
}

/// Deletes the job's Secret once it has no copy left to make. Not every cluster collects garbage.
pub async fn remove_if_unneeded(
    operator: &Operator,
    pass: &Pass,
    workflow: &Workflow,
    job: &Directives,
) -> Result<()> {
    let is_ending =
        workflow.is_deleting() || workflow.spec.desired_state == WorkflowState::Teardown;
    if is_ending
        && job.may_use_store()
        && children(&operator.movements, pass, workflow).is_empty()
        && let Some(secret) = own_secret(operator, workflow).await?
    {
        operator.secrets.delete(&secret).await?;
    }
    Ok(())
}
