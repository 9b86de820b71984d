//! A pool turns "so many bytes" into a block device or a folder, and keeps a record of what it has
//! handed out. It knows nothing of Kubernetes, and all of its calls block.
//!
//! Start at [`Pool::open`]. Space is first promised as a [`Reservation`], and [`Volume`]s are then
//! made within it. Each kind of pool is a `Backend`: to add one, implement that, and name it in
//! [`Kind`], [`Pool::open`] and [`Pool::visit`].
//!
//! The record is written before a volume is made and after it is gone, so whatever exists is on
//! record, and nothing that is not on record is ever touched. A mounted volume is never removed.

mod backend;
pub mod content;
mod daemon;
mod dataset;
mod device;
mod dir;
mod drives;
mod error;
pub mod fabrics;
mod file;
pub mod firewall;
mod headroom;
mod logical;
mod loop_device;
mod lvm;
mod lvm_report;
pub mod mount;
mod named_lock;
mod nvme;
mod record;
mod reservations;
mod slots;
mod spec;
mod store;
mod volumes;

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use warren_host::files::{During, check_own, remove_if_empty};
use warren_host::kernel::Version;

pub use self::backend::Connection;
use self::backend::{Backend, Null};
pub use self::daemon::Daemon;
pub use self::dataset::Dataset;
pub use self::drives::DriveReport;
pub use self::error::{Error, Result};
pub use self::file::obstacle_to_file_pool;
pub use self::logical::{Logical, obstacle_to_lvm};
pub use self::named_lock::NamedLock;
pub use self::nvme::RemoteVolume;
pub use self::record::{Record, Reservation, Seal, Server, SpaceRequest, Volume};
pub use self::spec::{Kind, Spec, SpecError};
use self::store::{InFile, RecordStore};

const RECORD: &str = "pool.json";
const VOLUMES: &str = "volumes";
const WORK: &str = "work";
/// The folder of the pools that have none of their own. It holds only locks and mount points.
const RUN_FOLDER: &str = "/run/warren";
const NULL_POOL_SIZE: u64 = 1 << 50;
/// The first Linux that sets up a loop device in one step, and whose `syncfs` reports write errors.
/// A storage node needs that report to know that a command's copy of a result is safe.
const OLDEST_KERNEL: Version = Version(5, 8);

pub struct Pool {
    spec: Spec,
    folder: PathBuf,
    store: Arc<RecordStore>,
    backend: Box<dyn Backend>,
    _locks: Vec<File>,
}

/// The folder of a pool that lies in one, if no pool has been made there yet.
pub fn vacant_folder(spec: &Spec) -> Option<&Path> {
    spec.folder.as_deref().filter(|folder| !folder.join(RECORD).exists())
}

/// The size of a new pool in `folder`: most of the space that is free there.
pub fn default_size(folder: &Path) -> Result<u64> {
    let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder);
    let usage = rustix::fs::statvfs(existing).during("measure", existing)?;
    Ok(usage.f_bavail * usage.f_frsize / 5 * 4)
}

/// The id in the record of one of an object's reservations or volumes.
pub fn entry_id(uid: &str, index: usize) -> String {
    format!("{uid}-{index}")
}

/// The reverse of [`entry_id`].
pub fn split_id(id: &str) -> (&str, usize) {
    id.rsplit_once('-').and_then(|(uid, index)| Some((uid, index.parse().ok()?))).unwrap_or((id, 0))
}

impl Spec {
    /// The same pool under names that still mean it in another folder, and after a reboot.
    pub fn pinned(&self) -> Result<Self> {
        let absolute = |path: &PathBuf| std::path::absolute(path).during("find", path);
        let names = match self.kind {
            Kind::Nvme => nvme::serials_of(&self.names)?,
            _ => self.names.clone(),
        };
        Ok(Self { folder: self.folder.as_ref().map(absolute).transpose()?, names, ..self.clone() })
    }
}

impl Pool {
    /// Takes the pool for this process alone, and makes it if it is new.
    pub fn open(spec: &Spec) -> Result<Self> {
        if let Some(running) = OLDEST_KERNEL.unmet().filter(|_| spec.kind != Kind::Null) {
            return Err(Error::Unservable(format!(
                "Linux {running} is too old for a storage node, which needs {OLDEST_KERNEL} or later; upgrade the kernel, or use this machine only as a compute node"
            )));
        }
        let folder = folder_of(spec)?;
        match spec.kind {
            Kind::Lvm => return lvm::open(spec),
            Kind::Nvme => return nvme::open(spec),
            Kind::Null => {
                let pool = Self::visit(spec)?;
                pool.store.take(Record::new(Kind::Null, spec.size.unwrap_or(NULL_POOL_SIZE)))?;
                return Ok(pool);
            }
            Kind::File | Kind::Dir => make_private(&folder, &[VOLUMES, WORK])?,
        }
        let volumes = File::open(folder.join(VOLUMES)).during("open", &folder)?;
        let pool = Self { _locks: vec![lock(volumes, &folder)?], ..Self::visit(spec)? };
        let mut record = match pool.store.load()? {
            Some(record) => record,
            None => Record::new(spec.kind, default_size(&folder)?),
        };
        record.size = spec.size.unwrap_or(record.size);
        pool.make_headroom();
        pool.store.take(record)?;
        pool.refill_headroom();
        Ok(pool)
    }

