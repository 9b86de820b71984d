//! Small files that survive a crash whole, and that say which version of their format they are.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::files::if_present;
use crate::versioned::{decode, encode};

/// Replaces the file at `path` in one step, with one that only its owner can read. Writers of
/// one path must take turns.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    if_present(fs::remove_file(&draft))?;
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

pub fn save(path: &Path, version: u32, content: &impl Serialize) -> io::Result<()> {
    write(path, &encode(version, content)?)
}

/// Reads what [`save`] wrote, or `None` if there is no such file.
pub fn load<T: DeserializeOwned>(path: &Path, version: u32) -> io::Result<Option<T>> {
    if_present(fs::read(path))?.map(|bytes| decode(&bytes, version)).transpose()
}
