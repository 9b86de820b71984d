//! All that is wrong with a job's directives, for a person who has no cluster at hand.

use warren_api::dws::{DWDirectiveRule, Workflow};

pub use super::request::Error as Asked;
use super::rules::Matcher;
pub use super::rules::{Excess, Problem};
use super::submission::Submission;
use super::{Directives, SyntaxError, rules, save_kept};

/// What is wrong with one directive.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// Admission refuses the job.
    #[error(transparent)]
    Excess(Excess),
    /// So it does for this.
    #[error(transparent)]
    Rule(Problem),
    /// Unless it is about a path, the job is admitted, and fails in Proposal.
    #[error(transparent)]
    Request(Asked),
}

impl Fault {
    /// The key whose argument is at fault, if it is one argument.
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Rule(
                Problem::UnknownKey { key, .. }
                | Problem::MissingValue(key)
                | Problem::BadValue { key, .. }
                | Problem::NotUnique { key, .. }
                | Problem::Syntax(SyntaxError::RepeatedKey(key)),
            )
            | Self::Request(
                Asked::NotAStorage { key, .. }
                | Asked::NotAPath { key, .. }
                | Asked::Path { key, .. }
                | Asked::Pattern { key, .. },
            ) => Some(key),
            Self::Request(
                Asked::Choice { key, .. }
                | Asked::Conflict { key, .. }
                | Asked::NoSuchStorage { key, .. }
                | Asked::GlobalWorkingStorage { key, .. },
            ) => Some(key),
            Self::Request(Asked::Capacity(_)) => Some("capacity"),
            Self::Request(Asked::LongName | Asked::ReservedName) => Some("name"),
            _ => None,
        }
    }
}

/// Each fault, with the index of its directive.
pub fn review(
    rule_sets: &[DWDirectiveRule],
    lines: &[String],
    submission: Submission,
) -> Vec<(usize, Fault)> {
    if let Err(excess) = rules::within_limits(lines) {
        let index = match excess {
            Excess::Length(index) => index,
            Excess::Count => Workflow::MAX_DIRECTIVES,
            Excess::Size => lines.len() - 1,
        };
        return vec![(index, Fault::Excess(excess))];
    }
    if let Some((index, asked)) = save_kept::find(lines, &submission) {
        return Vec::from_iter(asked.err().map(|error| (index, Fault::Request(error))));
    }
    let directives = Directives::submitted(lines.to_vec(), submission);
    let (mut matcher, mut faults) = (Matcher::new(rule_sets), Vec::new());
    for (index, line) in lines.iter().enumerate() {
        let problems = matcher.problems(index, line);
        if problems.is_empty() {
            // What the rules admit and this driver does not know is another driver's.
            let error = directives.request(index).err();
            let error = error.filter(|error| !matches!(error, Asked::Unsupported(_)));
            faults.extend(error.map(|error| (index, Fault::Request(error))));
        }
        faults.extend(problems.into_iter().map(|problem| (index, Fault::Rule(problem))));
    }
    faults
}
