//! A Job whose pods share storage, with a model of the Job controller and of the pods.

use k8s_openapi::api::batch::v1::Job;
use proptest::prelude::*;
use serde_json::{Value, json};
use warren_api::dws::WorkflowState::{PostRun, PreRun, Teardown};
use warren_api::dws::{StateStatus, Workflow};
use warren_meta::Meta;
use warren_plan::ending::Failure;
use warren_plan::names::FAILED_ANNOTATION;

use super::lives::{ready, workflow};
use super::{owned_by, pod};
use crate::driving::Need;
use crate::life::{self, Conclusion, Step};
use crate::names::JOB_LABEL;
use crate::outcome::Outcome;
use crate::sharing::{Member, Observed, Plan, Waiters};

fn plan(workflow: &Workflow, job: Value, members: &[Member]) -> Plan {
    let job: Option<Job> = serde_json::from_value(job).unwrap();
    Observed { workflow, has_results: true, computes: &["n1".into()], job: job.as_ref(), members }
        .plan()
}

fn working(node: &str, is_bound: bool) -> Member {
    Member::Working { node: Some(node.into()), is_bound }
}

#[test]
fn a_job_that_is_stopped_has_its_shared_results_saved_once_no_pod_works() {
    let spec = |suspend| json!({ "suspend": suspend, "completions": 3, "template": {} });
    let failed = json!({ "spec": spec(false), "status": { "conditions": [{ "type": "FailureTarget", "status": "True" }] } });
    for job in [Value::Null, json!({ "spec": spec(true) }), failed] {
        let members = [working("n2", true), working("n3", false)];
        assert_eq!(
            plan(&ready(PreRun), job.clone(), &members).need,
            Need::Mounts(vec!["n1".into(), "n2".into()])
        );
        let end = Need::End { failure: Some(Failure::Killed), is_awaited: true };
        assert_eq!(plan(&ready(PreRun), job, &[Member::Leaving]).need, end);
    }
}

#[test]
fn a_suspended_job_goes_on_afresh_only_if_its_shared_results_were_saved() {
    let job = json!({ "spec": { "suspend": true, "completions": 3, "template": {} } });
    let mut resumed = pod(owned_by("batch/v1", "Job"));
    resumed.set_label(JOB_LABEL, "j1");
    for (status, is_unsaved) in [(StateStatus::Completed, false), (StateStatus::Error, true)] {
        let mut ended = workflow(Teardown, status);
        ended.set_annotation(FAILED_ANNOTATION, "true");
        let need = Need::End { failure: None, is_awaited: is_unsaved };
        assert_eq!(plan(&ended, job.clone(), &[]).need, need);

        let shared = Some(life::Followed { workflow: &ended, computes: &[], has_space: false });
        let step =
            life::Observed { pod: &resumed, claim: None, volume: None, own: None, shared }.next();
        let fails = matches!(step, Some(Step::Conclude(Conclusion::Failed { is_final: true, .. })));
        assert!(if is_unsaved { fails } else { step.is_none() }, "{step:?}");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Life {
    Working,
    Waiting,
    /// It has ended, with success or not.
    Ended(bool),
    /// The Job's status has it, and it still has its finalizer.
    Recorded,
    Counted,
}

proptest! {
    /// Each of `turns` has one pod take its next step, with success or not, and then warren plans.
    #[test]
    fn a_job_is_complete_only_after_its_shared_results_are_saved_and_never_hangs(
        completions in prop::option::of(1..6_usize),
        parallelism in 1..4_usize,
        turns in prop::collection::vec((any::<prop::sample::Index>(), prop::bool::weighted(0.8)), 0..60),
    ) {
        let (mut pods, mut succeeded, mut workflow) = (Vec::new(), 0, ready(PreRun));
        let to_the_end = (0..500).map(|turn| (turn, true));
        for (turn, goes_well) in turns.iter().map(|(it, well)| (it.index(1000), *well)).chain(to_the_end) {
            let active = pods.iter().filter(|it| matches!(it, Life::Working | Life::Waiting | Life::Ended(_))).count();
            let wanted = completions.map_or(if succeeded > 0 { 0 } else { parallelism }, |all| parallelism.min(all - succeeded));
            if completions.map_or(succeeded > 0 && active == 0, |all| succeeded == all) {
                prop_assert!(workflow.has_reached(Teardown));
                return Ok(());
            }
            pods.extend(vec![Life::Working; wanted.saturating_sub(active)]);
            let chosen = turn % pods.len();
            pods[chosen] = match pods[chosen] {
                Life::Working if goes_well => Life::Waiting,
                Life::Working => Life::Ended(false),
                Life::Ended(has_succeeded) => {
                    succeeded += usize::from(has_succeeded);
                    Life::Recorded
                }
                Life::Recorded => Life::Counted,
                same => same,
            };
            if workflow.spec.desired_state == PostRun && turn % 3 == 0 {
                workflow = ready(Teardown);
            }

            let members = Vec::from_iter(pods.iter().map(|life| match life {
                Life::Working => working("n1", true),
                Life::Waiting => Member::Waiting(Outcome { is_failure: false, message: String::new() }),
                Life::Ended(_) | Life::Recorded => Member::Leaving,
                Life::Counted => Member::Counted,
            }));
            let job = json!({ "spec": { "completions": completions, "template": {} }, "status": { "succeeded": succeeded } });
            let Plan { need, waiters } = plan(&workflow, job, &members);
            if matches!(need, Need::End { .. }) && workflow.spec.desired_state == PreRun {
                let waiting = pods.iter().filter(|it| **it == Life::Waiting).count();
                prop_assert!(!pods.contains(&Life::Working) && succeeded + waiting >= completions.unwrap_or(1));
                workflow = ready(PostRun);
            }
            if waiters != Waiters::Hold {
                pods.iter_mut().filter(|it| **it == Life::Waiting).for_each(|it| *it = Life::Ended(true));
            }
        }
        prop_assert!(false, "it hangs with {pods:?}");
    }
}
