//! What the page is drawn from. Nothing else reads it, so unlike [`Overview`] it may change.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::graph::Graph;
use crate::history::ended_jobs;
use crate::object::{Details, Id};
use crate::overview::Overview;
use crate::throughput::STEP_SECONDS;
use crate::usage::{AccountUsage, Usage};

const MOST_ENDED_JOBS: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct View {
    #[serde(flatten)]
    overview: Overview,
    cluster: String,
    users: Vec<AccountUsage>,
    /// How each job's copies are going, in words.
    copies: BTreeMap<Id, String>,
    step_seconds: i64,
    /// Bytes a second, in and out.
    rates: Vec<[u64; 2]>,
}

impl View {
    pub fn of(graph: &Graph, cluster: &str) -> Self {
        let mut staged = graph.staged.clone();
        for object in graph.objects() {
            if let Details::Copy(copy) = &object.details {
                staged.project(copy, graph.now);
            }
        }
        let ended_jobs = ended_jobs(graph).take(MOST_ENDED_JOBS).collect();
        let overview = Overview { ended_jobs, ..Overview::of(graph) };
        let copies = overview
            .jobs
            .iter()
            .filter_map(|job| Some((job.row.object.clone(), job.copy.as_ref()?.to_string())));
        Self {
            copies: copies.collect(),
            overview,
            cluster: cluster.into(),
            users: if graph.hides_holdings() { Vec::new() } else { Usage::of(graph).users },
            step_seconds: STEP_SECONDS,
            rates: staged.rates(graph.now),
        }
    }
}
