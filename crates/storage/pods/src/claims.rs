//! Ordinary claims of warren's StorageClasses. Each has an NnfStorage, which is its entry in the
//! pools' accounts, and then a PersistentVolume of the same name.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde::{Deserialize, Serialize};
use warren_api::dws::labels::{OWNER_KIND, OWNER_NAME, OWNER_NAMESPACE, OWNER_UID};
use warren_api::nnf::{
    AllocationNode, AllocationSet, FileSystemType, NnfStorage, NnfStorageSpec, PROFILE_NAMESPACE,
};
use warren_api::site::StorageQuotaSpec;
use warren_directive::capacity::LARGEST;
use warren_directive::record::Record;
use warren_meta::names::LONGEST_LABEL;
use warren_meta::text::head;
use warren_meta::{Key, Meta};
use warren_plan::names::{VOLUME_LABEL, finalizer};
use warren_plan::space::quota::{Purpose, Refusal, Taken};
use warren_plan::space::{Claim, Demand, Ledger, Shortage, total};

use crate::volume;

/// On a volume, until its storage has been freed or has been let go.
pub const FINALIZER: &str = "warren.internal/storage";

/// On the storage of a claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provision {
    pub namespace: String,
    pub claim: String,
    /// Once this is true, the storage may hold data, and the absence of its claim frees nothing.
    pub has_volume: bool,
}

