//! Finding and freeing the storage that is kept because its results were not saved.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use warren_api::dws::{KeptResults, PersistentState, PersistentStorageInstance as Instance};
use warren_directive::request::Request;
use warren_kit::{Cache, Cluster, Key, Meta, Pass, Scope, wait_for};
use warren_plan::kept::{EXPIRES, WARREN_RUN, results_in};

use crate::Error;
use crate::deadlines::{OPERATOR_DEADLINE, with_retries, within};

/// The kept storage of one namespace.
pub struct KeptStorage {
    instances: Cache<Instance>,
    _cluster: Cluster,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Kept {
    pub name: String,
    #[serde(rename = "userID")]
    pub user: u32,
    /// What the job asked for, on each compute or, for Lustre, in all.
    pub capacity: Option<u64>,
    pub since: Option<String>,
    pub expires: Option<String>,
    /// Where the storage nodes have it mounted for reading.
    pub mount_paths: Vec<String>,
    #[serde(skip)]
    pub results: KeptResults,
    #[serde(skip)]
    instance: Arc<Instance>,
}

impl KeptStorage {
    pub async fn watch(client: kube::Client, namespace: &str) -> Result<Self, Error> {
        let mut cluster = Cluster::new(client);
        // A watch retries for ever, while one request says at once what is wrong.
        cluster.cache::<Instance>(Scope::Unwatched).fetch(&Key::new(namespace, "any")).await?;
        let instances = cluster.cache(Scope::Namespace(namespace.into()));
        within(OPERATOR_DEADLINE, cluster.synced()).await?;
        Ok(Self { instances, _cluster: cluster })
    }

    /// All kept storage, the oldest first.
    pub fn all(&self) -> Vec<Kept> {
        self.read(&Pass::default())
    }

    /// The kept storage that has this name, or whose Workflow had it.
    pub fn called(&self, name: &str) -> Vec<Kept> {
        Vec::from_iter(self.all().into_iter().filter(|kept| kept.is_called(name)))
    }

    /// Like [`Self::called`], once the operator has made the storage ready or has had its time.
    pub async fn await_ready(&self, name: &str) -> Vec<Kept> {
        const LONGEST_WAIT: Duration = Duration::from_secs(10);
        let is_ready = |kept: &Kept| {
            let is_active =
                kept.instance.status.as_ref().is_some_and(|it| it.state == PersistentState::Active);
            let is_to_be_mounted = kept.results.wlm_id == WARREN_RUN
                && kept.instance.spec.consumer_references.is_empty();
            is_active && !(is_to_be_mounted && kept.mount_paths.is_empty())
        };
        wait_for(|pass| {
            let found =
                Vec::from_iter(self.read(pass).into_iter().filter(|kept| kept.is_called(name)));
            (found.iter().all(is_ready) || pass.has_lasted("unready", LONGEST_WAIT))
                .then_some(found)
        })
        .await
    }

    /// Destroys the storage, and the results on it.
    pub async fn free(&self, kept: &Kept) -> Result<(), Error> {
        with_retries(|| self.instances.delete(&kept.instance)).await?;
        wait_for(|pass| {
            let Some(instance) = self.instances.get(pass, &kept.instance.key()) else {
                return Some(Ok(()));
            };
            let cause = instance.status.as_ref().and_then(|status| status.error.as_ref());
            let cause = cause.map_or("its nodes have not answered", |error| &error.user_message);
            let delay = format!("{} is freed as soon as that is possible: {cause}", kept.name);
            pass.has_lasted("going", OPERATOR_DEADLINE).then_some(Err(Error::Refused(delay)))
        })
        .await
    }

    fn read(&self, pass: &Pass) -> Vec<Kept> {
        let instances = self.instances.all(pass).into_iter().filter(|it| !it.is_deleting());
        let mut all = Vec::from_iter(instances.filter_map(Kept::of));
        all.sort_by(|one, other| one.since.cmp(&other.since));
        all
    }
}

impl Kept {
    fn of(instance: Arc<Instance>) -> Option<Self> {
        let capacity = match Request::alone(&instance.spec.dw_directive) {
            Ok(Request::Scratch(scratch)) => scratch.bytes,
            _ => None,
        };
        let since = instance.metadata.creation_timestamp.as_ref().map(|time| time.0.to_string());
        Some(Self {
            results: results_in(&instance)?,
            name: instance.name().into(),
            user: instance.spec.user_id,
            capacity,
            since,
            expires: instance.annotation(EXPIRES).map(String::from),
            mount_paths: instance.status.iter().flat_map(|it| it.mount_paths.clone()).collect(),
            instance,
        })
    }

    fn is_called(&self, name: &str) -> bool {
        self.name == name || self.results.workflow == name
    }

    /// Why the storage is kept, as a clause.
    pub fn why(&self) -> String {
        let reason = self.results.reason.map(|it| it.explanation());
        let reason = reason.unwrap_or("its results could not be staged out");
        match &*self.results.message {
            "" => reason.into(),
            cause => format!("{reason}: {cause}"),
        }
    }
}
