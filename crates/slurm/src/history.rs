//! What has to outlast one run of a job, and so its Workflow. It lies beside the job's script.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use warren_api::dws::Workflow;
use warren_api::nnf::Arrivals;
use warren_host::files::{During, if_present};
use warren_host::versioned;
use warren_kit::Meta;

use crate::Result;
use crate::install::replace;

const VERSION: u32 = 1;
const FILE: &str = "warren-history";
/// A job that scrontab repeats is requeued for ever.
const MOST_REMARKS: usize = 4;
const MOST_COPIES: usize = 800;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct History {
    /// The latest run. One that the hooks of 4d24e0d set up is not recorded.
    pub run: Option<Run>,
    /// When the runs copied their results, by the index of each directive.
    pub copies: Vec<(usize, Arrivals)>,
    /// What the job's owner was to be told at the end of each run.
    pub remarks: Vec<String>,
    /// Whether the last remark has yet to be put in the job's comment.
    #[serde(rename = "hasNews")]
    pub has_pending_remark: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Run {
    pub workflow: String,
    pub user: u32,
    /// How often the job had been requeued before.
    pub restarts: u32,
    pub has_copy_out: bool,
    /// Whether its storage is being taken down, or has been.
    pub is_over: bool,
    /// What its user may like to know, such as how much of its scratch it used.
    pub notes: Vec<String>,
}

/// A job's history, locked: only the holder sets up or takes down the job's storage. The lock ends
/// with the process, which shows the sweep whether Slurm has killed a hook.
pub struct LockedHistory {
    pub history: History,
    folder: PathBuf,
    /// There is no lock if Slurm has purged the job, or its file system has no locks.
    _lock: Option<File>,
}

impl History {
    /// A history that cannot be read is empty. Results are then kept or diverted that need not have
    /// been, and none is lost.
    pub fn read(folder: &Path) -> Self {
        let read = fs::read(folder.join(FILE)).and_then(|it| versioned::decode(&it, VERSION));
        read.unwrap_or_default()
    }

    pub fn add_remark(&mut self, remark: String) {
        self.remarks.retain(|earlier| *earlier != remark);
        self.remarks.push(remark);
        self.has_pending_remark = true;
    }

    /// Every run's remark, since a new comment replaces the last, which may have named kept results.
    pub fn all_remarks(&self) -> String {
        Vec::from_iter(self.remarks.iter().rev().map(String::as_str)).join(" In an earlier run: ")
    }

    /// A Workflow that bears a job's id may be left from another job, as ids come round again.
    pub fn run_of(&self, workflow: &Workflow) -> Option<&Run> {
        self.run.as_ref().filter(|run| run.workflow == workflow.name())
    }
}

impl LockedHistory {
    pub async fn acquire(folder: PathBuf) -> Self {
        let path = folder.clone();
        let lock = move || lock_file(&path).and_then(|file| file.lock().map(|()| file)).ok();
        Self::with(folder, tokio::task::spawn_blocking(lock).await.ok().flatten())
    }

    /// The locked history, unless a hook holds the lock.
    pub fn try_acquire(folder: PathBuf) -> Option<Self> {
        let file = lock_file(&folder).ok();
        let is_taken =
            matches!(file.as_ref().map(File::try_lock), Some(Err(TryLockError::WouldBlock)));
        (!is_taken).then(|| Self::with(folder, file))
    }

    fn with(folder: PathBuf, lock: Option<File>) -> Self {
        Self { history: History::read(&folder), folder, _lock: lock }
    }

    pub fn update(&mut self, change: impl FnOnce(&mut History)) -> Result<()> {
        change(&mut self.history);
        let History { copies, remarks, .. } = &mut self.history;
        copies.drain(..copies.len().saturating_sub(MOST_COPIES));
        remarks.drain(..remarks.len().saturating_sub(MOST_REMARKS));
        if if_present(fs::metadata(&self.folder)).during("find", &self.folder)?.is_none() {
            return Ok(());
        }
        replace(&self.folder.join(FILE), &versioned::line(VERSION, &self.history), 0o600, None)
    }
}

fn lock_file(folder: &Path) -> io::Result<File> {
    File::create(folder.join("warren-lock"))
}
