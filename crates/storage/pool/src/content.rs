//! What the pool has to know about the kinds of content that a volume can have.

use rustix::io::Errno;
use rustix::mount::{FsOpenFlags, fsopen};
use warren_api::nnf::FileSystemType;
use warren_host::command;

use crate::Error;

/// Whether a job gets the device itself, with no file system on it.
pub fn is_bare(content: FileSystemType) -> bool {
    matches!(content, FileSystemType::Raw | FileSystemType::Lvm)
}

/// Asking for the file system has the kernel load its module, even from inside a container.
pub fn has_kernel_support(content: FileSystemType) -> bool {
    !matches!(fsopen(content.as_str(), FsOpenFlags::FSOPEN_CLOEXEC), Err(Errno::NODEV))
}

/// Turns the failure of a command into its cause, if that is a kernel without `content`.
pub fn blame_kernel(content: FileSystemType, error: command::Error) -> Error {
    if has_kernel_support(content) {
        return error.into();
    }
    Error::Lacks { content, lack: format!("its kernel has no {content} ({error})") }
}
