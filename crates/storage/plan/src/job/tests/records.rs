//! The record that each way of ending leaves.

use warren_api::dws::WorkflowState::{DataIn, DataOut, PostRun, PreRun, Setup, Teardown};
use warren_api::site::{JobRecord, Outcome};

use super::*;
use crate::names::{FAILED_ANNOTATION, TRIAL_ANNOTATION};

const JOB: [&str; 3] = [
    "jobdw type=xfs capacity=1GiB name=aa",
    "copy_in source=/global/in destination=$DW_JOB_aa",
    "copy_out source=$DW_JOB_aa destination=/global/out",
];

fn records(mut play: Play) -> Vec<Arc<JobRecord>> {
    play.delete();
    play.converge();
    assert_eq!(play.workflow(), None);
    play.cluster.every()
}

fn stage_out(play: &mut Play, result: MovementResult) {
    play.run_to(DataOut, &["a0", "b0"]);
    play.end_copies(|_| Some(result));
    play.converge();
}

fn fail_to_stage_in(play: &mut Play) {
    play.run_to(Setup, &["a0", "b0"]);
    play.ask_for(DataIn);
    play.converge();
    play.end_copies(|_| Some(MovementResult::Failed));
    play.converge();
}

#[test]
fn the_outcome_is_the_same_whether_or_not_teardown_comes_before_the_deletion() {
    type Life = fn(&mut Play);
    let cases: [(Life, _, _); 5] = [
        (|play| stage_out(play, MovementResult::Failed), Outcome::ResultsKept, "a copy_out failed"),
        (
            |play| play.run_to(PreRun, &["a0", "b0"]),
            Outcome::ResultsKept,
            "before its copy_out began",
        ),
        (fail_to_stage_in, Outcome::Failed, "DataIn failed: DW Directive 1: "),
        (
            |play| play.run_to(Setup, &["a0", "b0"]),
            Outcome::Cancelled,
            "it was ended before DataIn",
        ),
        (
            |play| {
                play.edit(|it| it.set_annotation(FAILED_ANNOTATION, "true"));
                stage_out(play, MovementResult::Success);
            },
            Outcome::CommandFailed,
            "the job itself failed",
        ),
    ];
    for (life, outcome, words) in cases {
        for is_torn_down in [true, false] {
            let mut play = Play::submit(&JOB);
            life(&mut play);
            if is_torn_down {
                play.ask_for(Teardown);
                play.converge();
            }
            let [record] = &records(play)[..] else { panic!("{words}") };
            let record = &record.spec;
            assert!(
                record.outcome == outcome && record.message.contains(words),
                "{words}: {record:?}"
            );
            assert_eq!(record.results_in.len(), usize::from(outcome == Outcome::ResultsKept));
            assert_eq!((record.usage.computes, record.usage.storage[0].held_bytes), (2, 2 << 30));
        }
    }
}

#[test]
fn copies_that_overlap_count_their_time_once() {
    let mut play = Play::submit(&JOB);
    play.run_to(DataOut, &["a0", "b0"]);
    let at = |second| MicroTime(Timestamp::from_second(second).unwrap());
    let copies = play.cluster.every::<NnfDataMovement>();
    for (copy, (start, end)) in
        copies.iter().filter(|it| !it.is_finished()).zip([(10, 14), (12, 17)])
    {
        play.cluster.edit(&copy.key(), |it: &mut NnfDataMovement| {
            let status = it.status.get_or_insert_default();
            (status.start_time, status.end_time) = (Some(at(start)), Some(at(end)));
            status.command_status.get_or_insert_default().bytes_copied = 100;
        });
    }
    play.end_copies(|_| Some(MovementResult::Success));
    play.converge();
    play.ask_for(Teardown);
    play.converge();
    let record = records(play).remove(0).spec.clone();
    let staged = record.usage.staged_out;
    assert_eq!((record.outcome, staged.bytes, staged.seconds), (Outcome::Completed, 200, 7.0));
}

#[test]
fn a_trial_leaves_no_record_and_a_refused_record_holds_no_job_back() {
    for is_trial in [true, false] {
        let mut play = Play::submit(&JOB);
        play.converge();
        match is_trial {
            true => play.edit(|it| it.set_annotation(TRIAL_ANNOTATION, "true")),
            false => drop(
                play.cluster
                    .refused
                    .insert(format!("create JobRecord job-{}", play.workflow().unwrap().uid())),
            ),
        }
        assert_eq!(records(play), []);
    }
}

#[test]
fn a_forced_state_is_no_cancellation_and_a_destroy_that_was_cut_short_is_one() {
    let mut play = Play::submit(&JOB[..2]);
    play.run_to(Setup, &["a0"]);
    play.ask_for(DataIn);
    play.converge();
    play.edit(|it| it.spec.force_ready = true);
    play.converge();
    play.end_copies(|_| Some(MovementResult::Success));
    for state in [PreRun, PostRun, DataOut, Teardown] {
        play.ask_for(state);
        play.converge();
    }
    assert_eq!(records(play)[0].spec.outcome, Outcome::Completed);

    let mut play = Play::submit(&["destroy_persistent name=aa"]);
    play.converge();
    play.ask_for(Teardown);
    play.converge();
    let record = records(play).remove(0).spec.clone();
    assert_eq!(
        (record.outcome, &*record.message),
        (Outcome::Cancelled, "nothing was destroyed. The job did not run to its end")
    );
}
