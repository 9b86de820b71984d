//! Several jobs of one user, who has limits. Each of the two pools has 1 TiB.

use serde_json::{Value, from_value, json};
use warren_api::dws::WorkflowState::{DataIn, DataOut, PreRun, Proposal, Setup, Teardown};
use warren_api::dws::{Cause, StateStatus};
use warren_api::site::StorageQuota;

use super::queue::{end, enqueue, served};
use super::*;

const COPY_OUT: &str = "copy_out source=$DW_JOB_aa destination=/global/out";

fn limit(play: &mut Play, spec: Value) {
    let mut quota = StorageQuota::new(StorageQuota::NAME);
    quota.spec = from_value(spec).unwrap();
    play.cluster.put(quota);
}

fn cause(play: &mut Play, job: &'static str) -> Option<Cause> {
    play.job = job;
    play.status().reason.map(|reason| reason.cause)
}

#[test]
fn a_users_jobs_wait_for_their_quota_in_order_and_hold_up_nobody_else() {
    let (mut play, jobs) = (Play::submit(&[]), ["first", "large", "small", "other"]);
    limit(
        &mut play,
        json!({ "eachUser": { "total": "25%" }, "users": { "7": { "total": "unlimited" } } }),
    );
    for (job, size) in [(0, 300), (1, 500), (2, 100)] {
        enqueue(&mut play, jobs[job], &[size], &["a0"]);
    }
    play.wait(1);
    play.add("other", &["jobdw type=xfs capacity=700GiB name=aa"]);
    play.edit(|it| it.spec.user_id = 7);
    play.run_to(Setup, &["a1"]);
    assert_eq!(served(&mut play, &jobs), ["first", "other"]);
    assert_eq!(cause(&mut play, "large"), Some(Cause::AwaitingQuota));
    assert_eq!(play.status().reason.unwrap().blocked_by[0].name, "first");

    end(&mut play, "first");
    assert_eq!(served(&mut play, &jobs), ["other"]);
    assert_eq!(
        ["large", "small"].map(|job| cause(&mut play, job).unwrap()),
        [Cause::AwaitingSpace, Cause::AwaitingQuota]
    );
    end(&mut play, "other");
    assert_eq!(served(&mut play, &jobs), ["large"]);
    end(&mut play, "large");
    assert_eq!(served(&mut play, &jobs), ["small"]);
}

#[test]
fn a_job_with_computes_does_not_queue_behind_one_that_waits_for_a_job_without() {
    let (mut play, jobs) = (Play::submit(&[]), ["staged", "large", "small"]);
    limit(&mut play, json!({ "eachUser": { "total": "500GiB" } }));
    enqueue(&mut play, "staged", &[300], &[]);
    enqueue(&mut play, "large", &[400], &[]);
    enqueue(&mut play, "small", &[100], &["a0"]);
    assert_eq!(served(&mut play, &jobs), ["staged", "small"]);
}

#[test]
fn a_job_is_refused_as_soon_as_it_is_known_to_be_too_large() {
    for (owner, size, state, words) in [
        ("eachUser", 200, Proposal, "the quota of user 0 allows one job 150.0 GiB"),
        (
            "eachGroup",
            100,
            Setup,
            "takes at least 200.0 GiB with its overhead, but the quota of group 0",
        ),
    ] {
        let mut play = Play::submit(&[&format!("jobdw type=xfs capacity={size}GiB name=aa")]);
        limit(&mut play, json!({ owner: { "job": "150GiB" } }));
        play.converge();
        play.place_on(&["a0", "b0"]);
        play.ask_for(state);
        play.converge();
        assert_eq!(
            (play.status().status, cause(&mut play, "job")),
            (Some(StateStatus::Error), Some(Cause::OverQuota))
        );
        assert!(play.status().message.contains(words), "{}", play.status().message);
        assert_eq!(play.storage(0), Storage::Gone);
    }
}

#[test]
fn storage_that_is_made_again_for_more_computes_counts_with_the_jobs_other_storage() {
    let lines =
        ["jobdw type=xfs capacity=100GiB name=aa", "jobdw type=lustre capacity=100GiB name=bb"];
    let mut play = Play::submit(&lines);
    limit(&mut play, json!({ "eachUser": { "job": "290GiB" } }));
    play.run_to(DataIn, &[]);
    play.place_on(&["a0", "b0"]);
    play.ask_for(PreRun);
    play.converge();
    assert_eq!(cause(&mut play, "job"), Some(Cause::OverQuota), "{}", play.status().message);
}

#[test]
fn results_are_kept_over_any_quota_and_then_stop_only_jobs_that_could_add_to_them() {
    let mut play = Play::submit(&["jobdw type=xfs capacity=600GiB name=aa", COPY_OUT]);
    limit(&mut play, json!({ "eachUser": { "lastingPerNode": "50%" } }));
    play.run_to(DataOut, &["a0"]);
    play.end_copies(|_| Some(MovementResult::Failed));
    play.ask_for(Teardown);
    play.converge();
    assert_eq!(play.storage(0), Storage::Kept);

    let scratch = "jobdw type=xfs capacity=1GiB name=aa";
    for (job, lines, compute) in
        [("plain", &[scratch][..], "a0"), ("elsewhere", &[scratch, COPY_OUT], "b0")]
    {
        play.add(job, lines);
        play.run_to(Setup, &[compute]);
    }
    play.add("again", &[scratch, COPY_OUT]);
    play.run_to(Proposal, &["a1"]);
    play.ask_for(Setup);
    play.converge();
    let kept = &play.status().reason.unwrap().blocked_by[0].name;
    let expected =
        format!("600.0 GiB of that is held by {kept} (600.0 GiB). Kept results are freed");
    assert!(play.status().message.contains(&expected), "{}", play.status().message);
}

#[test]
fn no_order_of_planning_takes_a_group_over_its_quota_or_leaves_a_job_waiting() {
    const JOBS: [&str; 6] = ["j0", "j1", "j2", "j3", "j4", "j5"];
    for seed in 0..25 {
        let (mut random, mut play) = (fastrand::Rng::with_seed(seed), Play::submit(&[]));
        limit(
            &mut play,
            json!({ "eachUser": { "total": "700GiB" }, "eachGroup": { "total": "1TiB" } }),
        );
        for job in JOBS {
            play.wait(random.u64(0..2));
            play.add(
                job,
                &[&format!("jobdw type=xfs capacity={}GiB name=aa", random.u32(100..=700))],
            );
            play.edit(|it| it.spec.user_id = random.u32(1..=3));
            play.run_to(Proposal, &[["a0", "b0"][random.usize(..2)]]);
            play.ask_for(Setup);
        }
        let mut left = Vec::from(JOBS);
        while !left.is_empty() {
            random.shuffle(&mut left);
            // A job that leaves one queue for the other lets the next in line move.
            let running = (0..3).map(|_| served(&mut play, &left)).last().unwrap();
            let held = |is_counted: &dyn Fn(u32) -> bool| {
                let all = play.cluster.every::<NnfStorage>();
                let own = all.iter().filter(|it| is_counted(it.spec.user_id));
                own.map(|it| it.spec.allocation_sets[0].capacity >> 30).sum::<u64>()
            };
            assert!(
                held(&|_| true) <= 1024 && (1..=3).all(|user| held(&|it| it == user) <= 700),
                "{seed}"
            );
            let ending =
                *running.first().unwrap_or_else(|| panic!("{seed}: {left:?} wait for ever"));
            end(&mut play, ending);
            left.retain(|job| *job != ending);
        }
    }
}
