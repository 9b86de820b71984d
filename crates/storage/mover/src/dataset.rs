//! Cached datasets: telling a source's versions apart by listing it, and filling a volume with one.
//!
//! ```text
//! data/     the copy, which is what jobs are shown
//! ledger    which version of each file that is, for the volume that takes this one's place
//! ```

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustix::fs::{Access, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use crate::attributes::Handle;
use crate::drafts;
use crate::error::Error;
use crate::failure::{Action, Cause};
use crate::inode::{PathAt, Status};
use crate::ledger::{Ledger, Origin};
use crate::progress::Progress;
use crate::scan::{Next, scan};
use crate::split::digest;
use crate::staging::{Confined, Staging};
use crate::view::View;

/// The folder of a dataset's volume that holds the copy.
pub const FOLDER: &str = "data";
const LEDGER: &str = "ledger";
const BLOCK: u64 = 4096;
/// An inode, a name in its folder, and an entry in the ledger.
const BYTES_FOR_A_NAME: u64 = 1024;

/// What a listing of a source has found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    /// Differs if any name, or any file's version, does.
    pub fingerprint: u64,
    /// All but the folders.
    pub files: u64,
    /// Their lengths together.
    pub bytes: u64,
    /// The capacity of a file system that can hold a copy.
    pub capacity: u64,
}

/// Who is to read a volume.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Readers {
    /// Whether the group of its root does, besides its owner.
    pub has_group: bool,
    /// Whether they get no read-only mount, so that only the modes keep them from writing.
    pub could_write: bool,
}

impl Survey {
    /// Adds a name, as a digest of its path and version, and the `length` of what is not a folder.
    pub(crate) fn add(&mut self, version: u64, length: Option<u64>) {
        self.fingerprint = self.fingerprint.wrapping_add(version);
        self.files += u64::from(length.is_some());
        self.bytes = self.bytes.saturating_add(length.unwrap_or(0));
        let blocks = length.unwrap_or(0).div_ceil(BLOCK).max(1).saturating_mul(BLOCK);
        self.capacity = self.capacity.saturating_add(blocks).saturating_add(BYTES_FOR_A_NAME);
    }
}

/// Lists the source of `staging`, and fails unless the user may read all of it. It opens no file.
///
/// A copy that `is_shared` may have been fetched by another user, so the modes are then no proof.
pub fn survey(staging: &Staging, is_shared: bool, progress: &Progress) -> Result<Survey, Error> {
    let mut source = staging.find_source(progress)?;
    source.view.is_current = true;
    let survey = Mutex::new(Survey::default());
    let note = |name: u64, status: &Status, at: PathAt| {
        let is_own = status.owner == geteuid() && status.mode.contains(Mode::RUSR);
        let is_open = is_own || status.mode.contains(Mode::from(0o444));
        if status.kind == FileType::RegularFile && (is_shared || !is_open) {
            at.allows(Access::READ_OK)?;
        }
        // A folder's times also move for the names that the copy leaves out.
        let origin = (!status.is_folder()).then(|| Origin::of(status));
        let version = digest((name, origin, status.mode.bits()));
        survey.lock().add(version, origin.map(|_| status.length));
        Ok(())
    };
    let refuse = |errno: Errno, path: &Path| Error::refused(Action::Read.because(errno), path);
    let top = source.end.at();
    let noted = top.current_status(false).and_then(|status| note(0, &status, top));
    noted.map_err(|errno| refuse(errno, &source.end.path))?;
    if source.status.is_folder() {
        let scanned = scan(&source.view, top, None, |visit| {
            let (name, at) = (visit.folder.digest_of(visit.source.name), visit.source);
            let noted = match visit.seen.is_followed {
                true => at.current_status(true).and_then(|status| note(name, &status, at)),
                false => note(name, &visit.seen.status, at),
            };
            match noted {
                Ok(()) => Next::Enter,
                Err(errno) => Next::Stop(refuse(errno, &source.end.path.join(visit.path()))),
            }
        });
        let unread = scanned.fault.map(|(it, at)| Error::refused(it, &source.end.path.join(at)));
        scanned.found.or(unread).map_or(Ok(()), Err)?;
    }
    Ok(survey.into_inner())
}

