use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("HOME is not set, so there is no default folder; set it, or {0}")]
    NoHome(&'static str),
    #[error("{} cannot hold a cluster: {reason}", .folder.display())]
    UnfitFolder { folder: PathBuf, reason: String },
    #[error(
        "this cluster was made with {made_with}; to change that, run `warren down --purge` first, or use another --dir"
    )]
    Fixed { made_with: String },
    #[error("the file pool cannot be used: {0}; try --pool dir")]
    NoFilePool(&'static str),
    #[error(
        "a simulated rack cannot share one {0} pool; use a file pool, or leave out --storage-nodes"
    )]
    NoRack(warren_pool::Kind),
    #[error("--global {}: {reason}", .path.display())]
    BadGlobal { path: PathBuf, reason: String },
    #[error(
        "warren has no {0} to fetch for this processor; put it on PATH, or in the folder that KUBEBUILDER_ASSETS names"
    )]
    NoPackage(&'static str),
    #[error(
        "cannot fetch {address}: {reason}; without a network, put its programs on PATH or in the folder that KUBEBUILDER_ASSETS names"
    )]
    Fetch { address: String, reason: String },
    #[error("{package} arrived with the sum {found} and not {pinned}, so it was thrown away")]
    Checksum { package: &'static str, found: String, pinned: &'static str },
    #[error("{name} has stopped; {} ends:\n{log_end}", .log.display())]
    Died { name: String, log: PathBuf, log_end: String },
    #[error("gave up waiting for {awaited}; see the logs in {}", .logs.display())]
    Timeout { awaited: String, logs: PathBuf },
    #[error("{0} will not stop")]
    Unstoppable(String),
    #[error("there is no free port on loopback")]
    NoPort,
    #[error("`warren run` is still at work on the job {0}; wait for it, or interrupt it")]
    JobRunning(String),
    #[error("jobs are still running; wait for their processes, or end them:{}", .0.iter().map(|job| format!("\n  {job}")).collect::<String>())]
    ProcessesRunning(Vec<String>),
    #[error(
        "{what} in {} is on {}, which is not mounted; mount it, or give it up with `warren up --forget-mount {1}`", .folder.display(), .mount_point.display()
    )]
    MountAway { what: &'static str, folder: PathBuf, mount_point: PathBuf },
    #[error("--forget-mount {}: none of this cluster's folders is known to lie on such a mount", .0.display())]
    UnknownMount(PathBuf),
    #[error("cannot make the cluster's certificates: {0}")]
    Certificate(#[from] warren_kit::pki::Error),
    #[error(transparent)]
    File(#[from] warren_host::files::FileError),
    #[error(transparent)]
    Pool(#[from] warren_pool::Error),
    #[error(transparent)]
    Api(#[from] warren_kit::Error),
}
