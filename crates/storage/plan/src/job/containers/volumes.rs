//! Finding the storage that a `container` directive names.

use std::collections::HashSet;

use warren_api::dws::{ComputeNode, Storage, node_of_storage};
use warren_api::lustre::LustreFileSystem;
use warren_api::nnf::{FileSystemType, NnfContainerProfile};
use warren_directive::container::{Container, Source};
use warren_directive::paths;
use warren_directive::request::Request;
use warren_meta::Meta;

use crate::containers::terms;
use crate::containers::volumes::{Claim, LentStorage};
use crate::global;
use crate::job::accesses::Clients;
use crate::job::context::Job;
use crate::job::{accesses, instances};
use crate::layout::Layout;
use crate::outcome::Step;
use crate::placement::Inventory;
use crate::storage::serving_nodes;
use crate::wait::Wait;

/// Whose mount the containers get. XFS can have only one, and while the job runs that is the
/// compute's.
pub fn whose_mount(kind: FileSystemType) -> Clients {
    if kind == FileSystemType::Xfs { Clients::Computes } else { Clients::Servers }
}

/// The shares as they will be, having checked what can be known before the job is placed.
pub fn predict(
    job: Job<'_>,
    wanted: &Container,
    profile: &NnfContainerProfile,
) -> Step<Vec<LentStorage>> {
    let share = |(key, source): &(String, Source)| {
        let index = match source {
            Source::Global(path) => return Ok(global_share(job, key, path, profile)?.0),
            Source::Directive(index) => *index,
        };
        let kind = match job.request(index)? {
            Request::Use(used) => instances::usable(job, &used.name)?.spec.fs_type.into(),
            Request::Scratch(scratch) => scratch.storage_type.into(),
            _ => FileSystemType::Raw,
        };
        match kind {
            FileSystemType::Xfs if !has_node_in_both_roles(job) => {
                let which = "this cluster has no such node".into();
                Err(terms::Error::NotACompute { key: key.clone(), which }.into())
            }
            FileSystemType::Xfs | FileSystemType::Gfs2 => Ok(local_share(job, key, index, kind)),
            kind if Layout::of(kind).is_job_wide() => Ok(local_share(job, key, index, kind)),
            kind => Err(terms::Error::Unusable { key: key.clone(), kind }.into()),
        }
    };
    wanted.storages.iter().map(share).collect()
}

fn has_node_in_both_roles(job: Job<'_>) -> bool {
    let storages = job.all::<Storage>();
    let inventory = Inventory::new(&storages);
    storages
        .iter()
        .map(|it| node_of_storage(it.name()))
        .any(|node| inventory.node_of(node) == Some(node))
}

/// The shares, once each of `nodes` has them all.
pub fn await_all(
    job: Job<'_>,
    wanted: &Container,
    profile: &NnfContainerProfile,
    nodes: &[String],
    computes: &[ComputeNode],
) -> Step<Vec<LentStorage>> {
    let share = |(key, source): &(String, Source)| match source {
        Source::Global(path) => await_global(job, key, path, profile),
        Source::Directive(index) => await_local(job, key, *index, nodes, computes),
    };
    wanted.storages.iter().map(share).collect()
}

fn await_local(
    job: Job<'_>,
    key: &str,
    index: usize,
    nodes: &[String],
    computes: &[ComputeNode],
) -> Step<LentStorage> {
    let storage = job.storage(index)?;
    let kind = storage.spec.file_system_type;
    let computes: HashSet<_> = computes.iter().map(|compute| &compute.name).collect();
    let serving = serving_nodes(&storage);
    for node in nodes {
        if kind == FileSystemType::Xfs && !computes.contains(node) {
            let which = format!("{node} is not");
            return Err(terms::Error::NotACompute { key: key.into(), which }.into());
        } else if Layout::of(kind).is_job_wide() && !serving.contains(&**node) {
            return Err(terms::Error::NoTarget { key: key.into(), node: node.clone() }.into());
        }
    }
    match accesses::is_mounted(job, index, whose_mount(kind)) {
        true => Ok(local_share(job, key, index, kind)),
        false => Err(Wait::Mount(format!("the storage of {key}")).into()),
    }
}

fn local_share(job: Job<'_>, key: &str, index: usize, kind: FileSystemType) -> LentStorage {
    let path = match whose_mount(kind) {
        Clients::Computes => job.compute_path(index),
        Clients::Servers => job.server_path(index),
    };
    LentStorage { key: key.into(), path, claim: None }
}

fn await_global(
    job: Job<'_>,
    key: &str,
    path: &str,
    profile: &NnfContainerProfile,
) -> Step<LentStorage> {
    let (share, file_system) = global_share(job, key, path, profile)?;
    let (namespace, mode) = (job.workflow.namespace(), terms::mode_of(&profile.data, key));
    let access = file_system.spec.namespaces.get(namespace);
    if !access.is_some_and(|access| access.modes.iter().any(|given| given == mode)) {
        let (namespace, mode) = (namespace.into(), mode.into());
        return Err(
            terms::Error::NoAccess { file_system: file_system.key(), namespace, mode }.into()
        );
    }
    global::await_claim(&file_system, namespace, mode).map(|()| share)
}

fn global_share(
    job: Job<'_>,
    key: &str,
    path: &str,
    profile: &NnfContainerProfile,
) -> Step<(LentStorage, LustreFileSystem)> {
    let all = job.all::<LustreFileSystem>();
    let file_system = global::holding(&all, path)?;
    let mode = terms::mode_of(&profile.data, key);
    let root = paths::normalise(&file_system.spec.mount_root).unwrap_or_default();
    let claim = Claim {
        name: global::claim_key(file_system, job.workflow.namespace(), mode).name,
        root: root.trim_end_matches('/').into(),
        is_read_only: mode == "ReadOnlyMany",
    };
    let share = LentStorage { key: key.into(), path: path.into(), claim: Some(claim) };
    Ok((share, file_system.clone()))
}
