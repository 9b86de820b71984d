//! What a cluster needs before its first job. An administrator's own objects, and their edits to
//! warren's, are never replaced.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use warren_api::dws::{DWDirectiveRule, RULE_NAMESPACE, SystemStatus};
use warren_api::nnf::{
    BUILT_IN_COMMAND, CommandLines, DATA_MOVEMENT_NAMESPACE, NnfDataMovementProfile,
    NnfStorageProfile, PROFILE_NAMESPACE,
};
use warren_api::site::{Limit, StorageQuota};
use warren_directive::record::Record;
use warren_directive::shipped;
use warren_kit::{Cache, Key, Meta, Object, Pass, Result};
use warren_plan::names::system_key;
use warren_plan::ownership::Owner;
use warren_plan::profiles;
use warren_plan::profiles::Profile;

use super::Operator;

const NAME: &str = "default";
/// On an edited object that has missed a change to what warren ships, what to do about that.
const OUTDATED: &str = "warren.internal/outdated";
/// The digests of the rules and the two profiles that were shipped with no [`Shipped`] on them.
const UNMARKED: [&str; 3] = ["18965a0baa4faa49", "b5b8aaa8f4f632f1", "dc28a1feb7b13c00"];

/// On an object that warren made, how it last wrote it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Shipped {
    /// Any later generation is an administrator's.
    generation: i64,
    digest: String,
}

impl Record for Shipped {
    const ANNOTATION: &str = "warren.internal/shipped";
    const VERSION: u32 = 1;
}

#[derive(Debug, PartialEq)]
enum Upkeep {
    Leave,
    Update,
    /// It has been edited, and what warren ships has changed since.
    Report,
}

/// A kind of which warren ships an object.
trait Shippable: Owner {
    type Content: Serialize + Clone + PartialEq;

    fn content(&mut self) -> &mut Self::Content;

