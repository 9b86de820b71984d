//! The namespaces of a reservation: making and deleting them.
//!
//! A drive chooses each new namespace's number, and soon uses a deleted one's again. So one
//! namespace is made or deleted at a time, and whatever a crash cut short is settled first.

use std::collections::{BTreeMap, BTreeSet};

use bytesize::ByteSize;
use parking_lot::MutexGuard;
use serde::{Deserialize, Serialize};

use super::cli::NamespaceIdentity;
use super::sysfs::{self, Controller};
use super::{Drives, plan};
use crate::Error;
use crate::pool::{Reservation, Wish};

/// How much a drive may add to the size that it is asked for.
const COARSEST_GRANULARITY: u64 = 8 << 30;

/// Shows that the caller is the one who may make and delete namespaces.
pub type Changing<'a> = MutexGuard<'a, ()>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Namespace {
    pub serial: String,
    /// What is asked of the drive, and once it is made, what it took.
    pub bytes: u64,
    pub stage: Stage,
    /// 0 until it is made.
    pub id: u32,
    pub guid: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    #[default]
    Planned,
    /// The drive may have been told. These are the namespaces that it had before.
    Creating(BTreeSet<u32>),
    Made,
    Zeroed,
    Deleting,
}

impl Namespace {
    pub fn exists(&self) -> bool {
        self.id != 0
    }

    /// Whether the drive's namespace of this number is still the one on record.
    pub(super) fn is_intact(&self, controller: &Controller) -> Result<bool, Error> {
        let found = controller.identify_namespace(self.id)?;
        Ok(found.bytes() == self.bytes && found.guid() == self.guid)
    }

    pub(super) fn lost(&self) -> Error {
        let (id, serial) = (self.id, &self.serial);
        Error::Unservable(format!(
            "namespace {id} of the drive {serial} is not the one that warren made; its data is lost"
        ))
    }
}

/// The namespace that a drive has gained since `before`, if there is just one and it is such as
/// `create-ns` would have made.
pub fn newcomer(
    controller: &Controller,
    before: &BTreeSet<u32>,
    bytes: u64,
) -> Result<Option<(u32, NamespaceIdentity)>, Error> {
    let [id] = Vec::from_iter(&controller.namespaces()? - before)[..] else { return Ok(None) };
    let found = controller.identify_namespace(id)?;
    let is_as_asked = (bytes..=bytes.saturating_add(COARSEST_GRANULARITY)).contains(&found.bytes());
    Ok((is_as_asked && controller.holders(id)?.is_empty()).then_some((id, found)))
}

pub fn take_down(controller: &Controller, id: u32) -> Result<(), Error> {
    controller.detach(id, &controller.holders(id)?)?;
    sysfs::await_departure(&controller.serial, id)?;
    controller.delete(id)
}

impl Drives {
    /// Returns what each drive that answers has free, and puts the pool's size on record.
    pub(super) fn measure(&self, changing: &Changing) -> Result<BTreeMap<String, u64>, Error> {
        let mut free = BTreeMap::new();
        for drive in &self.members {
            let Ok(controller) = drive.controller() else { continue };
            match self.settle_drive(changing, &controller).and_then(|()| controller.identify()) {
                Ok(identity) => drop(free.insert(drive.serial.clone(), identity.free_bytes)),
                Err(error) => tracing::warn!("passing over the drive {}: {error}", drive.serial),
            }
        }
        let all = self.all_namespaces()?;
        let held = all.iter().filter(|(_, namespace)| namespace.exists()).map(|(_, n)| n.bytes);
        let size = free.values().copied().chain(held).sum::<u64>();
        self.ledger.amend(|record| record.size = size.min(self.limit.unwrap_or(size)))?;
        for (_, planned) in all.iter().filter(|(_, namespace)| !namespace.exists()) {
            let free = free.entry(planned.serial.clone()).or_default();
            *free = free.saturating_sub(planned.bytes);
        }
        Ok(free)
    }

    pub(super) fn provide(&self, wishes: &[Wish]) -> Result<(), Error> {
        let changing = self.changing.lock();
        let mut free = self.measure(&changing)?;
        let is_new = self.ledger.write(|record| {
            let new: Vec<_> =
                wishes.iter().filter(|wish| !record.reservations.contains_key(&wish.id)).collect();
            // This has the better words for a pool that is simply too full.
            record.clone().reserve(new.iter().copied().map(Reservation::plain))?;
            let placed = new.iter().map(|wish| place(wish, &mut free));
            record.reserve(placed.collect::<Result<Vec<_>, _>>()?)?;
            Ok(new.len() == wishes.len())
        })?;
        let outcome = wishes.iter().try_for_each(|wish| {
            let mut planned = self.namespaces(&wish.id)?.into_iter().filter(|n| !n.exists());
            planned.try_for_each(|namespace| self.make(&changing, &wish.id, &namespace))
        });
        // A job that cannot have all of its space must not keep others from the part that it got.
        if is_new && matches!(outcome, Err(Error::DrivesFull(_))) {
            for wish in wishes {
                self.withdraw(&changing, &wish.id)?;
                self.ledger.write(|record| record.release(&wish.id))?;
            }
        }
        outcome
    }

