//! One pass's view of a workflow, and the names and look-ups that its directives share.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use warren_api::dws::{ErrorType, Severity, Workflow, labels};
use warren_api::nnf::NnfStorage;
use warren_api::nnf::labels::{
    DIRECTIVE_INDEX, PINNED_STORAGE_PROFILE_NAME, PINNED_STORAGE_PROFILE_NAMESPACE,
};
use warren_directive::Directives;
use warren_directive::record::Record;
use warren_directive::request::{self, Request};
use warren_directive::submission::Submission;
use warren_kit::{Cache, Key, Meta, Object, Pass};
use warren_plan::mount_paths;
use warren_plan::outcome::{Fault, Step};

use crate::Operator;
use crate::ownership::{Owner, owned_by, protect};
use crate::persistent::{self, rights};

#[derive(Debug, thiserror::Error)]
#[error("the job's {0} {1} has been deleted")]
pub struct Deleted(pub &'static str, pub Key);

impl Fault for Deleted {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::Internal, Severity::Fatal)
    }
}

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub operator: &'a Operator,
    pub pass: &'a Pass,
    pub workflow: &'a Arc<Workflow>,
    pub directives: &'a Directives,
}

impl<'a> Job<'a> {
    /// The name of a directive's breakdown, Servers, pinned profile and NnfStorage.
    pub fn key(self, index: usize) -> Key {
        Key::new(self.workflow.namespace(), format!("{}-{index}", self.workflow.name()))
    }

    pub fn compute_path(self, index: usize) -> String {
        mount_paths::of_directive(
            &self.operator.settings.compute_mounts,
            self.workflow.uid(),
            index,
        )
    }

    pub fn server_path(self, index: usize) -> String {
        mount_paths::of_directive(&self.operator.settings.server_mounts, self.workflow.uid(), index)
    }

    /// The name of persistent storage that a directive calls `name`.
    pub fn instance_key(self, name: &str) -> Key {
        Key::new(self.workflow.namespace(), name)
    }

    pub fn request(self, index: usize) -> Result<&'a Request, request::Error> {
        self.directives.request(index)
    }

    /// Puts `submission` on a copy of the Workflow. One that had none is given none, as that is
    /// what says how to read its paths.
    pub fn renew(self, workflow: &mut Workflow, submission: &Submission) {
        if *submission != self.directives.submission
            && workflow.annotation(Submission::ANNOTATION).is_some()
        {
            submission.put_on(workflow);
        }
    }

    /// Whether its storage has to outlast something else of the job's: a copy, or a pod.
    fn needs_protection(self) -> bool {
        self.directives.has_copy_out()
            || self.directives.all().any(|(_, it)| matches!(it, Request::Container(_)))
    }

    /// Metadata for an object of the job's, [protected](protect) from the start if need be.
    pub fn owned(self, key: &Key) -> ObjectMeta {
        let mut metadata = owned_by(&**self.workflow, key);
        metadata.owner_references.take_if(|_| self.needs_protection());
        metadata
    }

    /// For a job whose objects were made before they were protected from the start.
    pub async fn protect_parts(self) -> warren_kit::Result<()> {
        let (Self { operator, pass, .. }, owner) = (self, &**self.workflow);
        if self.needs_protection() {
            protect(&operator.nnf_storages, pass, owner).await?;
            protect(&operator.breakdowns, pass, owner).await?;
            protect(&operator.accesses, pass, owner).await?;
            protect(&operator.movement_profiles, pass, owner).await?;
        }
        Ok(())
    }

    /// The storage of a `jobdw` or a `persistentdw`.
    pub fn storage(self, index: usize) -> Step<Arc<NnfStorage>> {
        let Self { operator, pass, .. } = self;
        let Request::Use(used) = self.request(index)? else {
            let key = self.key(index);
            return Ok(operator.nnf_storages.get(pass, &key).ok_or(Deleted("NnfStorage", key))?);
        };
        let instance = operator.instances.get(pass, &self.instance_key(&used.name));
        let storage =
            instance.and_then(|instance| persistent::storage_of(operator, pass, &instance));
        Ok(storage.ok_or(rights::Error::Vanished(used.name.clone()))?)
    }

    pub fn metadata(self, key: &Key, index: usize, finalizer: &str) -> ObjectMeta {
        self.serving(self.owned(key), index, finalizer)
    }

    /// [`Self::metadata`] for an object that serves the job but belongs to `owner`.
    pub fn metadata_under(
        self,
        owner: &impl Owner,
        key: &Key,
        index: usize,
        finalizer: &str,
    ) -> ObjectMeta {
        self.serving(owned_by(owner, key), index, finalizer)
    }

    fn serving(self, mut metadata: ObjectMeta, index: usize, finalizer: &str) -> ObjectMeta {
        let labels = metadata.labels.get_or_insert_default();
        labels.extend(labels::serving(self.workflow));
        labels.insert(DIRECTIVE_INDEX.into(), index.to_string());
        metadata.finalizers = Some(vec![finalizer.into()]);
        metadata
    }

    /// What the scheduler has written by now. It fills these in just before it asks for the next
    /// state, and the watch on Workflows may well be the quicker one.
    pub async fn latest<K: Object>(self, cache: &Cache<K>, key: &Key) -> Step<Arc<K>> {
        cache.fetch(key).await?;
        Ok(cache.get(self.pass, key).ok_or_else(|| Deleted(K::KIND, key.clone()))?)
    }
}

/// Marks an object as built from the pinned storage profile `profile`.
pub fn profiled(mut metadata: ObjectMeta, profile: Key) -> ObjectMeta {
    let labels = metadata.labels.get_or_insert_default();
    labels.insert(PINNED_STORAGE_PROFILE_NAME.into(), profile.name);
    labels.insert(PINNED_STORAGE_PROFILE_NAMESPACE.into(), profile.namespace);
    metadata
}
