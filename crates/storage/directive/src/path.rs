//! A path in a directive, read as a shell user expects, with no shell.
//!
//! Expansion is one pass over the word, so a variable's value is never expanded again, and is never
//! taken for a pattern.

use std::iter::Peekable;

use warren_mover::Pattern;
use warren_mover::s3::{self, Address, BadAddress};

use super::submission::{
    ARRAY_JOB_ID, ARRAY_TASK_ID, HOME, JOB_ID, SLURM_JOB_ID, SLURM_JOB_NAME, SLURM_SUBMIT_DIR,
    Submission, USER,
};
use super::words::{self, Piece, Quoting};
use crate::paths;
use crate::pod::{COMPLETION_INDEX, POD_NAME};

pub const JOB_PREFIX: &str = "DW_JOB_";
pub const PERSISTENT_PREFIX: &str = "DW_PERSISTENT_";
/// The kernel's limit.
const LONGEST_PATH: usize = 4095;
/// What has a meaning in a pattern, unless a backslash comes before it.
const SPECIAL: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

/// Each message completes "the path ...".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("is empty; if a shell expanded ${JOB_PREFIX}name, put the directive in single quotes")]
    Empty,
    #[error("holds {spelling}, which is not known here (there are {}); to mean the text itself, put it in single quotes", .known.join(", "))]
    Unknown { spelling: String, known: Vec<String> },
    #[error("holds {0}, but no shell runs; to mean the text itself, put it in single quotes")]
    NeedsShell(&'static str),
    #[error("may have ${0} only at its start, with a / or nothing after it")]
    MisplacedStorage(String),
    #[error("names storage, but not as a variable; write $ before it, outside single quotes")]
    InertStorage,
    #[error(
        "is relative, but this scheduler does not say where the job was submitted; start it with /"
    )]
    Relative,
    #[error(
        "looks like an address, but only s3://BUCKET/KEY is known; if it is a relative path, start it with ./"
    )]
    Address,
    #[error(transparent)]
    BadAddress(#[from] BadAddress),
    #[error("starts with a typographic quotation mark; use ' or \"")]
    CurlyQuote,
    #[error("climbs out of its file system")]
    Escapes,
    #[error(
        "has .. after a name, and would lead elsewhere if that name is a symbolic link; write the path without .."
    )]
    ParentOfName,
    #[error(
        "is not a valid pattern; check that each range runs upwards, as in [a-z], or to mean the text itself, put it in single quotes"
    )]
    BadPattern,
    #[error("holds a NUL character")]
    Nul,
    #[error("is longer than {LONGEST_PATH} bytes")]
    TooLong,
}

#[derive(Debug, PartialEq)]
pub struct Path {
    /// The variable of the storage that it lies in, such as `DW_JOB_scratch`.
    pub storage: Option<String>,
    /// As [`paths::normalise`] gives it: within that storage, or else absolute or an `s3://` address.
    pub plain: String,
    /// What to match beneath `plain`, with a backslash before what is only text. Empty if the path
    /// is no pattern.
    pub pattern: String,
    /// Whether it differs from one task of an array to the next.
    pub names_task: bool,
    /// Whether a `..` was resolved against a name that may be a symbolic link.
    climbs_from_name: bool,
}

struct Expansion<'a, I: Iterator<Item = Piece>> {
    pieces: Peekable<I>,
    submission: &'a Submission,
    storage: Option<String>,
    /// In the form of a pattern.
    text: String,
    /// How much of `text` is the folder where the job was submitted, which has no links in it.
    physical: usize,
    names_task: bool,
}

