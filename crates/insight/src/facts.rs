//! What there is to know of a job, a node or a piece of storage, apart from what blocks it.

use jiff::Timestamp;
use serde::Serialize;

use crate::graph::Graph;
use crate::history::{EndedJob, Staged, StorageUse, Used};
use crate::holdings::{Holding, Space};
use crate::kind::Kind;
use crate::object::{Id, Object};
use crate::rows::{Job, Lasting, Owner, Row, StorageNode};
use crate::text::{counted, few, moment, percent, size, user};

/// A node names this many of the jobs and pieces of storage on it.
const MOST_HOLDINGS: usize = 8;

/// The object's row, as `warren status` or `warren history` has it.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Subject {
    Job(Job),
    EndedJob(EndedJob),
    StorageNode(StorageNode),
    Lasting(Lasting),
    Other(Row),
}

/// For people. Programs have the same in the [`Subject`].
#[derive(Debug, Serialize)]
pub struct Fact {
    pub label: &'static str,
    pub lines: Vec<String>,
}

impl Subject {
    pub(crate) fn of(graph: &Graph, object: &Object, row: Row) -> Self {
        match object.id.kind {
            Kind::Workflow => Self::Job(Job::of(graph, object, row)),
            Kind::Storage => Self::StorageNode(StorageNode::of(graph, object, row)),
            Kind::PersistentStorageInstance | Kind::NnfSystemStorage => {
                Self::Lasting(Lasting::of(graph, object, row))
            }
            _ => EndedJob::of(graph, object).map_or(Self::Other(row), Self::EndedJob),
        }
    }

    pub(crate) fn facts(&self, graph: &Graph, object: &Object) -> Vec<Fact> {
        let mut facts = Facts { all: Vec::new(), now: graph.now };
        match self {
            Self::Job(job) => facts.of_job(graph, job),
            Self::EndedJob(job) => facts.of_ended_job(job),
            Self::StorageNode(node) => {
                facts.of_node(node, &graph.holdings.on(object.node.as_deref().unwrap_or_default()))
            }
            Self::Lasting(storage) => facts.of_lasting(storage),
            Self::Other(_) => facts.add("Details", [object.detail().into()]),
        }
        facts.all
    }
}

struct Facts {
    all: Vec<Fact>,
    now: Timestamp,
}

impl Facts {
    /// A fact with nothing to say is left out.
    fn add(&mut self, label: &'static str, lines: impl IntoIterator<Item = String>) {
        let lines = Vec::from_iter(lines.into_iter().filter(|line| !line.is_empty()));
        self.all.extend((!lines.is_empty()).then_some(Fact { label, lines }));
    }

    fn add_time(&mut self, label: &'static str, time: Option<Timestamp>) {
        self.add(label, time.map(|time| moment(time, self.now)));
    }

    fn add_owner(&mut self, Owner { user_id, user_name, group_id }: &Owner) {
        let ids = format!("user {user_id}")
            + &group_id.map(|id| format!(", group {id}")).unwrap_or_default();
        self.add(
            "Owner",
            [user_name.as_ref().map_or(ids.clone(), |name| format!("{name} ({ids})"))],
        );
    }

    fn add_held(&mut self, bytes: Option<u64>, nodes: &[String]) {
        self.add(
            "Holds",
            (!nodes.is_empty())
                .then(|| format!("{} on {}", bytes.map_or("space".into(), size), few(nodes))),
        );
    }

    fn add_used(&mut self, used: &Used) {
        self.add("Storage", used.storage.iter().map(storage));
        self.add("Staged in", staged(&used.staged_in));
        self.add("Staged out", staged(&used.staged_out));
    }

    fn of_job(&mut self, graph: &Graph, job: &Job) {
        self.add("Job ID", [job.job_id.clone()]);
        self.add_owner(&job.owner);
        self.add("Computes", [few(&job.compute_names)]);
        let served = job.served_by.iter().map(|(compute, node)| format!("{node} serves {compute}"));
        self.add("Network", [few(served)]);
        self.add_used(&job.used);
        self.add("Copying", job.copy.as_ref().map(ToString::to_string));
        self.add_held(job.held_bytes, &job.storage_nodes);
        let nodes = graph.of_kind(Kind::Storage).filter(|it| {
            it.node.as_ref().is_some_and(|node| job.storage_nodes.binary_search(node).is_ok())
        });
        let pools = nodes.map(|node| (&node.id, graph.holdings.of_node(graph, node)));
        let fullest = pools.max_by_key(|(_, space)| percent(space.used_bytes, space.total_bytes));
        let label = if job.storage_nodes.len() > 1 { "Fullest" } else { "Pool" };
        self.add(label, fullest.map(|(id, space)| format!("{}: {}", id.name, fullness(&space))));
        let spans = job.timeline.iter().filter(|span| span.state != "Idle").map(|span| {
            let seconds = crate::text::seconds_between(span.start, span.end.unwrap_or(self.now));
            format!("{} {}", span.state, crate::text::duration(seconds))
        });
        self.add("Time", [Vec::from_iter(spans).join(", ")]);
    }

