//! Where in a directive each mistake lies, and what was probably meant.

use std::ops::Range;

use warren_api::dws::DWDirectiveRule;
use warren_directive::review::{Asked, Excess, Fault, Problem, review};
use warren_directive::submission::Submission;
use warren_directive::{Directive, MARKER, SyntaxError, path, words};

use crate::suggest;

const ADVICE: &str =
    "write #DW, a command, and key=value words, as in #DW jobdw type=xfs capacity=1GiB name=tmp";

pub const SAVES_NOTHING: &str =
    "this copies to storage that goes with the job, so it saves nothing";

const MAX_VARIABLES_PER_LINE: usize = 100;

pub struct DirectiveError {
    pub directive: usize,
    /// The bytes of the directive that are at fault.
    pub span: Range<usize>,
    pub message: String,
    pub suggestion: String,
    /// Admission accepts the directive, and the job then fails.
    pub is_admitted: bool,
}

pub fn mistakes(
    rule_sets: &[DWDirectiveRule],
    lines: &[String],
    submission: Submission,
) -> Vec<DirectiveError> {
    located(lines, review(rule_sets, lines, submission))
}

pub fn located(lines: &[String], faults: Vec<(usize, Fault)>) -> Vec<DirectiveError> {
    let (mut mistakes, mut misspelt) = (Vec::new(), Vec::new());
    for (directive, fault) in faults {
        let line = &lines[directive];
        let (culprit, suggestion) = advise(line, &fault, lines);
        // The culprit is a part of the line, so their addresses give its place.
        let start = culprit.as_ptr().addr() - line.as_ptr().addr();
        match &fault {
            // Only the first word of a trailing comment is reported.
            Fault::Rule(Problem::UnknownKey { .. })
                if line[..start].trim_start().contains(" #") =>
            {
                continue;
            }
            Fault::Rule(Problem::UnknownKey { key, known }) => {
                let meant = suggest::nearest(key, known.iter().map(String::as_str));
                misspelt.extend(meant.map(|meant| (directive, meant.to_owned())));
            }
            Fault::Rule(Problem::MissingKey(key))
                if misspelt.contains(&(directive, key.clone())) =>
            {
                continue;
            }
            _ => {}
        }
        mistakes.push(DirectiveError {
            directive,
            span: start..start + culprit.len(),
            message: fault.to_string(),
            suggestion,
            is_admitted: matches!(&fault, Fault::Request(error) if !error.is_refused()),
        });
    }
    mistakes
}

/// The part of `line` that is at fault, and what to do about it.
fn advise<'a>(line: &'a str, fault: &Fault, lines: &[String]) -> (&'a str, String) {
    let words = words::split(line).unwrap_or_else(|_| line.split_whitespace().collect());
    let word = |index: usize| words.get(index).copied().unwrap_or(line);
    let has_key = |word: &&str| word.split('=').next() == fault.key();
    let argument = words.iter().copied().skip(2).rfind(has_key).unwrap_or(line);
    let (key, value) = argument.split_once('=').unwrap_or((argument, argument));
    let among = |word: &'a str, known: &[String]| {
        (word, suggest::among(word, &Vec::from_iter(known.iter().map(String::as_str))))
    };
    match fault {
        Fault::Excess(Excess::Count | Excess::Size) => (line, "split the job".into()),
        Fault::Excess(Excess::Length(_)) => (line, "shorten it".into()),
        Fault::Rule(Problem::UnknownCommand { known, .. }) => among(word(1), known),
        Fault::Rule(Problem::UnknownKey { .. }) if key.starts_with('#') => {
            (key, "put the comment on a line of its own".into())
        }
        Fault::Rule(Problem::UnknownKey { .. }) if key.contains('/') => {
            (key, "put a path that holds a space in quotes".into())
        }
        Fault::Rule(Problem::DataWarp { ours, .. }) => (word(1), suggest::did_you_mean(ours)),
        Fault::Rule(Problem::BadValue { .. }) if key == "capacity" => {
            (value, "write a size such as 10GiB".into())
        }
        Fault::Rule(Problem::Syntax(SyntaxError::SecondDirective(start))) => (
            words.iter().copied().skip(2).find(|word| word == start).unwrap_or(line),
            "start a new line here".into(),
        ),
        Fault::Rule(Problem::Syntax(SyntaxError::NoKey(stray))) => (
            line.split_whitespace().find(|word| word == stray).unwrap_or(line),
            "remove the spaces around =".into(),
        ),
        Fault::Rule(Problem::UnknownKey { known, .. }) => among(key, known),
        Fault::Rule(Problem::MissingKey(key)) => (word(1), format!("add {key}=VALUE")),
        Fault::Rule(Problem::BadValue { expected, .. }) => advise_on_value(value, expected),
        Fault::Rule(Problem::NotUnique { .. }) => (value, format!("choose another {key}")),
        Fault::Rule(Problem::Syntax(SyntaxError::RepeatedKey(_))) => {
            (argument, "remove one".into())
        }
        Fault::Rule(Problem::Syntax(SyntaxError::NoMarker))
            if word(0).eq_ignore_ascii_case(MARKER) =>
        {
            (word(0), suggest::did_you_mean(MARKER))
        }
        Fault::Rule(Problem::NoRules | Problem::BadRule(_)) => {
            (line, "mend the DWDirectiveRule".into())
        }
        Fault::Rule(_) => (argument, ADVICE.into()),
        Fault::Request(error) => (argument, advise_on_request(error, lines)),
    }
}

