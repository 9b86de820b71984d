//! Where a job's time went.

use jiff::Timestamp;
use serde::Serialize;
use warren_api::dws::WorkflowState;

const STATES: usize = WorkflowState::ALL.len();
/// The span between PreRun and PostRun.
pub const RUNNING: &str = "Running";
/// The span between any other two states, when the next move is the scheduler's.
const IDLE: &str = "Idle";

/// A Workflow records when each state with any work ended, but when only the latest began.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Milestones {
    pub created: Option<Timestamp>,
    pub began: [Option<Timestamp>; STATES],
    pub ended: [Option<Timestamp>; STATES],
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Span {
    pub state: &'static str,
    pub start: Timestamp,
    /// `None` while the span lasts.
    pub end: Option<Timestamp>,
}

impl Milestones {
    /// Keeps what an earlier version of the Workflow showed.
    pub fn merge(&mut self, earlier: &Self) {
        for (now, then) in [(&mut self.began, &earlier.began), (&mut self.ended, &earlier.ended)] {
            now.iter_mut().zip(then).for_each(|(now, then)| *now = now.or(*then));
        }
    }

    /// The job's life, without gaps. A state whose beginning was not seen takes in the pause before
    /// it.
    pub fn spans(&self) -> Vec<Span> {
        let (mut spans, mut pause) = (Vec::new(), IDLE);
        let mut cursor = self.began[0].or(self.created);
        for ((state, began), ended) in WorkflowState::ALL.iter().zip(self.began).zip(self.ended) {
            let (Some(from), Some(first_known)) = (cursor, began.or(ended)) else { continue };
            let start =
                if began.is_some() || pause == RUNNING { first_known.max(from) } else { from };
            if start > from {
                spans.push(Span { state: pause, start: from, end: Some(start) });
            }
            cursor = ended.map(|ended| ended.max(start));
            // Teardown may be asked for before a state has ended.
            let cut_short = self.began[STATES - 1].filter(|_| *state != WorkflowState::Teardown);
            cursor = cursor.or(cut_short.map(|teardown| teardown.max(start)));
            spans.push(Span { state: state.as_str(), start, end: cursor });
            pause = if *state == WorkflowState::PreRun && ended.is_some() { RUNNING } else { IDLE };
        }
        if let Some(start) = cursor.filter(|_| self.ended[STATES - 1].is_none()) {
            spans.push(Span { state: pause, start, end: None });
        }
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 0 stands for a time that is not known.
    fn spans(began: [i64; STATES], ended: [i64; STATES]) -> String {
        let time = |second| Timestamp::from_second(second).ok().filter(|_| second > 0);
        let milestones =
            Milestones { created: time(1), began: began.map(time), ended: ended.map(time) };
        let describe = |Span { state, start, end }| {
            let end = end.map(|end| end.as_second().to_string()).unwrap_or_default();
            format!("{state} {}-{end}", start.as_second())
        };
        Vec::from_iter(milestones.spans().into_iter().map(describe)).join(", ")
    }

    #[test]
    fn a_jobs_time_is_accounted_for_whatever_was_seen_of_it() {
        let cases = [
            ([0; 7], [0; 7], "Idle 1-"),
            ([0, 5, 0, 0, 0, 0, 0], [2, 0, 0, 0, 0, 0, 0], "Proposal 1-2, Idle 2-5, Setup 5-"),
            (
                [0, 0, 0, 8, 0, 0, 0],
                [2, 6, 0, 9, 0, 0, 0],
                "Proposal 1-2, Setup 2-6, Idle 6-8, PreRun 8-9, Running 9-",
            ),
            (
                [0, 0, 0, 0, 0, 0, 70],
                [2, 0, 0, 9, 60, 70, 71],
                "Proposal 1-2, PreRun 2-9, Running 9-60, PostRun 60-60, DataOut 60-70, Teardown 70-71",
            ),
            ([0, 2, 0, 0, 0, 0, 9], [2, 0, 0, 0, 0, 0, 0], "Proposal 1-2, Setup 2-9, Teardown 9-"),
        ];
        for (began, ended, expected) in cases {
            assert_eq!(spans(began, ended), expected);
        }
    }
}
