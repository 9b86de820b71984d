//! The whole cluster at a glance, the worst first. Its JSON is a promise to users.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde::Serialize;

use crate::chain::Chain;
use crate::graph::Graph;
use crate::kind::Kind;
use crate::object::{Details, Health, Id, Object};
use crate::text::{natural, percent};
use crate::throughput::Transfer;
use crate::timeline::Span;
use crate::why::Blocker;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub time: Timestamp,
    pub problems: Vec<Problem>,
    pub nodes: Vec<StorageNode>,
    pub jobs: Vec<Job>,
    pub persistent_storage: Vec<Row>,
    pub features: Vec<Row>,
    /// Each policy, and then its operands.
    pub gpu: Vec<Row>,
    pub machines: Vec<Row>,
    pub tpus: Vec<Row>,
    pub notes: Vec<String>,
}

/// One cause, however many objects it holds up.
#[derive(Debug, Serialize)]
pub struct Problem {
    /// The object to ask `warren why` about.
    pub object: Id,
    pub blocker: Blocker,
    /// The other objects that the same cause holds up.
    pub affects: Vec<Id>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub object: Id,
    pub name: String,
    /// The object's health, with whatever holds it up taken into account.
    pub health: Health,
    pub state: String,
    pub since: Option<Timestamp>,
    pub detail: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageNode {
    #[serde(flatten)]
    pub row: Row,
    pub used_bytes: u64,
    pub total_bytes: u64,
    pub computes: usize,
    pub computes_down: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    #[serde(flatten)]
    pub row: Row,
    pub job_id: String,
    pub user_id: u64,
    /// The sum of the copies that go the same way as an unfinished one.
    pub copy: Option<Progress>,
    pub timeline: Vec<Span>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// `in` or `out`.
    pub direction: &'static str,
    pub percent: u8,
    pub copied_bytes: u64,
    /// The total grows while the source is still being listed.
    pub total_bytes: u64,
    pub bytes_per_second: u64,
}

impl Overview {
    pub fn of(graph: &Graph) -> Self {
        let top_level = graph.objects().filter(|object| is_top_level(graph, object));
        let chains = Vec::from_iter(top_level.filter_map(|object| Chain::from(graph, object)));
        let by_id = chains.iter().map(|chain| (&chain.links()[0].id, chain)).collect();
        let rows = Rows { graph, chains: by_id };

        let mut nodes = Vec::from_iter(graph.of_kind(Kind::Storage).map(|it| rows.node(it)));
        nodes.sort_by_cached_key(|node| rank(&node.row));
        let mut jobs = Vec::from_iter(graph.of_kind(Kind::Workflow).map(|it| rows.job(it)));
        jobs.sort_by_cached_key(|job| rank(&job.row));
        let with_operands = |kind| {
            let operands = |owner| graph.children(owner).filter(|it| it.id.kind.is_operand());
            let all = graph.of_kind(kind).flat_map(|it| [it].into_iter().chain(operands(it)));
            Vec::from_iter(all.map(|object| rows.row(object)))
        };
        Self {
            time: graph.now,
            problems: problems(graph, &chains),
            nodes,
            jobs,
            persistent_storage: rows
                .all(&[Kind::PersistentStorageInstance, Kind::NnfSystemStorage]),
            features: with_operands(Kind::NodeFeatureDiscovery),
            gpu: with_operands(Kind::ClusterPolicy),
            machines: rows.all(&[Kind::TinkerbellMachine]),
            tpus: rows.all(&[Kind::Tpu]),
            notes: graph.notes(),
        }
    }
}

/// The jobs that have gone since the watch began, the latest first.
pub(crate) fn ended_jobs(graph: &Graph) -> Vec<Job> {
    let rows = Rows { graph, chains: HashMap::new() };
    let gone = graph.ended_jobs.iter().filter(|job| graph.get(&job.id).is_none());
    gone.map(|job| rows.job(job)).collect()
}

/// Whether the object's problems get a line of their own. Those of the rest show through an owner.
fn is_top_level(graph: &Graph, object: &Object) -> bool {
    let kind = object.id.kind;
    (kind.is_ours() && graph.parent(object).is_none())
        || kind == Kind::Process
        || (object.role.is_some() && kind != Kind::Node)
}

fn rank(row: &Row) -> impl Ord + use<> {
    (Reverse(row.health), natural(&row.name))
}

fn problems(graph: &Graph, chains: &[Chain]) -> Vec<Problem> {
    let mut by_cause = BTreeMap::<&Id, Vec<&Chain>>::new();
    for chain in chains.iter().filter(|chain| chain.health(graph.now).is_problem()) {
        by_cause.entry(&chain.root_cause().id).or_default().push(chain);
    }
    let problem = |mut chains: Vec<&Chain>| {
        // The object at fault if it has a line of its own, and otherwise the nearest that has.
        chains.sort_by_key(|chain| chain.links().len());
        let mut blocker = Blocker::of(graph, chains[0]);
        blocker.health =
            chains.iter().map(|it| it.health(graph.now)).fold(blocker.health, Ord::max);
        blocker.since = chains.iter().find_map(|chain| chain.since());
        let mut ids = chains.iter().map(|chain| chain.links()[0].id.clone());
        Some(Problem { object: ids.next()?, blocker, affects: ids.collect() })
    };
    let mut problems = Vec::from_iter(by_cause.into_values().filter_map(problem));
    problems.sort_by_key(|it| (Reverse((it.blocker.health, it.affects.len())), it.blocker.since));
    problems
}

struct Rows<'a> {
    graph: &'a Graph,
    chains: HashMap<&'a Id, &'a Chain<'a>>,
}

