//! The namespaces of a reservation: making and deleting them.
//!
//! A drive chooses each new namespace's number, and soon uses a deleted one's again. So one
//! namespace is made or deleted at a time, and whatever a crash cut short is settled first.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use parking_lot::MutexGuard;

use super::sysfs::Controller;
use super::{Drives, plan};
use crate::record::{Namespace, Stage};
use crate::{Error, Reservation, Result, SpaceRequest};

/// Shows that the caller is the one who may make and delete namespaces.
pub type Changing<'a> = MutexGuard<'a, ()>;

impl Namespace {
    pub fn exists(&self) -> bool {
        self.id != 0
    }

    /// Whether the drive's namespace of this number is still the one on record.
    pub(super) fn is_intact(&self, controller: &Controller) -> Result<bool> {
        let found = controller.identify_namespace(self.id)?;
        Ok(found.bytes() == self.bytes && found.guid() == self.guid)
    }

    pub(super) fn lost(&self) -> Error {
        Error::NamespaceLost { serial: self.serial.clone(), id: self.id }
    }
}

impl Drives {
    /// Returns what each drive that answers has free, and puts the pool's size on record.
    pub(super) fn measure(&self, changing: &Changing) -> Result<BTreeMap<String, u64>> {
        let mut free = BTreeMap::new();
        for drive in &self.members {
            let Ok(controller) = drive.controller() else { continue };
            match self.finish_pending(changing, &controller).and_then(|()| controller.identify()) {
                Ok(identity) => drop(free.insert(drive.serial.clone(), identity.free_bytes)),
                Err(error) => tracing::warn!("passing over the drive {}: {error}", drive.serial),
            }
        }
        let all = self.all_namespaces()?;
        let held = all.iter().filter(|(_, namespace)| namespace.exists()).map(|(_, n)| n.bytes);
        let size = free.values().copied().chain(held).sum::<u64>();
        self.store.amend(|record| record.size = size.min(self.limit.unwrap_or(size)))?;
        for (_, planned) in all.iter().filter(|(_, namespace)| !namespace.exists()) {
            let free = free.entry(planned.serial.clone()).or_default();
            *free = free.saturating_sub(planned.bytes);
        }
        Ok(free)
    }

    pub(super) fn create_namespaces(&self, requests: &[SpaceRequest]) -> Result<()> {
        let changing = self.changing.lock();
        let mut free = self.measure(&changing)?;
        let is_new = self.store.write(|record| {
            let new: Vec<_> = requests
                .iter()
                .filter(|request| !record.reservations.contains_key(&request.id))
                .collect();
            // The record's refusal says more clearly that a pool is simply too full.
            record.clone().reserve(new.iter().copied().map(Reservation::plain))?;
            let placed = new.iter().map(|request| place(request, &mut free));
            record.reserve(placed.collect::<Result<Vec<_>, _>>()?)?;
            Ok(new.len() == requests.len())
        })?;
        let outcome = requests.iter().try_for_each(|request| {
            let mut planned = self.namespaces(&request.id)?.into_iter().filter(|n| !n.exists());
            planned.try_for_each(|namespace| self.make(&changing, &request.id, &namespace))
        });
        // A job that cannot have all of its space must not keep others from the part that it got.
        if is_new && matches!(outcome, Err(Error::DrivesFull(_))) {
            for request in requests {
                self.delete_namespaces(&changing, &request.id)?;
                self.store.write(|record| record.release(&request.id))?;
            }
        }
        outcome
    }

    /// Deletes the namespaces, and leaves them on record as planned.
    pub(super) fn delete_namespaces(&self, changing: &Changing, id: &str) -> Result<()> {
        // One drive that is offline is no reason to leave a host attached to the others.
        let each = self.namespaces(id)?.into_iter().map(|Namespace { serial, .. }| {
            if let Some(drive) = self.members.iter().find(|drive| drive.serial == serial) {
                let controller = drive.controller()?;
                self.finish_pending(changing, &controller)?;
                self.update_namespace(id, &serial, |own| Namespace {
                    stage: Stage::Deleting,
                    ..own
                })?;
                self.finish_pending(changing, &controller)?;
            }
            Ok(())
        });
        each.collect::<Vec<_>>().into_iter().collect()
    }

