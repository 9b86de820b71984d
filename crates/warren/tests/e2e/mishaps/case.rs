//! What can go wrong, and where.

use std::collections::HashMap;
use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// The step is carried out, and its process is killed before it hears so.
    Crash,
    /// The write is applied, and the leader is frozen until a standby has taken over.
    Depose,
    /// The write is applied, and the connection closed.
    Lose,
    /// The request gets this status, and goes no further.
    Refuse(u16),
    /// All of the writer's watches end with 410.
    Expire,
    /// The writer's watches of every other kind fall behind.
    Stale,
    /// The reply is lost, and the watch that would tell of the write falls behind.
    Unseen,
    /// A watch goes silent at a deletion until the name is in use again, and then ends with 410.
    Hide,
    Fill,
    /// The program fails without running.
    Fail,
    /// The program runs, and reports a failure.
    Lie,
    /// The agent is killed, and the program runs on without it.
    Orphan,
    /// The system call that follows this one fails.
    FailNext,
}

const OF_A_WRITE: [Fault; 8] = {
    use Fault::*;
    [Crash, Lose, Refuse(409), Refuse(429), Refuse(500), Expire, Stale, Unseen]
};

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Write,
    Read,
    /// A watch's news of a deletion.
    Deletion,
    /// The same, once it is known that a namesake followed.
    Replacement,
    Program,
    Call,
}

/// Counted only among its like, so that its name holds whatever else happens meanwhile.
#[derive(Clone)]
pub struct Step {
    pub sort: Sort,
    /// Such as `operator:POST:nnfstorages`.
    pub action: String,
    pub ordinal: usize,
}

#[derive(Clone)]
pub struct Case {
    pub fault: Fault,
    pub target: Target,
}

#[derive(Clone)]
pub enum Target {
    One(Step),
    /// Every write, in one run. There is an end to them, since a fault may cause more.
    Writes(Vec<Step>),
}

/// One run's steps, and the fault that lies in wait for one of them.
#[derive(Default)]
pub struct Course {
    pub case: Option<Case>,
    pub steps: Vec<Step>,
    pub strikes: usize,
    counts: HashMap<String, usize>,
}

impl Course {
    pub fn of(case: Option<Case>) -> Self {
        Self { case, ..Self::default() }
    }

    /// Notes a step, and returns the fault that is meant for it.
    pub fn take(&mut self, sort: Sort, action: String) -> Option<Fault> {
        let ordinal = *self.counts.entry(action.clone()).and_modify(|it| *it += 1).or_insert(1);
        let is_it = |step: &Step, ordinal| step.action == action && step.ordinal == ordinal;
        let fault = self.case.as_ref().filter(|case| match (&case.target, case.fault) {
            (Target::One(step), _) => is_it(step, ordinal),
            // What is refused comes again.
            (Target::Writes(all), Fault::Refuse(_)) => {
                ordinal % 2 == 1 && all.iter().any(|step| is_it(step, ordinal.div_ceil(2)))
            }
            (Target::Writes(all), _) => all.iter().any(|step| is_it(step, ordinal)),
        });
        self.strikes += usize::from(fault.is_some());
        self.steps.push(Step { sort, action, ordinal });
        fault.map(|case| case.fault)
    }
}

impl Case {
    /// Every case that an undisturbed run's `steps` allow.
    pub fn all(steps: &[Step]) -> Vec<Self> {
        let writes = Vec::from_iter(steps.iter().filter(|it| it.sort == Sort::Write).cloned());
        let throughout = |fault| Self { fault, target: Target::Writes(writes.clone()) };
        let mut cases = Vec::from(OF_A_WRITE.map(throughout));
        for step in steps {
            let once = |fault| Self { fault, target: Target::One(step.clone()) };
            cases.extend(step.faults().map(once));
        }
        cases
    }

    pub fn step(&self) -> Option<&Step> {
        if let Target::One(step) = &self.target { Some(step) } else { None }
    }
}

impl Step {
    fn faults(&self) -> impl Iterator<Item = Fault> {
        use Fault::*;
        let faults: &[Fault] = match self.sort {
            Sort::Write => &OF_A_WRITE,
            Sort::Read => &[Refuse(429), Refuse(500)],
            Sort::Deletion => &[],
            Sort::Replacement => &[Hide],
            Sort::Program => &[Fail, Lie, Crash, Orphan],
            // A question changes nothing, so a crash after it is one after the call before.
            Sort::Call if self.action.contains("_GET_") => &[FailNext],
            Sort::Call => &[Crash, FailNext],
        };
        let on_pool = ["nnfnodeblockstorages", "nnfnodestorages", "clientmounts"];
        let may_fill =
            self.sort == Sort::Write && on_pool.iter().any(|it| self.action.contains(it));
        let may_depose = self.sort == Sort::Write && self.action.starts_with("operator:");
        faults.iter().copied().chain(may_fill.then_some(Fill)).chain(may_depose.then_some(Depose))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let fault = match self.fault {
            Fault::Crash => "crash",
            Fault::Depose => "depose",
            Fault::Lose => "lose",
            Fault::Refuse(status) => &status.to_string(),
            Fault::Expire => "410",
            Fault::Stale => "stale",
            Fault::Unseen => "unseen",
            Fault::Hide => "hide",
            Fault::Fill => "fill",
            Fault::Fail => "fail",
            Fault::Lie => "lie",
            Fault::Orphan => "orphan",
            Fault::FailNext => "fail-next",
        };
        match self.step() {
            Some(Step { action, ordinal, .. }) => write!(out, "{fault}:{action}:{ordinal}"),
            None => write!(out, "{fault}:every"),
        }
    }
}

/// Whether `name` begins with the parts of `pattern`, in which `*` is any one part.
pub fn matches(pattern: &str, name: &str) -> bool {
    pattern.split(':').zip(name.split(':')).all(|(wanted, part)| wanted == "*" || wanted == part)
}
