//! The list of authorities that the API server trusts for the webhook, to which each replica adds
//! its own. A line before each certificate, which PEM readers skip, says until when it is needed.

use std::time::{SystemTime, UNIX_EPOCH};

const MARK: &str = "# until ";
/// Replicas that keep restarting must not grow the object without bound. One that is still
/// running puts its entry back.
const MOST_ENTRIES: usize = 32;

pub fn entry(certificate: &str, until: SystemTime) -> String {
    format!("{MARK}{}\n{certificate}", seconds(until))
}

/// `bundle` with `own` in it. What has expired is dropped only along with an addition, so
/// replicas whose clocks disagree do not undo each other's writes.
pub fn with(bundle: &str, own: &[&str], now: SystemTime) -> String {
    if own.iter().all(|entry| bundle.contains(entry)) {
        return bundle.into();
    }
    let is_needed =
        |rest: &&str| rest.lines().next().and_then(|until| until.parse().ok()) > Some(seconds(now));
    let others = bundle.split(MARK).skip(1).filter(is_needed).map(|rest| format!("{MARK}{rest}"));
    let mut entries: Vec<_> = others.filter(|entry| !own.contains(&entry.as_str())).collect();
    entries.extend(own.iter().map(|&entry| entry.to_owned()));
    entries[entries.len().saturating_sub(MOST_ENTRIES)..].concat()
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(seconds: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(seconds)
    }

    #[test]
    fn an_addition_keeps_the_other_replicas_and_drops_what_has_expired() {
        let [old, other, own] =
            [("a\n", 5), ("b\n", 20), ("c\n", 30)].map(|(text, until)| entry(text, at(until)));
        let bundle = format!("unmarked\n{old}{other}");
        assert_eq!(with(&bundle, &[&own], at(10)), format!("{other}{own}"));
        assert_eq!(with(&bundle, &[&other], at(10)), bundle);
    }

    #[test]
    fn restarts_do_not_grow_it_without_bound() {
        let (mut bundle, steady) = (String::new(), entry("steady\n", at(99)));
        for restart in 0..3 * MOST_ENTRIES {
            let fresh = entry(&format!("{restart}\n"), at(99));
            bundle = with(&with(&bundle, &[&fresh], at(0)), &[&steady], at(0));
            assert!(bundle.contains(&fresh) && bundle.contains(&steady));
        }
        assert_eq!(bundle.matches(MARK).count(), MOST_ENTRIES);
    }
}
