//! A volume of a pool on this very machine, which needs no export.

use warren_api::dws::Mount;
use warren_kit::Key;
use warren_plan::storage::is_for_one_machine;
use warren_pool::mount::MountSource;
use warren_pool::{Connection, Kind, NamedLock, Pool, Seal, entry_id};

use super::{Attached, Attachment, Exporter, Hosts};
use crate::Error;

pub struct SameMachine;

impl Exporter for SameMachine {
    fn shares_machine(&self, _: &str, _: &str) -> bool {
        true
    }

    fn export(&self, _: &Pool, _: &str, _: &Hosts) -> Result<Connection, Error> {
        Ok(Connection::default())
    }
}

pub struct PoolVolume<'a> {
    pool: &'a Pool,
    id: String,
    /// The NnfNodeStorage that made the volume.
    object: Key,
    /// Whether other machines take turns at the volume with this one.
    is_shared: bool,
    read_only: bool,
}

impl<'a> PoolVolume<'a> {
    pub fn of(pool: &'a Pool, mount: &Mount, read_only: bool) -> Self {
        let device = mount.device.device_reference.clone().unwrap_or_default();
        let id = entry_id(device.object_reference.uid.as_deref().unwrap_or_default(), device.data);
        Self {
            pool,
            id,
            object: Key::from(&device.object_reference),
            is_shared: pool.kind() == Kind::Nvme,
            read_only,
        }
    }
}

impl Attachment for PoolVolume<'_> {
    fn source(&self) -> Result<Option<MountSource>, Error> {
        Ok(self.pool.volume(&self.id)?.map(|_| self.pool.source(&self.id)).transpose()?)
    }

    fn attach(&self) -> Result<Attached, Error> {
        let volume = self.pool.volume(&self.id)?.filter(|volume| volume.is_ready);
        let volume = volume.ok_or_else(|| Error::NotHere(self.object.to_string()))?;
        if volume.seal == Some(Seal::Begun) {
            return Err(Error::BeingSealed(self.id.clone()));
        }
        if volume.growing_from.is_some() {
            return Err(Error::BeingEnlarged(self.id.clone()));
        }
        let is_sealed = volume.seal.is_some();
        if !(self.read_only || is_sealed) && is_for_one_machine(volume.content) {
            self.pool.check_unexported(&self.id)?;
        }
        let plain = Attached::new(self.pool.attach(&self.id)?, volume.content);
        Ok(Attached { is_sealed, is_shared: self.is_shared || !volume.exports.is_empty(), ..plain })
    }

    fn detach(&self) -> Result<(), Error> {
        if self.is_shared { Ok(self.pool.detach_if_idle(&self.id)?) } else { Ok(()) }
    }

    fn lock(&self) -> Option<NamedLock> {
        Some(NamedLock::take(&self.id))
    }
}
