//! Trying again, ever more slowly.

use std::time::Duration;

use crate::{Error, Result};

const FIRST_DELAY: Duration = Duration::from_millis(200);
const LONGEST_DELAY: Duration = Duration::from_secs(15);
/// An API server that has just started refuses everyone, until it has read the roles.
const REFUSALS_AFTER_AN_OUTAGE: u32 = 2;

/// Delays that double with each failure. Their jitter keeps what failed together from retrying so.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub(crate) fn next_delay(&mut self) -> Duration {
        let delay = FIRST_DELAY.saturating_mul(2u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        delay.min(LONGEST_DELAY).mul_f64(0.75 + fastrand::f64() / 4.0)
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }
}

/// Repeats `request` for as long as the API server is away.
pub async fn through_outages<T, F: Future<Output = Result<T>>>(
    mut request: impl FnMut() -> F,
) -> Result<T> {
    let (mut backoff, mut refusals_to_bear) = (Backoff::default(), 0);
    loop {
        match request().await {
            Err(error) if error.is_outage() => {
                tracing::warn!("{error}; trying again");
                refusals_to_bear = REFUSALS_AFTER_AN_OUTAGE;
            }
            Err(Error::Refused { .. }) if refusals_to_bear > 0 => refusals_to_bear -= 1,
            outcome => return outcome,
        }
        backoff.wait().await;
    }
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
        assert!(delays[..12].iter().sum::<Duration>() > Duration::from_secs(60));
        assert!(delays[0] <= FIRST_DELAY && delays.iter().all(|delay| *delay <= LONGEST_DELAY));
    }
}
