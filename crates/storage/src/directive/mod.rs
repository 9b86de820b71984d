//! `#DW` lines: their words, the rules that admit them, and what they ask for. All of it is pure.

pub mod capacity;
pub(crate) mod container;
pub(crate) mod request;
pub mod review;
pub(crate) mod rules;
pub mod script;
pub mod shipped;

pub const MARKER: &str = "#DW";

/// A directive split into words. There is no quoting.
#[derive(Debug, PartialEq)]
pub struct Directive<'a> {
    pub command: &'a str,
    /// A bare key has no value, while `key=` has an empty one.
    pub arguments: Vec<(&'a str, Option<&'a str>)>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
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
}

impl<'a> Directive<'a> {
    pub fn parse(line: &'a str) -> Result<Self, SyntaxError> {
        let mut words = line.split_whitespace();
        if words.next() != Some(MARKER) {
            return Err(SyntaxError::NoMarker);
        }
        let command = words.next().ok_or(SyntaxError::NoCommand)?;
        let mut arguments = Vec::new();
        for word in words {
            let (key, value) = word.split_once('=').map_or((word, None), |(k, v)| (k, Some(v)));
            match key {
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

    pub fn value(&self, key: &str) -> Option<&'a str> {
        self.arguments.iter().find(|(given, _)| *given == key)?.1
    }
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
        ];
        for (line, expected) in cases {
            assert_eq!(Directive::parse(line), Err(expected), "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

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
