//! Starting whatever part of a cluster is not running, in the order in which the parts need
//! each other.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;
use warren_api::dws::{ResourceStatus, Storage, Workflow, node_of_storage};
use warren_api::lustre::{LOCAL_ANNOTATION, LustreFileSystem, MOUNT_POINT_ANNOTATION};
use warren_api::node_namespace;
use warren_api::site::{ObjectStore, ObjectStoreSpec};
use warren_host::files::{During, if_present};
use warren_kit::heartbeat::lease_of;
use warren_kit::{Cache, Cluster, Key, Meta, Object, Scope, time};
use warren_plan::names::SYSTEM_NAMESPACE;
use warren_pool::{Kind, Pool, obstacle_to_file_pool};

use crate::control_plane::{self, API_SERVER, CONTROLLER_MANAGER, ETCD};
use crate::daemon::{self, Daemon};
use crate::down::stop_all;
use crate::mount_points::FolderMount;
use crate::ports::{Ports, is_free};
use crate::roles::{self, OPERATOR};
use crate::{Error, Event, Folder, Programs, Request, Settings, certificates, etcd_space};

/// The deadline is generous, for a small machine that is busy with other things.
const STEP_DEADLINE: Duration = Duration::from_secs(120);
/// `up` polls, since what it awaits is not running yet and cannot be watched.
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Returns once a job could run. `warren` is the program to run the operator and agents with.
pub async fn up(
    warren: &Path,
    folder: &Folder,
    request: &Request,
    on_event: &mut dyn FnMut(Event),
) -> Result<Settings, Error> {
    let mut own_mount = FolderMount::load(folder)?;
    let mut forgotten = Vec::new();
    for name in &request.forgotten_mounts {
        let name = std::path::absolute(name).during("find", name)?;
        forgotten.push((own_mount.mount_points.forget(&name), name));
    }
    if folder.settings()?.is_some() {
        // Whichever mount the cluster lay on before, it is here now.
        own_mount = FolderMount::default();
    }
    own_mount.mount_points.check("the cluster", folder.path())?;
    let _lock = folder.claim()?;
    let settings = resolve_settings(folder, request, &forgotten, on_event)?;
    own_mount.mount_points.learn(folder.path())?;
    if let Err(error) = own_mount.save(folder) {
        on_event(Event::Notice(&format!(
            "warren will not notice if this folder's mount is away: {error}"
        )));
    }
    let programs = Programs::find(on_event)?;
    certificates::prepare(folder, settings.ports.api)?;
    let kubectl = folder.kubectl();
    if_present(fs::remove_file(&kubectl))
        .and_then(|_| symlink(&programs.kubectl, &kubectl))
        .during("create", &kubectl)?;

    let cluster = Cluster::new(warren_kit::connect(Some(&folder.kubeconfig())).await?);
    let mut start =
        Start { folder, settings: &settings, cluster, needed: Vec::new(), started: Vec::new() };
    let outcome = async {
        on_event(Event::Starting("Kubernetes"));
        start.control_plane(&programs).await?;
        stop_other_builds(warren, folder, &settings, on_event)?;
        on_event(Event::Starting("warren"));
        start.warren(warren, request).await
    };
    if let Err(error) = outcome.await {
        for daemon in start.started.into_iter().rev() {
            daemon::stop(&[daemon], Duration::ZERO).ok();
        }
        return Err(error);
    }
    Ok(settings)
}

/// Works out and saves the settings, stopping whatever runs on ones that have changed. Each of the
/// `forgotten` mounts comes with whether the cluster's own folder lay on it.
fn resolve_settings(
    folder: &Folder,
    request: &Request,
    forgotten: &[(bool, PathBuf)],
    on_event: &mut dyn FnMut(Event),
) -> Result<Settings, Error> {
    let earlier = folder.settings()?;
    let mut settings = match earlier.clone() {
        Some(settings) => settings,
        None => Settings::new(folder, request, on_event)?,
    };
    for (is_own, name) in forgotten {
        if !settings.mount_points.forget(name) && !is_own {
            return Err(Error::UnknownMount(name.clone()));
        }
    }
    settings.amend(request)?;
    settings.learn_mount_points(folder, on_event)?;
    make_headroom(folder, &settings)?;
    match (settings.pool.kind, obstacle_to_file_pool()) {
        (Kind::File, Some(obstacle)) => return Err(Error::NoFilePool(obstacle)),
        (Kind::Dir, _) => on_event(Event::Notice(
            "jobs get plain folders, whose size is accounted but not enforced",
        )),
        (Kind::Null, _) => on_event(Event::Notice(
            "the null pool stores nothing: jobs get no storage, and nothing is copied",
        )),
        _ => {}
    }

    let agents = roles::agents(folder, &settings);
    let Ports { api, etcd, etcd_peer } = settings.ports;
    let is_taken = |(name, port)| !Daemon::new(folder, name).is_running() && !is_free(port);
    if [(API_SERVER, api), (ETCD, etcd), (ETCD, etcd_peer)].into_iter().any(is_taken) {
        stop_all(folder, &settings)?;
        settings.ports = Ports::choose()?;
    } else if earlier.is_some_and(|earlier| earlier.pool != settings.pool) {
        let daemons: Vec<_> = agents.iter().map(|agent| agent.daemon(folder)).collect();
        daemon::stop(&daemons, STEP_DEADLINE)?;
    }
    // The pools are opened before the settings are saved, so that a mistyped pool can simply be typed again.
    for node in settings.storage_nodes(folder) {
        if !agents.iter().any(|agent| agent.node == node.name && agent.daemon(folder).is_running())
        {
            Pool::open(&node.pool)?.claim(&settings.id)?;
        }
    }
    folder.save(&settings)?;
    Ok(settings)
}

