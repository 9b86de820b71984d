//! The names under which files and folders are built until they are whole.
//!
//! A draft lies beside the name that it will get. Its own name says which copy made it and where
//! that ran, so that the same copy can take it up again, and another can tell whether it is dead.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::time::Duration;
use std::{fs, io};

use rustix::fs::{AtFlags, Mode, renameat, unlinkat};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::attributes::Handle;
use crate::ends::Source;
use crate::inode::{PathAt, Status, path_to};
use crate::listing::names_in;
use crate::lock::Lock;
use crate::scan::{Next, scan};
use crate::split::{Split, digest};
use crate::view::View;
use crate::{clock, slices};

/// Where a copy runs. The default stands for a copy that no one process answers for.
#[derive(Clone, Copy, Default, PartialEq)]
struct Origin {
    machine: u32,
    /// One boot of the machine and one network namespace, which is as far as a [`Lock`] is seen.
    session: u32,
}

#[derive(Clone, Copy, PartialEq)]
struct DraftName {
    origin: Origin,
    copy: u32,
    /// The digest of the name that the draft will get.
    of: u64,
}

/// One copy's drafts.
pub struct Drafts {
    copy: u32,
    here: Option<Origin>,
    /// Shows other processes that the copy is alive.
    liveness: Option<Lock>,
}

impl Drafts {
    /// The drafts of a copy that `is_split` are shared by several nodes.
    pub fn new(copy: u32, is_split: bool) -> Self {
        let liveness = (!is_split).then(|| Lock::take(&liveness_lock(copy), Duration::ZERO));
        Self { copy, here: Origin::here().ok(), liveness: liveness.flatten() }
    }

    pub fn draft_of(&self, name: &OsStr) -> OsString {
        self.own(digest(name)).to_name()
    }

    /// Takes over the drafts in `folder` that this copy made in an earlier process, and removes
    /// those of copies that are dead, unless they are `wanted`.
    pub fn sweep(&self, folder: &OwnedFd, wanted: impl Fn(&Status) -> bool) {
        for (name, draft) in drafts_in(folder) {
            if draft.copy == self.copy {
                let _ = renameat(folder, &name, folder, self.own(draft.of).to_name());
            } else if let Ok(status) = PathAt::new(folder, &name).status()
                && (status.owner == geteuid() || geteuid().is_root())
                && self.is_dead_draft(draft, &status)
                && !wanted(&status)
            {
                self.destroy(folder, &name);
            }
        }
    }

    /// Removes this copy's own drafts from `folder`.
    pub fn clear(&self, folder: &OwnedFd) {
        for (name, _) in drafts_in(folder).into_iter().filter(|(_, it)| it.copy == self.copy) {
            self.destroy(folder, &name);
        }
    }

    /// Removes this copy's drafts and slices from all of the copy of `source` at `top`.
    pub fn clear_everywhere(&self, source: &Source, top: PathAt, split: Option<Split>) {
        let clear_in = |at: PathAt<'_>| {
            let Ok(folder) = at.hold_folder() else { return false };
            self.clear(&folder);
            split.inspect(|&split| slices::sweep(&folder, split));
            true
        };
        clear_in(PathAt { name: ".".as_ref(), ..top });
        if source.status.is_folder() && clear_in(top) {
            scan::<()>(&source.view, source.end.at(), Some(top), |visit| {
                let is_merged = visit.seen.status.is_folder() && clear_in(visit.destination);
                if is_merged { Next::Enter } else { Next::Skip }
            });
        }
    }

    /// Turns what is in the folder `draft` into drafts in `folder`, which somebody else has made in
    /// its place. What cannot be moved is copied again.
    pub fn merge_into(&self, draft: PathAt, folder: &OwnedFd) {
        let Ok(held) = draft.hold_folder() else { return };
        if Status::of(&held).is_ok_and(|status| status.owner == geteuid())
            && Handle::held(&held).set_mode(Mode::RWXU).is_ok()
        {
            for name in names_in(&held) {
                let _ = renameat(&held, &name, folder, self.draft_of(&name));
            }
        }
        let _ = remove(draft);
    }

    fn own(&self, of: u64) -> DraftName {
        let origin = self.here.filter(|_| self.liveness.is_some()).unwrap_or_default();
        DraftName { origin, copy: self.copy, of }
    }

    fn is_dead_draft(&self, draft: DraftName, status: &Status) -> bool {
        let Some(here) = self.here else { return false };
        if draft.origin == here {
            return Lock::is_free(&liveness_lock(draft.copy));
        }
        draft.origin.machine == here.machine && clock::of_file(status.changed) < clock::booted()
    }

    /// The draft loses its name first, so that a copy that goes on with it after all fails, and
    /// does not give a half-removed folder its final name.
    fn destroy(&self, folder: &OwnedFd, name: &OsStr) {
        let doomed = self.own(fastrand::u64(..)).to_name();
        if renameat(folder, name, folder, &doomed).is_ok() {
            let _ = remove(PathAt::new(folder, &doomed));
        }
    }
}

