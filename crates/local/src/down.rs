//! Stopping a cluster, and removing it.

use std::time::Duration;

use warren_kit::files::remove_if_empty;
use warren_storage::node::pool::Pool;

use crate::control_plane::{API_SERVER, CONTROLLER_MANAGER, ETCD};
use crate::daemon::{self, Daemon};
use crate::roles::{self, OPERATOR};
use crate::{Error, Folder, Settings, running_jobs};

/// Time for an agent to finish the step that it is on.
const AGENT_GRACE: Duration = Duration::from_secs(20);
/// The API server would wait a minute for a forgotten watch, and nothing is lost by killing it.
const KUBERNETES_GRACE: Duration = Duration::from_secs(3);

/// Stops the cluster and unmounts its storage. With `purge`, also deletes all of its data.
/// Returns its settings, if there was one.
pub fn down(folder: &Folder, purge: bool) -> Result<Option<Settings>, Error> {
    let Some(settings) = folder.settings()? else { return Ok(None) };
    let _lock = folder.lock()?;
    // Its command would go on writing, into the empty mount point.
    if let Some(job) = running_jobs(folder).pop().filter(|_| !purge) {
        return Err(Error::JobRunning(job));
    }
    stop_all(folder, &settings)?;

    let mut pools = Vec::new();
    for node in settings.storage_nodes(folder) {
        if Pool::visit(&node.pool)?.belongs_to(&settings.id)? {
            pools.push(node.pool);
        }
    }
    let unmounted: Vec<_> = pools.iter().map(|pool| Pool::visit(pool)?.shut_down()).collect();
    unmounted.into_iter().collect::<Result<(), _>>()?;
    if purge {
        for pool in &pools {
            Pool::open(pool)?.destroy()?;
        }
        // The folder that the user named stays. Any other was made by `up`.
        let ours =
            pools.into_iter().filter_map(|pool| pool.folder).chain([settings.pool_folder(folder)]);
        ours.filter(|path| Some(path) != settings.pool.folder.as_ref())
            .try_for_each(|path| remove_if_empty(&path))?;
    }

    let private = roles::agents(folder, &settings)
        .into_iter()
        .filter_map(|a| settings.private_mounts(folder, &a.node));
    for mounts in private {
        mounts.ancestors().take(2).try_for_each(remove_if_empty)?;
    }
    settings.server_mounts(folder).ancestors().take(2).try_for_each(remove_if_empty)?;
    if purge {
        folder.purge()?;
    }
    Ok(Some(settings))
}

pub(crate) fn stop_all(folder: &Folder, settings: &Settings) -> Result<(), Error> {
    let agents = roles::agents(folder, settings);
    let mut ours: Vec<_> = agents.iter().map(|agent| agent.daemon(folder)).collect();
    ours.push(Daemon::new(folder, OPERATOR));
    daemon::stop(&ours, AGENT_GRACE)?;
    for name in [CONTROLLER_MANAGER, API_SERVER, ETCD] {
        daemon::stop(&[Daemon::new(folder, name)], KUBERNETES_GRACE)?;
    }
    Ok(())
}
