//! What a directive asks of this driver. A site may have loosened the rules that admitted it,
//! so nothing is taken for granted.

use warren_api::UnknownWord;
use warren_api::dws::{ErrorType, Severity, StorageType};

use super::container::Container;
use super::{Directive, SyntaxError, capacity};
use crate::outcome::Fault;
use crate::paths;

const JOB_PREFIX: &str = "$DW_JOB_";
const PERSISTENT_PREFIX: &str = "$DW_PERSISTENT_";
/// How the name of a job's storage starts when it is kept as persistent storage.
pub const KEPT_PREFIX: &str = "kept-";
/// The name goes into labels, and into the names of other objects.
const LONGEST_PERSISTENT_NAME: usize = 50;

#[derive(Debug, PartialEq)]
pub enum Request {
    Scratch(NewStorage),
    Create(NewStorage),
    Use(Use),
    Destroy { name: String },
    Copy(Copy),
    Container(Container),
}

#[derive(Debug, PartialEq)]
pub struct NewStorage {
    pub name: String,
    pub storage_type: StorageType,
    /// Only a Lustre management target on its own has none.
    pub bytes: Option<u64>,
    pub profile: Option<String>,
    pub requires: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Use {
    pub name: String,
    pub requires: Vec<String>,
    /// The first directive that names this storage. It does the mounting for any that repeat it.
    pub first: usize,
}

#[derive(Debug, PartialEq)]
pub struct Copy {
    pub direction: Direction,
    pub source: Location,
    pub destination: Location,
    pub profile: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    In,
    Out,
}

#[derive(Debug, PartialEq)]
pub enum Location {
    /// In the storage of a `jobdw` or `persistentdw`. `rest` is empty or starts with a slash.
    Storage {
        directive: usize,
        rest: String,
    },
    Global(String),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("capacity {0}")]
    Capacity(#[from] capacity::Error),
    #[error("{0} needs a value")]
    Missing(&'static str),
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error("type {0}")]
    Type(#[from] UnknownWord),
    #[error("{0} must be a job's only directive")]
    NotAlone(String),
    #[error("persistent storage may have a name of at most {LONGEST_PERSISTENT_NAME} characters")]
    LongName,
    #[error("names that start with {KEPT_PREFIX} are for results that could not be staged out")]
    ReservedName,
    #[error("{0} is raw storage, which has no files to copy")]
    Raw(String),
    #[error(
        "{key} is empty; if a shell expanded {JOB_PREFIX}name, put the directive in single quotes"
    )]
    EmptyPath { key: &'static str },
    #[error("{key} {path:?} must be an absolute path, or start with {JOB_PREFIX}name")]
    RelativePath { key: &'static str, path: String },
    #[error("{key} {path:?} climbs out of its file system")]
    Escapes { key: &'static str, path: String },
    #[error("{key} {path:?} holds a NUL character")]
    Nul { key: &'static str, path: String },
    #[error("{key} {path:?} needs a {command} directive with name={name}")]
    NoSuchStorage { key: &'static str, path: String, command: &'static str, name: String },
    #[error(
        "the {key} of a {command} must be the job's storage, written {JOB_PREFIX}name or {PERSISTENT_PREFIX}name"
    )]
    GlobalWorkingStorage { key: &'static str, command: &'static str },
    #[error("a job may have only one container directive")]
    SecondContainer,
    #[error("{key} needs a {command} directive with name={name}")]
    NotAStorage { key: String, command: &'static str, name: String },
    #[error("{key} {path:?} must be an absolute path in a global file system")]
    NotAPath { key: String, path: String },
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::User, Severity::Fatal)
    }
}

impl Request {
    /// Reads `line`, which may refer to others among a workflow's `directives`.
    pub fn parse(line: &str, directives: &[String]) -> Result<Self, Error> {
        let directive = Directive::parse(line)?;
        match directive.command {
            "jobdw" => {
                required(&directive, "capacity")?;
                NewStorage::read(&directive).map(Self::Scratch)
            }
            command @ ("create_persistent" | "destroy_persistent") if directives.len() > 1 => {
                Err(Error::NotAlone(command.into()))
            }
            "create_persistent" => {
                if persistent_name(&directive)?.starts_with(KEPT_PREFIX) {
                    return Err(Error::ReservedName);
                }
                NewStorage::read(&directive).map(Self::Create)
            }
            "destroy_persistent" => Ok(Self::Destroy { name: persistent_name(&directive)? }),
            "persistentdw" => {
                let name = persistent_name(&directive)?;
                let first =
                    find(directives, directive.command, &name).map_or(0, |(first, _)| first);
                Ok(Self::Use(Use { name, requires: requires(&directive), first }))
            }
            "copy_in" => Copy::read(Direction::In, &directive, directives).map(Self::Copy),
            "copy_out" => Copy::read(Direction::Out, &directive, directives).map(Self::Copy),
            "container" => Container::read(&directive, directives).map(Self::Container),
            other => Err(Error::Unsupported(other.into())),
        }
    }

