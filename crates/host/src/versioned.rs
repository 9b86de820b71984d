//! JSON that says which version of its format it is, for records that outlast a release.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// Encodes `content` on one line, for an annotation.
pub fn line(version: u32, content: &impl Serialize) -> String {
    serde_json::json!(Versioned { version, content }).to_string()
}

/// Encodes `content` with indentation, for a file.
pub fn encode(version: u32, content: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec_pretty(&Versioned { version, content })?)
}

/// `T` has to read every format up to `version`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], version: u32) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }

    let found = serde_json::from_slice::<Header>(bytes)?.version;
    if found > version {
        let reason = format!(
            "its format is version {found}, and this warren reads {version}; use a newer warren"
        );
        return Err(io::Error::other(reason));
    }
    Ok(serde_json::from_slice(bytes)?)
}
