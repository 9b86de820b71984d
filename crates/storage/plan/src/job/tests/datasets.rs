//! Jobs with datasets that come and go on one pool of 1 TiB, while the sources change.

use std::collections::VecDeque;

use proptest::prelude::*;
use warren_api::dws::WorkflowState::{PreRun, Teardown};
use warren_api::nnf::DatasetFindings;

use super::*;
use crate::datasets::{Copy, make_room, tidy};
use crate::outcome::Step;
use crate::planner::{Planner, Replies};
use crate::space::{Ledger, total};

const JOBS: [&str; 8] = ["j0", "j1", "j2", "j3", "j4", "j5", "j6", "j7"];
const DATASET_BYTES: u64 = 300 << 30;

/// What a job asks for, and the version of its source when it does.
#[derive(Clone, Copy, Debug)]
struct Wish {
    source: u8,
    version: u8,
    scratch_gib: u64,
}

impl Wish {
    fn findings(self) -> DatasetFindings {
        let fingerprint = format!("{}-{}", self.source, self.version);
        DatasetFindings::default().with_fingerprint(fingerprint).with_capacity(DATASET_BYTES)
    }
}

/// Carries out a plan of a controller beneath the job.
fn carry_out(cluster: &mut Cluster, plan: impl Fn(&Planner) -> Step) {
    let replies = Replies { holds_lock: true, ..Replies::default() };
    if let Next::Act(Action::Send(batch, _)) = planner::next(cluster, &replies, plan) {
        batch.send_to(cluster);
    }
}

/// Takes each job as far as it can go towards PreRun.
fn advance(play: &mut Play, jobs: &VecDeque<(&'static str, Wish)>) {
    let mut quiet_rounds = 0;
    while quiet_rounds < 3 {
        let written = play.cluster.writes.len();
        for &(job, wish) in jobs {
            play.job = job;
            play.converge();
            for copy in play.cluster.every::<NnfDataMovement>() {
                if copy.name().starts_with(job) {
                    play.cluster.edit(&copy.key(), |it: &mut NnfDataMovement| {
                        let status = it.status.get_or_insert_default();
                        (status.state, status.status, status.dataset) = (
                            Some(MovementState::Finished),
                            Some(MovementResult::Success),
                            Some(wish.findings()),
                        );
                    });
                }
            }
            let status = play.status();
            let mut later = WorkflowState::ALL.iter().filter(|it| Some(**it) > status.state);
            if let Some(&next) = later.next().filter(|it| status.ready && **it <= PreRun) {
                play.ask_for(next);
            }
        }
        for storage in play.cluster.every::<NnfStorage>() {
            carry_out(&mut play.cluster, |planner| tidy(planner, &storage));
            carry_out(&mut play.cluster, |planner| make_room(planner, &storage));
        }
        play.cluster.respond();
        quiet_rounds = if play.cluster.writes.len() == written { quiet_rounds + 1 } else { 0 };
    }
}

fn check(play: &mut Play, jobs: &VecDeque<(&'static str, Wish)>) {
    let all = play.cluster.every::<NnfStorage>();
    let taken = total(&Ledger::of(&play.cluster).demand_of(all.iter().map(|it| &**it)));
    assert!(taken <= 1 << 40, "the pool is overfull");
    for (place, &(job, wish)) in jobs.iter().enumerate() {
        play.job = job;
        let (status, workflow) = (play.status(), play.workflow().unwrap());
        if status.ready {
            let copies = all.iter().cloned().filter_map(Copy::of);
            let held = copies.filter(|it| it.is_held_by(&workflow) && it.record.is_filled);
            let versions = Vec::from_iter(held.map(|it| it.record.fingerprint));
            assert_eq!(versions, [wish.findings().fingerprint], "{job}");
        } else {
            assert!(place > 0, "the oldest job waits for nothing: {}", status.message);
        }
    }
}

fn end_oldest(play: &mut Play, jobs: &mut VecDeque<(&'static str, Wish)>) {
    play.job = jobs.pop_front().unwrap().0;
    play.ask_for(Teardown);
    play.converge();
    assert!(play.status().ready, "{}", play.status().message);
    advance(play, jobs);
    check(play, jobs);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn each_job_runs_with_its_own_version_and_the_pool_is_never_overfull(
        steps in prop::collection::vec((0..3_u8, any::<bool>(), 1..600_u64, any::<bool>()), 1..=JOBS.len()),
    ) {
        let (mut play, mut jobs, mut versions) = (Play::submit(&[]), VecDeque::new(), [0; 3]);
        for (job, (source, has_changed, scratch_gib, ends_one)) in JOBS.into_iter().zip(steps) {
            versions[usize::from(source)] += u8::from(has_changed);
            let wish = Wish { source, version: versions[usize::from(source)], scratch_gib };
            let scratch = format!("jobdw type=xfs capacity={}GiB name=work", wish.scratch_gib);
            play.wait(1);
            play.add(job, &[&scratch, &format!("dataset name=set source=/global/{source}")]);
            play.run_to(WorkflowState::Proposal, &["a0"]);
            jobs.push_back((job, wish));
            advance(&mut play, &jobs);
            check(&mut play, &jobs);
            if ends_one {
                end_oldest(&mut play, &mut jobs);
            }
        }
        while !jobs.is_empty() {
            end_oldest(&mut play, &mut jobs);
        }
        let mut left = play.cluster.every::<NnfStorage>().into_iter().map(Copy::of);
        prop_assert!(left.all(|it| it.is_some_and(|it| it.record.jobs.is_empty())));
    }
}
