//! The storage node's half: a block's volumes are exported to its clients on other machines, and to
//! nobody else.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warren_api::nnf::{BlockAllocationStatus, NetworkClient, NnfNodeBlockStorage};
use warren_api::site::NvmeExport;
use warren_kit::Meta;
use warren_plan::attachment::{export_for, piece_of};
use warren_plan::placement::network::is_served;
use warren_pool::fabrics::{Export, Terms, target};
use warren_pool::{Error as PoolError, NamedLock, Pool, Volume, split_id};

use crate::Error;
use crate::fabrics::Fabrics;

/// Nothing announces the end of a connection.
pub const LOOK_EVERY: Duration = Duration::from_secs(5);
/// A compute reconnects within a few seconds, and needs as long to connect at first.
const DOWN_AFTER: Duration = Duration::from_secs(15);

/// Since when each export has had no connection, by its id.
static DESERTED: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// The block's volumes, each with its id, by their positions.
fn volumes(
    pool: &Pool,
    block: &NnfNodeBlockStorage,
) -> Result<BTreeMap<usize, (String, Volume)>, Error> {
    let all = pool.snapshot()?.volumes.into_iter();
    let own = all.filter(|(_, volume)| split_id(&volume.reservation).0 == block.uid());
    Ok(own.map(|(id, volume)| (split_id(&id).1, (id, volume))).collect())
}

/// Cuts off the computes that are no longer the block's clients.
pub fn withdraw(pool: &Pool, block: &NnfNodeBlockStorage) -> Result<(), Error> {
    if !pool.can_export() {
        return Ok(());
    }
    let exported = volumes(pool, block)?.into_iter().filter(|(_, (_, it))| !it.exports.is_empty());
    let each = exported.map(|(index, (id, volume))| {
        let clients = || block.spec.clients.iter().filter(|client| client.index == index);
        let is_going = |host: &str| !clients().any(|it| it.host == host && it.network.is_some());
        let _lock = NamedLock::take(&id);
        pool.withdraw(&id, |host, _| is_going(host))?;
        for (_, export) in volume.exports.iter().filter(|(host, _)| is_going(host)) {
            DESERTED.lock().remove(&export.endpoint.id.to_string());
        }
        Ok(())
    });
    // A fault in one volume must not leave a compute with the next.
    Vec::from_iter(each).into_iter().collect()
}

/// Exports to the block's clients on other machines, and says so in the status of its `pieces`.
pub fn provide(
    pool: &Pool,
    fabrics: &Fabrics,
    (node, block): (&str, &NnfNodeBlockStorage),
    pieces: &mut [BlockAllocationStatus],
) -> Result<(), Error> {
    let remote = block.spec.clients.iter().filter_map(|it| Some((it, it.network.as_ref()?)));
    let remote = Vec::from_iter(remote);
    if remote.is_empty() {
        return Ok(());
    }
    let (volumes, connected) = (volumes(pool, block)?, target::connected_ports()?);
    for (client, network) in remote {
        let (id, volume) =
            volumes.get(&client.index).ok_or_else(|| PoolError::Lost(block.key().to_string()))?;
        if !is_served(volume.content) {
            return Err(Error::Unservable(format!(
                "{} is not served over the network",
                volume.content
            )));
        }
        if let Some(earlier) = volume.exports.get(&client.host) {
            fabrics.open_target(earlier.endpoint.transport).map_err(PoolError::Device)?;
        }
        let export = pool.export(id, &client.host, || terms(fabrics, network))?;
        let described = describe(&export, network, export_for(block, &client.host, client.index))?;
        let piece = pieces.get_mut(piece_of(block, client.index));
        if let Some(access) = piece.and_then(|piece| piece.accesses.get_mut(&client.host)) {
            access.link_down |= is_down(&described, export.is_connected(&connected) == Some(false));
            access.exports.push(described.with_node(node).with_index(client.index));
        }
    }
    Ok(())
}

fn terms(fabrics: &Fabrics, client: &NetworkClient) -> Result<Terms, PoolError> {
    let own = fabrics.target.lock().clone().unwrap_or_default();
    let Some((transport, base)) = own.transport.zip(own.address.parse().ok()) else {
        let cause = if own.problem.is_empty() { "its agent is starting" } else { &own.problem };
        return Err(PoolError::Device(format!("this node cannot export: {cause}")));
    };
    let has_secret = own.can_authenticate && client.can_authenticate;
    match has_secret || own.trusts_network && !own.tls {
        true => Ok(Terms { transport, base, has_secret, tls: own.tls }),
        false => Err(PoolError::Unservable("the compute's kernel cannot authenticate".into())),
    }
}

/// Sealing gives other bytes each time, so what was said `earlier` stands for as long as it holds.
fn describe(
    export: &Export,
    client: &NetworkClient,
    earlier: Option<&NvmeExport>,
) -> Result<NvmeExport, Error> {
    let described = export.endpoint.described().with_abandoned(export.is_spoilt()?);
    let Some(secret) = &export.secret else { return Ok(described) };
    let sealed =
        match earlier.filter(|it| it.id == described.id && it.sealed_to == client.public_key) {
            Some(earlier) => earlier.sealed_secret.clone(),
            None => secret.seal_to(&client.public_key)?,
        };
    Ok(described.with_sealed_secret(sealed).with_sealed_to(&client.public_key))
}

fn is_down(export: &NvmeExport, is_deserted: bool) -> bool {
    let mut deserted = DESERTED.lock();
    if !is_deserted {
        deserted.remove(&export.id);
    }
    is_deserted
        && deserted.entry(export.id.clone()).or_insert_with(Instant::now).elapsed() >= DOWN_AFTER
}
