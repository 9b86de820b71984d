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

/// Whether the kernel has `content`. A kernel that cannot be asked is taken to have it.
pub fn has_kernel_support(content: FileSystemType) -> bool {
    ask_kernel(content).unwrap_or(true)
}

/// Asking for the file system has the kernel load its module, even from inside a container. Linux
/// cannot be asked before 5.2.
fn ask_kernel(content: FileSystemType) -> Option<bool> {
    match fsopen(content.as_str(), FsOpenFlags::FSOPEN_CLOEXEC) {
        Err(Errno::NOSYS) => None,
        opened => Some(!matches!(opened, Err(Errno::NODEV))),
    }
}

fn is_loaded(content: FileSystemType) -> Option<bool> {
    let loaded = std::fs::read_to_string("/proc/filesystems").ok()?;
    Some(loaded.split_whitespace().any(|name| name == content.as_str()))
}

/// Turns the failure of a command into its cause, if that is a kernel without `content`.
pub fn blame_kernel(content: FileSystemType, error: command::Error) -> Error {
    // The command has had the module loaded, if there is one.
    if ask_kernel(content).or_else(|| is_loaded(content)).unwrap_or(true) {
        return error.into();
    }
    Error::Lacks { content, lack: format!("its kernel has no {content} ({error})") }
}
