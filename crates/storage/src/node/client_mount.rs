//! ClientMount: mounting volumes on this node, and unmounting them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::join_all;
use warren_api::dws::{
    ClientMount, ClientMountStatus, DeviceType, Mount, MountState, MountStatus, MountType,
};
use warren_kit::{Key, Meta, Pass, Result};

use super::mount::host_path;
use super::pool::{self, Pool};
use super::{Agent, Error};
use crate::names::finalizer;
use crate::outcome::{hold, publish, release};
use crate::paths;
use warren_kit::files::remove_if_empty;

pub async fn reconcile(agent: &Agent, pass: &Pass, mut client: Arc<ClientMount>) -> Result<()> {
    let cache = &agent.client_mounts;
    let state = if client.is_deleting() {
        MountState::Unmounted
    } else {
        client = hold(cache, &client, finalizer::CLIENT_MOUNT).await?;
        client.spec.desired_state
    };
    // The mounts are looked at and not remembered, so that a restart or a reboot needs nothing special.
    let each = client.spec.mounts.iter().map(|mount| {
        let (mount, path) = (mount.clone(), agent.path_of(mount));
        agent.on_pool(move |pool| match state {
            _ if pool.is_null() => Ok(()),
            MountState::Mounted => put_in_place(pool, &mount, &path),
            _ => take_away(pool, &mount, &path),
        })
    });
    let outcomes = join_all(each).await;
    if client.is_deleting() && outcomes.iter().all(Result::is_ok) {
        return release(cache, &client, finalizer::CLIENT_MOUNT).await;
    }

    let mounts = outcomes
        .iter()
        .map(|outcome| MountStatus::default().with_state(state).with_ready(outcome.is_ok()));
    let status = ClientMountStatus::default().with_mounts(mounts.collect::<Vec<_>>());
    let outcome = outcomes.into_iter().collect::<Result<(), Error>>().map_err(Into::into);
    publish(cache, pass, &client, outcome, |client, verdict| {
        client.status = Some(status.with_all_ready(verdict.ready).with_error(verdict.error));
    })
    .await
}

impl Agent {
    pub(super) fn path_of(&self, mount: &Mount) -> PathBuf {
        host_path(self.private_mounts.as_deref(), Path::new(&mount.mount_path))
    }
}

/// The volume that `mount` refers to, if this machine's pool has it ready.
pub fn volume_of(pool: &Pool, mount: &Mount) -> Result<Option<String>, Error> {
    let Some(device) = &mount.device.device_reference else { return Ok(None) };
    let id = pool::id(device.object_reference.uid.as_deref().unwrap_or_default(), device.data);
    Ok(pool.volume(&id)?.filter(|volume| volume.is_ready).map(|_| id))
}

fn put_in_place(pool: &Pool, mount: &Mount, path: &Path) -> Result<(), Error> {
    let wanted = &mount.mount_path;
    if mount.mount_type != MountType::Xfs {
        return Err(Error::Unservable(format!(
            "mounts of type {} are not supported",
            mount.mount_type
        )));
    }
    if wanted.ends_with('/')
        || paths::normalise(wanted).as_ref() != Some(wanted)
        || wanted.is_empty()
    {
        return Err(Error::Unservable(format!(
            "the mount path {wanted:?} is not a plain absolute path"
        )));
    }
    let id = volume_of(pool, mount)?.ok_or_else(|| {
        let device = mount.device.device_reference.clone().unwrap_or_default();
        Error::NotHere(Key::from(&device.object_reference).to_string())
    })?;
    pool.attach(&id)?.mount(path, &mount.commandline)
}

fn take_away(pool: &Pool, mount: &Mount, path: &Path) -> Result<(), Error> {
    if let Some(id) = volume_of(pool, mount)? {
        pool.medium(&id)?.unmount(path)?;
        // On a storage node the job's mounts lie together in a folder of the job's own.
        if let Some(parent) =
            path.parent().filter(|_| mount.device.device_type == DeviceType::Reference)
        {
            remove_if_empty(parent);
        }
    }
    Ok(())
}
