//! Enlarging the volume of a claim that asks for more. Its node does that while it is mounted, so the
//! kubelet has no part in it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use warren_api::nnf::{NODE_NAME, NnfStorage};
use warren_kit::{Key, Meta, Pass, Result};
use warren_plan::names::on_node;
use warren_pods::claims::{allocation, storage_key};
use warren_pods::volume::{bytes_in, requested_by, sized};

use super::Pods;
use crate::ownership::children;

const LONG_WAIT: Duration = Duration::from_secs(10);

pub async fn reconcile(
    pods: &Pods,
    pass: &Pass,
    claim: &Arc<PersistentVolumeClaim>,
    volume: &Key,
) -> Result<()> {
    let is_claims = |it: &Arc<PersistentVolume>| {
        let bound_to = it.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()?.uid.as_deref());
        bound_to == Some(claim.uid())
    };
    let Some(volume) = pods.volumes.get(pass, volume).filter(is_claims) else { return Ok(()) };
    let Some(storage) = pods.operator.nnf_storages.get(pass, &storage_key(&volume.key())) else {
        return Ok(());
    };
    let has = volume.spec.as_ref().and_then(|it| bytes_in(it.capacity.as_ref()));
    let (Some(has), Some(asked), Some((node, reserved))) =
        (has, requested_by(claim), allocation(&storage))
    else {
        return Ok(());
    };
    let wanted = asked.max(has);
    if (wanted, reserved) == (has, has) {
        return Ok(());
    }

    let part = children(&pods.operator.node_storages, pass, &*storage).pop();
    let status = part.and_then(|it| it.status.clone()).unwrap_or_default();
    let failure = status.growth_error.filter(|_| status.failed_capacity == reserved);
    let report = pods.operator.nnf_nodes.get(pass, &on_node(node, NODE_NAME));
    let (topic, trouble) = if report
        .is_some_and(|it| it.status.as_ref().is_some_and(|it| it.fixed_sizes))
    {
        ("fixed", format!("the nvme pool of {node} gives volumes a fixed size"))
    } else if wanted > reserved || wanted < reserved && failure.is_some() {
        // Asking for less takes back a request that has failed.
        let resize = |it: &mut NnfStorage| {
            it.spec.allocation_sets.iter_mut().for_each(|set| set.capacity = wanted)
        };
        let mut resized = (*storage).clone();
        resize(&mut resized);
        let _lock = pods.operator.contested.lock().await;
        match pods.check_room(pass, &resized, Some(&storage)) {
            Err(no_room) if wanted > reserved => ("room", no_room.to_string()),
            _ => return pods.operator.nnf_storages.update(&storage, resize).await.map(drop),
        }
    } else if let Some(error) = failure {
        ("failed", error.user_message)
    } else if status.capacity >= reserved {
        // The claim comes first, or the kubelet would take the difference for work of its own.
        let grown = |it: &mut PersistentVolumeClaim| {
            it.status.get_or_insert_default().capacity = Some(sized(reserved))
        };
        if claim.status.as_ref().and_then(|it| bytes_in(it.capacity.as_ref())) != Some(reserved) {
            pods.claims.update_status_fields(claim, grown).await?;
        }
        let grown = |it: &mut PersistentVolume| {
            it.spec.get_or_insert_default().capacity = Some(sized(reserved))
        };
        return pods.volumes.update(&volume, grown).await.map(drop);
    } else if pass.has_lasted("growing", LONG_WAIT) {
        let note = "A block volume of an lvm pool grows only while no pod has it";
        ("slow", format!("{node} has not enlarged the volume yet. {note}"))
    } else {
        return Ok(());
    };
    if pass.is_new(topic) {
        pods.claims.warn(claim, "VolumeResizeFailed", &trouble).await;
    }
    Ok(())
}
