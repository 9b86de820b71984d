//! Block devices as such: clearing them, waiting for them, and reading about them.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use warren_host::files::During;

use crate::{Error, Result};

const APPEARANCE_DEADLINE: Duration = Duration::from_secs(10);
/// The kernel and udev make a device some time after the command that causes it has ended.
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// The kernel cannot be interrupted within one request, and a drive may have to write it all.
const ZEROED_AT_ONCE: u64 = 1 << 30;

pub fn zero(device: &Path) -> Result<()> {
    zero_from(device, 0)
}

/// Makes each byte of `device` from `offset` on read as zero. A discard would not do: a drive may
/// ignore it.
pub fn zero_from(device: &Path, offset: u64) -> Result<()> {
    let mut file = File::options().write(true).open(device).during("open", device)?;
    let size = file.seek(SeekFrom::End(0)).during("measure", device)?;
    for start in (offset..size).step_by(ZEROED_AT_ONCE as usize) {
        let length = ZEROED_AT_ONCE.min(size - start);
        let clear = |how| fallocate(&file, how | FallocateFlags::KEEP_SIZE, start, length);
        // The first lets a drive just forget the blocks. The second writes zeros if it must.
        match clear(FallocateFlags::PUNCH_HOLE) {
            Err(Errno::OPNOTSUPP) => clear(FallocateFlags::ZERO_RANGE),
            other => other,
        }
        .during("zero", device)?;
    }
    Ok(file.sync_all().during("zero", device)?)
}

/// Waits until `find` gives something. `event` completes "waited for".
pub fn wait_for<T>(event: &str, find: impl Fn() -> Option<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = find() {
            return Ok(found);
        }
        if began.elapsed() > APPEARANCE_DEADLINE {
            let seconds = APPEARANCE_DEADLINE.as_secs();
            return Err(Error::Device(format!("waited {seconds} s for {event}")));
        }
        std::thread::sleep(LOOK_EVERY);
    }
}

/// An attribute in sysfs, or nothing if the device lacks it or has gone.
pub fn attribute(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default().trim().into()
}

/// What a folder of sysfs holds, in order. It is missing while its driver is not loaded.
pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The file in /dev for a device's folder in sysfs.
pub fn node_of(folder: &Path) -> PathBuf {
    Path::new("/dev").join(folder.file_name().unwrap_or_default())
}

/// Reads a number from a tool's JSON. LVM prints strings, and some releases of nvme-cli print
/// a wide number as a string, or a set of flags as an object.
pub fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let read = match value.get("value").unwrap_or(&value) {
        Value::String(text) => text.parse().ok(),
        other => other.as_u64(),
    };
    read.ok_or_else(|| serde::de::Error::custom(format!("{value} is not a number")))
}
