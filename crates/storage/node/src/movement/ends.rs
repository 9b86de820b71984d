//! Finds the root that each end of a copy is confined to, and makes sure that it is really there.
//! An empty mount point would pass for missing results, or swallow them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use warren_api::dws::{Cause, ClientMount, ErrorType, Reason, Severity};
use warren_api::lustre::{LOCAL_ANNOTATION, MOUNT_POINT_ANNOTATION};
use warren_api::nnf::MovementEnd;
use warren_directive::paths;
use warren_host::mount_table::{self, Entry};
use warren_kit::text::given;
use warren_kit::{Key, Meta, Pass};
use warren_mover::Confined;
use warren_mover::s3::{self, Address};
use warren_plan::outcome::{Fault, Step};
use warren_plan::wait::Wait;
use warren_plan::{mount_paths, stores};
use warren_storage_common::client_mounts::{is_unmounted, is_wanted};

use super::{Mover, claims};
use crate::layout;

const GLOBAL: &str = "LustreFileSystem";
const CLAIM: &str = "PersistentVolumeClaim";
/// File systems whose folders are shared wherever they are mounted.
const SHARED_TYPES: [&str; 11] = [
    "lustre", "nfs", "nfs4", "ceph", "gpfs", "beegfs", "cifs", "smb3", "wekafs", "panfs",
    "virtiofs",
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "each end of a copy needs a path, and a reference to an NnfStorage or a LustreFileSystem"
    )]
    Incomplete,
    #[error("the global file system {0} does not exist")]
    NoFileSystem(Key),
    #[error("{path} is outside the global file system at {root}")]
    Outside { path: String, root: String },
    #[error(
        "the global file system is not mounted at {root} on {node}; mount it, or annotate it with {LOCAL_ANNOTATION}=true if it is an ordinary folder"
    )]
    NotMounted { root: String, node: String },
    #[error(
        "the global file system at {root} is on {mount_point}, which is not mounted on {node} now; mount it. If it has become an ordinary folder, remove the annotation {MOUNT_POINT_ANNOTATION}, on a local cluster with `warren up --forget-mount {mount_point}`"
    )]
    Unmounted { root: String, mount_point: String, node: String },
    #[error("{0} is not in any job storage that this node has been asked to mount")]
    NoMount(String),
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        let is_users = matches!(self, Self::Outside { .. });
        (if is_users { ErrorType::User } else { ErrorType::Internal }, Severity::Fatal)
    }

    fn reason(&self) -> Reason {
        Reason::from(match self {
            Self::NotMounted { .. } | Self::Unmounted { .. } => Cause::GlobalNotMounted,
            Self::NoFileSystem(_) => Cause::ObjectMissing,
            Self::Incomplete | Self::Outside { .. } | Self::NoMount(_) => Cause::CopyFailed,
        })
    }
}

/// The end, and for one compute's storage the name that sets its results apart.
pub async fn resolve(
    mover: &Mover,
    pass: &Pass,
    end: Option<&MovementEnd>,
) -> Step<(Confined, Option<String>)> {
    let end = end.ok_or(Error::Incomplete)?;
    if s3::is_address(&end.path) {
        return Ok((Address::parse(&end.path).map_err(stores::Error::from)?.into(), None));
    }
    let reference = end.storage_reference.as_ref().ok_or(Error::Incomplete)?;
    match reference.kind.as_deref() {
        Some(GLOBAL) => Ok((global(mover, Key::from(reference), &end.path).await?, None)),
        Some("NnfStorage") => allocation(mover, pass, end).await,
        Some(CLAIM) => Ok((claim(mover, Key::from(reference), end).await?, None)),
        _ => Err(Error::Incomplete.into()),
    }
}

/// Whether `end` lies outside any job's storage: in a global file system, a claim or an object store.
pub fn is_global(end: Option<&MovementEnd>) -> bool {
    matches!(
        end.and_then(|end| end.storage_reference.as_ref()?.kind.as_deref()),
        Some(GLOBAL | CLAIM)
    ) || end.is_some_and(|end| s3::is_address(&end.path))
}

async fn claim(mover: &Mover, key: Key, end: &MovementEnd) -> Step<Confined> {
    let held = end.claim.clone().ok_or(Error::Incomplete)?;
    let outside = || Error::Outside { path: end.path.clone(), root: held.root.clone() };
    let found = confined(&held.root, &paths::beneath(&held.root, &end.path).ok_or_else(outside)?);
    let is_held = move |_: &_| Ok(claims::holder_of(&held).is_ok_and(|it| it.is_some()));
    match mover.agent.on_pool_unlimited(is_held).await? {
        true => Ok(found),
        false => Err(Wait::Mount(format!("the claim {key}")).into()),
    }
}

