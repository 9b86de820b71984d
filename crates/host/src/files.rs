//! File errors that say what was being done, and to what.

use std::io::Write;
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", .path.display())]
pub struct FileError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

pub trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, FileError>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, FileError> {
        self.map_err(|error| FileError { action, path: path.to_owned(), cause: error.into() })
    }
}

/// Treats a missing file as `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn remove_if_empty(folder: &Path) -> Result<(), FileError> {
    tidied(std::fs::remove_dir(folder)).during("remove", folder)
}

/// The outcome of a removal that tidies up. What is gone already, in use or not ours to remove is
/// none of our business, but any other failure is worth another attempt.
pub fn tidied(removal: io::Result<()>) -> io::Result<()> {
    use io::ErrorKind::*;
    removal.or_else(|error| match error.kind() {
        NotFound | NotADirectory | DirectoryNotEmpty | AlreadyExists | ResourceBusy
        | PermissionDenied | ReadOnlyFilesystem | InvalidInput | InvalidFilename => Ok(()),
        _ => Err(error),
    })
}

/// The last `bytes` of a file, as text.
pub fn tail(mut file: &std::fs::File, bytes: u64) -> io::Result<String> {
    file.seek(io::SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    let mut end = Vec::new();
    file.take(bytes).read_to_end(&mut end)?;
    Ok(String::from_utf8_lossy(&end).trim().to_owned())
}

/// Fails unless `folder` is this user's and strangers cannot write in it. Whoever can could swap
/// what warren keeps there, and have it act on their say.
pub fn check_own(folder: &Path) -> Result<(), FileError> {
    let (metadata, user) = (folder.metadata().during("read", folder)?, rustix::process::geteuid());
    // An ordinary user's group is commonly theirs alone, and their folders writable by it.
    let strangers = if user.is_root() { 0o022 } else { 0o002 };
    let reason = if metadata.uid() != user.as_raw() {
        format!("it belongs to user {}; act as that user, or name a new folder", metadata.uid())
    } else if metadata.mode() & strangers != 0 {
        "other users can write in it; name a new folder, or run chmod go-w on it".to_owned()
    } else {
        return Ok(());
    };
    Err(io::Error::other(reason)).during("trust", folder)
}

/// A file that is on no disk, for a program that takes text only by a path. Only this user can open it.
pub struct MemoryFile(std::fs::File);

impl MemoryFile {
    pub fn with(text: &str) -> io::Result<Self> {
        let mut file = std::fs::File::from(memfd_create("text", MemfdFlags::CLOEXEC)?);
        file.write_all(text.as_bytes()).map(|()| Self(file))
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tidying_passes_over_what_is_in_use_or_gone_but_not_a_failing_disk() {
        let top = tempfile::tempdir().unwrap();
        let (folder, file) = (top.path().join("empty"), top.path().join("file"));
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(&file, "").unwrap();
        for path in [top.path(), &file, &folder, &folder] {
            remove_if_empty(path).unwrap();
        }
        assert!(file.exists() && !folder.exists());
        assert!(tidied(Err(rustix::io::Errno::IO.into())).is_err());
    }
}
