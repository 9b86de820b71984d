//! Pinning a copy of a profile, so that later edits cannot affect a job.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use warren_api::dws::labels::OWNER_UID;
use warren_kit::{Cache, Key, Meta, Pass};
use warren_plan::outcome::Step;
use warren_storage_common::profiles::{Error, Profile, choose, on_offer};

/// The copy that has this `metadata`, which is made now if its owner has none yet.
pub async fn pin<P: Profile>(
    cache: &Cache<P>,
    pass: &Pass,
    metadata: ObjectMeta,
    name: Option<&str>,
) -> Step<Arc<P>> {
    let (key, owner) =
        (&Key::from(&metadata), metadata.labels.as_ref().and_then(|it| it.get(OWNER_UID)));
    if let Some(existing) = cache.get(pass, key) {
        if !existing.is_pinned() {
            return Err(Error::InTheWay(P::KIND, key.clone()).into());
        }
        if existing.label(OWNER_UID) == owner.map(String::as_str) {
            return Ok(existing);
        }
        return Err(warren_kit::Error::NotOurs { kind: P::KIND.into(), key: key.clone() }.into());
    }
    let mut copy = Arc::unwrap_or_clone(choose(&on_offer(cache, pass), name)?);
    *copy.metadata_mut() = metadata;
    copy.pin();
    Ok(cache.create(&copy).await?)
}
