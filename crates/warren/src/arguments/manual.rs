//! `warren man`.

use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::{Arguments, examples};
use crate::terminal::say;

pub fn write(folder: &Path) -> Result<()> {
    let command = examples::add_to(Arguments::command());
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(command, folder))
        .with_context(|| format!("cannot write the manual pages into {}", folder.display()))?;
    say(format_args!("Wrote warren.1 and a page for each command into {}", folder.display()));
    Ok(())
}
