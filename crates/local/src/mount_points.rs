//! Remembering which mount each of a cluster's folders lies on. While that is away the folder is a
//! bare mount point, and what is written there fills another disk and is hidden later.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use warren_host::durable;
use warren_host::files::{During, if_present, remove_if_empty};
use warren_node::Host;

use crate::folder::user_folder;
use crate::{Error, Folder};

const VERSION: u32 = 1;

/// Mount points, by the folder that lies on them. A folder on `/` has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct MountPoints(BTreeMap<PathBuf, PathBuf>);

impl MountPoints {
    pub fn of(&self, folder: &Path) -> Option<&Path> {
        self.0.get(folder).map(PathBuf::as_path)
    }

    /// The mount that `folder` should lie on, if that is not mounted now. A folder that is new to
    /// the cluster can be on the same one as a known folder.
    pub fn away(&self, folder: &Path) -> Result<Option<PathBuf>, Error> {
        let host = Host::default();
        let real = host.real_path(folder);
        let around = self.0.values().map(PathBuf::as_path).filter(|it| real.starts_with(it));
        for mount_point in self.of(folder).into_iter().chain(around) {
            if !host.is_mount_point(mount_point)? {
                return Ok(Some(mount_point.into()));
            }
        }
        Ok(None)
    }

    /// Fails if the mount of `folder`, which holds `what`, is away.
    pub fn check(&self, what: &'static str, folder: &Path) -> Result<(), Error> {
        let away = |mount_point| Err(Error::MountAway { what, folder: folder.into(), mount_point });
        self.away(folder)?.map_or(Ok(()), away)
    }

    /// Notes what `folder` lies on now, unless it should lie on a mount that is away.
    pub fn learn(&mut self, folder: &Path) -> Result<(), Error> {
        let found = match self.away(folder)? {
            None => Host::default().mount_point_of(folder)?,
            away => away,
        };
        match found.filter(|mount_point| mount_point.to_str().is_some()) {
            Some(mount_point) => self.0.insert(folder.into(), mount_point),
            None => self.0.remove(folder),
        };
        Ok(())
    }

    /// Forgets a mount, which `name` is or which it lies on. Returns whether it was known.
    pub fn forget(&mut self, name: &Path) -> bool {
        let real = Host::default().real_path(name);
        let mount_point = self.of(name).map_or(real, PathBuf::from);
        let before = self.0.len();
        self.0.retain(|_, known| *known != mount_point);
        self.0.len() < before
    }
}

/// Which mount a cluster's own folder lies on. That cannot be kept in the folder, so it is a small
/// file in the user's state folder.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FolderMount {
    pub mount_points: MountPoints,
}

impl FolderMount {
    pub fn load(folder: &Folder) -> Result<Self, Error> {
        let Some(path) = path_of(folder).filter(|path| path.exists()) else {
            return Ok(Self::default());
        };
        Ok(durable::load(&path, VERSION).during("read", &path)?.unwrap_or_default())
    }

    /// Keeps no file if that would lie on the same mount as the cluster's folder.
    pub fn save(&self, folder: &Folder) -> Result<(), Error> {
        let Some(path) = path_of(folder) else { return Ok(()) };
        let parent = path.parent().unwrap_or(&path);
        if self.mount_points.of(folder.path()).is_none_or(|it| path.starts_with(it)) {
            if path.exists() {
                if_present(fs::remove_file(&path)).during("remove", &path)?;
                remove_if_empty(parent)?;
            }
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(parent).during("create", parent)?;
        Ok(durable::save(&path, VERSION, self).during("write", &path)?)
    }
}

fn path_of(folder: &Folder) -> Option<PathBuf> {
    // A path is no DNS label, so this gives a readable name that no other path has.
    let name = warren_api::node_namespace(&format!("cluster{}", folder.path().display()));
    let state = user_folder("XDG_STATE_HOME", ".local/state")?;
    Some(state.with_file_name("warren-mounts").join(name + ".json"))
}
