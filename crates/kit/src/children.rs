//! Apply and prune: keeping the objects that belong to an owner as it wants them.
//!
//! An object belongs to the owner whose UID it carries in a label. Each family names that label,
//! as its API fixes it.

use std::sync::Arc;

use crate::{Cache, Error, Meta, Object, Pass, Result, finish_all};

impl<K: Object> Cache<K> {
    /// Creates an object that its owner will look for in this cache, to remove it. A create that
    /// fails may have been carried out, so this then returns only once the cache would show that.
    pub async fn create_child(&self, child: &K) -> Result<Arc<K>> {
        let created = self.create(child).await;
        if created.as_ref().is_err_and(|it| it.is_outage() || matches!(it, Error::Stale { .. })) {
            self.catch_up_on(&child.key()).await?;
        }
        created
    }

    /// Has `change` edit what is `existing`, or else `blank`, which is then created.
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

    /// Creates `wanted`, or lets `adjust` bring the existing object in line with it. A namesake
    /// with another value of `owner_label` is left alone, and is an error.
    pub async fn apply(
        &self,
        pass: &Pass,
        owner_label: &str,
        wanted: K,
        adjust: impl FnOnce(&mut K, K),
    ) -> Result<Arc<K>> {
        match self.get(pass, &wanted.key()) {
            None => self.create_child(&wanted).await,
            Some(existing) if existing.label(owner_label) != wanted.label(owner_label) => {
                Err(Error::NotOurs { kind: K::KIND.into(), key: wanted.key() })
            }
            Some(existing) if existing.is_deleting() => Ok(existing),
            Some(existing) => self.update(&existing, |existing| adjust(existing, wanted)).await,
        }
    }

    /// [`Self::apply`] for many at once. One failure does not keep the others from being tried.
    pub async fn apply_all(
        &self,
        pass: &Pass,
        owner_label: &str,
        wanted: Vec<K>,
        adjust: fn(&mut K, K),
    ) -> Result<Vec<Arc<K>>> {
        let each = wanted.into_iter().map(|wanted| self.apply(pass, owner_label, wanted, adjust));
        finish_all(each).await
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
        let doomed = unwanted();
        finish_all(doomed.iter().map(|object| self.delete(object))).await?;
        Ok(unwanted())
    }
}
