//! Listing one kind of object and then watching it, for a cache or any other copy of the cluster.

use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event};

pub enum Change<T> {
    /// A whole listing, which replaces all that came before.
    Listed(Vec<T>),
    Applied(T),
    Deleted(Box<DynamicObject>),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Watcher(#[from] watcher::Error),
    #[error("no answer in {0:?}")]
    Timeout(Duration),
    #[error("the watch has ended")]
    Ended,
}

/// kube's watcher, with the pages of each listing put together.
pub struct Watch<T> {
    events: BoxStream<'static, watcher::Result<Event<DynamicObject>>>,
    /// What the listing in progress has brought so far.
    listing: Option<Vec<T>>,
    page_deadline: Duration,
}

impl<T> Watch<T> {
    pub fn new(
        events: impl Stream<Item = watcher::Result<Event<DynamicObject>>> + Send + 'static,
        page_deadline: Duration,
    ) -> Self {
        Self { events: events.boxed(), listing: None, page_deadline }
    }

    /// The next change; the first is a listing. `convert` gets each object as it arrives, so that
    /// only one page is ever held as JSON, and may skip it. After an error, the next call resumes.
    pub async fn next(
        &mut self,
        convert: impl Fn(DynamicObject) -> Option<T>,
    ) -> Result<Change<T>, Error> {
        loop {
            let deadline = if self.listing.is_some() { self.page_deadline } else { Duration::MAX };
            let event = tokio::time::timeout(deadline, self.events.next()).await;
            match event.map_err(|_| Error::Timeout(deadline))?.ok_or(Error::Ended)?? {
                Event::Init => self.listing = Some(Vec::new()),
                Event::InitApply(it) => self.listing.get_or_insert_default().extend(convert(it)),
                Event::InitDone => {
                    return Ok(Change::Listed(self.listing.take().unwrap_or_default()));
                }
                Event::Apply(object) => {
                    if let Some(object) = convert(object) {
                        return Ok(Change::Applied(object));
                    }
                }
                Event::Delete(object) => return Ok(Change::Deleted(object.into())),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::stream;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_listing_comes_whole_and_only_its_pages_have_a_deadline() {
        let object = |name: &str| {
            serde_json::from_value(serde_json::json!({ "metadata": { "name": name } })).unwrap()
        };
        let listed = |name| Event::InitApply(object(name));
        let events = [Event::Init, listed("lost"), Event::Init, listed("a"), listed("bad")];
        let watch = |last| {
            let events = Vec::from_iter(events.iter().cloned().chain(last).map(Ok));
            Watch::new(stream::iter(events).chain(stream::pending()), Duration::from_secs(30))
        };
        let name = |it: DynamicObject| it.metadata.name.filter(|name| name != "bad");

        assert!(matches!(watch(None).next(name).await, Err(Error::Timeout(_))));
        let mut whole = watch(Some(Event::InitDone));
        assert!(matches!(whole.next(name).await, Ok(Change::Listed(names)) if names == ["a"]));
        assert!(tokio::time::timeout(Duration::from_secs(3600), whole.next(name)).await.is_err());
    }
}
