//! Which drives make up a pool, and which of their controllers is whose.

use std::path::Path;

use super::sysfs::{self, Controller};
use crate::record::Member;
use crate::{Error, Result};

impl Member {
    /// Checks that the drive can serve.
    pub fn new(serial: &str) -> Result<Self> {
        let controller = sysfs::controller_of(serial).ok_or_else(|| no_such_drive(serial))?;
        let identity = controller.identify()?;
        if !identity.manages_namespaces() {
            return Err(Error::Unservable(format!(
                "the drive {serial} cannot create namespaces; put it in a volume group, and use the lvm pool"
            )));
        }
        let first_controller = match identity.has_other_controllers() {
            true => controller.siblings()?.first().copied(),
            false => None,
        };
        Ok(Self { serial: serial.into(), own_controller: controller.id, first_controller })
    }

    pub fn controller(&self) -> Result<Controller> {
        let is_own = |c: &Controller| c.serial == self.serial && c.id == self.own_controller;
        let found = sysfs::controllers().into_iter().find(is_own);
        found.ok_or_else(|| Error::DriveOffline(self.serial.clone()))
    }

    /// The controller of the compute with this index. It is counted, and not looked up in the
    /// drive's list, from which that of a host that is down may be missing.
    pub fn controller_for(&self, index: usize) -> Option<u16> {
        (self.first_controller?..=u16::MAX).filter(|id| *id != self.own_controller).nth(index)
    }

    /// The reverse of [`Self::controller_for`].
    pub fn index_of(&self, controller: u16) -> Option<usize> {
        let position = controller.checked_sub(self.first_controller?)?;
        let index = position.checked_sub((controller > self.own_controller).into())?;
        (controller != self.own_controller).then_some(index.into())
    }
}

pub fn is_path(name: &str) -> bool {
    name.starts_with('/')
}

pub fn serial_of(name: &str) -> Result<String> {
    match is_path(name) {
        true => sysfs::serial_at(Path::new(name)).ok_or_else(|| no_such_drive(name)),
        false => Ok(name.into()),
    }
}

/// The drives that `names` mean now, in order and each once.
pub fn serials_of(names: &[String]) -> Result<Vec<String>> {
    let mut serials = names.iter().map(|name| serial_of(name)).collect::<Result<Vec<_>, _>>()?;
    serials.sort();
    serials.dedup();
    Ok(serials)
}

fn no_such_drive(name: &str) -> Error {
    let mut known: Vec<_> = sysfs::controllers().into_iter().map(|c| c.serial).collect();
    known.sort();
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    Error::Unservable(format!("{name} is not an NVMe drive of this machine, which has {known}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compute_has_the_controller_of_its_index_and_never_the_storage_nodes() {
        let cases = [(0, 0, [1, 2, 3]), (66, 65, [65, 67, 68])];
        for (own_controller, first, expected) in cases {
            let drive =
                Member { serial: "s".into(), own_controller, first_controller: Some(first) };
            assert_eq!([0, 1, 2].map(|index| drive.controller_for(index)), expected.map(Some));
            assert_eq!(expected.map(|id| drive.index_of(id)), [0, 1, 2].map(Some));
            assert_eq!(drive.index_of(own_controller), None);
        }
        let single = Member { serial: "s".into(), own_controller: 1, first_controller: None };
        assert_eq!(single.controller_for(0), None);
    }
}
