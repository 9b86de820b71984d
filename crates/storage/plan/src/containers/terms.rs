//! Whether a job may have the containers that it asks for.

use warren_api::dws::{Cause, ErrorType, Reason, Severity, WorkflowSpec};
use warren_api::nnf::{FileSystemType, NnfContainerProfileData};
use warren_directive::container::Container;
use warren_meta::Key;

use crate::outcome::Fault;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("containers never run as root; submit the job as another user")]
    Root,
    #[error("the profile is only for the {kind} {allowed}, and the job's is {given}")]
    Reserved { kind: &'static str, allowed: u32, given: u32 },
    #[error("the profile takes no storage called {key}; it takes: {known}")]
    UnknownKey { key: String, known: String },
    #[error("the profile needs the storage {0}; add {0}= to the directive")]
    MissingKey(String),
    #[error("{key} is {kind} storage; containers can use shared, lustre, gfs2 and xfs")]
    Unusable { key: String, kind: FileSystemType },
    #[error(
        "{key} is xfs, which containers can use only on a storage node that is itself one of the job's computes, and {which}; use shared, gfs2 or lustre"
    )]
    NotACompute { key: String, which: String },
    #[error("{key} is not mounted on {node}, which has none of its object targets")]
    NoTarget { key: String, node: String },
    #[error(
        "the LustreFileSystem {file_system} does not give the namespace {namespace} the mode {mode}; add that to its spec.namespaces"
    )]
    NoAccess { file_system: Key, namespace: String, mode: String },
    #[error("the NnfContainerProfile {profile} cannot be run: {reason}")]
    Invalid { profile: String, reason: String },
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        let whose = match self {
            Self::Invalid { .. } => ErrorType::Internal,
            Self::NoTarget { .. } => ErrorType::Wlm,
            _ => ErrorType::User,
        };
        (whose, Severity::Fatal)
    }

    fn reason(&self) -> Reason {
        Reason::from(match self {
            Self::Invalid { .. } => Cause::InvalidProfile,
            Self::NoTarget { .. } => Cause::InvalidPlacement,
            _ => Cause::InvalidDirective,
        })
    }
}

pub fn check(
    wanted: &Container,
    profile: &NnfContainerProfileData,
    job: &WorkflowSpec,
) -> Result<(), Error> {
    let identity =
        [("user", profile.user_id, job.user_id), ("group", profile.group_id, job.group_id)];
    for (kind, allowed, given) in identity {
        if let Some(allowed) = allowed.filter(|allowed| *allowed != given) {
            return Err(Error::Reserved { kind, allowed, given });
        }
    }
    let known: Vec<_> = profile.storages.iter().map(|storage| storage.name.as_str()).collect();
    let given: Vec<_> = wanted.storages.iter().map(|(key, _)| key.as_str()).collect();
    if let Some(&key) = given.iter().find(|key| !known.contains(key)) {
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        return Err(Error::UnknownKey { key: key.into(), known });
    }
    match profile.storages.iter().find(|s| !s.optional && !given.contains(&s.name.as_str())) {
        Some(missing) => Err(Error::MissingKey(missing.name.clone())),
        None if job.user_id == 0 => Err(Error::Root),
        None => Ok(()),
    }
}

/// The access mode in which `profile` takes the global storage `key`.
pub fn mode_of<'a>(profile: &'a NnfContainerProfileData, key: &str) -> &'a str {
    let storage = profile.storages.iter().find(|s| s.name == key && !s.pvc_mode.is_empty());
    storage.map_or("ReadWriteMany", |storage| &storage.pvc_mode)
}
