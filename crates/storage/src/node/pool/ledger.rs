//! Reading and changing a pool's record, wherever the pool keeps it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use warren_kit::files::{During, if_present};
use warren_kit::{durable, versioned};

use super::record::VERSION;
use super::{Kind, Record};
use crate::node::Error;

/// Where the record's bytes are kept.
pub trait Store: Send + Sync {
    fn load(&self) -> Result<Option<Vec<u8>>, Error>;

    /// Returns once they would survive a loss of power. Until then the old ones would.
    fn save(&self, content: Vec<u8>) -> Result<(), Error>;

    fn erase(&self) -> Result<(), Error>;
}

pub struct Ledger {
    kind: Kind,
    /// For messages.
    place: PathBuf,
    store: Box<dyn Store>,
    /// Only in the process that owns the pool. Others read the store each time.
    owned: OnceLock<Mutex<Record>>,
}

impl Ledger {
    pub fn new(kind: Kind, place: PathBuf, store: impl Store + 'static) -> Arc<Self> {
        Arc::new(Self { kind, place, store: Box::new(store), owned: OnceLock::new() })
    }

    /// What the store holds.
    pub fn load(&self) -> Result<Option<Record>, Error> {
        self.store.load()?.map(|bytes| Record::decode(&bytes, self.kind, &self.place)).transpose()
    }

    /// Saves `record` and keeps it from now on. The caller holds the pool's lock.
    pub fn take(&self, record: Record) -> Result<(), Error> {
        self.store.save(record.encode()?)?;
        self.owned.set(record.into()).map_err(|_| Error::PoolInUse(self.place.clone()))
    }

    pub fn read<T>(&self, read: impl FnOnce(&Record) -> T) -> Result<T, Error> {
        Ok(match self.owned.get() {
            Some(record) => read(&record.lock()),
            None => read(&self.load()?.unwrap_or_else(|| Record::new(self.kind, 0))),
        })
    }

    /// The change counts only once it is in the store.
    pub fn write<T>(
        &self,
        change: impl FnOnce(&mut Record) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut record =
            self.owned.get().ok_or_else(|| Error::PoolInUse(self.place.clone()))?.lock();
        let mut changed = record.clone();
        let outcome = change(&mut changed)?;
        if changed != *record {
            if self.kind != Kind::Null {
                self.store.save(changed.encode()?)?;
            }
            *record = changed;
        }
        Ok(outcome)
    }

    /// The same for a change that cannot be refused.
    pub fn amend(&self, change: impl FnOnce(&mut Record)) -> Result<(), Error> {
        self.write(|record| {
            change(record);
            Ok(())
        })
    }

    pub fn erase(&self) -> Result<(), Error> {
        self.store.erase()
    }
}

impl Record {
    pub fn encode(&self) -> Result<Vec<u8>, Error> {
        versioned::encode(VERSION, self).map_err(|error| Error::Unservable(error.to_string()))
    }

    pub(super) fn decode(bytes: &[u8], kind: Kind, place: &Path) -> Result<Self, Error> {
        let unusable = |reason| Error::Record { path: place.into(), reason };
        match versioned::decode::<Self>(bytes, VERSION).map_err(|e| unusable(e.to_string()))? {
            record if record.kind == kind => Ok(record),
            record => Err(unusable(format!("it is a {} pool, and not a {kind} pool", record.kind))),
        }
    }
}

pub struct InFile(pub PathBuf);

impl Store for InFile {
    fn load(&self) -> Result<Option<Vec<u8>>, Error> {
        Ok(if_present(fs::read(&self.0)).during("read", &self.0)?)
    }

    fn save(&self, content: Vec<u8>) -> Result<(), Error> {
        Ok(durable::write(&self.0, &content).during("write", &self.0)?)
    }

    fn erase(&self) -> Result<(), Error> {
        Ok(if_present(fs::remove_file(&self.0)).map(drop).during("remove", &self.0)?)
    }
}

pub struct Nowhere;

impl Store for Nowhere {
    fn load(&self) -> Result<Option<Vec<u8>>, Error> {
        Ok(None)
    }

    fn save(&self, _: Vec<u8>) -> Result<(), Error> {
        Ok(())
    }

    fn erase(&self) -> Result<(), Error> {
        Ok(())
    }
}
