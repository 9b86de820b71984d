//! What stopping or purging a cluster would take from its users. The pools and the machine's
//! mounts say what there is. The API server, if it still answers, adds whose it is.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{JobIdentity, JobProcess, PersistentStorageInstance, Workflow};
use warren_api::nnf::{NnfNodeStorage, NnfStorage};
use warren_api::tpu::{self, DeletionPolicy};
use warren_client::{has_staged_out, may_have_run};
use warren_host::files::During;
use warren_kit::{Cluster, Meta, Object, Scope};
use warren_plan::kept::KEPT_FROM;
use warren_pool::{Pool, Spec, Volume, split_id};
use warren_storage_common::processes;

use crate::control_plane::{API_SERVER, ETCD};
use crate::daemon::Daemon;
use crate::{Error, Folder, Settings};

const API_DEADLINE: Duration = Duration::from_secs(10);

pub struct Survey {
    pub live_jobs: Vec<LiveJob>,
    /// What exists nowhere but in the cluster's pools, or may do so.
    pub valuables: Vec<Valuable>,
    /// The Nodes that are the only record of a TPU, which is billed until it is deleted.
    pub tpus: Vec<String>,
}

/// A job that has storage mounted here, and processes.
#[derive(Debug)]
pub struct LiveJob {
    name: String,
    processes: Vec<JobProcess>,
}

pub struct Valuable {
    pub content: Content,
    pub user: Option<u32>,
    /// The space that it takes in the pools.
    pub bytes: u64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    KeptResults {
        name: String,
        job: String,
    },
    UnsavedResults {
        job: String,
    },
    Persistent {
        name: String,
    },
    /// System storage, or an NnfStorage that was written by hand.
    Other {
        storage: String,
    },
    /// Known only from the pool's record, by the NnfNodeStorage that it was made for.
    OnRecord {
        object: String,
        is_sealed: bool,
    },
}

#[derive(Default)]
struct Objects {
    workflows: Vec<Arc<Workflow>>,
    instances: Vec<Arc<PersistentStorageInstance>>,
    storages: Vec<Arc<NnfStorage>>,
    node_storages: Vec<Arc<NnfNodeStorage>>,
    tpus: Vec<Arc<tpu::Node>>,
}

impl Survey {
    pub async fn take(folder: &Folder, settings: &Settings) -> Result<Self, Error> {
        let objects = tokio::time::timeout(API_DEADLINE, Objects::fetch(folder)).await;
        let objects = objects.ok().flatten().unwrap_or_default();
        let pools = own_pools(folder, settings)?;
        let pools = pools.iter().map(Pool::visit).collect::<Result<Vec<_>, _>>()?;

        let mut totals = BTreeMap::<_, u64>::new();
        for pool in &pools {
            for (id, volume) in pool.snapshot()?.volumes.iter().filter(|(_, it)| it.is_ready) {
                if let Some(owner) = objects.describe(id, volume) {
                    *totals.entry(owner).or_default() += volume.bytes;
                }
            }
        }
        let valuables =
            totals.into_iter().map(|((content, user), bytes)| Valuable { content, user, bytes });
        let live_jobs = objects.live_jobs(job_mounts(folder, settings, &pools)?)?;
        let tpus =
            objects.tpus.iter().filter(|it| it.spec.deletion_policy == DeletionPolicy::Delete);
        let tpus = tpus.map(|it| it.name().into()).collect();
        Ok(Self { live_jobs, valuables: valuables.collect(), tpus })
    }
}

/// The pools that have not been given to another cluster meanwhile.
pub(crate) fn own_pools(folder: &Folder, settings: &Settings) -> Result<Vec<Spec>, Error> {
    let mut pools = Vec::new();
    for node in settings.storage_nodes(folder) {
        if Pool::visit(&node.pool)?.belongs_to(&settings.id)? {
            pools.push(node.pool);
        }
    }
    Ok(pools)
}

/// The mounts that the computes have now, and the links that stand for mounts without root.
pub(crate) fn job_mounts(
    folder: &Folder,
    settings: &Settings,
    pools: &[Pool],
) -> Result<BTreeSet<PathBuf>, Error> {
    let (folders, mut mounts) = (settings.job_mount_folders(folder), BTreeSet::new());
    for pool in pools {
        mounts.extend(pool.mount_points()?);
    }
    mounts.retain(|path| folders.iter().any(|it| path.parent() == Some(it)));
    let pool = settings.pool_folder(folder);
    mounts.extend(links_in(&folders, |target| target.starts_with(&pool)));
    Ok(mounts)
}

