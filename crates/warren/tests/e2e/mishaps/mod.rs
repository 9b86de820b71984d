//! Each family's scenario, played once undisturbed and then once for each fault at each step.
//! See docs/contributors/faults.md.

mod case;
mod devices;
mod disk;
mod lab;
mod network;
mod pods;
mod process;
mod proxy;
mod record;
mod replicas;
pub mod state;
mod storage;

use std::cell::RefCell;
use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use warren_pool::obstacle_to_file_pool;

use self::case::{Case, matches};
pub use self::lab::{Lab, Play, Run};
use self::record::Record;

/// Sets its stage, hands its play to the sweep, and clears the stage.
type Scenario = fn(&Lab, &mut dyn FnMut(Play));

const SCENARIOS: [(&str, Scenario); 11] = [
    ("storage", storage::a_job),
    ("cancelled", storage::a_cancelled_job),
    ("persistent", storage::a_persistent_life),
    ("pod", pods::a_pods_life),
    ("claim", pods::a_claims_life),
    ("features", crate::features::scenario::labelling),
    ("metal", crate::metal::scenario::provisioning),
    ("withdrawn", crate::metal::scenario::withdrawing),
    ("tpu", crate::tpu::scenario::a_life),
    ("gpu", crate::gpu::scenario::an_upgrade),
    // Last, since its nodes stay in the cluster.
    ("network", network::a_job),
];

/// Cases that are always run. All but the first have once failed.
const FOUND: [&str; 8] = [
    "storage:depose:operator:POST:nnfdatamovements:1",
    // It was counted as a restart of the copy.
    "storage:lose:agent:PATCH:nnfdatamovements/status:1",
    // The reservation was never freed.
    "cancelled:unseen:operator:POST:nnfnodeblockstorages:1",
    // The reservation was stored although its write had failed, and was never freed.
    "cancelled:fail-next:agent:call:rename:1",
    // A mount point was left.
    "storage:fail-next:agent:call:chown:1",
    // A copy failed for good, though it had not begun.
    "storage:fail-next:agent:call:LOOP_GET_STATUS64:2",
    // A namesake took the released server as its own, and as imaged.
    "metal:unseen:operator:PATCH:hardware:4",
    // The policy was ready while a driver that it had not seen was outdated.
    "gpu:stale:operator:POST:daemonsets:7",
];
/// One more case of each of these is run, unless `WARREN_MISHAPS` names some.
const SAMPLED: [&str; 6] = ["storage", "pod", "features", "metal", "tpu", "gpu"];
/// More than the longest delay between two attempts.
const LONG_QUIET: Duration = Duration::from_secs(16);

pub fn trials() -> Vec<Trial> {
    let trial = crate::lanes::trial("mishaps::no_fault_changes_how_things_end", "sweep", || {
        Sweep::from_environment().run()
    });
    vec![trial.with_ignored_flag(obstacle_to_file_pool().is_some())]
}

#[derive(Default)]
struct Sweep {
    patterns: Option<Vec<String>>,
    seed: u64,
    record: Record,
    /// Scenarios and cases that need not be run again on the cluster that follows a failure.
    done: HashSet<String>,
    current: Option<String>,
    passed: usize,
    unreached: usize,
}

impl Sweep {
    fn from_environment() -> Self {
        let patterns = std::env::var("WARREN_MISHAPS").ok();
        let patterns = patterns.map(|it| it.split(',').map(|it| it.trim().into()).collect());
        let seed = std::env::var("WARREN_MISHAPS_SEED").map_or(1, |it| it.parse().unwrap());
        Self { patterns, seed, record: Record::from_environment(), ..Self::default() }
    }

    /// A case that fails takes its cluster with it, and the rest get another.
    fn run(mut self) {
        let mut failed = Vec::new();
        while catch_unwind(AssertUnwindSafe(|| Lab::open(|lab| self.run_in(lab)))).is_err() {
            let name = self.current.take().expect("it failed with no fault injected");
            let again =
                format!("WARREN_MISHAPS={name} scripts/test --test e2e -- mishaps::no_fault");
            self.record.note(&name, "FAILED");
            eprintln!("FAILED {name}\nTo run it again: {again}");
            failed.push(again);
        }
        let Self { passed, unreached, .. } = self;
        eprintln!("{passed} passed, {} failed, {unreached} never came to their step", failed.len());
        assert!(failed.is_empty(), "to run each failure again:\n{}", failed.join("\n"));
        assert!(passed > 0, "no case was run");
    }

    fn run_in(&mut self, lab: &Lab) {
        for (name, scenario) in SCENARIOS {
            let is_usual = SAMPLED.contains(&name) || FOUND.iter().any(|it| matches(name, it));
            if !self.done.contains(name) && self.is_named(name).unwrap_or(is_usual) {
                scenario(lab, &mut |play| self.play(lab, name, play));
                self.done.insert(name.into());
            }
        }
    }

    fn is_named(&self, name: &str) -> Option<bool> {
        Some(self.patterns.as_ref()?.iter().any(|pattern| matches(pattern, name)))
    }

    fn play(&mut self, lab: &Lab, scenario: &str, play: Play) {
        lab.await_quiet(Duration::from_millis(500));
        let (states, began) = (RefCell::default(), Instant::now());
        let all = Case::all(&lab.run(play, None, &states).steps);
        let (count, chosen) = (all.len(), self.choose(scenario, all));
        eprintln!(
            "{scenario}: {} of {count} cases ({:.1?} undisturbed)",
            chosen.len(),
            began.elapsed()
        );
        for (name, case) in &chosen {
            if !self.done.insert(name.clone()) || !self.record.claim(name) {
                continue;
            }
            self.current = Some(name.clone());
            let began = Instant::now();
            let strikes = lab.run(play, Some(case), &states).strikes;
            assert!(strikes > 0 || !FOUND.contains(&&**name), "it never came to its step");
            self.current = None;
            *(if strikes > 0 { &mut self.passed } else { &mut self.unreached }) += 1;
            let verdict = if strikes > 0 { "passed" } else { "unreached" };
            self.record.note(name, verdict);
            eprintln!("{verdict} {name} ({strikes} struck, {:.1?})", began.elapsed());
        }
        if self.patterns.is_some() && chosen.len() > 1 {
            lab.await_quiet(LONG_QUIET);
        }
    }

    /// Shuffled, so that a sweep which is cut short has been a fair sample.
    fn choose(&self, scenario: &str, all: Vec<Case>) -> Vec<(String, Case)> {
        let mut cases = Vec::from_iter(all.into_iter().map(|it| (format!("{scenario}:{it}"), it)));
        // By name, so that a case keeps its turn when another comes or goes.
        let mix = |seed, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..);
        cases.sort_by_cached_key(|(name, case)| {
            (case.step().is_some(), name.bytes().fold(self.seed, mix))
        });
        for found in FOUND.iter().filter(|found| matches(scenario, found)) {
            assert!(cases.iter().any(|(name, _)| name == found), "{found} is no longer a case");
        }
        let single = cases.iter().find(|(_, case)| case.step().is_some());
        let sample = single.filter(|_| SAMPLED.contains(&scenario)).map(|(name, _)| name.clone());
        let is_usual = |name: &String| FOUND.contains(&&**name) || sample.as_ref() == Some(name);
        cases.retain(|(name, _)| self.is_named(name).unwrap_or_else(|| is_usual(name)));
        cases
    }
}
