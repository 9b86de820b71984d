//! Filling in a profile's command line. The line is the administrator's and may use the shell; the
//! values put into it never can.
//!
//! A value that holds anything special is not written into the line at all. It travels in the
//! environment, where the shell takes it as text even if we have misread the line's quoting. That
//! does not protect it from a second shell, so a user's value is refused where one might read it.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Error;
use super::command::{is_installed, search_path};

/// Open MPI passes variables with this prefix on to ranks on other hosts.
const VALUE_PREFIX: &str = "OMPI_WARREN_VALUE_";
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh"];
/// Programs whose arguments are only text.
const PRINTERS: [&str; 3] = ["echo", "printf", "logger"];
/// Programs that join their arguments into a script, in which no quoting of ours survives.
const JOINERS: [&str; 5] = ["eval", "ssh", "rsh", "pdsh", "clush"];

/// The values of a line's `$NAME`s. Each is a list of words, and most are a list of one.
#[derive(Clone, Debug, Default)]
pub struct Variables(Vec<(String, Vec<String>)>);

impl Variables {
    pub fn with(self, name: &str, value: impl ToString) -> Self {
        self.with_words(name, vec![value.to_string()])
    }

    pub fn with_path(self, name: &str, path: &Path) -> Result<Self, Error> {
        Ok(self.with(name, text(path)?))
    }

    /// Sets `$DEVICE_LIST`, `$DEVICE_NUM`, and `$DEVICE1` onwards.
    pub fn with_devices(self, devices: &[PathBuf]) -> Result<Self, Error> {
        let devices = devices.iter().map(|device| text(device).map(String::from));
        let devices = devices.collect::<Result<Vec<_>, _>>()?;
        let each = devices.iter().zip(1..);
        let numbered = each.fold(self, |all, (device, n)| all.with(&format!("DEVICE{n}"), device));
        Ok(numbered.with("DEVICE_NUM", devices.len()).with_words("DEVICE_LIST", devices))
    }

    fn with_words(mut self, name: &str, words: Vec<String>) -> Self {
        self.0.retain(|(earlier, _)| earlier != name);
        self.0.push((name.into(), words));
        self
    }
}

fn text(path: &Path) -> Result<&str, Error> {
    path.to_str().ok_or_else(|| Error::Unservable(format!("{} is not UTF-8", path.display())))
}

/// A line with its variables filled in.
#[derive(Default)]
pub struct Line {
    /// For people: the values are in it, quoted.
    pub shown: String,
    script: String,
    environment: Vec<(String, String)>,
    /// A value that a second shell might take for syntax.
    exposed: Option<String>,
}

impl Line {
    /// Replaces each `$NAME` in one pass, the longest name first. Other `$` words are left to
    /// the shell.
    pub fn new(template: &str, variables: &Variables) -> Self {
        let mut line = Self::default();
        let (mut rest, mut reader) = (template, Reader::default());
        while let Some(next) = rest.chars().next() {
            rest = &rest[next.len_utf8()..];
            let is_here =
                |name: &String| next == '$' && !reader.is_escaped && rest.starts_with(name);
            let named = variables.0.iter().filter(|(name, _)| is_here(name));
            let Some((name, words)) = named.max_by_key(|(name, _)| name.len()) else {
                line.push(next, &mut reader);
                continue;
            };
            rest = &rest[name.len()..];
            for (index, word) in words.iter().enumerate() {
                if index > 0 {
                    line.push(' ', &mut reader);
                }
                line.push_value(word, &mut reader);
            }
        }
        reader.read('\n');
        if reader.pipes_to_shell {
            line.exposed = line.environment.first().map(|(_, value)| value.clone());
        }
        line
    }

    /// For values that a user chose.
    pub fn guarded(template: &str, variables: &Variables) -> Result<Self, Error> {
        let mut line = Self::new(template, variables);
        line.exposed.take().map_or(Ok(line), |value| Err(Error::Unquotable(value)))
    }

    pub fn command(&self) -> Command {
        let mut shell = Command::new(if is_installed("bash") { "bash" } else { "sh" });
        shell.args(["-c", &self.script]).env("PATH", search_path()).envs(self.environment.clone());
        shell
    }

    fn push(&mut self, next: char, reader: &mut Reader) {
        self.shown.push(next);
        self.script.push(next);
        reader.read(next);
    }

