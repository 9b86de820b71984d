//! Turning files into objects.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use crc_fast::Digest;
use futures::TryStreamExt;
use http::StatusCode;
use md5::{Digest as _, Md5};
use memmap2::MmapOptions;
use parking_lot::Mutex;
use rustix::fs::FileType;
use rustix::io::{Errno, fcntl_dupfd_cloexec};

use super::bucket::{Expected, Object};
use super::existing::Existing;
use super::outgoing::{Outgoing, for_each, top_key};
use super::problem::Problem;
use super::run::{Run, TRIES, cut, in_parallel};
use super::transport::Stored;
use crate::contents::wait_until_stable;
use crate::ends::Source;
use crate::error::Error;
use crate::failure::{Action, Cause, During, Fault};
use crate::inode::Status;
use crate::{checksum, clock};

/// A larger file goes in parts of at least this size.
const PART_BYTES: u64 = 16 << 20;
/// The allocator would keep freed buffers for each thread, far beyond the budget.
const LARGEST_ON_HEAP: usize = 128 << 10;
/// S3's limits.
const MOST_PARTS: u64 = 10_000;
const LARGEST_COPY: u64 = 5 << 30;
const PROBE: &str = ".warren-check";

/// One attempt at one file.
struct Transfer {
    run: Arc<Run>,
    key: String,
    file: File,
    status: Status,
    /// The bytes that the progress has counted.
    moved: AtomicU64,
}

/// The source, the key that it lands at, and what is there.
async fn find_ends(run: &Run) -> Result<(Arc<Source>, String, Arc<Existing>), Error> {
    let source = Arc::new(run.staging.find_source(&run.progress)?);
    let top =
        top_key(run, &source, run.staging.results.as_ref().map_or(0, |it| it.diversion)).await?;
    let existing = Existing::at(run, &top, source.status.is_folder()).await?;
    Ok((source, top, Arc::new(existing)))
}

pub async fn upload(run: Arc<Run>) -> Result<PathBuf, Error> {
    let (source, top, existing) = find_ends(&run).await?;
    let save = |file: Outgoing| {
        let (run, existing) = (Arc::clone(&run), Arc::clone(&existing));
        async move {
            match save(&run, &existing, &file).await {
                Err(it) if it.is_caused_by(Cause::Changed) && run.staging.leaves_busy_files => {}
                Err(Problem::Local(fault)) if fault.action == Action::Read => {
                    run.fail(&fault.into(), Action::Read, &file.path);
                }
                Err(problem) => run.fail(&problem, Action::Write, &run.bucket.address(&file.key)),
                Ok(()) => {}
            }
        }
    };
    if !run.staging.dry_run {
        for_each(&run, &source, &top, save).await?;
    }
    run.conclude().map(|()| run.bucket.address(&top))
}

async fn save(run: &Arc<Run>, existing: &Existing, file: &Outgoing) -> Result<(), Problem> {
    let mut there = run.unless_halted(existing.find(run, &file.key)).await?;
    let (mut counted, mut tries) = (file.status.length, 1..TRIES);
    if let Some(since) = run.staging.resume.filter(|_| counted > PART_BYTES) {
        // A user who may not list uploads can still save results.
        run.unless_halted(run.bucket.abort_since(&file.key, since)).await.ok();
    }
    loop {
        let transfer = Arc::new(Transfer::of(run, file)?);
        let length = transfer.status.length;
        run.progress.found(length.wrapping_sub(std::mem::replace(&mut counted, length)));
        if let Some(object) = &there {
            run.unless_halted(run.check_replaceable(object)).await?;
            if run.unless_halted(transfer.leaves(object)).await? {
                run.progress.found(length.wrapping_neg());
                run.progress.left_alone();
                return Ok(());
            }
        }
        let expected = match &there {
            _ if run.staging.results.is_none() => Expected::Anything,
            Some(object) => Expected::Tag(object.tag.clone()),
            None => Expected::Nothing,
        };
        let Err(problem) = transfer.send(expected).await else {
            run.progress.finished(FileType::RegularFile);
            return Ok(());
        };
        run.progress.lost(transfer.moved.load(Ordering::Relaxed));
        let may_settle = problem.is_caused_by(Cause::Changed) && !run.staging.leaves_busy_files;
        if !(may_settle || problem.is_outdated()) || tries.next().is_none() {
            return Err(problem);
        }
        // The object that is in the way may be this very one, if an answer was lost.
        there = run.unless_halted(run.bucket.head(&file.key)).await?;
    }
}

impl Transfer {
    fn of(run: &Arc<Run>, outgoing: &Outgoing) -> Result<Self, Fault> {
        let status = Status::of(&outgoing.file).during(Action::Read)?;
        wait_until_stable(&outgoing.file, &status);
        let file = fcntl_dupfd_cloexec(&outgoing.file, 0).during(Action::Read)?.into();
        Ok(Self {
            run: Arc::clone(run),
            key: outgoing.key.clone(),
            file,
            status,
            moved: AtomicU64::new(0),
        })
    }

