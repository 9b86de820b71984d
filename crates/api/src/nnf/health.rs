//! Health and status words. The schemas allow any text here, so these are not enums.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::dws;

/// How healthy a node or drive is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Health(Cow<'static, str>);

impl Health {
    /// All is well.
    pub const OK: Self = Self(Cow::Borrowed("OK"));
    /// It needs attention.
    pub const WARNING: Self = Self(Cow::Borrowed("Warning"));
    /// It needs attention now.
    pub const CRITICAL: Self = Self(Cow::Borrowed("Critical"));

    /// Reads a Swordfish health, which uses the same words. Any other word is critical.
    pub fn from_swordfish(health: &str) -> Self {
        let known = [Self::OK, Self::WARNING].into_iter().find(|known| known.0 == health);
        known.unwrap_or(Self::CRITICAL)
    }

    /// Takes on `other` if that is worse: `OK` gives way to `Warning`, and all to `Critical`.
    pub fn update_if_worse(&mut self, other: &Self) {
        if *other == Self::CRITICAL || (*self == Self::OK && *other == Self::WARNING) {
            self.clone_from(other);
        }
    }

    /// The word itself.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Where a node or drive is in its life.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ResourceStatus(Cow<'static, str>);

impl ResourceStatus {
    /// Fixed hardware that is switched on.
    pub const ENABLED: Self = Self(Cow::Borrowed("Enabled"));
    /// Switched off on purpose.
    pub const DISABLED: Self = Self(Cow::Borrowed("Disabled"));
    /// Not there.
    pub const NOT_PRESENT: Self = Self(Cow::Borrowed("NotPresent"));
    /// Known, but not answering.
    pub const OFFLINE: Self = Self(Cow::Borrowed("Offline"));
    /// Coming up.
    pub const STARTING: Self = Self(Cow::Borrowed("Starting"));
    /// Being released.
    pub const DELETING: Self = Self(Cow::Borrowed("Deleting"));
    /// Released.
    pub const DELETED: Self = Self(Cow::Borrowed("Deleted"));
    /// Usable.
    pub const READY: Self = Self(Cow::Borrowed("Ready"));
    /// Broken.
    pub const FAILED: Self = Self(Cow::Borrowed("Failed"));
    /// Wrongly described.
    pub const INVALID: Self = Self(Cow::Borrowed("Invalid"));

    /// Reads a Swordfish state. One with no counterpart is a failure.
    pub fn from_swordfish(state: &str) -> Self {
        match state {
            "Starting" => Self::STARTING,
            "Enabled" => Self::READY,
            "Disabled" => Self::DISABLED,
            "Absent" => Self::NOT_PRESENT,
            "UnavailableOffline" => Self::OFFLINE,
            _ => Self::FAILED,
        }
    }

    /// Takes on `other` if that is worse: `Ready` gives way to `Starting`, and all to `Failed`.
    pub fn update_if_worse(&mut self, other: &Self) {
        if *other == Self::FAILED || (*self == Self::READY && *other == Self::STARTING) {
            self.clone_from(other);
        }
    }

    /// The status to show a scheduler.
    pub fn to_dws(&self) -> dws::ResourceStatus {
        use dws::ResourceStatus::{
            Disabled, Failed, NotPresent, Offline, Ready, Starting, Unknown,
        };
        let shared = [Starting, Ready, Disabled, NotPresent, Offline, Failed];
        shared.into_iter().find(|status| status.as_str() == self.0).unwrap_or(Unknown)
    }

    /// The word itself.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn health_only_gets_worse() {
        let ranked = [Health::OK, Health::WARNING, Health::CRITICAL];
        for (i, stored) in ranked.iter().enumerate() {
            for (j, other) in ranked.iter().enumerate() {
                let mut health = stored.clone();
                health.update_if_worse(other);
                assert_eq!(health, ranked[i.max(j)]);
            }
        }
    }

    #[test]
    fn status_gives_way_only_to_starting_and_failed() {
        type S = ResourceStatus;
        let cases = [
            (S::READY, S::STARTING, S::STARTING),
            (S::OFFLINE, S::STARTING, S::OFFLINE),
            (S::OFFLINE, S::FAILED, S::FAILED),
            (S::READY, S::OFFLINE, S::READY),
            (S::FAILED, S::READY, S::FAILED),
        ];
        for (mut stored, other, expected) in cases {
            stored.update_if_worse(&other);
            assert_eq!(stored, expected);
        }
    }

    #[test]
    fn swordfish_states_reach_the_scheduler_in_its_own_words() {
        let cases = [
            ("Starting", "Starting"),
            ("Enabled", "Ready"),
            ("Disabled", "Disabled"),
            ("Absent", "NotPresent"),
            ("UnavailableOffline", "Offline"),
            ("Quiesced", "Failed"),
        ];
        for (state, expected) in cases {
            assert_eq!(ResourceStatus::from_swordfish(state).to_dws().as_str(), expected);
        }
        assert_eq!(ResourceStatus::DELETING.to_dws(), dws::ResourceStatus::Unknown);
        assert_eq!(Health::from_swordfish("Warning"), Health::WARNING);
    }
}
