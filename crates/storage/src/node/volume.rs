//! A job's file system on a volume of the pool: making it, and removing it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use bytesize::{ByteSize, MIB};
use rustix::process::geteuid;
use warren_api::nnf::NnfNodeStorageSpec;

use super::Error;
use super::command::run_line;
use super::mount::{Medium, or_else, text};
use super::pool::{Pool, Volume};
use warren_kit::files::During;

/// The smallest device that `mkfs.xfs` accepts.
const SMALLEST_DEVICE: u64 = 300 * MIB;
const MOST_ATTEMPTS: usize = 3;

/// Makes the file system, from the start if an earlier attempt did not finish.
pub fn make(
    pool: &Pool,
    id: &str,
    mut volume: Volume,
    spec: &NnfNodeStorageSpec,
) -> Result<(), Error> {
    if pool.volume(id)?.is_some_and(|volume| volume.is_ready) {
        return Ok(());
    }
    volume.bytes = if pool.has_devices() { device_size(spec.capacity) } else { spec.capacity };
    let mut holds = 0;
    // What a file system keeps for itself depends on the mkfs line and on the tools' version,
    // so the estimate is checked, and corrected if it was short.
    for _ in 0..MOST_ATTEMPTS {
        discard(pool, id)?;
        holds = match pool.create(id, &volume)? {
            Medium::Device(device) => format(pool, id, &device, spec)?,
            Medium::Folder(folder) => hand_over(&folder, spec).map(|()| u64::MAX)?,
            Medium::Nothing => u64::MAX,
        };
        match with_margin(spec.capacity).saturating_sub(holds) {
            0 => return pool.mark_ready(id),
            short => volume.bytes = (volume.bytes + short + short / 8).next_multiple_of(MIB),
        }
    }
    Err(Error::TooSmall { holds: ByteSize(holds), asked: ByteSize(spec.capacity) })
}

pub fn remove(pool: &Pool, id: &str, spec: &NnfNodeStorageSpec) -> Result<(), Error> {
    let hooks = &spec.commandlines.pre_unmount;
    if pool.has_devices()
        && !hooks.is_empty()
        && pool.volume(id)?.is_some_and(|volume| volume.is_ready)
    {
        // A hook that always fails must not keep the space for ever.
        if let Err(error) =
            while_mounted(pool, id, spec, |path| run_hooks(hooks, pool, id, path, spec))
        {
            tracing::warn!(
                "removing {id} although its preUnmount hooks did not run through: {error}"
            );
        }
    }
    discard(pool, id)
}

fn discard(pool: &Pool, id: &str) -> Result<(), Error> {
    if pool.volume(id)?.is_some() {
        pool.medium(id)?.unmount(&pool.work_path(id))?;
        pool.remove(id)?;
    }
    Ok(())
}

/// Returns the bytes that can be written to the new file system.
fn format(pool: &Pool, id: &str, device: &Path, spec: &NnfNodeStorageSpec) -> Result<u64, Error> {
    let arguments = or_else(&spec.commandlines.mkfs, "-q -K $DEVICE");
    run_as_profile(&format!("mkfs.xfs {arguments}"), spec, &[("DEVICE", text(device)?)])?;
    while_mounted(pool, id, spec, |path| {
        let usage = rustix::fs::statvfs(path).during("measure", path)?;
        let holds = usage.f_bavail * usage.f_frsize;
        if holds >= with_margin(spec.capacity) {
            hand_over(path, spec)?;
            run_hooks(&spec.commandlines.post_mount, pool, id, path, spec)?;
        }
        Ok(holds)
    })
}

fn while_mounted<T>(
    pool: &Pool,
    id: &str,
    spec: &NnfNodeStorageSpec,
    work: impl FnOnce(&Path) -> Result<T, Error>,
) -> Result<T, Error> {
    let (medium, path) = (pool.attach(id)?, pool.work_path(id));
    let outcome = medium.mount(&path, &spec.commandlines.mount_rabbit).and_then(|()| work(&path));
    let unmounted = medium.unmount(&path);
    outcome.and_then(|value| unmounted.map(|()| value))
}

/// Gives the top folder to the job's user, and to nobody else.
fn hand_over(root: &Path, spec: &NnfNodeStorageSpec) -> Result<(), Error> {
    fs::set_permissions(root, Permissions::from_mode(0o700)).during("set the mode of", root)?;
    // An agent without root serves only its own user.
    if geteuid().is_root() {
        chown(root, Some(spec.user_id), Some(spec.group_id)).during("set the owner of", root)?;
    }
    Ok(())
}

fn run_hooks(
    hooks: &[String],
    pool: &Pool,
    id: &str,
    path: &Path,
    spec: &NnfNodeStorageSpec,
) -> Result<(), Error> {
    let Medium::Device(device) = pool.medium(id)? else { return Ok(()) };
    let variables = [("DEVICE", text(&device)?), ("MOUNT_PATH", text(path)?)];
    hooks.iter().try_for_each(|hook| run_as_profile(hook, spec, &variables))
}

fn run_as_profile(
    line: &str,
    spec: &NnfNodeStorageSpec,
    variables: &[(&str, &str)],
) -> Result<(), Error> {
    let (user, group) = (spec.user_id.to_string(), spec.group_id.to_string());
    run_line(line, &[variables, &[("USERID", &user), ("GROUPID", &group)]].concat())
}

/// `capacity` and room for the inodes and extent maps of the files that fill it.
fn with_margin(capacity: u64) -> u64 {
    capacity + capacity / 512 + 2 * MIB
}

/// XFS keeps a log of 64 MiB, a reserve of up to 32 MiB, and about 0.7% for its own trees.
fn device_size(capacity: u64) -> u64 {
    (with_margin(capacity) + 100 * MIB + capacity / 128).next_multiple_of(MIB).max(SMALLEST_DEVICE)
}
