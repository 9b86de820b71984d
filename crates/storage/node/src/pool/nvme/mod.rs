//! The `nvme` pool: a namespace on each drive for each reservation, which other hosts can be
//! attached to. On the namespaces lies a volume group, or else a ZFS pool.

mod attached;
mod cli;
mod groups;
mod hosts;
mod members;
mod namespaces;
mod opening;
mod plan;
mod store;
mod sysfs;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use warren_api::nnf::{DriveStatus, Health, ResourceStatus};

pub use self::attached::Attached;
pub use self::cli::Smart;
use self::groups::Stack;
use self::members::Member;
pub use self::members::{Members, serials_of};
pub use self::namespaces::Namespace;
pub use self::opening::{open, visit};
use super::backend::Backend;
use super::ledger::Ledger;
use super::{Connection, Logical, Record, Spec, Survey, Turn, Volume, Wish, device, survey};
use crate::Error;
use crate::command::is_installed;
use crate::mount::Medium;

struct Drives {
    members: Vec<Member>,
    limit: Option<u64>,
    ledger: Arc<Ledger>,
    /// Held while a namespace is made or deleted.
    changing: Mutex<()>,
}

/// The NVMe drive with this serial number, if this machine has it.
pub fn describe(serial: &str) -> Option<DriveStatus> {
    let controller = sysfs::controller_of(serial)?;
    Some(match is_installed("nvme").then(|| controller.smart()).transpose() {
        Ok(smart) => survey::describe(&controller.folder, smart),
        Err(error) => {
            tracing::warn!("the drive {serial} does not tell its health: {error}");
            survey::describe(&controller.folder, None).with_health(Health::WARNING)
        }
    })
}

impl Drives {
    fn new(spec: &Spec, members: Vec<Member>, ledger: Arc<Ledger>) -> Self {
        Self { members, limit: spec.size, ledger, changing: Mutex::new(()) }
    }

    fn member(&self, serial: &str) -> Result<&Member, Error> {
        self.members.iter().find(|drive| drive.serial == serial).ok_or_else(|| {
            Error::Unservable(format!("the drive {serial} has left the pool, with its data"))
        })
    }

    fn stack<'a>(&self, logical: &'a Logical, volume: &Volume) -> Result<Stack<'a>, Error> {
        Stack::new(logical, volume.bytes, self.paths(&volume.reservation)?)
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
    fn reserve(&self, _: &Ledger, wishes: &[Wish]) -> Result<(), Error> {
        self.provide(wishes)
    }

    fn connect(&self, reservation: &str, computes: &[usize]) -> Result<Connection, Error> {
        self.connect_hosts(reservation, computes)
    }

    fn release(&self, reservation: &str) -> Result<(), Error> {
        self.withdraw(&self.changing.lock(), reservation)
    }

    fn survey(&self) -> Result<Survey, Error> {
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
        Ok(Survey { drives: drives.collect(), links: Some(self.links()), has_failed: false })
    }

    fn has_shared_drives(&self) -> bool {
        self.members.iter().any(|drive| drive.first_controller.is_some())
    }

    fn logical(&self, _: &str, described: Option<Logical>) -> Option<Logical> {
        described.map(|logical| Logical { lines: groups::lines_for(&logical.lines), ..logical })
    }

    fn enter(&self, record: &mut Record, id: &str) -> Result<(), Error> {
        groups::name_group(record, id).map(drop)
    }

    fn create(&self, _: &str, volume: &Volume) -> Result<(), Error> {
        let reservation = &volume.reservation;
        let devices = match &volume.logical {
            Some(logical) => {
                let (_turn, stack) = (Turn::at(reservation), self.stack(logical, volume)?);
                stack.build()?;
                logical.activate(&stack.variables)?;
                vec![logical.device()]
            }
            None => self.paths(reservation)?,
        };
        let is_soiled =
            |record: &Record| record.reservations.get(reservation).is_none_or(|r| r.is_soiled);
        if self.ledger.read(is_soiled)? {
            devices.iter().try_for_each(|device| device::zero(device))?;
        }
        Ok(())
    }

    fn medium(&self, _: &str, volume: &Volume) -> Result<Medium, Error> {
        Ok(volume.logical.as_ref().map_or(Medium::Nothing, Logical::medium))
    }

    fn attach(&self, _: &str, volume: &Volume) -> Result<Medium, Error> {
        let Some(logical) = &volume.logical else { return Ok(Medium::Nothing) };
        logical.activate(&self.stack(logical, volume)?.variables)
    }

    fn devices(&self, id: &str, volume: &Volume) -> Result<Vec<PathBuf>, Error> {
        if let Medium::Device(device) = self.attach(id, volume)? {
            return Ok(vec![device]);
        }
        // ZFS partitions a whole device that it is given, and then looks for the partition.
        let each = self.paths(&volume.reservation)?.into_iter().map(|whole| {
            Some(PathBuf::from(format!("{}p1", whole.display())))
                .filter(|p| p.exists())
                .unwrap_or(whole)
        });
        Ok(each.collect())
    }

    fn rest(&self, id: &str, volume: &Volume) -> Result<(), Error> {
        let is_idle =
            volume.dataset.is_none() && self.medium(id, volume)?.mount_points()?.is_empty();
        if is_idle { self.detach(id, volume) } else { Ok(()) }
    }

    fn detach(&self, _: &str, volume: &Volume) -> Result<(), Error> {
        let Some(logical) = volume.logical.as_ref().filter(|l| l.is_active()) else {
            return Ok(());
        };
        let devices = self.paths(&volume.reservation).unwrap_or_default();
        logical.deactivate(&Stack::new(logical, volume.bytes, devices)?.variables)
    }

    /// The namespaces go next, and all that LVM has on them, so a line that fails stops nothing.
    fn remove(&self, id: &str, volume: &Volume) -> Result<(), Error> {
        self.ledger.amend(|record| {
            record
                .reservations
                .entry(volume.reservation.clone())
                .and_modify(|r| r.is_soiled = true);
        })?;
        let Some(logical) = &volume.logical else { return Ok(()) };
        let _turn = Turn::at(&volume.reservation);
        if let Err(error) = self.stack(logical, volume).and_then(|stack| stack.dismantle()) {
            tracing::warn!("removing {id} although its LVM lines did not run through: {error}");
        }
        Ok(())
    }

    fn location(&self, _: &str, volume: &Volume) -> String {
        let dataset = || volume.dataset.as_ref().map(|dataset| dataset.path());
        volume.logical.as_ref().map(Logical::path).or_else(dataset).unwrap_or_default()
    }

    fn contents(&self) -> Result<Vec<String>, Error> {
        self.strangers()
    }
}
