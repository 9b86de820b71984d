//! The `nvme` pool: a namespace on each drive for each reservation, which other hosts can be
//! attached to. On the namespaces lies a volume group, or else a ZFS pool.

mod cli;
mod groups;
mod health;
mod hosts;
mod members;
mod namespaces;
mod open;
mod plan;
mod remote;
mod store;
mod sysfs;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use warren_api::nnf::{DriveStatus, Health, ResourceStatus};

use self::groups::Stack;
pub use self::health::describe;
pub use self::members::serials_of;
pub use self::open::{open, visit};
pub use self::remote::RemoteVolume;
use crate::backend::Backend;
use crate::mount::MountSource;
use crate::record::Member;
use crate::store::RecordStore;
use crate::{
    Connection, DriveReport, Error, Logical, NamedLock, Record, Result, SpaceRequest, Spec, Volume,
    device,
};

struct Drives {
    members: Vec<Member>,
    limit: Option<u64>,
    store: Arc<RecordStore>,
    /// Held while a namespace is made or deleted.
    changing: Mutex<()>,
}

impl Drives {
    fn new(spec: &Spec, members: Vec<Member>, store: Arc<RecordStore>) -> Self {
        Self { members, limit: spec.size, store, changing: Mutex::new(()) }
    }

    fn member(&self, serial: &str) -> Result<&Member> {
        let found = self.members.iter().find(|drive| drive.serial == serial);
        found.ok_or_else(|| Error::DriveLost(serial.into()))
    }

    fn stack<'a>(&self, logical: &'a Logical, volume: &Volume) -> Result<Stack<'a>> {
        Ok(Stack::new(logical, volume.bytes, self.paths(&volume.reservation)?))
    }

    /// The indices of the computes that can reach every drive that answers.
    fn links(&self) -> BTreeSet<usize> {
        let each = self.members.iter().filter_map(|drive| {
            let online = match drive.first_controller {
                Some(_) => drive.controller().ok()?.online_siblings().ok()?,
                None => BTreeSet::new(),
            };
            Some(online.into_iter().filter_map(|id| drive.index_of(id)).collect::<BTreeSet<_>>())
        });
        each.reduce(|all, more| &all & &more).unwrap_or_default()
    }
}

impl Backend for Drives {
    fn grow(&self, _: &str, _: &Volume, _: u64) -> Result<()> {
        Err(Error::Unservable("a namespace keeps the size that it was made with".into()))
    }

    fn reserve(&self, _: &RecordStore, requests: &[SpaceRequest]) -> Result<()> {
        self.create_namespaces(requests)
    }

    fn connect(&self, id: &str, hosts: &BTreeMap<String, usize>) -> Result<Connection> {
        self.connect_hosts(id, hosts)
    }

    fn release(&self, reservation: &str) -> Result<()> {
        self.delete_namespaces(&self.changing.lock(), reservation)
    }

    fn inspect_drives(&self) -> Result<DriveReport> {
        let (free, held) = {
            let changing = self.changing.lock();
            (self.measure(&changing)?, self.all_namespaces()?)
        };
        let drives = self.members.iter().map(|Member { serial, .. }| {
            let own = held.iter().filter(|(_, n)| n.serial == *serial).map(|(_, n)| n.bytes);
            let drive = free.get(serial).and_then(|_| describe(serial)).unwrap_or_else(|| {
                let drive = DriveStatus::default().with_status(ResourceStatus::OFFLINE);
                drive.with_health(Health::CRITICAL).with_serial_number(serial)
            });
            drive.with_id(serial).with_capacity(own.chain(free.get(serial).copied()).sum::<u64>())
        });
        Ok(DriveReport { drives: drives.collect(), links: Some(self.links()), has_failed: false })
    }

    fn has_shared_drives(&self) -> bool {
        self.members.iter().any(|drive| drive.first_controller.is_some())
    }

    fn logical(&self, _: &str, described: Option<Logical>) -> Option<Logical> {
        described.map(|logical| Logical { lines: groups::lines_for(&logical.lines), ..logical })
    }

    fn complete_entry(&self, record: &mut Record, id: &str) -> Result<()> {
        groups::name_group(record, id).map(drop)
    }

    fn create(&self, _: &str, volume: &Volume) -> Result<()> {
        let reservation = &volume.reservation;
        let devices = match &volume.logical {
            Some(logical) => {
                let (_lock, stack) = (NamedLock::take(reservation), self.stack(logical, volume)?);
                stack.build()?;
                logical.activate(&stack.variables)?;
                vec![logical.device()]
            }
            None => self.paths(reservation)?,
        };
        let needs_zeroing =
            |record: &Record| record.reservations.get(reservation).is_none_or(|r| r.needs_zeroing);
        if self.store.read(needs_zeroing)? {
            devices.iter().try_for_each(|device| device::zero(device))?;
        }
        Ok(())
    }

    fn source(&self, _: &str, volume: &Volume) -> Result<MountSource> {
        Ok(volume.logical.as_ref().map_or(MountSource::Nothing, Logical::source))
    }

    fn attach(&self, _: &str, volume: &Volume) -> Result<MountSource> {
        let Some(logical) = &volume.logical else { return Ok(MountSource::Nothing) };
        logical.activate(&self.stack(logical, volume)?.variables)
    }

    fn devices(&self, id: &str, volume: &Volume) -> Result<Vec<PathBuf>> {
        if let MountSource::Device(device) = self.attach(id, volume)? {
            return Ok(vec![device]);
        }
        // ZFS partitions a whole device that it is given, and then looks for the partition.
        let each = self.paths(&volume.reservation)?.into_iter().map(|whole| {
            let partition = PathBuf::from(format!("{}p1", whole.display()));
            if partition.exists() { partition } else { whole }
        });
        Ok(each.collect())
    }

    fn detach_if_idle(&self, id: &str, volume: &Volume) -> Result<()> {
        let is_idle =
            volume.dataset.is_none() && self.source(id, volume)?.mount_points()?.is_empty();
        if is_idle { self.detach(id, volume) } else { Ok(()) }
    }

    fn detach(&self, _: &str, volume: &Volume) -> Result<()> {
        let Some(logical) = volume.logical.as_ref().filter(|l| l.is_active()) else {
            return Ok(());
        };
        let devices = self.paths(&volume.reservation).unwrap_or_default();
        logical.deactivate(&Stack::new(logical, volume.bytes, devices).variables)
    }

    /// The namespaces go next, and all that LVM has on them, so a line that fails stops nothing.
    fn remove(&self, id: &str, volume: &Volume) -> Result<()> {
        self.store.amend_reservation(&volume.reservation, |it| it.needs_zeroing = true)?;
        let Some(logical) = &volume.logical else { return Ok(()) };
        let _lock = NamedLock::take(&volume.reservation);
        if let Err(error) = self.stack(logical, volume).and_then(|stack| stack.dismantle()) {
            tracing::warn!("removing {id} although its LVM lines did not run through: {error}");
        }
        Ok(())
    }

    fn location(&self, _: &str, volume: &Volume) -> String {
        let dataset = || volume.dataset.as_ref().map(|dataset| dataset.path());
        volume.logical.as_ref().map(Logical::path).or_else(dataset).unwrap_or_default()
    }

    fn contents(&self) -> Result<Vec<String>> {
        self.unrecorded()
    }
}