    /// Opens another agent's pool, to mount its volumes. Its record can only be read.
    pub fn visit(spec: &Spec) -> Result<Self> {
        let folder = folder_of(spec)?;
        let in_file =
            || RecordStore::new(spec.kind, folder.join(RECORD), InFile(folder.join(RECORD)));
        match spec.kind {
            Kind::File => Self::of(spec, in_file(), file::Files(folder.join(VOLUMES))),
            Kind::Dir => Self::of(spec, in_file(), dir::Folders(folder.join(VOLUMES))),
            Kind::Lvm => lvm::visit(spec),
            Kind::Nvme => nvme::visit(spec),
            Kind::Null => {
                Self::of(spec, RecordStore::new(spec.kind, PathBuf::new(), InFile("".into())), Null)
            }
        }
    }

    fn of(spec: &Spec, store: Arc<RecordStore>, backend: impl Backend + 'static) -> Result<Self> {
        let (folder, backend) = (folder_of(spec)?, Box::new(backend));
        Ok(Self { spec: spec.clone(), folder, store, backend, _locks: Vec::new() })
    }

    /// Gives the pool to a local cluster, unless another has data in it. Two clusters may be
    /// pointed at one pool, and neither should unmount or purge the other's jobs.
    pub fn claim(&self, owner: &str) -> Result<()> {
        self.store.write(|record| {
            if !record.is_open_to(owner) {
                let place = self.spec.folder.as_ref().map(|_| self.folder.clone());
                return Err(Error::PoolTaken(place.unwrap_or_else(|| self.spec.place())));
            }
            record.owner = Some(owner.into());
            Ok(())
        })
    }

    pub fn belongs_to(&self, owner: &str) -> Result<bool> {
        self.store.read(|record| record.owner.as_deref() == Some(owner))
    }

    /// Removes every volume and then the record. The folder itself may be somebody's, and stays.
    pub fn destroy(self) -> Result<()> {
        if self.is_null() {
            return Ok(());
        }
        self.shut_down()?;
        let record = self.snapshot()?;
        for id in record.volumes.keys() {
            remove_if_empty(&self.work_path(id))?;
            self.remove(id)?;
        }
        self.release(&record.reservations.into_keys().collect::<Vec<_>>())?;
        if self.kind() == Kind::Dir {
            self.remove_headroom()?;
        }
        self.store.erase()?;
        if self.spec.folder.is_some() {
            [VOLUMES, WORK].iter().try_for_each(|name| remove_if_empty(&self.folder.join(name)))?;
        }
        Ok(())
    }

    pub fn kind(&self) -> Kind {
        self.spec.kind
    }

    pub fn has_devices(&self) -> bool {
        matches!(self.kind(), Kind::File | Kind::Lvm | Kind::Nvme)
    }

    /// Whether a volume can be made larger. NVMe namespaces keep their size, and a profile divides them.
    pub fn can_grow(&self) -> bool {
        self.kind() != Kind::Nvme
    }

    /// Whether its volumes can be served over the network.
    pub fn can_export(&self) -> bool {
        matches!(self.kind(), Kind::File | Kind::Lvm)
    }

    /// Whether other machines can be given the pool's devices.
    pub fn has_shared_drives(&self) -> bool {
        self.backend.has_shared_drives()
    }

    /// Whether the pool is another machine's, of which this one sees only what is attached to it.
    pub fn is_remote(&self) -> bool {
        self.kind() == Kind::Nvme && self.spec.names.is_empty()
    }

    /// Whether nothing is really stored, so that nothing can be lost, mounted or copied.
    pub fn is_null(&self) -> bool {
        self.kind() == Kind::Null
    }

    /// Makes sure that no failed write has left the stored record different from this process's.
    pub fn sync_record(&self) -> Result<()> {
        self.store.amend(|_| {})
    }

    /// The record as it is now.
    pub fn snapshot(&self) -> Result<Record> {
        self.store.read(Record::clone)
    }
}

fn folder_of(spec: &Spec) -> Result<PathBuf> {
    match (&spec.folder, spec.kind) {
        (_, Kind::Null) => Ok(PathBuf::new()),
        (_, Kind::Lvm | Kind::Nvme) => Ok(RUN_FOLDER.into()),
        (Some(folder), _) => Ok(std::path::absolute(folder).during("find", folder)?),
        (None, kind) => Err(Error::Unservable(format!("the pool needs a folder: {kind}:DIR"))),
    }
}

fn make_private(folder: &Path, subfolders: &[&str]) -> Result<()> {
    for private in [folder.into()].into_iter().chain(subfolders.iter().map(|s| folder.join(s))) {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&private);
        created.during("create", &private)?;
        check_own(&private)?;
    }
    Ok(())
}

