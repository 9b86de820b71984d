//! The objects as they were last seen.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use crate::kind::Kind;
use crate::object::{Details, Id, Object};
use crate::source::Source;
use crate::throughput::Throughput;

/// Why a list is missing or incomplete.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    NotInstalled,
    Forbidden,
    /// The caller may list only this namespace.
    OnlyNamespace(String),
    /// The API server did not answer. What was listed before is kept.
    Unreachable(String),
}

#[derive(Clone, Default)]
pub struct Names {
    pub users: HashMap<u32, Option<String>>,
    pub groups: HashMap<u32, Option<String>>,
}

#[derive(Default)]
pub struct Snapshot {
    lists: BTreeMap<Source, BTreeMap<Id, Arc<Object>>>,
    gaps: BTreeMap<Source, Gap>,
    /// The names that this machine has for the objects' users and groups.
    pub(crate) names: Names,
    pub(crate) staged: Throughput,
    /// The flag that a `warren` command needs in order to reach this cluster, with a space after
    /// it.
    pub(crate) cluster_flag: String,
}

impl Snapshot {
    pub fn new(cluster_flag: &str) -> Self {
        Self {
            cluster_flag: crate::text::plain(cluster_flag)
                + if cluster_flag.is_empty() { "" } else { " " },
            ..Self::default()
        }
    }

    pub fn put(&mut self, source: Source, mut object: Object) {
        let list = self.lists.entry(source).or_default();
        let earlier = list.get(&object.id).filter(|earlier| earlier.uid == object.uid);
        match (&mut object.details, earlier.map(|earlier| &earlier.details)) {
            (Details::Job(job), Some(Details::Job(earlier))) => {
                job.milestones.merge(&earlier.milestones)
            }
            (Details::Copy(copy), earlier) => {
                let has_progressed = match earlier {
                    Some(Details::Copy(earlier)) => copy.follow(earlier),
                    _ => true,
                };
                if has_progressed {
                    self.staged.record(copy);
                }
            }
            _ => {}
        }
        list.insert(object.id.clone(), Arc::new(object));
    }

    pub fn remove(&mut self, source: Source, id: &Id) {
        self.lists.get_mut(&source).and_then(|list| list.remove(id));
    }

    pub fn replace(&mut self, source: Source, mut objects: Vec<Object>) {
        objects.sort_by(|a, b| a.id.cmp(&b.id));
        let known = self.lists.entry(source).or_default();
        known.retain(|id, _| objects.binary_search_by(|it| it.id.cmp(id)).is_ok());
        objects.into_iter().for_each(|object| self.put(source, object));
    }

    pub fn set_gap(&mut self, source: Source, gap: Option<Gap>) {
        match gap {
            Some(gap) => self.gaps.insert(source, gap),
            None => self.gaps.remove(&source),
        };
    }

    /// When a process stopped is known only if an earlier look found it running.
    pub fn set_stopped_processes(&mut self, names: &[String], now: Timestamp) {
        let known = self.lists.get(&Source::PROCESSES);
        let stopped = names.iter().map(|name| {
            let name = crate::text::plain(name);
            let id = Id::new(Kind::Process, "", &name);
            Object::stopped_process(
                &name,
                known.and_then(|it| it.get(&id).map_or(Some(now), |it| it.since)),
            )
        });
        self.replace(Source::PROCESSES, stopped.collect());
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.lists.values().flat_map(BTreeMap::values)
    }

    /// The kinds that have been looked for.
    pub fn kinds(&self) -> Vec<Kind> {
        self.lists.keys().chain(self.gaps.keys()).map(|source| source.kind).collect()
    }

    /// One gap for each kind that has any.
    pub fn gaps(&self) -> BTreeMap<Kind, Gap> {
        self.gaps.iter().map(|(source, gap)| (source.kind, gap.clone())).collect()
    }
}
