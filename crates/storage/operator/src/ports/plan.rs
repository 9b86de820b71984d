//! Who gets which ports. All of it is pure.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use warren_api::dws::SystemConfigurationSpec;
use warren_api::nnf::PortGrantState::{
    Cooldown, InUse, InsufficientResources, InvalidConfiguration,
};
use warren_api::nnf::{NnfPortManagerStatus, PortGrant, PortManagerState, PortRequest};

use super::PortList;

pub struct Plan {
    /// The answers in the order of the requests, and then the ports that are resting.
    pub status: NnfPortManagerStatus,
    /// How long until the next cooldown ends.
    pub next_expiry: Option<Duration>,
}

pub fn plan(
    system: Option<&SystemConfigurationSpec>,
    requests: &[PortRequest],
    earlier: &[PortGrant],
    now: Timestamp,
) -> Plan {
    let unconfigured = SystemConfigurationSpec::default();
    let spec = system.unwrap_or(&unconfigured);
    let (list, cooldown) = (PortList::read(&spec.ports), spec.ports_cooldown_in_seconds);
    let is_asking = |grant: &PortGrant| requests.iter().any(|r| is_for(grant, &r.requester));

    // Refusals are not carried over: one that is still wanted is decided afresh.
    let (mut held, mut resting) = (Vec::new(), Vec::new());
    for grant in earlier {
        match grant.status {
            InUse if is_asking(grant) => held.push(grant),
            InUse | Cooldown => resting.push(put_to_rest(grant, now)),
            _ => {}
        }
    }
    resting.retain(|grant| rest_left(grant, cooldown, now).is_some());
    let reserved = held.iter().copied().chain(&resting);
    let mut taken: HashSet<_> = reserved.flat_map(|grant| grant.ports.clone()).collect();
    let mut free: Vec<_> = list.ports().filter(|port| taken.insert(*port)).collect();

    let is_configured = system.is_some() && list.malformed.is_none();
    let mut answers = Vec::new();
    for PortRequest { requester, count, .. } in requests {
        if answers.iter().any(|answer| is_for(answer, requester)) {
            continue;
        }
        let kept = held.iter().find(|grant| is_for(grant, requester)).map(|g| g.ports.clone());
        let ports = kept
            .or_else(|| take_back(&mut resting, requester, *count, &list))
            .or_else(|| (*count <= free.len()).then(|| free.drain(..*count).collect()));
        let answer = PortGrant::default().with_requester(requester.clone());
        answers.push(match ports {
            Some(ports) => answer.with_status(InUse).with_ports(ports),
            None if is_configured => answer.with_status(InsufficientResources),
            None => answer.with_status(InvalidConfiguration),
        });
    }

    let next_expiry = resting.iter().filter_map(|grant| rest_left(grant, cooldown, now)).min();
    answers.extend(resting);
    let state =
        system.map_or(PortManagerState::SystemConfigurationNotFound, |_| PortManagerState::Ready);
    let status = NnfPortManagerStatus::default().with_status(state).with_allocations(answers);
    Plan { status, next_expiry }
}

fn is_for(grant: &PortGrant, requester: &ObjectReference) -> bool {
    grant.requester.as_ref() == Some(requester)
}

/// A time in the future means that the clock was set back, and would prolong the rest.
fn put_to_rest(grant: &PortGrant, now: Timestamp) -> PortGrant {
    let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
    let since = grant.time_unallocated.clone().filter(|at| grant.status == Cooldown && *at <= now);
    grant.clone().with_status(Cooldown).with_time_unallocated(since.unwrap_or(now))
}

/// The stamp is rounded down to a second, so one more makes sure of the whole cooldown.
fn rest_left(grant: &PortGrant, cooldown: u32, now: Timestamp) -> Option<Duration> {
    let rested = now.duration_since(grant.time_unallocated.as_ref()?.0).unsigned_abs();
    let left = Duration::from_secs(u64::from(cooldown) + 1).saturating_sub(rested);
    (cooldown > 0 && !left.is_zero()).then_some(left)
}

