//! What a scheduler has to know about persistent storage.

use std::collections::{BTreeMap, HashSet};

use warren_api::dws::{PersistentStorageInstance, Servers, Storage};
use warren_directive::request::Request;
use warren_kit::{Cluster, Key, Scope};
use warren_plan::counts;
use warren_plan::layout::Layout;
use warren_plan::names::storage_key;
use warren_plan::placement::network::Network;

use crate::{Error, Job};

/// What one storage node holds of a job's node-local persistent storage.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    /// How many computes can use it at once.
    pub allocations: usize,
    /// The computes that are attached to the node.
    pub computes: Vec<String>,
    /// The others that can use it, over the network.
    pub remote: Vec<String>,
}

/// Leaves those of `computes` that can reach all the persistent storage in `directives`.
pub async fn retain_reachable(
    client: kube::Client,
    namespace: &str,
    computes: &mut Vec<String>,
    directives: &[String],
) -> Result<(), Error> {
    let shares = shares(client, namespace, directives).await?.unwrap_or_default();
    let attached: HashSet<_> = shares.iter().flat_map(|share| &share.computes).collect();
    let is_attached = |compute: &String| attached.contains(compute);
    // What is wrong with a directive is for the operator to say.
    if computes.iter().any(is_attached) {
        computes.retain(is_attached);
    }
    Ok(())
}

/// The storage nodes that hold part of every node-local persistent storage in `directives`, or
/// nothing if there is no such storage.
pub async fn shares(
    client: kube::Client,
    namespace: &str,
    directives: &[String],
) -> Result<Option<Vec<Share>>, Error> {
    let mut cluster = Cluster::new(client);
    let instances = cluster.cache::<PersistentStorageInstance>(Scope::Unwatched);
    let placements = cluster.cache::<Servers>(Scope::Unwatched);
    let storages = cluster.cache::<Storage>(Scope::Unwatched);
    let mut contents = Vec::new();
    let mut common = None::<BTreeMap<String, usize>>;
    for line in directives {
        let Ok(Request::Use(used)) = Request::alone(line) else { continue };
        let instance = instances.fetch(&Key::new(namespace, used.name)).await?;
        let local = instance
            .filter(|instance| Layout::of(instance.spec.fs_type.into()) == Layout::PerCompute);
        contents.extend(local.as_ref().map(|it| it.spec.fs_type));
        let Some(servers) = local.and_then(|i| i.status.as_ref()?.servers.clone()) else {
            continue;
        };
        let servers = placements.fetch(&Key::from(&servers)).await?;
        let counts = counts::placed_in(servers.as_ref().map_or(&[], |it| &it.spec.allocation_sets));
        let first = || counts.iter().map(|(&node, &count)| (node.into(), count)).collect();
        common.get_or_insert_with(first).retain(|node, fewest| {
            *fewest = counts.get(&**node).map_or(0, |count| *count.min(fewest));
            *fewest > 0
        });
    }
    let Some(common) = common else { return Ok(None) };
    // Slurm's account may be an earlier release's, which has no right to these.
    let targets = cluster.cache(Scope::Unwatched).fetch_all("", "", "").await.unwrap_or_default();
    let hosts = cluster.cache(Scope::Unwatched).fetch_all("", "", "").await.unwrap_or_default();
    let (mut network, mut shares) = (Network::new(targets, hosts), Vec::new());
    contents.into_iter().for_each(|content| network.carry(content.into()));
    for (node, allocations) in common {
        let mut computes = Vec::new();
        for name in warren_api::dws::storage_names(&node) {
            let status = storages.fetch(&storage_key(&name)).await?.and_then(|s| s.status.clone());
            computes.extend(status.into_iter().flat_map(|s| s.access.computes).map(|c| c.name));
        }
        let remote = network.computes_of(&node).filter(|it| !computes.contains(it));
        shares.push(Share { allocations, remote: remote.cloned().collect(), computes });
    }
    Ok(Some(shares))
}

impl Job {
    /// Whether the job is to destroy persistent storage.
    pub fn is_destructive(&self) -> Result<bool, Error> {
        Ok(matches!(self.directives()?.request(0), Ok(Request::Destroy { .. })))
    }
}
