//! The kernel's list of mounts. It is read as bytes, since any user who can mount can give a mount
//! point a name that is not UTF-8.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::files::{During, FileError};

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub device: u64,
    /// The folder of the file system that is mounted, which is not `/` for a bind mount.
    pub root: PathBuf,
    pub mount_point: PathBuf,
    pub fs_type: String,
    /// What was named to `mount`.
    pub source: PathBuf,
}

pub fn read() -> Result<Vec<Entry>, FileError> {
    let path = Path::new("/proc/self/mountinfo");
    let text = std::fs::read(path).during("read", path)?;
    Ok(entries_in(&text))
}

pub(crate) fn entries_in(text: &[u8]) -> Vec<Entry> {
    text.split(|&byte| byte == b'\n').filter_map(parse).collect()
}

fn parse(line: &[u8]) -> Option<Entry> {
    let mut fields = line.split(|&byte| byte == b' ').skip(2);
    let (major, minor) = str::from_utf8(fields.next()?).ok()?.split_once(':')?;
    let (root, mount_point) = (unescape(fields.next()?), unescape(fields.next()?));
    let mut rest = fields.skip_while(|field| *field != b"-").skip(1);
    let (fs_type, source) = (String::from_utf8_lossy(rest.next()?).into(), unescape(rest.next()?));
    let device = rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?);
    Some(Entry { device, root, mount_point, fs_type, source })
}

/// The kernel writes a space, tab, newline or backslash as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let [first, rest @ ..] = field {
        let code = rest.get(..3).filter(|_| *first == b'\\');
        let escaped = code.and_then(|code| u8::from_str_radix(str::from_utf8(code).ok()?, 8).ok());
        path.push(escaped.unwrap_or(*first));
        field = &rest[if escaped.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_and_optional_fields_are_read() {
        let entry =
            parse(br"36 35 7:300 /a\134b /my\040data rw shared:1 master:2 - xfs /dev/loop300 rw");
        let expected = Entry {
            device: rustix::fs::makedev(7, 300),
            root: r"/a\b".into(),
            mount_point: "/my data".into(),
            fs_type: "xfs".into(),
            source: "/dev/loop300".into(),
        };
        assert_eq!(entry, Some(expected));
        let latin = parse(b"1 0 0:9 / /caf\xe9 rw - tmpfs none rw").unwrap();
        assert_eq!(latin.mount_point.into_os_string().into_vec(), b"/caf\xe9");
    }
}
