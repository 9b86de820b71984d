//! The value of `--pool`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::directive::capacity;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A preallocated file on a loop device for each volume.
    File,
    /// A plain folder for each volume. Its size is accounted, but not enforced.
    Dir,
    /// Nothing at all, for measuring the control plane.
    Null,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub kind: Kind,
    pub folder: Option<PathBuf>,
    /// Without it, a pool keeps the size that it has, and a new one takes most of the free space.
    pub size: Option<u64>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SpecError {
    #[error("{0:?} is not a kind of pool; use file:DIR, dir:DIR or null")]
    UnknownKind(String),
    #[error("{0:?} is not an option of a pool; the only one is size=N")]
    UnknownOption(String),
    #[error("the null pool has no folder")]
    FolderForNull,
    #[error("the pool's size {0}")]
    Size(#[from] capacity::Error),
}

impl FromStr for Spec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        // A folder's name may hold a comma, but a mistyped option should not become part of it.
        let option =
            text.rsplit_once(',').filter(|(_, last)| last.contains('=') && !last.contains('/'));
        let (place, size) = match option.map(|(place, option)| (place, option.trim())) {
            None => (text, None),
            Some((place, option)) => {
                let size = option
                    .strip_prefix("size=")
                    .ok_or_else(|| SpecError::UnknownOption(option.into()))?;
                (place, Some(capacity::parse(size)?))
            }
        };
        let (kind, folder) = place.split_once(':').unwrap_or((place, ""));
        let kind = match kind {
            "file" => Kind::File,
            "dir" => Kind::Dir,
            "null" if folder.is_empty() => Kind::Null,
            "null" => return Err(SpecError::FolderForNull),
            other => return Err(SpecError::UnknownKind(other.into())),
        };
        Ok(Self { kind, folder: (!folder.is_empty()).then(|| folder.into()), size })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::File => "file",
            Self::Dir => "dir",
            Self::Null => "null",
        })
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.kind)?;
        if let Some(folder) = &self.folder {
            write!(formatter, ":{}", folder.display())?;
        }
        self.size.map_or(Ok(()), |size| write!(formatter, ",size={size}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specs_read_back_and_mistakes_are_refused() {
        let cases = [
            ("null", Ok("null")),
            ("file,size=1KiB", Ok("file,size=1024")),
            ("dir:/a:b,c", Ok("dir:/a:b,c")),
            ("file:/x,y=1/z, size=2KB", Ok("file:/x,y=1/z,size=2000")),
            ("file:/x,sise=1GB", Err(SpecError::UnknownOption("sise=1GB".into()))),
            ("file:/x,size=0", Err(capacity::Error::Zero("0".into()).into())),
            ("/x", Err(SpecError::UnknownKind("/x".into()))),
            ("null:/x", Err(SpecError::FolderForNull)),
        ];
        for (text, expected) in cases {
            assert_eq!(
                text.parse::<Spec>().map(|spec| spec.to_string()),
                expected.map(String::from)
            );
        }
    }
}
