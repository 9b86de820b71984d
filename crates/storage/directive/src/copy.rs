//! What a `copy_in`, a `copy_out` or a `checkpoint` asks for.

use std::time::Duration;

use warren_api::dws::{StorageType, WorkflowState};
use warren_api::nnf::FollowedLinks;
use warren_meta::time;
use warren_mover::{Exclusions, s3};

use super::context::{Context, flag};
use super::error::Error;
use super::path::{JOB_PREFIX, PERSISTENT_PREFIX, Path};
use super::submission::ARRAY_TASK_ID;
use super::{CHECKPOINT, Directive};

/// How often a checkpoint is saved if its directive does not say.
const USUAL_INTERVAL: Duration = Duration::from_secs(600);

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
    /// The patterns of what to leave out.
    pub excluded: Vec<String>,
    /// Whether what is written is read back and compared.
    pub verifies: bool,
    /// Whether the computes' results land together, with no folder for each.
    pub merges: bool,
    /// How often the copy is also made while the job runs.
    pub every: Option<Duration>,
    /// A checkpoint is a copy out that makes generations, and whose newest is staged in first.
    pub is_checkpoint: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    In,
    Out,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    /// In the storage of a `jobdw` or `persistentdw`. `rest` is empty or starts with a slash.
    Storage { directive: usize, rest: String },
    /// A path in a global file system or a claim, or an `s3://` address.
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
        let is_checkpoint = directive.command == CHECKPOINT;
        let (key, working) = match direction {
            Direction::In => ("destination", &destination),
            Direction::Out => ("source", &source),
        };
        if working.directive().is_none() {
            let command = if is_checkpoint { CHECKPOINT } else { direction.command() };
            return Err(Error::GlobalWorkingStorage { key, command });
        }
        let links = read_links(directive)?;
        let every = directive.value("every").map(|text| {
            let interval = time::parse_duration(&text).filter(|it| it.as_secs() >= 1);
            interval.ok_or_else(|| refuse("every", &text, "a time from 1s, such as 90s, 10m or 2h"))
        });
        let is_own_scratch = to.storage.as_ref().is_some_and(|it| it.starts_with(JOB_PREFIX));
        let is_shared = direction == Direction::Out && !to.names_task && !is_own_scratch;
        // Nobody can know beforehand which node a pod will have, and so where to find its results.
        let is_pods_result =
            context.submission.pod.is_some() && direction == Direction::Out && !is_checkpoint;
        let copy = Self {
            direction,
            source,
            pattern: from.pattern,
            destination,
            subfolder: context.submission.task_folder().filter(|_| is_shared),
            links,
            is_optional: flag(directive, "optional")?,
            profile: directive.value("profile").map(String::from),
            excluded: read_exclusions(directive)?,
            verifies: flag(directive, "verify")?,
            merges: flag(directive, "merge")? || is_pods_result,
            every: every.transpose()?.or(is_checkpoint.then_some(USUAL_INTERVAL)),
            is_checkpoint,
        };
        copy.check_destination(context)?;
        if is_checkpoint { copy.into_checkpoint(context) } else { Ok(copy) }
    }

    fn check_destination(&self, context: Context) -> Result<(), Error> {
        let storage = self.destination.directive().and_then(|it| *context.directives.get(it)?);
        let problem = match storage {
            Some(_) if self.every.is_some() => {
                "has to be in a global file system, for a copy that is made while the job runs"
            }
            Some(storage) if flag(storage, "readonly") == Ok(true) => {
                "is in storage that the job has asked for with readonly=true"
            }
            _ => return Ok(()),
        };
        Err(Error::Conflict { key: "destination", problem })
    }

    fn into_checkpoint(mut self, context: Context) -> Result<Self, Error> {
        let conflict = |key, problem| Err(Error::Conflict { key, problem });
        let storage = self.source.directive().and_then(|it| *context.directives.get(it)?);
        let is_kept = context.submission.saves.is_some();
        if !self.pattern.is_empty() {
            return conflict("source", "cannot be a pattern in a checkpoint; use exclude= instead");
        } else if self.destination.is_in_store() {
            let problem = "of a checkpoint has to be in a global file system; for an object store, use copy_out with every=";
            return conflict("destination", problem);
        } else if !is_kept && storage.is_some_and(|it| it.command != "jobdw") {
            return conflict("source", "has to be in a jobdw, as persistent storage lasts anyway");
        }
        let mut folder = self.destination.path().trim_end_matches('/').to_owned();
        // An array that is submitted again has a new id, and each task still has to find its state.
        if let Some(own) = self.subfolder.take() {
            let task = context.submission.variable(ARRAY_TASK_ID);
            folder = format!("{folder}/{}", task.map_or(own, |task| format!("task-{task}")));
        }
        Ok(Self { destination: Location::Global(folder + "/"), ..self })
    }
}

fn refuse(key: &'static str, value: &str, expected: &'static str) -> Error {
    Error::Choice { key, value: value.into(), expected }
}

/// Nothing if the directive does not say.
pub(super) fn read_links(directive: &Directive) -> Result<Option<FollowedLinks>, Error> {
    match directive.value("links").as_deref() {
        None => Ok(None),
        Some("keep") => Ok(Some(FollowedLinks::Nothing)),
        Some("follow") => Ok(Some(FollowedLinks::FilesAndFolders)),
        Some(other) => Err(refuse("links", other, "keep or follow")),
    }
}

/// The patterns in the value of `exclude`. It fails if one of them is malformed or would never match.
pub(super) fn read_exclusions(directive: &Directive) -> Result<Vec<String>, Error> {
    let Some(text) = directive.value("exclude") else { return Ok(Vec::new()) };
    let patterns = Vec::from_iter(text.split(',').map(String::from));
    let is_plain = !text.contains(['$', '{', '}']);
    let expected = "patterns, with commas between them, and no variables or braces";
    (is_plain && Exclusions::parse(&patterns).is_ok())
        .then_some(patterns)
        .ok_or_else(|| refuse("exclude", &text, expected))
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

    pub fn is_in_store(&self) -> bool {
        matches!(self, Self::Global(path) if s3::is_address(path))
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
            let pod = context.submission.pod.as_ref();
            return Ok(Self::Global(pod.map_or(plain.into(), |pod| pod.on_node(plain))));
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