    fn push_value(&mut self, value: &str, reader: &mut Reader) {
        let quoted = quote(value, reader.open());
        self.shown += &quoted;
        if is_plain(value) || value.is_empty() {
            self.script += &quoted;
        } else {
            let name = format!("{VALUE_PREFIX}{}", self.environment.len());
            self.script += &reader.refer_to(&name);
            self.environment.push((name, value.into()));
            if reader.is_in_doubt() {
                self.exposed = Some(value.into());
            }
        }
        reader.take('_');
    }
}

/// Follows a shell through a line, far enough to know how a word would be read at any point.
#[derive(Default)]
struct Reader {
    /// The quotes and brackets that are open.
    nesting: Vec<char>,
    is_escaped: bool,
    follows_dollar: bool,
    word: String,
    last_word: String,
    /// Follows a word that comes after `-c`, in case it is a script for another shell.
    inner: Option<Box<Reader>>,
    is_printing: bool,
    /// Whether this command's arguments will be read again as a script.
    is_read_twice: bool,
    follows_pipe: bool,
    pipes_to_shell: bool,
}

impl Reader {
    fn open(&self) -> Option<char> {
        self.nesting.last().copied().filter(|mark| matches!(mark, '"' | '\''))
    }

    fn looks_like_script(&self) -> bool {
        self.word.contains(|c: char| c.is_whitespace() || ";&|<>(".contains(c))
    }

    fn script(&self) -> Option<&Self> {
        self.inner.as_deref().filter(|_| self.looks_like_script())
    }

    fn is_in_doubt(&self) -> bool {
        let may_be_script = self.looks_like_script() && !self.is_printing;
        self.is_read_twice || self.script().map_or(may_be_script, Self::is_in_doubt)
    }

    /// Text that gives the value of the environment variable `name` as one word.
    fn refer_to(&self, name: &str) -> String {
        match (self.script(), self.open()) {
            (Some(inner), open) => quote(&inner.refer_to(name), open),
            (None, Some('"')) => format!("${{{name}:?}}"),
            (None, Some(_)) => format!("'\"${{{name}:?}}\"'"),
            (None, None) => format!("\"${{{name}:?}}\""),
        }
    }

    fn read(&mut self, next: char) {
        let is_escaped = std::mem::take(&mut self.is_escaped);
        let follows_dollar =
            std::mem::replace(&mut self.follows_dollar, next == '$' && !is_escaped);
        match (next, self.nesting.last().copied()) {
            _ if is_escaped => self.take(next),
            ('\'', Some('\'')) | ('"', Some('"')) | ('`', Some('`')) | (')', Some('(')) => {
                self.nesting.pop();
            }
            (_, Some('\'')) => self.take(next),
            ('\\', _) => self.is_escaped = true,
            ('(', Some('"')) if !follows_dollar => self.take(next),
            ('(' | '`', _) => {
                // What a substitution prints would become part of the inner script.
                self.is_read_twice |= self.inner.is_some() || self.is_in_doubt();
                self.end_word();
                self.nesting.push(next);
            }
            ('"', _) => self.nesting.push(next),
            (_, Some('"')) => self.take(next),
            ('\'', _) => self.nesting.push(next),
            (' ' | '\t', _) => self.end_word(),
            (';' | '&' | '|' | '\n', open) => {
                self.end_word();
                (self.is_printing, self.inner, self.follows_pipe) = (false, None, next == '|');
                // An `&` may be part of a redirection, which does not end the command.
                self.is_read_twice &= open.is_some() || next == '&';
            }
            _ => self.take(next),
        }
    }

    /// Adds a character that stands for itself.
    fn take(&mut self, next: char) {
        self.word.push(next);
        if let Some(inner) = &mut self.inner {
            inner.read(next);
        }
    }

    fn end_word(&mut self) {
        let word = std::mem::take(&mut self.word);
        let Some(name) = word.rsplit('/').next().filter(|_| !word.is_empty()) else { return };
        let is_flag = word.starts_with('-') && !word.starts_with("--") && word.contains('c');
        self.pipes_to_shell |= self.inner.take().is_some_and(|mut inner| {
            inner.read('\n');
            inner.pipes_to_shell
        });
        self.inner = (is_flag || word == "--command").then(Box::default);
        self.is_printing |= PRINTERS.contains(&name);
        self.pipes_to_shell |= self.follows_pipe && (SHELLS.contains(&name) || name == "xargs");
        // As in `mpirun --mca plm_rsh_agent ssh`, which passes no arguments that way.
        self.is_read_twice |= JOINERS.contains(&name) && !self.last_word.ends_with("_agent");
        self.last_word = word;
    }
}

