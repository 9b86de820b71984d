//! How many more nodes may be taken out of use.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use warren_api::nvidia::UpgradePolicy;

use super::{Progress, is_cordoned};
use crate::stack::Fault;
use crate::survey::Site;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Share {
    Count(u32),
    Percent(u32),
}

impl Share {
    pub fn parse(text: &str) -> Option<Self> {
        match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Count),
        }
    }

    fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => (total * percent as usize).div_ceil(100),
        }
    }
}

pub fn most_unavailable(policy: &UpgradePolicy) -> Result<Share, Fault> {
    let text = match &policy.max_unavailable {
        IntOrString::Int(count) => count.to_string(),
        IntOrString::String(text) => text.clone(),
    };
    Share::parse(&text).ok_or(Fault::Share("driver.upgradePolicy.maxUnavailable", text))
}

pub fn free_slots(policy: &UpgradePolicy, sites: &[Site]) -> usize {
    let is_upgrading = |site: &&Site| Progress::on(site.node).state.takes_a_slot();
    let is_out =
        |site: &&Site| is_upgrading(site) || is_cordoned(site.node) || !site.node.is_ready();
    let most = most_unavailable(policy).map_or(0, |share| share.of(sites.len()));
    let free = most.saturating_sub(sites.iter().filter(is_out).count());
    match policy.max_parallel_upgrades as usize {
        0 => free,
        most => free.min(most.saturating_sub(sites.iter().filter(is_upgrading).count())),
    }
}
