//! A cluster whose operator and agent can be disturbed, and one run of a scenario on it.

use std::cell::{Cell, RefCell};
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;

use super::case::{Case, Course, Fault, Sort};
use super::devices::{Programs, Tracer};
use super::disk::Disk;
use super::process::{Handle, Launch, Supervised};
use super::proxy::Shared;
use super::replicas::Replicas;
use super::state;
use crate::support::google::Google;
use crate::support::{Cluster, Place};

/// Several times the longest delay between two attempts.
const DEADLINE: Duration = Duration::from_secs(45);
/// Several attempts at anything that has only begun to fail.
const QUIET: Duration = Duration::from_secs(1);

pub struct Lab<'a> {
    pub cluster: &'a Cluster,
    pub google: &'a Google<'a>,
    pub shared: Arc<Shared>,
    programs: Programs,
    agent: Supervised,
    launch: Launch,
    /// Nothing while replicas have its place.
    operator: RefCell<Option<Supervised>>,
}

/// What a scenario is played with.
pub struct Run<'a> {
    lab: &'a Lab<'a>,
    fault: Option<Fault>,
    /// The undisturbed run's state at each check, which that run fills in.
    states: &'a RefCell<Vec<Value>>,
    checks: Cell<usize>,
}

pub type Play<'a> = &'a dyn Fn(&Run);

impl Lab<'_> {
    pub fn open(work: impl FnOnce(&Lab)) {
        let place = Place::new(None);
        let disk = Disk::in_place(&place);
        let pool = format!("file:{}/pool,size=1GiB", disk.path.display());
        let mut cluster = Cluster::start_at(place, &["--pool", &pool]);
        cluster.api.awaits_webhook = true;
        let google = Google::on(&cluster, "1");
        crate::features::scenario::make_up_machine(&cluster);

        let last_write = Mutex::new((Instant::now(), String::new()));
        let shared = Arc::new(Shared { course: Mutex::default(), last_write, disk });
        let programs = Programs::in_place(&cluster);
        let take_over = |name| Launch::take_over(&cluster, name, &programs.bin());
        let agent = format!("agent-{}", cluster.node());
        let (mut agent, mut launch) = (take_over(&agent), take_over("operator"));
        let kubelet = super::pods::kubelet_dir(&cluster);
        ["plugins_registry", "pods"]
            .iter()
            .for_each(|it| fs::create_dir_all(kubelet.join(it)).unwrap());
        agent.arguments.push(format!("--kubelet-dir={}", kubelet.display()));
        launch.arguments.push("--image=warren".into());
        let agent = agent.start(&cluster, &shared, Handle::kill);
        let operator = RefCell::new(Some(launch.start(&cluster, &shared, Handle::kill)));
        work(&Lab {
            cluster: &cluster,
            google: &google,
            shared,
            programs,
            agent,
            launch,
            operator,
        });
    }

    /// Without a `case`, it fills in `states`.
    pub fn run(&self, play: Play, case: Option<&Case>, states: &RefCell<Vec<Value>>) -> Course {
        let replicas = case.filter(|case| case.fault == Fault::Depose).map(|_| {
            self.operator.take();
            let replicas = Replicas::start(self.cluster, &self.launch, &self.shared);
            self.await_quiet(QUIET);
            replicas
        });
        let mut operator = self.operator.borrow_mut();
        let processes = Vec::from_iter(operator.iter().chain([&self.agent]));
        processes.iter().for_each(|process| fs::write(&process.log, "").unwrap());
        self.programs.plan(case);
        *self.shared.course.lock() = Course::of(case.cloned());
        let is_traced = case.is_none_or(|it| it.step().is_some_and(|it| it.sort == Sort::Call));
        let tracer =
            is_traced.then(|| Tracer::start(self.agent.handle.clone(), self.shared.clone()));

        play(&Run { lab: self, fault: case.map(|it| it.fault), states, checks: Cell::new(0) });

        drop(tracer);
        let mut course = std::mem::take(&mut *self.shared.course.lock());
        self.programs.add_to(&mut course);
        self.programs.plan(None);
        self.shared.disk.await_room();
        processes.into_iter().for_each(Supervised::assert_sound);
        if let Some(replicas) = replicas {
            replicas.stop(course.strikes > 0);
            *operator = Some(self.launch.start(self.cluster, &self.shared, Handle::kill));
            self.await_quiet(QUIET);
        }
        course
    }

    /// Returns once warren has written nothing but Leases for `time`.
    #[track_caller]
    pub fn await_quiet(&self, time: Duration) {
        let began = Instant::now();
        loop {
            let (at, action) = self.shared.last_write.lock().clone();
            let Some(rest) = time.checked_sub(at.elapsed()) else { return };
            assert!(began.elapsed() < DEADLINE, "warren does not go quiet: {action}");
            std::thread::sleep(rest);
        }
    }
}

impl Run<'_> {
    /// Whether a job may rightly be ended by this run's fault.
    pub fn may_lack_room(&self) -> bool {
        self.fault == Some(Fault::Fill)
    }

    pub fn may_kill(&self) -> bool {
        matches!(self.fault, Some(Fault::Crash | Fault::Orphan | Fault::Depose))
    }

    /// Whether a process may never hear that one of its writes was applied.
    pub fn may_lose_reply(&self) -> bool {
        self.may_kill() || matches!(self.fault, Some(Fault::Lose | Fault::Unseen))
    }

    /// Waits until the fault has struck a request or `holds`, and tells whether it was the first.
    #[track_caller]
    pub fn is_struck_before(&self, holds: impl Fn() -> bool) -> bool {
        let began = Instant::now();
        while self.lab.shared.course.lock().strikes == 0 {
            if holds() {
                return false;
            }
            assert!(began.elapsed() < DEADLINE, "gave up waiting");
            std::thread::sleep(Duration::from_millis(30));
        }
        true
    }

    /// Waits until `look` finds what it found at this point of the undisturbed run.
    #[track_caller]
    pub fn check(&self, look: impl Fn() -> Value) {
        let (index, began) = (self.checks.replace(self.checks.get() + 1), Instant::now());
        if self.fault.is_none() {
            self.lab.await_quiet(QUIET);
            return self.states.borrow_mut().push(look());
        }
        while let wrong = state::differences(&self.states.borrow()[index], &look())
            && !wrong.is_empty()
        {
            assert!(began.elapsed() < DEADLINE, "the state differs:\n{}", wrong.join("\n"));
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// The last check, which has to hold once warren has gone quiet.
    #[track_caller]
    pub fn end(&self, look: impl Fn() -> Value) {
        self.lab.await_quiet(QUIET);
        self.check(look);
        self.lab.await_quiet(QUIET);
    }
}
