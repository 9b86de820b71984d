//! Small files that survive a crash whole, and that say which version of their format they are.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files::if_present;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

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

pub fn encode(version: u32, content: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec_pretty(&Versioned { version, content })?)
}

/// `T` has to read every format up to `version`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], version: u32) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Anything {}

    let found = serde_json::from_slice::<Versioned<Anything>>(bytes)?.version;
    if found > version {
        let reason = format!(
            "its format is version {found}, and this warren reads {version}; use a newer warren"
        );
        return Err(io::Error::other(reason));
    }
    Ok(serde_json::from_slice(bytes)?)
}
