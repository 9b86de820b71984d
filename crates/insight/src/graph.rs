//! A snapshot at one moment, with each object tied to those around it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use crate::holdings::Holdings;
use crate::implied;
use crate::kind::Kind;
use crate::object::{Health, Id, Object, Role};
use crate::snapshot::{Gap, Names, Snapshot};
use crate::throughput::Throughput;

pub struct Graph {
    pub(crate) now: Timestamp,
    /// Every object, ordered by ID.
    objects: Vec<Arc<Object>>,
    /// This field and the next three hold positions in `objects`.
    parents: Vec<Option<usize>>,
    children: Vec<Vec<usize>>,
    failed_operators: Vec<usize>,
    failed_agents: HashMap<String, Vec<usize>>,
    /// The kinds that were looked for.
    sources: Vec<Kind>,
    pub(crate) gaps: BTreeMap<Kind, Gap>,
    /// Why all of this is old or missing, in one sentence.
    pub(crate) outage: Option<String>,
    pub(crate) holdings: Holdings,
    pub(crate) names: Names,
    pub(crate) staged: Throughput,
    pub(crate) cluster_flag: String,
}

impl Graph {
    pub(crate) fn new(snapshot: &Snapshot, now: Timestamp) -> Self {
        let mut objects = Vec::from_iter(snapshot.objects().cloned());
        objects.sort_by(|a, b| a.id.cmp(&b.id));
        objects.dedup_by(|a, b| a.id == b.id);
        let mut graph = Self {
            now,
            parents: vec![None; objects.len()],
            children: vec![Vec::new(); objects.len()],
            objects,
            failed_operators: Vec::new(),
            failed_agents: HashMap::new(),
            sources: snapshot.kinds(),
            gaps: snapshot.gaps(),
            outage: None,
            holdings: Holdings::default(),
            names: snapshot.names.clone(),
            staged: snapshot.staged.clone(),
            cluster_flag: snapshot.cluster_flag.clone(),
        };
        implied::mark_lapsed_leases(&mut graph);
        implied::mark_bad_rules(&mut graph);
        implied::mark_unready_agents(&mut graph);
        implied::mark_kept_results(&mut graph);
        implied::mark_results_of_pods(&mut graph);
        graph.link();
        graph.holdings = Holdings::of(&graph);
        implied::mark_stopped_agents(&mut graph);
        implied::mark_failed_growth(&mut graph);
        crate::links::mark_broken_links(&mut graph);
        crate::links::mark_cut_off_hosts(&mut graph);
        implied::mark_full_pools(&mut graph);
        graph
    }

    /// The same graph, for a cluster that can no longer be asked whether it still holds.
    pub(crate) fn out_of_touch(self, outage: String) -> Self {
        Self { outage: Some(outage), ..self }
    }

    pub(crate) fn edit(&mut self, id: &Id, change: impl FnOnce(&mut Object)) {
        if let Some(at) = self.position(id) {
            change(Arc::make_mut(&mut self.objects[at]));
        }
    }

    fn link(&mut self) {
        let with_uid = self.objects.iter().enumerate().filter(|(_, it)| !it.uid.is_empty());
        let by_uid: HashMap<&str, usize> = with_uid.map(|(at, it)| (&*it.uid, at)).collect();
        for (at, object) in self.objects.iter().enumerate() {
            let owner = object.owners.iter().find_map(|uid| by_uid.get(&**uid).copied());
            let parent = owner.or_else(|| object.parents.iter().find_map(|it| self.position(it)));
            if let Some(parent) = parent.filter(|parent| *parent != at) {
                self.parents[at] = Some(parent);
                self.children[parent].push(at);
            }
            match (&object.role, &object.node) {
                _ if object.health != Health::Failed => {}
                (Some(Role::Operator), _) => self.failed_operators.push(at),
                (Some(Role::Agent), Some(node)) => {
                    self.failed_agents.entry(node.clone()).or_default().push(at);
                }
                _ => {}
            }
        }
    }

    fn position(&self, id: &Id) -> Option<usize> {
        self.objects.binary_search_by(|object| object.id.cmp(id)).ok()
    }

    pub(crate) fn get(&self, id: &Id) -> Option<&Object> {
        Some(&self.objects[self.position(id)?])
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().map(|object| &**object)
    }

