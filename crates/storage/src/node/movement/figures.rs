//! A copy's progress and totals, in the text that clients of the API parse.

use std::time::Duration;

use warren_api::nnf::CommandStatus;
use warren_kit::time;

use super::worker::Totals;

pub fn describe(
    status: CommandStatus,
    totals: &Totals,
    elapsed: Duration,
    is_complete: bool,
) -> CommandStatus {
    let (bytes, seconds) = (totals.bytes_copied, elapsed.as_secs_f64());
    let percent = match is_complete {
        true => 100,
        // More may yet be found, and nothing is done until it is synced.
        false => (u128::from(bytes) * 100 / u128::from(totals.bytes_found.max(1))).min(99) as i32,
    };
    let (data, rate) = (size(bytes as f64), size(bytes as f64 / seconds.max(0.001)));
    let status = status
        .with_progress(percent)
        .with_elapsed_time(time::go_duration(elapsed))
        .with_last_message(format!("Copied {data} ({percent}%) in {seconds:.3} secs ({rate}/s)"))
        .with_last_message_time(time::now());
    if !is_complete {
        return status;
    }
    let count = |count: u64| i32::try_from(count).unwrap_or(i32::MAX);
    status
        .with_seconds(format!("{seconds:.3}"))
        .with_items(count(totals.directories + totals.files + totals.links))
        .with_directories(count(totals.directories))
        .with_files(count(totals.files))
        .with_links(count(totals.links))
        .with_data(format!("{data} ({bytes} bytes)"))
        .with_rate(format!("{rate}/s ({bytes} bytes in {seconds:.3} seconds)"))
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
            directories: 1,
            files: 2,
            links: 3,
            bytes_copied: 2_684_354_560,
            bytes_found: 2_684_354_560,
        };
        let after = |is_complete| {
            describe(CommandStatus::default(), &totals, Duration::from_millis(12_500), is_complete)
        };
        assert_eq!((after(false).progress, after(false).items), (Some(99), None));

        let done = after(true);
        assert_eq!((done.progress, done.items, done.links), (Some(100), Some(6), Some(3)));
        assert_eq!(done.data, "2.500 GiB (2684354560 bytes)");
        assert_eq!(done.rate, "204.800 MiB/s (2684354560 bytes in 12.500 seconds)");
        assert_eq!(size(1010.0 * 1024.0 * 1024.0), "0.986 GiB");
    }
}
