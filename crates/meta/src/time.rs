//! Times and durations as Kubernetes objects spell them.

use std::time::Duration;

use jiff::{Timestamp, Unit};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};

/// Times the waits of one object.
pub trait Timers {
    /// Whether the wait that is called `name` has gone on for `limit`. It begins when it is first
    /// asked about, and is over once a pass does not ask.
    fn has_lasted(&self, name: &'static str, limit: Duration) -> bool;
}

/// Every wait has gone on for this long.
impl Timers for Duration {
    fn has_lasted(&self, _: &'static str, limit: Duration) -> bool {
        *self >= limit
    }
}

/// The time now, as it will read back from the API server.
pub fn now() -> MicroTime {
    let now = Timestamp::now();
    MicroTime(now.round(Unit::Microsecond).unwrap_or(now))
}

/// Like [`now`], for the fields that hold only seconds.
pub fn whole_seconds_now() -> Time {
    let now = Timestamp::now();
    Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
}

/// The time from `start` to `end`, or zero if the clock was set back.
pub fn between(start: &MicroTime, end: &MicroTime) -> Duration {
    end.0.duration_since(start.0).try_into().unwrap_or_default()
}

/// A duration to the microsecond, in the form that Go programs print and parse.
pub fn go_duration(duration: Duration) -> String {
    let decimal = |micros: u128, digits: usize| {
        let unit = 10u128.pow(digits as u32);
        let text = format!("{}.{:0digits$}", micros / unit, micros % unit);
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    let micros = duration.as_micros();
    let (hours, minutes) = (duration.as_secs() / 3600, duration.as_secs() / 60 % 60);
    let seconds = decimal(micros % 60_000_000, 6);
    match micros {
        0 => "0s".to_owned(),
        1..1_000 => format!("{micros}µs"),
        1_000..1_000_000 => format!("{}ms", decimal(micros, 3)),
        _ if hours > 0 => format!("{hours}h{minutes}m{seconds}s"),
        _ if minutes > 0 => format!("{minutes}m{seconds}s"),
        _ => format!("{seconds}s"),
    }
}

/// Reads a length of time such as `90s`, `1h30m` or `7d`, of up to ten years.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let span = text.parse::<jiff::Span>().ok()?;
    let duration = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
    Duration::try_from(duration).ok().filter(|it| it.as_secs() <= 3650 * 86_400)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        let cases = [
            (0, "0s"),
            (999, "999µs"),
            (10_000, "10ms"),
            (20_050, "20.05ms"),
            (1_503_217, "1.503217s"),
            (10_000_000, "10s"),
            (65_002_000, "1m5.002s"),
            (3_600_000_000, "1h0m0s"),
        ];
        for (micros, expected) in cases {
            assert_eq!(go_duration(Duration::from_micros(micros)), expected);
        }
    }
}
