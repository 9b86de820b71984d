//! Where storage is mounted: `<prefix>/<owner's UID>-<directive>[/<index directory>]`.
//!
//! A storage node has the last part for storage that each compute has to itself.

pub fn of_directive(prefix: &str, uid: &str, directive: usize) -> String {
    format!("{}/{uid}-{directive}", prefix.trim_end_matches('/'))
}

/// The mount on `node` that `path` lies in, if that is one of the owner with this `uid`.
pub fn holding(path: &str, uid: &str, node: &str) -> Option<String> {
    let (prefix, rest) = path.split_at(path.find(uid)?);
    let index = rest.split('/').nth(1).and_then(|name| name.strip_prefix(node)?.strip_prefix('-'));
    let has_index_directory = index.is_some_and(|index| index.parse::<usize>().is_ok());
    let names = rest.split('/').take(1 + usize::from(has_index_directory));
    Some(format!("{prefix}{}", Vec::from_iter(names).join("/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_found_again_from_a_path_in_it() {
        let path = of_directive("/mnt/nnf/", "u1", 2) + "/a-0/out";
        assert_eq!(holding(&path, "u1", "a").unwrap(), "/mnt/nnf/u1-2/a-0");
        assert_eq!(holding(&path, "u2", "a"), None);
        // A node's copy out of Lustre, which has no index directories.
        assert_eq!(holding("/mnt/nnf/u1-2/a-b/out", "u1", "a").unwrap(), "/mnt/nnf/u1-2");
    }
}
