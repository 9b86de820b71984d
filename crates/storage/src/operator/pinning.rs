//! Pinning a copy of a profile, so that later edits cannot affect a job.

use std::sync::Arc;

use warren_api::dws::labels::OWNER_UID;
use warren_kit::{Cache, Key, Meta, Pass};

use super::ownership::{Owner, owned_by};
use crate::outcome::Step;
use crate::profiles::{Error, Profile, choose, on_offer};

/// The copy at `key`, which is made now if `owner` has none yet.
pub async fn pin<P: Profile>(
    cache: &Cache<P>,
    pass: &Pass,
    owner: &impl Owner,
    key: &Key,
    name: Option<&str>,
) -> Step<Arc<P>> {
    if let Some(existing) = cache.get(pass, key) {
        if !existing.is_pinned() {
            return Err(Error::InTheWay(P::KIND, key.clone()).into());
        }
        if existing.label(OWNER_UID) == Some(owner.uid()) {
            return Ok(existing);
        }
        return Err(warren_kit::Error::NotOurs { kind: P::KIND.into(), key: key.clone() }.into());
    }
    let mut copy = Arc::unwrap_or_clone(choose(&on_offer(cache, pass), name)?);
    *copy.metadata_mut() = owned_by(owner, key);
    copy.pin();
    Ok(cache.create_child(&copy).await?)
}