fn lock(file: File, place: &Path) -> Result<File> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::PoolInUse(place.into())),
        other => Ok(other.map(|()| file).during("lock", place)?),
    }
}

/// Keeps other agents on this machine from a volume group or a drive.
fn lock_hardware(kind: Kind, name: &str) -> Result<File> {
    make_private(RUN_FOLDER.as_ref(), &[WORK])?;
    let place = format!("{kind}:{}", name.replace('/', "_"));
    let path = Path::new(RUN_FOLDER).join(&place);
    lock(File::create(&path).during("create", &path)?, place.as_ref())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Records as releases have written them. Every later release has to read them.
    const VERSION_2: &str = r#"{
        "version": 2, "kind": "dir", "size": 1000, "owner": "0badcafe",
        "reservations": { "b-0": { "object": "node/block", "bytes": 300 } },
        "volumes": { "v-0": {
            "object": "node/fs", "reservation": "b-0", "bytes": 300, "ready": true, "content": "gfs2"
        } }
    }"#;

    const VERSION_3: &str = r#"{
        "version": 3, "kind": "dir", "size": 1000, "owner": "0badcafe",
        "reservations": { "b-0": { "object": "node/block", "bytes": 40 } },
        "volumes": { "v-0": {
            "object": "node/fs", "reservation": "b-0", "bytes": 40, "ready": true, "content": "gfs2",
            "user": 1001, "seal": "done"
        } }
    }"#;

    fn with_record(record: &str) -> (tempfile::TempDir, Spec) {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(RECORD), record).unwrap();
        let spec = Spec { folder: Some(folder.path().into()), ..Spec::of(Kind::Dir) };
        (folder, spec)
    }

    #[test]
    fn a_released_record_opens_whole_and_for_one_agent_only() {
        let (_folder, spec) = with_record(VERSION_2);
        let pool = Pool::open(&spec).unwrap();
        assert_eq!(pool.usage().unwrap(), (1000, 300));
        let volume = Pool::visit(&spec).unwrap().volume("v-0").unwrap().unwrap();
        assert_eq!((volume.is_ready, volume.content.as_str()), (true, "gfs2"));
        assert!(matches!(Pool::open(&spec), Err(Error::PoolInUse(_))));
        assert!(matches!(pool.claim("another"), Err(Error::PoolTaken(_))));
        pool.claim("0badcafe").unwrap();
    }

    #[test]
    fn an_older_record_is_saved_as_the_newest_with_nothing_changed() {
        let cases = [(VERSION_2, (None, None)), (VERSION_3, (Some(1001), Some(Seal::Done)))];
        for (record, expected) in cases {
            let (folder, spec) = with_record(record);
            let volume = Pool::open(&spec).unwrap().volume("v-0").unwrap().unwrap();
            assert_eq!((volume.user, volume.seal), expected);
            let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
            let saved = fs::read_to_string(folder.path().join(RECORD)).unwrap();
            assert_eq!(json(&saved), json(&record.replace("\"version\": 2", "\"version\": 3")));
        }
    }

    #[test]
    fn a_record_that_cannot_be_trusted_is_left_as_it_is() {
        let cases = [
            (VERSION_2.replace("\"version\": 2", "\"version\": 99"), "use a newer warren"),
            (VERSION_2.replace("\"dir\"", "\"file\""), "it is a file pool"),
            (VERSION_2[..40].to_owned(), "EOF"),
        ];
        for (record, expected) in cases {
            let (folder, spec) = with_record(&record);
            let refusal = Pool::open(&spec).err().unwrap().to_string();
            assert!(refusal.contains(expected), "{refusal}");
            assert_eq!(fs::read_to_string(folder.path().join(RECORD)).unwrap(), record);
        }
    }

    #[test]
    fn growth_is_taken_up_where_it_stopped_and_is_refused_whole() {
        let begun = VERSION_2.replace("\"gfs2\"", "\"raw\", \"growingFrom\": 4");
        let (folder, spec) = with_record(&begun);
        let (pool, device) = (Pool::open(&spec).unwrap(), folder.path().join(VOLUMES).join("v-0"));
        fs::write(&device, "data").unwrap();
        pool.grow("v-0", 300, false).unwrap();
        assert!(matches!(pool.grow("v-0", 1001, false), Err(Error::NoRoom { .. })));
        assert_eq!(fs::read(&device).unwrap(), [&b"data"[..], &[0; 296]].concat());
        pool.grow("v-0", 1000, false).unwrap();
        let volume = pool.volume("v-0").unwrap().unwrap();
        assert_eq!((volume.growing_from, pool.usage().unwrap()), (None, (1000, 1000)));
    }

    #[test]
    fn destroying_a_pool_spares_what_it_has_no_record_of() {
        let (folder, spec) = with_record(VERSION_2);
        let volumes = folder.path().join(VOLUMES);
        for name in ["v-0", "stranger"] {
            fs::create_dir_all(volumes.join(name).join("data")).unwrap();
        }
        Pool::open(&spec).unwrap().destroy().unwrap();
        assert!(!volumes.join("v-0").exists() && volumes.join("stranger/data").exists());
    }
}
