//! One pass's view of a workflow, and the names and accesses that its directives share.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use warren_api::dws::labels::{self, OWNER_UID};
use warren_api::dws::{Computes, MountState, Workflow, WorkflowState};
use warren_api::nnf::labels::{
    DIRECTIVE_INDEX, PINNED_STORAGE_PROFILE_NAME, PINNED_STORAGE_PROFILE_NAMESPACE,
    set_teardown_state,
};
use warren_api::nnf::{AccessEnd, AccessTarget, NnfAccess, NnfAccessSpec, NnfStorage};
use warren_kit::{Key, Meta, Pass};

use crate::names::finalizer;
use crate::operator::Operator;
use crate::operator::ownership::owned_by;
use crate::outcome::{Step, await_child};

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub operator: &'a Operator,
    pub pass: &'a Pass,
    pub workflow: &'a Arc<Workflow>,
}

/// Who mounts a directive's storage.
#[derive(Clone, Copy)]
pub enum Clients {
    Computes,
    Servers,
}

impl Job<'_> {
    /// The name of a directive's breakdown, Servers, pinned profile and NnfStorage.
    pub fn key(self, index: usize) -> Key {
        Key::new(self.workflow.namespace(), format!("{}-{index}", self.workflow.name()))
    }

    pub fn compute_path(self, index: usize) -> String {
        self.path_under(&self.operator.settings.compute_mounts, index)
    }

    pub fn server_path(self, index: usize) -> String {
        self.path_under(&self.operator.settings.server_mounts, index)
    }

    fn path_under(self, prefix: &str, index: usize) -> String {
        format!("{}/{}-{index}", prefix.trim_end_matches('/'), self.workflow.uid())
    }

    pub fn metadata(self, key: &Key, index: usize, finalizer: &str) -> ObjectMeta {
        let mut metadata = owned_by(&**self.workflow, key);
        let labels = metadata.labels.get_or_insert_default();
        labels.extend(labels::serving(self.workflow));
        labels.insert(DIRECTIVE_INDEX.into(), index.to_string());
        metadata.finalizers = Some(vec![finalizer.into()]);
        metadata
    }

    /// [`Self::metadata`] for an object that is built from the directive's storage profile.
    pub fn profiled_metadata(self, key: &Key, index: usize, finalizer: &str) -> ObjectMeta {
        let (mut metadata, profile) = (self.metadata(key, index, finalizer), self.key(index));
        let labels = metadata.labels.get_or_insert_default();
        labels.insert(PINNED_STORAGE_PROFILE_NAME.into(), profile.name);
        labels.insert(PINNED_STORAGE_PROFILE_NAMESPACE.into(), profile.namespace);
        metadata
    }

    pub fn access_key(self, index: usize, clients: Clients) -> Key {
        let Key { namespace, name } = self.key(index);
        match clients {
            Clients::Computes => Key::new(namespace, name + "-computes"),
            Clients::Servers => Key::new(namespace, name + "-servers"),
        }
    }

    /// Succeeds once `clients` have the storage of directive `index` mounted.
    pub async fn mount(self, index: usize, clients: Clients) -> Step {
        let workflow = &self.workflow.spec;
        let spec = NnfAccessSpec::default()
            .with_desired_state(MountState::Mounted)
            .with_storage_reference(self.key(index).reference::<NnfStorage>())
            .with_user_id(workflow.user_id)
            .with_group_id(workflow.group_id);
        let mut metadata =
            self.profiled_metadata(&self.access_key(index, clients), index, finalizer::ACCESS);
        let spec = match clients {
            Clients::Computes => spec
                .with_target(AccessTarget::Single)
                .with_client_reference(self.workflow.key().reference::<Computes>())
                .with_mount_path(self.compute_path(index))
                .with_teardown_state(AccessEnd::PostRun),
            Clients::Servers => {
                let (end, state) = match workflow.desired_state {
                    WorkflowState::DataIn => (AccessEnd::PreRun, WorkflowState::PreRun),
                    _ => (AccessEnd::Teardown, WorkflowState::Teardown),
                };
                set_teardown_state(&mut metadata, state);
                spec.with_target(AccessTarget::All)
                    .with_mount_path_prefix(self.server_path(index))
                    .with_teardown_state(end)
            }
        };
        let wanted = NnfAccess::default().with_metadata(metadata).with_spec(spec);
        let revive = |access: &mut NnfAccess, wanted: NnfAccess| {
            access.spec.desired_state = wanted.spec.desired_state;
            access.spec.teardown_state = wanted.spec.teardown_state;
            access
                .metadata
                .labels
                .get_or_insert_default()
                .extend(wanted.metadata.labels.into_iter().flatten());
        };
        let access = self.operator.accesses.apply(self.pass, OWNER_UID, wanted, revive).await?;
        await_access(&access)
    }

    /// Succeeds once `clients` do not have the storage of directive `index` mounted.
    pub async fn unmount(self, index: usize, clients: Clients) -> Step {
        let accesses = &self.operator.accesses;
        let access = accesses.get(self.pass, &self.access_key(index, clients));
        match access.filter(|access| access.label(OWNER_UID) == Some(self.workflow.uid())) {
            Some(access) => {
                let unmount =
                    |access: &mut NnfAccess| access.spec.desired_state = MountState::Unmounted;
                await_access(&*accesses.update(&access, unmount).await?)
            }
            None => Ok(()),
        }
    }
}

fn await_access(access: &NnfAccess) -> Step {
    let current = access.status.clone().filter(|status| status.state == access.spec.desired_state);
    let status = current.unwrap_or_default();
    await_child(access, status.ready, status.error, &status.waiting_for)
}