async fn global(mover: &Mover, key: Key, path: &str) -> Step<Confined> {
    let file_system =
        mover.global_file_systems.fetch(&key).await?.ok_or(Error::NoFileSystem(key))?;
    let root = &file_system.spec.mount_root;
    let rest = paths::beneath(root, path)
        .ok_or_else(|| Error::Outside { path: path.into(), root: root.clone() })?;
    let node = mover.agent.node.clone();
    if let Some(mount_point) = file_system.annotation(MOUNT_POINT_ANNOTATION)
        && !is_mounted(mover, mount_point, is_mount_point).await
    {
        let (root, mount_point) = (root.clone(), mount_point.into());
        return Err(Error::Unmounted { root, mount_point, node }.into());
    }
    let is_local = file_system.annotation(LOCAL_ANNOTATION) == Some("true");
    if !is_local && !is_mounted(mover, root, is_share).await {
        return Err(Error::NotMounted { root: root.clone(), node }.into());
    }
    Ok(confined(root, &rest))
}

async fn allocation(
    mover: &Mover,
    pass: &Pass,
    end: &MovementEnd,
) -> Step<(Confined, Option<String>)> {
    let (clients, path) = (mover.agent.client_mounts.all(pass), &*end.path);
    // A compute puts off its unmount for the copies that its job has asked for.
    let is_in_use =
        |it: &&Arc<ClientMount>| is_wanted(it) || it.spec.job.is_some() && !is_unmounted(it);
    let holding = clients.iter().filter(is_in_use).find_map(|client| {
        client.spec.mounts.iter().find_map(|mount| {
            let rest = paths::beneath(&mount.mount_path, path)?;
            Some((mount.clone(), mover.agent.place_of(client, mount), rest))
        })
    });
    let (mount, place, rest) = holding.ok_or_else(|| Error::NoMount(path.into()))?;

    let on_storage_node = || mount_paths::index_directory(&mount.mount_path);
    let index_directory = (!layout::is_job_wide(&mount))
        .then(|| given(&end.node_folder).unwrap_or_else(on_storage_node).into());
    let end = confined(&place.path, &rest);
    let is_there = mover.agent.on_pool(move |pool| {
        let source = layout::attachment(pool, &mount, &place).source()?;
        Ok(source.map_or(Ok(false), |source| source.is_at(&place.path))?)
    });
    match is_there.await? {
        true => Ok((end, index_directory)),
        false => Err(Wait::Mount(end.root.display().to_string()).into()),
    }
}

/// `rest` is empty, or starts with a slash.
fn confined(root: impl Into<PathBuf>, rest: &str) -> Confined {
    let path = rest.strip_prefix('/').filter(|path| !path.is_empty()).unwrap_or(rest);
    Confined { root: root.into(), path: path.into() }
}

/// The whole path, with the trailing slash that it was given.
pub fn full_path(end: &Confined) -> String {
    let root = end.root.to_string_lossy();
    match end.path.as_str() {
        "" if root == "/" => root.into(),
        "" => root.trim_end_matches('/').into(),
        path => format!("{}/{}", root.trim_end_matches('/'), path.trim_start_matches('/')),
    }
}

/// Asks `question` of the machine's mounts and of its path to `folder`.
async fn is_mounted(mover: &Mover, folder: &str, question: fn(&[Entry], &Path) -> bool) -> bool {
    let (host, folder) = (mover.agent.host.clone(), PathBuf::from(folder));
    // A share can hang, so this runs on a thread of its own, outside the pool's limit.
    let look = tokio::task::spawn_blocking(move || {
        // First, as looking into it is what has an automounter mount it.
        let found = host.find(&folder).ok()?;
        std::fs::metadata(found.join(".")).ok();
        Some(question(&mount_table::read().ok()?, &found))
    });
    matches!(look.await, Ok(Some(true)))
}

fn is_mount_point(table: &[Entry], folder: &Path) -> bool {
    table.iter().any(|entry| entry.mount_point == folder && entry.fs_type != "autofs")
}

/// Whether `folder` is a mount point, or lies in a shared file system.
fn is_share(table: &[Entry], folder: &Path) -> bool {
    let holding = table.iter().filter(|entry| folder.starts_with(&entry.mount_point));
    holding.max_by_key(|entry| entry.mount_point.as_os_str().len()).is_some_and(|entry| {
        let fs_type = entry.fs_type.as_str();
        (entry.mount_point == folder && fs_type != "autofs")
            || SHARED_TYPES.contains(&fs_type)
            || fs_type.starts_with("fuse.")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_mount_point_does_not_pass_for_a_share() {
        let table = [
            ("/", "ext4"),
            ("/mnt", "ext4"),
            ("/mnt/flash", "xfs"),
            ("/nfs", "nfs4"),
            ("/auto", "autofs"),
        ];
        let table = table.map(|(at, fs_type)| Entry {
            device: 0,
            root: "/".into(),
            mount_point: at.into(),
            fs_type: fs_type.into(),
            source: PathBuf::new(),
        });
        let cases = [
            ("/mnt/flash", true),
            ("/nfs/project", true),
            ("/mnt/lus", false),
            ("/nfs2", false),
            ("/auto", false),
        ];
        for (folder, expected) in cases {
            assert_eq!(is_share(&table, Path::new(folder)), expected, "{folder}");
        }
    }
}
