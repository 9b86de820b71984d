//! Bringing objects into a file system, and finding out what that would bring.

use std::fs::File;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crc_fast::Digest;
use futures::TryStreamExt;
use rustix::fs::{Advice, CWD, FallocateFlags, FileType, fadvise, fallocate};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::bucket::Object;
use super::inbox::{Inbox, file_at, is_copy_of};
use super::problem::Problem;
use super::run::{Run, TRIES, cut, in_parallel};
use super::selection::{Selected, Selection};
use super::transport::Stored;
use crate::contents::write_all;
use crate::dataset::Survey;
use crate::error::Error;
use crate::failure::{Action, Cause, During};
use crate::inode::PathAt;
use crate::size::Room;
use crate::split::digest;
use crate::{checksum, clock};

/// A larger object is fetched in ranges of this size.
const RANGE_BYTES: u64 = 32 << 20;
/// What a range counts as against the budget. It is written as it arrives.
const RANGE_WEIGHT: u64 = 8 << 20;
const PAGES_AHEAD: usize = 32;

/// One attempt at one object.
struct Transfer {
    run: Arc<Run>,
    object: Object,
    file: OwnedFd,
    /// The bytes that the progress has counted.
    moved: AtomicU64,
}

pub async fn download(run: Arc<Run>) -> Result<PathBuf, Error> {
    let mut selection = Selection::of(&run).await?;
    if run.staging.dry_run {
        return Ok(run.staging.destination.beneath(&run.staging.destination.names()));
    }
    let inbox = Arc::new(Inbox::open(&run.staging, selection.is_folder())?);
    let room = Room::of(&inbox.destination.folder).filter(|_| run.staging.measures_room);
    let (sender, mut pages) = mpsc::channel(PAGES_AHEAD);
    let list = async {
        let (sender, mut listed) = (sender, 0_u64);
        run.progress.listing_due();
        while let Some(page) = selection.next(&run).await {
            let bytes = page.iter().map(|it| it.object.length).fold(0, u64::saturating_add);
            listed = listed.saturating_add(bytes);
            run.progress.found(bytes);
            // The listing goes on, so that the message has the whole size.
            if room.is_none_or(|room| room.could_hold(listed)) {
                sender.send(page).await.ok();
            }
        }
        run.progress.listing_ended();
        listed
    };
    let fetch = async {
        let mut tasks = JoinSet::new();
        while let Some(page) = pages.recv().await {
            for selected in page.into_iter().take_while(|_| !run.is_halted()) {
                run.spawn(&mut tasks, bring(Arc::clone(&run), Arc::clone(&inbox), selected)).await;
            }
        }
        run.await_all_but(0, &mut tasks).await;
    };
    let (listed, ()) = tokio::join!(list, fetch);
    let too_small = room.filter(|room| !room.could_hold(listed));
    inbox.close(!run.progress.is_stopped() && too_small.is_none(), &run.failures);
    if let Some(room) = too_small {
        return Err(
            room.too_small(&run.staging.source.beneath(&run.staging.source.names()), listed)
        );
    }
    run.conclude().map(|()| inbox.destination.path.clone())
}

async fn bring(run: Arc<Run>, inbox: Arc<Inbox>, Selected { object, path, is_folder }: Selected) {
    let address = run.bucket.address(&object.key);
    let outcome = if is_folder {
        let made = inbox.make_folder(&path);
        made.map(|_| run.progress.finished(FileType::Directory)).map_err(Problem::from)
    } else if is_current(&run, inbox.destination.at(), &path, &object) {
        run.progress.found(object.length.wrapping_neg());
        run.progress.left_alone();
        Ok(())
    } else {
        let fetched = fetch(&run, &inbox, &path, object).await;
        fetched.map(|()| run.progress.finished(FileType::RegularFile))
    };
    match outcome {
        Err(Problem::Local(fault))
            if fault.action != Action::Read && fault.cause != Cause::FileAndFolder =>
        {
            let place = PathBuf::from_iter(
                inbox.destination.path.iter().chain(std::path::Path::new(&path)),
            );
            run.fail(&fault.into(), Action::Write, &place);
        }
        Err(problem) => run.fail(&problem, Action::Read, &address),
        Ok(()) => {}
    }
}

/// Whether the file at `path` from `top` is to be left alone.
fn is_current(run: &Run, top: PathAt, path: &str, object: &Object) -> bool {
    file_at(top, path).is_some_and(|(_, file)| {
        let second = |time| time / 1_000_000_000;
        let is_newer = second(clock::of_file(file.times.last_modification))
            > second(clock::of_machine(object.modified));
        is_copy_of(&file, object) && !run.staging.verifies || run.store.is_update && is_newer
    })
}