/// Has `copy` bring the source of `staging` into the volume at its destination's root. What is
/// unchanged comes from the volume at `previous`, if there is one. Gives where the copy is, and how
/// many files it has as a [`Survey`] counts them.
pub fn fill(
    staging: &Staging,
    previous: Option<&Path>,
    readers: Readers,
    copy: impl FnOnce(&Staging) -> Result<PathBuf, Error>,
) -> Result<(PathBuf, u64), Error> {
    let root = &staging.destination.root;
    let fail = |action: Action, cause: Cause| Error::failed(action.because(cause), root);
    let volume = PathAt::new(&CWD, root).follow_to_folder();
    let volume = volume.map_err(|errno| fail(Action::Write, errno.into()))?;
    let data = PathAt::new(&volume, FOLDER);
    // Another job may have given up on an earlier state of the source.
    if staging.resume.is_none() {
        drafts::remove(data).map_err(|errno| fail(Action::Write, errno.into()))?;
    }
    let earlier = previous.and_then(|volume| File::open(volume.join(LEDGER)).ok());
    let ledger = Arc::new(earlier.map(Ledger::read).unwrap_or_default());
    let data_in = |root: &Path| Confined { root: root.into(), path: format!("{FOLDER}/") };
    let landed = copy(&Staging {
        destination: data_in(root),
        cached: previous.map(data_in),
        ledger: Some(Arc::clone(&ledger)),
        takes_contents: true,
        create_destination: true,
        index_directory: None,
        ..staging.clone()
    })?;

    let files = AtomicU64::new(0);
    let finish = || {
        let record =
            PathAt::new(&volume, LEDGER).open(OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
        ledger
            .write(File::from(record))
            .map_err(|it| Errno::from_io_error(&it).unwrap_or(Errno::IO))?;
        readers.admit(data, &data.status()?)?;
        let scanned = scan(&View::default(), data, None, |visit| {
            files.fetch_add(u64::from(!visit.seen.status.is_folder()), Ordering::Relaxed);
            readers
                .admit(visit.source, &visit.seen.status)
                .map_or_else(Next::Stop, |()| Next::Enter)
        });
        scanned
            .found
            .map(Cause::from)
            .or(scanned.fault.map(|(it, _)| it.cause))
            .map_or(Ok(()), Err)?;
        let mode = if readers.has_group { 0o750 } else { 0o700 };
        Ok(Handle::held(&volume).set_mode(Mode::from(mode))?)
    };
    finish().map_err(|cause| fail(Action::SetAttributes, cause))?;
    staging.destination.sync().map(|()| (landed, files.into_inner()))
}

/// The error for a source that is no longer as it was listed.
pub fn has_changed(staging: &Staging) -> Error {
    let source = staging.source.beneath(&staging.source.names());
    Error::failed(Action::Read.because(Cause::Changed), &source)
}

impl Readers {
    /// Gives what is `at` the mode that lets them read it. The volume's root keeps all others out.
    fn admit(self, at: PathAt, status: &Status) -> Result<(), Errno> {
        let is_entered = status.is_folder() || status.mode.contains(Mode::XUSR);
        let rights =
            if is_entered { 0o555 } else { 0o444 } & if self.has_group { 0o777 } else { 0o700 };
        let barred = 0o6000 | if self.could_write { 0o222 } else { 0 };
        let mode = (status.mode | Mode::from(rights)) - Mode::from(barred);
        match status.is_link() || mode == status.mode {
            true => Ok(()),
            false => Handle::held(&at.open(OFlags::PATH)?).set_mode(mode),
        }
    }
}
