//! Following a wait or a failure down to the object at the bottom of it. All of it is pure.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::graph::Graph;
use crate::kind::Kind;
use crate::object::{Health, Id, Object, Wait};
use crate::text::{few, seconds_between};

/// Real chains have about six links, but anyone can write an owner reference.
pub const DEEPEST: usize = 24;
/// A step that should be brief is worth a look once it has taken this long.
const STUCK_AFTER_SECONDS: f64 = 600.0;

/// From an object to the one that blocks it, which may be itself. It is never empty.
pub struct Chain<'a>(Vec<&'a Object>);

impl<'a> Chain<'a> {
    /// Nothing if all is well with `object`.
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

    /// The lowest object that has trouble of its own. A blocker may have none, and only be in
    /// the way.
    pub fn sufferer(&self) -> &'a Object {
        let troubled = self.0.windows(2).rev().find(|pair| !is_only_in_the_way(pair[0], pair[1]));
        troubled.map_or(self.0[0], |pair| pair[1])
    }

    /// The lowest object that puts the trouble into words.
    pub fn speaker(&self) -> &'a Object {
        let sufferer = self.sufferer();
        let mut upwards = self.0.iter().rev().skip_while(|link| link.id != sufferer.id);
        upwards.find(|link| !link.cause.is_empty()).map_or(sufferer, |link| link)
    }

    pub fn cause(&self) -> String {
        let speaker = self.speaker();
        if !speaker.cause.is_empty() {
            speaker.cause.clone()
        } else if !speaker.held_by.is_empty() {
            format!("it goes once these finalizers are removed: {}", few(&speaker.held_by))
        } else {
            format!("it reports no more than its state: {}", speaker.state)
        }
    }

    pub fn since(&self) -> Option<Timestamp> {
        let sufferer = self.sufferer();
        self.0.iter().rev().skip_while(|link| link.id != sufferer.id).find_map(|link| link.since)
    }

    /// How the first object is really doing: one that waits for what has failed is not well.
    pub fn health(&self, now: Timestamp) -> Health {
        let (first, sufferer) = (self.0[0], self.sufferer());
        let is_stuck = sufferer.wait != Wait::Long
            && sufferer.id == self.blocker().id
            && self.since().is_some_and(|it| seconds_between(it, now) > STUCK_AFTER_SECONDS);
        let below = if is_stuck { sufferer.health.max(Health::Warning) } else { sufferer.health };
        match first.health {
            // A node whose agent has stopped is of no use, whatever it last said.
            Health::Ready if first.id.kind != Kind::Storage => below.min(Health::Warning),
            Health::Ready | Health::Working => below.max(first.health),
            problem => problem,
        }
    }
}

/// Whether `lower` holds up `upper` merely by being there, as an older rival does. Any trouble of
/// its own is then beside the point.
fn is_only_in_the_way(upper: &Object, lower: &Object) -> bool {
    let is_only_named =
        upper.names.contains(&lower.id) && !upper.is_waiting() && !upper.quotes(lower);
    let is_busy = lower.id.kind.is_ours() && lower.health == Health::Working;
    lower.health == Health::Ready || (is_only_named && (is_busy || upper.id.kind == lower.id.kind))
}

struct Search<'a> {
    graph: &'a Graph,
    seen: HashSet<&'a Id>,
}

impl<'a> Search<'a> {
    /// The chain from `object`, lowest first.
    fn descend(&mut self, object: &'a Object, depth: usize) -> Vec<&'a Object> {
        self.seen.insert(&object.id);
        let mut gravest: Vec<&Object> = Vec::new();
        let suspects = if depth < DEEPEST { self.suspects(object) } else { Vec::new() };
        for suspect in suspects {
            let chain = match is_only_in_the_way(object, suspect) {
                true => vec![suspect],
                false if self.seen.contains(&suspect.id) => continue,
                false => self.descend(suspect, depth + 1),
            };
            if gravest.first().is_none_or(|known| gravity(chain[0]) > gravity(known)) {
                gravest = chain;
            }
        }
        gravest.push(object);
        gravest
    }

    /// Those of the first line of inquiry that has any.
    fn suspects(&self, object: &'a Object) -> Vec<&'a Object> {
        let inquiries = [stopped_operator, quoted, named, beneath, stopped_agent];
        let mut each = inquiries.iter().map(|inquire| {
            let mut found = inquire(self.graph, object);
            found.retain(|it| !self.seen.contains(&it.id));
            found
        });
        each.find(|found| !found.is_empty()).unwrap_or_default()
    }
}

/// While it is stopped, what an object last said is out of date.
fn stopped_operator<'a>(graph: &'a Graph, object: &'a Object) -> Vec<&'a Object> {
    let is_affected = object.is_waiting() && object.id.kind.is_ours() && object.node.is_none();
    Vec::from_iter(graph.stopped_operator().filter(|_| is_affected))
}

fn quoted<'a>(graph: &'a Graph, object: &'a Object) -> Vec<&'a Object> {
    let around = graph.children(object).chain(graph.existing(&object.needs));
    around.filter(|it| object.quotes(it)).collect()
}

fn named<'a>(graph: &'a Graph, object: &'a Object) -> Vec<&'a Object> {
    graph.existing(&object.names).collect()
}

fn beneath<'a>(graph: &'a Graph, object: &'a Object) -> Vec<&'a Object> {
    // A Job that is running has got over its pods that failed.
    let is_running = object.wait == Wait::Long && object.id.kind.runs_pods();
    if object.health == Health::Ready {
        graph.children(object).filter(|it| it.id.kind.is_ours() && it.health.is_problem()).collect()
    } else if object.health == Health::Failed && object.id.kind.runs_pods() {
        graph.children(object).filter(|it| it.health == Health::Failed).collect()
    } else if object.is_waiting() && !is_running && object.reason != "OtherDriver" {
        let needs = graph.existing(&object.needs).filter(|it| it.health != Health::Warning);
        graph.children(object).chain(needs).filter(|it| it.health != Health::Ready).collect()
    } else {
        Vec::new()
    }
}

fn stopped_agent<'a>(graph: &'a Graph, object: &'a Object) -> Vec<&'a Object> {
    let matters = |stopped: &&Object| match object.id.kind {
        Kind::Storage if object.health == Health::Ready => true,
        _ if !object.is_waiting() => false,
        // A kubelet does these, except in a local cluster, where the agent stands in for it.
        Kind::Pod => stopped.id.kind == Kind::Node,
        Kind::Node => stopped.id.kind == Kind::Process,
        _ => true,
    };
    object.node.iter().flat_map(|node| graph.stopped_agent(node)).filter(matters).collect()
}

/// Among several, a failure is to blame before a wait, and a wait that should have ended before
/// one that need not.
fn gravity(object: &Object) -> (Health, bool) {
    (object.health, object.wait != Wait::Long)
}
