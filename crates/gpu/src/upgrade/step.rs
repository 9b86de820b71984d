//! One node's next step.

use k8s_openapi::api::core::v1::Pod;
use warren_api::nvidia::{Eviction, UpgradePolicy};
use warren_kit::Meta;
use warren_kit::text::given;

use super::evictions::{is_movable, is_spared_by_drain, objection};
use super::progress::REQUEST_ANNOTATION;
use super::{Progress, State, is_cordoned};
use crate::labels::deploys;
use crate::survey::Site;
use crate::work::{GpuClaims, uses_gpu};

const SKIP_LABEL: &str = "nvidia.com/gpu-driver-upgrade.skip";
/// Longer than the driver's own probe allows for building it.
const SECONDS_TO_START: u32 = 1800;
const SECONDS_TO_VALIDATE: u32 = 600;
const MOST_RESTARTS: u32 = 10;

/// The node's unfinished pods that [`occupants_needed`] asked for, or why they cannot be listed.
pub type Occupants = Result<Vec<Pod>, String>;

#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub site: Site<'a>,
    pub policy: &'a UpgradePolicy,
    pub occupants: &'a Occupants,
    pub gpu_claims: &'a GpuClaims,
    /// The policy's fields that NVIDIA's operator builds into a driver, and warren does not.
    pub left_out: &'a [&'static str],
    pub has_slot: bool,
    /// In Unix seconds.
    pub now: i64,
}

/// The actions are only ever for a node whose state and cordon have been written.
#[derive(Debug, Default)]
pub struct Step<'a> {
    pub progress: Progress,
    pub evict: Vec<&'a Pod>,
    pub deletes_driver: bool,
    /// When to look again if nothing happens.
    pub seconds_left: Option<u32>,
}

/// The label selector of the pods that the next step depends on.
pub fn occupants_needed(state: State, policy: &UpgradePolicy) -> Option<&str> {
    match state {
        State::WaitForJobs => given(&policy.wait_for_completion.pod_selector),
        State::PodDeletion => Some(""),
        State::Drain => policy.drain.enable.then(|| policy.drain.pod_selector.trim()),
        _ => None,
    }
}

pub fn would_take_slot(site: Site, policy: &UpgradePolicy, left_out: &[&'static str]) -> bool {
    let (occupants, gpu_claims) = (&Ok(Vec::new()), &GpuClaims::new());
    let turn = Turn { site, policy, occupants, gpu_claims, left_out, has_slot: true, now: 0 };
    !site.has_foreign_driver()
        && Progress::on(site.node).state == State::Required
        && next(&turn).progress.state == State::Cordon
}

pub fn next<'a>(turn: &Turn<'a>) -> Step<'a> {
    let (site, mut progress) = (turn.site, Progress::on(turn.site.node));
    if progress.state > State::Done {
        progress.since.get_or_insert(turn.now);
    }
    let here = Position { turn, progress };
    let is_stale = here.is_stale();
    match here.progress.state {
        // Somebody has lifted the cordon, so new pods may have come.
        state if state.needs_cordon() && !is_cordoned(site.node) => here.enter(State::WaitForJobs),
        State::WaitForJobs if !here.needs_clearing() => here.enter(State::PodRestart),
        State::Unknown | State::Done => here.begin(),
        // The change has been taken back, or somebody has replaced the pod.
        State::Required if !is_stale && site.driver.is_some() => here.enter(State::Done),
        State::PodDeletion | State::Drain if !is_stale => here.enter(State::PodRestart),
        State::Required => here.await_slot(),
        State::Cordon if here.needs_clearing() => here.enter(State::WaitForJobs),
        State::Cordon => here.enter(State::PodRestart),
        State::WaitForJobs => here.await_jobs(),
        State::PodDeletion => {
            let on_timeout = if turn.policy.drain.enable { State::Drain } else { State::Failed };
            let uses_gpu = |pod: &Pod| uses_gpu(pod, turn.gpu_claims);
            here.clear(uses_gpu, &turn.policy.pod_deletion, State::Drain, on_timeout)
        }
        State::Drain => {
            let is_drained = |pod: &Pod| !is_spared_by_drain(pod);
            here.clear(is_drained, &turn.policy.drain.eviction, State::PodRestart, State::Failed)
        }
        State::PodRestart => here.restart(),
        State::Validation | State::Uncordon if is_stale => here.enter(State::Cordon),
        State::Validation if here.is_validated() => here.enter(State::Uncordon),
        State::Validation => {
            here.wait_or(State::Failed, "the validator is not ready", SECONDS_TO_VALIDATE)
        }
        State::Uncordon => here.enter(State::Done),
        State::Failed => here.recover(),
    }
}

