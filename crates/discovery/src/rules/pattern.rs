//! Regular expressions in RE2's syntax, of bounded size.

use regex_lite::{Regex, RegexBuilder};

use super::Error;
use super::budget::Budget;
use super::error::within;

const MAX_TEXT: usize = 8 << 10;
const MAX_COMPILED: usize = 256 << 10;
const MAX_MEMORY: usize = 4 << 20;
const TOO_LARGE: &str = "it is too large; use fewer groups or smaller counts in {}";

/// Compiles an unanchored RE2 pattern.
pub fn pattern(text: &str) -> Result<Regex, Error> {
    Pattern::new(text, &Budget::default()).map(|pattern| pattern.regex)
}

/// A pattern, and what it costs to use.
pub struct Pattern {
    pub regex: Regex,
    /// The most that searching one byte can cost.
    pub weight: usize,
}

impl Pattern {
    pub fn new(text: &str, budget: &Budget) -> Result<Self, Error> {
        within(text.len(), MAX_TEXT, "bytes in a pattern")?;
        let refuse = |reason: &str| Error::Pattern { text: text.into(), reason: reason.into() };
        // The library does not tell a pattern's size, except by refusing it.
        let mut size = 1 << 10;
        let regex = loop {
            budget.spend(size)?;
            match RegexBuilder::new(text).size_limit(size).build().map_err(|e| e.to_string()) {
                Ok(regex) => break regex,
                Err(reason) if !reason.contains("size limit") => {
                    return Err(refuse(&with_advice(reason, text)));
                }
                Err(_) if size == MAX_COMPILED => return Err(refuse(TOO_LARGE)),
                Err(_) => size *= 2,
            }
        };
        // A search keeps a place for every group in every state.
        let memory = size * regex.captures_len();
        if memory > MAX_MEMORY {
            return Err(refuse(TOO_LARGE));
        }
        budget.spend(memory)?;
        Ok(Self { regex, weight: size >> 10 })
    }

    pub fn is_match(&self, text: &str, budget: &Budget) -> Result<bool, Error> {
        budget.spend(self.weight.saturating_mul(text.len() + 1))?;
        Ok(self.regex.is_match(text))
    }
}

/// Says what to write in place of the parts of RE2 that the library lacks.
fn with_advice(reason: String, text: &str) -> String {
    let advice = if reason.contains("Unicode") {
        "list the characters, as in [A-Za-z]"
    } else if reason.contains("escape") && text.contains(r"\Q") {
        r"in place of \Q and \E, put \ before each special character"
    } else if reason.contains("character class") && reason.contains("not supported") {
        r"inside brackets, put \ before [, &, - and ~"
    } else if reason.contains("decimal") || reason.contains("unclosed counted") {
        r"for a literal brace, write \{"
    } else {
        return reason;
    };
    format!("{reason}; {advice}")
}
