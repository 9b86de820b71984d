//! Many requests on one object's behalf.

use futures::{FutureExt, StreamExt, stream};

/// Half of what a process may have in flight, so that a small job need not queue behind a large one.
const AT_ONCE: usize = 16;

/// Runs all of `steps`, even after a failure, and returns the results in order or the first error.
pub fn finish_all<T, E, F: Future<Output = Result<T, E>>>(
    steps: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<Vec<T>, E>> {
    outcomes_of(steps).map(Result::from_iter)
}

/// Runs `steps` a few at a time, and returns their outputs in order.
pub fn outcomes_of<F: Future>(
    steps: impl IntoIterator<Item = F>,
) -> impl Future<Output = Vec<F::Output>> {
    let numbered = steps.into_iter().enumerate().map(|(place, step)| numbered(place, step));
    // Collected first, as the compiler cannot prove a future that holds a borrowing closure `Send`.
    let steps = Vec::from_iter(numbered);
    async {
        let mut outcomes: Vec<_> = stream::iter(steps).buffer_unordered(AT_ONCE).collect().await;
        outcomes.sort_unstable_by_key(|(place, _)| *place);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }
}

fn numbered<F: Future>(place: usize, step: F) -> impl Future<Output = (usize, F::Output)> {
    step.map(move |outcome| (place, outcome))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn all_are_tried_a_few_at_a_time_and_answered_in_order() {
        let step = async |n: usize, failing| {
            sleep(Duration::from_secs(if n == 0 { 2 } else { 1 })).await;
            if n == failing { Err(n) } else { Ok(n) }
        };
        let (began, all) = (Instant::now(), 0..3 * AT_ONCE - 1);
        assert_eq!(finish_all(all.clone().map(|n| step(n, 1))).await, Err(1));
        assert_eq!(began.elapsed(), Duration::from_secs(3));
        assert_eq!(finish_all(all.clone().map(|n| step(n, 99))).await, Ok(all.collect()));
    }
}
