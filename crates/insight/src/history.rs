//! The jobs that have ended. Its JSON is a promise to users.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Serialize;
use warren_api::dws::{Cause, StorageType, WorkflowState};
use warren_api::site::{self, JobUsage, Outcome};

use crate::graph::Graph;
use crate::kind::Kind;
use crate::object::{Details, Id, Object};
use crate::rows::{Owner, Row};

#[derive(Debug, Serialize)]
pub struct History {
    pub time: Timestamp,
    /// The latest comes first.
    pub jobs: Vec<EndedJob>,
    pub notes: Vec<String>,
}

/// Its row has the job's own name, and the time at which it ended.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EndedJob {
    #[serde(flatten)]
    pub row: Row,
    pub scheduler: String,
    pub job_id: String,
    #[serde(flatten)]
    pub owner: Owner,
    pub outcome: Outcome,
    pub unfinished_state: Option<WorkflowState>,
    pub cause: Option<Cause>,
    /// The storage that still holds results which were not saved.
    pub results_in: Vec<Id>,
    pub submitted: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    #[serde(flatten)]
    pub used: Used,
}

/// What a job has used. Unlike in the API, no field is ever left out.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Used {
    pub started: Option<Timestamp>,
    pub computes: usize,
    pub storage: Vec<StorageUse>,
    pub staged_in: Staged,
    pub staged_out: Staged,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageUse {
    pub name: String,
    #[serde(rename = "type")]
    pub storage_type: StorageType,
    pub capacity_bytes: u64,
    pub held_bytes: u64,
    pub peak_bytes: Option<u64>,
    pub ran_full: bool,
}

#[derive(Debug, Serialize)]
pub struct Staged {
    pub bytes: u64,
    pub seconds: f64,
}

impl History {
    pub fn of(graph: &Graph) -> Self {
        Self { time: graph.now, jobs: ended_jobs(graph).collect(), notes: graph.notes() }
    }
}

/// The latest comes first.
pub(crate) fn ended_jobs(graph: &Graph) -> impl Iterator<Item = EndedJob> {
    let mut records = Vec::from_iter(graph.of_kind(Kind::JobRecord));
    records.sort_by_key(|record| Reverse(record.since));
    records.into_iter().filter_map(|record| EndedJob::of(graph, record))
}

impl EndedJob {
    pub(crate) fn of(graph: &Graph, object: &Object) -> Option<Self> {
        let Details::Record(record) = &object.details else { return None };
        let name = Id::new(Kind::Workflow, &object.id.namespace, &record.workflow).short();
        Some(Self {
            row: Row { name, detail: object.message.clone(), ..Row::of(object, None, graph.now) },
            scheduler: record.wlm_id.clone(),
            job_id: record.job_id.clone(),
            owner: Owner::of(graph, object),
            outcome: record.outcome,
            unfinished_state: record.interruption.as_ref().map(|it| it.state),
            cause: record.interruption.as_ref().and_then(|it| it.cause),
            results_in: graph.existing(&object.blocked_by).map(|it| it.id.clone()).collect(),
            submitted: record.submitted.as_ref().map(|time| time.0),
            ended: object.since,
            used: Used::from(&record.usage),
        })
    }
}

impl From<&JobUsage> for Used {
    fn from(usage: &JobUsage) -> Self {
        let storage = usage.storage.iter().map(|it| StorageUse {
            name: it.name.clone(),
            storage_type: it.storage_type,
            capacity_bytes: it.capacity_bytes,
            held_bytes: it.held_bytes,
            peak_bytes: it.peak_bytes,
            ran_full: it.ran_full,
        });
        let staged = |it: &site::Staged| Staged { bytes: it.bytes, seconds: it.seconds };
        Self {
            started: usage.started.as_ref().map(|time| time.0),
            computes: usage.computes,
            storage: storage.collect(),
            staged_in: staged(&usage.staged_in),
            staged_out: staged(&usage.staged_out),
        }
    }
}
