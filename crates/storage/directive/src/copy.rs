//! What a `copy_in` or a `copy_out` asks for.

use warren_api::dws::{StorageType, WorkflowState};
use warren_api::nnf::FollowedLinks;

use super::Directive;
use super::context::Context;
use super::error::Error;
use super::path::{JOB_PREFIX, PERSISTENT_PREFIX, Path};

#[derive(Clone, Debug, PartialEq)]
pub struct Copy {
    pub direction: Direction,
    pub source: Location,
    /// What to match beneath the source. Empty if the source is itself what is copied.
    pub pattern: String,
    pub destination: Location,
    /// The folder in the destination that keeps this task of an array apart from the others.
    pub subfolder: Option<String>,
    /// Nothing if the directive does not say.
    pub links: Option<FollowedLinks>,
    pub is_optional: bool,
    pub profile: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    In,
    Out,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    /// In the storage of a `jobdw` or `persistentdw`. `rest` is empty or starts with a slash.
    Storage {
        directive: usize,
        rest: String,
    },
    Global(String),
}

impl Copy {
    pub(super) fn read(
        direction: Direction,
        directive: &Directive,
        context: Context,
    ) -> Result<Self, Error> {
        let end = |key| {
            let word = directive.word(key).ok_or(Error::Missing(key))?;
            let path = context.path(key, word)?;
            Ok::<_, Error>((Location::of(&path, key, word, context)?, path, word))
        };
        let ((source, from, _), (destination, to, word)) = (end("source")?, end("destination")?);
        if !to.pattern.is_empty() {
            return Err(Error::Pattern { key: "destination".into(), path: word.into() });
        }
        let (key, working) = match direction {
            Direction::In => ("destination", &destination),
            Direction::Out => ("source", &source),
        };
        if working.directive().is_none() {
            return Err(Error::GlobalWorkingStorage { key, command: direction.command() });
        }
        let refuse =
            |key, value: &str, expected| Error::Choice { key, value: value.into(), expected };
        let links = match directive.value("links").as_deref() {
            None => None,
            Some("keep") => Some(FollowedLinks::Nothing),
            Some("follow") => Some(FollowedLinks::FilesAndFolders),
            Some(other) => return Err(refuse("links", other, "keep or follow")),
        };
        let optional = directive.value("optional").unwrap_or("false".into());
        let is_optional =
            optional.parse().map_err(|_| refuse("optional", &optional, "true or false"))?;
        let is_own_scratch = to.storage.as_ref().is_some_and(|it| it.starts_with(JOB_PREFIX));
        let is_shared = direction == Direction::Out && !to.names_task && !is_own_scratch;
        Ok(Self {
            direction,
            source,
            pattern: from.pattern,
            destination,
            subfolder: context.submission.task_folder().filter(|_| is_shared),
            links,
            is_optional,
            profile: directive.value("profile").map(String::from),
        })
    }
}

impl Direction {
    pub fn command(self) -> &'static str {
        match self {
            Self::In => "copy_in",
            Self::Out => "copy_out",
        }
    }

    /// The state in which such copies are made.
    pub fn state(self) -> WorkflowState {
        match self {
            Self::In => WorkflowState::DataIn,
            Self::Out => WorkflowState::DataOut,
        }
    }
}

impl Location {
    /// The directive in whose storage this lies.
    pub fn directive(&self) -> Option<usize> {
        if let Self::Storage { directive, .. } = self { Some(*directive) } else { None }
    }

    /// The path within the storage, or the absolute one.
    pub fn path(&self) -> &str {
        let (Self::Storage { rest: path, .. } | Self::Global(path)) = self;
        path
    }

    fn of(path: &Path, key: &'static str, word: &str, context: Context) -> Result<Self, Error> {
        let Some(variable) = &path.storage else {
            // A pattern that starts at the very top has nothing before it.
            let plain = if path.plain.is_empty() { "/" } else { &path.plain };
            return Ok(Self::Global(plain.into()));
        };
        let (command, name) = match variable.strip_prefix(JOB_PREFIX) {
            Some(name) => ("jobdw", name),
            None => ("persistentdw", variable.trim_start_matches(PERSISTENT_PREFIX)),
        };
        let name = name.replace('_', "-");
        let Some((directive, storage)) = context.find(command, &name) else {
            return Err(Error::NoSuchStorage { key, path: word.into(), command, name });
        };
        if storage.value("type").as_deref() == Some(StorageType::Raw.as_str()) {
            return Err(Error::Raw(name));
        }
        Ok(Self::Storage { directive, rest: path.plain.clone() })
    }
}
