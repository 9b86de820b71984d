//! What an agent checks and settles before it makes a new pool in a folder.

use std::path::{Path, PathBuf};

use warren_api::lustre::MOUNT_POINT_ANNOTATION;
use warren_api::nnf::{NODE_NAME, NnfNode};
use warren_host::files::During;
use warren_kit::retry::Backoff;
use warren_kit::{Cluster, Meta, Scope};
use warren_plan::names::on_node;
use warren_pool::default_size;

use crate::{Error, Host};

const KUBELET_FOLDER: &str = "/var/lib/kubelet";

/// Where `node` last said that its pool's disk was mounted, if it has ever had a pool on one.
/// It asks until it has an answer, since just after an install the agent may have no rights yet.
pub async fn earlier_mount_point(cluster: &mut Cluster, node: &str) -> Option<PathBuf> {
    let (reports, key) = (cluster.cache::<NnfNode>(Scope::Unwatched), on_node(node, NODE_NAME));
    let (by_name, mut backoff) = (format!("metadata.name={}", key.name), Backoff::default());
    loop {
        match reports.fetch_all(&key.namespace, "", &by_name).await {
            Ok(found) => {
                return found.first()?.annotation(MOUNT_POINT_ANNOTATION).map(PathBuf::from);
            }
            Err(error) => tracing::warn!("cannot ask whether this node has had a pool: {error}"),
        }
        backoff.wait().await;
    }
}

/// Fails if `folder` is empty only because the disk that belongs at `mount_point` is away. A new
/// pool there would fill another disk, and its data would be hidden once that one is back.
pub fn check_mounted(
    host: &Host,
    node: &str,
    folder: &Path,
    mount_point: &Path,
) -> Result<(), Error> {
    if !host.real_path(folder).starts_with(mount_point) || host.is_mount_point(mount_point)? {
        return Ok(());
    }
    Err(Error::Unservable(format!(
        "the pool in {} is on {}, which is not mounted; mount it, or start a new pool with \
         `kubectl -n {} annotate nnfnode {NODE_NAME} {MOUNT_POINT_ANNOTATION}-`",
        folder.display(),
        mount_point.display(),
        warren_api::node_namespace(node),
    )))
}

/// The size of a new pool that shares the kubelet's disk. The kubelet evicts pods when less than
/// 15% of that is free, so a full pool leaves 20%.
pub fn size_beside_kubelet(host: &Host, folder: &Path) -> Result<Option<u64>, Error> {
    let Ok(kubelet) = host.find(KUBELET_FOLDER.as_ref()) else { return Ok(None) };
    if host.mount_point_of(folder)? != host.mount_point_of(KUBELET_FOLDER.as_ref())? {
        return Ok(None);
    }
    let usage = rustix::fs::statvfs(&kubelet).during("measure", &kubelet)?;
    let (total, free) = (usage.f_blocks * usage.f_frsize, usage.f_bavail * usage.f_frsize);
    Ok(Some(leaving_a_fifth(total, free).min(default_size(folder)?)))
}

fn leaving_a_fifth(total: u64, free: u64) -> u64 {
    free.saturating_sub(total / 5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pool_on_the_kubelets_disk_leaves_room_for_it() {
        assert_eq!([100, 50, 10].map(|free| leaving_a_fifth(100, free)), [80, 30, 0]);
        let root = tempfile::tempdir().unwrap();
        let host = Host::at(Some(root.path())).unwrap();
        let size = || size_beside_kubelet(&host, "/var/lib/warren/pool".as_ref()).unwrap();
        assert_eq!(size(), None);
        std::fs::create_dir_all(root.path().join("var/lib/kubelet")).unwrap();
        assert!(size().is_some());
    }
}