impl Rows<'_> {
    fn all(&self, kinds: &[Kind]) -> Vec<Row> {
        let objects = kinds.iter().flat_map(|kind| self.graph.of_kind(*kind));
        let mut rows = Vec::from_iter(objects.map(|object| self.row(object)));
        rows.sort_by_cached_key(rank);
        rows
    }

    fn row(&self, object: &Object) -> Row {
        let chain = self.chains.get(&object.id);
        let is_operand = object.id.kind.is_operand();
        Row {
            object: object.id.clone(),
            name: if is_operand { object.id.name.clone() } else { object.id.short() },
            health: chain.map_or(object.health, |chain| chain.health(self.graph.now)),
            state: object.state.clone(),
            since: object.since,
            detail: chain.and_then(|chain| chain.message()).unwrap_or(object.detail()).into(),
        }
    }

    fn node(&self, storage: &Object) -> StorageNode {
        let (mut used_bytes, mut total_bytes, computes) = match &storage.details {
            Details::StorageNode { total_bytes, computes } => (0, *total_bytes, &computes[..]),
            _ => (0, 0, &[][..]),
        };
        for report in self.graph.children(storage) {
            if let Details::Pool { used_bytes: used, total_bytes: total } = report.details {
                (used_bytes, total_bytes) = (used, total);
            }
        }
        let is_down = |(name, health): &&(String, Health)| {
            health.is_problem() || self.graph.stopped_agent(name).next().is_some()
        };
        let computes_down = computes.iter().filter(is_down).map(|it| it.0.clone()).collect();
        let (row, computes) = (self.row(storage), computes.len());
        StorageNode { row, used_bytes, total_bytes, computes, computes_down }
    }

    fn job(&self, workflow: &Object) -> Job {
        let (job_id, user_id, timeline) = match &workflow.details {
            Details::Job { job_id, user, milestones } => {
                (job_id.clone(), *user, milestones.spans())
            }
            _ => Default::default(),
        };
        let copies = self.graph.children(workflow).filter_map(|child| match &child.details {
            Details::Copy(copy) if !copy.is_part => Some((copy, child.health)),
            _ => None,
        });
        let copy = progress(&Vec::from_iter(copies), self.graph.now);
        Job { row: self.row(workflow), job_id, user_id, copy, timeline }
    }
}

fn progress(copies: &[(&Transfer, Health)], now: Timestamp) -> Option<Progress> {
    let unfinished = copies.iter().filter(|(_, health)| *health == Health::Working);
    let is_inward = BTreeSet::from_iter(unfinished.map(|(copy, _)| copy.is_inward)).pop_first()?;
    let alike = copies.iter().map(|it| it.0).filter(|copy| copy.is_inward == is_inward);
    let sum = |of: &dyn Fn(&Transfer) -> u64| alike.clone().map(of).fold(0, u64::saturating_add);
    let (copied_bytes, total_bytes) = (sum(&|it| it.copied_bytes), sum(&|it| it.found_bytes));
    Some(Progress {
        direction: if is_inward { "in" } else { "out" },
        // A copy that has not begun has no bytes yet, and nor has a profile's own command.
        percent: match alike.clone().all(|copy| copy.found_bytes > 0) {
            true => percent(copied_bytes, total_bytes),
            false => percent(sum(&|it| it.percent.into()), sum(&|_| 100)),
        },
        copied_bytes,
        total_bytes,
        bytes_per_second: sum(&|copy| copy.bytes_per_second(now)),
    })
}
