//! ClientMount: mounting volumes on this node, and unmounting them.

use std::fs::{Permissions, set_permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::join_all;
use warren_api::dws::{
    ClientMount, ClientMountStatus, DeviceType, JobIdentity, Mount, MountState, MountStatus,
    MountType,
};
use warren_api::nnf::FileSystemType;
use warren_directive::paths;
use warren_host::files::{During, remove_if_empty, tidied};
use warren_kit::{Key, Meta, Pass, Result};
use warren_plan::names::finalizer;
use warren_plan::outcome::Stall;
use warren_storage_common::processes::Entry;
use warren_storage_common::status::publish;

use super::command::or_else;
use super::mount::{Medium, PLAIN_LINE, Recipe, host_path, no_follow, remove_mount_point};
use super::needs::is_bare;
use super::occupancy::Occupants;
use super::pool::{self, Attached, Kind, Pool, Seal, Turn};
use super::shell::Variables;
use super::volume::{give, hand_over, lustre};
use super::{Agent, Error, Host};

pub(super) const SERVERS_FILE: &str = ".nnf-servers.json";

pub async fn reconcile(agent: &Agent, pass: &Pass, mut client: Arc<ClientMount>) -> Result<()> {
    let cache = &agent.client_mounts;
    let state = if client.is_deleting() {
        MountState::Unmounted
    } else {
        client = cache.add_finalizer(&client, finalizer::CLIENT_MOUNT).await?;
        client.spec.desired_state
    };
    // The mounts are looked at and not remembered, so that a restart or a reboot needs nothing special.
    let each = client.spec.mounts.iter().map(async |mount| {
        let (mount, path) = (mount.clone(), agent.path_of(mount));
        match state {
            _ if agent.pool.is_null() => Ok(Occupants::default()),
            MountState::Mounted => {
                let (host, read_only) = (agent.host.clone(), client.spec.read_only);
                let put = move |pool: &Pool| put_in_place(pool, &host, &mount, &path, read_only);
                agent.on_pool(put).await.map(|()| Occupants::default())
            }
            _ => {
                let (job, known) = (client.spec.job.clone(), agent.unmount_waits.known(&client));
                let remove = move |pool: &Pool| match job {
                    Some(job) => take_from_job(pool, &mount, &path, &job, &known),
                    None => take_away(pool, &mount, &path).map(|()| Occupants::default()),
                };
                agent.out_of_turn(remove).await
            }
        }
    });
    let outcomes = join_all(each).await;
    let is_done =
        |outcome: &Result<Occupants, Error>| outcome.as_ref().is_ok_and(Occupants::is_empty);
    let occupants =
        outcomes.iter().flatten().find(|it| !it.is_empty()).cloned().unwrap_or_default();
    agent.unmount_waits.watch(pass, &client, &occupants);
    if client.is_deleting() && outcomes.iter().all(is_done) {
        return cache.remove_finalizer(&client, finalizer::CLIENT_MOUNT).await.map(drop);
    }

    let mounts = outcomes.iter().zip(&client.spec.mounts).map(|(outcome, mount)| {
        let is_linkable = state == MountState::Mounted && agent.pool.kind() == Kind::Dir;
        let target = is_linkable.then(|| agent.path_of(mount).read_link().ok()).flatten();
        let target = target.and_then(|it| it.into_os_string().into_string().ok());
        let status = MountStatus::default().with_state(state).with_ready(is_done(outcome));
        status.with_link_target(target.filter(|_| outcome.is_ok()).unwrap_or_default())
    });
    let mut status = ClientMountStatus::default().with_mounts(mounts.collect::<Vec<_>>());
    (status.processes, status.process_count) = occupants.summary(&client);
    let outcome = match outcomes.into_iter().find_map(Result::err) {
        Some(error) => Err(error.into()),
        None if occupants.is_empty() => Ok(()),
        None => Err(Stall::Waiting("the job's processes to end".into())),
    };
    publish(cache, pass, &client, outcome, |client, verdict| {
        client.status = Some(status.with_all_ready(verdict.ready).with_error(verdict.error));
    })
    .await
}

impl Agent {
    pub(super) fn path_of(&self, mount: &Mount) -> PathBuf {
        let for_lustre = mount.device.lustre.as_ref().and(self.private_lustre_mounts.as_deref());
        host_path(self.private_mounts.as_deref().or(for_lustre), Path::new(&mount.mount_path))
    }
}

/// What `mount` refers to as it is now, if this machine knows of it.
pub fn medium_of(pool: &Pool, mount: &Mount) -> Result<Option<Medium>, Error> {
    if let Some(lustre) = &mount.device.lustre {
        return Ok(Some(Medium::lustre(&lustre.mgs_addresses, &lustre.file_system_name)));
    }
    if let Some(attached) = attached(pool, mount) {
        return Ok(Some(attached.volume.medium()));
    }
    let id = volume_id(mount);
    pool.volume(&id)?.map(|_| pool.medium(&id)).transpose()
}

/// The volume of `mount`, if it lies on another node's drives.
fn attached(pool: &Pool, mount: &Mount) -> Option<Attached> {
    mount.device.lvm.as_ref().filter(|_| pool.is_remote()).and_then(Attached::of)
}

/// Keeps one mount from deactivating what another has just activated.
fn take_turn(pool: &Pool, mount: &Mount) -> Option<Turn> {
    let name = attached(pool, mount).map_or_else(|| volume_id(mount), |found| found.volume.group);
    (pool.kind() == Kind::Nvme && mount.device.lustre.is_none()).then(|| Turn::at(&name))
}

fn volume_id(mount: &Mount) -> String {
    let device = mount.device.device_reference.clone().unwrap_or_default();
    pool::id(device.object_reference.uid.as_deref().unwrap_or_default(), device.data)
}

fn put_in_place(
    pool: &Pool,
    host: &Host,
    mount: &Mount,
    path: &Path,
    mut read_only: bool,
) -> Result<(), Error> {
    let wanted = &mount.mount_path;
    if wanted.ends_with('/')
        || paths::normalise(wanted).as_ref() != Some(wanted)
        || wanted.is_empty()
    {
        return Err(Error::Unservable(format!(
            "the mount path {wanted:?} is not a plain absolute path"
        )));
    }
    if !host.would_see(path) {
        return Err(Error::Unservable(format!(
            "a mount at {wanted} would exist only in the agent's pod; choose a path under /mnt/nnf"
        )));
    }
    let _turn = take_turn(pool, mount);
    let (medium, content, variables, plain_line) =
        match (&mount.device.lustre, attached(pool, mount)) {
            (Some(device), _) => {
                let (address, name) = (&device.mgs_addresses, &device.file_system_name);
                let variables = lustre::client_variables(address, name);
                (
                    Medium::lustre(address, name),
                    FileSystemType::Lustre,
                    variables,
                    lustre::CLIENT_LINE,
                )
            }
            (None, Some(attached)) => {
                let content = match mount.mount_type {
                    MountType::Xfs => FileSystemType::Xfs,
                    MountType::Gfs2 => FileSystemType::Gfs2,
                    _ => FileSystemType::Raw,
                };
                (attached.activate()?, content, Variables::default(), PLAIN_LINE)
            }
            (None, None) => {
                let id = volume_id(mount);
                let volume =
                    pool.volume(&id)?.filter(|volume| volume.is_ready).ok_or_else(|| {
                        let device = mount.device.device_reference.clone().unwrap_or_default();
                        Error::NotHere(Key::from(&device.object_reference).to_string())
                    })?;
                if volume.seal == Some(Seal::Begun) {
                    return Err(Error::Device(format!("the volume {id} is being sealed")));
                }
                read_only |= volume.seal.is_some();
                (pool.attach(&id)?, volume.content, Variables::default(), PLAIN_LINE)
            }
        };
    let options = if mount.options.is_empty() { "" } else { "-o $OPTIONS " };
    let line = format!("{options}{}", or_else(&mount.commandline, plain_line));
    let variables = variables
        .with("OPTIONS", &mount.options)
        .with("USERID", mount.user_id)
        .with("GROUPID", mount.group_id);
    if read_only {
        // Even for reading, XFS writes to its log, which another machine may have mounted too.
        // The sealing has left nothing in it to replay.
        let is_shared_log = content == FileSystemType::Xfs && pool.kind() == Kind::Nvme;
        let line = format!("-o ro{} {line}", if is_shared_log { ",norecovery" } else { "" });
        let recipe = Recipe { content, line: &line, variables };
        return mount_for_reading(&medium, mount, path, &recipe);
    }
    medium.mount(path, &Recipe { content, line: &line, variables })?;

    if !mount.nnf_servers.is_empty() {
        let file = path.join(SERVERS_FILE);
        let write = || {
            let mut file = no_follow().create(true).truncate(true).open(&file)?;
            file.write_all(mount.nnf_servers.as_bytes()).and_then(|()| file.sync_all())
        };
        write().during("write", &file)?;
        give(&file, mount.user_id, mount.group_id)?;
        hand_over(path, mount.user_id, mount.group_id)?;
    } else if mount.set_permissions {
        give(path, mount.user_id, mount.group_id)?;
    }
    Ok(())
}

fn mount_for_reading(
    medium: &Medium,
    mount: &Mount,
    path: &Path,
    recipe: &Recipe,
) -> Result<(), Error> {
    medium.mount_read_only(path, recipe)?;
    if mount.set_permissions {
        let device = if let Medium::File(inner) = medium { inner } else { path };
        give(device, mount.user_id, mount.group_id)?;
        if is_bare(recipe.content) {
            set_permissions(device, Permissions::from_mode(0o400)).during("protect", device)?;
        }
    }
    Ok(())
}

/// Takes the mount away unless the job still has processes, which are then returned.
fn take_from_job(
    pool: &Pool,
    mount: &Mount,
    path: &Path,
    job: &JobIdentity,
    known: &[Entry],
) -> Result<Occupants, Error> {
    if let Some(medium) = medium_of(pool, mount)?
        && medium.is_at(path)?
    {
        let mut occupants = Occupants::members_of(job, known)?;
        // The kernel refuses to remove a mount that has holders, but not a link.
        if occupants.is_empty() && medium.link_at(path).is_some() {
            occupants = Occupants::holders_of(job, path.into())?;
        }
        if !occupants.is_empty() {
            return Ok(occupants);
        }
    }
    match take_away(pool, mount, path) {
        Err(Error::Busy(_)) => match Occupants::holders_of(job, path.into())? {
            // The holder may have let go just now.
            none if none.is_empty() => take_away(pool, mount, path).map(|()| none),
            holders => Ok(holders),
        },
        outcome => outcome.map(|()| Occupants::default()),
    }
}

fn take_away(pool: &Pool, mount: &Mount, path: &Path) -> Result<(), Error> {
    match medium_of(pool, mount)? {
        Some(medium) => medium.unmount(path)?,
        // The volume went while this node was away, and only a mount point or a link is left.
        None if path.is_symlink() && !path.exists() => {
            tidied(std::fs::remove_file(path)).during("remove", path)?
        }
        None => remove_mount_point(path).during("remove", path)?,
    }
    if let Some(_turn) = take_turn(pool, mount) {
        attached(pool, mount).map_or_else(|| pool.rest(&volume_id(mount)), |a| a.deactivate())?;
    }
    // On a storage node the job's mounts lie together in a folder of the job's own.
    if let Some(parent) =
        path.parent().filter(|_| mount.device.device_type == DeviceType::Reference)
    {
        remove_if_empty(parent)?;
    }
    Ok(())
}
