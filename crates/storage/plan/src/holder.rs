//! A job's *holder*: the pod of warren's that keeps the job's claims mounted where its copies run.
//!
//! The job's own pod would not do. The kubelet takes a claim away as soon as that pod is deleted,
//! which is just when its results have yet to be saved.

use serde::{Deserialize, Serialize};
use warren_api::dws::{Computes, Workflow};
use warren_api::nnf::NnfStorage;
use warren_directive::Directives;
use warren_directive::copy::{Copy, Location};
use warren_directive::record::Record;
use warren_directive::request::Request;
use warren_meta::{Key, Meta};

use crate::observed::Observed;
use crate::persistent;

/// On a Workflow whose holder is running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub uid: String,
    pub node: String,
}

impl Record for Holder {
    const ANNOTATION: &str = "warren.internal/holder";
    const VERSION: u32 = 1;
}

pub fn key_of(workflow: &Workflow) -> Key {
    Key::new(workflow.namespace(), format!("{}-claims", workflow.name()))
}

/// Where the holder mounts the claim that has this place in the job's list.
pub fn held_at(index: usize) -> String {
    format!("/claims/{index}")
}

/// Whether one end of `copy` lies in a claim.
pub fn is_needed_for(directives: &Directives, copy: &Copy) -> bool {
    let Some(pod) = &directives.submission.pod else { return false };
    let is_claims =
        |end: &Location| matches!(end, Location::Global(it) if pod.claim_holding(it).is_some());
    is_claims(&copy.source) || is_claims(&copy.destination)
}

/// The node for the job's holder, once its storage is placed. The job's first compute comes first,
/// since many a claim can be mounted on only one node at a time.
pub fn node_for(observed: &dyn Observed, workflow: &Workflow, job: &Directives) -> Option<String> {
    let index = job.all().find_map(|(_, request)| match request {
        Request::Copy(copy) if is_needed_for(job, copy) => {
            copy.source.directive().or(copy.destination.directive())
        }
        _ => None,
    })?;
    let named = |name: String| Key::new(workflow.namespace(), name);
    let storage = match job.request(index).ok()? {
        Request::Use(used) => {
            persistent::storage_of(observed, &*observed.get(&named(used.name.clone()))?)?
        }
        _ => observed.get::<NnfStorage>(&named(format!("{}-{index}", workflow.name())))?,
    };
    // The nodes that serve a job-wide file system come last, and only they copy.
    let nodes = &storage.spec.allocation_sets.last()?.nodes;
    let computes = observed.get::<Computes>(&workflow.key());
    let first = computes.as_ref().and_then(|it| it.data.first());
    let beside = nodes.iter().find(|node| first.is_some_and(|it| it.name == node.name));
    Some(beside.or(nodes.first())?.name.clone())
}
