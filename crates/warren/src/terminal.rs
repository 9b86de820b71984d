//! Results on stdout, and progress and messages on stderr. Off a terminal there are plain lines,
//! with no bars and no colour.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::time::Duration;

use anstream::{AutoStream, ColorChoice};
use indicatif::{ProgressBar, ProgressStyle};
pub use warren_insight::text::counted;

use crate::arguments::Listing;

pub const BYTES: &str = "{prefix:10} [{bar:30}] {binary_bytes}/{binary_total_bytes}, {binary_bytes_per_sec}, {eta} left";
pub const PERCENT: &str = "{prefix:10} [{bar:30}] {wide_msg}";
pub const SPINNER: &str = "{prefix:10} {spinner} {wide_msg}";

/// Writes a command's result. It is no failure if the reader, such as `head`, has seen enough.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

pub fn print_text(text: &str) -> io::Result<()> {
    print(|out| out.write_all(text.as_bytes()))
}

/// Writes a command's result as JSON, or as the text that `render` gives.
pub fn report(
    output: Listing,
    result: &impl serde::Serialize,
    render: impl FnOnce() -> String,
) -> anyhow::Result<()> {
    Ok(print_text(&match output {
        Listing::Text => render(),
        Listing::Json => serde_json::to_string_pretty(result)? + "\n",
    })?)
}

/// Whether results may be in colour: on a terminal or with `CLICOLOR_FORCE`, never with `NO_COLOR`.
pub fn has_colour() -> bool {
    AutoStream::choice(&io::stdout()) != ColorChoice::Never
}

/// `text` with whatever a terminal would act on spelt out, apart from tabs and line ends.
pub fn escape_controls(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() && !"\t\n".contains(character) {
            true => shown.extend(character.escape_unicode()),
            false => shown.push(character),
        }
    }
    shown
}

/// A closed terminal or pipe must not stop a job's clean-up, as a panic in `eprintln!` would.
pub fn say(line: impl Display) {
    writeln!(io::stderr(), "{}", escape_controls(&line.to_string())).ok();
}

pub fn print_error(problem: impl Display) {
    say(format_args!("warren: {problem}"));
}

pub fn is_interactive() -> bool {
    io::stderr().is_terminal()
}

/// Asks `question`, to which only "y" or "yes" agrees. Off a terminal there is nobody to ask, and
/// the answer is yes.
pub fn confirm(question: impl Display) -> bool {
    if !is_interactive() || !io::stdin().is_terminal() {
        return true;
    }
    write!(io::stderr(), "{} [y/N] ", escape_controls(&question.to_string())).ok();
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).ok();
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

/// A bar that clears itself when it is dropped.
pub fn bar(template: &str, prefix: impl Into<String>, length: u64) -> ProgressBar {
    let bar = ProgressBar::new(length).with_style(style(template)).with_prefix(prefix.into());
    if is_interactive() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

pub fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .expect("the templates are constants")
        .progress_chars("=> ")
}

/// `text` as one word of a shell command that the user is invited to paste.
pub fn quoted(text: impl AsRef<std::ffi::OsStr>) -> String {
    warren_insight::text::quoted(&text.as_ref().to_string_lossy())
}
