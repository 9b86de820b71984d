//! The engine's tasks, in the order that keeps memory bounded.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::sync::{Arc, Weak};

use rustix::fs::FileType;

use crate::contents::Transfer;
use crate::folder::{Folder, Place};
use crate::listing::Listing;
use crate::threads::Queue;

/// How many files the walk may run ahead. Up to here, progress knows the size of the whole copy.
const FILES_AHEAD: usize = 1 << 16;
/// While the walk is getting ahead, copying still gets one turn in this many.
const COPY_EVERY: usize = 8;

/// Anything but a folder, as the walk saw it.
pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
    pub length: u64,
    /// Whether only this node's slice of it is to be copied.
    pub is_sliced: bool,
    /// Whether the name is that of a link, and the rest describes what it leads to.
    pub is_followed: bool,
}

/// Each task on a [`Folder`] holds that folder unfinished until it has run.
pub enum Task {
    /// Start on the top of the copy.
    Start,
    /// Start on the named subfolder.
    Enter(Arc<Folder>, OsString, Place),
    /// Look at the next few names.
    List(Arc<Folder>, Listing),
    Copy(Arc<Folder>, Vec<Entry>),
    /// Take ranges of a large file, unless it is finished by then.
    Help(Weak<Transfer>),
}

impl Task {
    pub fn is_listing(&self) -> bool {
        matches!(self, Self::Enter(..) | Self::List(..))
    }
}

pub type Submit<'a> = &'a dyn Fn(Task);

#[derive(Default)]
pub struct Schedule {
    urgent: Vec<Task>,
    /// The walk's tasks by depth. Going deepest first keeps to about one path for each thread.
    walk: BTreeMap<usize, Vec<Task>>,
    copy: VecDeque<Task>,
    files_waiting: usize,
    turn: usize,
}

impl Schedule {
    fn pop_walk(&mut self) -> Option<Task> {
        let mut deepest = self.walk.last_entry()?;
        let task = deepest.get_mut().pop();
        if deepest.get().is_empty() {
            deepest.remove();
        }
        task
    }

    fn pop_copy(&mut self) -> Option<Task> {
        let task = self.copy.pop_front()?;
        if let Task::Copy(_, entries) = &task {
            self.files_waiting -= entries.len();
        }
        Some(task)
    }
}

impl Queue for Schedule {
    type Task = Task;

    fn push(&mut self, task: Task) {
        match &task {
            Task::Enter(parent, ..) => self.walk.entry(parent.depth + 1).or_default().push(task),
            Task::List(folder, _) => self.walk.entry(folder.depth).or_default().push(task),
            Task::Copy(_, entries) => {
                self.files_waiting += entries.len();
                self.copy.push_back(task);
            }
            Task::Start | Task::Help(_) => self.urgent.push(task),
        }
    }

    fn pop(&mut self) -> Option<Task> {
        if let Some(task) = self.urgent.pop() {
            return Some(task);
        }
        self.turn = (self.turn + 1) % COPY_EVERY;
        if self.turn == 0 || self.files_waiting >= FILES_AHEAD {
            self.pop_copy().or_else(|| self.pop_walk())
        } else {
            self.pop_walk().or_else(|| self.pop_copy())
        }
    }

    fn is_empty(&self) -> bool {
        self.urgent.is_empty() && self.walk.is_empty() && self.copy.is_empty()
    }
}
