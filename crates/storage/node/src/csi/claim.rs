//! The volume of an ordinary claim. A file system is mounted once, at the staging path, and bound
//! from there for each pod.

use std::path::Path;

use tonic::Status;
use warren_api::nnf::FileSystemType;
use warren_host::shell::Variables;
use warren_kit::{Meta, Pass};
use warren_plan::names::VOLUME_LABEL;
use warren_pool::content::is_bare;
use warren_pool::mount::{MountOptions, MountSource, PLAIN_LINE, bind_mounted};
use warren_pool::{NamedLock, Pool, entry_id};

use super::wire::{Publish, VolumeCapability};
use super::{Plugin, Reply};
use crate::Error;

/// The pool's id for the volume with this handle.
pub fn find(plugin: &Plugin, handle: &str) -> Reply<String> {
    let made = plugin.node_storages.labelled(&Pass::default(), VOLUME_LABEL, handle).pop();
    let missing = || Status::not_found(format!("{} has no volume {handle}", plugin.agent.node));
    Ok(entry_id(made.filter(|it| !it.is_deleting()).ok_or_else(missing)?.uid(), 0))
}

/// The volume's device, if it is what `capability` takes it for.
fn attach(
    pool: &Pool,
    id: &str,
    capability: &VolumeCapability,
) -> Result<(MountSource, FileSystemType), Error> {
    let volume =
        pool.volume(id)?.filter(|it| it.is_ready).ok_or_else(|| Error::NotHere(id.into()))?;
    let asked = capability.mount.as_ref().map(|it| &*it.fs_type);
    if is_bare(volume.content) != asked.is_none() || !matches!(asked, None | Some("" | "xfs")) {
        return Err(Error::Unservable(format!(
            "the volume is {}, and cannot be used otherwise",
            volume.content
        )));
    } else if is_bare(volume.content) && !pool.has_devices() {
        return Err(Error::Unservable("a dir pool has no block devices".into()));
    } else if is_bare(volume.content) && volume.growing_from.is_some() {
        return Err(Error::BeingEnlarged(id.into()));
    }
    Ok((pool.attach(id)?, volume.content))
}

pub fn stage(
    pool: &Pool,
    id: &str,
    capability: &VolumeCapability,
    path: &Path,
) -> Result<(), Error> {
    let _lock = NamedLock::take(id);
    let (source, content) = attach(pool, id, capability)?;
    let Some(mount) = &capability.mount else { return Ok(()) };
    let line = if mount.flags.is_empty() {
        PLAIN_LINE.into()
    } else {
        format!("-o $OPTIONS {PLAIN_LINE}")
    };
    let variables = Variables::default().with("OPTIONS", mount.flags.join(","));
    Ok(source.mount(path, &MountOptions { content, line: &line, variables })?)
}

pub fn publish(pool: &Pool, id: &str, asked: &Publish, path: &Path) -> Result<(), Error> {
    let (_lock, staged) = (NamedLock::take(id), Path::new(&asked.staging_path));
    let (source, content) = attach(pool, id, &asked.capability.clone().unwrap_or_default())?;
    if is_bare(content) {
        return Ok(source
            .mount(path, &MountOptions { content, line: "", variables: Variables::default() })?);
    } else if source.is_at(path)? {
        return Ok(());
    } else if !source.is_at(staged)? {
        // The pod would fill the machine's own disk, and lose it all.
        return Err(Error::Unservable(format!("the volume is not staged at {}", staged.display())));
    }
    Ok(bind_mounted(staged, path, asked.is_read_only)?)
}

pub fn remove(path: &Path) -> Result<(), Error> {
    Ok(MountSource::Vanished(path.into()).unmount(path)?)
}
