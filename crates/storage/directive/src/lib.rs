//! `#DW` lines: their words, the rules that admit them, and what they ask for. All of it is pure.
//!
//! Start at [`Directives`], which is all of one job's lines, read once.

pub mod capacity;
pub mod container;
mod context;
pub mod copy;
pub mod dataset;
mod error;
mod job;
mod line;
pub mod path;
pub mod paths;
pub mod pod;
pub mod record;
pub mod request;
pub mod review;
pub mod rules;
pub mod save_kept;
pub mod script;
pub mod shipped;
pub mod submission;
pub mod tmpdir;
pub mod words;

use std::borrow::Cow;

pub use self::job::Directives;

pub const MARKER: &str = "#DW";
/// Asks for the results in kept storage to be saved. Admission replaces it by other directives.
pub const SAVE_KEPT: &str = "save_kept";
/// Asks for a job's state to be staged in if it exists, and saved again and again.
pub const CHECKPOINT: &str = "checkpoint";
/// Asks for a cached, read-only copy of a source.
pub const DATASET: &str = "dataset";
/// warren's own commands. A site's rules may add those of other drivers.
pub const COMMANDS: [&str; 10] = [
    "jobdw",
    "create_persistent",
    "destroy_persistent",
    "persistentdw",
    "copy_in",
    "copy_out",
    CHECKPOINT,
    DATASET,
    "container",
    SAVE_KEPT,
];
/// Cray DataWarp's commands, each with the one that warren has in its place.
pub const DATAWARP_COMMANDS: [(&str, &str); 2] =
    [("stage_in", "copy_in"), ("stage_out", "copy_out")];

/// A directive split into words.
#[derive(Debug, PartialEq)]
pub struct Directive<'a> {
    pub command: &'a str,
    /// Values still have their quotes. A bare key has no value, while `key=` has an empty one.
    pub arguments: Vec<(&'a str, Option<&'a str>)>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SyntaxError {
    #[error("a directive must start with the word {MARKER}")]
    NoMarker,
    #[error("{MARKER} must be followed by a command, such as jobdw")]
    NoCommand,
    #[error("the key {0:?} is given twice")]
    RepeatedKey(String),
    #[error("\"command\" cannot be used as a key")]
    ReservedKey,
    #[error("{0:?} has no key before its \"=\"; write key=value with no spaces")]
    NoKey(String),
    #[error("{0} begins a second directive; give each a line, or a --dw, of its own")]
    SecondDirective(String),
    #[error("a quote is never closed; to mean the mark itself, put a backslash before it")]
    OpenQuote,
    #[error("it ends in a backslash, but a directive cannot go on in the next line")]
    Continued,
    #[error(
        "it holds the invisible character U+{:04X}; type that word again, or put it in single quotes if the character is meant",
        u32::from(*.0)
    )]
    Invisible(char),
}

impl<'a> Directive<'a> {
    pub fn parse(line: &'a str) -> Result<Self, SyntaxError> {
        let command = command_of(line)?;
        // Quotes may mean something else to another driver, which reads its lines itself.
        let words = match COMMANDS.contains(&command) {
            true => words::split(line)?,
            false => plain_words(line).collect(),
        };
        let mut arguments = Vec::new();
        for word in words.into_iter().skip(2) {
            let (key, value) = word.split_once('=').map_or((word, None), |(k, v)| (k, Some(v)));
            let begins_another = word == MARKER || COMMANDS.contains(&word);
            match key {
                _ if begins_another && COMMANDS.contains(&command) => {
                    return Err(SyntaxError::SecondDirective(word.into()));
                }
                "" => return Err(SyntaxError::NoKey(word.into())),
                "command" => return Err(SyntaxError::ReservedKey),
                _ if arguments.iter().any(|(earlier, _)| *earlier == key) => {
                    return Err(SyntaxError::RepeatedKey(key.into()));
                }
                _ => arguments.push((key, value)),
            }
        }
        Ok(Self { command, arguments })
    }

    /// The value of `key` as it is written.
    pub fn word(&self, key: &str) -> Option<&'a str> {
        self.arguments.iter().find(|(given, _)| *given == key)?.1
    }

    /// The value of `key`, without its quotes.
    pub fn value(&self, key: &str) -> Option<Cow<'a, str>> {
        self.word(key).map(|word| self.text_of(word))
    }

    fn text_of(&self, word: &'a str) -> Cow<'a, str> {
        if COMMANDS.contains(&self.command) { words::unquoted(word) } else { word.into() }
    }
}

/// The command of `line`, whatever is wrong with the rest of it.
pub fn command_of(line: &str) -> Result<&str, SyntaxError> {
    let mut words = plain_words(line);
    if words.next() != Some(MARKER) {
        return Err(SyntaxError::NoMarker);
    }
    words.next().ok_or(SyntaxError::NoCommand)
}

fn plain_words(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split_whitespace().map(|word| word.trim_matches(words::is_invisible));
    words.filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn malformed_lines_say_what_is_wrong() {
        let cases = [
            ("", SyntaxError::NoMarker),
            ("#dw jobdw", SyntaxError::NoMarker),
            ("#DWjobdw", SyntaxError::NoMarker),
            ("#DW ", SyntaxError::NoCommand),
            ("#DW jobdw a=1 a", SyntaxError::RepeatedKey("a".into())),
            ("#DW jobdw command=x", SyntaxError::ReservedKey),
            ("#DW jobdw type = xfs", SyntaxError::NoKey("=".into())),
            ("#DW jobdw a=1 #DW copy_in a=1", SyntaxError::SecondDirective("#DW".into())),
            ("#DW jobdw a=1; copy_in a=1", SyntaxError::SecondDirective("copy_in".into())),
        ];
        for (line, expected) in cases {
            assert_eq!(Directive::parse(line), Err(expected), "{line}");
        }
    }

    #[test]
    fn quotes_are_left_to_the_driver_whose_command_it_is() {
        let value = |line| Directive::parse(line).map(|it| it.value("a").unwrap().into_owned());
        assert_eq!(value("#DW copy_in a='b c'"), Ok("b c".into()));
        assert_eq!(value("#DW tune a='b c"), Ok("'b".into()));
    }

    proptest! {
        #[test]
        fn spacing_never_changes_the_words(
            arguments in prop::collection::btree_map("[a-z]{1,5}", prop::option::of("[!-~]{0,6}"), 0..5),
            gap in "[ \t\r\u{a0}]{1,3}",
        ) {
            let mut line = format!("{gap}#DW{gap}go{gap}");
            for (key, value) in &arguments {
                line += &value.as_ref().map_or(key.clone(), |value| format!("{key}={value}"));
                line += &gap;
            }
            let arguments = arguments.iter().map(|(k, v)| (k.as_str(), v.as_deref())).collect();
            prop_assert_eq!(Directive::parse(&line), Ok(Directive { command: "go", arguments }));
        }
    }
}
