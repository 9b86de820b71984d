//! A snapshot at one moment, with each object tied to those around it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use crate::kind::Kind;
use crate::object::{Details, Health, Id, Object, Role};
use crate::snapshot::{Gap, Snapshot};
use crate::throughput::History;

pub struct Graph {
    pub(crate) now: Timestamp,
    /// Every object, ordered by ID.
    objects: Vec<Arc<Object>>,
    /// This field and the next three hold positions in `objects`.
    parents: Vec<Option<usize>>,
    children: Vec<Vec<usize>>,
    failed_operators: Vec<usize>,
    failed_agents: HashMap<String, Vec<usize>>,
    pub(crate) gaps: BTreeMap<Kind, Gap>,
    pub(crate) ended_jobs: Vec<Arc<Object>>,
    pub(crate) staged: History,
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
            gaps: snapshot.gaps(),
            ended_jobs: snapshot.ended_jobs.iter().cloned().collect(),
            staged: snapshot.staged.clone(),
            cluster_flag: snapshot.cluster_flag.clone(),
        };
        graph.expire_leases();
        graph.mark_bad_rules();
        graph.link();
        graph
    }

    fn expire_leases(&mut self) {
        // A Lease that cannot be read again may well have been renewed.
        let is_unread = matches!(self.gaps.get(&Kind::Lease), Some(Gap::Unreachable(_)));
        // An earlier installation, in another namespace, may have left a Lease behind.
        let is_renewed =
            |it: &Object| matches!(it.details, Details::Lease(expires) if expires >= self.now);
        if is_unread || self.of_kind(Kind::Lease).any(is_renewed) {
            return;
        }
        for object in &mut self.objects {
            if matches!(object.details, Details::Lease(_)) {
                let lease = Arc::make_mut(object);
                lease.set_state(Health::Failed, "lapsed");
                lease.message = "no replica of warren's operator is renewing its Lease".into();
            }
        }
    }

    /// A rule has no status, so its mistakes are taken from the discoveries that apply it.
    fn mark_bad_rules(&mut self) {
        let each = self.of_kind(Kind::NodeFeatureDiscovery).flat_map(|it| match &it.details {
            Details::Discovery { rule_warnings, .. } => rule_warnings.clone(),
            _ => Vec::new(),
        });
        for (id, warning) in Vec::from_iter(each).into_iter().rev() {
            let Some(at) = self.position(&id) else { continue };
            let rule = Arc::make_mut(&mut self.objects[at]);
            rule.set_state(Health::Warning, "has a mistake");
            rule.message = warning;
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
    pub fn outage(&self) -> Option<&str> {
        let is_empty = self.objects().all(|object| object.id.kind == Kind::Process);
        self.unreachable().filter(|_| is_empty)
    }

    fn unreachable(&self) -> Option<&str> {
        self.gaps.values().find_map(|gap| match gap {
            Gap::Unreachable(reason) => Some(&**reason),
            _ => None,
        })
    }

    /// What the reader should know is missing, as sentences.
    pub(crate) fn notes(&self) -> Vec<String> {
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
        let mut ours = Kind::ALL.iter().filter(|kind| kind.is_ours());
        if ours.all(|kind| self.gaps.get(kind) == Some(&Gap::NotInstalled)) {
            notes.push("warren is not installed in this cluster; see `warren manifests`.".into());
        }
        notes
    }
}
