//! Turning a round's draft into a generation, and removing what that supersedes.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, Mode, OFlags, renameat, symlinkat, unlinkat};
use rustix::io::Errno;

use super::Checkpoint;
use super::generations::{
    DRAFT, MANIFEST, Manifest, Series, generation_name, parse_name, rank_name,
};
use crate::durability::sync_names;
use crate::error::Error;
use crate::failure::{Action, shorten};
use crate::inode::PathAt;
use crate::staging::Confined;
use crate::{clock, drafts};

const LATEST: &str = "latest";
const WHOLE_GENERATIONS_KEPT: usize = 2;
/// Nothing else tells whether another job's draft is still being filled.
const DRAFT_LIFE: Duration = Duration::from_secs(7 * 86_400);

/// A new generation.
#[derive(Debug)]
pub struct Published {
    /// Where it is.
    pub path: PathBuf,
    /// Whether that is in the job's diversion folder.
    pub is_diverted: bool,
}

impl Checkpoint {
    /// Makes a generation of the draft, which has to hold the state of so many `drafted` ranks.
    /// Unless it `is_whole`, no job resumes from it.
    pub fn publish(
        &self,
        folder: &Confined,
        drafted: u32,
        is_whole: bool,
    ) -> Result<Published, Error> {
        let (top, place) = (Series::create(folder)?, self.home(folder)?);
        // This comes first, so that an earlier round that is late cannot come after this one.
        self.remove_drafts(&top, |round| round < self.round)?;
        let (home, is_diverted) = (Series::create(&place)?, place.path != folder.path);
        let name = match Series::open(&folder.join(self.draft_name()))? {
            Some(draft) => {
                self.seal(&draft, drafted)?;
                self.name_draft(&top, &home, is_whole)?
            }
            // An earlier attempt may have got past the rename.
            None => {
                let mut all = home.generations()?.into_iter();
                let own = all
                    .rfind(|it| (&it.manifest.job, it.manifest.round) == (&self.job, self.round));
                top.check(own.ok_or(Errno::NOENT), Action::Read, &self.draft_name())?.name
            }
        };
        home.check(sync_names(&home.folder), Action::Sync, "")?;
        // The generation is safe, and what fails from here on is made up for by the next.
        self.tidy(&home).ok();
        Ok(Published { path: home.path.join(name), is_diverted })
    }

    /// Removes the draft of this round, and of the job's earlier ones.
    pub fn discard(&self, folder: &Confined) -> Result<(), Error> {
        Series::open(folder)?.map_or(Ok(()), |top| self.remove_drafts(&top, |it| it <= self.round))
    }

    pub(super) fn draft_name(&self) -> String {
        format!("{DRAFT}{}-{}", self.job, self.round)
    }

    /// Takes this rank's state out of the draft.
    pub(super) fn withdraw(&self, top: &Series) -> Result<(), Error> {
        let name = self.draft_name();
        let removed = match top.at(&name).hold_folder() {
            Ok(_) if self.ranks == 1 => drafts::remove(top.at(&name)),
            Ok(draft) => drafts::remove(PathAt::new(&draft, &rank_name(self.rank))),
            Err(Errno::NOENT) => Ok(()),
            Err(errno) => Err(errno),
        };
        top.check(removed, Action::Write, &name)
    }

    /// Where the job's generations go. If two jobs shared a series, each would remove the other's.
    pub(super) fn home(&self, folder: &Confined) -> Result<Confined, Error> {
        let all = Series::open(folder)?.map_or(Ok(Vec::new()), |it| it.generations())?;
        let newest = all.iter().rfind(|it| it.is_whole);
        match newest.is_none_or(|it| it.manifest.job == self.job || it.number <= self.resumed) {
            true => Ok(folder.clone()),
            false => Ok(folder.join(&self.diversion_folder)),
        }
    }