    /// Deletes the namespaces, and leaves them on record as planned.
    pub(super) fn withdraw(&self, changing: &Changing, id: &str) -> Result<(), Error> {
        // One drive that is offline is no reason to leave a host attached to the others.
        let each = self.namespaces(id)?.into_iter().map(|Namespace { serial, .. }| {
            if let Some(drive) = self.members.iter().find(|drive| drive.serial == serial) {
                let controller = drive.controller()?;
                self.settle_drive(changing, &controller)?;
                self.note(id, &serial, |own| Namespace { stage: Stage::Deleting, ..own })?;
                self.settle_drive(changing, &controller)?;
            }
            Ok(())
        });
        each.collect::<Vec<_>>().into_iter().collect()
    }

    /// The namespaces that are on the drives and not on record.
    pub(super) fn strangers(&self) -> Result<Vec<String>, Error> {
        let (changing, mut found) = (self.changing.lock(), Vec::new());
        for controller in self.members.iter().filter_map(|drive| drive.controller().ok()) {
            self.settle_drive(&changing, &controller)?;
            let (serial, mut ids) = (&controller.serial, controller.namespaces()?);
            let own = self.all_namespaces()?.into_iter().filter(|(_, n)| n.serial == *serial);
            for id in own.map(|(_, n)| n.id).chain(super::store::find(serial)?.map(|(id, _)| id)) {
                ids.remove(&id);
            }
            found.extend(ids.iter().map(|id| format!("namespace {id} of the drive {serial}")));
        }
        Ok(found)
    }

    pub(super) fn namespaces(&self, id: &str) -> Result<Vec<Namespace>, Error> {
        let of = |reservation: &Reservation| reservation.namespaces.clone();
        self.ledger.read(|record| record.reservations.get(id).map(of).unwrap_or_default())
    }

    /// Each with the id of its reservation.
    pub(super) fn all_namespaces(&self) -> Result<Vec<(String, Namespace)>, Error> {
        self.ledger.read(|record| {
            let each = record.reservations.iter().flat_map(|(id, reservation)| {
                reservation.namespaces.iter().map(|namespace| (id.clone(), namespace.clone()))
            });
            each.collect()
        })
    }

    fn make(&self, changing: &Changing, id: &str, planned: &Namespace) -> Result<(), Error> {
        let drive = self.member(&planned.serial)?;
        let controller = drive.controller()?;
        let is_made = || {
            self.settle_drive(changing, &controller)?;
            Ok::<_, Error>(
                self.namespaces(id)?.iter().any(|n| n.serial == drive.serial && n.exists()),
            )
        };
        if is_made()? {
            return Ok(());
        }
        let stage = Stage::Creating(controller.namespaces()?);
        self.note(id, &drive.serial, |own| Namespace { stage, ..own })?;
        let outcome = controller.create(planned.bytes, drive.first_controller.is_some());
        if matches!(outcome, Err(Error::DrivesFull(_))) {
            // The drive has refused, so whatever has appeared is somebody else's.
            self.note(id, &drive.serial, |own| Namespace { stage: Stage::Planned, ..own })?;
        } else if is_made()? {
            return Ok(());
        }
        outcome.and(Err(Error::Device(format!(
            "the drive {} does not list its new namespace",
            drive.serial
        ))))
    }

    /// Carries through whatever is on record as under way on one drive.
    fn settle_drive(&self, _: &Changing, controller: &Controller) -> Result<(), Error> {
        let all = self.all_namespaces()?.into_iter();
        for (id, namespace) in all.filter(|(_, namespace)| namespace.serial == controller.serial) {
            let settled = match &namespace.stage {
                Stage::Creating(before) => match newcomer(controller, before, namespace.bytes)? {
                    Some((id, found)) => Namespace {
                        bytes: found.bytes(),
                        stage: Stage::Made,
                        id,
                        guid: found.guid(),
                        ..namespace
                    },
                    None => Namespace { stage: Stage::Planned, ..namespace },
                },
                Stage::Deleting => {
                    if controller.namespaces()?.contains(&namespace.id)
                        && namespace.is_intact(controller)?
                    {
                        take_down(controller, namespace.id)?;
                    }
                    Namespace { stage: Stage::Planned, id: 0, guid: String::new(), ..namespace }
                }
                _ => continue,
            };
            self.note(&id, &controller.serial, |_| settled)?;
        }
        Ok(())
    }

    /// Replaces a reservation's namespace on one drive.
    pub(super) fn note(
        &self,
        id: &str,
        serial: &str,
        change: impl FnOnce(Namespace) -> Namespace,
    ) -> Result<(), Error> {
        self.ledger.amend(|record| {
            let Some(reservation) = record.reservations.get_mut(id) else { return };
            let namespaces = &mut reservation.namespaces;
            let Some(at) = namespaces.iter().position(|n| n.serial == serial) else { return };
            namespaces[at] = change(namespaces[at].clone());
            reservation.bytes = namespaces.iter().map(|namespace| namespace.bytes).sum();
        })
    }
}

fn place(wish: &Wish, free: &mut BTreeMap<String, u64>) -> Result<(String, Reservation), Error> {
    let (id, plain) = Reservation::plain(wish);
    let (serials, bytes) = plan::spread(wish, free).ok_or_else(|| {
        let asked = ByteSize(plain.bytes);
        Error::DrivesFull(format!("no set of drives has room for even parts of {asked}"))
    })?;
    let each = serials.into_iter().map(|serial| {
        free.entry(serial.clone()).and_modify(|free| *free -= bytes);
        Namespace { serial, bytes, ..Namespace::default() }
    });
    let namespaces: Vec<_> = each.collect();
    Ok((id, Reservation { bytes: bytes * namespaces.len() as u64, namespaces, ..plain }))
}
