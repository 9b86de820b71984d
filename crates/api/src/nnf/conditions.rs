//! The fixed list of conditions that describes a node's storage.

use std::fmt::Display;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::macros::words;

words! {
    /// The conditions, in the order in which a list holds them.
    pub enum ConditionType {
        /// Space is being reserved.
        CreateStoragePool = "CreateStoragePool",
        /// Space is being released.
        DeleteStoragePool = "DeleteStoragePool",
        /// Space is being attached to a host.
        CreateStorageGroup = "CreateStorageGroup",
        /// A file system is being made.
        CreateFileSystem = "CreateFileSystem",
        /// A file system is being shared.
        CreateFileShare = "CreateFileShare",
        /// Something could not be read.
        GetResource = "GetResource",
        /// The request makes no sense.
        InvalidResource = "InvalidResource",
    }

    /// The reasons that these conditions give.
    pub enum ConditionReason {
        /// There is no result yet.
        Unknown = "Unknown",
        /// The step went wrong.
        Failed = "Failed",
        /// The step was refused.
        Invalid = "Invalid",
        /// The step went well.
        Success = "Success",
    }
}

/// One condition of each type. The first is `True`, as work starts there; the rest are `Unknown`.
pub fn new_conditions(now: &Time) -> Vec<Condition> {
    let condition = |&kind: &ConditionType| Condition {
        type_: kind.to_string(),
        status: if kind == ConditionType::CreateStoragePool { "True" } else { "Unknown" }.into(),
        reason: ConditionReason::Unknown.to_string(),
        message: String::new(),
        last_transition_time: now.clone(),
        observed_generation: None,
    };
    ConditionType::ALL.iter().map(condition).collect()
}

/// Raises the `GetResource` condition, with `error` as its message.
pub fn set_get_resource_failure(conditions: &mut [Condition], error: &dyn Display, now: &Time) {
    raise(conditions, ConditionType::GetResource, ConditionReason::Failed, error, now);
}

/// Raises the `InvalidResource` condition, with `error` as its message.
pub fn set_resource_invalid(conditions: &mut [Condition], error: &dyn Display, now: &Time) {
    raise(conditions, ConditionType::InvalidResource, ConditionReason::Invalid, error, now);
}

fn raise(
    conditions: &mut [Condition],
    kind: ConditionType,
    reason: ConditionReason,
    error: &dyn Display,
    now: &Time,
) {
    for condition in conditions.iter_mut().filter(|condition| condition.type_ == kind.as_str()) {
        if condition.status != "True" {
            condition.status = "True".into();
            condition.last_transition_time = now.clone();
        }
        condition.reason = reason.to_string();
        condition.message = error.to_string();
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    #[test]
    fn raising_changes_one_condition_and_stamps_only_the_flip() {
        let at = |second| Time(Timestamp::from_second(second).unwrap());
        let mut conditions = new_conditions(&at(1));
        set_get_resource_failure(&mut conditions, &"gone", &at(2));
        set_get_resource_failure(&mut conditions, &"still gone", &at(3));
        set_resource_invalid(&mut conditions, &"nonsense", &at(4));

        let line = |c: &Condition| {
            let second = c.last_transition_time.0.as_second();
            format!("{} {} {} {second} {}", c.type_, c.status, c.reason, c.message)
        };
        let expected = [
            "CreateStoragePool True Unknown 1 ",
            "DeleteStoragePool Unknown Unknown 1 ",
            "CreateStorageGroup Unknown Unknown 1 ",
            "CreateFileSystem Unknown Unknown 1 ",
            "CreateFileShare Unknown Unknown 1 ",
            "GetResource True Failed 2 still gone",
            "InvalidResource True Invalid 4 nonsense",
        ];
        assert_eq!(conditions.iter().map(line).collect::<Vec<_>>(), expected);
    }
}