fn is_plain(value: &str) -> bool {
    // Elsewhere than in a path, `=` could make a word an assignment.
    let marks = if value.starts_with('/') { "/._-:,@%+=" } else { "/._-:,@%+" };
    !value.is_empty() && value.chars().all(|c| c.is_alphanumeric() || marks.contains(c))
}

/// `value` as literal text, at a point where `open` is the quote in force.
fn quote(value: &str, open: Option<char>) -> String {
    if is_plain(value) {
        return value.to_owned();
    }
    let around = open.map(String::from).unwrap_or_default();
    format!("{around}'{}'{around}", value.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_longest_name_wins_and_values_are_not_expanded_again() {
        let shown = |line, variables: &Variables| Line::new(line, variables).shown;
        let devices: Vec<_> = ('a'..='j').map(|name| PathBuf::from(format!("/{name}"))).collect();
        let variables = Variables::default().with("DEVICE", "$DEVICE10");
        let ten = variables.clone().with_devices(&devices).unwrap();
        let expanded = shown(r"$DEVICE10 $DEVICE1:$DEVICE $DEVICE_NUM $HOME \$DEVICE", &ten);
        assert_eq!(expanded, r"/j /a:'$DEVICE10' 10 $HOME \$DEVICE");
        let two = variables.with_devices(&["/a b".into(), "/c".into()]).unwrap();
        assert_eq!(shown("$DEVICE_LIST", &two), "'/a b' /c");
    }

    #[test]
    fn only_a_plain_value_may_go_where_it_would_be_read_twice() {
        let cases = [
            ("ssh host cp $V x", false),
            ("eval 2>&1 cp $V", false),
            ("sh -c '/usr/bin/ssh host ls $V'", false),
            (r#"sh -c "ls $(dirname $V)""#, false),
            (r#"sh -c "cd $(true; pwd); ls $V""#, false),
            ("ssh host true && ls $V", false),
            (r#"su --command="cp $V x""#, false),
            (r#"bash -c -- "cp $V x""#, false),
            (r#"srun --wrap "cp $(dirname $V) x""#, false),
            (r#"echo "cp $V x" | sudo sh"#, false),
            (r#"echo "copying $V" | tee log"#, true),
            ("mpirun --mca plm_rsh_agent ssh dcp $V x", true),
            ("ssh host true; rsync -c $V x", true),
        ];
        for (line, takes_any) in cases {
            let takes = |value| Line::guarded(line, &Variables::default().with("V", value)).is_ok();
            assert_eq!((takes("/données/year=2024"), takes("/a;b")), (true, takes_any), "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

        #[test]
        fn any_value_reaches_the_command_as_one_word(value in r#"[a-c $`'"\\;()*\n!#~é-]{0,10}"#) {
            let lines = [
                r#"printf '[%s]' $V"#,
                r#"printf %s "[$V]""#,
                r#"printf %s '[$V]'"#,
                r#"printf %s "$(printf '[%s]' $V)""#,
                r#"printf %s "`printf '[%s]' $V`""#,
                r#"printf '%.0s[%s]' -c $V"#,
                r#"sh -c 'printf "[%s]" $V'"#,
                r#"flock -s /dev/null -c "printf '[%s]' $V""#,
                r#"sh -ec 'printf %s "[$V]"'"#,
                r#"env /bin/sh -c "printf '[%s]' $V""#,
                r#"sh -c "printf %s \"[$V]\"""#,
                r#"sh -c 'printf "[%s]" '"$V""#,
                r#"sh -c 'printf "[%s]" "$1"' - $V"#,
                r#"sh -c "sh -c 'printf \"[%s]\" $V'""#,
            ];
            prop_assume!(!value.is_empty());
            let line = Line::guarded(&lines.join("\n"), &Variables::default().with("V", &value))?;
            let output = String::from_utf8(line.command().output()?.stdout)?;
            prop_assert_eq!(output, format!("[{value}]").repeat(lines.len()));
        }
    }
}
