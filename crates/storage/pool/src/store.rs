//! Reading and changing a pool's record, wherever the pool keeps it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use warren_host::files::{During, if_present};
use warren_host::{durable, versioned};

use crate::record::VERSION;
use crate::{Error, Kind, Record, Reservation, Result};

/// Where the record's bytes are kept.
pub trait Persistence: Send + Sync {
    fn load(&self) -> Result<Option<Vec<u8>>>;

    /// Returns once `content` would survive a loss of power. Until then the old one would. After a
    /// failure the store may hold either.
    fn save(&self, content: Vec<u8>) -> Result<()>;

    fn erase(&self) -> Result<()>;
}

/// The pool's record. Each change is saved before it counts.
pub struct RecordStore {
    kind: Kind,
    /// Where the record is, for messages.
    place: PathBuf,
    persistence: Box<dyn Persistence>,
    /// The record in memory, in the process that owns the pool. Others read the store each time.
    owned: OnceLock<Mutex<Owned>>,
}

struct Owned {
    record: Record,
    /// Set from a failed save until the next good one. The store may then hold another record.
    is_in_doubt: bool,
}

impl RecordStore {
    pub fn new(kind: Kind, place: PathBuf, persistence: impl Persistence + 'static) -> Arc<Self> {
        Arc::new(Self { kind, place, persistence: Box::new(persistence), owned: OnceLock::new() })
    }

    /// The record that is saved.
    pub fn load(&self) -> Result<Option<Record>> {
        self.persistence
            .load()?
            .map(|bytes| Record::decode(&bytes, self.kind, &self.place))
            .transpose()
    }

    /// Saves `record` and keeps it from now on. The caller holds the pool's lock.
    pub fn take(&self, record: Record) -> Result<()> {
        if self.kind != Kind::Null {
            self.persistence.save(record.encode()?)?;
        }
        let owned = Owned { record, is_in_doubt: false };
        self.owned.set(owned.into()).map_err(|_| Error::PoolInUse(self.place.clone()))
    }

    pub fn read<T>(&self, read: impl FnOnce(&Record) -> T) -> Result<T> {
        Ok(match self.owned.get() {
            Some(owned) => read(&owned.lock().record),
            None => read(&self.load()?.unwrap_or_else(|| Record::new(self.kind, 0))),
        })
    }

    /// The change counts only once it is in the store. Success means that the store holds what
    /// [`Self::read`] gives, even if `change` changed nothing.
    pub fn write<T>(&self, change: impl FnOnce(&mut Record) -> Result<T>) -> Result<T> {
        let mut owned =
            self.owned.get().ok_or_else(|| Error::PoolInUse(self.place.clone()))?.lock();
        let mut changed = owned.record.clone();
        let outcome = change(&mut changed)?;
        if self.kind != Kind::Null
            && (changed != owned.record || owned.is_in_doubt)
            && let Err(error) = self.persistence.save(changed.encode()?)
        {
            // The save may have been applied all the same, and other processes go by the store.
            owned.is_in_doubt =
                owned.record.encode().and_then(|old| self.persistence.save(old)).is_err();
            return Err(error);
        }
        *owned = Owned { record: changed, is_in_doubt: false };
        Ok(outcome)
    }

    /// [`Self::write`] for a change that cannot be refused.
    pub fn amend(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        self.write(|record| {
            change(record);
            Ok(())
        })
    }

    /// Changes the reservation `id`, if it is on record.
    pub fn amend_reservation(&self, id: &str, change: impl FnOnce(&mut Reservation)) -> Result<()> {
        self.amend(|record| _ = record.reservations.get_mut(id).map(change))
    }

    pub fn erase(&self) -> Result<()> {
        self.persistence.erase()
    }
}

impl Record {
    pub fn encode(&self) -> Result<Vec<u8>> {
        versioned::encode(VERSION, self).map_err(|error| Error::Unservable(error.to_string()))
    }

    pub(crate) fn decode(bytes: &[u8], kind: Kind, place: &Path) -> Result<Self> {
        let unusable = |reason| Error::Record { path: place.into(), reason };
        match versioned::decode::<Self>(bytes, VERSION).map_err(|e| unusable(e.to_string()))? {
            record if record.kind == kind => Ok(record),
            record => Err(unusable(format!("it is a {} pool, and not a {kind} pool", record.kind))),
        }
    }
}

/// A record in a file. The null pool's has no path, and is never saved.
pub struct InFile(pub PathBuf);

impl Persistence for InFile {
    fn load(&self) -> Result<Option<Vec<u8>>> {
        Ok(if_present(fs::read(&self.0)).during("read", &self.0)?)
    }

    fn save(&self, content: Vec<u8>) -> Result<()> {
        Ok(durable::write(&self.0, &content).during("write", &self.0)?)
    }

    fn erase(&self) -> Result<()> {
        Ok(if_present(fs::remove_file(&self.0)).map(drop).during("remove", &self.0)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each save to come is applied before it reports a failure. Later saves succeed.
    #[derive(Clone, Default)]
    struct Faulty {
        failures: Arc<Mutex<Vec<bool>>>,
        content: Arc<Mutex<Option<Vec<u8>>>>,
    }

    impl Persistence for Faulty {
        fn load(&self) -> Result<Option<Vec<u8>>> {
            Ok(self.content.lock().clone())
        }

        fn save(&self, content: Vec<u8>) -> Result<()> {
            let mut failures = self.failures.lock();
            let failure = (!failures.is_empty()).then(|| failures.remove(0));
            if failure != Some(false) {
                *self.content.lock() = Some(content);
            }
            failure.map_or(Ok(()), |_| Err(Error::Device("no answer".into())))
        }

        fn erase(&self) -> Result<()> {
            Ok(())
        }
    }

    /// A record of size 1, whose change to size 2 has met `failures`.
    fn after(failures: &[bool]) -> Arc<RecordStore> {
        let persistence = Faulty::default();
        let store = RecordStore::new(Kind::Dir, PathBuf::new(), persistence.clone());
        store.take(Record::new(Kind::Dir, 1)).unwrap();
        *persistence.failures.lock() = failures.into();
        store.amend(|record| record.size = 2).unwrap_err();
        store
    }

    /// In memory, and in the store.
    fn sizes(store: &RecordStore) -> (u64, u64) {
        (store.read(|record| record.size).unwrap(), store.load().unwrap().unwrap().size)
    }

    #[test]
    fn a_save_that_failed_but_was_applied_is_taken_back() {
        assert_eq!(sizes(&after(&[true])), (1, 1));
    }

    #[test]
    fn no_write_succeeds_until_a_failed_save_is_taken_back() {
        let store = after(&[true, false, false, false]);
        store.amend(|_| {}).unwrap_err();
        assert_eq!(sizes(&store), (1, 2));
        store.amend(|_| {}).unwrap();
        assert_eq!(sizes(&store), (1, 1));
    }
}
