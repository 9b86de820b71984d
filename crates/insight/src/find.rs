//! From what a user types to the object that is meant.

use std::str::FromStr;

use crate::graph::Graph;
use crate::kind::Kind;
use crate::object::Object;
use crate::snapshot::Gap;
use crate::text::{few, plain};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("write KIND/NAME or KIND/NAMESPACE/NAME, such as job/run-3f9c01ab7e")]
    Malformed,
    #[error(
        "warren explains no kind called {0:?}; use job, persistent, copy, storage, node, features, \
         gpu, machine, tpu, or a kind that `warren why` prints"
    )]
    UnknownKind(String),
    #[error("there is no {kind} called {name:?}{}", if others.is_empty() { "".into() } else { format!("; there is {others}") })]
    Absent { kind: Kind, name: String, others: String },
    #[error("several namespaces have one of that name; use one of: {0}")]
    Ambiguous(String),
    #[error("this cluster does not have the kind {0}")]
    NotInstalled(Kind),
    #[error("you may not list the kind {0}")]
    Forbidden(Kind),
    #[error("cannot list the kind {0}: {1}")]
    Unreachable(Kind, String),
}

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

    /// With no namespace given, finds the object in `usual`, or else the only one of its name.
    pub fn find<'a>(&self, graph: &'a Graph, usual: &str) -> Result<&'a Object, Error> {
        for &kind in &self.kinds {
            let is_within = |it: &&Object| {
                let asked = self.namespace.as_ref().filter(|_| kind.address().is_namespaced);
                asked.is_none_or(|asked| it.id.namespace == *asked)
            };
            let named = graph.of_kind(kind).filter(|it| it.id.name == self.name);
            let named = Vec::from_iter(named.filter(is_within));
            match (named.iter().find(|it| it.id.namespace == usual), &named[..]) {
                (_, []) => {}
                (Some(object), _) | (_, [object]) => return Ok(object),
                _ => return Err(Error::Ambiguous(few(named.iter().map(|it| &it.id)))),
            }
        }
        // `job` is likelier to mean a Workflow than one of Kubernetes' Jobs.
        let kind = self.kinds.iter().copied().min().ok_or(Error::Malformed)?;
        Err(match graph.gaps.get(&kind) {
            Some(Gap::NotInstalled) => Error::NotInstalled(kind),
            Some(Gap::Forbidden) => Error::Forbidden(kind),
            Some(Gap::OnlyNamespace(only))
                if self.namespace.as_ref().is_some_and(|it| it != only) =>
            {
                Error::Forbidden(kind)
            }
            Some(Gap::Unreachable(reason)) => Error::Unreachable(kind, reason.clone()),
            _ => {
                let mut others = Vec::from_iter(graph.of_kind(kind).map(|it| &it.id));
                others.sort_by_cached_key(|id| strsim::levenshtein(&id.name, &self.name));
                Error::Absent { kind, name: self.name.clone(), others: few(others) }
            }
        })
    }
}