    fn of_ended_job(&mut self, job: &EndedJob) {
        self.add(
            "Job",
            [format!("{}, which {} knows as {}", job.row.name, job.scheduler, job.job_id)],
        );
        self.add_owner(&job.owner);
        self.add("Computes", (job.used.computes > 0).then(|| job.used.computes.to_string()));
        self.add_used(&job.used);
        self.add("Results in", job.results_in.iter().map(Id::short));
        self.add_time("Submitted", job.submitted);
        self.add_time("Started", job.used.started);
        self.add_time("Ended", job.ended);
    }

    fn of_node(&mut self, node: &StorageNode, holdings: &[Holding]) {
        let is_known = node.space.total_bytes > 0;
        self.add("Pool", [if is_known { fullness(&node.space) } else { "use unknown".into() }]);
        let (named, others) = holdings.split_at(holdings.len().min(MOST_HOLDINGS));
        let more = (!others.is_empty()).then(|| format!("and {} more", others.len()));
        let unaccounted = node.space.unaccounted_bytes;
        let unaccounted = (unaccounted > 0)
            .then(|| format!("{}, which no object accounts for", size(unaccounted)));
        self.add("Held by", named.iter().map(ToString::to_string).chain(more).chain(unaccounted));
        let up = node.computes - node.computes_down.len();
        self.add("Computes", [format!("{up} of {} up", node.computes)]);
        self.add("Down", [node.computes_down.join(", ")]);
        self.add(
            "Network",
            (!node.remote_computes.is_empty())
                .then(|| format!("serves {}", few(&node.remote_computes))),
        );
        self.add("Link down", [node.links_down.join(", ")]);
    }

    fn of_lasting(&mut self, storage: &Lasting) {
        self.add_owner(&storage.owner);
        let capacity = storage.capacity_bytes.map(|bytes| format!(" of {}", size(bytes)));
        self.add("Storage", [storage.storage_type.clone() + &capacity.unwrap_or_default()]);
        self.add_held(storage.held_bytes, &storage.storage_nodes);
        self.add(
            "Results of",
            storage.kept_from.as_ref().map(|job| format!("{} (job ID {})", job.name, job.job_id)),
        );
        self.add("Mounted at", storage.mount_paths.clone());
        let users = &storage.used_by;
        self.add("Used by", [if users.is_empty() { counted(0, "job") } else { users.join(", ") }]);
        self.add("Expires", storage.expires.map(|time| time.strftime("%F %T UTC").to_string()));
    }
}

fn fullness(Space { total_bytes, used_bytes, free_bytes, .. }: &Space) -> String {
    let (used, total, free) = (size(*used_bytes), size(*total_bytes), size(*free_bytes));
    format!("{used} of {total} used ({}%), {free} free", percent(*used_bytes, *total_bytes))
}

fn storage(it: &StorageUse) -> String {
    let peak = match it.peak_bytes {
        Some(peak) if it.ran_full => format!(", which ran full at {}", size(peak)),
        Some(peak) => format!(", of which it used at most {}", size(peak)),
        None => String::new(),
    };
    format!("{}: {} of {}{peak}", it.name, it.storage_type, size(it.capacity_bytes))
}

fn staged(Staged { bytes, seconds }: &Staged) -> Option<String> {
    (*bytes > 0).then(|| format!("{} in {seconds:.1} s", size(*bytes)))
}

impl std::fmt::Display for Holding {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "{}, the {} {}",
            size(self.bytes),
            self.kind.word(),
            self.object.short()
        )?;
        self.user_id
            .map_or(Ok(()), |id| write!(formatter, " of {}", user(id, self.user_name.as_deref())))
    }
}
