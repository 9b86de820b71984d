//! All of one job's directives, read once.

use std::collections::HashSet;

use jiff::Timestamp;
use warren_api::dws::{StorageType, Workflow};
use warren_mover::s3;

use super::container::GLOBAL_PREFIX;
use super::context::Context;
use super::copy::{Copy, Direction, Location};
use super::dataset::Dataset;
use super::error::Error;
use super::path::{JOB_PREFIX, PERSISTENT_PREFIX};
use super::request::Request;
use super::submission::Submission;
use super::{Directive, command_of, paths, words};
use crate::record::{Record, Unreadable};

pub struct Directives {
    pub lines: Vec<String>,
    pub submission: Submission,
    requests: Vec<Result<Request, Error>>,
}

impl Directives {
    /// The directives of a job that has been admitted.
    pub fn new(lines: Vec<String>, submission: Submission) -> Self {
        Self::read(lines, submission, false)
    }

    /// Those of a job that asks to be. One that saves kept results repeats paths that were admitted.
    pub fn submitted(lines: Vec<String>, submission: Submission) -> Self {
        let is_new = submission.saves.is_none();
        Self::read(lines, submission, is_new)
    }

    fn read(lines: Vec<String>, submission: Submission, is_new: bool) -> Self {
        let parsed = Vec::from_iter(lines.iter().map(|line| Directive::parse(line)));
        let directives = &Vec::from_iter(parsed.iter().map(|it| it.as_ref().ok()));
        let context = Context { directives, submission: &submission, is_new };
        let read = |it: &Result<_, _>| Request::read(it.as_ref().map_err(Clone::clone)?, context);
        let mut requests = Vec::from_iter(parsed.iter().map(read));
        refuse_repeats(&mut requests);
        Self { lines, submission, requests }
    }

    /// A Workflow with no record of its submission was admitted before paths had quotes and
    /// variables. Its paths are plain text.
    pub fn of(workflow: &Workflow) -> Result<Self, Unreadable> {
        let lines = &workflow.spec.dw_directives;
        if let Some(submission) = Submission::on(workflow)? {
            return Ok(Self::new(lines.clone(), submission));
        }
        let (mut submission, created) =
            (Submission::default(), &workflow.metadata.creation_timestamp);
        submission.complete(workflow, created.as_ref().map_or(Timestamp::UNIX_EPOCH, |it| it.0));
        Ok(Self::new(lines.iter().map(|line| with_paths_quoted(line)).collect(), submission))
    }

    pub fn request(&self, index: usize) -> Result<&Request, Error> {
        let request = self.requests.get(index).ok_or(Error::Missing("a directive"))?;
        request.as_ref().map_err(Clone::clone)
    }

    /// Each that is this driver's and makes sense, with its index.
    pub fn all(&self) -> impl Iterator<Item = (usize, &Request)> + Clone {
        self.requests.iter().enumerate().filter_map(|(index, it)| Some((index, it.as_ref().ok()?)))
    }

    pub fn copies(&self, direction: Direction) -> impl Iterator<Item = (usize, &Copy)> + Clone {
        self.all().filter_map(move |(index, request)| match request {
            Request::Copy(copy) if copy.direction == direction => Some((index, copy)),
            _ => None,
        })
    }

    pub fn datasets(&self) -> impl Iterator<Item = (usize, &Dataset)> + Clone {
        self.all().filter_map(|(index, request)| match request {
            Request::Dataset(dataset) => Some((index, dataset)),
            _ => None,
        })
    }

    /// Whether a directive names an object store.
    pub fn names_store(&self) -> bool {
        self.all().any(|(_, request)| match request {
            Request::Copy(copy) => copy.source.is_in_store() || copy.destination.is_in_store(),
            Request::Dataset(dataset) => s3::is_address(&dataset.source),
            _ => false,
        })
    }

    /// Whether the job could need credentials for one, as it can if it asks for copies while it runs.
    pub fn may_use_store(&self) -> bool {
        self.names_store() || self.all().any(|(_, request)| !request.requires().is_empty())
    }

    /// Whether directive `index` is a `jobdw`.
    pub fn is_scratch(&self, index: usize) -> bool {
        matches!(self.request(index), Ok(Request::Scratch(_)))
    }

