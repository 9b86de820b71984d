//! What a `container` directive asks for.

use super::Directive;
use super::context::{Context, required};
use super::error::Error;

pub const GLOBAL_PREFIX: &str = "DW_GLOBAL_";
const COMMAND: &str = "container";

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub profile: String,
    /// By the key that supplies each, such as `DW_JOB_scratch`.
    pub storages: Vec<(String, Source)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// The storage of the `jobdw` or `persistentdw` with this index.
    Directive(usize),
    /// A normalised path with no slash at its end.
    Global(String),
}

impl Container {
    pub(super) fn read(directive: &Directive, context: Context) -> Result<Self, Error> {
        if context.directives.iter().flatten().filter(|it| it.command == COMMAND).count() > 1 {
            return Err(Error::SecondContainer);
        }
        let mut storages = Vec::new();
        for &(key, word) in &directive.arguments {
            let value = &*directive.value(key).unwrap_or_default();
            let named = |command| {
                let found = context.find(command, value).map(|(index, _)| Source::Directive(index));
                found.ok_or_else(|| Error::NotAStorage {
                    key: key.into(),
                    command,
                    name: value.into(),
                })
            };
            let source = match key {
                _ if key.starts_with("DW_JOB_") => named("jobdw")?,
                _ if key.starts_with("DW_PERSISTENT_") => named("persistentdw")?,
                _ if key.starts_with(GLOBAL_PREFIX) => {
                    Source::Global(context.global_path(key, word.unwrap_or_default())?)
                }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Directives;
    use crate::request::Request;

    fn parse(keys: &str, other: &str) -> Result<Request, Error> {
        let line = format!("#DW container name=ab profile=cd {keys}");
        let scratch = "#DW jobdw type=xfs capacity=1GiB name=my-scratch".into();
        let lines = vec![line, scratch, format!("#DW {other}")];
        Directives::new(lines, Default::default()).request(0).cloned()
    }

    #[test]
    fn each_key_finds_its_own_kind_of_storage() {
        let keys = "DW_JOB_x=my-scratch DW_PERSISTENT_x=my-scratch DW_GLOBAL_x=/lus//a/./'$(b)'/";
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
            ("DW_GLOBAL_x=lus/a", "", "DW_GLOBAL_x \"lus/a\" is relative"),
            ("DW_GLOBAL_x=/lus/../..", "", "climbs out"),
            ("DW_GLOBAL_x=/", "", "must be a path in a global file system"),
            ("", "container name=ef profile=cd", "only one container directive"),
        ];
        for (keys, other, expected) in cases {
            let message = parse(keys, other).unwrap_err().to_string();
            assert!(message.contains(expected), "{keys}: {message}");
        }
    }
}
