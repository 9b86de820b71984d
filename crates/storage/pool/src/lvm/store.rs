//! The record of an `lvm` pool, in a small logical volume of the group.

use warren_host::files::During;

use super::{TAG, lvm};
use crate::lvm_report::{Group, has_group};
use crate::slots::{self, DEVICE_BYTES, Revision};
use crate::store::Persistence;
use crate::{Error, Logical, Result};

pub const NAME: &str = "warren-record";
/// Until the volume has this tag it holds whatever its extents held before.
const FORMATTED: &str = "warren-formatted";

pub struct InVolume(Logical);

impl InVolume {
    pub fn of(group: &str) -> Self {
        Self(Logical::named(group, NAME))
    }

    /// Makes the volume, if `group` lacks it.
    pub fn prepare(&self, group: &Group) -> Result<()> {
        let path = self.0.path();
        match group.volume(NAME) {
            Some(volume) if volume.has_tag(FORMATTED) => return self.activate(),
            Some(volume) if volume.has_tag(TAG) => {}
            Some(_) => {
                return Err(Error::Unservable(format!("warren did not make {path}; rename it")));
            }
            None => super::create(&self.0, &[format!("--size={DEVICE_BYTES}b")])?,
        }
        self.activate()?;
        slots::format(&self.0.device())?;
        lvm(&["lvchange", "--addtag", FORMATTED, &path])
    }

    fn activate(&self) -> Result<()> {
        self.0.activate(&self.0.variables()).map(drop)
    }

    fn exists(&self) -> Result<bool> {
        let group = &self.0.group;
        Ok(has_group(group)?
            && Group::read(group)?.volume(NAME).is_some_and(|volume| volume.has_tag(FORMATTED)))
    }

    fn read(&self) -> Result<Revision> {
        self.activate()?;
        Ok(slots::read(&self.0.device()).during("read", &self.0.device())?)
    }
}

impl Persistence for InVolume {
    fn load(&self) -> Result<Option<Vec<u8>>> {
        if !self.0.is_active() && !self.exists()? {
            return Ok(None);
        }
        Ok(Some(self.read()?)
            .filter(|revision| revision.sequence > 0)
            .map(|revision| revision.content))
    }

    fn save(&self, content: Vec<u8>) -> Result<()> {
        let revision = Revision { sequence: self.read()?.sequence + 1, content };
        Ok(slots::write(&self.0.device(), &revision).during("write", &self.0.device())?)
    }

    fn erase(&self) -> Result<()> {
        lvm(&["lvremove", "--yes", &self.0.path()])
    }
}
