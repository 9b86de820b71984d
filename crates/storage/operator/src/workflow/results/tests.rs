//! A job's whole life, played against the real rule and the real status, with a scheduler, nodes
//! and crashes that do things in any order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::prelude::*;
use warren_api::dws::WorkflowState::{self, DataOut, PreRun, Proposal, Teardown};
use warren_api::dws::{ErrorType, ResourceError, Severity, Workflow, WorkflowStatus};
use warren_api::nnf::{MovementResult, NnfDataMovement, NnfDataMovementStatus};
use warren_directive::{Directives, rules, shipped};
use warren_kit::time;
use warren_plan::fate::{CopyOut, Progress};
use warren_plan::outcome::{Stall, Step};

use super::facts::{self, Next};
use crate::workflow::status;

/// Directive 2 reads storage 0, and the other two read storage 1.
const LINES: [&str; 5] = [
    "#DW jobdw type=xfs capacity=1GiB name=aa",
    "#DW jobdw type=xfs capacity=1GiB name=bb",
    "#DW copy_out source=$DW_JOB_aa/x destination=/d/",
    "#DW copy_out source=$DW_JOB_bb/y destination=/d/",
    "#DW copy_out source=$DW_JOB_bb/z destination=/d/",
];
const COPIES: [usize; 3] = [2, 3, 4];

fn storage_of(copy: usize) -> usize {
    usize::from(copy > 2)
}

