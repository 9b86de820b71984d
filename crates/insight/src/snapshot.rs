//! The objects as they were last seen, and the little that is remembered of earlier ones.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::kind::Kind;
use crate::object::{Details, Id, Object};
use crate::source::Source;
use crate::throughput::History;

const MAX_ENDED_JOBS: usize = 5;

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

#[derive(Default)]
pub struct Snapshot {
    lists: BTreeMap<Source, BTreeMap<Id, Arc<Object>>>,
    gaps: BTreeMap<Source, Gap>,
    /// Deleted Workflows, the latest first. A short job would otherwise never be seen.
    pub(crate) ended_jobs: VecDeque<Arc<Object>>,
    pub(crate) staged: History,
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
            (Details::Job { milestones, .. }, Some(Details::Job { milestones: earlier, .. })) => {
                milestones.merge(earlier);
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
        let removed = self.lists.get_mut(&source).and_then(|list| list.remove(id));
        if let Some(job) = removed.filter(|object| object.id.kind == Kind::Workflow) {
            self.ended_jobs.push_front(job);
            self.ended_jobs.truncate(MAX_ENDED_JOBS);
        }
    }

    pub fn replace(&mut self, source: Source, mut objects: Vec<Object>) {
        objects.sort_by(|a, b| a.id.cmp(&b.id));
        let known = self.lists.get(&source).into_iter().flat_map(BTreeMap::keys);
        let gone = known.filter(|id| objects.binary_search_by(|it| it.id.cmp(id)).is_err());
        Vec::from_iter(gone.cloned()).iter().for_each(|id| self.remove(source, id));
        objects.into_iter().for_each(|object| self.put(source, object));
    }

    pub fn set_gap(&mut self, source: Source, gap: Option<Gap>) {
        match gap {
            Some(gap) => self.gaps.insert(source, gap),
            None => self.gaps.remove(&source),
        };
    }

    pub fn set_stopped_processes(&mut self, names: &[String]) {
        let stopped = names.iter().map(|name| Object::stopped_process(&crate::text::plain(name)));
        self.replace(Source::PROCESSES, stopped.collect());
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.lists.values().flat_map(BTreeMap::values)
    }

    /// One gap for each kind that has any.
    pub fn gaps(&self) -> BTreeMap<Kind, Gap> {
        self.gaps.iter().map(|(source, gap)| (source.kind, gap.clone())).collect()
    }
}
