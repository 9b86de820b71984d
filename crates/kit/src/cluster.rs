use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kube::api::{
    Api, ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, Patch, PatchParams, TypeMeta,
};
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use crate::cache::Detail;
use crate::controller::Passes;
use crate::election::Term;
use crate::store::Store;
use crate::writes::MANAGER;
use crate::{Cache, Error, Key, Object, Result, Scope, controller, describe};

/// A job on thousands of nodes should queue here, and not in the API server.
const MOST_REQUESTS_AT_ONCE: usize = 32;
/// Well within the time that a kubelet or systemd allows.
const LONGEST_DRAIN: Duration = Duration::from_secs(10);

/// One process's view of the cluster: its caches and the controllers that use them. Dropping it
/// stops them all.
pub struct Cluster {
    client: kube::Client,
    requests: Arc<Semaphore>,
    caches: HashMap<(TypeId, Scope, Detail), Box<dyn Any + Send + Sync>>,
    listed: Vec<watch::Receiver<bool>>,
    tasks: JoinSet<()>,
    passes: Passes,
    term: Option<Term>,
}

impl Cluster {
    pub fn new(client: kube::Client) -> Self {
        Self {
            client,
            requests: Arc::new(Semaphore::new(MOST_REQUESTS_AT_ONCE)),
            caches: HashMap::new(),
            listed: Vec::new(),
            tasks: JoinSet::new(),
            passes: Passes::default(),
            term: None,
        }
    }

    /// A new cluster whose requests all fail once `term` is over, if there is one.
    pub fn during(self, term: Option<Term>) -> Self {
        Self { term, ..self }
    }

    /// For caches that are to end sooner than `cache`, and share its limit on requests meanwhile.
    pub(crate) fn beside<K>(cache: &Cache<K>) -> Self {
        let (requests, term) = (cache.requests.clone(), cache.term.clone());
        Self { requests, term, ..Self::new(cache.client.clone()) }
    }

    /// The cache of one kind. All who ask for the same scope share it, and its one watch.
    pub fn cache<K: Object>(&mut self, scope: Scope) -> Cache<K> {
        self.cache_in(Detail::Whole, scope)
    }

    /// Like [`Self::cache`], for large objects of which only the metadata is read.
    pub fn outlines<K: Object>(&mut self, scope: Scope) -> Cache<K> {
        self.cache_in(Detail::Metadata, scope)
    }

    fn cache_in<K: Object>(&mut self, detail: Detail, scope: Scope) -> Cache<K> {
        let id = (TypeId::of::<K>(), scope.clone(), detail);
        if let Some(cache) = self.caches.get(&id).and_then(|any| any.downcast_ref::<Cache<K>>()) {
            return cache.clone();
        }
        let cache = Cache {
            client: self.client.clone(),
            requests: self.requests.clone(),
            store: Arc::new(Mutex::new(Store::new())),
            is_watched: scope != Scope::Unwatched,
            is_selective: matches!(scope, Scope::Labelled(_)),
            catches_up: !matches!(scope, Scope::Unwatched | Scope::Labelled(_)),
            term: self.term.clone(),
        };
        if cache.is_watched {
            let (sender, listed) = watch::channel(false);
            self.listed.push(listed);
            self.tasks.spawn(cache.clone().follow(scope, detail, sender));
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

    /// [`Cache::install`] for an object of any built-in kind.
    pub async fn install(&self, object: &Value) -> Result<()> {
        let (typed, key) = (
            TypeMeta::deserialize(object)?,
            Key::from(&ObjectMeta::deserialize(&object["metadata"])?),
        );
        let (group, version) =
            typed.api_version.rsplit_once('/').unwrap_or(("", &typed.api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &typed.kind));
        let api = match &*key.namespace {
            "" => Api::<DynamicObject>::all_with(self.client.clone(), &resource),
            namespace => Api::namespaced_with(self.client.clone(), namespace, &resource),
        };
        let sent =
            api.patch(&key.name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(object)).await;
        sent.map(drop).map_err(|error| crate::writes::classify(error, &typed.kind, &key))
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
        let supervise =
            controller::supervise(cache.clone(), self.passes.clone(), context.clone(), reconcile);
        self.spawn(self.filled().then(|()| supervise));
    }

    /// Like [`Self::control`], for one `subject` that has to be looked after whether or not any
    /// object exists.
    pub fn keep<C, F>(&mut self, context: &Arc<C>, subject: &'static str, reconcile: F)
    where
        C: Send + Sync + 'static,
        F: for<'a> controller::Keep<'a, C>,
    {
        let keep = controller::keep(subject, self.passes.clone(), context.clone(), reconcile);
        self.spawn(self.filled().then(|()| keep));
    }

    /// Runs `task` for as long as the controllers run.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Starts no more passes, gives those that are under way a while to end, and stops everything.
    pub async fn drain(mut self) {
        let last = tokio::time::timeout(LONGEST_DRAIN, self.passes.write()).await;
        if last.is_err() {
            tracing::warn!("stopping with work under way, which the next start takes up");
        }
        self.tasks.shutdown().await;
    }
}

/// A client for the cluster in `kubeconfig`, or else in the usual kubeconfig or the pod's account.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<kube::Client> {
    let config = configuration(kubeconfig).await?;
    kube::Client::try_from(config).map_err(|error| unusable(kubeconfig, &error))
}

/// Like [`connect`], for controllers, which try again in their own time. The client would do so
/// for minutes, and after the leader's term has been checked.
pub async fn connect_to_control(kubeconfig: Option<&Path>) -> Result<kube::Client> {
    let mut config = configuration(kubeconfig).await?;
    config.default_retry = false;
    kube::Client::try_from(config).map_err(|error| unusable(kubeconfig, &error))
}

/// What [`connect`] goes by.
pub async fn configuration(kubeconfig: Option<&Path>) -> Result<kube::Config> {
    let mut config = match kubeconfig {
        None => kube::Config::infer().await.map_err(|error| unusable(None, &error))?,
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(|error| unusable(kubeconfig, &error))?;
            let options = KubeConfigOptions::default();
            let config = kube::Config::from_custom_kubeconfig(file, &options).await;
            config.map_err(|error| unusable(kubeconfig, &error))?
        }
    };
    // A proxy set in the environment cannot reach this machine's loopback.
    if matches!(config.cluster_url.host(), Some("127.0.0.1" | "localhost" | "[::1]")) {
        config.proxy_url = None;
    }
    Ok(config)
}

fn unusable(kubeconfig: Option<&Path>, error: &dyn std::error::Error) -> Error {
    Error::Kubeconfig { path: kubeconfig.map(Path::to_owned), reason: describe(error) }
}