struct Position<'a, 'b> {
    turn: &'b Turn<'a>,
    progress: Progress,
}

impl<'a> Position<'a, '_> {
    fn begin(self) -> Step<'a> {
        if self.is_requested() {
            self.take_request().enter(State::Required)
        } else if self.is_stale() {
            self.enter(State::Required)
        } else if self.turn.site.driver.is_some() {
            self.enter(State::Done)
        } else {
            self.wait("", 0)
        }
    }

    fn await_slot(self) -> Step<'a> {
        let node = self.turn.site.node;
        if node.label(SKIP_LABEL) == Some("true") {
            self.wait("it is labelled to be skipped", 0)
        } else if self.is_requested() && !self.is_asked_for() {
            self.take_request().wait("", 0)
        } else if let Some(note) = self.reason_to_keep_driver() {
            self.wait(
                &format!("{note}. To replace it, annotate the node {REQUEST_ANNOTATION}=true"),
                0,
            )
        } else if is_cordoned(node) {
            self.enter(State::Cordon)
        } else if !node.is_ready() {
            self.wait("it is not ready", 0)
        } else if self.turn.has_slot && self.is_stale() {
            self.enter(State::Cordon)
        } else {
            self.wait("", 0)
        }
    }

    /// Taking over from NVIDIA's operator is no reason to end a node's work, least of all for a
    /// driver that does less.
    fn reason_to_keep_driver(&self) -> Option<String> {
        let Turn { site, left_out, .. } = self.turn;
        if !site.has_inherited_driver() || self.is_asked_for() {
            None
        } else if !left_out.is_empty() {
            Some(format!(
                "its driver is from NVIDIA's operator, and warren's would lack {}",
                left_out.join(", ")
            ))
        } else {
            site.runs_wanted_image()
                .then(|| "its driver is from NVIDIA's operator, and has the policy's image".into())
        }
    }

    fn await_jobs(self) -> Step<'a> {
        let limit = self.turn.policy.wait_for_completion.timeout_seconds;
        match self.turn.occupants.as_deref() {
            Err(reason) => self.wait(&format!("waitForCompletion.podSelector: {reason}"), 0),
            Ok([]) => self.enter(State::PodDeletion),
            Ok([pod, ..]) => self.wait_or(
                State::PodDeletion,
                &format!("the pod {} has not finished", pod.key()),
                limit,
            ),
        }
    }

    /// If any pod has to stay then none is evicted, since that would be for nothing.
    fn clear(
        self,
        is_in_way: impl Fn(&Pod) -> bool,
        policy: &Eviction,
        then: State,
        on_timeout: State,
    ) -> Step<'a> {
        let limit = policy.timeout_seconds;
        let pods = match self.turn.occupants {
            Ok(pods) => Vec::from_iter(pods.iter().filter(|pod| is_movable(pod) && is_in_way(pod))),
            Err(reason) => {
                return self.wait_or(
                    State::Failed,
                    &format!("cannot list its pods: {reason}"),
                    limit,
                );
            }
        };
        if let Some((pod, why)) = pods.iter().find_map(|pod| Some((pod, objection(pod, policy)?))) {
            return self.wait_or(on_timeout, &format!("the pod {} {why}", pod.key()), limit);
        }
        let Some(first) = pods.first() else {
            // A drain with a selector cannot vouch for the pods that use GPUs, and any may spare one.
            let has_seen_all = occupants_needed(self.progress.state, self.turn.policy) == Some("");
            let mut spared = self.turn.occupants.iter().flatten().filter(|pod| is_movable(pod));
            let has_spared_work = spared.any(|pod| uses_gpu(pod, self.turn.gpu_claims));
            let is_cleared = self.progress.is_cleared || (has_seen_all && !has_spared_work);
            let position = Self { progress: Progress { is_cleared, ..self.progress }, ..self };
            return match is_cleared {
                true => position.enter(then),
                false => position
                    .fail("pods that use GPUs could not be evicted, and the drain left them out"),
            };
        };
        let note = format!("the pod {} has not gone; a disruption budget may hold it", first.key());
        let state = self.progress.state;
        let mut step = self.wait_or(on_timeout, &note, limit);
        if step.progress.state == state {
            step.evict = pods.into_iter().filter(|pod| !pod.is_deleting()).collect();
        }
        step
    }

    fn restart(self) -> Step<'a> {
        let site = self.turn.site;
        match site.driver.filter(|pod| !pod.is_deleting()) {
            // It has changed again, and this time by more.
            Some(_) if self.needs_clearing() => self.enter(State::WaitForJobs),
            Some(_) if self.is_stale() => {
                Step { deletes_driver: site.is_set_seen(), ..self.wait("", 0) }
            }
            Some(pod) if pod.is_ready() => self.enter(State::Validation),
            Some(pod) if pod.restarts() > MOST_RESTARTS => {
                self.fail(&format!("the pod {} keeps restarting", pod.key()))
            }
            _ => self.wait_or(State::Failed, "the new driver is not ready", SECONDS_TO_START),
        }
    }

    fn recover(self) -> Step<'a> {
        let is_working =
            self.turn.site.driver.is_some_and(|pod| pod.is_ready()) && self.is_validated();
        if self.is_requested() {
            self.take_request().enter(State::Cordon)
        } else if is_working && !self.is_stale() {
            self.enter(State::Uncordon)
        } else if self.is_stale()
            && self.progress.failed_on.as_deref() != self.turn.site.wanted_revision()
        {
            // The policy has been mended.
            self.enter(State::Cordon)
        } else {
            let note = self.progress.note.clone();
            self.wait(&note, 0)
        }
    }

    fn is_stale(&self) -> bool {
        self.turn.site.is_outdated() || self.is_asked_for()
    }

    fn is_asked_for(&self) -> bool {
        self.turn
            .site
            .driver
            .is_some_and(|pod| Some(pod.uid()) == self.progress.requested_for.as_deref())
    }

    fn needs_clearing(&self) -> bool {
        !self.progress.is_cleared && (self.turn.site.needs_reinstall() || self.is_asked_for())
    }

    fn is_validated(&self) -> bool {
        let site = self.turn.site;
        site.validator.is_some_and(|pod| pod.is_ready())
            || !deploys(site.node, "operator-validator")
    }

    fn is_requested(&self) -> bool {
        let site = self.turn.site;
        site.driver.is_some() && site.node.annotation(REQUEST_ANNOTATION) == Some("true")
    }

    fn take_request(mut self) -> Self {
        self.progress.requested_for = self.turn.site.driver.map(|pod| pod.uid().into());
        self
    }

    fn enter(self, state: State) -> Step<'a> {
        let progress = match state {
            State::Done => Progress { state, ..Progress::default() },
            _ => Progress {
                state,
                since: Some(self.turn.now),
                is_cleared: self.progress.is_cleared && state > State::WaitForJobs,
                note: String::new(),
                ..self.progress
            },
        };
        Step { progress, ..Step::default() }
    }

    fn fail(self, note: &str) -> Step<'a> {
        let failed_on = self.turn.site.wanted_revision().map(String::from);
        let mut step = self.enter(State::Failed);
        (step.progress.note, step.progress.failed_on) = (note.into(), failed_on);
        step
    }

    fn wait(self, note: &str, seconds_left: u32) -> Step<'a> {
        let progress = Progress { note: note.into(), ..self.progress };
        Step { progress, seconds_left: Some(seconds_left).filter(|it| *it > 0), ..Step::default() }
    }

    /// A `limit` of zero is none.
    fn wait_or(self, then: State, note: &str, limit: u32) -> Step<'a> {
        let waited = self.progress.since.map_or(0, |since| self.turn.now.saturating_sub(since));
        let left = limit.saturating_sub(waited.clamp(0, u32::MAX.into()) as u32);
        match then {
            _ if limit == 0 || left > 0 => self.wait(note, left),
            State::Failed => self.fail(&format!("after {limit} s, {note}")),
            _ => self.enter(then),
        }
    }
}
