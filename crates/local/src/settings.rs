//! What a local cluster consists of. That is decided at the first `up`, and kept in the folder.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use warren_host::durable;
use warren_host::files::During;
use warren_plan::mount_paths;
use warren_pool::mount::may_mount;
use warren_pool::{self as pool, Kind, Spec};

use crate::folder::SETTINGS;
use crate::mount_points::{FolderMount, MountPoints};
use crate::ports::Ports;
use crate::{Error, Event, Folder};

/// Version 1, which 4d24e0d wrote, had no `mountPoints`.
const SETTINGS_VERSION: u32 = 2;
/// Where a cluster that can mount does so: outside its private folder, where jobs' users can reach.
const PUBLIC_MOUNTS: &str = "/mnt/nnf";

/// What `up` was asked for. Whatever is left out keeps its earlier value, or takes the default.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub pool: Option<Spec>,
    pub rack: Option<Rack>,
    pub globals: Vec<PathBuf>,
    /// The URLs of object stores to register. The cluster itself remembers them.
    pub object_stores: Vec<String>,
    /// Mounts that have gone for good, so that what lay on them is an ordinary folder now.
    pub forgotten_mounts: Vec<PathBuf>,
    /// Variables to set or to remove for the operator, this time only.
    pub environment: Vec<(&'static str, Option<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rack {
    pub storage_nodes: u16,
    pub computes_each: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// Tells this cluster's pools and simulated nodes from those of others on the machine.
    pub(crate) id: String,
    /// This machine's name as a node, when it is the only one.
    node: String,
    pub rack: Option<Rack>,
    pub pool: Spec,
    /// Where jobs' storage is mounted. Without it, mounts lie in the cluster's folder.
    public_mounts: Option<PathBuf>,
    pub(crate) ports: Ports,
    pub globals: Vec<String>,
    /// What the global folders and the pool's folder lie on.
    #[serde(default)]
    pub(crate) mount_points: MountPoints,
}

pub(crate) struct StorageNode {
    pub name: String,
    pub pool: Spec,
    pub computes: Vec<String>,
}

impl Folder {
    /// The settings of the cluster that is here, if there is one.
    pub fn settings(&self) -> Result<Option<Settings>, Error> {
        let path = self.join(SETTINGS);
        Ok(durable::load(&path, SETTINGS_VERSION).during("read", &path)?)
    }

    /// Like [`Self::settings`], but fails if the cluster is missing only because its mount is away.
    pub fn settings_if_there(&self) -> Result<Option<Settings>, Error> {
        let settings = self.settings()?;
        if settings.is_none() {
            FolderMount::load(self)?.mount_points.check("the cluster", self.path())?;
        }
        Ok(settings)
    }

    /// The settings are written before the folders are made, as they mark those as warren's.
    pub(crate) fn save(&self, settings: &Settings) -> Result<(), Error> {
        let path = self.join(SETTINGS);
        durable::save(&path, SETTINGS_VERSION, settings).during("write", &path)?;
        self.create_own_folders()
    }
}

