//! A pool turns "so many bytes" into something to put a file system on. It is the one seam
//! between warren and a node's hardware: each kind of pool is a `Backend`.
//!
//! The record is written before a volume is made and after it is gone, so whatever exists is on
//! record, and nothing that is not on record is ever touched.

mod backend;
mod dataset;
mod dir;
mod file;
mod loop_device;
mod record;
mod spec;
mod volumes;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use warren_kit::durable;

use self::backend::{Backend, Null};
pub(super) use self::dataset::Dataset;
pub use self::file::obstacle_to_file_pool;
pub(super) use self::record::{Record, Reservation, Target, Volume};
pub use self::spec::{Kind, Spec, SpecError};
use super::Error;
use warren_kit::files::{During, check_own, if_present, remove_if_empty};

const RECORD: &str = "pool.json";
const VOLUMES: &str = "volumes";
const WORK: &str = "work";
const NULL_POOL_SIZE: u64 = 1 << 50;

pub struct Pool {
    kind: Kind,
    folder: PathBuf,
    backend: Box<dyn Backend>,
    /// Only in the process that owns the pool. Others read the file each time.
    record: Option<Mutex<Record>>,
    _lock: Option<File>,
}

/// The size of a new pool in `folder`: most of the space that is free there.
pub fn default_size(folder: &Path) -> Result<u64, Error> {
    let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder);
    let usage = rustix::fs::statvfs(existing).during("measure", existing)?;
    Ok(usage.f_bavail * usage.f_frsize / 5 * 4)
}

/// Names one of the allocations or file systems of an object.
pub(super) fn id(uid: &str, index: usize) -> String {
    format!("{uid}-{index}")
}

/// The reverse of [`id`].
pub(super) fn split_id(id: &str) -> (&str, usize) {
    id.rsplit_once('-').and_then(|(uid, index)| Some((uid, index.parse().ok()?))).unwrap_or((id, 0))
}

