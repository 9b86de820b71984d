//! What a `container` directive asks for.

use super::Directive;
use super::request::{Error, find, required};
use crate::paths;

pub const GLOBAL_PREFIX: &str = "DW_GLOBAL_";
const COMMAND: &str = "container";

#[derive(Debug, PartialEq)]
pub struct Container {
    pub profile: String,
    /// By the key that supplies each, such as `DW_JOB_scratch`.
    pub storages: Vec<(String, Source)>,
}

#[derive(Debug, PartialEq)]
pub enum Source {
    /// The storage of the `jobdw` or `persistentdw` with this index.
    Directive(usize),
    /// A normalised path with no slash at its end.
    Global(String),
}

/// Quick enough to ask of every job.
pub fn is_container(line: &str) -> bool {
    line.split_whitespace().nth(1) == Some(COMMAND)
}

impl Container {
    pub(super) fn read(directive: &Directive, all: &[String]) -> Result<Self, Error> {
        if all.iter().filter(|line| is_container(line)).count() > 1 {
            return Err(Error::SecondContainer);
        }
        let mut storages = Vec::new();
        for &(key, value) in &directive.arguments {
            let value = value.unwrap_or_default();
            let named = |command| {
                let found = find(all, command, value).map(|(index, _)| Source::Directive(index));
                found.ok_or_else(|| Error::NotAStorage {
                    key: key.into(),
                    command,
                    name: value.into(),
                })
            };
            let source = match key {
                _ if key.starts_with("DW_JOB_") => named("jobdw")?,
                _ if key.starts_with("DW_PERSISTENT_") => named("persistentdw")?,
                _ if key.starts_with(GLOBAL_PREFIX) => global(value)
                    .ok_or_else(|| Error::NotAPath { key: key.into(), path: value.into() })?,
                _ => continue,
            };
            storages.push((key.to_owned(), source));
        }
        Ok(Self { profile: required(directive, "profile")?.into(), storages })
    }

    pub fn uses(&self, directive: usize) -> bool {
        self.storages.iter().any(|(_, source)| *source == Source::Directive(directive))
    }
}

fn global(path: &str) -> Option<Source> {
    let normal =
        paths::normalise(path).filter(|_| path.starts_with('/') && !path.contains('\0'))?;
    let normal = normal.trim_end_matches('/');
    (!normal.is_empty()).then(|| Source::Global(normal.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::directive::request::Request;

    fn parse(keys: &str, other: &str) -> Result<Request, Error> {
        let line = format!("#DW container name=ab profile=cd {keys}");
        let scratch = "#DW jobdw type=xfs capacity=1GiB name=my-scratch".into();
        Request::parse(&line, &[line.clone(), scratch, format!("#DW {other}")])
    }

    #[test]
    fn each_key_finds_its_own_kind_of_storage() {
        let keys = "DW_JOB_x=my-scratch DW_PERSISTENT_x=my-scratch DW_GLOBAL_x=/lus//a/./$(b)/";
        let storages = vec![
            ("DW_JOB_x".into(), Source::Directive(1)),
            ("DW_PERSISTENT_x".into(), Source::Directive(2)),
            ("DW_GLOBAL_x".into(), Source::Global("/lus/a/$(b)".into())),
        ];
        let expected = Request::Container(Container { profile: "cd".into(), storages });
        assert_eq!(parse(keys, "persistentdw name=my-scratch"), Ok(expected));
    }

    #[test]
    fn mistakes_name_their_key() {
        let cases = [
            ("DW_JOB_x=other", "", "DW_JOB_x needs a jobdw directive with name=other"),
            ("DW_PERSISTENT_x=my-scratch", "", "DW_PERSISTENT_x needs a persistentdw directive"),
            ("DW_GLOBAL_x=lus/a", "", "DW_GLOBAL_x \"lus/a\" must be an absolute path"),
            ("DW_GLOBAL_x=/lus/../..", "", "must be an absolute path"),
            ("DW_GLOBAL_x=/", "", "must be an absolute path"),
            ("", "container name=ef profile=cd", "only one container directive"),
        ];
        for (keys, other, expected) in cases {
            let message = parse(keys, other).unwrap_err().to_string();
            assert!(message.contains(expected), "{keys}: {message}");
        }
    }
}
