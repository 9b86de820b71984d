//! Reading a SystemConfiguration's `ports`.

use std::ops::RangeInclusive;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use warren_api::dws::{Cause, ErrorType, Reason, Severity};
use warren_plan::outcome::Fault;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the entry {0:?} in spec.ports is not used: it {advice}", advice = PortList::ADVICE)]
pub struct Malformed(String);

impl Fault for Malformed {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::User, Severity::Major)
    }

    fn reason(&self) -> Reason {
        Cause::InvalidSpec.into()
    }
}

#[derive(Default)]
pub struct PortList {
    ranges: Vec<RangeInclusive<u16>>,
    /// The first entry that had to be passed over.
    pub malformed: Option<Malformed>,
}

impl PortList {
    pub const ADVICE: &str = "must be a port from 1 to 65535, or START-END with START below END";

    pub fn read(entries: &[IntOrString]) -> Self {
        let mut list = Self::default();
        for entry in entries {
            let text = warren_kit::text::spelled(entry);
            match range(&text) {
                Some(range) => list.ranges.push(range),
                None => drop(list.malformed.get_or_insert(Malformed(text))),
            }
        }
        list
    }

    /// In the order listed. Where entries overlap, a port comes more than once.
    pub fn ports(&self) -> impl Iterator<Item = u16> {
        self.ranges.iter().cloned().flatten()
    }

    pub fn contains(&self, port: &u16) -> bool {
        self.ranges.iter().any(|range| range.contains(port))
    }
}

fn range(text: &str) -> Option<RangeInclusive<u16>> {
    let port = |text: &str| {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_digit());
        text.parse().ok().filter(|port| is_plain && *port > 0)
    };
    match text.split_once('-') {
        None => port(text).map(|port| port..=port),
        Some((start, end)) => Some(port(start)?..=port(end)?).filter(|r| r.start() < r.end()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use warren_api::dws::SystemConfigurationSpec;

    use super::*;

    #[test]
    fn a_malformed_entry_is_named_and_the_others_are_used() {
        let texts = ["", "http", "5-5", "6-5", "0-5", "1-65536", "+5", " 5", "1-2-3", "5-", "-5"];
        let numbers = [0, -1, 65_536, 1i64 << 40];
        for bad in texts.map(|text| json!(text)).into_iter().chain(numbers.map(|n| json!(n))) {
            let spec = json!({ "ports": ["65534-65535", bad, 1, "80"] });
            let list = PortList::read(&from_value::<SystemConfigurationSpec>(spec).unwrap().ports);
            assert_eq!(list.ports().collect::<Vec<_>>(), [65_534, 65_535, 1, 80], "{bad}");
            assert_eq!(list.malformed, Some(Malformed(bad.to_string().replace('"', ""))));
        }
    }
}
