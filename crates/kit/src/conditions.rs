//! The standard conditions of a status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// The API server refuses a longer message.
const LONGEST_MESSAGE: usize = 32_768;
const MOST_IN_A_MESSAGE: usize = 10;

/// Why an object's conditions are as they are.
pub struct Cause<'a> {
    pub reason: &'a str,
    pub message: &'a str,
    pub generation: Option<i64>,
}

/// One condition for each type in `states`. Its time moves only if its status does.
pub fn settle(
    earlier: &[Condition],
    states: &[(&str, bool)],
    cause: &Cause,
    now: &Time,
) -> Vec<Condition> {
    let condition = |&(kind, holds): &(&str, bool)| {
        let status = if holds { "True" } else { "False" };
        let same = earlier.iter().find(|it| it.type_ == kind && it.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: cause.reason.into(),
            message: cause.message[..cause.message.floor_char_boundary(LONGEST_MESSAGE)].into(),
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
    use super::*;

    #[test]
    fn only_a_change_of_status_is_a_transition() {
        let at = |second| Time(jiff::Timestamp::from_second(second).unwrap());
        let cause = |reason| Cause { reason, message: "", generation: Some(1) };
        let first = settle(&[], &[("A", true), ("B", true)], &cause("One"), &at(1));
        let second = settle(&first, &[("A", true), ("B", false)], &cause("Two"), &at(2));
        let seen: Vec<_> = second.into_iter().map(|c| (c.reason, c.last_transition_time)).collect();
        assert_eq!(seen, [("Two".into(), at(1)), ("Two".into(), at(2))]);
    }
}