async fn fetch(
    run: &Arc<Run>,
    inbox: &Inbox,
    path: &str,
    mut object: Object,
) -> Result<(), Problem> {
    if inbox.keep_earlier(path, &object) {
        run.progress.copied(object.length);
        return Ok(());
    }
    if let Some(mut cached) = inbox.cached(path, &object).filter(|_| !run.staging.verifies) {
        let arrival = inbox.create(path)?;
        let mut copy = File::from(fcntl_dupfd_cloexec(&arrival.file, 0).during(Action::Write)?);
        if std::io::copy(&mut cached, &mut copy).is_ok_and(|bytes| bytes == object.length) {
            run.progress.copied(object.length);
            return Ok(arrival.finish(&object)?);
        }
    }
    let mut tries = 1..TRIES;
    // Only the answer for a whole object has its checksum.
    let mut needs_look = object.length > RANGE_BYTES && object.details.is_none();
    loop {
        if needs_look {
            let now = run.unless_halted(run.bucket.head(&object.key)).await?;
            let now = now.ok_or(Action::Read.because(Errno::NOENT))?;
            run.progress.found(now.length.wrapping_sub(object.length));
            object = now;
        }
        let arrival = inbox.create(path)?;
        let file = fcntl_dupfd_cloexec(&arrival.file, 0).during(Action::Write)?;
        let transfer = Transfer {
            run: Arc::clone(run),
            object: object.clone(),
            file,
            moved: AtomicU64::new(0),
        };
        let transfer = Arc::new(transfer);
        let Err(problem) = run.unless_halted(transfer.fill()).await else {
            return Ok(arrival.finish(&object)?);
        };
        run.progress.lost(transfer.moved.load(Ordering::Relaxed));
        let has_changed = problem.is_outdated() || problem.is_caused_by(Cause::Changed);
        let is_damaged =
            matches!(problem, Problem::Local(it) if it == Action::Read.because(Cause::Damaged));
        if !(has_changed || is_damaged) || tries.next().is_none() {
            return Err(if has_changed {
                Action::Read.because(Cause::Changed).into()
            } else {
                problem
            });
        }
        needs_look = true;
    }
}

impl Transfer {
    async fn fill(self: &Arc<Self>) -> Result<(), Problem> {
        let length = self.object.length;
        let mut stored = self.object.details.as_ref().and_then(|it| it.checksum);
        let sum = if length <= RANGE_BYTES {
            self.receive(None, &mut stored).await?
        } else {
            // Ranges that are written side by side would leave the file in pieces.
            fallocate(&self.file, FallocateFlags::empty(), 0, length).ok();
            let ranges = cut(length, RANGE_BYTES).map(|range| {
                let transfer = Arc::clone(self);
                async move {
                    let _turn = transfer.run.reserve(RANGE_WEIGHT).await;
                    let sum = transfer.receive(Some(range.clone()), &mut stored).await?;
                    // This starts the writing, which then goes on beside the rest of the download.
                    let bytes = (range.end - range.start).try_into().ok();
                    fadvise(&transfer.file, range.start, bytes, Advice::DontNeed).ok();
                    Ok(sum)
                }
            });
            checksum::joined(in_parallel(ranges).await?)
        };
        if stored.is_some_and(|Stored(_, wanted)| wanted != sum.finalize()) {
            return Err(Action::Read.because(Cause::Damaged).into());
        }
        match self.run.staging.verifies {
            true => Ok(checksum::read_back(&self.file, 0..length, &sum)?),
            false => Ok(()),
        }
    }

    /// Writes `range`, or else the whole object, and gives its checksum of the kind that is `stored`.
    async fn receive(
        &self,
        range: Option<Range<u64>>,
        stored: &mut Option<Stored>,
    ) -> Result<Digest, Problem> {
        let answer = self.run.bucket.get(&self.object, range.clone()).await?;
        if range.is_none() {
            *stored = answer.extensions.get().copied();
        }
        let mut sum = stored.map_or_else(checksum::usual, |Stored(kind, _)| Digest::new(kind));
        let (mut left, mut chunks) = (range.unwrap_or(0..self.object.length), answer.into_stream());
        while let Some(chunk) = chunks.try_next().await? {
            sum.update(&chunk);
            write_all(&self.file, &chunk, left.start).during(Action::Write)?;
            left.start += chunk.len() as u64;
            self.moved.fetch_add(chunk.len() as u64, Ordering::Relaxed);
            self.run.progress.copied(chunk.len() as u64);
        }
        match left.start == left.end {
            true => Ok(sum),
            false => Err(Action::Read.because(Cause::Damaged).into()),
        }
    }
}

/// Counts what a download would bring, and gives the paths that it would get.
pub async fn preview(run: Arc<Run>) -> Result<Vec<PathBuf>, Error> {
    let (mut selection, staging, mut paths) =
        (Selection::of(&run).await?, &run.staging, Vec::new());
    let root = staging.destination.open_root(Action::Write)?;
    let landing = staging.land_on(staging.found(&root), selection.is_folder(), None)?;
    let mut top = staging.destination.beneath(&landing.folder);
    top.extend(landing.name);
    while let Some(page) = selection.next(&run).await {
        for Selected { object, path, .. } in page.iter().filter(|it| !it.is_folder) {
            if is_current(&run, PathAt::new(&CWD, &top), path, object) {
                run.progress.left_alone();
                continue;
            }
            run.progress.count_planned(object.length, FileType::RegularFile);
            paths.push(top.iter().chain(std::path::Path::new(path)).collect());
        }
    }
    run.conclude().map(|()| paths)
}

pub async fn survey(run: Arc<Run>) -> Result<Survey, Error> {
    let (mut selection, mut survey) = (Selection::of(&run).await?, Survey::default());
    let (mut sample, mut last) = (None, String::new());
    while let Some(page) = selection.next(&run).await {
        for Selected { object, path, is_folder } in page {
            survey.add(
                digest((&path, &object.tag, object.modified)),
                (!is_folder).then_some(object.length),
            );
            // Keys come in order, so a folder is new if the last key did not lie in it.
            let folders =
                path.match_indices('/').filter(|(end, _)| !last.starts_with(&path[..=*end]));
            folders.for_each(|_| survey.add(0, None));
            last = path;
            sample = sample.or((object.length > 0).then_some(object));
        }
    }
    if let Some(object) = sample {
        let unread = run.bucket.get(&object, Some(0..1)).await.err().filter(|it| !it.is_outdated());
        unread.map_or(Ok(()), |it| {
            Err(it.refusing(Action::Read, &run.bucket.address(&object.key)))
        })?;
    }
    run.conclude().map(|()| survey)
}