impl Path {
    /// `word` still has its quotes.
    pub fn read(word: &str, submission: &Submission) -> Result<Self, Error> {
        if word.starts_with(['“', '”', '‘', '’', '„', '«']) {
            return Err(Error::CurlyQuote);
        }
        let pieces = words::pieces(word).map_while(|piece| Some(piece.ok()?.1)).peekable();
        let mut expansion = Expansion {
            pieces,
            submission,
            storage: None,
            text: String::new(),
            physical: 0,
            names_task: false,
        };
        expansion.run()?;
        let Expansion { storage, mut text, physical, names_task, .. } = expansion;
        if storage.is_none() && s3::is_address(&text) {
            return Self::in_store(&text, names_task);
        }
        let climbs_from_name = (text[physical..].split('/'))
            .skip_while(|name| matches!(*name, "" | "." | ".."))
            .any(|name| name == "..");
        match &storage {
            Some(name) if !text.is_empty() && !text.starts_with('/') => {
                return Err(Error::MisplacedStorage(name.clone()));
            }
            None if !text.starts_with('/') => text = made_absolute(&text, submission)?,
            _ => {}
        }
        if text.contains('\0') {
            return Err(Error::Nul);
        }
        let (plain, pattern) = divided(&paths::normalise(&text).ok_or(Error::Escapes)?);
        match plain.len() + pattern.len() {
            ..=LONGEST_PATH => Ok(Self { storage, plain, pattern, names_task, climbs_from_name }),
            _ => Err(Error::TooLong),
        }
    }

    /// Reads an `s3://` address, in which a backslash makes the next character plain. Nothing in a key
    /// is resolved, since `a//b` and `a/b` are different objects.
    pub fn in_store(text: &str, names_task: bool) -> Result<Self, Error> {
        let Address { rest, .. } = Address::parse(text)?;
        let (key, pattern) = divided(rest);
        let plain = format!("{}{key}", &text[..text.len() - rest.len()]);
        Ok(Self { storage: None, plain, pattern, names_task, climbs_from_name: false })
    }

    /// What only a new job is refused for. A job that was admitted keeps the meaning that it had.
    pub fn check_new(&self) -> Result<(), Error> {
        if self.climbs_from_name {
            Err(Error::ParentOfName)
        } else if !self.pattern.is_empty() && Pattern::parse(&self.pattern).is_err() {
            Err(Error::BadPattern)
        } else {
            Ok(())
        }
    }
}