    /// Each of a workflow's `directives` that is this driver's and makes sense, with its index.
    pub fn all(directives: &[String]) -> impl Iterator<Item = (usize, Self)> {
        let requests = directives.iter().map(|line| Self::parse(line, directives));
        requests.enumerate().filter_map(|(index, request)| Some((index, request.ok()?)))
    }

    /// Whether it is for a job's own storage, on the nodes that its computes are attached to.
    pub fn is_local_scratch(&self) -> bool {
        matches!(self, Self::Scratch(scratch) if scratch.storage_type != StorageType::Lustre)
    }

    /// The variable in which the job finds the storage of directive `index`, if it mounts any.
    pub fn variable(&self, index: usize) -> Option<String> {
        let (prefix, name) = match self {
            Self::Scratch(scratch) => (JOB_PREFIX, &scratch.name),
            Self::Use(used) if used.first == index => (PERSISTENT_PREFIX, &used.name),
            _ => return None,
        };
        Some(format!("{}{}", &prefix[1..], name.replace('-', "_")))
    }
}

impl NewStorage {
    fn read(directive: &Directive) -> Result<Self, Error> {
        Ok(Self {
            name: required(directive, "name")?.into(),
            storage_type: required(directive, "type")?.parse()?,
            bytes: directive.value("capacity").map(capacity::parse).transpose()?,
            profile: directive.value("profile").map(String::from),
            requires: requires(directive),
        })
    }
}

impl Copy {
    fn read(direction: Direction, directive: &Directive, all: &[String]) -> Result<Self, Error> {
        let source = Location::read("source", directive, all)?;
        let destination = Location::read("destination", directive, all)?;
        let (key, working) = match direction {
            Direction::In => ("destination", &destination),
            Direction::Out => ("source", &source),
        };
        if working.directive().is_none() {
            return Err(Error::GlobalWorkingStorage { key, command: direction.command() });
        }
        let profile = directive.value("profile").map(String::from);
        Ok(Self { direction, source, destination, profile })
    }
}

impl Direction {
    pub fn command(self) -> &'static str {
        match self {
            Self::In => "copy_in",
            Self::Out => "copy_out",
        }
    }
}

impl Location {
    /// The directive in whose storage this lies.
    pub fn directive(&self) -> Option<usize> {
        if let Self::Storage { directive, .. } = self { Some(*directive) } else { None }
    }

    fn read(key: &'static str, directive: &Directive, all: &[String]) -> Result<Self, Error> {
        let path = required(directive, key)?;
        let escapes = || Error::Escapes { key, path: path.into() };
        let prefixes = [(JOB_PREFIX, "jobdw"), (PERSISTENT_PREFIX, "persistentdw")];
        let named = prefixes
            .iter()
            .find_map(|(prefix, command)| Some((path.strip_prefix(prefix)?, *command)));
        if path.contains('\0') {
            Err(Error::Nul { key, path: path.into() })
        } else if let Some((named, command)) = named {
            let (name, rest) = named.split_at(named.find('/').unwrap_or(named.len()));
            let name = name.replace('_', "-");
            let Some((directive, storage)) = find(all, command, &name) else {
                return Err(Error::NoSuchStorage { key, path: path.into(), command, name });
            };
            if storage.value("type") == Some(StorageType::Raw.as_str()) {
                return Err(Error::Raw(name));
            }
            Ok(Self::Storage { directive, rest: paths::normalise(rest).ok_or_else(escapes)? })
        } else if path.starts_with('/') {
            paths::normalise(path).map(Self::Global).ok_or_else(escapes)
        } else if path.is_empty() {
            Err(Error::EmptyPath { key })
        } else {
            Err(Error::RelativePath { key, path: path.into() })
        }
    }
}

