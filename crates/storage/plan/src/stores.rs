//! Object stores: which server a job may reach for a bucket, and which nodes get its credentials.

use std::sync::Arc;

use warren_api::dws::{Cause, Computes, ErrorType, Reason, Severity, Storage, Workflow};
use warren_api::nnf::{NnfDataMovementSpec, NnfStorage};
use warren_api::site::{ObjectStore, ObjectStoreSpec};
use warren_directive::Directives;
use warren_directive::request::Request;
use warren_meta::{Key, Meta};
use warren_mover::s3::{self, Address, BadAddress};

use crate::observed::Observed;
use crate::outcome::Fault;
use crate::placement::Inventory;
use crate::{datasets, persistent};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the address {0}")]
    Address(#[from] BadAddress),
    #[error(
        "no object store is registered for the bucket {0}; an administrator can add one with `warren up --object-store URL`, or as an ObjectStore"
    )]
    NoStore(String),
    /// The user's own is not repeated, as it comes out of a Secret.
    #[error(
        "the endpoint in your AWS settings is not one that is registered for the bucket {bucket} ({known})"
    )]
    Unregistered { bucket: String, known: String },
    #[error(
        "the bucket {bucket} could be on several object stores ({known}); set AWS_ENDPOINT_URL to one"
    )]
    Ambiguous { bucket: String, known: String },
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::User, Severity::Fatal)
    }

    fn reason(&self) -> Reason {
        Cause::InvalidDirective.into()
    }
}

/// The Secret in which a scheduler hands over a job's credentials. It counts only if the job owns it.
pub fn secret_of(job: &Key) -> Key {
    Key::new(&job.namespace, format!("{}-s3", job.name))
}

/// The end of a copy that lies in an object store, if one does.
pub fn address_in(spec: &NnfDataMovementSpec) -> Option<&str> {
    let ends = spec.source.iter().chain(&spec.destination);
    ends.map(|end| &*end.path).find(|path| s3::is_address(path))
}

/// Those of `all` that may have the bucket of `address`. There is at least one.
pub fn for_address(all: &[Arc<ObjectStore>], address: &str) -> Result<Vec<ObjectStoreSpec>, Error> {
    let bucket = Address::parse(address)?.bucket.to_owned();
    let stores = all.iter().map(|it| &it.spec);
    let stores = stores.filter(|it| it.buckets.is_empty() || it.buckets.contains(&bucket));
    Some(Vec::from_iter(stores.cloned())).filter(|it| !it.is_empty()).ok_or(Error::NoStore(bucket))
}

/// The one of `stores` that the user means. One that names the bucket comes before one that has any.
pub fn choose<'a>(
    stores: &'a [ObjectStoreSpec],
    bucket: &str,
    endpoint: Option<&str>,
) -> Result<&'a ObjectStoreSpec, Error> {
    let known = Vec::from_iter(stores.iter().map(|it| &*it.url)).join(", ");
    let is_meant = |it: &&ObjectStoreSpec| endpoint.is_none_or(|url| plain(url) == plain(&it.url));
    let mut meant = Vec::from_iter(stores.iter().filter(is_meant));
    if meant.iter().any(|it| !it.buckets.is_empty()) {
        meant.retain(|it| !it.buckets.is_empty());
    }
    match meant[..] {
        [] => Err(Error::Unregistered { bucket: bucket.into(), known }),
        [first, ..] if meant.iter().all(|it| plain(&it.url) == plain(&first.url)) => Ok(first),
        _ => Err(Error::Ambiguous { bucket: bucket.into(), known }),
    }
}

/// One spelling for all that name the same server.
fn plain(url: &str) -> String {
    let url = url.trim_end_matches('/').to_lowercase();
    let usual = if url.starts_with("https:") { ":443" } else { ":80" };
    url.strip_suffix(usual).unwrap_or(&url).into()
}

/// Whether `node` has work to do for the job. An agent can make a copy for any job, and so could
/// otherwise ask for any user's credentials.
pub fn works_for(
    observed: &dyn Observed,
    workflow: &Workflow,
    job: &Directives,
    node: &str,
) -> bool {
    let is_on_node = |it: &Arc<NnfStorage>| {
        it.spec.allocation_sets.iter().flat_map(|set| &set.nodes).any(|it| it.name == node)
    };
    let used = job.all().filter_map(|(_, request)| match request {
        Request::Use(used) => persistent::storage_of(
            observed,
            &*observed.get(&Key::new(workflow.namespace(), &used.name))?,
        ),
        _ => None,
    });
    let cached =
        job.datasets().flat_map(|(_, it)| datasets::copies_of(observed, workflow.namespace(), it));
    let held = cached.filter(|it| it.is_held_by(workflow)).map(|it| it.storage);
    let has_compute = || {
        let (computes, nodes) =
            (observed.get::<Computes>(&workflow.key()), observed.all::<Storage>());
        let inventory = Inventory::new(&nodes);
        let mut computes = computes.iter().flat_map(|it| &it.data);
        computes.any(|it| it.name == node || inventory.node_of(&it.name) == Some(node))
    };
    let state = workflow.status.as_ref().and_then(|status| status.warren.as_ref());
    observed.children(workflow).into_iter().chain(used).chain(held).any(|it| is_on_node(&it))
        || state.is_some_and(|it| it.lister == node)
        || has_compute()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_reached_only_at_a_registered_server_that_is_surely_meant() {
        let store = |url: &str, buckets: &[&str]| {
            let spec = ObjectStoreSpec::default().with_url(url);
            let buckets = Vec::from_iter(buckets.iter().map(|it| it.to_string()));
            Arc::new(ObjectStore::default().with_spec(spec.with_buckets(buckets)))
        };
        let all = [
            store("https://listed", &["named"]),
            store("https://one", &[]),
            store("http://two:9000", &[]),
        ];
        let cases = [
            (&all[..1], "other", None, "no object store is registered"),
            (&all[..2], "other", None, "https://one"),
            (&all[..], "named", None, "https://listed"),
            (&all[..], "named", Some("HTTPS://One:443/"), "https://one"),
            (&all[..], "other", None, "the bucket other could be on several"),
            (&all[..], "other", Some("https://listed"), "the endpoint in your AWS settings"),
            (&all[..], "other", Some("http://one"), "the endpoint in your AWS settings"),
            (&all[..], "other", Some("https://one@elsewhere"), "the endpoint in your AWS settings"),
        ];
        for (all, bucket, endpoint, expected) in cases {
            let stores = for_address(all, &format!("s3://{bucket}/key"));
            let chosen = stores.and_then(|it| Ok(choose(&it, bucket, endpoint)?.url.clone()));
            let said = chosen.unwrap_or_else(|error| error.to_string());
            assert!(said.starts_with(expected), "{bucket} at {endpoint:?}: {said}");
        }
    }
}
