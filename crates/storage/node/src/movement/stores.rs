//! A copy's way to an object store: asking the operator for the job's credentials, and using them.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_api::dws::labels::WORKFLOW_UID;
use warren_api::nnf::labels::DIRECTIVE_INDEX;
use warren_api::nnf::{NnfDataMovement, NnfDataMovementSpec};
use warren_api::site::ObjectStoreSpec;
use warren_kit::retry::through_outages;
use warren_kit::text::given;
use warren_kit::{Meta, Pass, Result};
use warren_mover::Staging;
use warren_mover::objects::Store;
use warren_mover::s3::Variables;
use warren_plan::stores::{address_in, choose};

use crate::Agent;

/// What a worker is told, on its input and nowhere else.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoreRequest {
    variables: Variables,
    stores: Vec<ObjectStoreSpec>,
    /// The job's UID, and the index of the directive unless the job has asked for the copy as it ran.
    job: String,
    directive: String,
}

pub fn is_needed(spec: &NnfDataMovementSpec) -> bool {
    address_in(spec).is_some()
}

/// `movement`, once it has the operator's answer to this agent's key, has gone or `is_unwanted`.
/// Nothing else may wait on `pass` meanwhile, as a change wakes only one waiter.
pub async fn await_access(
    agent: &Agent,
    pass: &Pass,
    movement: &Arc<NnfDataMovement>,
    is_unwanted: fn(&NnfDataMovement) -> bool,
) -> Result<Arc<NnfDataMovement>> {
    let (key, mut latest) = (agent.fabrics.keys.public(), movement.clone());
    while is_needed(&latest.spec)
        && !is_unwanted(&latest)
        && latest.spec.store_access.as_ref().is_none_or(|it| it.sealed_to != key)
    {
        let ask = |it: &mut NnfDataMovement| {
            it.status.get_or_insert_default().public_key.clone_from(&key)
        };
        match latest.status.as_ref().is_some_and(|status| status.public_key == key) {
            true => pass.changed().await,
            false => {
                drop(through_outages(|| agent.movements.update_status(pass, &latest, ask)).await?)
            }
        }
        match agent.movements.get(pass, &movement.key()).filter(|it| it.uid() == movement.uid()) {
            Some(now) => latest = now,
            None => break,
        }
    }
    Ok(latest)
}

impl StoreRequest {
    /// Fails with the reason for which the node has no access.
    pub fn of(agent: &Agent, movement: &NnfDataMovement) -> Result<Self, String> {
        let access = movement.spec.store_access.clone().unwrap_or_default();
        given(&access.refusal).map_or(Ok(()), Err)?;
        let opened = agent.fabrics.keys.unseal(&access.sealed_credentials);
        let variables = opened.and_then(|text| serde_json::from_slice(&text).ok());
        let [job, directive] =
            [WORKFLOW_UID, DIRECTIVE_INDEX].map(|it| movement.label(it).unwrap_or_default().into());
        let variables = variables.ok_or("the job's credentials are not sealed to this node")?;
        Ok(Self { variables, stores: access.stores, job, directive })
    }

    /// Call this as the job's user, since it reads that user's files beneath the machine's `root`.
    pub fn open(&self, staging: &Staging, root: &Path) -> Result<Store, String> {
        let variables = self.variables.resolved(root).map_err(|error| error.to_string())?;
        let bucket = staging.source.bucket().or(staging.destination.bucket()).unwrap_or_default();
        let store =
            choose(&self.stores, bucket, variables.endpoint()).map_err(|it| it.to_string())?;
        // Merged computes, and two directives, must not take each other's objects for their own.
        let compute = staging.index_directory.as_deref().unwrap_or_default();
        let writer =
            |directive: &str| given(&self.job).map(|job| format!("{job}/{compute}/{directive}"));
        Ok(Store {
            endpoint: store.url.clone(),
            region: given(&store.region).or(variables.region()).map(String::from),
            certificates: store.ca_bundle.clone(),
            keys: variables.keys().map_err(|error| error.to_string())?,
            writer: writer(&self.directive).unwrap_or_default(),
            other_writer: writer("").unwrap_or_default(),
            is_update: false,
        })
    }
}
