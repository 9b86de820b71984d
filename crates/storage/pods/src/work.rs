//! How far the containers that a pod's author wrote have come.

use k8s_openapi::api::core::v1::{Container, ContainerStateTerminated, Pod};
use warren_plan::containers::progress::is_live;
use warren_plan::ending::Failure;

use crate::names::RESULTS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Unfinished,
    /// None of the containers will run again.
    Ended(Option<Failure>),
}

impl Work {
    /// A pod that has gone may have been killed. It cannot have succeeded if it had results.
    pub fn of(pod: Option<&Pod>) -> Self {
        let killed = Self::Ended(Some(Failure::Killed));
        let Some((pod, spec)) = pod.and_then(|pod| Some((pod, pod.spec.as_ref()?))) else {
            return killed;
        };
        let own = spec.containers.iter().filter(|it| it.name != RESULTS);
        let Some(ends) = own.map(|it| last_end(pod, it)).collect::<Option<Vec<_>>>() else {
            return if is_terminal(pod) { killed } else { Self::Unfinished };
        };
        // Many a program ends with 0 when it is told to stop.
        let is_cut_short = |end: &&ContainerStateTerminated| {
            let finished = end.finished_at.as_ref().map(|time| time.0.as_second());
            stop_requested_at(pod).is_some_and(|asked| finished.is_none_or(|it| asked <= it))
        };
        if ends.iter().any(is_cut_short) {
            return killed;
        }
        let failures = ends
            .iter()
            .filter_map(|end| Failure::of_status(end.exit_code.try_into().unwrap_or(u8::MAX)));
        Self::Ended(failures.max_by_key(|it| *it == Failure::Killed))
    }
}

pub fn is_terminal(pod: &Pod) -> bool {
    !is_live(pod)
}

/// Whether the pod has the container that waits for its outcome.
pub fn awaits_outcome(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|it| &it.containers).any(|it| it.name == RESULTS)
}

pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref().filter(|name| !name.is_empty())
}

/// Whether a controller would replace the pod at once, and for ever, if it failed.
pub fn is_service(pod: &Pod) -> bool {
    pod.spec.as_ref().and_then(|it| it.restart_policy.as_deref()).is_none_or(|it| it == "Always")
}

/// How `container` ended, if it will not be started again.
fn last_end<'a>(pod: &'a Pod, container: &Container) -> Option<&'a ContainerStateTerminated> {
    let mut statuses = pod.status.as_ref()?.container_statuses.iter().flatten();
    let end = statuses.find(|it| it.name == container.name)?.state.as_ref()?.terminated.as_ref()?;
    let mut rules =
        container.restart_policy_rules.iter().flatten().filter_map(|it| it.exit_codes.as_ref());
    let is_ruled = rules.any(|codes| {
        codes.values.iter().flatten().any(|it| *it == end.exit_code) == (codes.operator == "In")
    });
    let policy = container.restart_policy.as_ref().or(pod.spec.as_ref()?.restart_policy.as_ref());
    let restarts = match policy.map(String::as_str) {
        Some("Never") => is_ruled,
        Some("OnFailure") => is_ruled || end.exit_code != 0,
        _ => true,
    };
    (is_terminal(pod) || !restarts).then_some(end)
}

/// When, in seconds, the pod was deleted, evicted or preempted, or ran past its deadline.
fn stop_requested_at(pod: &Pod) -> Option<i64> {
    let grace = pod.metadata.deletion_grace_period_seconds.unwrap_or_default();
    let deleted = pod.metadata.deletion_timestamp.as_ref().map(|it| it.0.as_second() - grace);
    let status = pod.status.as_ref()?;
    let conditions = status.conditions.iter().flatten();
    // Any other disruption stops the pod by deleting it, and may never come to that.
    let disruptions = conditions.filter(|it| {
        (&*it.type_, &*it.status) == ("DisruptionTarget", "True")
            && it.reason.as_deref() == Some("TerminationByKubelet")
    });
    let disrupted =
        disruptions.map(|it| it.last_transition_time.as_ref().map_or(0, |time| time.0.as_second()));
    // The kubelet gives a reason if it has stopped the pod itself, and tells of that only afterwards.
    let by_kubelet = (is_terminal(pod) && status.reason.is_some()).then_some(0);
    deleted.into_iter().chain(disrupted).chain(by_kubelet).min()
}
