//! From what a user types to the object that is meant.

use std::str::FromStr;

use crate::graph::Graph;
use crate::kind::Kind;
use crate::object::{Details, Object};
use crate::snapshot::Gap;
use crate::text::{few, plain};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(
        "write a job's ID, a name, KIND/NAME or KIND/NAMESPACE/NAME, such as job/run-3f9c01ab7e"
    )]
    Malformed,
    #[error(
        "no job, storage, node or machine has the name or ID {0:?}; `warren history` lists the jobs that have ended"
    )]
    Unknown(String),
    #[error(
        "warren explains no kind called {0:?}; use job, persistent, copy, storage, node, features, \
         gpu, machine, tpu, or a kind that `warren why` prints"
    )]
    UnknownKind(String),
    #[error("there is no {kind} called {name:?}{}", if others.is_empty() { "".into() } else { format!("; there is {others}") })]
    Absent { kind: Kind, name: String, others: String },
    #[error("there are several of that name or ID; use one of: {0}")]
    Ambiguous(String),
    #[error("this cluster does not have the kind {0}")]
    NotInstalled(Kind),
    #[error("you may not list the kind {0}")]
    Forbidden(Kind),
    #[error("cannot list the kind {0}: {1}")]
    Unreachable(Kind, String),
}

/// What a name alone may mean, the likeliest first.
const NAMED_ALONE: [Kind; 11] = [
    Kind::Workflow,
    Kind::PersistentStorageInstance,
    Kind::NnfSystemStorage,
    Kind::Storage,
    Kind::Node,
    Kind::TinkerbellMachine,
    Kind::TinkerbellCluster,
    Kind::Tpu,
    Kind::ClusterPolicy,
    Kind::NodeFeatureDiscovery,
    Kind::Process,
];

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    /// The kinds that the user may mean. There is at least one.
    kinds: Vec<Kind>,
    pub namespace: Option<String>,
    name: String,
}

impl FromStr for Query {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts = Vec::from_iter(text.split('/').map(plain));
        let (kind, namespace, name) = match &parts[..] {
            _ if parts.iter().any(String::is_empty) => return Err(Error::Malformed),
            [name] => {
                return Ok(Self { kinds: NAMED_ALONE.into(), namespace: None, name: name.clone() });
            }
            [kind, name] => (kind, None, name.clone()),
            [kind, namespace, name] => (kind, Some(namespace.clone()), name.clone()),
            _ => return Err(Error::Malformed),
        };
        match Kind::called(kind) {
            none if none.is_empty() => Err(Error::UnknownKind(kind.clone())),
            kinds => Ok(Self { kinds, namespace, name }),
        }
    }
}

impl Query {
    pub fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    /// With no namespace given, finds the object in `usual`, or else the only one of its name. A job
    /// is also found by its scheduler's ID, and once it has ended.
    pub fn find<'a>(&self, graph: &'a Graph, usual: &str) -> Result<&'a Object, Error> {
        for &kind in &self.kinds {
            let is_named = |it: &Object| {
                it.id.name == self.name
                    || (kind == Kind::Storage && it.node.as_ref() == Some(&self.name))
            };
            if let Some(object) = only(self.all(graph, kind, is_named), usual)? {
                return Ok(object);
            }
        }
        if let Some(job) = self.find_job(graph, usual)? {
            return Ok(job);
        }
        // `job` is likelier to mean a Workflow than one of Kubernetes' Jobs.
        let kind = self.kinds.iter().copied().min().ok_or(Error::Malformed)?;
        Err(match graph.gaps.get(&kind) {
            Some(Gap::NotInstalled) if self.kinds != NAMED_ALONE => Error::NotInstalled(kind),
            Some(Gap::Forbidden) => Error::Forbidden(kind),
            Some(Gap::OnlyNamespace(only))
                if self.namespace.as_ref().is_some_and(|it| it != only) =>
            {
                Error::Forbidden(kind)
            }
            Some(Gap::Unreachable(reason)) => Error::Unreachable(kind, reason.clone()),
            _ if self.kinds == NAMED_ALONE => Error::Unknown(self.name.clone()),
            _ => {
                let mut others = Vec::from_iter(graph.of_kind(kind).map(|it| &it.id));
                others.sort_by_cached_key(|id| strsim::levenshtein(&id.name, &self.name));
                Error::Absent { kind, name: self.name.clone(), others: few(others) }
            }
        })
    }

    /// The running job that has this ID, or else the latest that had this ID or name, or else the
    /// results that outlast its record.
    fn find_job<'a>(&self, graph: &'a Graph, usual: &str) -> Result<Option<&'a Object>, Error> {
        if !self.kinds.contains(&Kind::Workflow) {
            return Ok(None);
        }
        let is_meant = |object: &Object| match &object.details {
            Details::Job(job) => job.job_id == self.name,
            Details::Record(job) => [&job.job_id, &job.workflow].contains(&&self.name),
            Details::Lasting(it) => {
                it.kept.iter().any(|job| [&job.job_id, &job.workflow].contains(&&self.name))
            }
            _ => false,
        };
        let latest = |kind| self.all(graph, kind, is_meant).into_iter().max_by_key(|it| it.since);
        let running = only(self.all(graph, Kind::Workflow, is_meant), usual)?;
        Ok(running
            .or_else(|| latest(Kind::JobRecord))
            .or_else(|| latest(Kind::PersistentStorageInstance)))
    }

    fn all<'a>(
        &self,
        graph: &'a Graph,
        kind: Kind,
        is_meant: impl Fn(&Object) -> bool,
    ) -> Vec<&'a Object> {
        let asked = self.namespace.as_ref().filter(|_| kind.address().is_namespaced);
        let is_within = |it: &&Object| asked.is_none_or(|asked| it.id.namespace == *asked);
        graph.of_kind(kind).filter(is_within).filter(|it| is_meant(it)).collect()
    }
}

/// The only one of `found` that is in the namespace `usual`, or else the only one.
fn only<'a>(mut found: Vec<&'a Object>, usual: &str) -> Result<Option<&'a Object>, Error> {
    if found.iter().any(|it| it.id.namespace == usual) {
        found.retain(|it| it.id.namespace == usual);
    }
    match found[..] {
        [] | [_] => Ok(found.pop()),
        _ => Err(Error::Ambiguous(few(found.iter().map(|it| &it.id)))),
    }
}