/// Stops the processes of other builds. They all stop before any starts again, since agents that
/// share a pool have to agree on its record.
fn stop_other_builds(
    warren: &Path,
    folder: &Folder,
    settings: &Settings,
    on_event: &mut dyn FnMut(Event),
) -> Result<(), Error> {
    let agents = roles::agents(folder, settings).into_iter().map(|agent| agent.daemon(folder));
    let own = agents.chain([Daemon::new(folder, OPERATOR)]);
    let others = Vec::from_iter(own.filter(|daemon| daemon.runs_other_than(warren)));
    if !others.is_empty() {
        on_event(Event::Notice(
            "the cluster was running another build of warren, which this replaces",
        ));
    }
    daemon::stop(&others, STEP_DEADLINE)
}

/// A job may have filled the disk, and the cluster has to start for that job to be released.
fn make_headroom(folder: &Folder, settings: &Settings) -> Result<(), Error> {
    for node in settings.storage_nodes(folder).iter().filter(|node| node.pool.kind == Kind::Dir) {
        Pool::visit(&node.pool)?.make_headroom();
    }
    Ok(())
}

struct Start<'a> {
    folder: &'a Folder,
    settings: &'a Settings,
    cluster: Cluster,
    /// All that should be running by now, and the part of it that we started.
    needed: Vec<Daemon>,
    started: Vec<Daemon>,
}