/// The first of `all` that has this command and name, however it spells a dash.
pub(super) fn find<'a>(
    all: &'a [String],
    command: &str,
    name: &str,
) -> Option<(usize, Directive<'a>)> {
    let is_named = |other: &str| other.replace('_', "-") == name.replace('_', "-");
    let mut parsed =
        all.iter().enumerate().filter_map(|(i, line)| Some((i, Directive::parse(line).ok()?)));
    parsed.find(|(_, other)| other.command == command && other.value("name").is_some_and(is_named))
}

fn persistent_name(directive: &Directive) -> Result<String, Error> {
    let name = required(directive, "name")?;
    if name.len() > LONGEST_PERSISTENT_NAME { Err(Error::LongName) } else { Ok(name.into()) }
}

fn requires(directive: &Directive) -> Vec<String> {
    directive.value("requires").iter().flat_map(|list| list.split(',')).map(String::from).collect()
}

pub(super) fn required<'a>(directive: &Directive<'a>, key: &'static str) -> Result<&'a str, Error> {
    directive.value(key).ok_or(Error::Missing(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Request, Error> {
        let scratch = "#DW jobdw type=xfs capacity=1GiB name=my-scratch".to_owned();
        let raw = "#DW jobdw type=raw capacity=1GiB name=disk".to_owned();
        Request::parse(line, &[line.to_owned(), scratch, raw])
    }

    #[test]
    fn a_copy_finds_its_storage_by_the_variables_spelling() {
        let copy = parse("#DW   copy_out  source=$DW_JOB_my_scratch//a/./b/ destination=/data/x=1");
        let expected = Copy {
            direction: Direction::Out,
            source: Location::Storage { directive: 1, rest: "/a/b/".into() },
            destination: Location::Global("/data/x=1".into()),
            profile: None,
        };
        assert_eq!(copy, Ok(Request::Copy(expected)));
    }

    #[test]
    fn mistakes_that_the_rules_let_through_are_caught_here() {
        let cases = [
            ("jobdw type=xfs capacity=0GiB name=ab", "capacity \"0GiB\" is no space at all"),
            ("jobdw type=xfs capacity=99999999TiB name=ab", "is too large"),
            ("jobdw type=ext4 capacity=1GiB name=ab", "type \"ext4\" is not one of: raw, xfs"),
            ("create_persistent type=xfs name=ab", "must be a job's only directive"),
            ("destroy_persistent name=ab", "must be a job's only directive"),
            (&format!("persistentdw name={}", "a".repeat(51)), "at most 50 characters"),
            ("copy_in source=/a destination=$DW_JOB_disk", "disk is raw storage"),
            ("copy_in source=/a destination=$DW_PERSISTENT_ab", "needs a persistentdw directive"),
            ("copy_in source=/a destination=", "put the directive in single quotes"),
            ("copy_in source=a destination=$DW_JOB_my_scratch", "must be an absolute path"),
            (
                "copy_in source=/a destination=$DW_JOB_other",
                "needs a jobdw directive with name=other",
            ),
            ("copy_in source=/a destination=$DW_JOB_my_scratch/a/../..", "climbs out"),
            ("copy_in source=/a\0 destination=$DW_JOB_my_scratch", "holds a NUL"),
            ("copy_in source=/a destination=/b", "the destination of a copy_in must be the job's"),
            (
                "copy_out source=/a destination=$DW_JOB_my_scratch",
                "the source of a copy_out must be",
            ),
        ];
        for (line, expected) in cases {
            let message = parse(&format!("#DW {line}")).unwrap_err().to_string();
            assert!(message.contains(expected), "{line}: {message}");
        }
    }
}
