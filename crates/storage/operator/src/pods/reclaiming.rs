//! Freeing the storage of claims. Only a volume that is released or deleted frees what may hold data.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use warren_api::nnf::NnfStorage;
use warren_directive::record::Record;
use warren_kit::{Key, Meta, Pass, Result};
use warren_plan::names::VOLUME_LABEL;
use warren_pods::claims::{FINALIZER, Provision, Reclaim, reclaim, storage_key};
use warren_pods::names::DRIVER;
use warren_pods::volume::key_for;

use super::Pods;

pub async fn volume(pods: &Pods, pass: &Pass, volume: Arc<PersistentVolume>) -> Result<()> {
    let csi = volume.spec.as_ref().and_then(|it| it.csi.as_ref());
    let Some(csi) = csi.filter(|it| it.driver == DRIVER) else { return Ok(()) };
    let (storages, key) =
        (&pods.operator.nnf_storages, storage_key(&Key::global(&csi.volume_handle)));
    let fate = reclaim(&volume);
    if fate == Reclaim::Keep {
        return Ok(());
    }
    let storage = match volume.has_finalizer(FINALIZER) {
        true => storages.get_or_fetch(pass, &key).await?,
        false => None,
    };
    match storage {
        Some(storage) if fate == Reclaim::LetGo => note_volume(pods, &storage).await?,
        Some(storage) if storage.is_deleting() => return Ok(()),
        Some(storage) => {
            pods.volumes.confirm_unchanged(&volume).await?;
            return storages.delete(&storage).await;
        }
        None => {}
    }
    pods.volumes.delete(&*pods.volumes.remove_finalizer(&volume, FINALIZER).await?).await
}

/// Frees storage whose claim has gone before it had a volume.
pub async fn storage(pods: &Pods, pass: &Pass, storage: Arc<NnfStorage>) -> Result<()> {
    let provision = storage.label(VOLUME_LABEL).and_then(|_| Provision::on(&*storage).ok()?);
    let Some(provision) = provision.filter(|it| !it.has_volume && !storage.is_deleting()) else {
        return Ok(());
    };
    let (volume, claim) =
        (Key::global(storage.name()), Key::new(&provision.namespace, &provision.claim));
    if pods.volumes.get(pass, &volume).is_some() {
        return note_volume(pods, &storage).await;
    }
    let is_wanted = |claim: Option<Arc<PersistentVolumeClaim>>| {
        claim.is_some_and(|it| {
            let bound = it
                .spec
                .as_ref()
                .and_then(|spec| spec.volume_name.as_deref())
                .filter(|it| !it.is_empty());
            key_for(&it) == volume && bound.is_none_or(|name| name == volume.name)
        })
    };
    if !is_wanted(pods.claims.get(pass, &claim))
        && !is_wanted(pods.claims.fetch(&claim).await?)
        && pods.volumes.fetch(&volume).await?.is_none()
    {
        pods.operator.nnf_storages.confirm_unchanged(&storage).await?;
        pods.operator.nnf_storages.delete(&storage).await?;
    }
    Ok(())
}

async fn note_volume(pods: &Pods, storage: &Arc<NnfStorage>) -> Result<()> {
    let Ok(Some(provision)) = Provision::on(&**storage) else { return Ok(()) };
    let provision = Provision { has_volume: true, ..provision };
    pods.operator.nnf_storages.update(storage, |it| provision.put_on(it)).await.map(drop)
}
