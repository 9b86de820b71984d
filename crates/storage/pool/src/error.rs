use std::path::PathBuf;

use bytesize::ByteSize;
use warren_api::nnf::FileSystemType;
use warren_host::command;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can go wrong with a pool, or with a volume in it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the job needs {asked} but the pool has {free} free of {size}{}; ask for less{}",
        shortfall(*.asked, *.free),
        if .asked <= .size { ", or wait for other jobs to end" } else { "" }
    )]
    NoRoom { asked: ByteSize, free: ByteSize, size: ByteSize },
    #[error("the disk that holds {} has no room for {asked}; free some, or give the pool a smaller size", .folder.display())]
    DiskFull { folder: PathBuf, asked: ByteSize },
    #[error("{0}; ask for less, or wait for other jobs to end")]
    DrivesFull(String),
    /// A device is not as it should be, which may pass.
    #[error("{0}")]
    Device(String),
    #[error(
        "the pool has no record of {0}, which was ready; its data is lost, or the agent was given another pool"
    )]
    Lost(String),
    #[error("the drive {0} has left the pool, with its data")]
    DriveLost(String),
    #[error(
        "namespace {id} of the drive {serial} is not the one that warren made; its data is lost"
    )]
    NamespaceLost { serial: String, id: u32 },
    #[error("the drive {0} is offline")]
    DriveOffline(String),
    #[error("the drive {0} does not list its new namespace")]
    NamespaceUnlisted(String),
    #[error("{0} has to be removed first")]
    StillNeeded(String),
    #[error("{} is in use; stop the processes that have files open there", .0.display())]
    Busy(PathBuf),
    #[error("something else is already mounted at {}", .0.display())]
    Occupied(PathBuf),
    #[error("the profile's mount line succeeded but left nothing at {}", .0.display())]
    NotMounted(PathBuf),
    #[error(transparent)]
    Command(#[from] command::Error),
    #[error("this node cannot serve {content}: {lack}")]
    Lacks { content: FileSystemType, lack: String },
    /// This pool can never do what was asked.
    #[error("{0}")]
    Unservable(String),
    #[error("the pool {} is not to be seen on this machine; bring its drives online", .0.display())]
    OutOfSight(PathBuf),
    #[error("another agent is using the pool in {}", .0.display())]
    PoolInUse(PathBuf),
    #[error("the pool in {} holds the data of another cluster; name another pool", .0.display())]
    PoolTaken(PathBuf),
    #[error("cannot use the pool's record {}: {reason}", .path.display())]
    Record { path: PathBuf, reason: String },
    #[error(transparent)]
    File(#[from] warren_host::files::FileError),
    #[error("a step on the pool was interrupted")]
    Interrupted,
}

/// Names the difference between two sizes that are so close that they read the same.
fn shortfall(asked: ByteSize, free: ByteSize) -> String {
    match asked.to_string() == free.to_string() {
        true => format!(", which is {} too little", ByteSize(asked.0.saturating_sub(free.0))),
        false => String::new(),
    }
}