impl<I: Iterator<Item = Piece>> Expansion<'_, I> {
    fn run(&mut self) -> Result<(), Error> {
        if self.take('~', Quoting::None) {
            let user = self.take_while(Quoting::None, |c| c != '/');
            self.substitute(if user.is_empty() { HOME } else { "" }, format!("~{user}"), 0)?;
        }
        // Where an unquoted brace was opened.
        let mut brace = None;
        while let Some(piece) = self.pieces.next() {
            let Piece::Character(character, quoting) = piece else { continue };
            match (character, quoting) {
                (_, Quoting::Single) => self.push(character),
                ('$', _) => self.variable(quoting)?,
                ('%', _) => self.specifier(quoting)?,
                ('`', _) => return Err(Error::NeedsShell("a command in backquotes")),
                ('*' | '?' | '[' | ']', Quoting::None) => self.text.push(character),
                ('{', Quoting::None) => {
                    brace = Some(self.text.len());
                    self.push(character);
                }
                ('}', Quoting::None) => {
                    let within = brace.take().map_or("", |start| &self.text[start..]);
                    if within.contains(',') || within.contains("..") {
                        return Err(Error::NeedsShell("a list in braces"));
                    }
                    self.push(character);
                }
                _ => self.push(character),
            }
        }
        Ok(())
    }

    /// After a `$`.
    fn variable(&mut self, quoting: Quoting) -> Result<(), Error> {
        let is_braced = self.take('{', quoting);
        let mut name = self.take_while(quoting, is_in_name);
        let is_storage = [JOB_PREFIX, PERSISTENT_PREFIX].iter().any(|it| name.starts_with(it));
        if is_storage {
            // A storage's own name has a dash where its variable has an underscore.
            name += &self.take_while(quoting, |c| is_in_name(c) || c == '-');
        }
        if is_braced && (name.is_empty() || !self.take('}', quoting)) {
            return Err(Error::NeedsShell("a ${...} with more than a name in it"));
        } else if name.is_empty() {
            if self.take('(', quoting) {
                return Err(Error::NeedsShell("a command in $(...)"));
            }
            name = self.take_while(quoting, |c| "$?!#@*".contains(c));
            if name.is_empty() {
                self.push('$');
                return Ok(());
            }
        }
        if !is_storage {
            let meant = if name == "SLURM_JOBID" { SLURM_JOB_ID } else { &name };
            self.substitute(meant, format!("${name}"), 0)
        } else if self.text.is_empty() && self.storage.is_none() {
            self.storage = Some(name);
            Ok(())
        } else {
            Err(Error::MisplacedStorage(name))
        }
    }

    /// After a `%`. These are the specifiers of sbatch's `--output`.
    fn specifier(&mut self, quoting: Quoting) -> Result<(), Error> {
        const WIDEST: usize = 10;
        let digits = self.take_while(quoting, |c| c.is_ascii_digit());
        // A larger number is text, such as the %20 of a name that came from a URL.
        let width = if digits.is_empty() { Some(0) } else { digits.parse().ok() };
        let letter = width
            .filter(|width| *width <= WIDEST)
            .and_then(|_| "jAauxbJNnrSst".chars().find(|letter| self.take(*letter, quoting)));
        let is_array = self.submission.variable(ARRAY_JOB_ID).is_some();
        let name = match letter {
            None => {
                if digits.is_empty() {
                    self.take('%', quoting);
                }
                format!("%{digits}").chars().for_each(|character| self.push(character));
                return Ok(());
            }
            Some('A') if is_array => ARRAY_JOB_ID,
            Some('A') => SLURM_JOB_ID,
            Some('j') => JOB_ID,
            Some('a') => ARRAY_TASK_ID,
            Some('u') => USER,
            Some('x') => SLURM_JOB_NAME,
            Some(_) => "",
        };
        let width = width.filter(|_| ![USER, SLURM_JOB_NAME].contains(&name));
        self.substitute(name, format!("%{digits}{}", String::from_iter(letter)), width.unwrap_or(0))
    }

    fn substitute(&mut self, name: &str, spelling: String, width: usize) -> Result<(), Error> {
        let Some(value) = self.submission.variable(name) else {
            let known = self.submission.variables.keys().map(|name| format!("${name}"));
            let known = known.chain([format!("${JOB_PREFIX}name")]).collect();
            return Err(Error::Unknown { spelling, known });
        };
        self.names_task |= match self.submission.pod {
            Some(_) => [POD_NAME, COMPLETION_INDEX].contains(&name),
            None => [JOB_ID, SLURM_JOB_ID, ARRAY_TASK_ID].contains(&name),
        };
        let is_first = self.text.is_empty() && self.storage.is_none();
        self.text += &escaped(&format!("{value:0>width$}"));
        if is_first && name == SLURM_SUBMIT_DIR {
            self.physical = self.text.len();
        }
        // So that a long value, often repeated, costs no memory.
        if self.text.len() > 4 * LONGEST_PATH { Err(Error::TooLong) } else { Ok(()) }
    }

    fn push(&mut self, character: char) {
        self.text += &escaped(character.encode_utf8(&mut [0; 4]));
    }

    fn take(&mut self, character: char, quoting: Quoting) -> bool {
        self.pieces.next_if_eq(&Piece::Character(character, quoting)).is_some()
    }

    fn take_while(&mut self, quoting: Quoting, is_wanted: impl Fn(char) -> bool) -> String {
        let mut taken = String::new();
        while let Some(&Piece::Character(character, found)) = self.pieces.peek()
            && found == quoting
            && is_wanted(character)
        {
            taken.push(character);
            self.pieces.next();
        }
        taken
    }
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn escaped(text: &str) -> String {
    let each =
        text.chars().flat_map(|c| SPECIAL.contains(&c).then_some('\\').into_iter().chain([c]));
    each.collect()
}