    /// The `jobdw`s that can hold files.
    pub fn scratch_file_systems(&self) -> Vec<usize> {
        let holds_files = |&index: &usize| matches!(self.request(index), Ok(Request::Scratch(it)) if it.storage_type != StorageType::Raw);
        (0..self.lines.len()).filter(holds_files).collect()
    }

    pub fn has_copy_out(&self) -> bool {
        self.copies(Direction::Out).next().is_some()
    }

    /// Each `copy_out` into a `jobdw` that no other takes anything out of.
    pub fn copies_that_save_nothing(&self) -> Vec<usize> {
        let copies = self.copies(Direction::Out);
        let is_dead_end = |storage| {
            self.is_scratch(storage)
                && copies.clone().all(|(_, it)| it.source.directive() != Some(storage))
        };
        copies
            .clone()
            .filter(|(_, it)| it.destination.directive().is_some_and(is_dead_end))
            .map(|(index, _)| index)
            .collect()
    }

    /// Each `copy_in` that reads where a `copy_out` would put a folder for each compute. The next
    /// job would not find there what this one has saved.
    pub fn copies_that_miss_results(&self) -> Vec<usize> {
        let has_folders = |copy: &Copy| {
            let storage = copy.source.directive().and_then(|it| self.request(it).ok());
            let is_job_wide = matches!(storage, Some(Request::Scratch(it)) if [StorageType::Lustre, StorageType::Shared].contains(&it.storage_type));
            !(is_job_wide || copy.merges || copy.is_checkpoint)
        };
        let misses = |read: &Copy, saved: &Copy| {
            let (Location::Global(from), Location::Global(to)) = (&read.source, &saved.destination)
            else {
                return false;
            };
            let rest = paths::beneath(to, from);
            let first = rest.as_deref().map(|it| it.trim_start_matches('/').split('/').next());
            let name = saved.source.path().rsplit('/').next().filter(|it| !it.is_empty());
            // Another name beneath the destination is other input, or a compute's folder.
            first.is_some_and(|first| first == Some("") || first == name) && read.pattern.is_empty()
        };
        let saving = Vec::from_iter(self.copies(Direction::Out).filter(|(_, it)| has_folders(it)));
        let reading = self.copies(Direction::In);
        let missing =
            reading.filter(|(_, read)| saving.iter().any(|(_, saved)| misses(read, saved)));
        missing.map(|(index, _)| index).collect()
    }

    /// Whether anything that the job writes to its storage is meant to outlast it.
    pub fn has_results(&self) -> bool {
        self.has_copy_out() || self.all().any(|(_, request)| matches!(request, Request::Use(_)))
    }
}

/// Two checkpoints in one folder would each take the other's generations for their own. Two datasets
/// with the same files would be one copy.
fn refuse_repeats(requests: &mut [Result<Request, Error>]) {
    let mut taken = HashSet::new();
    for request in requests {
        if let Ok(Request::Copy(copy)) = request
            && copy.is_checkpoint
            && !taken.insert(copy.destination.path().to_owned())
        {
            let problem = "is that of another checkpoint; give each its own";
            *request = Err(Error::Conflict { key: "destination", problem });
        } else if let Ok(Request::Dataset(dataset)) = request
            && !taken.insert(dataset.selection())
        {
            *request =
                Err(Error::Conflict { key: "source", problem: "is that of another dataset" });
        }
    }
}

