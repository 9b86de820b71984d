//! `warren completions`.

use std::io;

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::Arguments;
use crate::terminal;

pub fn print(shell: Shell) -> io::Result<()> {
    // The generators would offer hidden commands too, and panic on a closed pipe.
    let all = Arguments::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set());
    let mut command = Command::new("warren").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, all.get_name(), &mut script);
    terminal::print(|out| out.write_all(&script))
}
