//! What a `dataset` asks for.

use warren_api::nnf::FollowedLinks;

use super::Directive;
use super::context::{Context, flag, required};
use super::copy::{read_exclusions, read_links};
use super::error::Error;

/// How the variable of a dataset begins.
pub const PREFIX: &str = "DW_DATASET_";

#[derive(Clone, Debug, PartialEq)]
pub struct Dataset {
    pub name: String,
    /// In a global file system or an object store, with no slash at its end.
    pub source: String,
    /// What to match beneath the source. Empty if all of it is meant.
    pub pattern: String,
    /// The patterns of what to leave out.
    pub excluded: Vec<String>,
    pub links: FollowedLinks,
    pub verifies: bool,
}

impl Dataset {
    pub(super) fn read(directive: &Directive, context: Context) -> Result<Self, Error> {
        const KEY: &str = "source";
        let word = directive.word(KEY).ok_or(Error::Missing(KEY))?;
        let path = context.path(KEY, word)?;
        let source = path.plain.trim_end_matches('/');
        if path.storage.is_some() || source.is_empty() {
            return Err(Error::NotAPath { key: KEY.into(), path: word.into() });
        }
        if context.submission.pod.as_ref().is_some_and(|pod| pod.on_node(source) != source) {
            let problem = "of a dataset cannot lie in a claim; use copy_in";
            return Err(Error::Conflict { key: KEY, problem });
        }
        Ok(Self {
            name: required(directive, "name")?.into(),
            source: source.into(),
            pattern: path.pattern,
            excluded: read_exclusions(directive)?,
            links: read_links(directive)?.unwrap_or(FollowedLinks::Files),
            verifies: flag(directive, "verify")?,
        })
    }

    /// All that decides which files a copy has, as one text.
    pub fn selection(&self) -> String {
        let Self { source, pattern, excluded, links, .. } = self;
        [source, pattern, &excluded.join(","), links.as_str()].join("\0")
    }
}

/// The value of `variable`, if its storage is mounted at `mount`. A dataset's volume has warren's own
/// record beside the copy.
pub fn value_of(variable: &str, mount: String) -> String {
    if variable.starts_with(PREFIX) {
        format!("{mount}/{}", warren_mover::dataset::FOLDER)
    } else {
        mount
    }
}

/// The reverse of [`value_of`].
pub fn mount_of<'a>(variable: &str, value: &'a str) -> &'a str {
    value
        .rsplit_once('/')
        .filter(|_| variable.starts_with(PREFIX))
        .map_or(value, |(mount, _)| mount)
}

#[cfg(test)]
mod tests {
    use crate::Directives;

    /// What the last of `lines` selects, or why it is refused.
    fn read(lines: &[&str]) -> String {
        let lines = Vec::from_iter(lines.iter().map(|it| format!("#DW dataset {it}")));
        let (last, job) = (lines.len() - 1, Directives::submitted(lines, Default::default()));
        match job.request(last) {
            Ok(_) => job.datasets().last().unwrap().1.selection().replace('\0', "|"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn directives_that_mean_the_same_files_select_the_same() {
        for source in
            ["/d/set", "/d/set/", "'/d/set'", "/d//set/ verify=true", "/d/set links=follow"]
        {
            let links = if source.contains("follow") { "FilesAndFolders" } else { "Files" };
            assert_eq!(read(&[&format!("name=aa source={source}")]), format!("/d/set|||{links}"));
        }
        assert_eq!(
            read(&["name=aa source=s3://bucket/set/*.tar exclude=x"]),
            "s3://bucket/set|*.tar|x|Files"
        );
    }

    #[test]
    fn a_source_that_cannot_be_cached_is_refused() {
        let cases: [(&[&str], _); 3] = [
            (&["name=aa source=/"], "source"),
            (&["name=aa source=s3://bucket/a/../b"], "a/../b"),
            (&["name=aa source=/d", "name=bb source=/d/"], "another"),
        ];
        for (lines, expected) in cases {
            let said = read(lines);
            assert!(said.contains(expected) && !said.contains('|'), "{lines:?}: {said}");
        }
    }
}
