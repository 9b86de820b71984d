//! Choosing one leader among replicas, by a Lease.
//!
//! A leader may write for a while after it sent its last successful renewal. The others wait for
//! longer than that after they saw it. So no clocks are compared, and only their rates must agree.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::{Instant, sleep, timeout_at};

use crate::metrics::{self, Gauge};
pub use crate::term::Term;
use crate::{Cache, Cluster, Error, Key, Pass, Result, Scope, time, wait_for};

const RENEW_EVERY: Duration = Duration::from_secs(3);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(1);
const MAY_WRITE_FOR: Duration = Duration::from_secs(10);
/// Longer than [`MAY_WRITE_FOR`], so that the old leader's requests in flight can finish.
const OTHERS_WAIT_FOR: Duration = Duration::from_secs(15);

static LEADING: LazyLock<Gauge> =
    LazyLock::new(|| metrics::register("leader", "1 in the replica that runs the controllers"));

pub struct Election {
    leases: Cache<Lease>,
    key: Key,
    identity: String,
}

impl Election {
    /// `cluster` has to be synced before the first [`Self::acquire`].
    pub fn new(cluster: &mut Cluster, key: Key, replica: &str) -> Self {
        LEADING.set(0);
        // A restarted container has the same name, and must not pass for its predecessor.
        let identity = format!("{replica}_{:08x}", fastrand::u32(..));
        // A renewal has to be tried again at a steady pace.
        let leases = cluster.cache(Scope::One(key.clone())).without_resync();
        Self { leases, key, identity }
    }

    /// Waits until this replica leads.
    pub async fn acquire(&self) -> Term {
        let mut last_change = None;
        loop {
            let pass = Pass::default();
            let lease = self.leases.get(&pass, &self.key);
            let is_free = match &lease {
                Some(lease) => holder(lease).is_none_or(|holder| holder == self.identity),
                // Deleting the Lease does not stop its holder at once.
                None => last_change.is_none(),
            };
            if lease.is_some() || last_change.is_some() {
                last_change.take_if(|(seen, _)| *seen != lease);
                let (_, at) = last_change.get_or_insert_with(|| (lease.clone(), Instant::now()));
                if !is_free && timeout_at(*at + OTHERS_WAIT_FOR, pass.changed()).await.is_ok() {
                    continue;
                }
            }
            match self.claim(lease).await {
                Ok(end) => {
                    tracing::info!("leading, as {}", self.identity);
                    LEADING.set(1);
                    return Term::until(end);
                }
                Err(error) => self.recover_from(error).await,
            }
        }
    }

    /// Keeps renewing `term`, and returns once it is over.
    pub async fn keep_renewing(&self, term: &Term) {
        let renew = async {
            loop {
                sleep(RENEW_EVERY).await;
                loop {
                    let Some(lease) = self.own(&Pass::default()) else { return };
                    match self.claim(Some(lease)).await {
                        Ok(end) if !term.is_over() => break term.set_end(end),
                        Ok(_) => return,
                        Err(error) => self.recover_from(error).await,
                    }
                }
            }
        };
        let run_out = async {
            while !term.is_over() {
                tokio::time::sleep_until(term.end()).await;
            }
        };
        tokio::select! {
            () = renew => {}
            () = run_out => {}
            () = wait_for(|pass| self.own(pass).is_none().then_some(())) => {}
        }
        term.set_end(Instant::now());
        LEADING.set(0);
        tracing::warn!("no longer leading: the Lease {} was not renewed", self.key);
    }

    /// Lets another replica take over at once. This replica must have stopped writing.
    pub async fn release(&self) -> Result<()> {
        let vacate = |lease: &mut Lease| lease.spec.get_or_insert_default().holder_identity = None;
        // A renewal may have been cut short after it was sent.
        match self.leases.fetch(&self.key).await? {
            Some(lease) if holder(&lease) == Some(&self.identity) => {
                self.leases.update(&lease, vacate).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    fn own(&self, pass: &Pass) -> Option<Arc<Lease>> {
        self.leases.get(pass, &self.key).filter(|lease| holder(lease) == Some(&self.identity))
    }

    /// Fails if anybody has written since `seen`. Returns how long this replica may now write.
    async fn claim(&self, seen: Option<Arc<Lease>>) -> Result<Instant> {
        let take = |lease: &mut Lease| {
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.as_ref() != Some(&self.identity) {
                spec.holder_identity = Some(self.identity.clone());
                spec.acquire_time = Some(time::now());
                spec.lease_transitions =
                    Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            }
            spec.lease_duration_seconds = OTHERS_WAIT_FOR.as_secs().try_into().ok();
            spec.renew_time = Some(time::now());
        };
        let sent = Instant::now();
        let blank = Lease { metadata: self.key.metadata(), spec: None };
        self.leases.create_or_update(seen, blank, take).await?;
        Ok(sent + MAY_WRITE_FOR)
    }

    async fn recover_from(&self, error: Error) {
        match error {
            // After an outage the watch may be slow to say who was quicker.
            Error::Stale { .. } => drop(self.leases.fetch(&self.key).await),
            error => tracing::warn!("cannot write the Lease {}: {error}", self.key),
        }
        sleep(TRY_AGAIN_AFTER).await;
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_replica_that_was_frozen_sends_nothing_once_its_term_has_run_out() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        let url = format!("http://{}", server.local_addr().unwrap());
        let client = kube::Client::try_from(kube::Config::new(url.parse().unwrap())).unwrap();
        let term = Term::until(Instant::now() + MAY_WRITE_FOR);
        let leases = Cluster::new(client).with_term(Some(term)).cache::<Lease>(Scope::Unwatched);

        tokio::time::advance(MAY_WRITE_FOR).await;
        let lease = Lease { metadata: Key::new("ns", "a").metadata(), spec: None };

        assert!(matches!(leases.create(&lease).await, Err(Error::NotLeading)));
        assert!(server.accept().is_err());
    }
}
