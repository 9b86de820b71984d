//! Trying again, ever more slowly.

use std::time::Duration;

use crate::Result;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const LONGEST_DELAY: Duration = Duration::from_secs(15);

/// Delays that double with each failure. Their jitter keeps what failed together from retrying so.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn next_delay(&mut self) -> Duration {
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
    let mut backoff = Backoff::default();
    loop {
        match request().await {
            Err(error) if error.is_outage() => tracing::warn!("{error}; trying again"),
            outcome => return outcome,
        }
        backoff.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minute_of_failures_takes_about_ten_tries_and_no_wait_is_long() {
        let mut backoff = Backoff::default();
        let delays: Vec<_> = (0..100).map(|_| backoff.next_delay()).collect();
        assert!(delays[..12].iter().sum::<Duration>() > Duration::from_secs(60));
        assert!(delays[0] <= FIRST_DELAY && delays.iter().all(|delay| *delay <= LONGEST_DELAY));
    }
}
