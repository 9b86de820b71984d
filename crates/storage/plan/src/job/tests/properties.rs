//! A job's whole life, with a scheduler, nodes and crashes that do things in any order.

use std::collections::BTreeSet;

use proptest::prelude::*;
use warren_api::dws::WorkflowState::{PreRun, Teardown};
use warren_api::nnf::NnfAccess;

use super::*;

const LINES: [&str; 5] = [
    "jobdw type=xfs capacity=1GiB name=aa",
    "jobdw type=gfs2 capacity=1GiB name=bb",
    "copy_out source=$DW_JOB_aa/x destination=/global/",
    "copy_out source=$DW_JOB_bb/y destination=/global/",
    "copy_out source=$DW_JOB_bb/y destination=/global/again/",
];
/// Each `copy_out`, and the directive whose storage it reads.
const COPIES: [(usize, usize); 3] = [(2, 0), (3, 1), (4, 1)];

#[derive(Clone, Copy, Debug)]
enum Event {
    AskForNext,
    ForceReady,
    AskForTeardown {
        hurry: bool,
    },
    Delete,
    CopyEnds(usize, MovementResult),
    CopyIsDeleted(usize),
    NodesRespond,
    TimePasses(u64),
    /// The operator makes a pass, and is killed after this many actions.
    Pass(usize),
    Converge,
}

struct Life {
    play: Play,
    has_started: bool,
    is_given_up: bool,
    /// The directives whose results have reached their destination.
    arrived: BTreeSet<usize>,
}

impl Life {
    fn happen(&mut self, event: Event) {
        let play = &mut self.play;
        let Some(workflow) = play.workflow() else { return };
        let state = workflow.spec.desired_state;
        let is_ready = workflow.has_reached(state) && !workflow.is_deleting();
        // A scheduler starts its job the moment that it may.
        self.has_started |= is_ready && state == PreRun;
        match event {
            Event::AskForNext if is_ready => {
                play.ask_for(*WorkflowState::ALL.iter().find(|it| **it > state).unwrap_or(&state));
            }
            Event::AskForNext => {}
            Event::ForceReady => play.edit(|it| it.spec.force_ready = true),
            Event::AskForTeardown { hurry } => {
                self.is_given_up |= hurry;
                play.edit(|it| {
                    (it.spec.desired_state, it.spec.hurry) = (Teardown, it.spec.hurry || hurry)
                });
            }
            Event::Delete => play.delete(),
            Event::CopyEnds(index, result) => {
                let ended = play.end_copies(|it| (directive_of(it) == index).then_some(result));
                self.arrived
                    .extend(ended.into_iter().filter(|_| result == MovementResult::Success));
            }
            Event::CopyIsDeleted(index) => {
                for copy in play.cluster.every().iter().filter(|it| directive_of(it) == index) {
                    play.cluster.delete::<NnfDataMovement>(&copy.key());
                }
            }
            Event::NodesRespond => play.cluster.respond(),
            Event::TimePasses(seconds) => play.wait(seconds),
            Event::Pass(most) => drop(play.pass(most)),
            Event::Converge => play.converge(),
        }
    }

    /// A copy whose results were neither saved nor given up, and whose storage has gone.
    fn lost(&self) -> Option<usize> {
        let is_lost = |(copy, storage): &(usize, usize)| {
            self.play.storage(*storage) == Storage::Gone && !self.arrived.contains(copy)
        };
        let lost = COPIES.into_iter().find(is_lost);
        lost.map(|(copy, _)| copy).filter(|_| self.has_started && !self.is_given_up)
    }
}

fn event() -> impl Strategy<Value = Event> {
    use MovementResult::{Cancelled, Failed, Invalid, Success};
    let copy = || (2..5_usize).boxed();
    let result = prop::sample::select(&[Success, Success, Success, Failed, Cancelled, Invalid][..]);
    prop_oneof![
        8 => Just(Event::AskForNext),
        6 => Just(Event::Converge),
        8 => (1..5_usize).prop_map(Event::Pass),
        4 => Just(Event::NodesRespond),
        8 => (copy(), result).prop_map(|(copy, result)| Event::CopyEnds(copy, result)),
        2 => prop::sample::select(&[6, 400][..]).prop_map(Event::TimePasses),
        2 => Just(Event::ForceReady),
        1 => copy().prop_map(Event::CopyIsDeleted),
        1 => prop::bool::weighted(0.2).prop_map(|hurry| Event::AskForTeardown { hurry }),
        1 => Just(Event::Delete),
    ]
}

proptest! {
    #[test]
    fn no_result_is_lost_and_the_job_ends_with_nothing_else_left(
        smooth in prop::sample::select(&WorkflowState::ALL[1..6]),
        events in prop::collection::vec(event(), 0..40),
    ) {
        let mut play = Play::submit(&LINES);
        play.run_to(smooth, &["a0"]);
        let has_started = smooth >= PreRun;
        let mut life = Life { play, has_started, is_given_up: false, arrived: BTreeSet::new() };
        let ending = COPIES.map(|(copy, _)| [Event::CopyEnds(copy, MovementResult::Success), Event::Converge]);
        let ending = [&[Event::Delete, Event::Converge], ending.as_flattened()].concat();
        for event in [events, ending].concat() {
            life.happen(event);
            prop_assert_eq!(life.lost(), None, "after {:?}", event);
        }

        let Life { play, .. } = &life;
        prop_assert!(play.workflow().is_none(), "the job never ends: {}", play.status().message);
        prop_assert!([0, 1].iter().all(|&index| play.storage(index) != Storage::Held));
        prop_assert!(play.cluster.every::<NnfAccess>().is_empty());
        prop_assert!(play.cluster.every::<NnfDataMovement>().is_empty());
        prop_assert!(life.has_started || play.notices.is_empty(), "kept for nothing");
    }

    #[test]
    fn planning_again_changes_nothing(events in prop::collection::vec(event(), 0..40)) {
        let mut play = Play::submit(&LINES);
        play.run_to(WorkflowState::Proposal, &["a0", "b0"]);
        let mut life = Life { play, has_started: false, is_given_up: false, arrived: BTreeSet::new() };
        for event in events {
            life.happen(event);
        }
        // A pass that records a decision in the Workflow leaves the rest to the next pass.
        let play = &mut life.play;
        while play.pass(usize::MAX) && play.cluster.writes.last().unwrap() == "update Workflow job" {}
        prop_assert!(!play.pass(usize::MAX), "{:?}", play.cluster.writes.last());
    }
}

#[test]
fn an_operator_that_is_killed_after_every_write_makes_the_same_requests() {
    let requests = |most: usize| {
        let mut play = Play::submit(&LINES);
        for &state in WorkflowState::ALL {
            play.ask_for(state);
            let is_reached = (0..100).any(|_| {
                play.cluster.respond();
                play.end_copies(|_| Some(MovementResult::Success));
                // Reads are repeated by every pass, so it is given more actions until it writes.
                (most..most.saturating_add(9)).any(|most| play.pass(most));
                play.workflow().unwrap().has_reached(state)
            });
            assert!(is_reached, "{state}: {}", play.status().message);
            play.place_on(&["a0", "b0"]);
        }
        play.cluster.writes.retain(|it| it != "status");
        play.cluster.writes.sort();
        play.cluster.writes
    };
    assert_eq!(requests(1), requests(1000));
}
