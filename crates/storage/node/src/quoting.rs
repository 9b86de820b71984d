//! How a shell reads a line, and how to quote a word for any point in it.

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh"];
/// Programs whose arguments are only text.
const PRINTERS: [&str; 3] = ["echo", "printf", "logger"];
/// Programs that join their arguments into a script, in which no quoting of ours survives.
const JOINERS: [&str; 5] = ["eval", "ssh", "rsh", "pdsh", "clush"];

/// Follows a shell through a line, far enough to know how a word would be read at any point.
#[derive(Default)]
pub struct Reader {
    /// The quotes and brackets that are open.
    nesting: Vec<char>,
    pub is_escaped: bool,
    follows_dollar: bool,
    word: String,
    last_word: String,
    /// Follows a word that comes after `-c`, in case it is a script for another shell.
    inner: Option<Box<Reader>>,
    is_printing: bool,
    /// Whether this command's arguments will be read again as a script.
    is_read_twice: bool,
    follows_pipe: bool,
    pub pipes_to_shell: bool,
}

impl Reader {
    pub fn open(&self) -> Option<char> {
        self.nesting.last().copied().filter(|mark| matches!(mark, '"' | '\''))
    }

    fn looks_like_script(&self) -> bool {
        self.word.contains(|c: char| c.is_whitespace() || ";&|<>(".contains(c))
    }

    fn script(&self) -> Option<&Self> {
        self.inner.as_deref().filter(|_| self.looks_like_script())
    }

    pub fn is_in_doubt(&self) -> bool {
        let may_be_script = self.looks_like_script() && !self.is_printing;
        self.is_read_twice || self.script().map_or(may_be_script, Self::is_in_doubt)
    }

    /// Text that gives the value of the environment variable `name` as one word.
    pub fn refer_to(&self, name: &str) -> String {
        match (self.script(), self.open()) {
            (Some(inner), open) => quote(&inner.refer_to(name), open),
            (None, Some('"')) => format!("${{{name}:?}}"),
            (None, Some(_)) => format!("'\"${{{name}:?}}\"'"),
            (None, None) => format!("\"${{{name}:?}}\""),
        }
    }

    pub fn read(&mut self, next: char) {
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
    pub fn take(&mut self, next: char) {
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

pub fn is_plain(value: &str) -> bool {
    // Elsewhere than in a path, `=` could make a word an assignment.
    let marks = if value.starts_with('/') { "/._-:,@%+=" } else { "/._-:,@%+" };
    !value.is_empty() && value.chars().all(|c| c.is_alphanumeric() || marks.contains(c))
}

/// `value` as literal text, at a point where `open` is the quote in force.
pub fn quote(value: &str, open: Option<char>) -> String {
    if is_plain(value) {
        return value.to_owned();
    }
    let around = open.map(String::from).unwrap_or_default();
    format!("{around}'{}'{around}", value.replace('\'', r"'\''"))
}
