//! How long a client waits for a cluster that does not answer.

use std::time::Duration;

use warren_kit::retry::through_outages;

use crate::Error;

/// How long the cluster may take to answer at first.
pub const OPERATOR_DEADLINE: Duration = Duration::from_secs(20);
/// How long the cluster may be silent once there is a job, as when its leader is being replaced.
pub const LONGEST_OUTAGE: Duration = Duration::from_secs(180);

/// Retries `request`, which must be safe to repeat, through an outage of up to [`LONGEST_OUTAGE`].
pub async fn with_retries<T, F: Future<Output = warren_kit::Result<T>>>(
    request: impl FnMut() -> F,
) -> Result<T, Error> {
    Ok(within(LONGEST_OUTAGE, through_outages(request)).await??)
}

pub async fn within<T>(limit: Duration, answer: impl Future<Output = T>) -> Result<T, Error> {
    tokio::time::timeout(limit, answer).await.map_err(|_| Error::Unresponsive(limit))
}
