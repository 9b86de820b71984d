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
use super::quoting::{Reader, is_plain, quote};

/// Open MPI passes variables with this prefix on to ranks on other hosts.
const VALUE_PREFIX: &str = "OMPI_WARREN_VALUE_";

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
        #![proptest_config(ProptestConfig::with_cases(64))]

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
