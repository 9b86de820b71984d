//! Filling in a profile's command line. The line is the administrator's and may use the shell; the
//! values put into it never can.
//!
//! A value that holds anything special is not written into the line at all. It travels in the
//! environment, where a shell takes it as text even if we have misread the line's quoting.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Error;
use super::command::{is_installed, search_path};

/// Programs that run the word after their `-c` as a script.
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ksh", "zsh", "su", "runuser"];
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
pub struct Line {
    /// For people: the values are in it, quoted.
    pub shown: String,
    script: String,
    environment: Vec<(String, String)>,
}

impl Line {
    /// Replaces each `$NAME` in one pass, the longest name first. Other `$` words are left to
    /// the shell.
    pub fn new(template: &str, variables: &Variables) -> Result<Self, Error> {
        let mut line =
            Self { shown: String::new(), script: String::new(), environment: Vec::new() };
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
                line.push_value(word, &mut reader)?;
            }
        }
        Ok(line)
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

    fn push_value(&mut self, value: &str, reader: &mut Reader) -> Result<(), Error> {
        let quoted = quote(value, reader.open());
        self.shown += &quoted;
        if is_plain(value) || value.is_empty() {
            self.script += &quoted;
        } else {
            let name = format!("WARREN_VALUE_{}", self.environment.len());
            self.script +=
                &reader.refer_to(&name).ok_or_else(|| Error::Unquotable(value.into()))?;
            self.environment.push((name, value.into()));
        }
        reader.take('_');
        Ok(())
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
    follows_shell: bool,
    /// Set while the word is a script for another shell.
    inner: Option<Box<Reader>>,
    /// Whether this command's arguments will be read again as a script.
    is_read_twice: bool,
}

impl Reader {
    fn open(&self) -> Option<char> {
        self.nesting.last().copied().filter(|mark| matches!(mark, '"' | '\''))
    }

    /// Text that gives the value of the environment variable `name` as one word, if any can.
    fn refer_to(&self, name: &str) -> Option<String> {
        match (&self.inner, self.open()) {
            _ if self.is_read_twice => None,
            (Some(inner), open) => Some(quote(&inner.refer_to(name)?, open)),
            (None, Some('"')) => Some(format!("${{{name}:?}}")),
            (None, Some(_)) => Some(format!("'\"${{{name}:?}}\"'")),
            (None, None) => Some(format!("\"${{{name}:?}}\"")),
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
                self.is_read_twice |= self.inner.is_some();
                self.end_word();
                self.nesting.push(next);
            }
            ('"', _) => self.nesting.push(next),
            (_, Some('"')) => self.take(next),
            ('\'', _) => self.nesting.push(next),
            (' ' | '\t', _) => self.end_word(),
            (';' | '&' | '|' | '\n', open) => {
                self.end_word();
                (self.follows_shell, self.inner) = (false, None);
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
        let starts_script = self.follows_shell && (is_flag || word == "--command");
        self.inner = starts_script.then(Box::default);
        self.follows_shell &= !starts_script && word != "--";
        self.follows_shell |= SHELLS.contains(&name);
        self.is_read_twice |= JOINERS.contains(&name);
    }
}

fn is_plain(value: &str) -> bool {
    !value.is_empty() && value.chars().all(|c| c.is_alphanumeric() || "/._-:,@%+".contains(c))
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
        let shown = |line, variables: &Variables| Line::new(line, variables).unwrap().shown;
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
            ("ssh host true; rsync -c $V x", true),
        ];
        for (line, takes_any) in cases {
            let takes = |value| Line::new(line, &Variables::default().with("V", value)).is_ok();
            assert_eq!((takes("/données/a.1"), takes("/a;b")), (true, takes_any), "{line}");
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
                r#"sh -ec 'printf %s "[$V]"'"#,
                r#"env /bin/sh -c "printf '[%s]' $V""#,
                r#"sh -c "printf %s \"[$V]\"""#,
                r#"sh -c 'printf "[%s]" '"$V""#,
                r#"sh -c 'printf "[%s]" "$1"' - $V"#,
                r#"sh -c "sh -c 'printf \"[%s]\" $V'""#,
            ];
            prop_assume!(!value.is_empty());
            let line = Line::new(&lines.join("\n"), &Variables::default().with("V", &value))?;
            let output = String::from_utf8(line.command().output()?.stdout)?;
            prop_assert_eq!(output, format!("[{value}]").repeat(lines.len()));
        }
    }
}
