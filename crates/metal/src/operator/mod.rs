//! The controllers of clusters and of machines.

mod claim;
mod cluster;
mod machine;
mod owners;
mod provision;
mod removal;
mod report;
mod template;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use warren_api::tinkerbell::{TinkerbellCluster, TinkerbellMachine};
use warren_kit::{Cache, Cluster, Meta, Object, OptionalCache, Pass, Result, Scope, guard};

use self::owners::Owners;
use self::report::{EarlyExit, not_installed};
use crate::FAMILY;
use crate::foreign::{BmcJob, CLUSTER_NAME_LABEL, Hardware, Template, Workflow};
use crate::template::Site;

const FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";
const ADVICE: &str = "since the cluster has TinkerbellMachines. Nothing was lost: apply the \
                      manifests again to go on, and delete or move those first to uninstall";

#[derive(Clone)]
pub struct Settings {
    /// Whether the operator was installed from the manifests, which then need a guard against
    /// deletion.
    pub is_installed: bool,
    /// If this or `filter` is set, the objects outside it are left to another provider.
    pub namespace: Option<String>,
    pub filter: Option<String>,
    pub site: Site,
}

struct Operator {
    settings: Settings,
    clusters: Cache<TinkerbellCluster>,
    machines: Cache<TinkerbellMachine>,
    owners: Owners,
    /// The metadata of Cluster API's Secrets, watched for changes. Their data is never cached.
    secret_outlines: Cache<Secret>,
    secrets: Cache<Secret>,
    hardware: Arc<OptionalCache<Hardware>>,
    templates: Arc<OptionalCache<Template>>,
    workflows: Arc<OptionalCache<Workflow>>,
    jobs: Arc<OptionalCache<BmcJob>>,
    /// Held from choosing a server to claiming it, or every machine would choose the same one.
    choosing: tokio::sync::Mutex<()>,
}

pub async fn start(cluster: &mut Cluster, settings: Settings) -> Result<()> {
    let scope = settings.namespace.clone().map_or(Scope::All, Scope::Namespace);
    let operator = Arc::new(Operator {
        settings,
        clusters: cluster.cache(scope.clone()),
        machines: cluster.cache(scope.clone()),
        owners: Owners::start(cluster, &scope),
        secret_outlines: cluster.metadata_cache(Scope::Labelled(CLUSTER_NAME_LABEL.into())),
        secrets: cluster.cache(Scope::Unwatched),
        hardware: OptionalCache::start(cluster, scope.clone()),
        templates: OptionalCache::start(cluster, scope.clone()),
        workflows: OptionalCache::start(cluster, scope.clone()),
        jobs: OptionalCache::start(cluster, scope),
        choosing: tokio::sync::Mutex::default(),
    });
    if operator.settings.is_installed {
        let crds = warren_api::metal_crds().iter().map(|crd| crd.name().into()).collect();
        let machines = operator.machines.clone();
        let is_in_use = move |pass: &Pass| !machines.is_empty(pass);
        guard::start::<TinkerbellMachine>(cluster, FAMILY, crds, None, ADVICE, is_in_use).await?;
    }
    cluster.control(&operator.clusters, &operator, cluster::reconcile);
    cluster.control(&operator.machines, &operator, machine::reconcile);
    Ok(())
}

impl Operator {
    fn is_ours(&self, object: &impl Object) -> bool {
        self.settings
            .filter
            .as_deref()
            .is_none_or(|value| object.label(FILTER_LABEL) == Some(value))
    }
}

async fn required<K: Object>(
    optional: &OptionalCache<K>,
    pass: &Pass,
) -> Result<Cache<K>, EarlyExit> {
    optional.get(pass).await?.ok_or_else(not_installed::<K>)
}
