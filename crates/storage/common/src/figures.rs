//! A copy's progress and totals, in the text that clients of the API parse.

use std::time::Duration;

use warren_api::nnf::CommandStatus;
use warren_kit::time;
use warren_mover::Totals;

/// For a copy that is under way.
pub fn progress(status: CommandStatus, totals: &Totals, elapsed: Duration) -> CommandStatus {
    // More may yet be found, and nothing is done until it is synced.
    let percent = u128::from(totals.bytes_copied) * 100 / u128::from(totals.bytes_found.max(1));
    at_percent(status, percent.min(99) as i32, totals, elapsed)
}

/// For a copy that has ended, well or not.
pub fn summary(
    status: CommandStatus,
    totals: &Totals,
    elapsed: Duration,
    is_complete: bool,
) -> CommandStatus {
    let status = match is_complete {
        true => at_percent(status, 100, totals, elapsed),
        false => progress(status, totals, elapsed),
    };
    let (bytes, seconds) = (totals.bytes_copied, elapsed.as_secs_f64());
    let count = |count: u64| i32::try_from(count).unwrap_or(i32::MAX);
    status
        .with_seconds(format!("{seconds:.3}"))
        .with_items(count(totals.directories + totals.files + totals.links))
        .with_directories(count(totals.directories))
        .with_files(count(totals.files))
        .with_links(count(totals.links))
        .with_unchanged(totals.up_to_date)
        .with_data(format!("{} ({bytes} bytes)", size(bytes as f64)))
        .with_rate(format!("{} ({bytes} bytes in {seconds:.3} seconds)", rate(bytes, seconds)))
}

/// Records the latest line about a copy.
pub fn stamp(status: CommandStatus, line: String, elapsed: Duration) -> CommandStatus {
    status
        .with_elapsed_time(time::go_duration(elapsed))
        .with_last_message(line)
        .with_last_message_time(time::now())
}

fn at_percent(
    status: CommandStatus,
    percent: i32,
    totals: &Totals,
    elapsed: Duration,
) -> CommandStatus {
    let (bytes, seconds) = (totals.bytes_copied, elapsed.as_secs_f64());
    let (data, rate) = (size(bytes as f64), rate(bytes, seconds));
    stamp(status, format!("Copied {data} ({percent}%) in {seconds:.3} secs ({rate})"), elapsed)
        .with_progress(percent)
        .with_bytes_copied(bytes)
        .with_bytes_found(totals.bytes_found)
        .with_listing(totals.is_listing)
}

fn rate(bytes: u64, seconds: f64) -> String {
    size(bytes as f64 / seconds.max(0.001)) + "/s"
}

fn size(mut bytes: f64) -> String {
    for unit in ["B", "KiB", "MiB", "GiB", "TiB", "PiB"] {
        if bytes <= 1000.0 {
            return format!("{bytes:.3} {unit}");
        }
        bytes /= 1024.0;
    }
    format!("{bytes:.3} EiB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_come_only_with_the_end_and_in_the_apis_own_format() {
        let totals = Totals {
            up_to_date: 0,
            is_listing: false,
            directories: 1,
            files: 2,
            links: 3,
            bytes_copied: 2_684_354_560,
            bytes_found: 2_684_354_560,
        };
        let (blank, elapsed) = (CommandStatus::default, Duration::from_millis(12_500));
        let running = progress(blank(), &totals, elapsed);
        assert_eq!((running.progress, running.items), (Some(99), None));
        let failed = summary(blank(), &totals, elapsed, false);
        assert_eq!((failed.progress, failed.items), (Some(99), Some(6)));

        let done = summary(blank(), &totals, elapsed, true);
        assert_eq!((done.progress, done.items, done.links), (Some(100), Some(6), Some(3)));
        assert_eq!(done.data, "2.500 GiB (2684354560 bytes)");
        assert_eq!(done.rate, "204.800 MiB/s (2684354560 bytes in 12.500 seconds)");
        assert_eq!(size(1010.0 * 1024.0 * 1024.0), "0.986 GiB");
    }
}
