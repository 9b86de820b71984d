//! What a StorageQuota allows one user or group, in bytes.

use std::fmt;

use warren_api::site::{Limit, Limits, StorageQuotaSpec};
use warren_directive::capacity;

/// A user or a group, by its ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Account {
    User(u32),
    Group(u32),
}

impl Account {
    /// Its own limits, and those of everyone where it has none.
    pub fn limits(self, quota: &StorageQuotaSpec) -> Limits {
        let (usual, own) = match self {
            Self::User(id) => (&quota.each_user, quota.users.get(&id.to_string())),
            Self::Group(id) => (&quota.each_group, quota.groups.get(&id.to_string())),
        };
        let (usual, own) = (usual.clone(), own.cloned().unwrap_or_default());
        Limits::default()
            .with_job(own.job.or(usual.job))
            .with_total(own.total.or(usual.total))
            .with_lasting(own.lasting.or(usual.lasting))
            .with_lasting_per_node(own.lasting_per_node.or(usual.lasting_per_node))
    }
}

impl fmt::Display for Account {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(id) => write!(formatter, "user {id}"),
            Self::Group(id) => write!(formatter, "group {id}"),
        }
    }
}

/// The bytes that `limit` allows, if it limits anything. A share is of `whole`, and cannot be told
/// while that is 0.
pub fn bytes(limit: &Option<Limit>, whole: u64) -> Option<u64> {
    let Limit(text) = limit.as_ref()?;
    let Some(percent) = text.strip_suffix('%') else {
        return match capacity::parse_typed(text) {
            Err(capacity::Error::Zero(_)) => Some(0),
            parsed => parsed.ok(),
        };
    };
    let millionths = (percent.parse::<f64>().ok()? * 10_000.0).round() as u128;
    u64::try_from(u128::from(whole) * millionths / 1_000_000).ok().filter(|_| whole > 0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_limit_is_a_size_or_a_share() {
        let cases = [
            ("2KiB", Some(2048)),
            ("2K", Some(2048)),
            ("1.5KB", Some(1500)),
            ("0GiB", Some(0)),
            ("0%", Some(0)),
            ("12.5%", Some(125)),
            ("100%", Some(1000)),
            ("999999999PiB", None),
            ("unlimited", None),
        ];
        for (text, expected) in cases {
            assert_eq!(bytes(&Some(Limit(text.into())), 1000), expected, "{text}");
        }
        assert_eq!(bytes(&Some(Limit("50%".into())), 0), None);
    }

    #[test]
    fn an_exception_replaces_only_the_limits_that_it_sets() {
        let quota = json!({
            "eachUser": { "job": "1KB", "total": "2KB" },
            "users": { "7": { "total": "unlimited", "lasting": "3KB" } },
        });
        let quota = serde_json::from_value(quota).unwrap();
        let of = |account: Account| {
            let Limits { job, total, lasting, .. } = account.limits(&quota);
            [job, total, lasting].map(|limit| bytes(&limit, 0))
        };
        assert_eq!(of(Account::User(7)), [Some(1000), None, Some(3000)]);
        assert_eq!(of(Account::User(8)), [Some(1000), Some(2000), None]);
        assert_eq!(of(Account::Group(7)), [None; 3]);
    }
}