    fn digest(&self) -> String {
        let sum = Sha256::digest(json!(self.clone().content()).to_string());
        sum[..8].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

macro_rules! shippable {
    ($($kind:ty, $field:ident: $content:ty;)*) => {$(
        impl Shippable for $kind {
            type Content = $content;

            fn content(&mut self) -> &mut $content {
                &mut self.$field
            }
        }
    )*};
}

shippable! {
    DWDirectiveRule, spec: Vec<warren_api::dws::CommandRule>;
    NnfStorageProfile, data: warren_api::nnf::NnfStorageProfileData;
    NnfDataMovementProfile, data: warren_api::nnf::NnfDataMovementProfileData;
}

pub async fn install(operator: &Operator) -> Result<()> {
    for name in [PROFILE_NAMESPACE, RULE_NAMESPACE, DATA_MOVEMENT_NAMESPACE] {
        let namespace =
            Namespace { metadata: Key::global(name).metadata(), ..Namespace::default() };
        operator.namespaces.create_if_absent(&namespace).await?;
    }
    // Together, since the API server holds each create for two seconds while a kind is new.
    let status = SystemStatus::default().with_metadata(system_key().metadata());
    let quota = quota(operator.settings.namespace.is_some());
    tokio::try_join!(
        operator.quotas.create_if_absent(&quota),
        operator.system_statuses.create_if_absent(&status),
        ship(&operator.rules, shipped::rules()),
        offer(&operator.storage_profiles, storage_profile()),
        offer(&operator.movement_profiles, movement_profile()),
    )
    .map(drop)
}

/// A second default would make every job that names no profile fail.
async fn offer<P: Profile + Shippable>(cache: &Cache<P>, profile: P) -> Result<()> {
    let offered = profiles::on_offer(cache.all(&Pass::default()));
    match offered.iter().any(|other| other.is_default() && other.key() != profile.key()) {
        true => Ok(()),
        false => ship(cache, profile).await,
    }
}

async fn ship<K: Shippable>(cache: &Cache<K>, mut wanted: K) -> Result<()> {
    let digest = wanted.digest();
    Shipped { generation: 1, digest: digest.clone() }.put_on(&mut wanted);
    let live = cache.create_if_absent(&wanted).await?;
    let upkeep = plan(&*live, &digest);
    let advice = format!(
        "it has been edited, so it was not updated with warren. To have warren's own, save your changes, delete it, and restart the operator. To keep it as it is, see the changelog for what it lacks, and annotate it with {OUTDATED}=accepted"
    );
    let renew = |live: &mut K| match upkeep {
        Upkeep::Leave if live.digest() == digest => live.remove_annotation(OUTDATED),
        Upkeep::Leave => {}
        Upkeep::Report if live.annotation(OUTDATED).is_some() => {}
        Upkeep::Report => live.set_annotation(OUTDATED, &advice),
        Upkeep::Update => {
            let is_changed = live.content() != wanted.content();
            let generation = Object::metadata(live).generation.unwrap_or(1) + i64::from(is_changed);
            *live.content() = wanted.content().clone();
            Shipped { generation, digest: digest.clone() }.put_on(live);
            live.remove_annotation(OUTDATED);
        }
    };
    let written: Arc<K> = cache.update(&live, renew).await?;
    if written.annotation(OUTDATED) == Some(&advice) {
        cache.warn_and_log(&written, "Outdated", &advice).await;
    }
    Ok(())
}

/// `shipped` is the digest of what this release ships.
fn plan<K: Shippable>(live: &K, shipped: &str) -> Upkeep {
    let (digest, generation) = (live.digest(), Object::metadata(live).generation);
    match Shipped::on(live) {
        // A newer release has written it.
        Err(_) => Upkeep::Leave,
        Ok(Some(mark)) if Some(mark.generation) == generation && mark.digest == shipped => {
            Upkeep::Leave
        }
        Ok(Some(mark)) if Some(mark.generation) == generation => Upkeep::Update,
        _ if digest == shipped || UNMARKED.contains(&&*digest) => Upkeep::Update,
        Ok(Some(mark)) if mark.digest == shipped => Upkeep::Leave,
        Ok(None) if UNMARKED.contains(&shipped) => Upkeep::Leave,
        _ => Upkeep::Report,
    }
}

/// On an installed cluster, no one user may fill a node for good. A local cluster has one user.
fn quota(is_installed: bool) -> StorageQuota {
    let mut quota = StorageQuota::new(StorageQuota::NAME);
    quota.spec.each_user.lasting_per_node = is_installed.then(|| Limit("50%".into()));
    quota
}

fn storage_profile() -> NnfStorageProfile {
    let mount = "-o nosuid,nodev $DEVICE $MOUNT_PATH";
    let mut profile = NnfStorageProfile::new(PROFILE_NAMESPACE, NAME);
    profile.data.default = true;
    let shared = CommandLines::default().with_shared_vg(true);
    let mounted = shared.clone().with_mount_rabbit(mount).with_mount_compute(mount);
    profile.data.raw_storage.commandlines = shared;
    profile.data.xfs_storage.commandlines = mounted.clone().with_mkfs("-q -K $DEVICE");
    profile.data.gfs2_storage.commandlines = mounted;
    let lustre = &mut profile.data.lustre_storage;
    (lustre.combined_mgt_mdt, lustre.mgt_mdt_options.count) = (true, Some(1));
    (lustre.ost_options.scale, lustre.ost_options.colocate_computes) = (Some(5), true);
    profile
}

fn movement_profile() -> NnfDataMovementProfile {
    let mut profile = NnfDataMovementProfile::new(PROFILE_NAMESPACE, NAME);
    profile.data.default = true;
    profile.data.command = BUILT_IN_COMMAND.into();
    profile.data.progress_interval_seconds = 2;
    profile
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_shipped_with_no_mark_is_known_by_its_digest() {
        fn digest<K: Shippable>() -> String {
            let sample = include_str!("../../../warren/tests/e2e/upgrade/4d24e0d/objects.jsonl");
            let of_kind = sample
                .lines()
                .filter(|line| line.contains(&format!(r#""kind":"{}","metadata""#, K::KIND)));
            let mut objects = of_kind.map(|line| serde_json::from_str::<K>(line).unwrap());
            objects.find(|it| it.namespace() != "default").unwrap().digest()
        }
        let digests = [
            digest::<DWDirectiveRule>,
            digest::<NnfStorageProfile>,
            digest::<NnfDataMovementProfile>,
        ];
        assert_eq!(digests.map(|of| of()), UNMARKED);
    }

    #[test]
    fn only_what_nobody_has_edited_is_updated() {
        let (old, new) = ("an earlier release's", &shipped::rules().digest());
        let cases = [
            ("as shipped", Some((1, &**new)), 1, false, Upkeep::Leave),
            ("as shipped earlier", Some((3, old)), 3, true, Upkeep::Update),
            ("edited, with nothing missed", Some((1, new)), 2, true, Upkeep::Leave),
            ("edited before an upgrade", Some((1, old)), 2, true, Upkeep::Report),
            ("edited to be the same", Some((1, old)), 2, false, Upkeep::Update),
            ("the site's own", None, 1, true, Upkeep::Report),
        ];
        for (name, mark, generation, differs, expected) in cases {
            let mut live = shipped::rules();
            live.spec.truncate(if differs { 1 } else { usize::MAX });
            live.metadata.generation = Some(generation);
            if let Some((generation, digest)) = mark {
                Shipped { generation, digest: digest.into() }.put_on(&mut live);
            }
            assert_eq!(plan(&live, new), expected, "{name}");
        }
    }
}
