//! Finding the pool that some drives hold, or starting one on them.

use warren_host::command::is_installed;

use super::members::{is_path, serial_of, serials_of};
use super::store::{self, OnDrives};
use super::{Drives, sysfs};
use crate::mount::may_mount;
use crate::record::{Member, Members};
use crate::store::RecordStore;
use crate::{Error, Kind, Pool, Record, Result, Spec, lock_hardware};

pub fn open(spec: &Spec) -> Result<Pool> {
    if spec.names.is_empty() {
        return Err(Error::Unservable("the pool needs its drives: nvme:DEVICE,...".into()));
    }
    check_tools(spec)?;
    let earlier = find(spec)?;
    let known = earlier.as_ref().and_then(|record| record.members.clone()).unwrap_or_default();
    let serials = choose(spec, &known)?;
    let locks = serials.iter().map(|serial| lock_hardware(Kind::Nvme, serial));
    let locks = locks.collect::<Result<Vec<_>, _>>()?;

    let member = |serial: &String| match known.drives.iter().find(|d| d.serial == *serial) {
        Some(drive) => Ok(drive.clone()),
        None => Member::new(serial),
    };
    let drives = serials.iter().map(member).collect::<Result<Vec<_>, _>>()?;
    // A drive that has gone for good is simply forgotten, along with what it held.
    let is_leaving = |drive: &&Member| !drives.contains(drive) && drive.controller().is_ok();
    let leaving: Vec<_> = known.drives.iter().filter(is_leaving).collect();
    let held = earlier.iter().flat_map(|record| record.reservations.values());
    if let Some(namespace) = (held.flat_map(|reservation| &reservation.namespaces))
        .find(|namespace| leaving.iter().any(|drive| drive.serial == namespace.serial))
    {
        let serial = &namespace.serial;
        return Err(Error::Unservable(format!(
            "the drive {serial} holds some of this pool's allocations; name it too"
        )));
    }
    if earlier.is_none() {
        drives.iter().try_for_each(store::check_unused)?;
    }
    drives.iter().filter(|drive| drive.controller().is_ok()).try_for_each(store::prepare)?;

    // Read again, now that no other agent can be writing it.
    let store = RecordStore::new(Kind::Nvme, spec.place(), OnDrives::new(drives.clone()));
    let mut record = store.load()?.unwrap_or_else(|| Record::new(Kind::Nvme, 0));
    let fresh = || Members { pool: format!("{:016x}", fastrand::u64(..)), drives: Vec::new() };
    record.members.get_or_insert_with(fresh).drives = drives.clone();
    store.take(record)?;
    leaving.into_iter().try_for_each(store::remove)?;

    let backend = Drives::new(spec, drives, store.clone());
    backend.measure(&backend.changing.lock())?;
    Ok(Pool { _locks: locks, ..Pool::of(spec, store, backend)? })
}

pub fn visit(spec: &Spec) -> Result<Pool> {
    check_tools(spec)?;
    let is_online =
        |name: &String| serial_of(name).is_ok_and(|serial| sysfs::controller_of(&serial).is_some());
    if !spec.names.is_empty() && !spec.names.iter().any(is_online) {
        return Err(Error::OutOfSight(spec.place()));
    }
    let drives = find(spec)?.and_then(|record| record.members).unwrap_or_default().drives;
    let store = RecordStore::new(Kind::Nvme, spec.place(), OnDrives::new(drives.clone()));
    Pool::of(spec, store.clone(), Drives::new(spec, drives, store))
}

fn check_tools(spec: &Spec) -> Result<()> {
    let obstacle = if !may_mount() {
        "it needs root"
    } else if !spec.names.is_empty() && !is_installed("nvme") {
        "nvme is not installed (it is in the package nvme-cli)"
    } else {
        return Ok(());
    };
    Err(Error::Unservable(format!("the nvme pool cannot be used: {obstacle}")))
}

/// The latest record on the drives that are named.
fn find(spec: &Spec) -> Result<Option<Record>> {
    let (mut copies, mut failure) = (Vec::new(), None);
    for serial in spec.names.iter().filter_map(|name| serial_of(name).ok()) {
        match store::read(&serial) {
            Ok(Some(copy)) => {
                let record = Record::decode(&copy.content, Kind::Nvme, &spec.place())?;
                copies.push((copy.sequence, serial, record));
            }
            Ok(None) => {}
            Err(error) => failure = Some(error),
        }
    }
    copies.sort_by_key(|(sequence, ..)| *sequence);
    let Some((_, serial, latest)) = copies.pop() else { return failure.map_or(Ok(None), Err) };
    let pool = |record: &Record| record.members.as_ref().map(|members| members.pool.clone());
    match copies.iter().find(|(.., record)| pool(record) != pool(&latest)) {
        Some((_, other, _)) => Err(Error::Unservable(format!(
            "the drives {other} and {serial} belong to different pools; name the drives of one, by serial number"
        ))),
        None => Ok(Some(latest)),
    }
}

/// The serial numbers of the drives that the pool is to have. A path may lead to another drive
/// after each reboot, so it never changes a pool that exists, nor starts one beside it.
fn choose(spec: &Spec, known: &Members) -> Result<Vec<String>> {
    let named = serials_of(&spec.names);
    if !spec.names.iter().any(|name| is_path(name)) {
        return named;
    }
    let members: Vec<_> = known.drives.iter().map(|drive| drive.serial.clone()).collect();
    if members.is_empty() {
        let named = named?;
        for other in sysfs::controllers().iter().filter(|c| !named.contains(&c.serial)) {
            if store::find_patiently(&other.serial)?.is_some() {
                return Err(Error::Unservable(format!(
                    "the drive {} holds a pool and those named do not, so they may have been renumbered; name them by serial number",
                    other.serial
                )));
            }
        }
        return Ok(named);
    }
    if named.ok().as_ref() != Some(&members) {
        let members = members.join(",");
        tracing::warn!(
            "keeping to the pool's drives, {members}; to change them, give serial numbers"
        );
    }
    Ok(members)
}
