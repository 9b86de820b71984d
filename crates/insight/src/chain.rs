//! Following a wait or a failure down to the object that causes it. All of it is pure.

use std::collections::HashSet;

use jiff::Timestamp;
use warren_api::dws::Cause;

use crate::graph::Graph;
use crate::kind::Kind;
use crate::object::{Details, Health, Id, Object, Reason, Wait};
use crate::text::{few, seconds_between};

/// Real chains have about six links, but anyone can write an owner reference.
pub const MAX_DEPTH: usize = 24;
/// A step that should be brief is worth a look once it has taken this long.
const STUCK_AFTER_SECONDS: f64 = 600.0;

/// The objects from one that is held up to the one that blocks it. There is at least one.
pub struct Chain<'a>(Vec<&'a Object>);

impl<'a> Chain<'a> {
    /// The chain that starts at `object`, unless all is well with that.
    pub fn from(graph: &'a Graph, object: &'a Object) -> Option<Self> {
        let mut links = Search { graph, seen: HashSet::new() }.descend(object, 0);
        links.reverse();
        (object.health != Health::Ready || links.len() > 1).then_some(Self(links))
    }

    pub fn links(&self) -> &[&'a Object] {
        &self.0
    }

    pub fn blocker(&self) -> &'a Object {
        self.0[self.0.len() - 1]
    }

    /// The lowest object that has a problem of its own. A blocker may have none, and only be in
    /// the way.
    pub fn root_cause(&self) -> &'a Object {
        let troubled = self.0.windows(2).rev().find(|pair| !is_only_in_the_way(pair[0], pair[1]));
        troubled.map_or(self.0[0], |pair| pair[1])
    }

    /// The root cause, and then each link above it.
    pub fn upwards(&self) -> impl Iterator<Item = &'a Object> {
        let root_cause = self.root_cause();
        self.0.iter().rev().copied().skip_while(|link| link.id != root_cause.id)
    }

    /// The message that is nearest to the root cause.
    pub fn message(&self) -> Option<&'a str> {
        self.upwards().map(|link| &*link.message).find(|message| !message.is_empty())
    }

    /// When the root cause arose, or else when something began to wait for it.
    pub fn since(&self) -> Option<Timestamp> {
        let waits = || self.upwards().filter(|link| link.is_waiting()).find_map(|link| link.since);
        self.root_cause().since.or_else(waits)
    }

    /// The problem in words, even if no link has a message.
    pub fn describe(&self) -> String {
        let Object { finalizers, state, .. } = self.root_cause();
        match self.message() {
            Some(message) => message.into(),
            None if finalizers.is_empty() => format!("it reports no more than its state: {state}"),
            None => format!("it goes once these finalizers are removed: {}", few(finalizers)),
        }
    }

    /// How the first object is really doing: one that waits for what has failed is not well.
    pub fn health(&self, now: Timestamp) -> Health {
        let (first, root_cause) = (self.0[0], self.root_cause());
        let is_stuck = root_cause.wait != Wait::Long
            && root_cause.id == self.blocker().id
            && self.since().is_some_and(|it| seconds_between(it, now) > STUCK_AFTER_SECONDS);
        let below =
            if is_stuck { root_cause.health.max(Health::Warning) } else { root_cause.health };
        match first.health {
            Health::Ready => below.min(Health::Warning),
            Health::Working => below.max(first.health),
            problem => problem,
        }
    }
}

/// Whether `lower` holds up `upper` merely by being there, as an older rival does. Any problem of
/// its own is then beside the point.
fn is_only_in_the_way(upper: &Object, lower: &Object) -> bool {
    let is_named = upper.blocked_by.contains(&lower.id) && !upper.is_waiting();
    let is_busy = lower.id.kind.is_ours() && lower.health == Health::Working;
    let is_rival = upper.id.kind == lower.id.kind
        || matches!(upper.reason, Reason::Storage(Cause::NameTaken | Cause::OverQuota));
    lower.health == Health::Ready || (is_named && (is_busy || is_rival))
}

struct Search<'a> {
    graph: &'a Graph,
    seen: HashSet<&'a Id>,
}

