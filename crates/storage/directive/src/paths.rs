//! Paths as text, where a trailing slash has a meaning that `std::path` would drop.

/// Resolves `.`, `..` and repeated slashes, and gives `""`, `"/a/b"`, `"/"` or `"/a/b/"`.
/// A path that climbs above its start gives `None`.
pub fn normalise(path: &str) -> Option<String> {
    let mut kept = Vec::new();
    for component in path.split('/') {
        match component {
            "" | "." => {}
            ".." => drop(kept.pop()?),
            name => kept.push(name),
        }
    }
    let mut normal: String = kept.iter().flat_map(|name| ["/", name]).collect();
    if ["/", "/.", "/.."].iter().any(|ending| path.ends_with(ending)) {
        normal.push('/');
    }
    Some(normal)
}

/// What follows `root` in `path`, in the form that [`normalise`] gives, if `path` lies in it.
/// Only whole components match: `/lus/ab` is not in `/lus/a`.
pub fn beneath(root: &str, path: &str) -> Option<String> {
    let (root, path) = (normalise(root)?, normalise(path)?);
    let rest = path.strip_prefix(root.trim_end_matches('/'))?;
    (rest.is_empty() || rest.starts_with('/')).then(|| rest.to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_whole_components_count_and_a_trailing_slash_survives() {
        let cases = [
            ("/lus/a", "/lus/a", Some("")),
            ("/lus/a/", "/lus/a/", Some("/")),
            ("/lus/a", "/lus//a/./x/", Some("/x/")),
            ("/lus/a", "/lus/a/x/.", Some("/x/")),
            ("/lus/a", "/lus/b/../a/x", Some("/x")),
            ("/", "/x", Some("/x")),
            ("/lus/a", "/lus/ab", None),
            ("/lus/a", "/lus/a/../b", None),
            ("/lus/a", "/../lus/a", None),
        ];
        for (root, path, expected) in cases {
            assert_eq!(beneath(root, path).as_deref(), expected, "{path} in {root}");
        }
    }

    proptest! {
        #[test]
        fn nothing_beneath_a_root_can_climb_out(path in "/r(/(a|r|\\.|\\.\\.|)){0,8}") {
            if let Some(rest) = beneath("/r", &path) {
                prop_assert!(rest.split('/').all(|part| part != ".." && part != "."), "{rest}");
                prop_assert_eq!(normalise(&path), Some(format!("/r{rest}")));
            }
        }
    }
}
