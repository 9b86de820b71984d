//! Who holds the pools' space.
//!
//! The figures are the sums of what the agents have reserved for each object, which they report at
//! once. A node's own total is written less often, and serves only where those objects cannot be read.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use warren_api::dws::node_of_storage;

use crate::graph::Graph;
use crate::kind::Kind;
use crate::object::{Details, Id, Object};

#[derive(Default)]
pub struct Holdings {
    /// By the job or the lasting storage that holds them.
    all: BTreeMap<Id, Holding>,
    on_nodes: HashMap<String, Vec<Id>>,
}

/// The space of one job, or of one piece of lasting storage.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    pub object: Id,
    pub kind: Holder,
    /// What a cached dataset is a copy of.
    pub source: Option<String>,
    pub user_id: Option<u32>,
    pub user_name: Option<String>,
    pub group_id: Option<u32>,
    pub bytes: u64,
    pub nodes: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Holder {
    Job,
    Persistent,
    Kept,
    System,
    Cached,
}

/// Bytes, by what holds them.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    pub job_bytes: u64,
    pub persistent_bytes: u64,
    pub kept_bytes: u64,
    pub system_bytes: u64,
    pub cached_bytes: u64,
}

/// How one pool is used. It is all zero if that is not known.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Space {
    pub total_bytes: u64,
    pub used_bytes: u64,
    pub free_bytes: u64,
    #[serde(flatten)]
    pub held: Held,
    pub unaccounted_bytes: u64,
}

impl Holdings {
    pub fn of(graph: &Graph) -> Self {
        let mut holdings = Self::default();
        for object in
            graph.of_kind(Kind::NnfStorage).chain(graph.of_kind(Kind::NnfNodeBlockStorage))
        {
            match (&object.details, &object.node) {
                // Storage is on its nodes from before they have reserved anything.
                (Details::Nodes(nodes), _) => {
                    nodes.iter().for_each(|node| holdings.add(graph, object, node, 0))
                }
                (Details::Dataset { node, .. }, _) => holdings.add(graph, object, node, 0),
                (Details::Reservation { bytes, .. }, Some(node)) => {
                    holdings.add(graph, object, node, *bytes)
                }
                _ => {}
            }
        }
        holdings
    }

    fn add(&mut self, graph: &Graph, object: &Object, node: &str, bytes: u64) {
        let mut upwards = [object].into_iter().chain(graph.ancestors(object));
        let storage = upwards.find(|it| it.id.kind == Kind::NnfStorage).unwrap_or(object);
        let holder = graph.parent(storage).unwrap_or(storage);
        let kind = match (holder.id.kind, &holder.details) {
            (Kind::Workflow, _) => Holder::Job,
            (Kind::NnfSystemStorage, _) => Holder::System,
            (_, Details::Dataset { .. }) => Holder::Cached,
            (_, Details::Lasting(lasting)) if lasting.kept.is_some() => Holder::Kept,
            _ => Holder::Persistent,
        };
        let holding = self.all.entry(holder.id.clone()).or_insert_with(|| Holding {
            object: holder.id.clone(),
            kind,
            source: if let Details::Dataset { source, .. } = &holder.details {
                Some(source.clone())
            } else {
                None
            },
            user_id: storage.user,
            user_name: storage.user.and_then(|user| graph.user_name(user)),
            group_id: storage.group,
            bytes: 0,
            nodes: BTreeMap::new(),
        });
        if !holding.nodes.contains_key(node) {
            self.on_nodes.entry(node.into()).or_default().push(holder.id.clone());
        }
        let on_node = holding.nodes.entry(node.into()).or_default();
        (*on_node, holding.bytes) =
            (on_node.saturating_add(bytes), holding.bytes.saturating_add(bytes));
    }

    pub fn all(&self) -> impl Iterator<Item = &Holding> {
        self.all.values()
    }

    pub fn get(&self, holder: &Id) -> Option<&Holding> {
        self.all.get(holder)
    }

    /// The parts of the holdings that lie on `node`, the largest first.
    pub fn on(&self, node: &str) -> Vec<Holding> {
        let whole = self.on_nodes.get(node).into_iter().flatten().filter_map(|id| self.get(id));
        let mut parts = Vec::from_iter(whole.map(|whole| {
            let bytes = whole.nodes.get(node).copied().unwrap_or(0);
            let Holding { object, kind, user_id, user_name, group_id, .. } = whole;
            let (object, user_name, nodes) =
                (object.clone(), user_name.clone(), [(node.into(), bytes)].into());
            Holding {
                object,
                kind: *kind,
                source: whole.source.clone(),
                user_id: *user_id,
                user_name,
                group_id: *group_id,
                bytes,
                nodes,
            }
        }));
        parts.sort_by_key(|part| std::cmp::Reverse(part.bytes));
        parts
    }

    pub fn of_node(&self, graph: &Graph, storage: &Object) -> Space {
        let Details::StorageNode { total_bytes, unaccounted_bytes, .. } = storage.details else {
            return Space::default();
        };
        let held = Held::by(&self.on(node_of_storage(&storage.id.name)));
        let mut reports =
            graph.children(storage).filter(|_| !graph.has_all(Kind::NnfNodeBlockStorage));
        let reported = reports
            .find_map(|it| if let Details::Pool(used) = it.details { Some(used) } else { None });
        if reported.is_none() && graph.hides_holdings() {
            return Space::default();
        }
        let used_bytes = reported.unwrap_or(held.total().saturating_add(unaccounted_bytes));
        let free_bytes = total_bytes.saturating_sub(used_bytes);
        Space { total_bytes, used_bytes, free_bytes, held, unaccounted_bytes }
    }
}

impl Holder {
    pub fn word(self) -> &'static str {
        ["job", "persistent storage", "kept results", "system storage", "cached dataset"]
            [self as usize]
    }
}

impl Held {
    pub fn by(holdings: &[Holding]) -> Self {
        let sum = |kind| {
            holdings
                .iter()
                .filter(|it| it.kind == kind)
                .map(|it| it.bytes)
                .fold(0, u64::saturating_add)
        };
        Self {
            job_bytes: sum(Holder::Job),
            persistent_bytes: sum(Holder::Persistent),
            kept_bytes: sum(Holder::Kept),
            system_bytes: sum(Holder::System),
            cached_bytes: sum(Holder::Cached),
        }
    }

    pub fn total(self) -> u64 {
        [
            self.job_bytes,
            self.persistent_bytes,
            self.kept_bytes,
            self.system_bytes,
            self.cached_bytes,
        ]
        .into_iter()
        .fold(0, u64::saturating_add)
    }
}
