//! Shell patterns, matched one name at a time as a walk goes down. This touches no file.

use std::ffi::OsStr;
use std::path::Path;

use regex_lite::{Regex, escape};

use crate::failure::Cause;

/// Each part has a bit in [`Position`].
const MOST_PARTS: usize = 63;

pub struct Pattern {
    parts: Vec<Part>,
    /// Whether the pattern ends in a slash.
    is_for_folders: bool,
    /// Whether a wildcard matches a leading dot.
    sees_hidden_names: bool,
}

enum Part {
    /// `**`: any number of folders that are not hidden.
    Descent,
    Name {
        regex: Regex,
        matches_hidden: bool,
    },
}

/// The parts that the names in a folder are to be tried against.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position(u64);

/// What a pattern makes of one name.
#[derive(Clone, Copy, Default)]
pub struct Step {
    pub matches_file: bool,
    pub matches_folder: bool,
    /// How to go on if the name is a folder's.
    pub inside: Option<Position>,
    /// How to go on if it is a link to a folder, which `**` does not follow.
    pub through_link: Option<Position>,
}

impl Step {
    pub const MATCH: Self =
        Self { matches_file: true, matches_folder: true, inside: None, through_link: None };
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, Cause> {
        let names: Vec<_> = text.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        if names.is_empty() || names.len() > MOST_PARTS || names.contains(&"..") {
            return Err(Cause::BadPattern);
        }
        let parts = names.iter().enumerate().map(|(index, &name)| {
            // A folder that matches is taken whole, so a last `**` has nothing to add to `*`.
            if name == "**" && index + 1 < names.len() {
                return Ok(Part::Descent);
            }
            let regex = Regex::new(&translate(name)).map_err(|_| Cause::BadPattern)?;
            Ok(Part::Name {
                regex,
                matches_hidden: name.starts_with('.') || name.starts_with(r"\."),
            })
        });
        let is_for_folders = text.ends_with('/') || text.ends_with("/.");
        let parts = parts.collect::<Result<_, Cause>>()?;
        Ok(Self { parts, is_for_folders, sees_hidden_names: false })
    }

    pub(crate) fn with_hidden_names(self) -> Self {
        Self { sees_hidden_names: true, ..self }
    }

    pub fn start(&self) -> Position {
        Position(self.reach(0))
    }

    pub fn step(&self, from: Position, name: &OsStr) -> Step {
        let name = name.to_string_lossy();
        let is_hidden = name.starts_with('.') && !self.sees_hidden_names;
        let (mut named, mut descended) = (0, 0);
        for (index, part) in self.parts.iter().enumerate().filter(|(n, _)| from.0 >> n & 1 == 1) {
            match part {
                Part::Descent if !is_hidden => descended |= self.reach(index),
                Part::Name { regex, matches_hidden }
                    if (*matches_hidden || !is_hidden) && regex.is_match(&name) =>
                {
                    named |= self.reach(index + 1);
                }
                _ => {}
            }
        }
        let end = 1 << self.parts.len();
        let position = |bits: u64| Some(Position(bits & !end)).filter(|rest| rest.0 != 0);
        Step {
            matches_file: named & end != 0 && !self.is_for_folders,
            matches_folder: named & end != 0,
            inside: position(named | descended),
            through_link: position(named),
        }
    }

    /// Whether `path` is a match, or lies in one.
    pub fn selects(&self, path: &Path, is_folder: bool) -> bool {
        let (mut position, mut names) = (Some(self.start()), path.iter().peekable());
        while let (Some(from), Some(name)) = (position, names.next()) {
            let step = self.step(from, name);
            if step.matches_file || step.matches_folder && (is_folder || names.peek().is_some()) {
                return true;
            }
            position = step.inside;
        }
        false
    }

    /// The part at `index`, and those that a `**` there may stand aside for.
    fn reach(&self, index: usize) -> u64 {
        let descents = self.parts[index..].iter().take_while(|part| matches!(part, Part::Descent));
        (index..=index + descents.count()).map(|index| 1 << index).sum()
    }
}

