//! What a store has where an upload is to land, and whether the upload may replace that.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::bucket::{Object, PAGE};
use super::outgoing::{Outgoing, for_each, top_key};
use super::problem::Problem;
use super::run::Run;
use crate::error::Error;
use crate::failure::{Action, Cause};
use crate::results::{ObstacleKind, ReplacePolicy};
use crate::split::digest;
use crate::staging::Decision;

/// If there are more objects than this, each key is asked for by itself.
const MOST_LISTED: usize = 32 * PAGE;

#[derive(Default)]
pub struct Existing {
    objects: HashMap<String, Object>,
    /// The digests of the folders that those lie in.
    folders: HashSet<u64>,
    is_complete: bool,
}

impl Existing {
    /// What has the key `top`, or lies beneath it.
    pub async fn at(run: &Run, top: &str, is_folder: bool) -> Result<Self, Error> {
        let prefix = if top.is_empty() { String::new() } else { format!("{top}/") };
        let look = async {
            let head = async { if top.is_empty() { Ok(None) } else { run.bucket.head(top).await } };
            let list = run.bucket.list_first(&prefix, if is_folder { MOST_LISTED } else { 1 });
            let (own, page) = tokio::join!(head, list);
            Ok((page?, own?))
        };
        let refuse = |it: Problem| it.refusing(Action::Write, &run.bucket.address(top));
        let (page, own) = run.unless_halted(look).await.map_err(refuse)?;
        let folders = page.objects.iter().flat_map(|it| folders_of(&it.key)).map(digest).collect();
        let objects = page.objects.into_iter().chain(own).map(|it| (it.key.clone(), it)).collect();
        Ok(Self { objects, folders, is_complete: page.next.is_none() || !is_folder })
    }

    /// The object that has `key`. A file and a folder of one name are refused, as in a file system.
    pub async fn find(&self, run: &Run, key: &str) -> Result<Option<Object>, Problem> {
        match self.objects.get(key) {
            Some(object) => Ok(Some(object.clone())),
            None if self.folders.contains(&digest(key)) => {
                Err(Action::Create.because(Cause::FolderInTheWay).into())
            }
            None if folders_of(key).any(|it| self.objects.contains_key(it)) => {
                Err(Action::Create.because(Cause::FileInTheWay).into())
            }
            None if self.is_complete => Ok(None),
            None => run.bucket.head(key).await,
        }
    }
}

fn folders_of(key: &str) -> impl Iterator<Item = &str> {
    key.match_indices('/').map(|(end, _)| &key[..end])
}

impl Run {
    /// `object` with its details, if it is still there.
    pub async fn detailed(&self, object: &Object) -> Result<Option<Object>, Problem> {
        if object.details.is_some() {
            Ok(Some(object.clone()))
        } else {
            self.bucket.head(&object.key).await
        }
    }

    /// Halts the copy if it is one of results, and they may not replace `object`.
    pub async fn check_replaceable(&self, object: &Object) -> Result<(), Problem> {
        let Some(results) = &self.staging.results else { return Ok(()) };
        let (address, arrival) =
            (self.bucket.address(&object.key), self.bucket.transport.arrival(object.modified));
        if ReplacePolicy::new(results, Default::default()).covers(&address, arrival) {
            return Ok(());
        }
        // A store's times are too coarse to tell the job's own objects by.
        let own = [&self.store.writer, &self.store.other_writer];
        match self.detailed(object).await?.and_then(|it| it.details) {
            Some(details) if details.writer.is_empty() || !own.contains(&&details.writer) => {
                self.obstruct(ObstacleKind::Collision.at(&address));
                Err(Problem::Halted)
            }
            _ => Ok(()),
        }
    }
}

/// Finds the first place where the whole upload replaces only what it may.
pub async fn decide(run: Arc<Run>) -> Result<Decision, Error> {
    let source = Arc::new(run.staging.find_source(&run.progress)?);
    let Some(results) = run.staging.results.clone() else { return Ok(Decision::default()) };
    let mut decision = Decision { diversion: results.diversion, obstacle: None };
    loop {
        let top = top_key(&run, &source, decision.diversion).await?;
        let existing = Arc::new(Existing::at(&run, &top, source.status.is_folder()).await?);
        if existing.objects.is_empty() {
            return Ok(decision);
        }
        let look = |file: Outgoing| {
            let (run, existing) = (Arc::clone(&run), Arc::clone(&existing));
            // What cannot be found out here, the upload asks again.
            async move {
                if let Ok(Some(object)) = run.unless_halted(existing.find(&run, &file.key)).await {
                    run.unless_halted(run.check_replaceable(&object)).await.ok();
                }
            }
        };
        for_each(&run, &source, &top, look).await?;
        let Some(obstacle) = run.take_obstacle() else { return Ok(decision) };
        decision.pass(obstacle, &results)?;
    }
}
