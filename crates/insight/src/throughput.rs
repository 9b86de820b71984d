//! How fast data is staged, from what the copies report.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::text::seconds_between;

pub const STEP_SECONDS: i64 = 5;
const STEPS: usize = 60;
/// A copy is not taken to be moving once it has missed a report, and been silent for this long.
const LEAST_SILENCE_SECONDS: f64 = 5.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Transfer {
    /// Anything but a `copy_in` counts as outward.
    pub is_inward: bool,
    /// One node's part of a copy on Lustre, whose bytes the whole reports too.
    pub is_part: bool,
    /// The index of its directive, if it has one.
    pub directive: Option<usize>,
    pub is_running: bool,
    /// Whether the whole of its source is known, so that `percent` will not go back.
    pub is_measured: bool,
    pub percent: u8,
    pub copied_bytes: u64,
    pub found_bytes: u64,
    /// When the bytes of the latest report began to move: the report before, or the copy's start.
    pub from: Option<Timestamp>,
    pub reported: Option<Timestamp>,
    pub new_bytes: u64,
}

impl Transfer {
    /// Narrows the latest report to what is new since `earlier`. Returns whether anything is.
    pub fn follow(&mut self, earlier: &Self) -> bool {
        if self.reported == earlier.reported {
            (self.from, self.new_bytes) = (earlier.from, earlier.new_bytes);
            return false;
        }
        self.from = earlier.reported.or(self.from);
        self.new_bytes = self.copied_bytes.saturating_sub(earlier.copied_bytes);
        true
    }

    pub fn bytes_per_second(&self, now: Timestamp) -> u64 {
        let (Some(from), Some(reported)) = (self.from, self.reported) else { return 0 };
        let interval = seconds_between(from, reported).max(0.001);
        let silence = (2.0 * interval).clamp(LEAST_SILENCE_SECONDS, 6.0 * LEAST_SILENCE_SECONDS);
        let is_moving = self.is_running && seconds_between(reported, now) < silence;
        let rate = self.new_bytes as f64 / interval;
        if is_moving { rate as u64 } else { 0 }
    }
}

/// The bytes staged in and out in each step of time.
#[derive(Clone, Debug, Default)]
pub struct Throughput(BTreeMap<i64, [f64; 2]>);

impl Throughput {
    pub fn record(&mut self, copy: &Transfer) {
        if let (Some(from), Some(reported)) = (copy.from, copy.reported) {
            self.distribute(copy, copy.new_bytes as f64, from, reported);
        }
    }

    /// Takes a running copy to have kept its pace since its last report.
    pub fn project(&mut self, copy: &Transfer, now: Timestamp) {
        if let Some(reported) = copy.reported {
            let bytes = copy.bytes_per_second(now) as f64 * seconds_between(reported, now);
            self.distribute(copy, bytes, reported, now);
        }
    }

    fn distribute(&mut self, copy: &Transfer, bytes: f64, from: Timestamp, to: Timestamp) {
        if copy.is_part || bytes == 0.0 {
            return;
        }
        let (step, to) = (STEP_SECONDS * 1000, to.as_millisecond());
        let from = from.as_millisecond().min(to - 1);
        let last = (to - 1) / step;
        for index in (from / step).max(last - STEPS as i64)..=last {
            let overlap = to.min((index + 1) * step) - from.max(index * step);
            let sum = &mut self.0.entry(index).or_default()[usize::from(!copy.is_inward)];
            *sum += bytes * overlap as f64 / (to - from) as f64;
        }
        // Steps are dropped by count and not by age, so that one node with a wrong clock cannot
        // wipe the rest.
        while self.0.len() > 4 * STEPS {
            self.0.pop_first();
        }
    }

    /// Bytes a second, in and out, for each of the last whole steps.
    pub fn rates(&self, now: Timestamp) -> Vec<[u64; 2]> {
        let current = now.as_second() / STEP_SECONDS;
        let rate = |bytes: f64| (bytes / STEP_SECONDS as f64).round() as u64;
        let step = |index| self.0.get(&index).copied().unwrap_or_default().map(rate);
        (current - STEPS as i64..current).map(step).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1000 + second).unwrap()
    }

    fn report(second: i64, bytes: u64) -> Transfer {
        Transfer {
            is_inward: true,
            is_running: true,
            copied_bytes: bytes,
            new_bytes: bytes,
            from: Some(at(0)),
            reported: Some(at(second)),
            ..Transfer::default()
        }
    }

    #[test]
    fn each_byte_counts_once_at_the_time_that_it_moved() {
        let (first, mut second, mut history) =
            (report(10, 1000), report(15, 3000), Throughput::default());
        assert!(second.follow(&first));
        let mut repeated = report(15, 3000);
        assert!(!repeated.follow(&second));
        for copy in [first, second, Transfer { is_part: true, ..first }] {
            history.record(&copy);
        }
        history.project(&repeated, at(20));
        assert_eq!(
            history.rates(at(20))[STEPS - 5..],
            [[0, 0], [100, 0], [100, 0], [400, 0], [400, 0]]
        );
        assert_eq!([at(16), at(26)].map(|now| repeated.bytes_per_second(now)), [400, 0]);
    }
}
