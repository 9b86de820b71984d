//! Users' containers: the Jobs or the MPIJob that a profile describes, and what their status
//! means. `job::containers` decides when they are made and ended.

mod init;
pub mod mpi;
mod names;
pub mod plain;
mod pod;
pub mod progress;
pub mod spelling;
pub mod terms;
#[cfg(test)]
mod tests;
pub mod volumes;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use warren_api::dws::{Workflow, labels};
use warren_api::nnf::NnfContainerProfile;
use warren_api::nnf::labels::{
    CONTAINER, DIRECTIVE_INDEX, PINNED_CONTAINER_PROFILE_NAME, PINNED_CONTAINER_PROFILE_NAMESPACE,
};
use warren_meta::{Key, Meta};

use self::volumes::LentStorage;
use crate::ownership::owned_by;

/// Holds the granted ports, for the job and for its containers.
pub const PORTS_VARIABLE: &str = "NNF_CONTAINER_PORTS";

/// All that decides what a job's containers look like.
pub struct Description<'a> {
    pub workflow: &'a Workflow,
    /// That of the `container` directive.
    pub index: usize,
    /// The pinned copy.
    pub profile: &'a NnfContainerProfile,
    /// The storage nodes to run on, each once.
    pub nodes: &'a [String],
    pub shares: &'a [LentStorage],
    pub ports: &'a [u16],
}

impl Description<'_> {
    /// For the pods too, which is how they are found.
    fn labels(&self) -> BTreeMap<String, String> {
        let own = [
            (CONTAINER, self.workflow.name()),
            (DIRECTIVE_INDEX, &self.index.to_string()),
            (PINNED_CONTAINER_PROFILE_NAME, self.profile.name()),
            (PINNED_CONTAINER_PROFILE_NAMESPACE, self.profile.namespace()),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
        let inherited = labels::owned_by(self.workflow).into_iter();
        inherited.chain(labels::serving(self.workflow)).chain(own).collect()
    }

    fn metadata(&self, name: &str) -> ObjectMeta {
        let owned = owned_by(self.workflow, &Key::new(self.workflow.namespace(), name));
        ObjectMeta { labels: Some(self.labels()), ..owned }
    }

    fn retries(&self) -> i32 {
        self.profile.data.retry_limit.try_into().unwrap_or(i32::MAX)
    }
}

pub fn port_list(ports: &[u16]) -> String {
    ports.iter().map(u16::to_string).collect::<Vec<_>>().join(",")
}
