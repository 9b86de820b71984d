//! MooseFS, as the engine of a job-wide file system. `warren_plan::moosefs` has the order of events.

use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{DeviceType, Mount, MountDevice, MountTarget, MountType};
use warren_api::nnf::labels::TARGET_OWNER_UID;
use warren_api::nnf::{NnfStorage, SharedDevice};
use warren_kit::{Meta, Pass, finish_all};
use warren_plan::names::port_manager_key;
use warren_plan::nodes::{OnNode, await_nodes};
use warren_plan::outcome::Step;
use warren_plan::{moosefs, ports};

use super::Admission;
use crate::Operator;
use crate::file_systems::{Site, await_file_systems, remove_if};
use crate::ownership::children;

pub async fn build(site: &Site<'_>) -> Step {
    let Site { operator, pass, storage, shares, profile } = *site;
    let earlier = children(&operator.node_storages, pass, storage);
    let ports = match moosefs::location(&earlier) {
        Some(location) => location.ports.clone(),
        None => obtain_ports(site).await?,
    };
    let prefix = &operator.settings.jobs.compute_mounts;
    let wanted = moosefs::servers((storage, shares), profile, &ports, prefix)?;
    let has_all = earlier.len() == wanted.len();
    let servers = finish_all(wanted.into_iter().map(|wanted| {
        operator.node_storages.apply(pass, OWNER_UID, wanted, |server, _| {
            if has_all {
                moosefs::introduce(server, &earlier);
            }
        })
    }))
    .await?;
    await_file_systems(pass, &servers)?;
    let is_masters_turn = moosefs::is_masters_turn(&servers);
    let due = servers.iter().filter(|it| moosefs::is_master(it) == is_masters_turn);
    await_nodes(pass, "start the file system", due.map(|it| it.report(moosefs::is_serving(it))))
}

async fn obtain_ports(site: &Site<'_>) -> Step<Vec<u16>> {
    let Site { operator, pass, storage, shares, .. } = *site;
    let (managers, count) = (&operator.port_managers, moosefs::port_count(shares));
    let manager = managers.get(pass, &port_manager_key()).ok_or(ports::Error::NoManager)?;
    let manager = managers.update(&manager, |it| ports::ask(it, storage, count)).await?;
    ports::await_turn(&manager, storage, count, "a shared file system")
}

pub fn mount(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Mount {
    let servers = children(&operator.node_storages, pass, storage);
    let location = moosefs::location(&servers).cloned().unwrap_or_default();
    let device = MountDevice::default()
        .with_device_type(DeviceType::Shared)
        .with_shared(SharedDevice::default().with_location(location));
    Mount::default()
        .with_device(device)
        .with_mount_type(MountType::Shared)
        .with_target_type(MountTarget::Directory)
}

/// It goes by the clients of every access, so that one never undoes another's.
pub async fn admit(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Step<Admission> {
    let clients = operator.client_mounts.labelled(pass, TARGET_OWNER_UID, storage.uid());
    let mut servers = children(&operator.node_storages, pass, storage);
    servers.retain(|server| !server.is_deleting());
    let servers = finish_all(
        (servers.iter())
            .map(|it| operator.node_storages.update(it, |it| moosefs::admit(it, &clients))),
    )
    .await?;
    Ok(Admission { secrets: moosefs::client_secrets(&servers), servers })
}

pub async fn dismantle(operator: &Operator, pass: &Pass, storage: &NnfStorage) -> Step {
    remove_if(operator, pass, storage, |_| true).await?;
    if let Some(manager) = operator.port_managers.get(pass, &port_manager_key()) {
        operator.port_managers.update(&manager, |it| ports::withdraw(it, storage)).await?;
    }
    Ok(())
}
