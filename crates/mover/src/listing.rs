//! Reading a folder a little at a time.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustix::fs::Dir;
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};

/// Most folders are smaller than this, and so give their descriptor back at once.
const NAMES_AHEAD: usize = 1024;
/// Beyond this many half-read folders, one is read to its end: memory is the lesser cost.
const MAX_STREAMS: usize = 160;

/// Counts the half-read folders of one copy; each holds a clone.
#[derive(Clone, Default)]
pub struct Streams(Arc<()>);

pub struct Listing {
    names: VecDeque<OsString>,
    stream: Option<(Dir, Streams)>,
    error: Option<Errno>,
}

impl Listing {
    pub fn new(folder: &OwnedFd, streams: &Streams) -> Result<Self> {
        let stream = Dir::new(fcntl_dupfd_cloexec(folder, 0)?)?;
        Ok(Self { names: VecDeque::new(), stream: Some((stream, streams.clone())), error: None })
    }

    /// Up to `count` more names. An error comes last, after every name that could be read.
    pub fn next(&mut self, count: usize) -> Result<Vec<OsString>> {
        if self.names.len() < count {
            self.read_ahead();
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

    fn read_ahead(&mut self) {
        let Some((stream, streams)) = &mut self.stream else { return };
        let must_close = Arc::strong_count(&streams.0) > MAX_STREAMS;
        for entry in stream {
            match entry.as_ref().map(|entry| entry.file_name().to_bytes()) {
                Ok(b"." | b"..") => {}
                Ok(name) => self.names.push_back(OsStr::from_bytes(name).to_owned()),
                Err(&errno) => {
                    self.error = Some(errno);
                    break;
                }
            }
            if self.names.len() >= NAMES_AHEAD && !must_close {
                return;
            }
        }
        self.stream = None;
    }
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
        for (other_streams, stays_open) in [(0, true), (MAX_STREAMS, false)] {
            let streams = Streams::default();
            let _others = vec![streams.clone(); other_streams];
            let opened = File::open(folder.path()).unwrap().into();
            let mut listing = Listing::new(&opened, &streams).unwrap();

            let mut seen = listing.next(7).unwrap().len();
            assert_eq!(listing.stream.is_some(), stays_open);
            while !listing.is_finished() {
                seen += listing.next(7).unwrap().len();
            }
            assert_eq!(seen, width);
        }
    }
}
