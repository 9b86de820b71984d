//! The record of an `nvme` pool, in a small namespace on each of its drives. No compute is ever
//! attached to those.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use warren_host::files::During;

use super::sysfs;
use crate::record::Member;
use crate::slots::{self, DEVICE_BYTES, Revision};
use crate::store::Persistence;
use crate::{Error, Result};

pub struct OnDrives {
    drives: Vec<Member>,
    /// The greatest sequence number that has been read or tried.
    sequence: Mutex<u64>,
    /// The namespace that each drive's copy was last found in.
    namespace_ids: Mutex<BTreeMap<String, u32>>,
}

/// The number and the device of the namespace in which a drive has a record. A namespace that
/// cannot be read is an error, lest an old pool be taken for none.
pub fn find(serial: &str) -> Result<Option<(u32, PathBuf)>> {
    let mut failure = None;
    for (id, device) in sysfs::namespaces(serial) {
        match slots::is_formatted(&device).during("read", &device) {
            Ok(true) => return Ok(Some((id, device))),
            Ok(false) => {}
            Err(error) => failure = Some(error),
        }
    }
    failure.map_or(Ok(None), |error| Err(error.into()))
}

/// [`find`] for just after a boot: the kernel finds a drive's namespaces some time after the drive.
pub fn find_patiently(serial: &str) -> Result<Option<(u32, PathBuf)>> {
    if let (None, Some(controller)) = (find(serial)?, sysfs::controller_of(serial)) {
        for id in controller.attached_namespaces()? {
            sysfs::await_namespace(serial, id)?;
        }
    }
    find(serial)
}

/// A drive's own copy, if one was ever written to it.
pub fn read(serial: &str) -> Result<Option<Revision>> {
    let Some((_, device)) = find_patiently(serial)? else { return Ok(None) };
    Ok(Some(slots::read(&device).during("read", &device)?).filter(|revision| revision.sequence > 0))
}

/// Fails if a drive on which no record was found may have one all the same.
pub fn check_unused(drive: &Member) -> Result<()> {
    let (controller, serial) = (drive.controller()?, &drive.serial);
    let doubt = |id, state| {
        Err(Error::Unservable(format!(
            "no pool is started on the drive {serial}, as its namespace {id} {state}"
        )))
    };
    if let Some(id) = (&controller.namespaces()? - &controller.attached_namespaces()?).first() {
        return doubt(*id, "is not attached here and may hold one; attach it or delete it");
    }
    let is_written =
        |device: &Path| slots::read(device).is_ok_and(|revision| revision.sequence > 0);
    match sysfs::namespaces(serial).into_iter().find(|(_, device)| is_written(device)) {
        Some((id, _)) => doubt(id, "holds the record of one, with its start damaged"),
        None => Ok(()),
    }
}

/// Gives the drive a namespace for the record, if it has none. There is nowhere to note the
/// intent, so a crash here leaves a namespace that is reported as unaccounted.
pub fn prepare(drive: &Member) -> Result<()> {
    let controller = drive.controller()?;
    if find_patiently(&drive.serial)?.is_some() {
        return Ok(());
    }
    let before = controller.namespaces()?;
    controller.create(DEVICE_BYTES, false).map_err(|error| match error {
        Error::DrivesFull(lack) => Error::Unservable(format!(
            "{lack}; the pool uses only space that is in no namespace, and deletes none to get it"
        )),
        other => other,
    })?;
    let made = controller.new_namespace(&before, DEVICE_BYTES)?;
    let (id, _) = made.ok_or_else(|| Error::NamespaceUnlisted(drive.serial.clone()))?;
    controller.attach(id, &[controller.id].into())?;
    slots::format(&sysfs::await_namespace(&drive.serial, id)?)
}

/// Takes a drive's copy away.
pub fn remove(drive: &Member) -> Result<()> {
    let controller = drive.controller()?;
    find(&drive.serial)?.map_or(Ok(()), |(id, _)| controller.detach_and_delete(id))
}

impl OnDrives {
    pub fn new(drives: Vec<Member>) -> Self {
        Self { drives, sequence: Mutex::new(0), namespace_ids: Mutex::default() }
    }

    fn device_of(&self, serial: &str) -> Result<PathBuf> {
        let known =
            self.namespace_ids.lock().get(serial).and_then(|id| sysfs::namespace(serial, *id));
        if let Some(device) = known.filter(|device| slots::is_formatted(device).unwrap_or(false)) {
            return Ok(device);
        }
        let absent = || Error::DriveOffline(serial.into());
        let (id, device) = find(serial)?.ok_or_else(absent)?;
        self.namespace_ids.lock().insert(serial.into(), id);
        Ok(device)
    }

    /// The pool goes on without a few of its drives. Without most, it could be going by a copy
    /// that the others have long replaced.
    fn on_enough<T>(&self, work: impl Fn(&Path) -> Result<T>) -> Result<Vec<T>> {
        let (mut done, mut failure) = (Vec::new(), None);
        for drive in &self.drives {
            match self.device_of(&drive.serial).and_then(|device| work(&device)) {
                Ok(outcome) => done.push(outcome),
                Err(error) => failure = Some(error),
            }
        }
        match failure {
            Some(error) if done.len() * 2 < self.drives.len() => Err(Error::Device(format!(
                "the pool's record is on only {} of its {} drives: {error}",
                done.len(),
                self.drives.len()
            ))),
            _ => Ok(done),
        }
    }
}

/// Whether copies with these sequence numbers must include the last one written to a pool of so
/// many `drives`. A write reaches at least half, so a read needs more than half. A drive that was
/// never written to has only just joined, and counts for neither.
fn includes_latest(sequences: impl Iterator<Item = u64>, drives: usize) -> bool {
    let (fresh, written): (Vec<_>, Vec<_>) = sequences.partition(|sequence| *sequence == 0);
    fresh.len() == drives || written.len() * 2 > drives - fresh.len()
}

impl Persistence for OnDrives {
    fn load(&self) -> Result<Option<Vec<u8>>> {
        let copies = self.on_enough(|device| Ok(slots::read(device).during("read", device)?))?;
        if !includes_latest(copies.iter().map(|revision| revision.sequence), self.drives.len()) {
            return Err(Error::Device(
                "too few of the pool's drives are online to be sure of its latest record; bring them back, or name the pool without those that are gone for good".into(),
            ));
        }
        let latest =
            copies.into_iter().max_by_key(|revision| revision.sequence).unwrap_or_default();
        let mut sequence = self.sequence.lock();
        *sequence = latest.sequence.max(*sequence);
        Ok((latest.sequence > 0).then_some(latest.content))
    }

    fn save(&self, content: Vec<u8>) -> Result<()> {
        let mut sequence = self.sequence.lock();
        *sequence += 1;
        let revision = Revision { sequence: *sequence, content };
        self.on_enough(|device| Ok(slots::write(device, &revision).during("write", device)?))
            .map(drop)
    }

    fn erase(&self) -> Result<()> {
        self.drives.iter().try_for_each(remove)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn half_of_the_drives_cannot_vouch_for_the_record() {
        let cases: [(&[u64], _, _); 7] = [
            (&[], 0, true),
            (&[0, 0], 2, true),
            (&[5], 2, false),
            (&[5, 9], 2, true),
            (&[5, 5], 3, true),
            (&[5, 0, 0], 4, false),
            (&[5, 0], 2, true),
        ];
        for (sequences, drives, expected) in cases {
            let outcome = super::includes_latest(sequences.iter().copied(), drives);
            assert_eq!(outcome, expected, "{sequences:?} of {drives}");
        }
    }
}
