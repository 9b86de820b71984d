//! The folder that holds a local cluster.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use warren_host::durable;
use warren_host::files::{During, check_own, if_present, remove_if_empty};

use crate::control_plane::{API_SERVER, ETCD};
use crate::daemon::Daemon;
use crate::mount_points::Note;
use crate::roles::{self, OPERATOR};
use crate::{Error, Settings};

const SETTINGS: &str = "cluster.json";
/// Version 1 had no `mountPoints`.
const SETTINGS_VERSION: u32 = 2;
const KUBECONFIG: &str = "kubeconfig";
/// Wholly ours, and removed whole by a purge.
const OWN_FOLDERS: [&str; 6] = ["bin", "etcd", "log", "mnt", "pki", "run"];

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    /// The folder at `path`, or else the user's default one. It need not exist.
    pub fn new(path: Option<&Path>) -> Result<Self, Error> {
        let path = match path {
            Some(path) => path.to_owned(),
            None => {
                user_folder("XDG_STATE_HOME", ".local/state").ok_or(Error::NoHome("pass --dir"))?
            }
        };
        // Mount paths are made from it, and the kernel reports those with no links or dots in them.
        let path = std::path::absolute(&path).during("find", &path)?;
        let real = path.ancestors().find_map(|existing| {
            let rest = path.strip_prefix(existing).ok()?;
            Some(existing.canonicalize().ok()?.join(rest).components().collect())
        });
        Ok(Self(real.unwrap_or(path)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.0.join(KUBECONFIG)
    }

    pub fn kubectl(&self) -> PathBuf {
        self.0.join("bin/kubectl")
    }

    pub(crate) fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }

    /// The settings of the cluster that is here, if there is one.
    pub fn settings(&self) -> Result<Option<Settings>, Error> {
        let path = self.join(SETTINGS);
        Ok(durable::load(&path, SETTINGS_VERSION).during("read", &path)?)
    }

    /// The same, but fails if the cluster is missing only because its mount is away.
    pub fn settings_if_there(&self) -> Result<Option<Settings>, Error> {
        let settings = self.settings()?;
        if settings.is_none() {
            Note::load(self)?.mount_points.check("the cluster", &self.0)?;
        }
        Ok(settings)
    }

    /// The processes that a job on `compute` needs and that are not running, the most basic first.
    pub fn stopped_processes(&self, settings: &Settings, compute: Option<&str>) -> Vec<String> {
        let mut agents = roles::agents(self, settings);
        agents.retain(|agent| compute.is_some_and(|compute| agent.works_for(compute)));
        let shared = [ETCD, API_SERVER, OPERATOR].map(|name| Daemon::new(self, name));
        let needed = shared.into_iter().chain(agents.iter().map(|agent| agent.daemon(self)));
        needed.filter(|daemon| !daemon.is_running()).map(|daemon| daemon.name).collect()
    }

    /// The settings come first, as they are what marks the rest as ours.
    pub(crate) fn save(&self, settings: &Settings) -> Result<(), Error> {
        let path = self.join(SETTINGS);
        durable::save(&path, SETTINGS_VERSION, settings).during("write", &path)?;
        OWN_FOLDERS.iter().try_for_each(|name| create_private(&self.join(name)))
    }

    /// Makes the folder if need be, and takes it for as long as the result is kept.
    pub(crate) fn claim(&self) -> Result<File, Error> {
        let unfit = |reason: String| Error::UnfitFolder { folder: self.0.clone(), reason };
        if self.0.to_str().is_none() {
            return Err(unfit("its name is not UTF-8".into()));
        }
        create_private(&self.0)?;
        let lock = self.lock()?;
        if !self.join(SETTINGS).exists() {
            let mut names = OWN_FOLDERS.iter().chain(&[KUBECONFIG]);
            if let Some(name) = names.find(|name| self.join(name).symlink_metadata().is_ok()) {
                return Err(unfit(format!(
                    "it already has something called {name}; name an empty folder"
                )));
            }
        }
        Ok(lock)
    }

    /// Waits for any other `up` or `down` here to end.
    pub(crate) fn lock(&self) -> Result<File, Error> {
        check_own(&self.0)?;
        let folder = File::open(&self.0).during("open", &self.0)?;
        folder.lock().during("lock", &self.0)?;
        Ok(folder)
    }

    /// Removes what `up` made, and then the folder itself if nothing else is in it.
    pub(crate) fn purge(&self) -> Result<(), Error> {
        for path in OWN_FOLDERS.map(|name| self.join(name)) {
            if_present(fs::remove_dir_all(&path)).during("remove", &path)?;
        }
        for path in [KUBECONFIG, SETTINGS].map(|name| self.join(name)) {
            if_present(fs::remove_file(&path)).during("remove", &path)?;
        }
        Ok(remove_if_empty(&self.0)?)
    }
}

/// warren's own folder in one of the XDG base folders.
pub(crate) fn user_folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    let set = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(set.or_else(|| Some(std::env::home_dir()?.join(in_home)))?.join("warren"))
}

fn create_private(path: &Path) -> Result<(), Error> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent).during("create", parent)?;
    }
    Ok(DirBuilder::new().recursive(true).mode(0o700).create(path).during("create", path)?)
}