/// The regular expression for one name.
fn translate(name: &str) -> String {
    let (mut regex, mut rest) = (String::from("(?s)^"), name.chars());
    while let Some(next) = rest.next() {
        if let Some((class, after)) = (next == '[').then(|| class(rest.as_str())).flatten() {
            regex += &class;
            rest = after.chars();
            continue;
        }
        regex += &match next {
            '*' => ".*".into(),
            '?' => ".".into(),
            '\\' => plain(rest.next().unwrap_or(next)),
            _ => plain(next),
        };
    }
    regex + "$"
}

/// Translates what follows a `[`, and returns the text after its `]`. Without one it is plain.
fn class(text: &str) -> Option<(String, &str)> {
    let negated = text.strip_prefix(['!', '^']);
    let (mut members, mut rest) = (String::new(), negated.unwrap_or(text));
    loop {
        if let Some((named, after)) = rest.split_once(":]").filter(|_| rest.starts_with("[:")) {
            members += &format!("{named}:]");
            rest = after;
            continue;
        }
        let mut characters = rest.chars();
        members += &match characters.next()? {
            ']' if !members.is_empty() => {
                let negation = if negated.is_some() { "^" } else { "" };
                return Some((format!("[{negation}{members}]"), characters.as_str()));
            }
            '-' if !members.is_empty() && !characters.as_str().starts_with(']') => "-".into(),
            '\\' => plain(characters.next()?),
            member => plain(member),
        };
        rest = characters.as_str();
    }
}

fn plain(character: char) -> String {
    escape(character.encode_utf8(&mut [0; 4]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_match_as_in_a_shell() {
        // The pattern, the files that it selects, and some that it does not.
        let cases = [
            ("*.h5", "a.h5 a\nb.h5 d.h5/x", ".a.h5 d/a.h5 a.h5x"),
            (".*", ".a .d/x", "a"),
            ("r?sum?", "resume résumé", "rsum"),
            ("[a-c][!0-9]", "ax c-", "a1 dx"),
            ("[]-]x[[:digit:]]", "]x1 -x2", "ax1 ]xa"),
            ("[.]a", "", ".a"),
            (r"\*\[a]", "*[a]", "xa *a"),
            ("a[b", "a[b", "ab"),
            ("{a,b}+(", "{a,b}+(", "a+("),
            ("run*/out", "run1/out run/out/x", "run1/x/out run1"),
            ("**/o", "o a/o a/b/o", ".git/o a/.b/o"),
            ("a/**/**/o", "a/o a/b/c/o", "o"),
            ("a/**", "a/x a/d/.x", "a/.x a"),
            ("a**b", "ab axb", "a/b"),
            ("*/", "d/x", "f"),
        ];
        for (text, selected, others) in cases {
            let pattern = Pattern::parse(text).unwrap();
            for (paths, expected) in [(selected, true), (others, false)] {
                for path in paths.split(' ').filter(|path| !path.is_empty()) {
                    assert_eq!(pattern.selects(path.as_ref(), false), expected, "{text} on {path}");
                }
            }
        }
        for text in ["/", "*/../x", "[z-a]", &"*/".repeat(64)] {
            assert_eq!(Pattern::parse(text).err(), Some(Cause::BadPattern), "{text}");
        }
    }

    proptest! {
        #[test]
        fn an_escaped_name_matches_only_itself(name in r"[a*?\[\]!^\\{}é.-]{3,8}", other in "[a*?.]{1,4}") {
            let escaped: String = name.chars().flat_map(|character| ['\\', character]).collect();
            let pattern = Pattern::parse(&escaped).unwrap();
            prop_assert!(pattern.selects(name.as_ref(), false));
            prop_assert_eq!(pattern.selects(other.as_ref(), false), other == name);
        }
    }
}