/// A requester that returns during its cooldown gets the same ports, if they still suit. If not
/// they rest on under no name, so that a requester never has two entries.
fn take_back(
    resting: &mut Vec<PortGrant>,
    requester: &ObjectReference,
    count: usize,
    list: &PortList,
) -> Option<Vec<u16>> {
    let at = resting.iter().position(|grant| is_for(grant, requester))?;
    let ports = &resting[at].ports;
    if ports.len() == count && ports.iter().all(|port| list.contains(port)) {
        return Some(resting.remove(at).ports);
    }
    resting[at].requester = None;
    None
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn system(ports: Value, cooldown: u32) -> SystemConfigurationSpec {
        from_value(json!({ "ports": ports, "portsCooldownInSeconds": cooldown })).unwrap()
    }

    fn name(grant: &PortGrant) -> &str {
        grant.requester.as_ref().and_then(|r| r.name.as_deref()).unwrap_or("nobody")
    }

    #[derive(Default)]
    struct Manager {
        grants: Vec<PortGrant>,
        next_expiry: Option<Duration>,
    }

    impl Manager {
        fn at(
            &mut self,
            millisecond: i64,
            system: Option<&SystemConfigurationSpec>,
            requests: &[(&str, usize)],
        ) -> String {
            let request = |(name, count): &(&str, usize)| {
                from_value(json!({ "requester": { "name": name }, "count": count })).unwrap()
            };
            let requests: Vec<_> = requests.iter().map(request).collect();
            let now = Timestamp::from_millisecond(millisecond).unwrap();
            let first = plan(system, &requests, &self.grants, now);
            let again = plan(system, &requests, &first.status.allocations, now);
            assert_eq!(first.status, again.status, "planning again changes nothing");
            (self.grants, self.next_expiry) = (first.status.allocations, first.next_expiry);
            let line = |g: &PortGrant| format!("{} {} {:?}", name(g), g.status, g.ports);
            self.grants.iter().map(line).collect::<Vec<_>>().join("; ")
        }
    }

    #[test]
    fn requests_are_served_in_order_and_whole_or_not_at_all() {
        let system = system(json!([9, "1-3", 2]), 60);
        let requests = [("a", 2), ("b", 3), ("a", 1), ("c", 2), ("d", usize::MAX)];
        assert_eq!(
            Manager::default().at(0, Some(&system), &requests),
            "a InUse [9, 1]; b InsufficientResources []; c InUse [2, 3]; d InsufficientResources []"
        );
    }

    #[test]
    fn a_cooldown_ends_by_the_clock_and_the_waiting_request_is_served() {
        let (mut manager, system) = (Manager::default(), system(json!([7]), 60));
        manager.at(0, Some(&system), &[("a", 1), ("withdrawn", 1), ("b", 1)]);
        let waiting = "b InsufficientResources []; a Cooldown [7]";
        assert_eq!(manager.at(1_500, Some(&system), &[("b", 1)]), waiting);
        assert_eq!(manager.next_expiry, Some(Duration::from_millis(60_500)));
        assert_eq!(manager.at(61_999, Some(&system), &[("b", 1)]), waiting);
        assert_eq!(manager.at(62_000, Some(&system), &[("b", 1)]), "b InUse [7]");
        assert_eq!(manager.next_expiry, None);
    }

    #[test]
    fn a_requester_that_returns_starts_afresh() {
        let (mut manager, system) = (Manager::default(), system(json!(["1-3"]), 60));
        let mut at = |second: i64, requests| manager.at(second * 1000, Some(&system), requests);
        at(0, &[("a", 1)]);
        at(1, &[]);
        assert_eq!(at(50, &[("a", 1)]), "a InUse [1]");
        assert_eq!(at(100, &[]), "a Cooldown [1]");
        assert_eq!(at(150, &[("a", 2)]), "a InUse [2, 3]; nobody Cooldown [1]");
        assert_eq!(at(161, &[("a", 2)]), "a InUse [2, 3]");
    }

    #[test]
    fn a_missing_or_malformed_list_takes_no_port_away() {
        let (mut manager, flawed) = (Manager::default(), system(json!(["9-8", 7]), 0));
        let (requests, expected) = ([("a", 1), ("b", 1)], "a InUse [7]; b InvalidConfiguration []");
        assert_eq!(manager.at(0, Some(&flawed), &requests), expected);
        assert_eq!(manager.at(0, None, &requests), expected);
        assert_eq!(manager.at(0, Some(&flawed), &requests[1..]), "b InUse [7]");
    }

    proptest! {
        #[test]
        fn a_port_has_one_holder_rests_between_holders_and_is_never_lost(
            cooldown in 0..4u32,
            steps in vec((0..2500i64, vec((prop::sample::select(vec!["a", "b", "c", "d"]), 0..4usize), 0..5)), 1..25),
        ) {
            let (mut manager, system) = (Manager::default(), system(json!(["1-4", "3-6"]), cooldown));
            let (mut now, mut holders) = (0, HashMap::<u16, String>::new());
            let mut released = HashMap::<u16, (String, i64)>::new();
            for (pause, requests) in steps {
                now += pause;
                manager.at(now, Some(&system), &requests);
                let asks = |who: &str| requests.iter().find(|(name, _)| *name == who);
                let before = std::mem::take(&mut holders);
                let gone = before.iter().filter(|(_, who)| asks(who).is_none());
                released.extend(gone.map(|(port, who)| (*port, (who.clone(), now))));

                let listed: Vec<_> = manager.grants.iter().flat_map(|g| &g.ports).collect();
                prop_assert_eq!(listed.iter().collect::<HashSet<_>>().len(), listed.len());
                for grant in manager.grants.iter().filter(|grant| grant.status != Cooldown) {
                    let (who, count) = *asks(name(grant)).unwrap();
                    prop_assert!(grant.status == InUse || count > 6 - listed.len());
                    for port in &grant.ports {
                        if let Some((last, since)) = released.remove(port) {
                            prop_assert!(last == who || now - since >= i64::from(cooldown) * 1000);
                        }
                        holders.insert(*port, who.into());
                    }
                }
                for (port, who) in before.iter().filter(|(_, who)| asks(who).is_some()) {
                    prop_assert_eq!(holders.get(port), Some(who));
                }
                for (who, _) in &requests {
                    prop_assert_eq!(manager.grants.iter().filter(|g| name(g) == *who).count(), 1);
                }
            }
            manager.at(now, Some(&system), &[]);
            prop_assert_eq!(manager.at(now + 4000, Some(&system), &[]), "");
        }
    }
}