/// Refuses what is much more likely a slip than the name of something in the job's folder.
fn made_absolute(text: &str, submission: &Submission) -> Result<String, Error> {
    let bare = text.trim_start_matches(['$', '\\', '{']);
    if text.is_empty() {
        Err(Error::Empty)
    } else if [JOB_PREFIX, PERSISTENT_PREFIX].iter().any(|prefix| bare.starts_with(prefix)) {
        Err(Error::InertStorage)
    } else if text.split('/').next().is_some_and(|first| first.contains(':')) {
        Err(Error::Address)
    } else {
        let folder = submission.folder.as_deref().filter(|folder| folder.starts_with('/'));
        Ok(format!("{}/{text}", escaped(folder.ok_or(Error::Relative)?)))
    }
}

/// The folders before the first name that has a wildcard, as plain text, and the rest.
fn divided(normal: &str) -> (String, String) {
    let (mut plain, mut characters) = (String::new(), normal.char_indices());
    // Where the current name starts in each, and whether it has an open bracket.
    let (mut start, mut plain_start, mut is_open) = (0, 0, false);
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' => plain.extend(characters.next().map(|(_, next)| next)),
            '*' | '?' | ']' if character != ']' || (is_open && !plain.ends_with('[')) => {
                plain.truncate(plain_start);
                return (plain, normal[start + 1..].into());
            }
            '/' => {
                (start, plain_start, is_open) = (at, plain.len(), false);
                plain.push(character);
            }
            _ => {
                is_open |= character == '[';
                plain.push(character);
            }
        }
    }
    (plain, String::new())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn slurm_task() -> Submission {
        Submission { folder: Some("/data/bob/r[1]".into()), ..Submission::default() }
            .with(USER, "bob")
            .with(HOME, "/home/bob")
            .with(JOB_ID, "42")
            .with(SLURM_JOB_ID, "42")
            .with(SLURM_JOB_NAME, "a* $USER%j")
            .with(ARRAY_JOB_ID, "40")
            .with(ARRAY_TASK_ID, "7")
    }

    /// As `storage:plain|pattern`, or the error.
    fn sketch(word: &str, submission: &Submission) -> String {
        match Path::read(word, submission) {
            Ok(Path { storage, plain, pattern, .. }) => {
                let storage = storage.map(|name| name + ":").unwrap_or_default();
                format!("{storage}{plain}|{pattern}").trim_end_matches('|').into()
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn paths_read_as_in_a_shell() {
        let cases = [
            ("/data/$USER/run-%j", "/data/bob/run-42"),
            ("/data/${USER}x/\"$USER\"x/$USER''x", "/data/bobx/bobx/bobx"),
            ("/d/%A_%3a-%u-$SLURM_JOBID", "/d/40_007-bob-42"),
            ("/d/%x", "/d/a* $USER%j"),
            ("'/d/$USER %j *'", "/d/$USER %j *"),
            (r"/d/\$USER\ \*", "/d/$USER *"),
            ("\"/d/my $USER *\"", "/d/my bob *"),
            ("/d/100%/a%20a%%j/$/{x}/[]", "/d/100%/a%20a%j/$/{x}/[]"),
            ("~", "/home/bob"),
            ("~/out/", "/home/bob/out/"),
            ("'~'/a~", "/data/bob/r[1]/~/a~"),
            ("../out", "/data/bob/out"),
            (".", "/data/bob/r[1]/"),
            ("./a:b", "/data/bob/r[1]/a:b"),
            ("${DW_JOB_s}", "DW_JOB_s:"),
            ("\"$DW_JOB_my-s/a b/\"", "DW_JOB_my-s:/a b/"),
            ("$DW_JOB_s/*.h5", "DW_JOB_s:|*.h5"),
            ("$DW_JOB_s/a'*'/**/r[0-9]?'?'/", r"DW_JOB_s:/a*|**/r[0-9]?\?/"),
            ("$DW_JOB_s/%x*", r"DW_JOB_s:|a\* $USER%j*"),
            ("in/*", "/data/bob/r[1]/in|*"),
        ];
        for (word, expected) in cases {
            assert_eq!(sketch(word, &slurm_task()), expected, "{word}");
        }
    }

    #[test]
    fn what_cannot_be_known_is_refused_by_name() {
        let flux = Submission::default().with(USER, "bob").with(JOB_ID, "ƒ2").with(HOME, "");
        let cases = [
            ("/d/$SCRATCH", "holds $SCRATCH, which is not known here (there are $HOME, $JOB_ID"),
            ("$HOME/x", "holds $HOME, which"),
            ("~/x", "holds ~, which"),
            ("~ann/x", "holds ~ann, which"),
            ("/d/%a", "holds %a, which"),
            ("/d/%N", "holds %N, which"),
            ("/d/$$", "holds $$, which"),
            ("/d/$1", "holds $1, which"),
            ("/d/$(date)", "holds a command in $(...)"),
            ("/d/`date`", "holds a command in backquotes"),
            ("/d/${USER:-x}", "holds a ${...} with more"),
            ("/d/{a,b}.h5", "holds a list in braces"),
            ("/d/$DW_JOB_s", "may have $DW_JOB_s only at its start"),
            ("$DW_JOB_s.out", "may have $DW_JOB_s only at its start"),
            ("'$DW_JOB_s/x'", "names storage, but not as a variable"),
            ("DW_JOB_s/x", "names storage, but not as a variable"),
            ("out", "is relative"),
            ("gs://bucket/key", "looks like an address"),
            ("“/d/out”", "starts with a typographic"),
            ("''", "is empty"),
            ("$DW_JOB_s/a/../..", "climbs out"),
            ("/a\0", "holds a NUL"),
            (&"/$USER".repeat(1100), "is longer than 4095 bytes"),
        ];
        for (word, expected) in cases {
            let outcome = sketch(word, &flux);
            assert!(outcome.starts_with(expected), "{word}: {outcome}");
        }
    }

    #[test]
    fn a_new_job_may_not_climb_from_a_name_or_have_a_broken_pattern() {
        let cases = [
            ("/data/latest/../config", Err(Error::ParentOfName)),
            ("'/data/latest/./..'", Err(Error::ParentOfName)),
            ("../latest/../config", Err(Error::ParentOfName)),
            ("~/../ann", Err(Error::ParentOfName)),
            ("$DW_JOB_s/*/../x", Err(Error::ParentOfName)),
            ("$SLURM_SUBMIT_DIR/a/../x", Err(Error::ParentOfName)),
            ("$SLURM_SUBMIT_DIR/../x", Ok(())),
            ("./../../x", Ok(())),
            ("/data/a..b/...", Ok(())),
            ("$DW_JOB_s/r[z-a]", Err(Error::BadPattern)),
            ("$DW_JOB_s/'r[z-a]'", Ok(())),
            ("$DW_JOB_s/r[a-z]", Ok(())),
        ];
        let submission = slurm_task().with(SLURM_SUBMIT_DIR, "/data/bob");
        for (word, expected) in cases {
            assert_eq!(Path::read(word, &submission).unwrap().check_new(), expected, "{word}");
        }
    }

    #[test]
    fn only_a_tasks_own_numbers_set_it_apart() {
        let cases =
            [("%a", true), ("%j", true), ("$JOB_ID", true), ("%A-%x", false), ("'%a'", false)];
        for (word, expected) in cases {
            assert_eq!(Path::read(word, &slurm_task()).unwrap().names_task, expected, "{word}");
        }
    }

    proptest! {
        #[test]
        fn a_value_and_a_quoted_name_stay_text(name in r#"x[a$%j*?\[\]{},~`'"\\ ]{0,12}"#) {
            let submission = Submission::default().with(USER, &name);
            for word in ["/d/$USER".into(), format!("/d/{}", words::quoted(&name))] {
                let path = Path::read(&word, &submission).unwrap();
                prop_assert_eq!((path.plain, path.pattern), (format!("/d/{name}"), String::new()));
            }
        }

        #[test]
        fn no_path_climbs(word in r#"(\$DW_JOB_s|~|)(/|\.\.|\*|a|%x|'|\\|\$\{|\}){0,10}"#) {
            if let Ok(path) = Path::read(&word, &slurm_task().with(SLURM_JOB_NAME, "../..")) {
                let whole = format!("{}/{}", path.plain, path.pattern);
                prop_assert!(whole.starts_with('/') && whole.split('/').all(|name| name != ".."));
            }
        }
    }
}
