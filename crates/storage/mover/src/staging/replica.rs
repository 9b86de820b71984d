//! Repeating a finished copy for another compute, without going back to its source.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Confined, Staging};
use crate::error::Error;
use crate::failure::{Action, Cause};
use crate::progress::Progress;

/// The same copy, as it has been made into another root on this machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Original {
    /// That root.
    pub root: PathBuf,
    /// Where the copy landed.
    pub landed: PathBuf,
    /// When it began. Whatever is older was there before.
    pub began: SystemTime,
}

impl Staging {
    /// Gives the destination what `original` brought, and returns where that landed. After a failure,
    /// `progress` is fit for a copy from the source itself.
    pub fn replicate(&self, original: &Original, progress: &Progress) -> Result<PathBuf, Error> {
        let Original { root, landed, began } = original;
        let rest = landed.strip_prefix(root).ok().and_then(|rest| rest.to_str());
        let rest =
            rest.ok_or_else(|| Error::refused(Action::Read.because(Cause::Outside), landed))?;
        let path = format!("{rest}{}", if landed.is_dir() { "/" } else { "" });
        let replica = Self {
            source: Confined { root: root.clone(), path: path.clone() },
            destination: Confined { root: self.destination.root.clone(), path },
            arrived_since: Some(*began),
            create_destination: true,
            id: self.id,
            resume: self.resume,
            verifies: self.verifies,
            ..Self::default()
        };
        let outcome = replica.carry_out(None, progress);
        // The first copy has said all that there is to say of the links.
        *progress.warnings.lock() = Default::default();
        outcome.inspect_err(|_| progress.rewind(&Default::default()))
    }
}
