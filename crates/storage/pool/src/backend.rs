//! What each kind of pool has to provide.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{major, minor};
use warren_api::nnf::BlockDevice;
use warren_host::files::{During, if_present};

use crate::device::attribute;
use crate::mount::MountSource;
use crate::store::RecordStore;
use crate::{DriveReport, Logical, Record, Reservation, Result, SpaceRequest, Volume};

/// How a reservation stands with its hosts. It is empty where they are all this machine.
#[derive(Debug, Default)]
pub struct Connection {
    pub devices: Vec<BlockDevice>,
    /// This node's paths to `devices`.
    pub paths: Vec<String>,
    /// The computes that were skipped because their link is down.
    pub unreachable: Vec<String>,
}

/// What one kind of pool does to its volumes. Every method is safe to repeat.
pub trait Backend: Send + Sync {
    /// The size that a volume really gets if it is to have at least `bytes`.
    fn round_up(&self, bytes: u64) -> u64 {
        bytes
    }

    /// Makes all of the reservations that are missing, or none.
    fn reserve(&self, store: &RecordStore, requests: &[SpaceRequest]) -> Result<()> {
        store.write(|record| record.reserve(requests.iter().map(Reservation::plain)))
    }

    /// Has a reservation attached to this node, to `hosts`, each given with its index, and to no
    /// other host.
    fn connect(&self, _id: &str, _hosts: &BTreeMap<String, usize>) -> Result<Connection> {
        Ok(Connection::default())
    }

    /// Undoes a reservation that holds no volume, just before it goes off the record.
    fn release(&self, _reservation: &str) -> Result<()> {
        Ok(())
    }

    /// Looks at the drives, and brings the size on record into line with them.
    fn inspect_drives(&self) -> Result<DriveReport> {
        Ok(DriveReport::default())
    }

    /// Whether other machines can be given the pool's devices.
    fn has_shared_drives(&self) -> bool {
        false
    }

    /// The logical volume that `id` gets, given the one that its profile describes, if any.
    fn logical(&self, _id: &str, _described: Option<Logical>) -> Option<Logical> {
        None
    }

    /// Settles what the record says of a new volume, in the write that enters it.
    fn complete_entry(&self, _record: &mut Record, _id: &str) -> Result<()> {
        Ok(())
    }

    /// Makes the volume, which must show nothing that was stored before.
    fn create(&self, id: &str, volume: &Volume) -> Result<()>;

    /// What the volume is now, without attaching it.
    fn source(&self, id: &str, volume: &Volume) -> Result<MountSource>;

    fn attach(&self, id: &str, volume: &Volume) -> Result<MountSource> {
        self.source(id, volume)
    }

    /// Attaches the volume, and gives the devices that a ZFS pool is built on.
    fn devices(&self, id: &str, volume: &Volume) -> Result<Vec<PathBuf>> {
        match self.attach(id, volume)? {
            MountSource::Device(device) => Ok(vec![device]),
            _ => Ok(Vec::new()),
        }
    }

    /// Called when the file system is made, to take back any space that making it gave up.
    fn reallocate(&self, _id: &str, _volume: &Volume) -> Result<()> {
        Ok(())
    }

    /// The size that the volume really has.
    fn size(&self, _id: &str, volume: &Volume) -> Result<u64> {
        Ok(volume.bytes)
    }

    /// Makes a volume that is mounted nowhere at least `volume.bytes` large. What lies beyond
    /// `from` must show nothing that was stored before.
    fn grow(&self, id: &str, volume: &Volume, from: u64) -> Result<()>;

    /// What a sealed volume still takes up, on a pool that lets it give the rest back.
    fn measure(&self, _id: &str, volume: &Volume) -> Result<u64> {
        Ok(volume.bytes)
    }

    /// Tries to have each write to the volume's `device` outlast a crash once it is done, and says
    /// whether it does.
    fn write_through(&self, _id: &str, device: &Path) -> Result<bool> {
        let number = device.metadata().during("find", device)?.rdev();
        let folder = format!("/sys/dev/block/{}:{}", major(number), minor(number));
        Ok(attribute(folder.as_ref(), "queue/write_cache") == "write through")
    }

    /// Undoes [`Self::write_through`].
    fn write_back(&self, _id: &str) -> Result<()> {
        Ok(())
    }

    /// Called when nothing on this machine has the volume mounted, so that another may.
    fn detach_if_idle(&self, _id: &str, _volume: &Volume) -> Result<()> {
        Ok(())
    }

    fn detach(&self, _id: &str, _volume: &Volume) -> Result<()> {
        Ok(())
    }

    fn remove(&self, id: &str, volume: &Volume) -> Result<()>;

    /// Where an administrator finds the volume.
    fn location(&self, id: &str, volume: &Volume) -> String;

    /// The location of everything in the pool that looks like a volume, on record or not.
    fn contents(&self) -> Result<Vec<String>>;
}

pub struct Null;

impl Backend for Null {
    fn create(&self, _: &str, _: &Volume) -> Result<()> {
        Ok(())
    }

    fn grow(&self, _: &str, _: &Volume, _: u64) -> Result<()> {
        Ok(())
    }

    fn source(&self, _: &str, _: &Volume) -> Result<MountSource> {
        Ok(MountSource::Nothing)
    }

    fn remove(&self, _: &str, _: &Volume) -> Result<()> {
        Ok(())
    }

    fn location(&self, _: &str, _: &Volume) -> String {
        String::new()
    }

    fn contents(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// [`Backend::contents`] for a pool that keeps its volumes in one folder.
pub fn entries_of(folder: &Path) -> Result<Vec<String>> {
    let entries = if_present(folder.read_dir()).during("list", folder)?.into_iter().flatten();
    let paths = entries.map(|entry| entry.map(|entry| entry.path().display().to_string()));
    Ok(paths.collect::<Result<_, _>>().during("list", folder)?)
}
