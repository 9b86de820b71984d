//! The objects that a source stands for, one page at a time.

use std::ffi::OsString;
use std::path::Path;

use http::StatusCode;
use rustix::io::Errno;

use super::bucket::{Object, PAGE, Page};
use super::problem::Problem;
use super::run::Run;
use crate::error::Error;
use crate::exclusions::Exclusions;
use crate::failure::{Action, Cause};
use crate::s3::is_plain_name;
use crate::staging::source::nearest_names;
use crate::view::View;

pub struct Selection {
    /// What the keys start with, or nothing if the source is one object.
    prefix: Option<String>,
    view: View,
    /// What has been listed and not yet handed out.
    page: Page,
}

/// An object, or the mark of a folder.
pub struct Selected {
    pub object: Object,
    /// From the top of the copy. It is empty if the object is all of it.
    pub path: String,
    pub is_folder: bool,
}

impl Selection {
    /// Fails unless the source exists.
    pub async fn of(run: &Run) -> Result<Self, Error> {
        let (staging, bucket, parsed) = (&run.staging, &run.bucket, run.staging.source_path());
        let (key, place) = (parsed.names.join("/"), staging.source.beneath(&parsed.names));
        let (pattern, excluded) = (staging.pattern()?, Exclusions::parse(&staging.excluded)?);
        let view = View { pattern, excluded, ..View::default() };
        let prefix = if key.is_empty() { String::new() } else { format!("{key}/") };
        let head = async {
            if parsed.ends_in_slash || key.is_empty() { Ok(None) } else { bucket.head(&key).await }
        };
        let both = async { Ok(tokio::join!(head, bucket.list_first(&prefix, PAGE))) };
        let refuse = |problem: Problem| problem.refusing(Action::Read, &place);
        let page = match run.unless_halted(both).await.map_err(refuse)? {
            (Ok(Some(_)), Ok(page)) if page.objects.iter().any(|it| it.key != prefix) => {
                return Err(Error::refused(Action::Read.because(Cause::FileAndFolder), &place));
            }
            // Anybody may be allowed to read an object, and nobody to list its bucket.
            (Ok(Some(object)), listed)
                if listed.as_ref().err().is_none_or(|it| it.has_status(StatusCode::FORBIDDEN)) =>
            {
                let page = Page { objects: vec![object], ..Page::default() };
                return Ok(Self { prefix: None, view, page });
            }
            // Only the answer to a listing says what is wrong.
            (_, Err(problem)) => return Err(refuse(problem)),
            (Err(problem), Ok(page)) if page.objects.is_empty() => return Err(refuse(problem)),
            (_, Ok(page)) => page,
        };
        if page.objects.is_empty() && !key.is_empty() {
            let (parent, last) = parsed.split();
            let error = Error::no_source(Errno::NOENT.into(), &place);
            return Err(suggest(run, error, parent, last.unwrap_or_default()).await);
        }

        let mut selection = Self { prefix: Some(prefix), view, page };
        while selection.view.pattern.is_some() && !selection.has_match() {
            selection.page.objects.clear();
            if !selection.list_more(run).await.map_err(refuse)? {
                let error = Error::no_source(Cause::NoMatch, &place.join(&staging.pattern));
                let first = staging.pattern.split('/').find(|name| *name != "**");
                return Err(suggest(run, error, &parsed.names, first.unwrap_or_default()).await);
            }
        }
        Ok(selection)
    }

    pub fn is_folder(&self) -> bool {
        self.prefix.is_some()
    }

    /// The next few, or nothing after the last. A key that is no path is a failure of the run's.
    pub async fn next(&mut self, run: &Run) -> Option<Vec<Selected>> {
        if self.page.objects.is_empty() {
            let place = run.bucket.address(self.prefix.as_deref().unwrap_or_default());
            let fail = |problem| run.fail(&problem, Action::Read, &place);
            self.list_more(run).await.map_err(fail).ok().filter(|has_more| *has_more)?;
        }
        let objects = std::mem::take(&mut self.page.objects);
        let selected = objects.into_iter().filter_map(|object| {
            let (path, is_folder) = self.select(&object)?;
            if self.is_folder() && !path.split('/').all(is_plain_name) {
                let odd = Action::Read.because(Cause::OddKey).into();
                run.fail(&odd, Action::Read, &run.bucket.address(&object.key));
                return None;
            }
            Some(Selected { path: path.into(), is_folder, object })
        });
        Some(selected.collect())
    }

    fn has_match(&self) -> bool {
        self.page.objects.iter().any(|object| self.select(object).is_some())
    }

    /// The object's path and whether it marks a folder, if it is part of the copy.
    fn select<'a>(&self, object: &'a Object) -> Option<(&'a str, bool)> {
        let Some(prefix) = &self.prefix else { return Some(("", false)) };
        let rest = object.key.strip_prefix(prefix)?;
        let is_folder = object.key.ends_with('/') && object.length == 0;
        let path = rest.strip_suffix('/').filter(|_| is_folder).unwrap_or(rest);
        let is_top = is_folder && rest.is_empty();
        (!is_top && self.view.selects(Path::new(path), is_folder)).then_some((path, is_folder))
    }

    /// Gives whether there was another page.
    async fn list_more(&mut self, run: &Run) -> Result<bool, Problem> {
        let Some((prefix, token)) = self.prefix.as_ref().zip(self.page.next.take()) else {
            return Ok(false);
        };
        self.page = run.unless_halted(run.bucket.list(prefix, Some(&token), PAGE, true)).await?;
        Ok(true)
    }
}

/// Adds the names in the folder `names` that are nearest to `wanted`.
async fn suggest(run: &Run, error: Error, names: &[&str], wanted: &str) -> Error {
    let prefix = String::from_iter(names.iter().flat_map(|name| [name, "/"]));
    let page =
        run.unless_halted(run.bucket.list(&prefix, None, PAGE, false)).await.unwrap_or_default();
    let keys = page.objects.iter().map(|it| &it.key).chain(&page.folders);
    let there = keys.filter_map(|key| Some(key.strip_prefix(&prefix)?.trim_end_matches('/')));
    error.suggest(nearest_names(there.filter(|name| !name.is_empty()).map(OsString::from), wanted))
}
