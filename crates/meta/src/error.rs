use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::{Key, Meta, Object};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The write was based on a view that is out of date. The watch will bring the newer one.
    #[error("{kind} {key} was changed or removed by someone else")]
    Stale { kind: String, key: Key },
    /// The API server understood the request and will not have it.
    #[error("{message}")]
    Refused { message: String },
    #[error(
        "{kind} {key} already exists and belongs to something else; delete it or use another name"
    )]
    NotOurs { kind: String, key: Key },
    #[error("this replica is no longer the leader")]
    NotLeading,
    #[error("the API server did not answer within {0:?}")]
    Timeout(Duration),
    #[error("a request to the API server failed: {0}")]
    Request(String),
    #[error("an object does not have the form that warren expects: {0}")]
    Malformed(Arc<serde_json::Error>),
    #[error("cannot make a key: {0}")]
    Key(String),
    #[error("cannot use the kubeconfig{}: {reason}", .path.as_ref().map_or_else(String::new, |p| format!(" {}", p.display())))]
    Kubeconfig { path: Option<PathBuf>, reason: String },
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error.into())
    }
}

impl Error {
    pub fn stale<K: Object>(object: &K) -> Self {
        Self::Stale { kind: K::KIND.into(), key: object.key() }
    }

    /// Whether the API server is away or overloaded, so that the same request may work later.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Request(_) | Self::Timeout(_))
    }

    /// One word, for a metric's label.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Stale { .. } | Self::NotLeading => "stale",
            Self::Refused { .. } | Self::NotOurs { .. } => "refused",
            Self::Request(_) | Self::Timeout(_) => "unreachable",
            Self::Malformed(_) | Self::Key(_) | Self::Kubeconfig { .. } => "internal",
        }
    }
}

/// An error and its causes on one line, leaving out causes that it already quotes.
pub fn describe(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
