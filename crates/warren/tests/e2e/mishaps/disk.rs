//! A small file system for the pool, which can be filled.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::support::{Place, Ran};

pub struct Disk {
    pub path: PathBuf,
    filling: Mutex<Option<JoinHandle<()>>>,
}

impl Disk {
    /// The place unmounts it.
    pub fn in_place(place: &Place) -> Self {
        let path = place.root.join("disk");
        fs::create_dir(&path).unwrap();
        let arguments = ["-t", "tmpfs", "-o", "size=1100m,mode=700", "disk"];
        Ran::from_running(Command::new("mount").args(arguments).arg(&path)).ends(0);
        Self { path, filling: Mutex::new(None) }
    }

    pub fn fill_for(&self, time: Duration) {
        let mut filler = tempfile::tempfile_in(&self.path).unwrap();
        let usage = statvfs(&self.path).unwrap();
        // The quick way. It fails if the agent has just taken some.
        fallocate(&filler, FallocateFlags::empty(), 0, usage.f_bavail * usage.f_frsize).ok();
        std::io::Seek::seek(&mut filler, std::io::SeekFrom::End(0)).unwrap();
        while filler.write_all(&[0; 1 << 16]).is_ok() {}
        *self.filling.lock() = Some(std::thread::spawn(move || {
            std::thread::sleep(time);
            drop(filler);
        }));
    }

    pub fn await_room(&self) {
        self.filling.lock().take().into_iter().for_each(|filling| filling.join().unwrap());
    }
}
