//! One object as a line of a list, with the figures that its kind has. Its JSON is a promise to users.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use warren_api::dws::Cause;

use crate::chain::Chain;
use crate::graph::Graph;
use crate::history::Used;
use crate::holdings::Space;
use crate::kind::Kind;
use crate::links::{self, Link};
use crate::object::{Details, Health, Id, JobDetails, LastingDetails, Object, Reason};
use crate::text::percent;
use crate::throughput::Transfer;
use crate::timeline::Span;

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
pub struct Owner {
    pub user_id: u32,
    /// As this machine knows the user, if it does.
    pub user_name: Option<String>,
    pub group_id: Option<u32>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageNode {
    #[serde(flatten)]
    pub row: Row,
    #[serde(flatten)]
    pub space: Space,
    pub computes: usize,
    pub compute_names: Vec<String>,
    pub computes_down: Vec<String>,
    /// The computes on other machines that it serves now, and those of them whose link is down.
    pub remote_computes: Vec<String>,
    pub links_down: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    #[serde(flatten)]
    pub row: Row,
    pub job_id: String,
    #[serde(flatten)]
    pub owner: Owner,
    /// `space` or `quota`, while the job waits its turn.
    pub waits_for: Option<&'static str>,
    /// What it has of all the pools now.
    /// `None` if the reader may not see it.
    pub held_bytes: Option<u64>,
    pub storage_nodes: Vec<String>,
    pub compute_names: Vec<String>,
    /// For each compute that has storage over the network now, the node that serves it.
    pub served_by: BTreeMap<String, String>,
    #[serde(flatten)]
    pub used: Used,
    /// The sum of the copies that go the same way as an unfinished one.
    pub copy: Option<Progress>,
    pub timeline: Vec<Span>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// `in` or `out`.
    pub direction: &'static str,
    /// Whether every copy has begun and knows its size. Until then `percent` is 0.
    pub is_measured: bool,
    pub percent: u8,
    pub copied_bytes: u64,
    /// The total grows until the copy is measured.
    pub total_bytes: u64,
    pub bytes_per_second: u64,
}

/// Persistent, kept or system storage.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lasting {
    #[serde(flatten)]
    pub row: Row,
    #[serde(flatten)]
    pub owner: Owner,
    #[serde(rename = "type")]
    pub storage_type: String,
    pub capacity_bytes: Option<u64>,
    /// `None` if the reader may not see it.
    pub held_bytes: Option<u64>,
    pub storage_nodes: Vec<String>,
    /// The jobs that use it.
    pub used_by: Vec<String>,
    /// The job whose results it holds, if it is kept storage.
    pub kept_from: Option<KeptFrom>,
    pub mount_paths: Vec<String>,
    pub expires: Option<Timestamp>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptFrom {
    pub name: String,
    pub job_id: String,
}

impl Row {
    /// `chain` is the one that starts at `object`, if there is one.
    pub(crate) fn of(object: &Object, chain: Option<&Chain>, now: Timestamp) -> Self {
        let is_operand = object.id.kind.is_operand();
        Self {
            object: object.id.clone(),
            name: if is_operand { object.id.name.clone() } else { object.id.short() },
            health: chain.map_or(object.health, |chain| chain.health(now)),
            state: object.state.clone(),
            since: object.since,
            detail: chain.and_then(|chain| chain.message()).unwrap_or(object.detail()).into(),
        }
    }
}

impl Owner {
    pub(crate) fn of(graph: &Graph, object: &Object) -> Self {
        let user_id = object.user.unwrap_or(0);
        let group_id = object.group.or_else(|| graph.holdings.get(&object.id)?.group_id);
        Self { user_id, user_name: graph.user_name(user_id), group_id }
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(&crate::text::user(self.user_id, self.user_name.as_deref()))
    }
}

impl StorageNode {
    pub(crate) fn of(graph: &Graph, storage: &Object, row: Row) -> Self {
        let computes = match &storage.details {
            Details::StorageNode { computes, .. } => &computes[..],
            _ => &[],
        };
        let down = computes.iter().filter(|(_, health)| health.is_problem());
        let remote = links::served_by(graph, storage.node.as_deref().unwrap_or_default());
        Self {
            row,
            remote_computes: remote.keys().map(|it| (*it).into()).collect(),
            links_down: remote.iter().filter(|it| *it.1).map(|it| (*it.0).into()).collect(),
            space: graph.holdings.of_node(graph, storage),
            computes: computes.len(),
            compute_names: computes.iter().map(|it| it.0.clone()).collect(),
            computes_down: down.map(|it| it.0.clone()).collect(),
        }
    }
}

impl Job {
    pub(crate) fn of(graph: &Graph, workflow: &Object, row: Row) -> Self {
        let details = match &workflow.details {
            Details::Job(details) => details,
            _ => &JobDetails::default(),
        };
        let listed = graph.children(workflow).find_map(|child| match &child.details {
            Details::Nodes(names) if child.id.kind == Kind::Computes => Some(names.clone()),
            _ => None,
        });
        let compute_names = listed.unwrap_or_default();
        let copies = graph.children(workflow).filter_map(|child| match &child.details {
            Details::Copy(copy) if !copy.is_part => Some((copy, child)),
            _ => None,
        });
        let (held_bytes, storage_nodes) = held_by(graph, workflow);
        let accesses = graph.children(workflow).filter(|it| it.id.kind == Kind::NnfAccess);
        let links =
            accesses.flat_map(|access| graph.children(access)).filter_map(|it| Link::of(graph, it));
        Self {
            row,
            job_id: details.job_id.clone(),
            owner: Owner::of(graph, workflow),
            waits_for: match workflow.reason {
                Reason::Storage(Cause::AwaitingSpace) => Some("space"),
                Reason::Storage(Cause::AwaitingQuota) => Some("quota"),
                _ => None,
            },
            held_bytes,
            storage_nodes,
            served_by: links.map(|link| (link.compute.into(), link.node.into())).collect(),
            used: Used::from(&details.usage),
            copy: Progress::of(
                &Vec::from_iter(copies),
                (details.copies_due, compute_names.len()),
                graph.now,
            ),
            compute_names,
            timeline: details.milestones.spans(),
        }
    }
}

impl Progress {
    /// Each of so many directives makes one copy, or one for each compute, but not all at once.
    fn of(
        copies: &[(&Transfer, &Object)],
        (directives, computes): (usize, usize),
        now: Timestamp,
    ) -> Option<Self> {
        let unfinished = copies.iter().filter(|(_, object)| object.health == Health::Working);
        let is_inward = unfinished.map(|(copy, _)| copy.is_inward).min()?;
        let alike = copies.iter().filter(|(copy, _)| copy.is_inward == is_inward);
        let mut begun = BTreeMap::<_, usize>::new();
        for (copy, object) in alike.clone().filter(|(copy, _)| copy.directive.is_some()) {
            *begun.entry(copy.directive).or_default() +=
                if object.node.is_some() { 1 } else { computes };
        }
        let alike = alike.map(|(copy, _)| *copy);
        let is_measured = begun.values().filter(|count| **count >= computes).count() >= directives
            && alike.clone().all(|copy| copy.is_measured);
        let sum =
            |of: &dyn Fn(&Transfer) -> u64| alike.clone().map(of).fold(0, u64::saturating_add);
        let (copied_bytes, total_bytes) = (sum(&|it| it.copied_bytes), sum(&|it| it.found_bytes));
        // A profile's own command gives no bytes until its end.
        let has_bytes = alike.clone().all(|copy| copy.found_bytes > 0 || !copy.is_running);
        Some(Self {
            direction: if is_inward { "in" } else { "out" },
            is_measured,
            percent: match (is_measured, has_bytes) {
                (false, _) => 0,
                (true, true) => percent(copied_bytes, total_bytes),
                (true, false) => percent(sum(&|it| it.percent.into()), sum(&|_| 100)),
            },
            copied_bytes,
            total_bytes: if has_bytes || !is_measured { total_bytes } else { 0 },
            bytes_per_second: sum(&|copy| copy.bytes_per_second(now)),
        })
    }
}

/// What is known, and no more: a percentage only once it cannot go back.
impl std::fmt::Display for Progress {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use crate::text::{rate, size};
        let Self { direction, percent, .. } = self;
        match (self.is_measured, self.total_bytes) {
            (true, 0) => write!(formatter, "{percent}% copied {direction}")?,
            (true, total) => write!(formatter, "{percent}% of {} copied {direction}", size(total))?,
            (false, _) if self.copied_bytes == 0 => {
                write!(formatter, "starting to copy {direction}")?
            }
            (false, _) => {
                write!(formatter, "{} copied {direction} so far", size(self.copied_bytes))?
            }
        }
        match self.bytes_per_second {
            0 => Ok(()),
            pace => write!(formatter, ", at {}", rate(pace)),
        }
    }
}

impl Lasting {
    pub(crate) fn of(graph: &Graph, object: &Object, row: Row) -> Self {
        let LastingDetails { storage_type, capacity_bytes, users, kept, mount_paths, expires } =
            match &object.details {
                Details::Lasting(details) => (**details).clone(),
                _ => LastingDetails::default(),
            };
        let (held_bytes, storage_nodes) = held_by(graph, object);
        Self {
            row,
            owner: Owner::of(graph, object),
            storage_type,
            capacity_bytes,
            held_bytes,
            storage_nodes,
            used_by: users,
            kept_from: kept.map(|kept| KeptFrom { name: kept.workflow, job_id: kept.job_id }),
            mount_paths,
            expires,
        }
    }
}

/// The bytes that `holder` has, and the nodes that they lie on.
fn held_by(graph: &Graph, holder: &Object) -> (Option<u64>, Vec<String>) {
    let holding = graph.holdings.get(&holder.id);
    let bytes = (!graph.hides_holdings()).then(|| holding.map_or(0, |it| it.bytes));
    (bytes, holding.iter().flat_map(|it| it.nodes.keys().cloned()).collect())
}
