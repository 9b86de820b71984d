//! What a `save_kept` asks for.

use super::context::{Context, required};
use super::error::Error;
use super::submission::Submission;
use super::{Directive, SAVE_KEPT, command_of};

#[derive(Debug, PartialEq)]
pub struct SaveKept {
    pub name: String,
    /// The folder that is to take all that the storage holds. Without one, the copies that the job
    /// asked for are made.
    pub destination: Option<String>,
}

/// The `save_kept` among `lines`, if there is one, with its index.
pub fn find(lines: &[String], submission: &Submission) -> Option<(usize, Result<SaveKept, Error>)> {
    let index = lines.iter().position(|line| command_of(line) == Ok(SAVE_KEPT))?;
    Some(match lines {
        [line] => (index, read(line, Context { directives: &[], submission, is_new: true })),
        _ => (index, Err(Error::NotAlone(SAVE_KEPT.into()))),
    })
}

fn read(line: &str, context: Context) -> Result<SaveKept, Error> {
    const DESTINATION: &str = "destination";
    let (directive, mut destination) = (Directive::parse(line)?, None);
    for &(key, word) in directive.arguments.iter().filter(|(key, _)| *key != "name") {
        if key != DESTINATION {
            return Err(Error::NotAKeyOfSaving(key.into()));
        }
        let word = word.ok_or(Error::Missing(DESTINATION))?;
        destination = Some(context.global_path(key, word)?);
    }
    Ok(SaveKept { name: required(&directive, "name")?.into(), destination })
}