    fn seal(&self, draft: &Series, drafted: u32) -> Result<(), Error> {
        let has_state = |rank: &u32| draft.at(&rank_name(*rank)).status().is_ok();
        let found = (0..self.ranks).filter(has_state).count();
        if found != drafted as usize {
            return Err(Error::in_checkpoint(format_args!(
                "{} has the state of {found} computes and not of {drafted}; they have to share one file system there",
                shorten(&draft.path)
            )));
        }
        let Self { job, round, ranks, .. } = self.clone();
        let manifest = Manifest { version: Manifest::VERSION, job, round, ranks };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC;
        let file = draft.at(MANIFEST).open_as(flags, Mode::from(0o666));
        let mut file = File::from(draft.check(file, Action::Create, MANIFEST)?);
        let written =
            writeln!(file, "{}", serde_json::json!(manifest)).and_then(|()| file.sync_all());
        let written = written.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO));
        draft.check(written.and_then(|()| sync_names(&draft.folder)), Action::Write, MANIFEST)
    }

    /// A generation is never empty, so the rename replaces none that has appeared meanwhile.
    fn name_draft(&self, top: &Series, home: &Series, is_whole: bool) -> Result<String, Error> {
        let last = home.names()?.iter().filter_map(|name| Some(parse_name(name)?.0)).max();
        let number = last.unwrap_or(0).max(self.resumed).saturating_add(1);
        let name = generation_name(number, is_whole);
        let renamed = renameat(&top.folder, self.draft_name(), &home.folder, &name);
        home.check(renamed, Action::Create, &name)?;
        Ok(name)
    }

    fn tidy(&self, home: &Series) -> Result<(), Error> {
        let all = home.generations()?;
        let whole = Vec::from_iter(all.iter().rev().filter(|it| it.is_whole));
        if let Some(newest) = whole.first()
            && home.at(LATEST).status().ok().is_none_or(|it| it.is_link())
        {
            let draft = self.draft_name();
            unlinkat(&home.folder, &draft, AtFlags::empty()).ok();
            let linked = symlinkat(&newest.name, &home.folder, &draft);
            linked.and_then(|()| renameat(&home.folder, &draft, &home.folder, LATEST)).ok();
        }
        let oldest_kept = whole.get(WHOLE_GENERATIONS_KEPT - 1).map_or(0, |it| it.number);
        let interrupted = all.iter().rfind(|it| !it.is_whole).map_or(0, |it| it.number);
        let mut superseded = all
            .iter()
            .filter(|it| it.number < oldest_kept || !it.is_whole && it.number < interrupted);
        superseded.try_for_each(|it| self.destroy(home, &it.name))
    }

    /// Removes this job's drafts of the rounds that `are_over`, and any job's that are long dead.
    fn remove_drafts(&self, top: &Series, are_over: impl Fn(u32) -> bool) -> Result<(), Error> {
        let too_old = clock::of_machine(SystemTime::now() - DRAFT_LIFE);
        for name in top.names()? {
            let Some((job, round)) = name.strip_prefix(DRAFT).and_then(|it| it.rsplit_once('-'))
            else {
                continue;
            };
            if job == self.job && round.parse().is_ok_and(&are_over) {
                self.destroy(top, &name)?;
            } else if job != self.job
                && top.at(&name).status().is_ok_and(|it| clock::of_file(it.changed) < too_old)
            {
                self.destroy(top, &name).ok();
            }
        }
        Ok(())
    }

    /// The folder loses its name first, so that nothing half-removed is taken for a generation. It
    /// becomes a draft of a round 0, which the next round clears if this one is cut short.
    fn destroy(&self, series: &Series, name: &str) -> Result<(), Error> {
        let doomed = format!("{DRAFT}{}-0", self.job);
        let remove = || drafts::remove(series.at(&doomed));
        let renamed =
            remove().and_then(|()| renameat(&series.folder, name, &series.folder, &doomed));
        match renamed {
            Ok(()) | Err(Errno::NOENT) => drop(remove()),
            failed => series.check(failed, Action::Write, name)?,
        }
        Ok(())
    }
}
