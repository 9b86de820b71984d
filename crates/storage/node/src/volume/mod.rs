//! What a job gets on a volume of the pool: making it, bringing it back, and removing it.

mod file_system;
pub mod lustre;
mod readable;
mod zfs;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::sync::Arc;

use rustix::process::geteuid;
use warren_api::dws::labels::OWNER_UID;
use warren_api::nnf::labels::DIRECTIVE_INDEX;
use warren_api::nnf::{FileSystemType, NnfNodeStorage, NnfNodeStorageSpec};
use warren_host::files::During;
use warren_kit::Meta;
use warren_storage_common::profiles;

use super::mount::Medium;
use super::pool::{self, Kind, Logical, Pool, Seal, Turn, Volume};
use super::shell::Variables;
use super::{Error, needs};

/// One of the volumes that an NnfNodeStorage asks for.
#[derive(Clone)]
pub struct Order {
    pub object: Arc<NnfNodeStorage>,
    pub index: usize,
    pub node: String,
}

impl Order {
    pub fn id(&self) -> String {
        pool::id(self.object.uid(), self.index)
    }

    fn spec(&self) -> &NnfNodeStorageSpec {
        &self.object.spec
    }

    /// The UID of the NnfStorage, which names things on the node.
    fn storage_uid(&self) -> &str {
        self.object.label(OWNER_UID).unwrap_or(self.object.uid())
    }

    /// The logical volume that the profile describes. A ZFS pool that has its reservation to
    /// itself needs none.
    fn logical(&self) -> Option<Logical> {
        let (spec, index) = (self.spec(), self.index);
        let sharers = if spec.shared_allocation { spec.count } else { 1 };
        if sharers == 1 && needs::is_on_zfs(spec.file_system_type, spec.lustre_storage.back_fs) {
            return None;
        }
        let directive = self.object.label(DIRECTIVE_INDEX).unwrap_or("0");
        let storage = format!("{}_{directive}", self.storage_uid());
        let (group, name) = match spec.shared_allocation {
            true => (storage, format!("lv-{index}")),
            false => (format!("{storage}_{index}"), "lv".into()),
        };
        Some(Logical { group, name, sharers, lines: spec.commandlines.clone() })
    }

    fn owner_variables(&self) -> Variables {
        Variables::default()
            .with("USERID", self.spec().user_id)
            .with("GROUPID", self.spec().group_id)
    }
}

/// Makes the volume within `reservation`, whether or not an earlier attempt got part of the way.
pub fn make(pool: &Pool, order: &Order, reservation: String) -> Result<(), Error> {
    let (id, spec) = (order.id(), order.spec());
    if pool.volume(&id)?.is_some_and(|volume| volume.is_ready) {
        return Ok(());
    }
    // An earlier attempt is about to be undone, and the store must not have it as ready.
    pool.sync_record()?;
    let content = spec.file_system_type;
    needs::check(pool, content, spec.lustre_storage.back_fs)?;
    if profiles::asks_for_redundancy(&spec.commandlines) && pool.kind() != Kind::Nvme {
        let lack = "the profile's lvCreate asks for redundancy, which only an nvme pool builds";
        return Err(Error::Lacks { content, lack: lack.into() });
    }
    let volume = Volume {
        object: order.object.key().to_string(),
        reservation,
        bytes: needs::footprint(pool, content, spec.capacity),
        content,
        logical: pool.logical(&id, order.logical()),
        user: Some(spec.user_id),
        ..Volume::default()
    };
    match content {
        _ if pool.is_null() => pool.create(&id, &volume).map(drop)?,
        FileSystemType::Lustre => lustre::make(pool, order, volume)?,
        FileSystemType::Zfs => zfs::make(pool, order, volume)?,
        FileSystemType::Xfs | FileSystemType::Gfs2 => file_system::make(pool, order, volume)?,
        _ => {
            discard(pool, &id)?;
            pool.create(&id, &volume)?;
        }
    }
    pool.mark_ready(&id)
}

/// Checks that a volume that was ready still is, and starts it again if a reboot stopped it.
pub fn keep_up(pool: &Pool, order: &Order) -> Result<(), Error> {
    if pool.is_null() {
        return Ok(());
    }
    let volume = pool.volume(&order.id())?.filter(|volume| volume.is_ready);
    let volume = volume.ok_or_else(|| Error::Lost(order.object.key().to_string()))?;
    if volume.user.is_none() {
        pool.set_user(&order.id(), order.spec().user_id)?;
    }
    if volume.content == FileSystemType::Lustre { lustre::start(pool, order) } else { Ok(()) }
}

/// Ends all writing to a volume that is mounted nowhere, leaves its files readable to their owner,
/// and gives back the space that it does not use. The accounts follow the disk, so a crash in
/// between leaves too much reserved, never too little.
pub fn seal(pool: &Pool, order: &Order) -> Result<(), Error> {
    let id = order.id();
    let is_due = |it: &Volume| it.seal != Some(Seal::Done) && it.content != FileSystemType::Lustre;
    let Some(volume) = pool.volume(&id)?.filter(is_due) else { return Ok(()) };
    let _turn = Turn::at(&id);
    pool.begin_seal(&id)?;
    if pool.has_devices() && matches!(volume.content, FileSystemType::Xfs | FileSystemType::Gfs2) {
        file_system::prepare_for_sealing(pool, order)?;
    } else if let Medium::Folder(folder) = pool.medium(&id)? {
        readable::make_readable(&folder, order.spec().user_id);
    }
    pool.finish_seal(&id)
}

pub fn remove(pool: &Pool, order: &Order) -> Result<(), Error> {
    let id = order.id();
    if let Some(volume) = pool.volume(&id)?.filter(|volume| volume.is_ready && pool.has_devices()) {
        let hooked = match volume.content {
            FileSystemType::Lustre => Some(lustre::run_last_hooks(pool, order)),
            FileSystemType::Xfs | FileSystemType::Gfs2 => file_system::run_last_hooks(pool, order),
            _ => None,
        };
        // A hook that always fails must not keep the space for ever.
        if let Some(Err(error)) = &hooked {
            tracing::warn!("removing {id} although its hooks did not run through: {error}");
        }
        if hooked.is_some() {
            // So that they do not run again if the rest has to be repeated.
            pool.mark_retired(&id)?;
        }
    }
    discard(pool, &id)
}

/// Undoes whatever is on record for `id`, with no hooks.
pub fn discard(pool: &Pool, id: &str) -> Result<(), Error> {
    let Some(volume) = pool.volume(id)? else { return Ok(()) };
    let medium = pool.medium(id)?;
    medium.unmount(&pool.work_path(id))?;
    if let Some(target) = &volume.target {
        target.clients().unmount(&pool.work_path(id))?;
        medium.unmount(&target.path)?;
    }
    pool.remove(id)
}

/// Gives the top folder to the job's user, and to nobody else.
pub fn hand_over(root: &Path, user: u32, group: u32) -> Result<(), Error> {
    fs::set_permissions(root, Permissions::from_mode(0o700)).during("set the mode of", root)?;
    give(root, user, group)
}

pub fn give(path: &Path, user: u32, group: u32) -> Result<(), Error> {
    // An agent without root serves only its own user.
    if geteuid().is_root() {
        chown(path, Some(user), Some(group)).during("set the owner of", path)?;
    }
    Ok(())
}
