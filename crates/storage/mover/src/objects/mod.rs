//! Staging to and from an object store. [`Store`] has the calls that the crate has for files.
//!
//! One end of the [`Staging`] is an [address](crate::s3::Address), and the other is in a file
//! system. A caller may rely on this:
//!
//! - Requests go to the one server that it names, signed with the keys that it gives or with none.
//!   No redirection is followed, and no error holds a key.
//! - A file is one version of one object, and gets its name only when it is whole and synced.
//! - An object is replaced in one step, and an upload that fails takes its parts away.
//! - A key that cannot be a path, or a path that cannot be a key, fails the copy and is named.

mod bucket;
mod download;
mod existing;
mod inbox;
mod outgoing;
mod problem;
mod run;
mod selection;
mod transport;
mod upload;

use std::path::PathBuf;
use std::sync::Arc;

use self::run::Run;
use crate::dataset::Survey;
use crate::error::Error;
use crate::progress::Progress;
use crate::s3::Keys;
use crate::staging::{Checked, Decision, Staging};

/// A server, and how to use it.
#[derive(Clone, Default)]
pub struct Store {
    /// Its URL.
    pub endpoint: String,
    /// The region that requests are signed for.
    pub region: Option<String>,
    /// In PEM, the authorities to trust besides the machine's own.
    pub certificates: String,
    /// Without keys, requests are anonymous.
    pub keys: Option<Keys>,
    /// What the uploads are marked with. A result may replace an object that has this mark.
    pub writer: String,
    /// Another mark with which it may.
    pub other_writer: String,
    /// Whether a file or an object is left alone that is newer at the destination.
    pub is_update: bool,
}

impl Store {
    /// As [`crate::stage`].
    pub fn stage(&self, staging: &Staging, progress: &Arc<Progress>) -> Result<PathBuf, Error> {
        match staging.source.bucket() {
            Some(_) => Run::block_on(self, staging, progress, download::download),
            None => Run::block_on(self, staging, progress, upload::upload),
        }
    }

    /// As [`crate::preview`].
    pub fn preview(
        &self,
        staging: &Staging,
        progress: &Arc<Progress>,
    ) -> Result<Vec<PathBuf>, Error> {
        let mut paths = match staging.source.bucket() {
            Some(_) => Run::block_on(self, staging, progress, download::preview),
            None => Run::block_on(self, staging, progress, upload::preview),
        }?;
        paths.sort();
        Ok(paths)
    }

    /// As [`crate::decide`].
    pub fn decide(&self, staging: &Staging) -> Result<Decision, Error> {
        match staging.source.bucket() {
            Some(_) => Ok(Decision::default()),
            None => Run::block_on(self, staging, &Arc::default(), existing::decide),
        }
    }

    /// As [`crate::check`]. It does not look at the peers' places, so each of them has to.
    pub fn check(&self, staging: &Staging) -> Result<Checked, Error> {
        let peers_may_collide = staging.results.as_ref().is_some_and(|it| !it.peers.is_empty());
        let (decision, is_source_missing) = match self.decide(staging) {
            Err(error) if error.is_source_missing() => (Decision::default(), true),
            decided => (decided?, false),
        };
        Ok(Checked { decision, peers_may_collide, is_source_missing })
    }

    /// As [`crate::Confined::check_writable`], for the destination. It leaves no object.
    pub fn check_writable(&self, staging: &Staging) -> Result<(), Error> {
        Run::block_on(self, staging, &Arc::default(), upload::probe)
    }

    /// As [`crate::discard`].
    pub fn discard(&self, staging: &Staging) -> Result<(), Error> {
        match staging.source.bucket() {
            Some(_) => {
                inbox::discard(staging);
                Ok(())
            }
            None => Run::block_on(self, staging, &Arc::default(), upload::discard),
        }
    }

    /// As [`crate::dataset::survey`]. The right to read is tried on one object.
    pub fn survey(&self, staging: &Staging) -> Result<Survey, Error> {
        Run::block_on(self, staging, &Arc::default(), download::survey)
    }
}
