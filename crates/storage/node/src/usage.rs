//! Measuring how full a job's file system gets. Nothing announces that, so it is sampled.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::{JoinSet, spawn_blocking};
use warren_api::dws::{ClientMount, MountType, MountUsage};
use warren_kit::Meta;

use crate::Agent;

const SAMPLE_EVERY: Duration = Duration::from_millis(500);

/// The file systems that are being measured, by the UID of their ClientMount.
#[derive(Default)]
pub struct Meters(Mutex<HashMap<String, Meter>>);

struct Meter {
    least_free: Arc<AtomicU64>,
    /// Dropping it ends the sampling.
    _sampler: JoinSet<()>,
}

impl Agent {
    /// Has the file system of `client` sampled from now on, and gives what its status is to say.
    pub(crate) async fn start_measuring(&self, client: &ClientMount) -> Option<MountUsage> {
        let (path, least_free) = (self.measurable(client)?, Arc::new(AtomicU64::new(u64::MAX)));
        let usage = match recorded(client).filter(|it| it.least_free.is_none()) {
            Some(usage) => usage,
            None => MountUsage::default().with_free_at_first(free_bytes(&path).await?),
        };
        self.meters.0.lock().entry(client.uid().into()).or_insert_with(|| {
            let (mut sampler, least) = (JoinSet::new(), least_free.clone());
            sampler.spawn(async move {
                while let Some(free) = free_bytes(&path).await {
                    least.fetch_min(free, Ordering::Relaxed);
                    tokio::time::sleep(SAMPLE_EVERY).await;
                }
            });
            Meter { least_free, _sampler: sampler }
        });
        Some(usage)
    }

    /// Takes a last sample, as the file system is about to be unmounted.
    pub(crate) async fn stop_measuring(&self, client: &ClientMount) -> Option<MountUsage> {
        let meter = self.meters.0.lock().remove(client.uid());
        let sampled = meter.map(|meter| meter.least_free.load(Ordering::Relaxed));
        let (mut usage, now) = (recorded(client)?, free_bytes(&self.measurable(client)?).await);
        // While the unmount waits for a process, a new figure in each pass would be a write each time.
        usage.least_free = usage.least_free.or(sampled.into_iter().chain(now).min());
        Some(usage)
    }

    /// A folder of a `dir` pool has no size of its own, and to ask Lustre is to ask all of its servers.
    fn measurable(&self, client: &ClientMount) -> Option<PathBuf> {
        let mount = client.spec.mounts.first().filter(|_| client.spec.job.is_some())?;
        let has_own_size = matches!(mount.mount_type, MountType::Xfs | MountType::Gfs2);
        let has_device = self.pool.has_devices() || mount.device.export.is_some();
        (has_own_size && has_device && !client.spec.read_only).then(|| self.path_of(mount))
    }
}

fn recorded(client: &ClientMount) -> Option<MountUsage> {
    client.status.as_ref()?.usage.clone()
}

/// The free space of the file system that is mounted at `path`, if one is.
async fn free_bytes(path: &Path) -> Option<u64> {
    let path = path.to_owned();
    let look = spawn_blocking(move || {
        let device = |path: &Path| Some(path.metadata().ok()?.dev());
        let usage = rustix::fs::statvfs(&path).ok()?;
        (device(&path)? != device(path.parent()?)?).then_some(usage.f_bavail * usage.f_frsize)
    });
    look.await.ok().flatten()
}