/// The links in `folders` whose target `is_wanted`.
pub(crate) fn links_in(folders: &[PathBuf], is_wanted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let entries = folders.iter().flat_map(|it| fs::read_dir(it).into_iter().flatten().flatten());
    let links = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.map(|it| it.path()).filter(|it| it.read_link().is_ok_and(|it| is_wanted(&it))).collect()
}

impl Objects {
    async fn fetch(folder: &Folder) -> Option<Self> {
        async fn all<K: Object>(cluster: &mut Cluster) -> Option<Vec<Arc<K>>> {
            cluster.cache(Scope::Unwatched).fetch_all("", "", "").await.ok()
        }
        if ![ETCD, API_SERVER].iter().all(|name| Daemon::new(folder, name).is_running()) {
            return None;
        }
        let mut cluster = Cluster::new(warren_kit::connect(Some(&folder.kubeconfig())).await.ok()?);
        Some(Self {
            workflows: all(&mut cluster).await?,
            instances: all(&mut cluster).await?,
            storages: all(&mut cluster).await?,
            node_storages: all(&mut cluster).await?,
            tpus: all(&mut cluster).await.unwrap_or_default(),
        })
    }

    /// What `volume` is part of, and whose. Nothing for scratch that has no results to lose.
    fn describe(&self, id: &str, volume: &Volume) -> Option<(Content, Option<u32>)> {
        let part = with_uid(&self.node_storages, Some(split_id(id).0));
        let Some(storage) = part.and_then(|it| with_uid(&self.storages, it.label(OWNER_UID)))
        else {
            let (object, is_sealed) = (volume.object.clone(), volume.seal.is_some());
            return Some((Content::OnRecord { object, is_sealed }, volume.user));
        };
        let owner = storage.label(OWNER_UID);
        let content = match (with_uid(&self.instances, owner), with_uid(&self.workflows, owner)) {
            (Some(instance), _) => match (instance.name().into(), instance.annotation(KEPT_FROM)) {
                (name, Some(job)) => Content::KeptResults { name, job: job.into() },
                (name, None) => Content::Persistent { name },
            },
            (_, Some(job)) if may_have_run(job) && !has_staged_out(job) => {
                Content::UnsavedResults { job: job.name().into() }
            }
            (_, Some(_)) => return None,
            _ if storage.label(warren_plan::datasets::DATASET_LABEL).is_some() => return None,
            _ => Content::Other { storage: storage.name().into() },
        };
        Some((content, Some(storage.spec.user_id)))
    }

    /// A mount is called `<UID of its owner>-<directive>`.
    fn live_jobs(&self, mounts: BTreeSet<PathBuf>) -> Result<Vec<LiveJob>, Error> {
        let mut by_uid = BTreeMap::<String, Vec<_>>::new();
        for path in mounts {
            let name = path.file_name().and_then(|name| name.to_str()?.rsplit_once('-'));
            if let Some(uid) = name.map(|(uid, _)| uid.to_owned()) {
                by_uid.entry(uid).or_default().push(path);
            }
        }
        let mut live = Vec::new();
        for (uid, places) in by_uid {
            let (job, name) = match with_uid(&self.workflows, Some(&uid)) {
                Some(workflow) => (processes::identity_of(workflow), workflow.name().into()),
                None => {
                    (JobIdentity::default().with_uid(uid), format!("at {}", places[0].display()))
                }
            };
            let processes = processes::at(&job, &places).during("read", "/proc".as_ref())?;
            live.extend((!processes.is_empty()).then_some(LiveJob { name, processes }));
        }
        Ok(live)
    }
}

fn with_uid<'a, K: Object>(objects: &'a [Arc<K>], uid: Option<&str>) -> Option<&'a K> {
    objects.iter().map(|it| &**it).find(|it| Some(it.uid()) == uid)
}

impl fmt::Display for LiveJob {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = processes::listed(&self.processes, self.processes.len());
        write!(formatter, "the job {}, with {listed}", self.name)
    }
}

impl fmt::Display for Content {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::KeptResults { name, job } => {
                write!(formatter, "the kept results {name} of the job {job}")
            }
            Self::UnsavedResults { job } => {
                write!(formatter, "the unsaved results of the job {job}")
            }
            Self::Persistent { name } => write!(formatter, "the persistent storage {name}"),
            Self::Other { storage } => write!(formatter, "the storage {storage}"),
            Self::OnRecord { object, is_sealed: true } => {
                write!(formatter, "the kept results in {object}")
            }
            Self::OnRecord { object, .. } => write!(formatter, "the storage made for {object}"),
        }
    }
}
