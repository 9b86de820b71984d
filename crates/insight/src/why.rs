//! The tree beneath an object, and what blocks it. Its JSON is a promise to users.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::Serialize;

use crate::advice::{Step, advise};
use crate::chain::{Chain, MAX_DEPTH};
use crate::facts::{Fact, Subject};
use crate::graph::Graph;
use crate::kind::Kind;
use crate::object::{Health, Id, Object};
use crate::rows::Row;

/// A folded tree has this many lines for one kind beneath one object.
const MAX_OF_A_KIND: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// The tree shows only the worst few of many objects of one kind.
    Folded,
    Whole,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub time: Timestamp,
    pub is_current: bool,
    pub subject: Subject,
    pub facts: Vec<Fact>,
    /// The objects that it lies beneath, the nearest first.
    pub above: Vec<Id>,
    /// `None` if all is well.
    pub blocker: Option<Blocker>,
    pub tree: Branch,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Blocker {
    pub object: Id,
    /// Whether this is a wait, or needs somebody.
    pub health: Health,
    pub since: Option<Timestamp>,
    pub cause: String,
    pub advice: Vec<Step>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Branch {
    pub object: Id,
    pub health: Health,
    pub state: String,
    pub message: String,
    pub since: Option<Timestamp>,
    pub is_blocker: bool,
    pub children: Vec<Branch>,
    pub omitted: Vec<Omitted>,
}

#[derive(Debug, Serialize)]
pub struct Omitted {
    pub kind: Kind,
    pub count: usize,
    /// The worst health among the omitted objects.
    pub health: Health,
}

impl Blocker {
    pub(crate) fn of(graph: &Graph, chain: &Chain) -> Self {
        Self {
            object: chain.blocker().id.clone(),
            health: chain.health(graph.now),
            since: chain.since(),
            cause: chain.describe(),
            advice: advise(graph, chain),
        }
    }
}

pub fn explain(graph: &Graph, object: &Object, detail: Detail) -> Explanation {
    let chain = Chain::from(graph, object);
    let links = chain.as_ref().map_or(&[][..], Chain::links);
    let shown = links.iter().map(|link| &link.id).chain([&object.id]).collect();
    let row = Row::of(object, chain.as_ref(), graph.now);
    let mut tree = TreeBuilder { graph, detail, shown }.build(object, links, 0);
    // What is well by its own account is not, if something beneath it has a problem.
    if tree.health == Health::Ready {
        tree.health = row.health;
    }
    let subject = Subject::of(graph, object, row);
    Explanation {
        time: graph.now,
        is_current: graph.is_current(),
        facts: subject.facts(graph, object),
        subject,
        above: graph.ancestors(object).map(|it| it.id.clone()).collect(),
        blocker: chain.as_ref().map(|chain| Blocker::of(graph, chain)),
        tree,
        notes: graph.notes(),
    }
}

struct TreeBuilder<'a> {
    graph: &'a Graph,
    detail: Detail,
    /// The objects that have a place. The chain's have from the start, each beneath the one before.
    shown: HashSet<&'a Id>,
}

impl<'a> TreeBuilder<'a> {
    /// `links` is the rest of the chain, if `object` is on it.
    fn build(&mut self, object: &'a Object, links: &[&'a Object], depth: usize) -> Branch {
        let (graph, next) = (self.graph, links.get(1).copied());
        let is_next = |it: &Object| next.is_some_and(|next| next.id == it.id);
        let around = graph.children(object).chain(graph.existing(&object.dependencies));
        let around = around.filter(|it| depth < MAX_DEPTH && self.shown.insert(&it.id));
        let mut beneath = Vec::from_iter(around.chain(next));
        beneath.sort_by_key(|it| (it.id.kind, !is_next(it), std::cmp::Reverse(it.health), &it.id));

        let mut branch = Branch::of(object);
        branch.is_blocker = links.len() == 1;
        for alike in beneath.chunk_by(|a, b| a.id.kind == b.id.kind) {
            let is_folded = self.detail == Detail::Folded && alike.len() > MAX_OF_A_KIND;
            let (kept, rest) =
                alike.split_at(if is_folded { MAX_OF_A_KIND - 1 } else { alike.len() });
            for &child in kept {
                let is_owned = graph.parent(child).is_some_and(|parent| parent.id == object.id);
                branch.children.push(match is_next(child) {
                    true => self.build(child, &links[1..], depth + 1),
                    false if is_owned => self.build(child, &[], depth + 1),
                    false => Branch::of(child),
                });
            }
            let omitted =
                |it: &&Object| Omitted { kind: it.id.kind, count: rest.len(), health: it.health };
            branch.omitted.extend(rest.first().map(omitted));
        }
        branch
    }
}

impl Branch {
    fn of(object: &Object) -> Self {
        Self {
            object: object.id.clone(),
            health: object.health,
            state: object.state.clone(),
            message: object.message.clone(),
            since: object.since,
            is_blocker: false,
            children: Vec::new(),
            omitted: Vec::new(),
        }
    }
}
