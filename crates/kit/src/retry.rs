//! Exponential back-off, and retrying requests through an outage of the API server.

use std::time::{Duration, Instant};

pub use backon::Retryable;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::{Error, Result};

/// Delays that double for ever, up to a limit. Jitter lengthens each by up to as much again, so
/// that what failed together does not retry together.
pub const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(150))
    .with_max_delay(Duration::from_millis(7500))
    .with_jitter()
    .without_max_times();
/// A watch that has lasted this long has recovered, though it may have had nothing to report.
const RECOVERED_AFTER: Duration = Duration::from_secs(10);
/// An API server that has just started refuses everyone, until it has read the roles.
const REFUSALS_AFTER_AN_OUTAGE: u32 = 2;

/// The delays of [`BACKOFF`], for a loop that [`Retryable::retry`] cannot express.
#[derive(Default)]
pub struct Backoff {
    delays: Option<ExponentialBackoff>,
    last_wait_ended: Option<Instant>,
}

impl Backoff {
    pub(crate) fn next_delay(&mut self) -> Duration {
        self.delays.get_or_insert_with(|| BACKOFF.build()).next().unwrap_or_default()
    }

    pub(crate) fn has_recovered(&self) -> bool {
        self.last_wait_ended.is_some_and(|at| at.elapsed() > RECOVERED_AFTER)
    }

    /// Sleeps for the next delay. The delays start afresh after an attempt that lasted.
    pub async fn wait(&mut self) {
        if self.has_recovered() {
            self.delays = None;
        }
        tokio::time::sleep(self.next_delay()).await;
        self.last_wait_ended = Some(Instant::now());
    }
}

/// Repeats `request` for as long as the API server is away.
pub fn through_outages<T, F: Future<Output = Result<T>>>(
    request: impl FnMut() -> F,
) -> impl Future<Output = Result<T>> {
    let mut refusals_left = 0;
    request.retry(BACKOFF).when(move |error| match error {
        _ if error.is_outage() => {
            tracing::warn!("{error}; trying again");
            refusals_left = REFUSALS_AFTER_AN_OUTAGE;
            true
        }
        Error::Refused { .. } if refusals_left > 0 => {
            refusals_left -= 1;
            true
        }
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_final_unless_the_server_has_only_just_come_back() {
        let outcome = async |replies: &str| {
            let mut replies = replies.chars().map(|reply| match reply {
                'r' => Err(Error::Refused { message: String::new() }),
                'o' => Err(Error::Request(String::new())),
                _ => Ok(()),
            });
            through_outages(|| std::future::ready(replies.next().unwrap())).await.is_ok()
        };
        assert!(outcome("oorr.").await);
        assert!(!outcome("r.").await && !outcome("orrr.").await);
    }

    #[test]
    fn a_minute_of_failures_takes_about_ten_tries_and_no_wait_is_long() {
        let mut backoff = Backoff::default();
        let delays: Vec<_> = (0..100).map(|_| backoff.next_delay()).collect();
        assert!(delays[..13].iter().sum::<Duration>() > Duration::from_secs(60));
        assert!(delays[0].as_millis() <= 300 && delays.iter().all(|delay| delay.as_secs() <= 15));
    }
}