impl Pool {
    /// Takes the pool for this process alone, and makes it if it is new.
    pub fn open(spec: &Spec) -> Result<Self, Error> {
        let mut pool = Self::visit(spec)?;
        if spec.kind == Kind::Null {
            pool.record = Some(Record::new(Kind::Null, spec.size.unwrap_or(NULL_POOL_SIZE)).into());
            return Ok(pool);
        }
        let folder = &pool.folder;
        for private in [folder.clone(), folder.join(VOLUMES), folder.join(WORK)] {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&private)
                .during("create", &private)?;
            check_own(&private)?;
        }
        let lock = File::open(folder.join(VOLUMES)).during("open", folder)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(Error::PoolInUse(folder.clone())),
            other => other.during("lock", folder)?,
        }
        let mut record = match pool.load()? {
            Some(record) => record,
            None => Record::new(spec.kind, default_size(folder)?),
        };
        record.size = spec.size.unwrap_or(record.size);
        pool.save(&record)?;
        (pool.record, pool._lock) = (Some(record.into()), Some(lock));
        Ok(pool)
    }

    /// Another agent's pool on this machine, to mount its volumes and nothing more.
    pub fn visit(spec: &Spec) -> Result<Self, Error> {
        let folder = match (&spec.folder, spec.kind) {
            (_, Kind::Null) => PathBuf::new(),
            (Some(folder), _) => std::path::absolute(folder).during("find", folder)?,
            (None, kind) => {
                return Err(Error::Unservable(format!("the pool needs a folder: {kind}:DIR")));
            }
        };
        let backend: Box<dyn Backend> = match spec.kind {
            Kind::File => Box::new(file::Files(folder.join(VOLUMES))),
            Kind::Dir => Box::new(dir::Folders(folder.join(VOLUMES))),
            Kind::Null => Box::new(Null),
        };
        Ok(Self { kind: spec.kind, folder, backend, record: None, _lock: None })
    }

    /// Gives the pool to a local cluster, unless another has data in it. Two clusters may be
    /// pointed at one folder, and neither should unmount or purge the other's jobs.
    pub fn claim(&self, owner: &str) -> Result<(), Error> {
        self.write(|record| {
            if !record.is_open_to(owner) {
                return Err(Error::PoolTaken(self.folder.clone()));
            }
            record.owner = Some(owner.into());
            Ok(())
        })
    }

    pub fn belongs_to(&self, owner: &str) -> Result<bool, Error> {
        self.read(|record| record.owner.as_deref() == Some(owner))
    }

    /// Removes every volume and then the record. The folder itself may be somebody's, and stays.
    pub fn destroy(self) -> Result<(), Error> {
        if self.kind == Kind::Null {
            return Ok(());
        }
        self.shut_down()?;
        for id in self.read(|record| record.volumes.clone())?.keys() {
            remove_if_empty(&self.work_path(id));
            self.remove(id)?;
        }
        let record = self.folder.join(RECORD);
        if_present(fs::remove_file(&record)).during("remove", &record)?;
        [VOLUMES, WORK].iter().for_each(|name| remove_if_empty(&self.folder.join(name)));
        Ok(())
    }

    pub(super) fn has_devices(&self) -> bool {
        self.kind == Kind::File
    }

    /// Whether other machines can be given its devices.
    pub(super) fn has_shared_drives(&self) -> bool {
        false
    }

    /// Whether nothing is really stored, so that nothing can be lost, mounted or copied.
    pub(super) fn is_null(&self) -> bool {
        self.kind == Kind::Null
    }

    /// The pool's size, and how much of it is used.
    pub(super) fn usage(&self) -> Result<(u64, u64), Error> {
        self.read(|record| (record.size, record.used()))
    }

    pub(super) fn reservation(&self, id: &str) -> Result<Option<Reservation>, Error> {
        self.read(|record| record.reservations.get(id).cloned())
    }

    pub(super) fn reserve(&self, wanted: Vec<(String, Reservation)>) -> Result<(), Error> {
        self.write(|record| record.reserve(wanted))
    }

    pub(super) fn release(&self, ids: &[String]) -> Result<(), Error> {
        self.write(|record| ids.iter().try_for_each(|id| record.release(id)))
    }

    /// The record as it is now.
    pub(super) fn snapshot(&self) -> Result<Record, Error> {
        self.read(Record::clone)
    }

    fn read<T>(&self, read: impl FnOnce(&Record) -> T) -> Result<T, Error> {
        Ok(match &self.record {
            Some(record) => read(&record.lock()),
            None => read(&self.load()?.unwrap_or_else(|| Record::new(self.kind, 0))),
        })
    }

    /// The change counts only once it is on disk.
    fn write(&self, change: impl FnOnce(&mut Record) -> Result<(), Error>) -> Result<(), Error> {
        let mut record =
            self.record.as_ref().ok_or_else(|| Error::PoolInUse(self.folder.clone()))?.lock();
        let mut changed = record.clone();
        change(&mut changed)?;
        if changed != *record {
            self.save(&changed)?;
            *record = changed;
        }
        Ok(())
    }

    fn load(&self) -> Result<Option<Record>, Error> {
        if self.is_null() {
            return Ok(None);
        }
        let path = self.folder.join(RECORD);
        let unusable = |reason| Error::Record { path: path.clone(), reason };
        match durable::load::<Record>(&path, record::VERSION)
            .map_err(|e| unusable(e.to_string()))?
        {
            Some(record) if record.kind != self.kind => {
                Err(unusable(format!("it is a {} pool, and not a {} pool", record.kind, self.kind)))
            }
            record => Ok(record),
        }
    }

    fn save(&self, record: &Record) -> Result<(), Error> {
        if self.is_null() {
            return Ok(());
        }
        let path = self.folder.join(RECORD);
        Ok(durable::save(&path, record::VERSION, record).during("write", &path)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the first release writes it. Every later one has to read it.
    const VERSION_1: &str = r#"{
        "version": 1, "kind": "dir", "size": 1000, "owner": "0badcafe",
        "reservations": { "b-0": { "object": "node/block", "bytes": 300 } },
        "volumes": { "v-0": { "object": "node/fs", "reservation": "b-0", "bytes": 300, "ready": true } }
    }"#;

    fn with_record(record: &str) -> (tempfile::TempDir, Spec) {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(RECORD), record).unwrap();
        let spec = Spec { kind: Kind::Dir, folder: Some(folder.path().into()), size: None };
        (folder, spec)
    }

    #[test]
    fn a_released_record_opens_whole_and_for_one_agent_only() {
        let (_folder, spec) = with_record(VERSION_1);
        let pool = Pool::open(&spec).unwrap();
        assert_eq!(pool.usage().unwrap(), (1000, 300));
        let volume = Pool::visit(&spec).unwrap().volume("v-0").unwrap().unwrap();
        assert_eq!((volume.is_ready, volume.content.as_str()), (true, "xfs"));
        assert!(matches!(Pool::open(&spec), Err(Error::PoolInUse(_))));
        assert!(matches!(pool.claim("another"), Err(Error::PoolTaken(_))));
        pool.claim("0badcafe").unwrap();
    }

    #[test]
    fn a_record_that_cannot_be_trusted_is_left_as_it_is() {
        let cases = [
            (VERSION_1.replace("\"version\": 1", "\"version\": 99"), "use a newer warren"),
            (VERSION_1.replace("\"dir\"", "\"file\""), "it is a file pool"),
            (VERSION_1[..40].to_owned(), "EOF"),
        ];
        for (record, expected) in cases {
            let (folder, spec) = with_record(&record);
            let refusal = Pool::open(&spec).err().unwrap().to_string();
            assert!(refusal.contains(expected), "{refusal}");
            assert_eq!(fs::read_to_string(folder.path().join(RECORD)).unwrap(), record);
        }
    }

    #[test]
    fn destroying_a_pool_spares_what_it_has_no_record_of() {
        let (folder, spec) = with_record(VERSION_1);
        let volumes = folder.path().join(VOLUMES);
        for name in ["v-0", "stranger"] {
            fs::create_dir_all(volumes.join(name).join("data")).unwrap();
        }
        Pool::open(&spec).unwrap().destroy().unwrap();
        assert!(!volumes.join("v-0").exists() && volumes.join("stranger/data").exists());
    }
}