impl Start<'_> {
    async fn control_plane(&mut self, programs: &Programs) -> Result<(), Error> {
        let (folder, ports) = (self.folder, self.settings.ports);
        self.ensure(Daemon::new(folder, ETCD), control_plane::etcd(programs, folder, ports))?;
        self.wait("etcd", async || TcpStream::connect((Ipv4Addr::LOCALHOST, ports.etcd)).is_ok())
            .await?;

        let api_server = control_plane::api_server(programs, folder, ports);
        self.ensure(Daemon::new(folder, API_SERVER), api_server)?;
        let namespaces = self.cluster.cache::<Namespace>(Scope::Unwatched);
        for name in [SYSTEM_NAMESPACE, &lease_of("").namespace] {
            self.wait_until(&namespaces, "the API server", &Key::global(name), |_| true).await?;
        }
        // After a restart it answers reads well before it has compiled the admission policies.
        let mut trial = Namespace::default();
        trial.metadata.generate_name = Some("trial-".into());
        let takes_writes = async || namespaces.try_create(&trial).await.is_ok();
        self.wait("the API server's admission policies", takes_writes).await?;

        etcd_space::reserve_growth(folder).ok();

        let (crds, wanted) = (self.cluster.cache(Scope::Unwatched), warren_api::crds());
        try_join_all(wanted.iter().map(|crd| crds.server_side_apply(crd))).await?;
        for crd in &wanted {
            self.wait_until(&crds, crd.name(), &crd.key(), warren_kit::is_established).await?;
        }
        // The controller manager gives up on an API server that takes long over its start.
        self.wait("the API server", async || self.cluster.is_healthy().await).await?;
        // Started before the CRDs, its garbage collector would take half a minute to notice them.
        let manager = control_plane::controller_manager(programs, folder);
        self.ensure(Daemon::new(folder, CONTROLLER_MANAGER), manager).map(drop)
    }

    async fn warren(&mut self, warren: &Path, request: &Request) -> Result<(), Error> {
        let (folder, settings, began) = (self.folder, self.settings, time::now());
        roles::authorise(&mut self.cluster, folder, settings).await?;
        let mut operator = roles::operator(warren, folder, settings);
        for (name, value) in &request.environment {
            match value {
                Some(value) => operator.env(name, value),
                None => operator.env_remove(name),
            };
        }
        self.ensure(Daemon::new(folder, OPERATOR), operator)?;
        let mut fresh = Vec::new();
        for agent in roles::agents(folder, settings) {
            if self.ensure(agent.daemon(folder), agent.command(warren, folder, settings))? {
                fresh.push(agent.node);
            }
        }
        let file_systems = self.cluster.cache(Scope::Unwatched);
        let each = settings.globals.iter().map(|root| register(&file_systems, settings, root));
        try_join_all(each).await?;
        let stores = self.cluster.cache::<ObjectStore>(Scope::Unwatched);
        for url in &request.object_stores {
            stores.create_if_absent(&object_store(url)).await?;
        }

        // An agent takes its Lease once all else in it is running.
        let leases = self.cluster.cache::<Lease>(Scope::Unwatched);
        let is_renewed = |lease: &Lease| {
            let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
            renewed.is_some_and(|at| *at >= began)
        };
        for node in fresh {
            self.wait_until(&leases, &format!("the agent of {node}"), &lease_of(&node), is_renewed)
                .await?;
        }
        let storages = self.cluster.cache::<Storage>(Scope::Unwatched);
        for node in settings.storage_nodes(folder) {
            let is_there = async || {
                let all = storages.fetch_all(SYSTEM_NAMESPACE, "", "").await.unwrap_or_default();
                all.iter().any(|it| node_of_storage(it.name()) == node.name && is_settled(it))
            };
            self.wait(&format!("the Storage of {}", node.name), is_there).await?;
        }
        let workflows = self.cluster.cache::<Workflow>(Scope::Unwatched);
        let mut trial = Workflow::new(SYSTEM_NAMESPACE, "");
        trial.metadata.generate_name = Some("trial-".into());
        let is_admitted =
            async || workflows.try_create(&trial).await.is_ok_and(|trial| trial.status.is_some());
        self.wait("the operator's webhook", is_admitted).await
    }

    /// Starts `daemon` unless it is running, and returns whether it had to.
    fn ensure(&mut self, daemon: Daemon, command: Command) -> Result<bool, Error> {
        let is_needed = !daemon.is_running();
        if is_needed {
            make_headroom(self.folder, self.settings)?;
            if daemon.name == ETCD {
                etcd_space::free_for_start(self.folder);
            }
            daemon.start(command)?;
            self.started.push(daemon.clone());
        }
        self.needed.push(daemon);
        Ok(is_needed)
    }

    async fn wait_until<K: Object>(
        &self,
        cache: &Cache<K>,
        awaited: &str,
        key: &Key,
        is_ready: impl Fn(&K) -> bool,
    ) -> Result<(), Error> {
        let look = async || matches!(cache.fetch(key).await, Ok(Some(found)) if is_ready(&found));
        self.wait(awaited, look).await
    }

    async fn wait(&self, awaited: &str, is_ready: impl AsyncFn() -> bool) -> Result<(), Error> {
        let began = Instant::now();
        while !is_ready().await {
            self.needed.iter().try_for_each(Daemon::check)?;
            if began.elapsed() > STEP_DEADLINE {
                let logs = self.folder.join("log");
                return Err(Error::Timeout { awaited: awaited.into(), logs });
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Ok(())
    }
}

/// A node that an administrator has taken out of service is as ready as it will get.
fn is_settled(storage: &Storage) -> bool {
    storage.status.as_ref().is_some_and(|status| {
        use ResourceStatus::{Degraded, Disabled, Drained, Ready};
        matches!(status.status, Some(Ready | Disabled | Drained | Degraded))
    })
}

async fn register(
    file_systems: &Cache<LustreFileSystem>,
    settings: &Settings,
    root: &str,
) -> Result<(), Error> {
    let mount_point = settings.mount_points.of(root.as_ref()).and_then(Path::to_str);
    let mut wanted = global_file_system(root);
    mount_point.iter().for_each(|path| wanted.set_annotation(MOUNT_POINT_ANNOTATION, *path));
    let stored = file_systems.create_if_absent(&wanted).await?;
    if stored.annotation(MOUNT_POINT_ANNOTATION) != mount_point {
        let fields =
            json!({ "metadata": { "annotations": { MOUNT_POINT_ANNOTATION: mount_point } } });
        file_systems.merge(&stored, fields).await?;
    }
    Ok(())
}

fn object_store(url: &str) -> ObjectStore {
    let url = url.trim_end_matches('/');
    let store = ObjectStore::default()
        .with_metadata(Key::global(node_namespace(&url.replace("://", "-"))).metadata());
    store.with_spec(ObjectStoreSpec::default().with_url(url))
}

fn global_file_system(root: &str) -> LustreFileSystem {
    // A path is no DNS label, so this gives a readable name that no other path has.
    let mut file_system =
        LustreFileSystem::new(SYSTEM_NAMESPACE, node_namespace(&format!("local{root}")));
    file_system.set_annotation(LOCAL_ANNOTATION, "true");
    file_system.spec.name = "local".into();
    file_system.spec.mgs_nids = "0@lo".into();
    file_system.spec.mount_root = root.into();
    file_system
}
