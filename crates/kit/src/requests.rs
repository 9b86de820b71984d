//! What every request to the API server goes through: a limit on how many are in flight, a deadline,
//! the leader's term, and the sorting of failures.

use std::sync::Arc;
use std::time::Duration;

use kube::api::{Api, ApiResource};
use kube::core::DynamicResourceScope;
use tokio::sync::Semaphore;

use crate::term::Term;
use crate::{Error, Key, Result};

/// A job on thousands of nodes should queue here, and not in the API server.
const MOST_IN_FLIGHT: usize = 32;
const DEADLINE: Duration = Duration::from_secs(30);

/// Clones share one limit on the requests in flight.
#[derive(Clone)]
pub(crate) struct Requests {
    pub(crate) client: kube::Client,
    pub(crate) term: Option<Term>,
    permits: Arc<Semaphore>,
}

impl Requests {
    pub(crate) fn new(client: kube::Client) -> Self {
        Self { client, term: None, permits: Arc::new(Semaphore::new(MOST_IN_FLIGHT)) }
    }

    /// `kind` and `key` name the object in an error. A request takes kilobytes, so it is not built
    /// until it may be sent.
    pub(crate) async fn send<T, F: Future<Output = kube::Result<T>>>(
        &self,
        kind: &str,
        key: &Key,
        request: impl FnOnce() -> F,
    ) -> Result<T> {
        let _permit = self.permits.acquire().await;
        if self.term.as_ref().is_some_and(Term::is_over) {
            return Err(Error::NotLeading);
        }
        let reply = tokio::time::timeout(DEADLINE, Box::pin(request())).await;
        reply.map_err(|_| Error::Timeout(DEADLINE))?.map_err(|error| classify(error, kind, key))
    }
}

/// The API of `resource` in one namespace, or in all of them if `namespace` is empty.
pub fn dynamic_api<T>(client: &kube::Client, namespace: &str, resource: &ApiResource) -> Api<T>
where
    T: kube::Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
{
    match namespace {
        "" => Api::all_with(client.clone(), resource),
        _ => Api::namespaced_with(client.clone(), namespace, resource),
    }
}

fn classify(error: kube::Error, kind: &str, key: &Key) -> Error {
    let kube::Error::Api(status) = error else { return Error::Request(crate::describe(&error)) };
    let details = status.details.as_ref();
    let is_stale = match status.code {
        404 => kind == "Namespace" || details.is_none_or(|details| details.kind != "namespaces"),
        409 => true,
        // A JSON patch that no longer fits its object is refused with no field named.
        422 => details.is_none_or(|details| details.causes.is_empty()),
        _ => false,
    };
    match status.code {
        _ if is_stale => Error::Stale { kind: kind.to_owned(), key: key.clone() },
        // A starting API server forbids every write until its admission plugins are ready. Only
        // its words tell that from a verdict on the request.
        403 if status.message.ends_with("not yet ready to handle request") => {
            Error::Request(status.message)
        }
        400..429 => Error::Refused { message: status.message },
        _ => Error::Request(status.message),
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn a_starting_api_server_has_not_refused_the_request() {
        let forbidden = |why| {
            let status = Status::failure(&format!("pods \"a\" is forbidden: {why}"), "Forbidden");
            classify(kube::Error::Api(status.with_code(403).boxed()), "Pod", &Key::global("a"))
        };
        assert!(matches!(forbidden("not yet ready to handle request"), Error::Request(_)));
        assert!(matches!(forbidden("exceeded quota"), Error::Refused { .. }));
    }
}
