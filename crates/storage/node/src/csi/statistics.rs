//! How full a pod's volume is, for the kubelet's metrics.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::Path;

use warren_host::files::During;
use warren_host::mount_table;
use warren_pool::mount::is_mount_point;

use super::wire::{BYTES, INODES, Statistics, Usage};
use crate::Error;

/// Nothing unless something is mounted at `path`.
pub fn of(path: &Path) -> Result<Option<Statistics>, Error> {
    if !is_mount_point(path)? {
        return Ok(None);
    }
    let signed = |figure: u64| figure.try_into().unwrap_or(i64::MAX);
    if !path.is_dir() {
        let size = File::open(path)
            .and_then(|mut it| it.seek(SeekFrom::End(0)))
            .during("measure", path)?;
        return Ok(Some(Statistics {
            usage: vec![Usage { total: signed(size), unit: BYTES, ..Usage::default() }],
        }));
    }
    // Of a pod's directives, its first XFS is measured. A shared file system could hang.
    let mut inner = mount_table::read()?.into_iter();
    let inner = inner.find(|it| it.mount_point.parent() == Some(path) && it.fs_type == "xfs");
    let it = rustix::fs::statvfs(inner.as_ref().map_or(path, |it| &it.mount_point))
        .during("measure", path)?;
    let usage = |unit, size: u64, [total, free, available]: [u64; 3]| Usage {
        total: signed(total * size),
        used: signed(total.saturating_sub(free) * size),
        available: signed(available * size),
        unit,
    };
    let bytes = usage(BYTES, it.f_frsize, [it.f_blocks, it.f_bfree, it.f_bavail]);
    Ok(Some(Statistics {
        usage: vec![bytes, usage(INODES, 1, [it.f_files, it.f_ffree, it.f_favail])],
    }))
}
