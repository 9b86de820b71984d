//! Filling a [`Snapshot`] from the API server, and keeping it current. It only lists and watches.

use std::sync::Arc;
use std::time::Duration;

use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::watcher::{self, watcher};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use warren_host::identity::{group_name, user_name};
use warren_kit::retry::Backoff;
use warren_kit::watch::{self, Change, Watch};
use warren_kit::{describe, dynamic_api};

use crate::object::Object;
use crate::read::read;
use crate::snapshot::{Gap, Snapshot};
use crate::source::Source;
use crate::text::plain;

/// A page is held as untyped JSON, in which one Node can take 100 KiB.
const OBJECTS_IN_A_PAGE: u32 = 250;
const PAGE_DEADLINE: Duration = Duration::from_secs(30);
/// Most lists are short, and sharing a few connections is cheaper than a handshake for each.
const LISTS_AT_ONCE: usize = 4;
/// After this a list goes ahead out of turn, so that a silent server costs only one deadline.
const LONGEST_TURN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Stay {
    Once,
    Watching,
}

/// Returns once each source has been listed or has failed to be. The watches end with the set.
pub async fn follow_all(
    client: &kube::Client,
    sources: &[Source],
    stay: Stay,
    snapshot: &Arc<Mutex<Snapshot>>,
) -> JoinSet<()> {
    let (mut watches, mut first_outcomes) = (JoinSet::new(), Vec::new());
    let turns = Arc::new(Semaphore::new(LISTS_AT_ONCE));
    for &source in sources {
        let (pending, outcome) = oneshot::channel();
        let (client, snapshot, pending) = (client.clone(), snapshot.clone(), Some(pending));
        let turns = turns.clone();
        watches.spawn(Follower { client, source, stay, snapshot, turns, pending }.run());
        first_outcomes.push(outcome);
    }
    for outcome in first_outcomes {
        outcome.await.ok();
    }
    watches
}

struct Follower {
    client: kube::Client,
    source: Source,
    stay: Stay,
    snapshot: Arc<Mutex<Snapshot>>,
    turns: Arc<Semaphore>,
    /// Dropped at the first outcome.
    pending: Option<oneshot::Sender<()>>,
}

impl Follower {
    async fn run(mut self) {
        let (mut backoff, own) = (Backoff::default(), self.client.default_namespace().to_owned());
        loop {
            let mut outcome = self.follow(None).await;
            if outcome == Err(Gap::Forbidden) && self.source.kind.address().is_namespaced {
                outcome = self.follow(Some(&own)).await;
            }
            let broken = || Gap::Unreachable("a watch broke off, and is being renewed".into());
            if let Some(gap) = outcome.err().or((self.stay == Stay::Watching).then(broken)) {
                let mut snapshot = self.snapshot.lock();
                if !matches!(gap, Gap::Unreachable(_)) {
                    snapshot.replace(self.source, Vec::new());
                }
                snapshot.set_gap(self.source, Some(gap));
            }
            self.pending = None;
            if self.stay == Stay::Once {
                return;
            }
            backoff.wait().await;
        }
    }

    /// Lists, and then watches until that breaks off.
    async fn follow(&mut self, namespace: Option<&str>) -> Result<(), Gap> {
        let source = self.source;
        let config = watcher::Config::default().page_size(OBJECTS_IN_A_PAGE);
        let config = config.labels(source.labels).fields(source.fields());
        let mut watch = Watch::new(watcher(self.api(namespace), config), PAGE_DEADLINE);
        let snapshot = self.snapshot.clone();
        let converted =
            |object| Some(convert(source, object)).inspect(|it| name_owners(&snapshot, it));
        let turn = timeout(LONGEST_TURN, self.turns.acquire()).await;
        let Change::Listed(listing) = watch.next(converted).await.map_err(|error| gap(&error))?
        else {
            return Ok(());
        };
        drop(turn);
        {
            let mut snapshot = self.snapshot.lock();
            snapshot.replace(source, listing);
            snapshot.set_gap(source, namespace.map(|only| Gap::OnlyNamespace(plain(only))));
        }
        self.pending = None;
        if self.stay == Stay::Once {
            return Ok(());
        }
        loop {
            match watch.next(converted).await {
                Ok(Change::Applied(object)) => self.snapshot.lock().put(source, object),
                Ok(Change::Deleted(object)) => {
                    self.snapshot.lock().remove(source, &convert(source, *object).id);
                }
                _ => return Ok(()),
            }
        }
    }

    fn api(&self, namespace: Option<&str>) -> Api<DynamicObject> {
        let (kind, address) = (self.source.kind, self.source.kind.address());
        let (group, version) = address.group_and_version();
        let resource = ApiResource {
            group: group.into(),
            version: version.into(),
            api_version: address.api_version.into(),
            kind: kind.bare_name().into(),
            plural: address.plural.into(),
        };
        dynamic_api(&self.client, namespace.unwrap_or_default(), &resource)
    }
}

fn convert(source: Source, DynamicObject { mut metadata, mut data, .. }: DynamicObject) -> Object {
    metadata.managed_fields.iter_mut().flatten().for_each(|entry| entry.fields_v1 = None);
    data["metadata"] = serde_json::to_value(metadata).unwrap_or_default();
    read(source.kind, &data)
}

/// The name service may be across a network, so it is asked once for each ID, and with no lock held.
fn name_owners(snapshot: &Mutex<Snapshot>, object: &Object) {
    if let Some(user) = object.user.filter(|it| !snapshot.lock().names.users.contains_key(it)) {
        let name = user_name(user).as_deref().map(plain);
        snapshot.lock().names.users.insert(user, name);
    }
    if let Some(group) = object.group.filter(|it| !snapshot.lock().names.groups.contains_key(it)) {
        let name = group_name(group).as_deref().map(plain);
        snapshot.lock().names.groups.insert(group, name);
    }
}

fn gap(error: &watch::Error) -> Gap {
    let watch::Error::Watcher(watcher::Error::InitialListFailed(cause)) = error else {
        return Gap::Unreachable(plain(&describe(error)));
    };
    match cause {
        kube::Error::Api(status) if status.code == 403 => Gap::Forbidden,
        kube::Error::Api(status) if status.code == 404 => Gap::NotInstalled,
        kube::Error::Api(status) => Gap::Unreachable(plain(&status.message)),
        _ => Gap::Unreachable(plain(&describe(cause))),
    }
}
