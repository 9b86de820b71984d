//! Comparing the times on files with this machine's clock.
//!
//! A file's time is early by up to the unit that its file system keeps, and by the lag of the clock
//! that the kernel stamps files with. On a file server it comes from another clock altogether.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, Dev, OFlags, Timespec, unlinkat};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_getres, clock_gettime};

use crate::file_system::FileSystem;
use crate::inode::{PathAt, Status};

pub type Nanoseconds = i128;

const SECOND: Nanoseconds = 1_000_000_000;
/// What coarser file systems keep of a time: Lustre only seconds.
const UNITS: [Nanoseconds; 4] = [SECOND, 1_000_000, 1000, 100];
/// The skew to assume of a server that cannot be asked. Kerberos allows the same.
const UNKNOWN_SKEW: Skew = Skew { least: -300 * SECOND, most: 300 * SECOND };

/// How far a file system's clock is ahead of this machine's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Skew {
    least: Nanoseconds,
    most: Nanoseconds,
}

/// Asks each file server for its time once, and only if a file there has to be dated.
#[derive(Default)]
pub struct Clocks(Mutex<HashMap<Dev, Skew>>);

/// When a file last changed, as far as that can be known.
#[derive(Clone, Copy)]
pub struct Change {
    stamp: Nanoseconds,
    skew: Skew,
}

impl Clocks {
    /// When `file`, which lies in `folder`, last changed.
    pub fn last_change(&self, folder: BorrowedFd<'_>, file: &Status) -> Change {
        let mut known = self.0.lock();
        let skew = match known.get(&file.identity.device) {
            Some(&skew) => Ok(skew),
            None => measure(folder).inspect(|&skew| _ = known.insert(file.identity.device, skew)),
        };
        Change { stamp: of_file(file.changed), skew: skew.unwrap_or(UNKNOWN_SKEW) }
    }
}

impl Skew {
    /// That of a server which has just said that it is the whole second `time`, and was `asked` then.
    pub fn of_reading(time: SystemTime, asked: Nanoseconds) -> Self {
        Self { least: of_machine(time) - now(), most: of_machine(time) + SECOND - asked }
    }

    /// What both readings allow. If they disagree, as several servers may, it is what either does.
    pub fn narrowed_by(self, other: Self) -> Self {
        let (least, most) = (self.least.max(other.least), self.most.min(other.most));
        match least <= most {
            true => Self { least, most },
            false => Self { least: self.least.min(other.least), most: self.most.max(other.most) },
        }
    }
}

impl Change {
    /// A change that a server has dated by its own clock.
    pub fn on_server(stamp: SystemTime, skew: Option<Skew>) -> Self {
        Self { stamp: of_machine(stamp), skew: skew.unwrap_or(UNKNOWN_SKEW) }
    }

    /// Whether the change was certainly before `time`.
    pub fn is_before(self, time: SystemTime) -> bool {
        self.stamp + unit(&[self.stamp]) + lag() - self.skew.least <= of_machine(time)
    }

    /// Whether the change lies between a copy's own start and end. Its files lie at the very edges,
    /// and nobody else's can, so only a coarse unit counts as doubt.
    pub fn is_between(self, from: SystemTime, until: Option<SystemTime>) -> bool {
        let time = self.stamp - 0.clamp(self.skew.least, self.skew.most);
        let last = time + unit(&[self.stamp]) - 1;
        time + lag() >= of_machine(from) && until.is_none_or(|until| last <= of_machine(until))
    }
}

/// Measures the skew by making a file, reading its time and removing it.
fn measure(folder: BorrowedFd<'_>) -> Result<Skew, Errno> {
    if FileSystem::of(folder).is_local() {
        return Ok(Skew::default());
    }
    let (name, before) = (format!(".warren-clock-{:016x}", fastrand::u64(..)), now());
    let probe = PathAt::new(&folder, &name).open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
    let (after, status) = (now(), Status::of(probe));
    unlinkat(folder, &name, AtFlags::empty())?;
    let stamp = of_file(status?.changed);
    let least = stamp - after;
    Ok(Skew { least, most: least.max(stamp + unit(&[stamp]) + lag() - before) })
}

/// The coarsest unit that all of `stamps` could have been cut to.
pub fn unit(stamps: &[Nanoseconds]) -> Nanoseconds {
    UNITS.into_iter().find(|unit| stamps.iter().all(|stamp| stamp % unit == 0)).unwrap_or(1)
}

/// How far a file's time can be behind. The clock that stamps files moves only by whole ticks.
pub fn lag() -> Nanoseconds {
    static TICK: LazyLock<Timespec> = LazyLock::new(|| clock_getres(ClockId::RealtimeCoarse));
    2 * of_file(*TICK)
}

/// Waits until a further change to a file that has just `changed` would give it another time.
pub fn wait_past(changed: Timespec) {
    let stamp = of_file(changed);
    let (age, blind_for) = (now() - stamp, unit(&[stamp]) + lag());
    if (0..blind_for).contains(&age) {
        std::thread::sleep(Duration::from_nanos((blind_for - age) as u64));
    }
}

/// When this machine last started.
pub fn booted() -> Nanoseconds {
    now() - of_file(clock_gettime(ClockId::Boottime))
}

pub fn now() -> Nanoseconds {
    of_machine(SystemTime::now())
}

pub fn of_file(time: Timespec) -> Nanoseconds {
    Nanoseconds::from(time.tv_sec) * SECOND + Nanoseconds::from(time.tv_nsec)
}

pub fn of_machine(time: SystemTime) -> Nanoseconds {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos().cast_signed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubt_about_a_clock_never_makes_a_file_older() {
        let at = |milliseconds| UNIX_EPOCH + Duration::from_millis(milliseconds);
        // In milliseconds: the stamp, and the server's skew. Then whether that is before 100.5 s,
        // and between 100.2 s and 100.5 s.
        let cases = [
            ("a moment before", 100_450, (0, 0), true, true),
            ("within a tick", 100_499, (0, 0), false, true),
            ("after", 100_501, (0, 0), false, false),
            ("in whole seconds", 100_000, (0, 0), false, false),
            ("the second before", 99_000, (0, 0), true, false),
            ("after, on a slow server", 40_600, (-60_001, -60_000), false, false),
            ("before, on a fast server", 160_400, (60_000, 60_001), true, true),
            ("on a server that was slow to answer", 100_400, (-200, 200), false, true),
        ];
        for (name, stamp, (least, most), is_before, is_between) in cases {
            let [stamp, least, most] = [stamp, least, most].map(|time| time * 1_000_000);
            let change = Change { stamp, skew: Skew { least, most } };
            assert_eq!(change.is_before(at(100_500)), is_before, "{name}");
            assert_eq!(change.is_between(at(100_200), Some(at(100_500))), is_between, "{name}");
        }
    }
}