/// `line` with each path spelt so that it means its own characters, after any storage's variable.
fn with_paths_quoted(line: &str) -> String {
    if !matches!(command_of(line), Ok("copy_in" | "copy_out" | "container")) {
        return line.into();
    }
    let each = line.split_whitespace().map(|word| match word.split_once('=') {
        Some((key, path))
            if ["source", "destination"].contains(&key) || key.starts_with(GLOBAL_PREFIX) =>
        {
            let is_storage =
                |it: &str| [JOB_PREFIX, PERSISTENT_PREFIX].iter().any(|p| it.starts_with(p));
            let variable = match path.strip_prefix('$').is_some_and(is_storage) {
                true => path.find('/').unwrap_or(path.len()),
                false => 0,
            };
            format!("{key}={}{}", &path[..variable], words::quoted(&path[variable..]))
        }
        _ => word.into(),
    });
    Vec::from_iter(each).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::submission::{ARRAY_JOB_ID, ARRAY_TASK_ID};

    const SCRATCH: &str = "#DW jobdw type=xfs capacity=1GiB name=my-s";

    #[test]
    fn a_workflow_from_before_paths_were_expanded_keeps_its_text() {
        let mut workflow = Workflow::default();
        let copy = "#DW copy_out source=$DW_JOB_my_s/*.h5 destination=/d/$USER/bob's-%j\u{200b}";
        workflow.spec.dw_directives = vec![SCRATCH.into(), copy.into()];
        let directives = Directives::of(&workflow).unwrap();
        let (_, copy) = directives.copies(Direction::Out).next().unwrap();
        assert_eq!(copy.source, Location::Storage { directive: 0, rest: "/*.h5".into() });
        assert_eq!(copy.destination, Location::Global("/d/$USER/bob's-%j\u{200b}".into()));
        assert_eq!(copy.pattern, "");
    }

    #[test]
    fn what_a_new_job_is_refused_for_leaves_an_admitted_one_as_it_was() {
        let copy = "#DW copy_out source=$DW_JOB_my_s destination=/d/a/../b";
        let mut workflow = Workflow::default();
        workflow.spec.dw_directives = vec![SCRATCH.into(), copy.into()];
        let new = Directives::submitted(workflow.spec.dw_directives.clone(), Default::default());
        assert!(new.request(1).unwrap_err().is_refused());
        Submission::default().put_on(&mut workflow);
        let admitted = Directives::of(&workflow).unwrap();
        let (_, copy) = admitted.copies(Direction::Out).next().unwrap();
        assert_eq!(copy.destination, Location::Global("/d/b".into()));
    }

    #[test]
    fn reading_back_from_above_the_computes_folders_is_noticed() {
        let cases = [
            ("/d/ckpt/", "copy_out source=$DW_JOB_my_s/ckpt/ destination=/d/ckpt", true),
            ("/d/ckpt", "copy_out source=$DW_JOB_my_s/ckpt destination=/d/", true),
            ("/d/ckpt/last", "copy_out source=$DW_JOB_my_s/ckpt destination=/d", true),
            ("/d/input", "copy_out source=$DW_JOB_my_s/ckpt destination=/d", false),
            ("/d/node-0/ckpt", "copy_out source=$DW_JOB_my_s/ckpt destination=/d", false),
            ("/d/ckpt", "copy_out source=$DW_JOB_my_s/ckpt destination=/d merge=true", false),
            ("/d/ckpt", "checkpoint source=$DW_JOB_my_s/ckpt destination=/d/ckpt", false),
        ];
        for (read, saving, is_missed) in cases {
            let reading = format!("#DW copy_in source={read} destination=$DW_JOB_my_s");
            let lines = vec![SCRATCH.into(), reading, format!("#DW {saving}")];
            let found = Directives::new(lines, Submission::default()).copies_that_miss_results();
            assert_eq!(found, Vec::from_iter(is_missed.then_some(1)), "{read} after {saving}");
        }
    }

    #[test]
    fn a_checkpoint_has_a_folder_to_itself_that_a_resubmitted_task_finds_again() {
        let task = Submission::default().with(ARRAY_JOB_ID, "40").with(ARRAY_TASK_ID, "7");
        let line = |to| format!("#DW checkpoint source=$DW_JOB_my_s destination={to}");
        let job = Directives::new(vec![SCRATCH.into(), line("/d"), line("/d/")], task);
        let (_, first) = job.copies(Direction::Out).next().unwrap();
        assert_eq!(first.destination.path(), "/d/task-7/");
        assert!(job.request(2).unwrap_err().to_string().contains("another checkpoint"));
    }

    #[test]
    fn a_task_gets_a_folder_unless_its_destination_names_it() {
        let task = Submission::default().with(ARRAY_JOB_ID, "40").with(ARRAY_TASK_ID, "7");
        let cases = [("/d/", Some("task-40_7")), ("/d/%A", Some("task-40_7")), ("/d/%a", None)];
        for (destination, expected) in cases {
            let copy = format!("#DW copy_out source=$DW_JOB_my_s/%a destination={destination}");
            let directives = Directives::new(vec![SCRATCH.into(), copy], task.clone());
            let (_, copy) = directives.copies(Direction::Out).next().unwrap();
            assert_eq!(copy.subfolder.as_deref(), expected, "{destination}");
        }
    }
}
