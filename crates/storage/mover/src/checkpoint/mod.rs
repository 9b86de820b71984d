//! Checkpoints: a job's state, kept as generations that are each whole or not there.
//!
//! Each rank [saves](Checkpoint::save) its state into one hidden draft. One of them then
//! [publishes](Checkpoint::publish) the draft as a generation, by one rename. The next job
//! [restores](Checkpoint::restore) the newest. In every call the source of the [`Staging`] is the
//! state in the job's storage, and its destination is the checkpoint's folder.
//!
//! Every call is safe to repeat.

mod fingerprint;
mod generations;
mod publish;
mod watch;

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub use self::fingerprint::Fingerprint;
use self::fingerprint::Survey;
use self::generations::{OWN_NAMES, Series, rank_name};
pub use self::publish::Published;
pub use self::watch::{Member, Members};
use crate::clock;
use crate::ends::End;
use crate::error::Error;
use crate::failure::shorten;
use crate::progress::Progress;
use crate::staging::{Confined, Staging};
use crate::writers::Writers;

/// One rank's part in one round of saving.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Tells this job from every other. It has to be fit for a file's name.
    pub job: String,
    /// The folder that takes the job's generations if another job has added one meanwhile.
    pub diversion_folder: String,
    /// Later rounds have higher numbers.
    pub round: u32,
    /// This compute's place among the job's, from 0.
    pub rank: u32,
    /// How many there are.
    pub ranks: u32,
    /// The generation that the job began with, or 0.
    pub resumed: u32,
    /// The state that need not be saved again, if there is only one rank.
    pub saved: Option<Fingerprint>,
    /// Whether the job is still running, and may be writing its state.
    pub is_live: bool,
    /// A moment at which every rank has to have had the state that it saves.
    pub quiet_since: Option<SystemTime>,
}

/// What a rank found to begin with.
#[derive(Debug, Default)]
pub struct Restored {
    /// The newest generation, or 0 if there is none.
    pub generation: u32,
    /// Where the state came from, if there was any.
    pub from: Option<PathBuf>,
    /// The state as it now is in the job's storage.
    pub fingerprint: Fingerprint,
}

/// How a rank's save went, unless it failed.
#[derive(Debug, PartialEq)]
pub enum Saved {
    /// The draft has this state.
    Drafted(Fingerprint),
    /// The state has been saved before, or holds no file.
    Needless(Fingerprint),
    /// The job was writing it, as the text says.
    Busy(String),
}

impl Checkpoint {
    /// Copies this rank's part of the newest generation into the job's storage. A folder with no
    /// generation is copied as it is.
    pub fn restore(&self, staging: &Staging, progress: &Progress) -> Result<Restored, Error> {
        let (folder, mut restored) = (&staging.destination, Restored::default());
        let series = Series::open(folder)?;
        let (mut source, mut excluded) = (None, Vec::new());
        if let Some(series) = &series {
            match series.generations()?.iter().rfind(|it| it.is_whole) {
                Some(newest) if newest.manifest.ranks != self.ranks => {
                    return Err(Error::in_checkpoint(format_args!(
                        "{} holds the state of {} computes, but this job has {}; run on as many, or choose another destination",
                        shorten(&series.path.join(&newest.name)),
                        newest.manifest.ranks,
                        self.ranks,
                    )));
                }
                Some(newest) => {
                    restored.generation = newest.number;
                    source = series.state_in(newest, self.rank)?.map(|own| {
                        let slash = if own.at().hold_folder().is_ok() { "/" } else { "" };
                        folder.join(format_args!("{}/{}{slash}", newest.name, own.name.display()))
                    });
                }
                None if series.has_other_files()? => {
                    excluded = OWN_NAMES.map(String::from).into();
                    source = Some(Confined { path: format!("{}/", folder.path), ..folder.clone() });
                }
                None => {}
            }
        }
        if let Some(source) = source {
            restored.from = Some(source.beneath(&source.names()));
            let (destination, id) = (staging.source.clone(), staging.id);
            let back = Staging { source, excluded, destination, id, ..Staging::default() };
            Staging { create_destination: true, measures_room: true, ..back }
                .carry_out(None, progress)?;
        }
        restored.fingerprint = self.survey_if_there(staging, None)?.fingerprint;
        Ok(restored)
    }

    /// Copies this rank's state into the round's draft. It is an error if there is no source.
    pub fn save(&self, staging: &Staging, progress: &Progress) -> Result<Saved, Error> {
        let own = format!("{}/{}", self.draft_name(), rank_name(self.rank));
        let clear = || Series::open(&staging.destination)?.map_or(Ok(()), |it| self.withdraw(&it));
        clear()?;
        let writers = || self.is_live.then(Writers::now).transpose();
        let before = self.survey(staging, writers()?.as_ref());
        let is_absent = before.as_ref().map_or_else(Error::is_source_missing, |it| it.files == 0);
        // It may be between removing its old state and naming the new one.
        if is_absent
            && self.is_live
            && self.ranks > 1
            && self.has_had_state(&staging.destination)?
        {
            return Ok(Saved::Busy("one compute's state had gone".into()));
        }
        let before = before?;
        if let Some(reason) = before.unrest(self.quiet_since) {
            return Ok(Saved::Busy(reason));
        }
        if before.files == 0 || self.saved == Some(before.fingerprint) {
            return Ok(Saved::Needless(before.fingerprint));
        }
        clock::wait_past(before.newest);

        Series::create(&staging.destination.join(self.draft_name()))?;
        let into_draft = Staging {
            destination: staging.destination.join(own),
            index_directory: None,
            create_destination: false,
            resume: None,
            tries_once: self.is_live,
            ..staging.clone()
        };
        let copied = into_draft.carry_out(self.previous(&staging.destination)?, progress);
        let after = self.survey_if_there(staging, writers()?.as_ref());
        let unrest = after.as_ref().ok().and_then(|after| {
            let has_changed = after.fingerprint != before.fingerprint;
            after.unrest(None).or(has_changed.then(|| "it changed during the copy".into()))
        });
        let saved = match unrest {
            Some(reason) => Ok(Saved::Busy(reason)),
            None => copied.and(after).map(|after| Saved::Drafted(after.fingerprint)),
        };
        if !matches!(saved, Ok(Saved::Drafted(_))) {
            clear().ok();
        }
        saved
    }

    /// This rank's state in the job's own newest generation.
    fn previous(&self, folder: &Confined) -> Result<Option<End>, Error> {
        let Some(series) = Series::open(&self.home(folder)?)? else { return Ok(None) };
        let newest = series.generations()?.pop().filter(|it| it.manifest.job == self.job);
        newest.map_or(Ok(None), |newest| series.state_in(&newest, self.rank))
    }

    fn has_had_state(&self, folder: &Confined) -> Result<bool, Error> {
        let Some(series) = Series::open(&self.home(folder)?)? else { return Ok(false) };
        let newest = series.generations()?.into_iter().rfind(|it| it.is_whole);
        newest.map_or(Ok(false), |newest| Ok(series.state_in(&newest, self.rank)?.is_some()))
    }

    fn survey(&self, staging: &Staging, writers: Option<&Writers>) -> Result<Survey, Error> {
        Survey::of(&staging.find_source(&Progress::default())?, self.rank, writers)
    }

    fn survey_if_there(
        &self,
        staging: &Staging,
        writers: Option<&Writers>,
    ) -> Result<Survey, Error> {
        match self.survey(staging, writers) {
            Err(error) if error.is_source_missing() => Ok(Survey::default()),
            surveyed => surveyed,
        }
    }
}
