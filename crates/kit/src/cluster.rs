use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use futures::FutureExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use crate::store::Store;
use crate::{Cache, Error, Object, Result, Scope, controller, describe};

/// A job on thousands of nodes should queue here, and not in the API server.
const MOST_REQUESTS_AT_ONCE: usize = 32;

/// One process's view of the cluster: its caches and the controllers that use them. Dropping it
/// stops them all.
pub struct Cluster {
    client: kube::Client,
    requests: Arc<Semaphore>,
    caches: HashMap<(TypeId, Scope), Box<dyn Any + Send + Sync>>,
    listed: Vec<watch::Receiver<bool>>,
    tasks: JoinSet<()>,
}

impl Cluster {
    pub fn new(client: kube::Client) -> Self {
        Self {
            client,
            requests: Arc::new(Semaphore::new(MOST_REQUESTS_AT_ONCE)),
            caches: HashMap::new(),
            listed: Vec::new(),
            tasks: JoinSet::new(),
        }
    }

    /// The cache of one kind. All who ask for the same scope share it, and its one watch.
    pub fn cache<K: Object>(&mut self, scope: Scope) -> Cache<K> {
        let id = (TypeId::of::<K>(), scope.clone());
        if let Some(cache) = self.caches.get(&id).and_then(|any| any.downcast_ref::<Cache<K>>()) {
            return cache.clone();
        }
        let cache = Cache {
            client: self.client.clone(),
            requests: self.requests.clone(),
            store: Arc::new(Mutex::new(Store::new())),
            is_watched: scope != Scope::Unwatched,
        };
        if cache.is_watched {
            let (sender, listed) = watch::channel(false);
            self.listed.push(listed);
            self.tasks.spawn(cache.clone().follow(scope, sender));
        }
        self.caches.insert(id, Box::new(cache.clone()));
        cache
    }

    /// Whether the API server has finished starting.
    pub async fn is_healthy(&self) -> bool {
        match kube::core::Request::new("").get("healthz", &Default::default()) {
            Ok(request) => self.client.request_text(request).await.is_ok(),
            Err(_) => false,
        }
    }

    /// Ends once every cache asked for so far has been filled.
    pub fn filled(&self) -> impl Future<Output = ()> + use<> {
        let listed = self.listed.clone();
        async move {
            for mut listed in listed {
                if listed.wait_for(|listed| *listed).await.is_err() {
                    // The watch was stopped, and an empty cache must not pass for a filled one.
                    std::future::pending::<()>().await;
                }
            }
        }
    }

    /// Runs `reconcile` for every object in `cache`, once the caches asked for so far are filled.
    /// One object's passes never overlap; different objects' do.
    pub fn control<K, C, F>(&mut self, cache: &Cache<K>, context: &Arc<C>, reconcile: F)
    where
        K: Object,
        C: Send + Sync + 'static,
        F: for<'a> controller::Reconcile<'a, K, C>,
    {
        let supervise = controller::supervise(cache.clone(), context.clone(), reconcile);
        self.spawn(self.filled().then(|()| supervise));
    }

    /// Like [`Self::control`], for one `subject` that has to be looked after whether or not any
    /// object exists.
    pub fn keep<C, F>(&mut self, context: &Arc<C>, subject: &'static str, reconcile: F)
    where
        C: Send + Sync + 'static,
        F: for<'a> controller::Keep<'a, C>,
    {
        let keep = controller::keep(subject, context.clone(), reconcile);
        self.spawn(self.filled().then(|()| keep));
    }

    /// Runs `task` for as long as the controllers run.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }
}

/// A client for the cluster in `kubeconfig`, or else in the usual kubeconfig or the pod's account.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<kube::Client> {
    let unusable = |error: &dyn std::error::Error| Error::Kubeconfig {
        path: kubeconfig.map(Path::to_owned),
        reason: describe(error),
    };
    let mut config = match kubeconfig {
        None => kube::Config::infer().await.map_err(|error| unusable(&error))?,
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(|error| unusable(&error))?;
            let options = KubeConfigOptions::default();
            let config = kube::Config::from_custom_kubeconfig(file, &options).await;
            config.map_err(|error| unusable(&error))?
        }
    };
    // A proxy set in the environment cannot reach this machine's loopback.
    if matches!(config.cluster_url.host(), Some("127.0.0.1" | "localhost" | "[::1]")) {
        config.proxy_url = None;
    }
    kube::Client::try_from(config).map_err(|error| unusable(&error))
}
