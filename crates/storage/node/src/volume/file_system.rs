//! XFS and GFS2.

use std::path::Path;

use bytesize::{ByteSize, MIB};
use warren_api::nnf::FileSystemType;
use warren_host::files::During;
use warren_kit::Meta;

use super::readable::make_readable;
use super::{Order, discard, hand_over};
use crate::Error;
use crate::command::{or_else, run_hooks, run_line, run_program};
use crate::mount::{Medium, PLAIN_LINE, Recipe};
use crate::needs::with_margin;
use crate::pool::{Kind, Pool, Volume};
use crate::shell::Variables;

const MOST_ATTEMPTS: usize = 3;

/// Makes the file system, from the start if an earlier attempt did not finish.
pub fn make(pool: &Pool, order: &Order, mut volume: Volume) -> Result<(), Error> {
    let (id, spec) = (order.id(), order.spec());
    let mut holds = 0;
    // What a file system keeps for itself depends on the mkfs line and on the tools' version,
    // so the estimate is checked, and corrected if it was short.
    for _ in 0..MOST_ATTEMPTS {
        discard(pool, &id)?;
        holds = match pool.create(&id, &volume)? {
            Medium::Folder(folder) => return hand_over(&folder, spec.user_id, spec.group_id),
            device => format(pool, order, &device)?,
        };
        match with_margin(spec.capacity).saturating_sub(holds) {
            0 => return Ok(()),
            short if !can_grow(pool) => {
                tracing::warn!("the profile's lines leave {id} {} short", ByteSize(short));
                return Ok(());
            }
            short => {
                let bytes = volume.bytes + short + short / 8;
                volume.bytes = pool.round_up(bytes.next_multiple_of(MIB));
            }
        }
    }
    Err(Error::TooSmall { holds: ByteSize(holds), asked: ByteSize(spec.capacity) })
}

/// Gives nothing if there are none.
pub fn run_last_hooks(pool: &Pool, order: &Order) -> Option<Result<(), Error>> {
    let hooks = &order.spec().commandlines.pre_unmount;
    let run = |_: &Path, variables: &Variables| run_hooks(hooks, variables);
    (!hooks.is_empty()).then(|| while_mounted(pool, order, &pool.attach(&order.id())?, run))
}

/// Mounts the file system once more for writing, which replays a log that a crash has left. Only
/// then does it know which blocks are free, and it discards those itself.
pub fn prepare_for_sealing(pool: &Pool, order: &Order) -> Result<(), Error> {
    while_mounted(pool, order, &pool.attach(&order.id())?, |path, _| {
        make_readable(path, order.spec().user_id);
        if pool.kind() == Kind::File
            && let Err(error) = run_program("fstrim", &[path])
        {
            tracing::warn!("{} keeps space that it does not use: {error}", order.id());
        }
        Ok(())
    })
}

/// Namespaces keep the size that they were made with, and how they are divided is the profile's say.
fn can_grow(pool: &Pool) -> bool {
    pool.kind() != Kind::Nvme
}

/// Returns the bytes that can be written to the new file system.
fn format(pool: &Pool, order: &Order, device: &Medium) -> Result<u64, Error> {
    let spec = order.spec();
    let (program, default) = match spec.file_system_type {
        FileSystemType::Gfs2 if pool.has_shared_drives() => {
            ("mkfs.gfs2 -O", "-q -K -j2 -p $PROTOCOL -t $CLUSTER_NAME:$LOCK_SPACE $DEVICE")
        }
        FileSystemType::Gfs2 => ("mkfs.gfs2 -O", "-q -K -j1 -p $PROTOCOL $DEVICE"),
        _ => ("mkfs.xfs", "-q -K $DEVICE"),
    };
    let line = format!("{program} {}", or_else(&spec.commandlines.mkfs, default));
    run_line(&line, &device.describe(variables(pool, order))?)?;
    while_mounted(pool, order, device, |path, variables| {
        let usage = rustix::fs::statvfs(path).during("measure", path)?;
        let holds = usage.f_bavail * usage.f_frsize;
        if holds >= with_margin(spec.capacity) || !can_grow(pool) {
            hand_over(path, spec.user_id, spec.group_id)?;
            run_hooks(&spec.commandlines.post_mount, variables)?;
        }
        Ok(holds)
    })
}

fn while_mounted<T>(
    pool: &Pool,
    order: &Order,
    device: &Medium,
    work: impl FnOnce(&Path, &Variables) -> Result<T, Error>,
) -> Result<T, Error> {
    let path = pool.work_path(&order.id());
    let recipe = Recipe {
        content: order.spec().file_system_type,
        line: or_else(&order.spec().commandlines.mount_rabbit, PLAIN_LINE),
        variables: device.describe(variables(pool, order))?.with_path("MOUNT_PATH", &path)?,
    };
    device.while_mounted(&path, &recipe, || work(&path, &recipe.variables))
}

fn variables(pool: &Pool, order: &Order) -> Variables {
    if order.spec().file_system_type != FileSystemType::Gfs2 {
        return order.owner_variables();
    }
    // One kernel needs no lock manager to agree with itself.
    let protocol = if pool.has_shared_drives() { "lock_dlm" } else { "lock_nolock" };
    order
        .owner_variables()
        .with("CLUSTER_NAME", &order.node)
        .with("PROTOCOL", protocol)
        .with("LOCK_SPACE", lock_space(order.object.uid(), order.index))
}

fn lock_space(uid: &str, index: usize) -> String {
    let start: String = uid.bytes().take(5).map(|byte| format!("{byte:02x}")).collect();
    format!("fs-{index:02}-{start}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_lock_space_is_named_for_its_object_and_position() {
        assert_eq!(super::lock_space("1be1ea57-40c4", 3), "fs-03-3162653165");
    }
}
