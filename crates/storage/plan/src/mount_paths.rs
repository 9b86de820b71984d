//! Where storage is mounted: `<prefix>/<owner's UID>-<directive>[/<index directory>]`.
//!
//! A storage node has the last part for storage that each compute has to itself.

use std::path::{Path, PathBuf};

pub fn of_directive(prefix: &str, uid: &str, directive: usize) -> String {
    format!("{}/{uid}-{directive}", prefix.trim_end_matches('/'))
}

/// The index directory of the allocation that has this `index` on `node`.
pub fn index_directory_of(node: &str, index: usize) -> String {
    format!("{node}-{index}")
}

/// The index directory that `path` lies in on `node`, which job-wide storage lacks, and the path
/// within the mount. Nothing unless the mount is one of the owner with this `uid`.
pub fn within<'a>(path: &'a str, uid: &str, node: &str) -> Option<(&'a str, &'a str)> {
    let first_name = |path: &'a str| path.split_at(path.find('/').unwrap_or(path.len()));
    let (_, rest) = first_name(&path[path.find(uid).filter(|_| !uid.is_empty())?..]);
    let (name, beneath) = first_name(rest.get(1..).unwrap_or_default());
    let index = name.strip_prefix(node).and_then(|it| it.strip_prefix('-'));
    Some(if index.is_some_and(|it| it.parse::<usize>().is_ok()) {
        (name, beneath)
    } else {
        ("", rest)
    })
}

/// The index directory of the per-compute storage that a storage node has mounted at `mount_path`.
pub fn index_directory(mount_path: &str) -> &str {
    mount_path.rsplit('/').next().unwrap_or_default()
}

/// Where a node really puts the mount that is wanted at `path`. Simulated nodes share one machine,
/// so each has a folder of `private_mounts` in place of the prefix.
pub fn on_host(private_mounts: Option<&Path>, path: &Path) -> PathBuf {
    match (private_mounts, path.file_name()) {
        (Some(folder), Some(name)) => folder.join(name),
        _ => path.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_found_again_from_a_path_in_it() {
        let path = of_directive("/mnt/nnf/", "u1", 2) + "/a-0/out";
        assert_eq!(within(&path, "u1", "a"), Some(("a-0", "/out")));
        assert_eq!(within(&path, "u2", "a"), None);
        // A node's copy out of Lustre, which has no index directories.
        assert_eq!(within("/mnt/nnf/u1-2/a-b/out", "u1", "a"), Some(("", "/a-b/out")));
        assert_eq!(within("/mnt/nnf/u1-2", "u1", "a"), Some(("", "")));
    }
}
