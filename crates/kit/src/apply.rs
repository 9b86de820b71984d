//! Making objects exist as they are wanted, from the writes in `writes`.
//!
//! For [`Cache::apply`] and [`Cache::prune`], an object belongs to the owner whose UID it carries
//! in a label. Each family names that label, as its API fixes it.

use std::sync::Arc;

use crate::{Cache, Error, Meta, Object, Pass, Result, finish_all};

impl<K: Object> Cache<K> {
    /// Creates `object` unless the API server has one of its name, and returns whichever is there.
    pub async fn create_if_absent(&self, object: &K) -> Result<Arc<K>> {
        match self.fetch(&object.key()).await? {
            Some(existing) => Ok(existing),
            None => match self.create(object).await {
                Err(stale @ Error::Stale { .. }) => self.fetch(&object.key()).await?.ok_or(stale),
                created => created,
            },
        }
    }

    /// Updates `existing` with `change`, or else creates `blank` as `change` leaves it.
    pub async fn create_or_update(
        &self,
        existing: Option<Arc<K>>,
        mut blank: K,
        change: impl FnOnce(&mut K),
    ) -> Result<Arc<K>> {
        match existing {
            Some(existing) => self.update(&existing, change).await,
            None => {
                change(&mut blank);
                self.create(&blank).await
            }
        }
    }

    /// Creates `wanted`, or lets `adjust` bring the existing object in line with it. An object of
    /// that name with another value of `owner_label` is left alone, and is an error.
    pub async fn apply(
        &self,
        pass: &Pass,
        owner_label: &str,
        wanted: K,
        adjust: impl FnOnce(&mut K, K),
    ) -> Result<Arc<K>> {
        match self.get(pass, &wanted.key()) {
            None => self.create(&wanted).await,
            Some(existing) if existing.label(owner_label) != wanted.label(owner_label) => {
                Err(Error::NotOurs { kind: K::KIND.into(), key: wanted.key() })
            }
            Some(existing) if existing.is_deleting() => Ok(existing),
            Some(existing) => self.update(&existing, |existing| adjust(existing, wanted)).await,
        }
    }

    /// Deletes the owner's objects that `keep` turns down, and returns those of them that have
    /// not gone yet.
    pub async fn prune(
        &self,
        pass: &Pass,
        owner_label: &'static str,
        owner_uid: &str,
        keep: impl Fn(&K) -> bool,
    ) -> Result<Vec<Arc<K>>> {
        let unwanted = || {
            let mut owned = self.labelled(pass, owner_label, owner_uid);
            owned.retain(|object| !keep(object));
            owned
        };
        let deleting = unwanted();
        finish_all(deleting.iter().map(|object| self.delete(object))).await?;
        Ok(unwanted())
    }
}
