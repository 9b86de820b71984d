//! Finding the profile that an object refers to.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use warren_api::nnf::PROFILE_NAMESPACE;
use warren_kit::{Cache, Key, Pass};
use warren_plan::outcome::Step;
use warren_plan::profiles::{Error, Profile, choose};

/// The profile that `reference` names, pinned or not. If it is empty, the default that is `offered`.
pub async fn referred_to<P: Profile>(
    anywhere: &Cache<P>,
    offered: &Cache<P>,
    pass: &Pass,
    reference: Option<&ObjectReference>,
) -> Step<Arc<P>> {
    let Some(reference) = reference.filter(|named| !Key::from(*named).name.is_empty()) else {
        return Ok(choose(offered.all(pass), None)?);
    };
    if reference.kind.as_deref().is_some_and(|kind| !kind.is_empty() && kind != P::KIND) {
        return Err(Error::WrongKind(P::KIND).into());
    }
    let mut key = Key::from(reference);
    if key.namespace.is_empty() {
        key.namespace = PROFILE_NAMESPACE.into();
    }
    Ok(anywhere.get_or_fetch(pass, &key).await?.ok_or(Error::Missing(P::KIND, key))?)
}