    /// Whether `object` can stay in place of an upload.
    async fn leaves(&self, object: &Object) -> Result<bool, Problem> {
        let Run { staging, store, bucket, .. } = &*self.run;
        if store.is_update
            && clock::of_machine(object.modified)
                > clock::of_file(self.status.times.last_modification)
        {
            return Ok(true);
        }
        // A result has to count as arriving with the job's last copy, or a job that was submitted
        // since it did arrive would replace it.
        let is_from_this_copy =
            |since| bucket.transport.arrival(object.modified).is_between(since, None);
        let needs_renewal = staging.results.as_ref().is_some_and(|results| {
            !staging.leaves_busy_files && !results.own_since.is_some_and(is_from_this_copy)
        });
        let can_renew = (PART_BYTES..=LARGEST_COPY).contains(&object.length);
        Ok(!staging.verifies
            && (can_renew || !needs_renewal)
            && self.is_same_as(object).await?
            && (!needs_renewal || bucket.renew(object).await.is_ok()))
    }

    /// Whether a checksum shows that `object` has the file's bytes.
    async fn is_same_as(&self, object: &Object) -> Result<bool, Problem> {
        let length = self.status.length;
        if object.length != length {
            return Ok(false);
        }
        let is_same = if length <= PART_BYTES {
            // The tag of an object that was sent in one piece is its MD5, unless it is encrypted.
            let _turn = self.run.reserve(length).await;
            let sum = Md5::digest(self.read(0..length)?);
            object.tag.trim_matches('"')
                == String::from_iter(sum.iter().map(|it| format!("{it:02x}")))
        } else {
            let now = self.run.detailed(object).await?.filter(|it| it.tag == object.tag);
            let Some(Stored(kind, wanted)) = now.and_then(|it| it.details?.checksum) else {
                return Ok(false);
            };
            let file = fcntl_dupfd_cloexec(&self.file, 0).during(Action::Read)?;
            let sum = tokio::task::spawn_blocking(move || {
                checksum::of_range(&file, 0..length, Digest::new(kind))
            });
            sum.await.is_ok_and(|sum| sum == Ok(wanted))
        };
        Ok(is_same && self.check_unchanged().is_ok())
    }

    async fn send(self: &Arc<Self>, expected: Expected) -> Result<(), Problem> {
        let (run, length) = (&self.run, self.status.length);
        let (tag, sum) = if length <= PART_BYTES {
            run.unless_halted(async {
                let _turn = run.reserve(length).await;
                let bytes = self.read(0..length)?;
                self.check_unchanged()?;
                let sum = self.sum_to_verify(&bytes);
                let tag = run.bucket.put(&self.key, bytes, expected).await?;
                self.count(length);
                Ok((tag, sum))
            })
            .await?
        } else {
            self.send_in_parts(expected).await?
        };
        if run.staging.verifies { run.unless_halted(self.verify(tag, sum)).await } else { Ok(()) }
    }

    /// Gives the object's tag, and the checksum of what was sent.
    async fn send_in_parts(
        self: &Arc<Self>,
        expected: Expected,
    ) -> Result<(String, Digest), Problem> {
        let (run, key, length) = (&self.run, &self.key, self.status.length);
        let _slot = run.unless_halted(async { Ok(run.uploads.acquire().await) }).await?;
        // This is not cut short, or nobody would know of the upload.
        let upload = Arc::new(run.bucket.begin(key).await?);
        let parts = cut(length, PART_BYTES.max(length.div_ceil(MOST_PARTS))).enumerate().map(
            |(index, range)| {
                let (transfer, upload) = (Arc::clone(self), Arc::clone(&upload));
                async move {
                    let (run, length) = (&transfer.run, range.end - range.start);
                    run.unless_halted(async {
                        let _turn = run.reserve(length).await;
                        let bytes = transfer.read(range)?;
                        let sum = transfer.sum_to_verify(&bytes);
                        let part =
                            run.bucket.put_part(&transfer.key, &upload, index, bytes).await?;
                        transfer.count(length);
                        Ok((part, sum))
                    })
                    .await
                }
            },
        );
        let send = async {
            let (parts, sums): (Vec<_>, Vec<_>) = in_parallel(parts).await?.into_iter().unzip();
            self.check_unchanged()?;
            let tag = run.unless_halted(run.bucket.complete(key, &upload, parts, expected)).await?;
            Ok((tag, checksum::joined(sums)))
        };
        let sent = send.await;
        if sent.is_err()
            && let Err(problem) = run.bucket.abort(key, &upload).await
        {
            run.fail(&problem, Action::Abort, &run.bucket.address(key));
        }
        sent
    }