impl Origin {
    fn here() -> io::Result<Self> {
        let (id, system) = (fs::read("/etc/machine-id").ok(), rustix::system::uname());
        let boot = fs::read("/proc/sys/kernel/random/boot_id")?;
        let session = digest((boot, fs::read_link("/proc/thread-self/ns/net")?));
        Ok(Self { machine: digest((id, system.nodename())) as u32, session: session as u32 })
    }
}

impl DraftName {
    fn to_name(self) -> OsString {
        let Self { origin: Origin { machine, session }, copy, of } = self;
        format!(".warren-{machine:08x}{session:08x}-{copy:08x}-{of:016x}.part").into()
    }

    fn parse(name: &OsStr) -> Option<Self> {
        let fields = name.to_str()?.strip_prefix(".warren-")?.strip_suffix(".part")?;
        let mut numbers = fields.split('-').map(|field| u64::from_str_radix(field, 16).ok());
        let (origin, copy, of) = (numbers.next()??, numbers.next()?? as u32, numbers.next()??);
        let origin = Origin { machine: (origin >> 32) as u32, session: origin as u32 };
        Some(Self { origin, copy, of }).filter(|draft| draft.to_name() == name)
    }
}

fn liveness_lock(copy: u32) -> String {
    format!("drafts-{copy:08x}")
}

fn drafts_in(folder: &OwnedFd) -> Vec<(OsString, DraftName)> {
    names_in(folder).filter_map(|name| DraftName::parse(&name).map(|it| (name, it))).collect()
}

/// Removes a draft, or something in one, with all that it holds.
pub fn remove(at: PathAt) -> Result<(), Errno> {
    let unlink = |at: PathAt<'_>| unlinkat(at.folder, at.name, AtFlags::empty());
    let open_up = |at: PathAt<'_>| Handle::held(&at.hold_folder()?).set_mode(Mode::RWXU);
    match unlink(at) {
        Err(Errno::NOENT) => return Ok(()),
        Err(Errno::ISDIR) => drop(open_up(at)),
        unlinked => return unlinked,
    }
    scan::<()>(&View::default(), at, None, |visit| {
        let is_folder = visit.seen.status.is_folder();
        let _ = if is_folder { open_up(visit.source) } else { unlink(visit.source) };
        Next::Enter
    });
    fs::remove_dir_all(path_to(at.folder).join(at.name))
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_draft_whose_copy_is_known_to_be_dead_is_removed() {
        let scratch = tempfile::tempdir().unwrap();
        let folder: OwnedFd = fs::File::open(scratch.path()).unwrap().into();
        let drafts = |is_split| Drafts::new(fastrand::u32(..), is_split);
        let (sweeper, alive, name) = (drafts(false), drafts(false), OsStr::new("name"));
        let elsewhere = Origin { machine: 1, session: 1 };
        let in_a_pod = Origin { session: 1, ..sweeper.here.unwrap() };
        let from = |origin, copy| DraftName { origin, copy, of: digest(name) }.to_name();
        let mut kept = vec![
            alive.draft_of(name),
            drafts(true).draft_of(name),
            from(elsewhere, 1),
            from(in_a_pod, 2),
            ".warren-1-2-3.part".into(),
        ];
        let (dead, earlier) = (drafts(false).draft_of(name), from(elsewhere, sweeper.copy));
        for draft in kept.iter().chain([&dead, &earlier]) {
            fs::create_dir_all(scratch.path().join(draft).join("inner")).unwrap();
        }

        sweeper.sweep(&folder, |_| false);
        kept.push(sweeper.draft_of(name));
        let mut left: Vec<_> = names_in(&folder).collect();
        [&mut left, &mut kept].into_iter().for_each(|names| names.sort());
        assert_eq!(left, kept);

        let before_boot = Status { changed: Default::default(), ..Status::of(&folder).unwrap() };
        let is_dead =
            |origin| sweeper.is_dead_draft(DraftName { origin, copy: 1, of: 1 }, &before_boot);
        assert!(is_dead(in_a_pod) && !is_dead(elsewhere));
    }
}
