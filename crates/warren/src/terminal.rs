//! Progress and messages, all on stderr. Off a terminal there are plain lines and no bars.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

pub const BYTES: &str = "{prefix:10} [{bar:30}] {binary_bytes}/{binary_total_bytes}, {binary_bytes_per_sec}, {eta} left";
pub const PERCENT: &str = "{prefix:10} [{bar:30}] {wide_msg}";
pub const SPINNER: &str = "{prefix:10} {spinner} {wide_msg}";

/// A closed terminal or pipe must not stop a job's clean-up, as a panic in `eprintln!` would.
pub fn say(line: impl Display) {
    writeln!(std::io::stderr(), "{line}").ok();
}

pub fn complain(problem: impl Display) {
    say(format_args!("warren: {problem}"));
}

pub fn is_interactive() -> bool {
    std::io::stderr().is_terminal()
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
    let text = text.as_ref().to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), String::from)
}

/// `1 file`, `2 files`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
