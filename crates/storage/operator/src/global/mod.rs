//! LustreFileSystem: a volume and a claim for each namespace and mode that may mount it.
//!
//! The kind gets no finalizer, so that it can be deleted with no operator running. What it leaves
//! is found by its label.

mod plan;

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim};
use warren_api::lustre::{AccessModeStatus, LustreFileSystem, LustreFileSystemStatus, NamedObject};
use warren_kit::{Cache, Cluster, Error, Key, Meta, Object, Pass, Result, Scope};
use warren_plan::global::{READY, claim_key, volume_key};
use warren_plan::outcome::{Stall, Step};
use warren_plan::wait::{Wait, blocker};

use self::plan::FILE_SYSTEM;

struct Caches {
    file_systems: Cache<LustreFileSystem>,
    namespaces: Cache<Namespace>,
    volumes: Cache<PersistentVolume>,
    claims: Cache<PersistentVolumeClaim>,
}

pub fn start(cluster: &mut Cluster) {
    let caches = Arc::new(Caches {
        file_systems: cluster.cache(Scope::All),
        namespaces: cluster.cache(Scope::All),
        volumes: cluster.cache(Scope::Labelled(FILE_SYSTEM.into())),
        claims: cluster.cache(Scope::Labelled(FILE_SYSTEM.into())),
    });
    cluster.control(&caches.file_systems, &caches, reconcile);
    cluster.control_singleton(&caches, "the global file systems' volumes", prune);
}

async fn reconcile(caches: &Caches, pass: &Pass, file_system: Arc<LustreFileSystem>) -> Result<()> {
    if !plan::is_ours(&file_system) {
        return Ok(());
    }
    let mut status = LustreFileSystemStatus::default();
    for (namespace, mode) in plan::accesses(&file_system) {
        let pending = AccessModeStatus::default().with_state("Pending");
        let named = |key: Key| NamedObject::default().with_name(key.name);
        let state = match provide(caches, pass, &file_system, namespace, mode).await {
            Ok(()) => pending
                .with_state(READY)
                .with_persistent_volume_ref(named(volume_key(&file_system, namespace, mode)))
                .with_persistent_volume_claim_ref(named(claim_key(&file_system, namespace, mode))),
            Err(Stall::Waiting(wait)) => pending.with_message(format!("waiting for {wait}")),
            Err(stall) => {
                pass.retry();
                pending.with_message(stall.error().unwrap_or_default().user_message)
            }
        };
        status.namespaces.entry(namespace.into()).or_default().modes.insert(mode.into(), state);
    }
    if file_system.status.clone().unwrap_or_default() != status {
        caches
            .file_systems
            .update_status(pass, &file_system, |it| it.status = Some(status))
            .await?;
    }
    Ok(())
}

async fn provide(
    caches: &Caches,
    pass: &Pass,
    file_system: &LustreFileSystem,
    namespace: &str,
    mode: &str,
) -> Step {
    if !is_open(caches, pass, namespace) {
        return Err(Wait::ObjectTo(
            blocker::<Namespace>(&Key::global(namespace)),
            "be made".into(),
        )
        .into());
    }
    let (volume, claim) = plan::pair(file_system, namespace, mode);
    let volume = ensure(&caches.volumes, pass, volume).await?;
    let claim = ensure(&caches.claims, pass, claim).await?;
    caches.volumes.update(&volume, |volume| plan::free_for(volume, &claim)).await?;
    Ok(())
}

fn is_open(caches: &Caches, pass: &Pass, namespace: &str) -> bool {
    caches.namespaces.get(pass, &Key::global(namespace)).is_some_and(|it| !it.is_deleting())
}

async fn ensure<K: Object>(cache: &Cache<K>, pass: &Pass, wanted: K) -> Step<Arc<K>> {
    let key = wanted.key();
    if cache.get(pass, &key).is_some_and(|old| old.is_deleting()) {
        return Err(Wait::Deletion(blocker::<K>(&key)).into());
    }
    match cache.apply(pass, FILE_SYSTEM, wanted, |_, _| {}).await {
        // The watch is by label, so it will never show a stranger that has the name.
        Err(Error::Stale { kind, .. }) => Err(Error::NotOurs { kind, key }.into()),
        other => Ok(other?),
    }
}

/// Kubernetes keeps a claim while a pod uses it, and deleting a retained volume touches no data.
async fn prune(caches: &Caches, pass: &Pass) -> Result<()> {
    // These first: whatever is made meanwhile is for a file system that is already in the cache.
    let (volumes, claims) = (caches.volumes.all(pass), caches.claims.all(pass));
    let mut wanted = HashSet::new();
    for file_system in caches.file_systems.all(pass).iter().filter(|it| plan::is_ours(it)) {
        for (namespace, mode) in plan::accesses(file_system) {
            if is_open(caches, pass, namespace) {
                let keys = [volume_key, claim_key].map(|key| key(file_system, namespace, mode));
                wanted.extend(keys.map(|key| (file_system.uid().to_owned(), key)));
            }
        }
    }
    let claims = delete_unless(&caches.claims, &claims, &wanted).await;
    delete_unless(&caches.volumes, &volumes, &wanted).await.and(claims)
}

async fn delete_unless<K: Object>(
    cache: &Cache<K>,
    all: &[Arc<K>],
    wanted: &HashSet<(String, Key)>,
) -> Result<()> {
    let mut outcome = Ok(());
    for object in all {
        if !wanted.contains(&(object.label(FILE_SYSTEM).unwrap_or_default().into(), object.key())) {
            outcome = outcome.and(cache.delete(object).await);
        }
    }
    outcome
}