impl<'a> Search<'a> {
    /// The chain from `object`, lowest first.
    fn descend(&mut self, object: &'a Object, depth: usize) -> Vec<&'a Object> {
        self.seen.insert(&object.id);
        let mut worst: Vec<&Object> = Vec::new();
        let candidates = if depth < MAX_DEPTH { self.candidates(object) } else { Vec::new() };
        for candidate in candidates {
            let chain = match is_only_in_the_way(object, candidate) {
                true => vec![candidate],
                false if self.seen.contains(&candidate.id) => continue,
                false => self.descend(candidate, depth + 1),
            };
            if worst.first().is_none_or(|known| severity(chain[0]) > severity(known)) {
                worst = chain;
            }
        }
        worst.push(object);
        worst
    }

    /// The objects that may hold `object` up, from the first lookup that finds any.
    fn candidates(&self, object: &'a Object) -> Vec<&'a Object> {
        let lookups =
            [stopped_operator, inherited, named_blockers, unready_children, stopped_agent];
        let mut each = lookups.iter().map(|lookup| {
            let mut found = lookup(self.graph, object);
            found.retain(|it| !self.seen.contains(&it.id));
            found
        });
        each.find(|found| !found.is_empty()).unwrap_or_default()
    }
}

/// While the operator is stopped, what an object last said is out of date.
fn stopped_operator<'a>(graph: &'a Graph, object: &'a Object) -> Vec<&'a Object> {
    let is_affected = object.is_waiting() && object.id.kind.is_ours() && object.node.is_none();
    Vec::from_iter(graph.stopped_operator().filter(|_| is_affected))
}

fn inherited<'a>(graph: &'a Graph, object: &'a Object) -> Vec<&'a Object> {
    let around = graph.children(object).chain(graph.existing(&object.dependencies));
    around.filter(|it| object.inherits_from(it)).collect()
}

fn named_blockers<'a>(graph: &'a Graph, object: &'a Object) -> Vec<&'a Object> {
    // With these causes, a storage node's Storage says what is wrong with the node.
    let is_of_storage =
        matches!(object.reason, Reason::Storage(Cause::NodeOffline | Cause::InvalidPlacement));
    let storages = graph.of_kind(Kind::Storage).take_while(|_| is_of_storage);
    let storages = storages
        .filter(|it| it.node.as_ref().is_some_and(|node| object.blocking_nodes.contains(node)));
    // A job in a queue says where it stands, which the first in line could not say for it.
    let named = graph.existing(&object.blocked_by);
    let named = named.filter(|it| !object.is_queued() || it.id.kind != Kind::Workflow);
    named.chain(storages).collect()
}

fn unready_children<'a>(graph: &'a Graph, object: &'a Object) -> Vec<&'a Object> {
    // A Job that is running has got over its pods that failed.
    let is_running = object.wait == Wait::Long && object.id.kind.runs_pods();
    if object.health == Health::Ready {
        graph.children(object).filter(|it| it.id.kind.is_ours() && it.health.is_problem()).collect()
    } else if object.id.kind == Kind::Node && object.condition_reason() == "upgrade-failed" {
        let is_driver = |it: &&Object| it.details == Details::GpuDriver && it.node == object.node;
        graph.of_kind(Kind::Pod).filter(is_driver).filter(|it| it.health != Health::Ready).collect()
    } else if object.health == Health::Failed && object.id.kind.runs_pods() {
        graph.children(object).filter(|it| it.health == Health::Failed).collect()
    } else if object.is_waiting()
        && !is_running
        && object.reason != Reason::Storage(Cause::AwaitingOtherDriver)
    {
        let needs = graph.existing(&object.dependencies).filter(|it| it.health != Health::Warning);
        graph.children(object).chain(needs).filter(|it| it.health != Health::Ready).collect()
    } else {
        Vec::new()
    }
}

fn stopped_agent<'a>(graph: &'a Graph, object: &'a Object) -> Vec<&'a Object> {
    let matters = |stopped: &&Object| match object.id.kind {
        _ if !object.is_waiting() => false,
        // Pods and Nodes need a kubelet. In a local cluster the agent stands in for that.
        Kind::Pod => stopped.id.kind == Kind::Node,
        Kind::Node => stopped.id.kind == Kind::Process,
        _ => true,
    };
    object.node.iter().flat_map(|node| graph.stopped_agent(node)).filter(matters).collect()
}

/// Ranks candidates: a failure above a wait, and a wait that should be brief above a long one.
fn severity(object: &Object) -> (Health, bool) {
    (object.health, object.wait != Wait::Long)
}
