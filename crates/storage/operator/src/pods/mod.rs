//! Storage for Kubernetes pods. `warren-pods` takes the decisions, and these controllers act on them.
//!
//! | Controller of | Does |
//! |---|---|
//! | a Pod | makes its Workflows and its volume, and tells it the outcome |
//! | a Workflow | takes it through its states, and gives it a holder if its paths lie in claims |
//! | a PersistentVolumeClaim | makes and enlarges the storage of an ordinary claim |
//! | a PersistentVolume | frees that storage |

pub mod admission;
mod capacity;
mod claims;
mod events;
mod expansion;
mod holder;
mod observing;
mod pod;
mod reclaiming;
mod site;
mod workflow;

use std::sync::Arc;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::{CSIStorageCapacity, StorageClass};
use warren_kit::{Cache, Cluster, Scope};
use warren_pods::names::{HOLDS_LABEL, NODE_LABEL, WORKFLOW_LABEL};

use self::site::SiteCaches;
use crate::Operator;

struct Pods {
    operator: Arc<Operator>,
    /// warren's own.
    image: String,
    site: SiteCaches,
    /// Only those that have directives, as with `jobs`.
    pods: Cache<Pod>,
    jobs: Cache<Job>,
    holders: Cache<Pod>,
    claims: Cache<PersistentVolumeClaim>,
    volumes: Cache<PersistentVolume>,
    classes: Cache<StorageClass>,
    capacities: Cache<CSIStorageCapacity>,
}

pub(crate) fn start(cluster: &mut Cluster, operator: &Arc<Operator>, image: String) {
    let labelled = |label: &str| Scope::Labelled(label.into());
    let pods = Arc::new(Pods {
        operator: operator.clone(),
        image,
        site: SiteCaches::new(cluster),
        pods: cluster.cache(labelled(WORKFLOW_LABEL)),
        jobs: cluster.cache(labelled(WORKFLOW_LABEL)),
        holders: cluster.cache(labelled(HOLDS_LABEL)),
        claims: cluster.cache(Scope::All),
        volumes: cluster.cache(labelled(NODE_LABEL)),
        classes: cluster.cache(Scope::All),
        capacities: cluster.cache(labelled(NODE_LABEL)),
    });
    cluster.control(&pods.pods, &pods, pod::reconcile);
    cluster.control(&operator.workflows, &pods, workflow::reconcile);
    cluster.control(&operator.workflows, &pods, holder::provide);
    cluster.control(&pods.holders, &pods, holder::retire);
    cluster.control(&pods.claims, &pods, claims::reconcile);
    cluster.control(&pods.volumes, &pods, reclaiming::volume);
    cluster.control(&operator.nnf_storages, &pods, reclaiming::storage);
    cluster.control_singleton(&pods, "the pools' capacity for claims", capacity::reconcile);
}
