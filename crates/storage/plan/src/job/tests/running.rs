//! Checkpoints, which are saved while the job runs and at its end.

use warren_api::dws::WorkflowState::{DataOut, PostRun, PreRun, Teardown};
use warren_api::nnf::CheckpointAction::{self, Discard, Publish, Save, SetAside, Watch};
use warren_api::nnf::CheckpointFindings;
use warren_api::nnf::MovementResult::{Failed, Success};

use super::*;
use crate::kept::WARREN_RUN;
use crate::names::{EXITED, FAILED_ANNOTATION};

/// What a rank finds: a state's fingerprint, a state that is being written, or a failure.
#[derive(Clone, Copy, Debug)]
enum Found {
    State(u64),
    Busy,
    Fault,
}
use Found::{Busy, Fault, State};

fn running() -> Play {
    let mut play = Play::submit(&[
        "jobdw type=xfs capacity=1GiB name=aa",
        "checkpoint source=$DW_JOB_aa/state destination=/global/state every=100s",
    ]);
    play.edit(|it| it.spec.wlm_id = WARREN_RUN.into());
    play.run_to(PreRun, &["a0", "b0"]);
    play
}

/// Has each of the two ranks report on its unfinished step `action`.
fn report(play: &mut Play, action: CheckpointAction, found: [Found; 2]) {
    let mut steps = play.cluster.every::<NnfDataMovement>();
    steps.retain(|it| {
        !it.is_finished() && it.spec.checkpoint.as_ref().is_some_and(|it| it.action == action)
    });
    assert_eq!(steps.len(), 2, "{action}: {}", play.status().message);
    let now = play.cluster.now;
    for step in steps {
        let found = found[step.spec.checkpoint.as_ref().unwrap().rank as usize];
        play.cluster.edit(&step.key(), |it: &mut NnfDataMovement| {
            let status = it.status.get_or_insert_default();
            let mut findings = CheckpointFindings::default().with_was_busy(matches!(found, Busy));
            if let State(hash) = found {
                (findings.fingerprint, status.copied_to) = (format!("{hash:x}"), "draft".into());
            }
            findings.seen_at = (action == Watch).then_some(MicroTime(now));
            status.checkpoint = Some(findings);
            if action == Save {
                status.state = Some(MovementState::Finished);
                (status.start_time, status.end_time) = (Some(MicroTime(now)), Some(MicroTime(now)));
                status.status = Some(if matches!(found, Fault) { Failed } else { Success });
            }
        });
    }
}

/// Has the ranks save, and returns what then becomes of their draft.
fn save(play: &mut Play, found: [Found; 2]) -> Vec<CheckpointAction> {
    report(play, Save, found);
    conclusion(play)
}

fn conclusion(play: &mut Play) -> Vec<CheckpointAction> {
    play.cluster.writes.clear();
    play.converge();
    let made = Vec::from_iter(play.cluster.writes.iter().filter(|it| it.starts_with("create")));
    let was_made = |action: &CheckpointAction| {
        made.iter().any(|it| it.ends_with(&action.as_str().to_lowercase()))
    };
    [Publish, SetAside, Discard].into_iter().filter(was_made).collect()
}

#[test]
fn a_round_is_published_only_if_every_rank_has_a_whole_state_and_one_is_new() {
    let mut play = running();
    let rounds = [
        (100, [State(1), State(2)], Publish),
        (100, [State(1), State(2)], Discard),
        (100, [State(3), Busy], Discard),
        (10, [State(3), Fault], Discard),
        (100, [State(3), State(2)], Publish),
    ];
    for (pause, found, expected) in rounds {
        play.wait(pause - 1);
        play.converge();
        assert_eq!(play.report.next_deadline, Some(Duration::from_secs(1)), "{found:?}");
        play.wait(1);
        play.converge();
        report(&mut play, Watch, found);
        assert_eq!(save(&mut play, found), [expected], "{found:?}");
        assert!(play.status().ready);
        assert_eq!(play.status().message.is_empty(), !matches!(found, [_, Fault]), "{found:?}");
    }
}

#[test]
fn a_quiet_state_is_published_only_once_the_job_is_known_to_go_on() {
    let found = [State(1), State(2)];
    for (seconds, seen, expected) in
        [(59, None, &[][..]), (60, None, &[Publish]), (1, Some([State(3), State(4)]), &[Publish])]
    {
        let mut play = running();
        report(&mut play, Watch, [State(1), State(9)]);
        play.wait(100);
        play.converge();
        assert_eq!(save(&mut play, found), []);
        play.wait(seconds);
        seen.into_iter().for_each(|seen| report(&mut play, Watch, seen));
        assert_eq!(conclusion(&mut play), expected, "{seconds} s");
    }
}

#[test]
fn a_draft_that_outlives_its_job_is_not_taken_for_saved() {
    let (mut play, found) = (running(), [State(1), State(2)]);
    play.wait(100);
    play.converge();
    report(&mut play, Watch, found);
    report(&mut play, Save, found);
    play.plan();
    let all = play.cluster.every::<NnfDataMovement>();
    let publishing = all.iter().find(|it| it.name().ends_with("publish")).unwrap();
    play.cluster.edit(&publishing.key(), |it: &mut NnfDataMovement| {
        it.status.get_or_insert_default().checkpoint =
            Some(CheckpointFindings::default().with_was_busy(true));
    });
    play.converge();
    play.wait(10);
    play.converge();
    assert_eq!(save(&mut play, found), [Publish]);
}

#[test]
fn a_killed_jobs_last_state_counts_only_if_it_was_seen_at_rest() {
    let last = [State(1), State(2)];
    let cases = [
        (None, None, last, Publish, Storage::Gone),
        (Some(EXITED), None, last, Publish, Storage::Gone),
        (Some("killed"), Some(last), last, Publish, Storage::Gone),
        (Some("killed"), Some([State(1), State(9)]), last, SetAside, Storage::Gone),
        (Some("killed"), None, last, SetAside, Storage::Gone),
        (None, None, [State(1), Fault], Discard, Storage::Kept),
    ];
    for case @ (failure, at_rest, found, expected, storage) in cases {
        let mut play = running();
        at_rest.into_iter().for_each(|found| report(&mut play, Watch, found));
        failure
            .into_iter()
            .for_each(|how| play.edit(|it| it.set_annotation(FAILED_ANNOTATION, how)));
        for state in [PostRun, DataOut] {
            play.ask_for(state);
            play.converge();
        }
        assert_eq!(save(&mut play, found), [expected], "{case:?}");
        play.ask_for(Teardown);
        play.converge();
        assert_eq!(play.storage(0), storage, "{case:?}");
    }
}
