//! The folder that holds a local cluster.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use warren_host::files::{During, check_own, if_present, remove_if_empty};
use warren_node::Host;

use crate::Error;

pub(crate) const SETTINGS: &str = "cluster.json";
const KUBECONFIG: &str = "kubeconfig";
/// The subfolders that are wholly warren's, and that a purge removes whole.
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
        // Mount paths are made from the folder's, and the kernel reports those with no links or dots in them.
        let path = std::path::absolute(&path).during("find", &path)?;
        Ok(Self(Host::default().real_path(&path)))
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

    pub(crate) fn create_own_folders(&self) -> Result<(), Error> {
        OWN_FOLDERS.iter().try_for_each(|name| create_private(&self.join(name)))
    }

    /// Makes the folder if need be, and locks it for as long as the result is kept.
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