fn advise_on_request(error: &Asked, lines: &[String]) -> String {
    match error {
        Asked::NoSuchStorage { command, name, .. } | Asked::NotAStorage { command, name, .. } => {
            let directives = lines.iter().filter_map(|line| Directive::parse(line).ok());
            let named = directives.filter(|it| it.command == *command);
            let names = Vec::from_iter(named.filter_map(|it| it.value("name")));
            match suggest::nearest(name, names.iter().map(|name| &**name)) {
                Some(meant) => format!("did you mean the storage `{meant}`?"),
                None => "add that directive, or name storage that the job has".into(),
            }
        }
        Asked::Path { cause: path::Error::Escapes | path::Error::ParentOfName, .. } => {
            "write the path without ..".into()
        }
        Asked::Path { cause: path::Error::BadPattern, .. } => "mend the pattern".into(),
        Asked::Path { .. } | Asked::Pattern { .. } | Asked::NotAPath { .. } => {
            "give the whole path, from its / or from $DW_JOB_name".into()
        }
        Asked::Choice { expected, .. } => format!("make it {expected}"),
        Asked::Conflict { key, .. } => format!("change {key}, or remove it"),
        Asked::NotAKeyOfSaving(_) => "remove it".into(),
        Asked::GlobalWorkingStorage { .. } => {
            "copy_in brings data into the job's storage, and copy_out takes it out".into()
        }
        Asked::Capacity(_) => "write a size such as 10GiB".into(),
        Asked::Missing(key) => format!("add {key}=VALUE"),
        Asked::NotAlone(_) | Asked::SecondContainer => "move it to a job of its own".into(),
        Asked::LongName | Asked::ReservedName => "choose another name".into(),
        Asked::Raw(_) => "give that storage a file system, as with type=xfs".into(),
        Asked::Syntax(_) | Asked::Type(_) | Asked::Unsupported(_) => ADVICE.into(),
    }
}

/// Advice on a value that fails its pattern. Most patterns are a choice of words.
fn advise_on_value<'a>(value: &'a str, expected: &str) -> (&'a str, String) {
    let choices = expected.strip_suffix(")$").and_then(|start| start.rsplit_once('('));
    let Some((_, choices)) = choices else {
        let plain = value.to_lowercase().replace(['_', '.'], "-");
        let pattern =
            expected.strip_prefix("match ").and_then(|it| regex_lite::Regex::new(it).ok());
        return match pattern.is_some_and(|pattern| pattern.is_match(&plain)) {
            true => (value, suggest::did_you_mean(&plain)),
            false => (value, format!("make it {expected}")),
        };
    };
    (value, suggest::among(value, &Vec::from_iter(choices.split('|'))))
}

/// Each variable in a script's commands that looks like a typo for one that its directives set,
/// with the correct name. The shell would take it for empty, and `cd` would go to the user's home.
pub fn misspelt_variables(text: &str, lines: &[String]) -> Vec<(Range<usize>, String)> {
    let directives = lines.iter().filter_map(|line| Directive::parse(line).ok());
    let given = Vec::from_iter(directives.filter_map(|directive| {
        let kind =
            [("jobdw", "DW_JOB_"), ("persistentdw", "DW_PERSISTENT_"), ("dataset", "DW_DATASET_")];
        let (_, prefix) = kind.into_iter().find(|(command, _)| *command == directive.command)?;
        Some((prefix, directive.value("name")?.replace('-', "_")))
    }));
    let (mut typos, mut at) = (Vec::new(), 0);
    for line in text.split_inclusive('\n') {
        let uses = line.match_indices('$').filter(|_| !line.trim_start().starts_with('#'));
        for (sign, _) in uses.take(MAX_VARIABLES_PER_LINE) {
            let rest = line[sign + 1..].trim_start_matches('{');
            let word = rest
                .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .next()
                .unwrap_or_default();
            let Some((prefix, _)) = given.iter().find(|(prefix, _)| word.starts_with(prefix))
            else {
                continue;
            };
            let name = &word[prefix.len()..];
            let names = given.iter().filter(|(other, _)| other == prefix).map(|(_, name)| &**name);
            if let Some(meant) = suggest::nearest(name, names.clone())
                && names.clone().all(|known| known != name)
            {
                let start = at + line.len() - rest.len();
                typos.push((start..start + word.len(), format!("{prefix}{meant}")));
            }
        }
        at += line.len();
    }
    typos
}