impl Settings {
    pub(crate) fn new(
        folder: &Folder,
        request: &Request,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Self, Error> {
        let mut pool = request.pool.clone().unwrap_or_else(|| {
            let kind = pool::obstacle_to_file_pool().map_or(Kind::File, |obstacle| {
                on_event(Event::Notice(&format!("not using XFS, as {obstacle}")));
                Kind::Dir
            });
            Spec::of(kind)
        });
        if request.rack.is_some() && matches!(pool.kind, Kind::Lvm | Kind::Nvme) {
            return Err(Error::NoRack(pool.kind));
        }
        pool = pool.pinned()?;
        if let Some(rack) = request.rack.filter(|_| pool.size.is_none() && pool.kind != Kind::Null)
        {
            // The nodes share one disk.
            let whole = pool::default_size(pool.folder.as_deref().unwrap_or(folder.path()))?;
            pool.size = Some((whole / u64::from(rack.storage_nodes)).max(1));
        }
        let mut settings = Self {
            id: format!("{:08x}", fastrand::u32(..)),
            node: host_node_name(),
            rack: request.rack,
            pool,
            public_mounts: (may_mount() && is_writable(Path::new(PUBLIC_MOUNTS)))
                .then(|| PUBLIC_MOUNTS.into()),
            ports: Ports::choose()?,
            globals: Vec::new(),
            mount_points: MountPoints::default(),
        };
        match request.globals.as_slice() {
            [] => settings.add_globals(&[".".into()])?,
            globals => settings.add_globals(globals)?,
        }
        Ok(settings)
    }

    /// Takes from `request` what can change in a cluster that exists, and refuses what cannot.
    pub(crate) fn amend(&mut self, request: &Request) -> Result<(), Error> {
        if request.rack.is_some() && request.rack != self.rack {
            let made_with = self.rack.map_or("one node".into(), |rack| {
                format!("--storage-nodes {} --computes {}", rack.storage_nodes, rack.computes_each)
            });
            return Err(Error::Fixed { made_with });
        }
        if let Some(pool) = &request.pool {
            if (Spec { size: self.pool.size, ..pool.pinned()? }) != self.pool {
                return Err(Error::Fixed { made_with: format!("--pool {}", self.pool) });
            }
            self.pool.size = pool.size.or(self.pool.size);
        }
        self.add_globals(&request.globals)
    }

    /// A folder is registered under the name given and under its real one, as jobs may use either.
    fn add_globals(&mut self, paths: &[PathBuf]) -> Result<(), Error> {
        for path in paths {
            let bad = |reason: String| Error::BadGlobal { path: path.clone(), reason };
            let given: PathBuf =
                std::path::absolute(path).during("find", path)?.components().collect();
            let is_known = self.globals.iter().any(|known| given == Path::new(known));
            if is_known && self.mount_points.away(&given)?.is_some() {
                continue;
            }
            let real = path.canonicalize().map_err(|error| bad(error.to_string()))?;
            if !real.is_dir() {
                return Err(bad("it is not a folder".into()));
            }
            for name in [given, real].iter().filter(|name| !name.iter().any(|part| part == "..")) {
                let name = name.to_str().ok_or_else(|| bad("its name is not UTF-8".into()))?;
                if !self.globals.iter().any(|known| known == name) {
                    self.globals.push(name.into());
                }
            }
        }
        Ok(())
    }

    /// Brings the mount points up to date. Fails if the pool's is away, and reports any other.
    pub(crate) fn learn_mount_points(
        &mut self,
        folder: &Folder,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        self.check_pool_is_there(folder)?;
        if matches!(self.pool.kind, Kind::File | Kind::Dir) {
            self.mount_points.learn(&self.pool_folder(folder))?;
        }
        for global in self.globals.iter().map(Path::new) {
            self.mount_points.learn(global)?;
            if let Err(away) = self.mount_points.check("the global file system", global) {
                on_event(Event::Notice(&format!(
                    "{away}. Until then nothing is copied to or from it"
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn check_pool_is_there(&self, folder: &Folder) -> Result<(), Error> {
        let place = self.pool_folder(folder);
        // A record proves that this is no bare mount point: the data has been moved here.
        let is_vacant = |node: &StorageNode| pool::vacant_folder(&node.pool).is_some();
        match self.storage_nodes(folder).iter().any(is_vacant) {
            true => self.mount_points.check("the pool", &place),
            false => Ok(()),
        }
    }

    pub(crate) fn pool_folder(&self, folder: &Folder) -> PathBuf {
        self.pool.folder.clone().unwrap_or_else(|| folder.join("pool"))
    }

    pub(crate) fn storage_nodes(&self, folder: &Folder) -> Vec<StorageNode> {
        let pool_in = |subfolder: Option<&str>| {
            let mut place = self.pool_folder(folder);
            place.extend(subfolder);
            let folder = matches!(self.pool.kind, Kind::File | Kind::Dir).then_some(place);
            Spec { folder, ..self.pool.clone() }
        };
        let Some(rack) = self.rack else {
            let name = self.node.clone();
            return vec![StorageNode { computes: vec![name.clone()], name, pool: pool_in(None) }];
        };
        let each = usize::from(rack.computes_each);
        let nodes = (0..usize::from(rack.storage_nodes)).map(|index| {
            let name = format!("rabbit-{index}");
            let computes = (index * each..(index + 1) * each).map(|n| format!("compute-{n:02}"));
            StorageNode { pool: pool_in(Some(&name)), name, computes: computes.collect() }
        });
        nodes.collect()
    }

    pub fn computes(&self, folder: &Folder) -> Vec<String> {
        self.storage_nodes(folder).into_iter().flat_map(|node| node.computes).collect()
    }

    pub(crate) fn compute_mounts(&self, folder: &Folder) -> PathBuf {
        self.public_mounts.clone().unwrap_or_else(|| folder.join("mnt"))
    }

    pub(crate) fn server_mounts(&self, folder: &Folder) -> PathBuf {
        self.compute_mounts(folder).join("servers")
    }

    /// Where the jobs on `node` ask for copies. The usual socket is left to an installed agent.
    pub fn offload_socket(&self, node: &str) -> String {
        format!("@warren-{}-{node}", self.id)
    }

    /// The folder in which a simulated node has the mounts that would collide with its neighbours'.
    pub(crate) fn private_mounts(&self, folder: &Folder, compute: &str) -> Option<PathBuf> {
        self.rack
            .map(|_| self.compute_mounts(folder).join(format!("rack-{}", self.id)).join(compute))
    }

    /// The folders in which the computes have their jobs' mounts.
    pub(crate) fn job_mount_folders(&self, folder: &Folder) -> Vec<PathBuf> {
        let own = |compute: &String| self.private_mounts(folder, compute);
        let folders = self.computes(folder).into_iter().map(|compute| own(&compute));
        folders.map(|it| it.unwrap_or_else(|| self.compute_mounts(folder))).collect()
    }

    /// Where on this machine `compute` has the storage that its job knows as `path`. It is never a
    /// link, which `cp -a` and `tar` would take in place of the data.
    pub fn host_path(&self, folder: &Folder, compute: &str, path: &Path) -> PathBuf {
        if !path.starts_with(self.compute_mounts(folder)) {
            return path.into();
        }
        let path = mount_paths::on_host(self.private_mounts(folder, compute).as_deref(), path);
        let target = (self.pool.kind == Kind::Dir).then(|| path.read_link().ok()).flatten();
        target.filter(|target| target.exists()).unwrap_or(path)
    }
}

/// This machine's host name, as Kubernetes would have it for a node.
pub fn host_node_name() -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
    let parts = host.split('.').map(|part| {
        part.replace(|c: char| !c.is_ascii_alphanumeric(), "-").trim_matches('-').to_owned()
    });
    let name = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".");
    // The name is used as a label's value too.
    if (1..=63).contains(&name.len()) { name } else { "localhost".into() }
}

fn is_writable(path: &Path) -> bool {
    let existing = path.ancestors().find(|folder| folder.exists());
    existing.is_some_and(|folder| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The settings as 4d24e0d writes them. Every later release has to read them.
    const VERSION_1: &str = r#"{
        "version": 1, "id": "0badcafe", "node": "host",
        "rack": { "storageNodes": 2, "computesEach": 2 },
        "pool": { "kind": "file", "folder": "/flash", "size": 1000 },
        "publicMounts": "/mnt/nnf",
        "ports": { "api": 20000, "etcd": 20001, "etcdPeer": 20002 },
        "globals": ["/data"]
    }"#;

    fn released() -> (Folder, Settings) {
        let place = tempfile::tempdir().unwrap();
        std::fs::write(place.path().join("cluster.json"), VERSION_1).unwrap();
        let folder = Folder::new(Some(place.path())).unwrap();
        let settings = folder.settings().unwrap().unwrap();
        (folder, settings)
    }

    #[test]
    fn a_released_cluster_keeps_its_nodes_pools_and_mounts() {
        let (folder, settings) = released();
        let line =
            |node: &StorageNode| format!("{} {} {}", node.name, node.pool, node.computes.join(","));
        let expected = [
            "rabbit-0 file:/flash/rabbit-0,size=1000 compute-00,compute-01",
            "rabbit-1 file:/flash/rabbit-1,size=1000 compute-02,compute-03",
        ];
        assert_eq!(settings.storage_nodes(&folder).iter().map(line).collect::<Vec<_>>(), expected);
        let path = settings.host_path(&folder, "compute-03", Path::new("/mnt/nnf/uid-0"));
        assert_eq!(path, Path::new("/mnt/nnf/rack-0badcafe/compute-03/uid-0"));
    }

    #[test]
    fn a_mount_that_is_away_is_remembered_until_it_is_given_up() {
        let place = tempfile::tempdir().unwrap();
        let share = place.path().canonicalize().unwrap().join("share");
        let (data, more) = (share.join("data"), share.join("more"));
        let mut version_2: serde_json::Value = serde_json::from_str(VERSION_1).unwrap();
        version_2["version"] = 2.into();
        version_2["globals"] = serde_json::json!([data]);
        version_2["mountPoints"] = serde_json::json!({ data.to_str().unwrap(): share });
        std::fs::write(place.path().join("cluster.json"), version_2.to_string()).unwrap();
        std::fs::create_dir_all(&more).unwrap();
        let folder = Folder::new(Some(place.path())).unwrap();
        let mut settings = folder.settings().unwrap().unwrap();

        let globals = vec![data.clone(), more.clone()];
        settings.amend(&Request { globals, ..Request::default() }).unwrap();
        let mut notices = 0;
        settings.learn_mount_points(&folder, &mut |_| notices += 1).unwrap();
        let mounts = |it: &Settings| [&data, &more].map(|path| it.mount_points.away(path).unwrap());
        assert_eq!((notices, mounts(&settings)), (2, [Some(share.clone()), Some(share.clone())]));
        assert!(settings.mount_points.forget(&data) && !settings.mount_points.forget(&share));
        assert_eq!(mounts(&settings), [None, None]);
    }

    #[test]
    fn only_the_size_and_the_globals_can_change() {
        let (_, mut settings) = released();
        let pool = |spec: &str| Request { pool: spec.parse().ok(), ..Request::default() };
        settings
            .amend(&Request { globals: vec!["/".into()], ..pool("file:/flash,size=2000") })
            .unwrap();
        assert_eq!(
            (settings.pool.size, &settings.globals[..]),
            (Some(2000), &["/data".into(), "/".into()][..])
        );

        let rack = Request {
            rack: Some(Rack { storage_nodes: 1, computes_each: 2 }),
            ..Request::default()
        };
        for request in [pool("file:/other"), pool("dir:/flash"), rack] {
            assert!(matches!(settings.amend(&request), Err(Error::Fixed { .. })), "{request:?}");
        }
    }
}
