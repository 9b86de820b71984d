//! What a directive asks of this driver. A site may have loosened the rules that admitted it,
//! so nothing is taken for granted.

use warren_api::dws::{ErrorType, Severity, StorageType};

use super::{Directive, SyntaxError, capacity};
use crate::outcome::Fault;
use crate::paths;

const JOB_PREFIX: &str = "$DW_JOB_";

#[derive(Debug, PartialEq)]
pub enum Request {
    Scratch(Scratch),
    Copy(Copy),
}

#[derive(Debug, PartialEq)]
pub struct Scratch {
    pub name: String,
    pub bytes: u64,
    pub profile: Option<String>,
    pub requires: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Copy {
    pub direction: Direction,
    pub source: Location,
    pub destination: Location,
    /// The `jobdw` whose allocations each get a copy of their own, or give one.
    pub working_storage: usize,
    pub profile: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    In,
    Out,
}

#[derive(Debug, PartialEq)]
pub enum Location {
    /// `rest` is empty or starts with a slash.
    Scratch {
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
    #[error("{0} is not supported; warren serves jobdw with type=xfs, copy_in and copy_out")]
    Unsupported(String),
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
    #[error("{key} {path:?} needs a jobdw directive with name={name}")]
    NoSuchScratch { key: &'static str, path: String, name: String },
    #[error("the {key} of a {command} must be the job's own storage, written {JOB_PREFIX}name")]
    GlobalWorkingStorage { key: &'static str, command: &'static str },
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
            "jobdw" => Scratch::read(&directive).map(Self::Scratch),
            "copy_in" => Copy::read(Direction::In, &directive, directives).map(Self::Copy),
            "copy_out" => Copy::read(Direction::Out, &directive, directives).map(Self::Copy),
            other => Err(Error::Unsupported(other.into())),
        }
    }
}

impl Scratch {
    fn read(directive: &Directive) -> Result<Self, Error> {
        let storage_type = required(directive, "type")?;
        if storage_type != StorageType::Xfs.as_str() {
            return Err(Error::Unsupported(format!("type={storage_type}")));
        }
        let requires = directive.value("requires").into_iter().flat_map(|list| list.split(','));
        Ok(Self {
            name: required(directive, "name")?.into(),
            bytes: capacity::parse(required(directive, "capacity")?)?,
            profile: directive.value("profile").map(String::from),
            requires: requires.map(String::from).collect(),
        })
    }

    /// The variable in which the job finds its mount.
    pub fn variable(&self) -> String {
        format!("DW_JOB_{}", self.name.replace('-', "_"))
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
        let &Location::Scratch { directive: working_storage, .. } = working else {
            return Err(Error::GlobalWorkingStorage { key, command: direction.command() });
        };
        let profile = directive.value("profile").map(String::from);
        Ok(Self { direction, source, destination, working_storage, profile })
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
    fn read(key: &'static str, directive: &Directive, all: &[String]) -> Result<Self, Error> {
        let path = required(directive, key)?;
        let escapes = || Error::Escapes { key, path: path.into() };
        if path.contains('\0') {
            Err(Error::Nul { key, path: path.into() })
        } else if let Some(named) = path.strip_prefix(JOB_PREFIX) {
            let (name, rest) = named.split_at(named.find('/').unwrap_or(named.len()));
            let name = name.replace('_', "-");
            let is_it = |line: &String| {
                Directive::parse(line).is_ok_and(|other| {
                    other.command == "jobdw"
                        && other.value("name").is_some_and(|other| other.replace('_', "-") == name)
                })
            };
            let Some(directive) = all.iter().position(is_it) else {
                return Err(Error::NoSuchScratch { key, path: path.into(), name });
            };
            Ok(Self::Scratch { directive, rest: paths::normalise(rest).ok_or_else(escapes)? })
        } else if path.starts_with("$DW_PERSISTENT_") {
            Err(Error::Unsupported("persistent storage".into()))
        } else if path.starts_with('/') {
            paths::normalise(path).map(Self::Global).ok_or_else(escapes)
        } else if path.is_empty() {
            Err(Error::EmptyPath { key })
        } else {
            Err(Error::RelativePath { key, path: path.into() })
        }
    }
}

fn required<'a>(directive: &Directive<'a>, key: &'static str) -> Result<&'a str, Error> {
    directive.value(key).ok_or(Error::Missing(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Request, Error> {
        let scratch = "#DW jobdw type=xfs capacity=1GiB name=my-scratch".to_owned();
        Request::parse(line, &[line.to_owned(), scratch])
    }

    #[test]
    fn a_copy_finds_its_storage_by_the_variables_spelling() {
        let copy = parse("#DW   copy_out  source=$DW_JOB_my_scratch//a/./b/ destination=/data/x=1");
        let expected = Copy {
            direction: Direction::Out,
            source: Location::Scratch { directive: 1, rest: "/a/b/".into() },
            destination: Location::Global("/data/x=1".into()),
            working_storage: 1,
            profile: None,
        };
        assert_eq!(copy, Ok(Request::Copy(expected)));
    }

    #[test]
    fn mistakes_that_the_rules_let_through_are_caught_here() {
        let cases = [
            ("jobdw type=xfs capacity=0GiB name=ab", "capacity \"0GiB\" is no space at all"),
            ("jobdw type=xfs capacity=99999999TiB name=ab", "is too large"),
            ("jobdw type=lustre capacity=1GiB name=ab", "type=lustre is not supported"),
            ("persistentdw name=ab", "persistentdw is not supported"),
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
