//! Reading one kind of object, and the watch that keeps it current.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use kube::api::{Api, ApiResource, DynamicObject, ObjectMeta};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Event, watcher};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::election::Term;
use crate::retry::Backoff;
use crate::store::{Interest, Store, parse_version};
use crate::{Key, Object, Pass, Result, describe};

/// A watch that has lasted this long has recovered. It may well have had nothing to report.
const RECOVERED_AFTER: Duration = Duration::from_secs(10);

/// A page is held as untyped JSON, in which one Node can take 100 KiB.
const OBJECTS_IN_A_PAGE: u32 = 50;

/// Which objects of a kind a cache holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    All,
    Namespace(String),
    One(Key),
    /// Those in any namespace that match a label selector.
    Labelled(String),
    /// None: the cache is only for writes and for reads that go to the API server.
    Unwatched,
}

/// How much of each object a cache holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Detail {
    Whole,
    Metadata,
}

/// One kind of object. Reads are in this file; writes are in `writes` and `children`.
#[derive(Clone)]
pub struct Cache<K> {
    pub(crate) client: kube::Client,
    pub(crate) requests: Arc<Semaphore>,
    pub(crate) store: Arc<Mutex<Store<K>>>,
    pub(crate) is_watched: bool,
    /// Whether the watch is by label, so that it would never report on some objects.
    pub(crate) is_selective: bool,
    /// Whether a write that gets no answer waits to learn what became of it.
    pub(crate) catches_up: bool,
    pub(crate) term: Option<Term>,
}

impl<K: Object> Cache<K> {
    pub fn get(&self, pass: &Pass, key: &Key) -> Option<Arc<K>> {
        self.read(pass, Interest::Object(key.clone()), |store| store.get(key))
    }

    /// Every object, ordered by namespace and name.
    pub fn all(&self, pass: &Pass) -> Vec<Arc<K>> {
        self.read(pass, Interest::Everything, |store| store.all())
    }

    pub fn is_empty(&self, pass: &Pass) -> bool {
        self.read(pass, Interest::Everything, |store| store.is_empty())
    }

    /// The objects that carry a label, ordered by namespace and name.
    pub fn labelled(&self, pass: &Pass, label: &'static str, value: &str) -> Vec<Arc<K>> {
        let interest = Interest::Labelled(label, value.to_owned());
        self.read(pass, interest, |store| store.labelled(label, value))
    }

    fn read<T>(&self, pass: &Pass, interest: Interest, read: impl FnOnce(&mut Store<K>) -> T) -> T {
        let mut store = self.store.lock();
        if store.subscribe(interest.clone(), &pass.bell) {
            let (store, bell) = (self.store.clone(), pass.bell.id);
            pass.on_end(move || store.lock().unsubscribe(&interest, bell));
        }
        read(&mut store)
    }

    /// Untyped, so that one malformed object cannot end a watch, and so that the client's
    /// machinery is compiled once and not for each kind.
    pub(crate) fn api(&self, namespace: &str) -> Api<DynamicObject> {
        self.api_of(namespace)
    }

    fn api_of<T>(&self, namespace: &str) -> Api<T>
    where
        T: kube::Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
    {
        let resource = ApiResource {
            group: K::GROUP.into(),
            version: K::VERSION.into(),
            api_version: K::API_VERSION.into(),
            kind: K::KIND.into(),
            plural: K::URL_PATH_SEGMENT.into(),
        };
        match namespace {
            "" => Api::all_with(self.client.clone(), &resource),
            _ => Api::namespaced_with(self.client.clone(), namespace, &resource),
        }
    }

    /// Keeps the store current for ever, and sets `listed` once it has been filled.
    pub(crate) async fn follow(self, scope: Scope, detail: Detail, listed: watch::Sender<bool>) {
        // The default is a paged list. A streaming one needs a newer etcd than `warren up` has.
        let config = watcher::Config::default().page_size(OBJECTS_IN_A_PAGE);
        let (namespace, config) = match &scope {
            Scope::Unwatched => return,
            Scope::All => ("", config),
            Scope::Namespace(namespace) => (&**namespace, config),
            Scope::Labelled(selector) => ("", config.labels(selector)),
            Scope::One(key) => {
                (&*key.namespace, config.fields(&format!("metadata.name={}", key.name)))
            }
        };
        let mut events = match detail {
            Detail::Whole => watcher(self.api(namespace), config).boxed(),
            Detail::Metadata => watcher(self.api_of(namespace), config).map_ok(hollow).boxed(),
        };
        let (mut listing, mut backoff, mut failed_at) = (Vec::new(), Backoff::default(), None);
        let mut complaint = String::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listing.clear(),
                Ok(Event::InitApply(object)) => listing.extend(parse_or_skip(object)),
                Ok(Event::InitDone) => {
                    self.store.lock().watch_listed(std::mem::take(&mut listing));
                    listed.send_replace(true);
                }
                Ok(Event::Apply(object)) => {
                    if let Some(object) = parse_or_skip(object) {
                        self.store.lock().watch_applied(object);
                    }
                }
                Ok(Event::Delete(DynamicObject { metadata, .. })) => {
                    let uid = metadata.uid.as_deref().unwrap_or_default();
                    let at = parse_version(metadata.resource_version.as_deref());
                    self.store.lock().watch_deleted(Key::from(&metadata), uid, at);
                }
                Err(error) => {
                    if failed_at.take().is_some_and(|at: Instant| at.elapsed() > RECOVERED_AFTER) {
                        (backoff, complaint) = (Backoff::default(), String::new());
                    }
                    let reason = describe(&error);
                    if !is_routine(&error) && reason != complaint {
                        tracing::warn!("cannot watch {}: {reason}", K::KIND);
                        complaint = reason;
                    }
                    backoff.wait().await;
                    failed_at = Some(Instant::now());
                }
            }
        }
    }
}

/// The same event, for an object that has nothing but its metadata.
fn hollow(event: Event<PartialObjectMeta<DynamicObject>>) -> Event<DynamicObject> {
    let object = |PartialObjectMeta { metadata, .. }| DynamicObject {
        types: None,
        metadata,
        data: serde_json::json!({}),
    };
    match event {
        Event::Init => Event::Init,
        Event::InitDone => Event::InitDone,
        Event::InitApply(outline) => Event::InitApply(object(outline)),
        Event::Apply(outline) => Event::Apply(object(outline)),
        Event::Delete(outline) => Event::Delete(object(outline)),
    }
}

/// 410 is for a watch that fell too far behind, and 429 for a kind that is only just being served.
fn is_routine(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    matches!(
        error,
        WatchError(status) | InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status))
            if [410, 429].contains(&status.code)
    )
}

pub(crate) fn parse<K: Object>(object: DynamicObject) -> Result<K> {
    let mut typed: K = serde_json::from_value(object.data)?;
    typed.set_metadata(ObjectMeta { managed_fields: None, ..object.metadata });
    Ok(typed)
}

fn parse_or_skip<K: Object>(object: DynamicObject) -> Option<K> {
    let key = Key::from(&object.metadata);
    parse(object).inspect_err(|error| tracing::warn!("ignoring {} {key}: {error}", K::KIND)).ok()
}