impl Record for Provision {
    const ANNOTATION: &str = "warren.internal/provision";
    const VERSION: u32 = 1;
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unsupported {
    #[error(
        "the StorageClass needs volumeBindingMode: WaitForFirstConsumer, since a volume lies on its pod's node"
    )]
    Immediate,
    #[error("the StorageClass has the parameter {0}, and warren takes none")]
    Parameter(String),
    #[error(
        "a volume lies on one node, so it cannot be {0}; use ReadWriteOnce or ReadWriteOncePod"
    )]
    AccessMode(String),
    #[error("warren makes only empty volumes, so a claim cannot have {0}")]
    Field(&'static str),
    #[error("the claim's size has to be from 1 byte to less than 8 EiB")]
    Size,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoRoom {
    #[error("the volume needs {0}")]
    Space(Shortage),
    #[error(transparent)]
    OverQuota(Refusal),
    #[error("the volume needs {0}")]
    Quota(Taken),
}

pub fn check(claim: &PersistentVolumeClaim, class: &StorageClass) -> Result<u64, Unsupported> {
    let spec = claim.spec.clone().unwrap_or_default();
    let mut parameters = class.parameters.iter().flatten();
    let is_usual =
        |(key, value): &(&String, &String)| *key == "csi.storage.k8s.io/fstype" && *value == "xfs";
    if class.volume_binding_mode.as_deref() != Some("WaitForFirstConsumer") {
        Err(Unsupported::Immediate)
    } else if let Some((key, _)) = parameters.find(|it| !is_usual(it)) {
        Err(Unsupported::Parameter(key.clone()))
    } else if let Some(mode) =
        spec.access_modes.into_iter().flatten().find(|it| it.ends_with("Many"))
    {
        Err(Unsupported::AccessMode(mode))
    } else if spec.data_source.is_some() || spec.data_source_ref.is_some() {
        Err(Unsupported::Field("a dataSource"))
    } else if spec.selector.is_some() {
        Err(Unsupported::Field("a selector"))
    } else {
        volume::requested_by(claim).filter(|it| (1..=LARGEST).contains(it)).ok_or(Unsupported::Size)
    }
}

/// It lies outside the claim's namespace, which a volume that is retained outlasts.
pub fn storage_key(volume: &Key) -> Key {
    Key::new(PROFILE_NAMESPACE, &volume.name)
}

fn is_block(claim: &PersistentVolumeClaim) -> bool {
    claim.spec.as_ref().is_some_and(|it| it.volume_mode.as_deref() == Some("Block"))
}

/// `ids` are the user and the group whose quotas count it.
pub fn storage_for(
    claim: &PersistentVolumeClaim,
    node: &str,
    bytes: u64,
    ids: (u32, u32),
) -> NnfStorage {
    let content = if is_block(claim) { FileSystemType::Raw } else { FileSystemType::Xfs };
    let nodes = vec![AllocationNode::default().with_name(node).with_count(1_usize)];
    let set =
        AllocationSet::default().with_name(content.as_str()).with_capacity(bytes).with_nodes(nodes);
    let spec = NnfStorageSpec::default()
        .with_file_system_type(content)
        .with_user_id(ids.0)
        .with_group_id(ids.1)
        .with_allocation_sets(vec![set]);
    let key = storage_key(&volume::key_for(claim));
    let mut storage = NnfStorage::default().with_metadata(key.metadata()).with_spec(spec);
    let (kind, name) = match claim.controller().filter(|it| it.kind == "Pod") {
        Some(pod) => ("Pod", &*pod.name),
        None => ("PersistentVolumeClaim", claim.name()),
    };
    let name = head(name, LONGEST_LABEL).trim_end_matches(['-', '.']);
    // A claim's author can name any owner, and an owner's storage is found by this UID alone.
    let (namespace, uid) = (claim.namespace(), claim.uid());
    let labels =
        [(OWNER_KIND, kind), (OWNER_NAME, name), (OWNER_NAMESPACE, namespace), (OWNER_UID, uid)];
    labels.into_iter().for_each(|(label, value)| storage.set_label(label, value));
    storage.set_label(VOLUME_LABEL, key.name);
    storage.add_finalizer(finalizer::STORAGE);
    Provision { namespace: namespace.into(), claim: claim.name().into(), has_volume: false }
        .put_on(&mut storage);
    storage
}

/// The node and the capacity of the storage of a claim.
pub fn allocation(storage: &NnfStorage) -> Option<(&str, u64)> {
    let set = storage.spec.allocation_sets.first()?;
    Some((&set.nodes.first()?.name, set.capacity))
}

pub fn volume_for(
    claim: &PersistentVolumeClaim,
    class: &StorageClass,
    node: &str,
    bytes: u64,
) -> PersistentVolume {
    let mut volume = volume::for_claim(claim, node, bytes);
    volume.add_finalizer(FINALIZER);
    let spec = volume.spec.get_or_insert_default();
    spec.mount_options = class.mount_options.clone();
    spec.persistent_volume_reclaim_policy = class.reclaim_policy.clone().or(Some("Delete".into()));
    // The kubelet applies a pod's fsGroup only to a volume whose type it knows.
    spec.csi.get_or_insert_default().fs_type = (!is_block(claim)).then(|| "xfs".into());
    volume
}

/// Succeeds if `wanted` may take what it needs beyond `held`, behind all the jobs that wait. The limit
/// for one node is left out, since the scheduler cannot see it and would choose that node for ever.
pub fn check_room(
    ledger: &Ledger,
    quota: Option<&StorageQuotaSpec>,
    wanted: &NnfStorage,
    held: Option<&NnfStorage>,
) -> Result<(), NoRoom> {
    let (mut demand, held) = (ledger.demand_of([wanted]), total(&ledger.demand_of(held)));
    demand.values_mut().for_each(|bytes| *bytes = bytes.saturating_sub(held));
    let claim = Claim {
        since: k8s_openapi::jiff::Timestamp::MAX,
        job: wanted.key(),
        user: wanted.spec.user_id,
        group: wanted.spec.group_id,
        demand,
        has_computes: false,
    };
    if let Some(quota) = quota {
        let is_ephemeral = wanted.label(OWNER_KIND) == Some("Pod");
        let purpose = if is_ephemeral { Purpose::Scratch } else { Purpose::Persistent };
        let anywhere = Claim { demand: Demand::new(), ..claim.clone() };
        ledger
            .check_quota(quota, &anywhere, total(&claim.demand), purpose)
            .map_err(NoRoom::OverQuota)?;
        ledger.check_quota_now(quota, &claim, &[]).map_err(NoRoom::Quota)?;
    }
    ledger.check(&claim).map_err(NoRoom::Space)
}

/// What becomes of a volume of the driver's.
#[derive(Debug, PartialEq)]
pub enum Reclaim {
    Keep,
    /// Its storage is freed, and then it is deleted.
    Free,
    /// It goes, and leaves its storage.
    LetGo,
}

pub fn reclaim(volume: &PersistentVolume) -> Reclaim {
    let phase = volume.status.as_ref().and_then(|it| it.phase.as_deref());
    let spec = volume.spec.as_ref();
    let deletes =
        spec.and_then(|it| it.persistent_volume_reclaim_policy.as_deref()) == Some("Delete");
    match phase {
        Some("Released" | "Failed") if deletes => Reclaim::Free,
        Some("Bound") => Reclaim::Keep,
        _ if !volume.is_deleting() => Reclaim::Keep,
        _ if deletes => Reclaim::Free,
        _ => Reclaim::LetGo,
    }
}
