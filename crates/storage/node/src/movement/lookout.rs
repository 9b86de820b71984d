//! The process that tells a worker which files its job is writing. The worker has become the user,
//! and so cannot see into a program that runs under `sg` or is setuid.
//!
//! The lookout stays root. It answers each line, which is a user's id, with a line of JSON, and ends
//! when its input closes.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use parking_lot::Mutex;

/// The hidden subcommand under which the program calls [`serve`].
pub const SUBCOMMAND: &str = "copy-lookout";

pub(super) fn start(user: u32) -> io::Result<()> {
    let mut command = Command::new("/proc/self/exe");
    let mut child = command
        .arg0("warren")
        .arg(SUBCOMMAND)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let pipes = child.stdin.take().zip(child.stdout.take().map(BufReader::new));
    let pipes = Mutex::new(pipes.ok_or(ErrorKind::BrokenPipe)?);
    warren_mover::set_lookout(Box::new(move || {
        let ((questions, answers), mut line) = (&mut *pipes.lock(), String::new());
        writeln!(questions, "{user}")?;
        answers.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }));
    Ok(())
}

/// The `main` of a lookout.
pub fn serve() -> io::Result<()> {
    for line in io::stdin().lines() {
        let files = warren_mover::files_written_by(line?.parse().map_err(io::Error::other)?)?;
        writeln!(io::stdout(), "{}", serde_json::to_string(&files)?)?;
    }
    Ok(())
}