    async fn verify(&self, tag: String, sent: Digest) -> Result<(), Problem> {
        let length = self.status.length;
        let object =
            Object { key: self.key.clone(), length, modified: UNIX_EPOCH, tag, details: None };
        let (mut chunks, mut sum) =
            (self.run.bucket.get(&object, None).await?.into_stream(), checksum::usual());
        while let Some(chunk) = chunks.try_next().await? {
            sum.update(&chunk);
        }
        match sum.finalize() == sent.finalize() {
            true => Ok(()),
            false => Err(Action::Verify.because(Cause::Damaged).into()),
        }
    }

    fn sum_to_verify(&self, bytes: &[u8]) -> Digest {
        let mut sum = checksum::usual();
        sum.update(if self.run.staging.verifies { bytes } else { &[] });
        sum
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes, Fault> {
        let length = (range.end - range.start) as usize;
        let read = if length <= LARGEST_ON_HEAP {
            self.read_into(vec![0; length], range.start)
        } else {
            let buffer = MmapOptions::new().len(length).populate().map_anon();
            buffer.and_then(|buffer| self.read_into(buffer, range.start))
        };
        let cause = |error| Errno::from_io_error(&error).map_or(Cause::Changed, Cause::from);
        read.map_err(cause).during(Action::Read)
    }

    fn read_into<B>(&self, mut buffer: B, start: u64) -> std::io::Result<Bytes>
    where
        B: AsMut<[u8]> + AsRef<[u8]> + Send + 'static,
    {
        self.file.read_exact_at(buffer.as_mut(), start).map(|()| Bytes::from_owner(buffer))
    }

    fn check_unchanged(&self) -> Result<(), Fault> {
        let is_same =
            Status::current_version(&self.file).during(Action::Read)? == self.status.version();
        if is_same { Ok(()) } else { Err(Action::Read.because(Cause::Changed)) }
    }

    fn count(&self, bytes: u64) {
        self.moved.fetch_add(bytes, Ordering::Relaxed);
        self.run.progress.copied(bytes);
    }
}

/// Counts what an upload would send, and gives the addresses that it would get.
pub async fn preview(run: Arc<Run>) -> Result<Vec<PathBuf>, Error> {
    let ((source, top, existing), addresses) =
        (find_ends(&run).await?, Arc::new(Mutex::new(Vec::new())));
    let look = |file: Outgoing| {
        let (run, existing, addresses) =
            (Arc::clone(&run), Arc::clone(&existing), Arc::clone(&addresses));
        async move {
            let is_left = async {
                let Some(object) = existing.find(&run, &file.key).await? else { return Ok(false) };
                Transfer::of(&run, &file)?.leaves(&object).await
            };
            let address = run.bucket.address(&file.key);
            match run.unless_halted(is_left).await {
                Ok(true) => run.progress.left_alone(),
                Ok(false) => {
                    run.progress.count_planned(file.status.length, FileType::RegularFile);
                    addresses.lock().push(address);
                }
                Err(problem) => run.fail(&problem, Action::Write, &address),
            }
        }
    };
    for_each(&run, &source, &top, look).await?;
    run.conclude().map(|()| std::mem::take(&mut *addresses.lock()))
}

/// Tries each right that an upload needs, by listing and by beginning one that it aborts.
pub async fn probe(run: Arc<Run>) -> Result<(), Error> {
    let (bucket, key) = (&run.bucket, run.staging.destination.names().join("/"));
    let refuse = |action| {
        let place = bucket.address(&key);
        move |problem: Problem| problem.refusing(action, &place)
    };
    let prefix = if key.is_empty() { String::new() } else { format!("{key}/") };
    bucket.list(&prefix, None, 1, true).await.map_err(refuse(Action::Write))?;
    let mut probed = format!("{prefix}{PROBE}");
    let mut begun = bucket.begin(&probed).await;
    // The destination may be the one object that the user can write.
    if begun.as_ref().is_err_and(|it| it.has_status(StatusCode::FORBIDDEN))
        && run.staging.destination.path == key
        && !key.is_empty()
    {
        (begun, probed) = (bucket.begin(&key).await, key.clone());
    }
    bucket
        .abort(&probed, &begun.map_err(refuse(Action::Write))?)
        .await
        .map_err(refuse(Action::Abort))
}

/// Removes the parts that a killed upload has left.
pub async fn discard(run: Arc<Run>) -> Result<(), Error> {
    let since: SystemTime = run.staging.resume.unwrap_or_else(SystemTime::now);
    let source = Arc::new(run.staging.find_source(&run.progress)?);
    let top =
        top_key(&run, &source, run.staging.results.as_ref().map_or(0, |it| it.diversion)).await?;
    let clear = |file: Outgoing| {
        let run = Arc::clone(&run);
        async move {
            if file.status.length > PART_BYTES {
                run.bucket.abort_since(&file.key, since).await.ok();
            }
        }
    };
    for_each(&run, &source, &top, clear).await
}
