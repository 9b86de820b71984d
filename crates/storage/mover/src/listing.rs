//! Reading a folder a little at a time.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustix::fs::{Dir, FileType};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};

use crate::inode::PathAt;

/// How many names are read at once. Most folders have fewer, and give their descriptor back.
const NAMES_AHEAD: usize = 1024;
/// Shared among the half-read folders, so that a lone wide one is put in order in large parts.
const NAMES_AHEAD_IN_ALL: usize = 1 << 16;
/// Beyond this many half-read folders, one is read to its end: memory is the lesser cost.
const MAX_STREAMS: usize = 160;

/// Counts the half-read folders of one copy; each holds a clone.
#[derive(Clone, Default)]
pub struct Streams(Arc<()>);

pub struct Listed {
    pub name: OsString,
    /// Some file systems leave this unknown.
    pub kind: FileType,
    inode: u64,
}

pub struct Listing {
    names: VecDeque<Listed>,
    read: usize,
    stream: Option<(Dir, Streams)>,
    error: Option<Errno>,
}

impl Listing {
    pub fn new(folder: &OwnedFd, streams: &Streams) -> Result<Self> {
        let stream = Dir::new(fcntl_dupfd_cloexec(folder, 0)?)?;
        let stream = Some((stream, streams.clone()));
        Ok(Self { names: VecDeque::new(), read: 0, stream, error: None })
    }

    /// Up to `count` more names. An error comes last, after every name that could be read.
    pub fn next(&mut self, count: usize) -> Result<Vec<Listed>> {
        if self.names.len() < count && self.stream.is_some() {
            self.read_ahead();
            // Inodes with close numbers lie close together, and were mostly made in name order.
            self.names.make_contiguous().sort_unstable_by_key(|listed| listed.inode);
        }
        if self.names.is_empty()
            && let Some(errno) = self.error.take()
        {
            return Err(errno);
        }
        Ok(self.names.drain(..count.min(self.names.len())).collect())
    }

    pub fn is_finished(&self) -> bool {
        self.names.is_empty() && self.stream.is_none() && self.error.is_none()
    }

    /// How many names the folder has, once it has been read to its end.
    pub fn width(&self) -> Option<usize> {
        self.stream.is_none().then_some(self.read)
    }

    fn read_ahead(&mut self) {
        let Some((stream, streams)) = &mut self.stream else { return };
        let open = Arc::strong_count(&streams.0);
        let enough = NAMES_AHEAD.max(NAMES_AHEAD_IN_ALL / open);
        for entry in stream {
            let Ok(entry) = entry.inspect_err(|&errno| self.error = Some(errno)) else { break };
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                let (name, kind, inode) = (name.to_owned(), entry.file_type(), entry.ino());
                self.names.push_back(Listed { name, kind, inode });
                self.read += 1;
            }
            if self.names.len() >= enough && open <= MAX_STREAMS {
                return;
            }
        }
        self.stream = None;
    }
}

/// The names in a folder, as far as they can be read.
pub fn names_in<F: AsFd>(folder: &F) -> impl Iterator<Item = OsString> + use<F> {
    let stream = PathAt::new(folder, ".").open_folder().and_then(Dir::new);
    let entries = stream.into_iter().flatten().map_while(Result::ok);
    let names = entries.map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
    names.filter(|name| name != "." && name != "..")
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn a_wide_folder_is_read_in_parts_unless_descriptors_are_short() {
        let folder = tempfile::tempdir().unwrap();
        let width = NAMES_AHEAD + 10;
        for name in 0..width {
            File::create(folder.path().join(name.to_string())).unwrap();
        }
        for (other_streams, stays_open) in [(MAX_STREAMS / 2, true), (MAX_STREAMS, false)] {
            let streams = Streams::default();
            let _others = vec![streams.clone(); other_streams];
            let opened = File::open(folder.path()).unwrap().into();
            let mut listing = Listing::new(&opened, &streams).unwrap();

            let mut seen = listing.next(7).unwrap().len();
            assert_eq!(listing.stream.is_some(), stays_open);
            while !listing.is_finished() {
                seen += listing.next(7).unwrap().len();
            }
            assert_eq!((seen, listing.width()), (width, Some(width)));
        }
    }
}