#[derive(Clone, Copy, Debug)]
enum Event {
    AskForNext,
    StartJob,
    ForceReady,
    AskForTeardown {
        hurry: bool,
    },
    Delete,
    CopyEnds(usize, MovementResult),
    SourceIsMissing(usize),
    CopyIsDeleted(usize),
    /// The operator makes a pass, and is killed after this many writes.
    Pass {
        writes: usize,
        do_nodes_answer: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Storage {
    #[default]
    Held,
    Kept,
    Destroyed,
}

#[derive(Default)]
struct World {
    workflow: Workflow,
    is_deleted: bool,
    verdict: Option<Vec<usize>>,
    copies: BTreeMap<usize, NnfDataMovementStatus>,
    storage: [Storage; 2],
    has_started: bool,
    arrived: BTreeSet<usize>,
    /// Writes that the pass at hand may still make.
    budget: usize,
}

impl World {
    fn new() -> Self {
        let (mut world, lines) = (Self::default(), LINES.map(String::from));
        let entries = rules::admit([&shipped::rules()], &lines).unwrap();
        let mut first = WorkflowStatus::default().with_drivers(entries);
        status::enter(&mut first, Proposal, &time::now());
        (world.workflow.spec.dw_directives, world.workflow.status) = (lines.into(), Some(first));
        world
    }

    fn play(&mut self, event: Event) {
        let state = self.workflow.spec.desired_state;
        let is_ready = self.workflow.has_reached(state) && !self.is_deleted;
        let spec = &mut self.workflow.spec;
        let mut end = |copy, result, source_missing| {
            let running = self.copies.get_mut(&copy).filter(|it| it.status.is_none())?;
            (running.status, running.source_missing) = (Some(result), source_missing);
            self.arrived.extend((result == MovementResult::Success).then_some(copy));
            Some(())
        };
        match event {
            Event::AskForNext if is_ready => {
                spec.desired_state =
                    *WorkflowState::ALL.iter().find(|it| **it > state).unwrap_or(&state);
            }
            Event::StartJob if is_ready && state == PreRun => self.has_started = true,
            Event::ForceReady => spec.force_ready = true,
            Event::AskForTeardown { hurry } => {
                (spec.desired_state, spec.hurry) = (Teardown, spec.hurry || hurry)
            }
            Event::Delete => self.is_deleted = true,
            Event::CopyEnds(copy, result) => drop(end(copy, result, false)),
            Event::SourceIsMissing(copy) => drop(end(copy, MovementResult::Invalid, true)),
            Event::CopyIsDeleted(copy) => drop(self.copies.remove(&copy)),
            Event::Pass { writes, do_nodes_answer } => {
                self.budget = writes;
                self.pass(do_nodes_answer);
            }
            Event::AskForNext | Event::StartJob => {}
        }
    }

    fn write(&mut self) -> Option<()> {
        self.budget = self.budget.checked_sub(1)?;
        Some(())
    }

    fn pass(&mut self, do_nodes_answer: bool) -> Option<()> {
        let state = self.workflow.spec.desired_state;
        if self.workflow.has_reached(state) && !self.is_deleted {
            return Some(());
        }
        let is_done = match state == Teardown || self.is_deleted {
            true => self.tear_down()?,
            false => do_nodes_answer,
        };
        if self.is_deleted {
            return Some(());
        }
        let (mut after, now) = (self.workflow.status.clone()?, time::now());
        let is_forced = self.workflow.spec.force_ready && after.state == Some(state);
        status::enter(&mut after, state, &now);
        for position in status::unfinished(&after) {
            let outcome = match state {
                DataOut => self.copy(after.drivers[position].dwd_index)?,
                _ if is_done => Ok(()),
                _ => Err(Stall::Waiting("a node".into())),
            };
            status::record(&mut after.drivers[position], &outcome, 100, &now);
        }
        status::conclude(&mut after, &now);
        if is_forced && !after.ready {
            status::force(&mut after, &now);
        }
        self.write()?;
        (self.workflow.status, self.workflow.spec.force_ready) = (Some(after), is_forced);
        Some(())
    }

    fn copy(&mut self, index: usize) -> Option<Step> {
        if !self.copies.contains_key(&index) {
            self.write()?;
            assert_eq!(self.storage[storage_of(index)], Storage::Held, "a copy began too late");
        }
        Some(match self.copies.entry(index).or_default().status {
            None => Err(Stall::Waiting("data".into())),
            Some(MovementResult::Success) => Ok(()),
            Some(_) => {
                Err(Stall::Failed(ResourceError::new(ErrorType::User, Severity::Fatal, "no")))
            }
        })
    }

    /// Returns whether all is gone or kept.
    fn tear_down(&mut self) -> Option<bool> {
        if self.verdict.is_none() {
            let owed = facts::owed(&self.workflow, &Directives::of(&self.workflow).ok()?);
            let goes_on = facts::goes_on_copying(&self.workflow, !self.copies.is_empty());
            let mut copies = Vec::new();
            for index in owed {
                let outcome = if goes_on { Some(self.copy(index)?) } else { None };
                let movement = self
                    .copies
                    .get(&index)
                    .map(|it| NnfDataMovement::default().with_status(it.clone()));
                let movements = Vec::from_iter(movement.map(Arc::new));
                let progress =
                    outcome.map_or(Progress::NotBegun, |it| facts::progress(&it, &movements).0);
                copies.push(CopyOut {
                    directive: Some(index),
                    storage: storage_of(index),
                    progress,
                    message: String::new(),
                });
            }
            match facts::next(&self.workflow, copies, Vec::new()) {
                Next::AwaitCopies => return Some(false),
                Next::Proceed { .. } => {}
                Next::Record(unsaved) => {
                    self.write()?;
                    self.verdict = Some(unsaved.iter().map(|it| it.storage).collect());
                }
            }
        }
        while !self.copies.is_empty() {
            self.write()?;
            self.copies.pop_first();
        }
        for index in [0, 1].into_iter().filter({
            let now = self.storage;
            move |it| now[*it] == Storage::Held
        }) {
            self.write()?;
            let is_kept = self.verdict.as_ref().is_some_and(|kept| kept.contains(&index));
            self.storage[index] = if is_kept { Storage::Kept } else { Storage::Destroyed };
        }
        Some(true)
    }

    fn lost(&self) -> Option<usize> {
        let is_lost = |copy: &usize| {
            self.storage[storage_of(*copy)] == Storage::Destroyed && !self.arrived.contains(copy)
        };
        COPIES.into_iter().find(is_lost).filter(|_| self.has_started && !self.workflow.spec.hurry)
    }
}

const WHOLE_PASS: Event = Event::Pass { writes: 99, do_nodes_answer: true };

fn event() -> impl Strategy<Value = Event> {
    use MovementResult::{Cancelled, Failed, Success};
    let copy = || prop::sample::select(&COPIES[..]);
    let result = prop::sample::select(&[Success, Success, Success, Failed, Cancelled][..]);
    prop_oneof![
        8 => Just(Event::AskForNext),
        8 => Just(WHOLE_PASS),
        6 => (0..4_usize, any::<bool>()).prop_map(|(writes, do_nodes_answer)| Event::Pass { writes, do_nodes_answer }),
        8 => (copy(), result).prop_map(|(copy, result)| Event::CopyEnds(copy, result)),
        2 => Just(Event::ForceReady),
        1 => copy().prop_map(Event::SourceIsMissing),
        1 => copy().prop_map(Event::CopyIsDeleted),
        1 => prop::bool::weighted(0.2).prop_map(|hurry| Event::AskForTeardown { hurry }),
        1 => Just(Event::Delete),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn named_results_arrive_or_are_kept_or_were_given_up(
        smooth_states in 2..6_usize,
        events in prop::collection::vec(event(), 0..40),
    ) {
        let mut world = World::new();
        let smooth = [WHOLE_PASS, Event::AskForNext].repeat(smooth_states);
        let ending = COPIES.map(|copy| Event::CopyEnds(copy, MovementResult::Success));
        let ending = [&[Event::Delete, WHOLE_PASS], &ending[..], &[WHOLE_PASS]].concat();
        for event in [smooth, events, ending].concat() {
            // A scheduler starts its job the moment that it may.
            for event in [event, Event::StartJob] {
                world.play(event);
                prop_assert_eq!(world.lost(), None);
            }
        }
        prop_assert!(!world.storage.contains(&Storage::Held), "the job never ends");
        prop_assert!(world.has_started || !world.storage.contains(&Storage::Kept), "kept for nothing");
    }
}

#[test]
fn a_copy_that_ends_during_teardown_frees_its_storage_alone() {
    let mut world = World::new();
    let until_copying = [WHOLE_PASS, Event::StartJob, Event::AskForNext].repeat(6);
    let ends =
        [(2, MovementResult::Success), (3, MovementResult::Success), (4, MovementResult::Failed)];
    until_copying
        .into_iter()
        .chain([Event::AskForTeardown { hurry: false }])
        .for_each(|it| world.play(it));
    for (copy, result) in ends {
        world.play(WHOLE_PASS);
        assert_eq!(world.storage, [Storage::Held; 2]);
        world.play(Event::CopyEnds(copy, result));
    }
    world.play(WHOLE_PASS);
    assert_eq!(world.storage, [Storage::Destroyed, Storage::Kept]);
}
