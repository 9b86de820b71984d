//! Staying in touch with a cluster, and knowing when that has been lost.
//!
//! A watch on a server that has frozen looks just like one on a quiet cluster, so the server is also
//! asked whether it is ready. Once it has failed to be, everything is listed afresh over a new
//! connection, since by then the cluster may be another one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::follower::{Stay, follow_all};
use crate::graph::Graph;
use crate::snapshot::Snapshot;
use crate::source::Source;

const PROBE_EVERY: Duration = Duration::from_secs(1);
/// What is shown counts as old once the API server has been silent for this long.
const OLD_AFTER: Duration = Duration::from_secs(5);
/// The connection is given up after this long.
const PROBE_DEADLINE: Duration = Duration::from_secs(15);

/// Where a cluster is, and what this machine knows of it without asking it.
pub trait Site: Send + Sync + 'static {
    /// What people call the cluster: its folder, or its API server's host.
    fn name(&self) -> &str;

    /// What a `warren` command needs in order to reach the cluster.
    fn option(&self) -> &str;

    fn connect(&self) -> impl Future<Output = warren_kit::Result<kube::Client>> + Send;

    /// If a local cluster has been stopped or deleted, one sentence that says so.
    fn absence(&self) -> Option<String>;

    /// The processes of a local cluster that should be running and are not.
    fn stopped_processes(&self) -> Vec<String>;
}

/// Its watches end when it is dropped.
pub struct Observer<S> {
    shared: Arc<Shared<S>>,
    /// That of the kubeconfig.
    pub namespace: String,
    _task: JoinSet<()>,
}

struct Shared<S> {
    site: S,
    sources: Vec<Source>,
    contact: Mutex<Contact>,
}

#[derive(Clone)]
struct Contact {
    snapshot: Arc<Mutex<Snapshot>>,
    /// When the API server last answered. A snapshot that is taken once never gets old.
    heard: Option<(Instant, Timestamp)>,
    is_lost: bool,
}

/// Why a cluster could not be read at all, in one sentence.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(String);

impl<S: Site> Observer<S> {
    /// Returns once each source has been listed or has failed to be.
    pub async fn start(site: S, sources: &[Source], stay: Stay) -> Result<Self, Unreadable> {
        let contact = Mutex::new(Contact { snapshot: Arc::default(), heard: None, is_lost: false });
        let shared = Arc::new(Shared { site, sources: sources.into(), contact });
        let (client, watches) = shared.list(stay).await?;
        let (namespace, mut task) = (client.default_namespace().into(), JoinSet::new());
        if stay == Stay::Watching {
            task.spawn(shared.clone().stay_in_touch(client, watches));
        }
        Ok(Self { shared, namespace, _task: task })
    }

    pub fn site(&self) -> &S {
        &self.shared.site
    }

    /// How things stand now, or how they stood when contact was lost.
    pub fn graph(&self) -> Graph {
        let (site, now) = (self.site(), Timestamp::now());
        if let Some(absence) = site.absence() {
            return Graph::new(&Snapshot::new(site.option()), now).out_of_touch(absence);
        }
        let Contact { snapshot, heard, is_lost } = self.shared.contact.lock().clone();
        if let Some((_, time)) =
            heard.filter(|(instant, _)| is_lost || instant.elapsed() > OLD_AFTER)
        {
            let (name, since) = (site.name(), time.strftime("%F %T UTC"));
            let outage = format!("The cluster at {name} has not answered since {since}.");
            return Graph::new(&snapshot.lock(), time).out_of_touch(outage);
        }
        let stopped = site.stopped_processes();
        let mut snapshot = snapshot.lock();
        snapshot.set_stopped_processes(&stopped, now);
        Graph::new(&snapshot, now)
    }
}

impl<S: Site> Shared<S> {
    /// Connects, and replaces the snapshot once there is a whole new one.
    async fn list(&self, stay: Stay) -> Result<(kube::Client, JoinSet<()>), Unreadable> {
        let site = &self.site;
        if let Some(absence) = site.absence() {
            // What comes back may be another cluster.
            self.contact.lock().snapshot = Arc::default();
            return Err(Unreadable(absence));
        }
        let unreadable = |reason: &str| {
            Unreadable(format!("cannot read the cluster at {}: {reason}", site.name()))
        };
        let client = site.connect().await.map_err(|error| Unreadable(error.to_string()))?;
        probe(&client).await.map_err(|reason| unreadable(&reason))?;
        let snapshot = Arc::new(Mutex::new(Snapshot::new(site.option())));
        let watches = follow_all(&client, &self.sources, stay, &snapshot).await;
        if let Some(reason) = Graph::new(&snapshot.lock(), Timestamp::now()).failure_to_list() {
            return Err(unreadable(reason));
        }
        let heard = (stay == Stay::Watching).then(|| (Instant::now(), Timestamp::now()));
        *self.contact.lock() = Contact { snapshot, heard, is_lost: false };
        Ok((client, watches))
    }

    async fn stay_in_touch(self: Arc<Self>, mut client: kube::Client, mut watches: JoinSet<()>) {
        loop {
            // One connection that was reset is not worth listing everything again.
            while probe(&client).await.is_ok() || probe(&client).await.is_ok() {
                let snapshot = {
                    let mut contact = self.contact.lock();
                    contact.heard = Some((Instant::now(), Timestamp::now()));
                    contact.snapshot.clone()
                };
                // Even while nobody looks, so that it is known when a process stopped.
                snapshot
                    .lock()
                    .set_stopped_processes(&self.site.stopped_processes(), Timestamp::now());
                sleep(PROBE_EVERY).await;
            }
            self.contact.lock().is_lost = true;
            watches.shutdown().await;
            (client, watches) = loop {
                match self.list(Stay::Watching).await {
                    Ok(connected) => break connected,
                    Err(_) => sleep(PROBE_EVERY).await,
                }
            };
        }
    }
}

/// A server that refuses the question is there too.
async fn probe(client: &kube::Client) -> Result<(), String> {
    let request = kube::core::Request::new("").get("readyz", &Default::default());
    let reply = client.request_text(request.map_err(|error| error.to_string())?);
    match timeout(PROBE_DEADLINE, reply).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(kube::Error::Api(status))) => match status.code {
            403 | 404 => Ok(()),
            401 => Err("its API server does not accept the kubeconfig's credentials".into()),
            _ => Err("its API server is not ready".into()),
        },
        Ok(Err(error)) => Err(crate::text::plain(&warren_kit::describe(&error))),
        Err(_) => {
            Err(format!("its API server did not answer within {} s", PROBE_DEADLINE.as_secs()))
        }
    }
}