    /// The namespaces that are on the drives and not on record.
    pub(super) fn unrecorded(&self) -> Result<Vec<String>> {
        let (changing, mut found) = (self.changing.lock(), Vec::new());
        for controller in self.members.iter().filter_map(|drive| drive.controller().ok()) {
            self.finish_pending(&changing, &controller)?;
            let (serial, mut ids) = (&controller.serial, controller.namespaces()?);
            let own = self.all_namespaces()?.into_iter().filter(|(_, n)| n.serial == *serial);
            for id in own.map(|(_, n)| n.id).chain(super::store::find(serial)?.map(|(id, _)| id)) {
                ids.remove(&id);
            }
            found.extend(ids.iter().map(|id| format!("namespace {id} of the drive {serial}")));
        }
        Ok(found)
    }

    pub(super) fn namespaces(&self, id: &str) -> Result<Vec<Namespace>> {
        let of = |reservation: &Reservation| reservation.namespaces.clone();
        self.store.read(|record| record.reservations.get(id).map(of).unwrap_or_default())
    }

    /// Each with the id of its reservation.
    pub(super) fn all_namespaces(&self) -> Result<Vec<(String, Namespace)>> {
        self.store.read(|record| {
            let each = record.reservations.iter().flat_map(|(id, reservation)| {
                reservation.namespaces.iter().map(|namespace| (id.clone(), namespace.clone()))
            });
            each.collect()
        })
    }

    fn make(&self, changing: &Changing, id: &str, planned: &Namespace) -> Result<()> {
        let drive = self.member(&planned.serial)?;
        let controller = drive.controller()?;
        let is_made = || {
            self.finish_pending(changing, &controller)?;
            self.namespaces(id)
                .map(|all| all.iter().any(|n| n.serial == drive.serial && n.exists()))
        };
        if is_made()? {
            return Ok(());
        }
        let stage = Stage::Creating(controller.namespaces()?);
        self.update_namespace(id, &drive.serial, |own| Namespace { stage, ..own })?;
        let outcome = controller.create(planned.bytes, drive.first_controller.is_some());
        if matches!(outcome, Err(Error::DrivesFull(_))) {
            // The drive has refused, so whatever has appeared is somebody else's.
            self.update_namespace(id, &drive.serial, |own| Namespace {
                stage: Stage::Planned,
                ..own
            })?;
        } else if is_made()? {
            return Ok(());
        }
        outcome.and(Err(Error::NamespaceUnlisted(drive.serial.clone())))
    }

    /// Carries through whatever is on record as under way on one drive.
    fn finish_pending(&self, _: &Changing, controller: &Controller) -> Result<()> {
        let all = self.all_namespaces()?.into_iter();
        for (id, namespace) in all.filter(|(_, namespace)| namespace.serial == controller.serial) {
            let settled = match &namespace.stage {
                Stage::Creating(before) => {
                    match controller.new_namespace(before, namespace.bytes)? {
                        Some((id, found)) => {
                            let (bytes, guid) = (found.bytes(), found.guid());
                            Namespace { bytes, stage: Stage::Made, id, guid, ..namespace }
                        }
                        None => Namespace { stage: Stage::Planned, ..namespace },
                    }
                }
                Stage::Deleting => {
                    if controller.namespaces()?.contains(&namespace.id)
                        && namespace.is_intact(controller)?
                    {
                        controller.detach_and_delete(namespace.id)?;
                    }
                    Namespace { stage: Stage::Planned, id: 0, guid: String::new(), ..namespace }
                }
                _ => continue,
            };
            self.update_namespace(&id, &controller.serial, |_| settled)?;
        }
        Ok(())
    }

    /// Replaces a reservation's namespace on one drive.
    pub(super) fn update_namespace(
        &self,
        id: &str,
        serial: &str,
        change: impl FnOnce(Namespace) -> Namespace,
    ) -> Result<()> {
        self.store.amend_reservation(id, |reservation| {
            let namespaces = &mut reservation.namespaces;
            let Some(at) = namespaces.iter().position(|n| n.serial == serial) else { return };
            namespaces[at] = change(namespaces[at].clone());
            reservation.bytes = namespaces.iter().map(|namespace| namespace.bytes).sum();
        })
    }
}

fn place(
    request: &SpaceRequest,
    free: &mut BTreeMap<String, u64>,
) -> Result<(String, Reservation)> {
    let (id, plain) = Reservation::plain(request);
    let (serials, bytes) = plan::spread(request, free).ok_or_else(|| {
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