    pub(crate) fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        let start = self.objects.partition_point(|object| object.id.kind < kind);
        self.objects[start..].iter().map(|it| &**it).take_while(move |it| it.id.kind == kind)
    }

    pub(crate) fn parent(&self, object: &Object) -> Option<&Object> {
        Some(&self.objects[self.parents[self.position(&object.id)?]?])
    }

    /// The objects that `object` lies beneath, the nearest first.
    pub(crate) fn ancestors<'a>(&'a self, object: &'a Object) -> impl Iterator<Item = &'a Object> {
        std::iter::successors(self.parent(object), |it| self.parent(it))
            .take(crate::chain::MAX_DEPTH)
    }

    pub(crate) fn children(&self, object: &Object) -> impl Iterator<Item = &Object> {
        let children = self.position(&object.id).map_or(&[][..], |at| &self.children[at]);
        children.iter().map(|&at| &*self.objects[at])
    }

    pub(crate) fn existing<'a>(&'a self, ids: &'a [Id]) -> impl Iterator<Item = &'a Object> {
        ids.iter().filter_map(|id| self.get(id))
    }

    /// The Lease or process that shows that the operator is not running.
    pub(crate) fn stopped_operator(&self) -> Option<&Object> {
        self.failed_operators.first().map(|&at| &*self.objects[at])
    }

    /// The Node, pod or process that shows that the agent on `node` is not running.
    pub(crate) fn stopped_agent(&self, node: &str) -> impl Iterator<Item = &Object> {
        self.failed_agents.get(node).into_iter().flatten().map(|&at| &*self.objects[at])
    }

    /// Why nothing could be listed, if nothing could.
    pub(crate) fn failure_to_list(&self) -> Option<&str> {
        self.unreachable().filter(|_| self.objects.is_empty())
    }

    /// Whether all that may be read is known to be as it is shown.
    pub fn is_current(&self) -> bool {
        self.outage.is_none() && self.unreachable().is_none()
    }

    /// Whether every object of `kind` is here.
    pub(crate) fn has_all(&self, kind: Kind) -> bool {
        !self.gaps.contains_key(&kind)
    }

    /// Whether no storage can be hidden from the reader.
    pub fn shows_all_space(&self) -> bool {
        self.outage.is_none()
            && [Kind::NnfStorage, Kind::NnfNodeBlockStorage]
                .into_iter()
                .all(|kind| self.has_all(kind))
    }

    /// Whether the reader may not see how much space each job and storage holds.
    pub fn hides_holdings(&self) -> bool {
        match self.gaps.get(&Kind::NnfNodeBlockStorage) {
            Some(Gap::Forbidden | Gap::OnlyNamespace(_)) => true,
            // An outage takes the place of a refusal.
            Some(Gap::Unreachable(_)) => self.of_kind(Kind::NnfNodeBlockStorage).next().is_none(),
            Some(Gap::NotInstalled) | None => false,
        }
    }

    pub(crate) fn user_name(&self, user: u32) -> Option<String> {
        self.names.users.get(&user)?.clone()
    }

    fn unreachable(&self) -> Option<&str> {
        self.gaps.values().find_map(|gap| match gap {
            Gap::Unreachable(reason) => Some(&**reason),
            _ => None,
        })
    }

    /// What the reader should know is missing, as sentences.
    pub(crate) fn notes(&self) -> Vec<String> {
        if let Some(outage) = &self.outage {
            return vec![outage.clone()];
        }
        let mut kinds = BTreeMap::<&Gap, Vec<Kind>>::new();
        self.gaps.iter().for_each(|(kind, gap)| kinds.entry(gap).or_default().push(*kind));
        let describe = |(gap, kinds): (&Gap, Vec<Kind>)| {
            let kinds = crate::text::few(kinds);
            match gap {
                Gap::Forbidden => Some(format!("You may not list {kinds}.")),
                Gap::OnlyNamespace(only) => {
                    Some(format!("You may list {kinds} only in the namespace {only}."))
                }
                Gap::NotInstalled | Gap::Unreachable(_) => None,
            }
        };
        let mut notes = Vec::from_iter(self.unreachable().map(|reason| {
            format!("The API server does not answer, so some of this is old or missing: {reason}")
        }));
        notes.extend(kinds.into_iter().filter_map(describe));
        let mut ours = self.sources.iter().filter(|kind| kind.is_ours()).peekable();
        if ours.peek().is_some() && ours.all(|kind| self.gaps.get(kind) == Some(&Gap::NotInstalled))
        {
            notes.push("warren is not installed in this cluster; see `warren manifests`.".into());
        }
        notes
    }
}
