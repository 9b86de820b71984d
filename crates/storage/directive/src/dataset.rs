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
