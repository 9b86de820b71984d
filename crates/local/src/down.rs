//! Stopping a cluster, and removing it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::Duration;

use warren_host::files::{During, remove_if_empty};
use warren_pool::mount::stopper_of;
use warren_pool::{Kind, Pool};

use crate::control_plane::{API_SERVER, CONTROLLER_MANAGER, ETCD};
use crate::daemon::{self, Daemon};
use crate::mount_points::FolderMount;
use crate::roles::{self, OPERATOR};
use crate::survey::{Survey, job_mounts, links_in, own_pools};
use crate::{Error, Folder, Settings, etcd_space, running_jobs};

/// Time for an agent to finish the step that it is on.
const AGENT_GRACE: Duration = Duration::from_secs(20);
/// The API server would wait a minute for a forgotten watch, and nothing is lost by killing it.
const KUBERNETES_GRACE: Duration = Duration::from_secs(3);

/// Stops the cluster and unmounts its storage, unless a job is still running. Returns its settings,
/// if there was one.
pub async fn down(folder: &Folder) -> Result<Option<Settings>, Error> {
    let Some(settings) = folder.settings_if_there()? else { return Ok(None) };
    let _lock = folder.lock()?;
    if let Some(job) = running_jobs(folder).pop() {
        return Err(Error::JobRunning(job));
    }
    let live_jobs = Survey::take(folder, &settings).await?.live_jobs;
    if !live_jobs.is_empty() {
        return Err(Error::ProcessesRunning(live_jobs.iter().map(ToString::to_string).collect()));
    }
    stop_all(folder, &settings)?;
    unmount_all(folder, &settings)?;
    remove_empty_mount_folders(folder, &settings)?;
    if settings.pool.kind == Kind::Dir {
        etcd_space::hold_for_next_start(folder).ok();
    }
    Ok(Some(settings))
}

/// Stops the cluster whatever is running, and deletes all of its data.
pub fn purge(folder: &Folder) -> Result<(), Error> {
    let Some(settings) = folder.settings_if_there()? else { return Ok(()) };
    let _lock = folder.lock()?;
    // With the pool's mount away, a purge would leave nothing that could free the pool's data.
    settings.check_pool_is_there(folder)?;
    stop_all(folder, &settings)?;
    unmount_all(folder, &settings)?;
    let pools = own_pools(folder, &settings)?;
    for pool in &pools {
        Pool::open(pool)?.destroy()?;
    }
    // The folder that the user named stays. Any other was made by `up`.
    let ours =
        pools.into_iter().filter_map(|pool| pool.folder).chain([settings.pool_folder(folder)]);
    ours.filter(|path| Some(path) != settings.pool.folder.as_ref())
        .try_for_each(|path| remove_if_empty(&path))?;

    let stopper = stopper_of(&settings.id);
    for link in links_in(&settings.job_mount_folders(folder), |target| target == stopper) {
        fs::remove_file(&link).during("remove", &link)?;
    }
    remove_empty_mount_folders(folder, &settings)?;
    FolderMount::default().save(folder)?;
    folder.purge()
}

/// Leaves a stopper in place of each mount of a job, even if others turn out to be busy.
fn unmount_all(folder: &Folder, settings: &Settings) -> Result<(), Error> {
    let pools = own_pools(folder, settings)?;
    let pools = pools.iter().map(Pool::visit).collect::<Result<Vec<_>, _>>()?;
    let mounts = job_mounts(folder, settings, &pools)?;
    let unmounted: Vec<_> = pools.iter().map(Pool::shut_down).collect();
    for path in mounts.iter().filter(|path| path.symlink_metadata().is_err()) {
        let parent = path.parent().unwrap_or(path);
        // Jobs' users have to be able to pass through, whatever the umask is.
        for missing in Vec::from_iter(parent.ancestors().take_while(|it| !it.exists())).iter().rev()
        {
            fs::create_dir(missing)
                .and_then(|()| fs::set_permissions(missing, Permissions::from_mode(0o755)))
                .during("create", missing)?;
        }
        symlink(stopper_of(&settings.id), path).during("create", path)?;
    }
    Ok(unmounted.into_iter().collect::<Result<(), _>>()?)
}

fn remove_empty_mount_folders(folder: &Folder, settings: &Settings) -> Result<(), Error> {
    let agents = roles::agents(folder, settings);
    for mounts in agents.iter().filter_map(|agent| settings.private_mounts(folder, &agent.node)) {
        mounts.ancestors().take(2).try_for_each(remove_if_empty)?;
    }
    Ok(settings.server_mounts(folder).ancestors().take(2).try_for_each(remove_if_empty)?)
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
