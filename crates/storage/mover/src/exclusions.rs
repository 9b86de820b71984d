//! The patterns of what a copy leaves out, which read as rsync's and git's do. This touches no file.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::pattern::Pattern;

/// What a copy leaves out.
#[derive(Default)]
pub struct Exclusions {
    /// Those with no slash but at their end, which match a name at any depth.
    names: Vec<Pattern>,
    /// The others, which match a path from the top of the copy.
    paths: Vec<Pattern>,
}

impl Exclusions {
    /// Fails if one of `patterns` is malformed.
    pub fn parse(patterns: &[String]) -> Result<Self, Error> {
        let mut all = Self::default();
        for text in patterns {
            let pattern = Pattern::parse(text).map_err(|it| Error::no_source(it, text.as_ref()))?;
            let is_path = text.trim_end_matches('/').contains('/');
            if is_path { &mut all.paths } else { &mut all.names }.push(pattern.with_hidden_names());
        }
        Ok(all)
    }

    /// Whether the last name of `path`, which is `name`, is left out. Paths are costly to build.
    pub(crate) fn cover(&self, name: &OsStr, path: impl Fn() -> PathBuf, is_folder: bool) -> bool {
        self.names.iter().any(|pattern| pattern.selects(name.as_ref(), is_folder))
            || self.paths.iter().any(|pattern| pattern.selects(&path(), is_folder))
    }

    /// Whether `path` or a folder above it is left out.
    pub(crate) fn hide(&self, path: &Path, is_folder: bool) -> bool {
        path.ancestors().any(|it| {
            it.file_name()
                .is_some_and(|name| self.cover(name, || it.into(), is_folder || it != path))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_at_any_depth_and_a_path_only_from_the_top() {
        // The pattern, the files that it leaves out, and some that it does not.
        let cases = [
            ("*.tmp", "a.tmp .a.tmp .git/d/a.tmp d.tmp/x", "a.tmpx d/a"),
            ("cache/", "cache/x d/cache/x", "cache d/cache"),
            ("/log", "log log/x", "d/log"),
            ("d/*.o", "d/a.o d/.a.o", "a.o e/d/a.o d/e/a.o"),
            ("d/**/o", "d/o d/.e/f/o", "o"),
        ];
        for (text, left_out, others) in cases {
            let exclusions = Exclusions::parse(&[text.into()]).unwrap();
            for (paths, expected) in [(left_out, true), (others, false)] {
                for path in paths.split(' ') {
                    assert_eq!(exclusions.hide(path.as_ref(), false), expected, "{text} on {path}");
                }
            }
        }
    }
}
