//! The standard conditions of a status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};

use crate::{text, time};

/// The API server refuses a longer message.
const LONGEST_MESSAGE: usize = 32_768;
/// How many items [`listed`] shows.
pub const MOST_IN_A_MESSAGE: usize = 10;

/// Why an object's conditions are as they are.
pub struct Cause<'a> {
    pub reason: &'a str,
    pub message: &'a str,
    pub generation: Option<i64>,
}

/// As much of another program's condition as tells whether it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BriefCondition {
    r#type: String,
    status: String,
}

pub fn holds(conditions: &[BriefCondition], kind: &str) -> bool {
    conditions.iter().any(|it| it.r#type == kind && it.status == "True")
}

/// One condition for each type in `states`. Its time moves only if its status does.
pub fn settle(earlier: &[Condition], states: &[(&str, bool)], cause: &Cause) -> Vec<Condition> {
    let now = &time::whole_seconds_now();
    let condition = |&(kind, holds): &(&str, bool)| {
        let status = if holds { "True" } else { "False" };
        let same = earlier.iter().find(|it| it.type_ == kind && it.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: cause.reason.into(),
            message: text::head(cause.message, LONGEST_MESSAGE).into(),
            observed_generation: cause.generation,
            last_transition_time: same.map_or(now, |same| &same.last_transition_time).clone(),
        }
    };
    states.iter().map(condition).collect()
}

/// The first few of `items`, as one message.
pub fn listed(items: impl IntoIterator<Item = String>) -> String {
    let mut items = items.into_iter();
    let shown = Vec::from_iter(items.by_ref().take(MOST_IN_A_MESSAGE)).join("; ");
    if items.next().is_some() { shown + "; and more" } else { shown }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn only_a_change_of_status_is_a_transition() {
        let long_ago = Time(jiff::Timestamp::UNIX_EPOCH);
        let cause = |reason| Cause { reason, message: "", generation: Some(1) };
        let mut first = settle(&[], &[("A", true), ("B", true)], &cause("One"));
        first.iter_mut().for_each(|it| it.last_transition_time = long_ago.clone());
        let second = settle(&first, &[("A", true), ("B", false)], &cause("Two"));
        let seen = second.iter().map(|it| (&*it.reason, it.last_transition_time == long_ago));
        assert_eq!(Vec::from_iter(seen), [("Two", true), ("Two", false)]);
    }
}
