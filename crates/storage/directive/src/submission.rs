//! The circumstances in which a job was submitted, which its directives' paths and the fate of
//! the files at its destinations depend on.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde::{Deserialize, Serialize};
use warren_api::dws::Workflow;
use warren_api::nnf::Arrivals;

use crate::pod::PodTerms;
use crate::record::Record;

pub const USER: &str = "USER";
pub const HOME: &str = "HOME";
pub const JOB_ID: &str = "JOB_ID";
pub const SLURM_JOB_ID: &str = "SLURM_JOB_ID";
pub const SLURM_JOB_NAME: &str = "SLURM_JOB_NAME";
pub const SLURM_SUBMIT_DIR: &str = "SLURM_SUBMIT_DIR";
pub const ARRAY_JOB_ID: &str = "SLURM_ARRAY_JOB_ID";
pub const ARRAY_TASK_ID: &str = "SLURM_ARRAY_TASK_ID";

/// Every variable that some scheduler gives.
pub const VARIABLES: [&str; 8] = [
    USER,
    HOME,
    JOB_ID,
    SLURM_JOB_ID,
    SLURM_JOB_NAME,
    SLURM_SUBMIT_DIR,
    ARRAY_JOB_ID,
    ARRAY_TASK_ID,
];

/// A scheduler may put this on a new Workflow. Admission adds what it knows itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Submission {
    /// The job may replace what arrived at its destinations before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<MicroTime>,
    /// Where relative paths start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// What earlier runs and failed attempts of this job copied, by the directive's index.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub earlier_copies: BTreeMap<String, Vec<Arrivals>>,
    /// What the job staged in, once its copies are no longer there to tell.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub staged_in: Vec<Arrivals>,
    /// What the job knows of each of its checkpoints, by the checkpoint's folder.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub checkpoints: BTreeMap<String, Resumed>,
    /// Set on a job that only saves what another left in kept storage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saves: Option<Saving>,
    /// Set on the job of a Kubernetes pod, and on one that saves what such a job left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodTerms>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Saving {
    /// The name of the kept storage.
    pub storage: String,
    /// Where the job that wrote to it had it mounted.
    pub mounted_at: String,
    /// Whether all of it goes to a new place, and not where that job had asked.
    pub is_redirected: bool,
}

/// What a job has to know to save a checkpoint that it has restored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Resumed {
    /// What the job's generations know it by.
    pub job: String,
    /// The generation that the job began with, or 0.
    pub generation: u32,
    pub ranks: usize,
    /// Each rank's place among the allocations of the storage, unless that is the rank itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allocations: Vec<usize>,
    /// The fingerprint of the state that was last restored or saved.
    pub saved: u64,
    /// That of the last state that the job had finished writing, once it has ended.
    pub at_rest: Option<u64>,
    /// Whether the job is known not to have been killed, once its storage is kept.
    pub has_ended_by_itself: Option<bool>,
}

impl Record for Submission {
    const ANNOTATION: &str = "warren.internal/submission";
    const VERSION: u32 = 1;
}

impl Submission {
    /// For checking a script that any scheduler may be given: everything is known.
    pub fn of_any_job() -> Self {
        let folder = "/folder".repeat(64);
        let value = |name| if [HOME, SLURM_SUBMIT_DIR].contains(&name) { &folder } else { "1" };
        let variables = VARIABLES.map(|name| (name.to_owned(), value(name).to_owned())).into();
        Self { variables, folder: Some(folder), ..Self::default() }
    }

    pub fn with(mut self, name: &str, value: impl Into<String>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Adds what the Workflow itself tells, where the scheduler has not said otherwise.
    pub fn complete(&mut self, workflow: &Workflow, now: Timestamp) {
        let id = warren_meta::text::spelled(&workflow.spec.job_id);
        self.variables.entry(JOB_ID.into()).or_insert(id);
        self.time.get_or_insert(MicroTime(now));
    }

    /// An empty value counts as unknown, since a path would silently lose a folder by it.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The folder that keeps one task of an array, or one pod of a Job, apart from the others.
    pub fn task_folder(&self) -> Option<String> {
        if let Some(pod) = &self.pod {
            return pod.folder.clone();
        }
        Some(format!("task-{}_{}", self.variable(ARRAY_JOB_ID)?, self.variable(ARRAY_TASK_ID)?))
    }

    /// The folder that takes the job's results when they may not replace others.
    pub fn diversion_folder(&self) -> String {
        let id = self.variable(JOB_ID).unwrap_or("unnamed").chars().take(48);
        let plain = id.map(|c| if c.is_alphanumeric() || "._-".contains(c) { c } else { '_' });
        format!("job-{}", String::from_iter(plain))
    }

    pub fn earlier_copies_of(&self, directive: usize) -> &[Arrivals] {
        self.earlier_copies.get(&directive.to_string()).map_or(&[], Vec::as_slice)
    }

    /// Only the latest are remembered, so that the record stays small. A repeated copy needs many.
    pub fn add_earlier_copy(&mut self, directive: usize, copy: Arrivals) {
        let most = (256 / self.earlier_copies.len().max(1)).max(8);
        let copies = self.earlier_copies.entry(directive.to_string()).or_default();
        if !copies.contains(&copy) {
            copies.push(copy);
            copies.drain(..copies.len().saturating_sub(most));
        }
    }
}
