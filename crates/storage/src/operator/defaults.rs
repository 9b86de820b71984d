//! What a cluster needs before its first job. An administrator's own objects are never replaced.

use k8s_openapi::api::core::v1::Namespace;
use warren_api::dws::{RULE_NAMESPACE, SystemStatus};
use warren_api::nnf::{
    BUILT_IN_COMMAND, CommandLines, DATA_MOVEMENT_NAMESPACE, NnfDataMovementProfile,
    NnfStorageProfile, PROFILE_NAMESPACE,
};
use warren_kit::{Cache, Key, Pass, Result};

use super::Operator;
use crate::directive::shipped;
use crate::names::system_key;
use crate::profiles::{self, Profile};

const NAME: &str = "default";

pub async fn create_missing(operator: &Operator) -> Result<()> {
    for name in [PROFILE_NAMESPACE, RULE_NAMESPACE, DATA_MOVEMENT_NAMESPACE] {
        let namespace =
            Namespace { metadata: Key::global(name).metadata(), ..Namespace::default() };
        operator.namespaces.create_if_absent(&namespace).await?;
    }
    // Together, since the API server holds each create for two seconds while a kind is new.
    let rules = shipped::rules();
    let status = SystemStatus::default().with_metadata(system_key().metadata());
    tokio::try_join!(
        operator.system_statuses.create_if_absent(&status),
        operator.rules.create_if_absent(&rules),
        offer(&operator.storage_profiles, storage_profile()),
        offer(&operator.movement_profiles, movement_profile()),
    )
    .map(drop)
}

/// A second default would make every job that names no profile fail.
async fn offer<P: Profile>(cache: &Cache<P>, profile: P) -> Result<()> {
    if !profiles::on_offer(cache, &Pass::default()).iter().any(|other| other.is_default()) {
        cache.create_if_absent(&profile).await?;
    }
    Ok(())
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
