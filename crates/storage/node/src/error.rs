//! What can go wrong on a node, and whose mistake it is.

use std::path::PathBuf;

use bytesize::ByteSize;
use warren_api::dws::{Cause, ErrorType, Reason, Severity};
use warren_plan::outcome::Fault;
use warren_pool::Error as PoolError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A step on the pool failed, or a command, a mount or a file did.
    #[error(transparent)]
    Pool(PoolError),
    #[error(
        "this node's pool has no record of {0}; a storage node's --serves is only for computes on its own machine"
    )]
    NotHere(String),
    #[error("the link to {node} at {address} is down; the job goes on when it is back")]
    LinkDown { node: String, address: String },
    #[error(
        "the connection to {0} has ended for good, and writes that had not reached it are lost"
    )]
    Severed(String),
    #[error("{0} has yet to seal the export's secret to this agent's key")]
    NoSecret(String),
    #[error("the servers have yet to admit this node")]
    Unadmitted,
    #[error(
        "the storage of {} is still being written out, or is mounted in another mount namespace",
        .0.display()
    )]
    StillMounted(PathBuf),
    #[error("the volume {0} is being sealed")]
    BeingSealed(String),
    #[error("the volume {0} is being enlarged")]
    BeingEnlarged(String),
    #[error(
        "the profile's mkfs line gives a file system that holds {holds} and not {asked}, however large its device"
    )]
    TooSmall { holds: ByteSize, asked: ByteSize },
    /// An object or a setting asks for what this node can never do.
    #[error("{0}")]
    Unservable(String),
}

impl<E: Into<PoolError>> From<E> for Error {
    fn from(error: E) -> Self {
        Self::Pool(error.into())
    }
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        use PoolError::{
            DiskFull, DriveLost, DrivesFull, Lacks, Lost, NamespaceLost, NoRoom, Unservable,
        };
        match self {
            Self::Pool(NoRoom { .. } | DiskFull { .. } | DrivesFull(_)) | Self::NotHere(_) => {
                (ErrorType::Wlm, Severity::Fatal)
            }
            Self::Pool(
                Lost(_) | DriveLost(_) | NamespaceLost { .. } | Lacks { .. } | Unservable(_),
            )
            | Self::TooSmall { .. }
            | Self::Unservable(_) => (ErrorType::Internal, Severity::Fatal),
            _ => (ErrorType::Internal, Severity::Major),
        }
    }

    fn reason(&self) -> Reason {
        use PoolError::{
            Busy, Command, DiskFull, DriveLost, DrivesFull, Lost, NamespaceLost, NoRoom,
        };
        Reason::from(match self {
            Self::Pool(NoRoom { .. } | DiskFull { .. } | DrivesFull(_)) => Cause::NoSpace,
            Self::Pool(Lost(_) | DriveLost(_) | NamespaceLost { .. }) => Cause::DataLost,
            Self::Pool(Busy(_)) | Self::StillMounted(_) => Cause::MountBusy,
            Self::LinkDown { .. } | Self::Severed(_) => Cause::LinkDown,
            Self::Pool(Command(warren_host::command::Error::TimedOut { .. })) => {
                Cause::CommandTimedOut
            }
            Self::NotHere(_) => Cause::InvalidPlacement,
            Self::TooSmall { .. } => Cause::InvalidProfile,
            _ => Cause::NodeError,
        })
    }
}
