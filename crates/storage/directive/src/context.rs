//! Reading the values of one directive, some of which refer to the rest of its job.

use std::borrow::Cow;

use super::Directive;
use super::error::Error;
use super::path::Path;
use super::submission::Submission;

/// What one directive may refer to.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    /// All of the job's, where they can be split into words.
    pub directives: &'a [Option<&'a Directive<'a>>],
    pub submission: &'a Submission,
    /// Whether the job has yet to be admitted. See [`Path::check_new`].
    pub is_new: bool,
}

impl<'a> Context<'a> {
    /// The first directive that has this command and name, however it spells a dash.
    pub fn find(self, command: &str, name: &str) -> Option<(usize, &'a Directive<'a>)> {
        let is_named = |other: Cow<str>| other.replace('_', "-") == name.replace('_', "-");
        let mut all = self.directives.iter().enumerate().filter_map(|(i, it)| Some((i, (*it)?)));
        all.find(|(_, other)| other.command == command && other.value("name").is_some_and(is_named))
    }

    /// Expands `word`, which is the value of `key`.
    pub fn path(self, key: &str, word: &str) -> Result<Path, Error> {
        let refuse = |cause| Error::Path { key: key.into(), path: word.into(), cause };
        let path = Path::read(word, self.submission).map_err(refuse)?;
        if self.is_new {
            path.check_new().map_err(refuse)?;
        }
        Ok(path)
    }

    /// The same for a folder outside the job's storage. It is given with no slash at its end.
    pub fn global_path(self, key: &str, word: &str) -> Result<String, Error> {
        let path = self.path(key, word)?;
        let (normal, key) = (path.plain.trim_end_matches('/'), key.into());
        if !path.pattern.is_empty() {
            Err(Error::Pattern { key, path: word.into() })
        } else if path.storage.is_some() || normal.is_empty() {
            Err(Error::NotAPath { key, path: word.into() })
        } else {
            Ok(normal.into())
        }
    }
}

/// The value of a key that is `true` or `false`, and false if it is not given.
pub(super) fn flag(directive: &Directive, key: &'static str) -> Result<bool, Error> {
    let value = directive.value(key).unwrap_or("false".into());
    value.parse().map_err(|_| Error::Choice { key, value: value.into(), expected: "true or false" })
}

pub(super) fn required<'a>(
    directive: &Directive<'a>,
    key: &'static str,
) -> Result<Cow<'a, str>, Error> {
    directive.value(key).ok_or(Error::Missing(key))
}
