//! MooseFS: a master or a chunk server on each volume, and its FUSE client. All three are processes
//! that outlive the agent. `warren_plan::moosefs` has the order in which they start.

mod chunk_server;
mod client;
mod master;
mod network;
mod volume;

use std::time::Duration;

use warren_api::dws::Mount;
use warren_api::nnf::{NnfNodeStorageStatus, Peer};
use warren_plan::nodes::OnNode;
use warren_pool::Pool;

use self::client::Client;
use self::network::Network;
use self::volume::ServerVolume;
use super::Engine;
use crate::Error;
use crate::reach::{Attachment, Place};
use crate::volume::VolumeRequest;

/// Nothing announces that a server has died, or that another program has emptied the firewall.
const LOOK_EVERY: Duration = Duration::from_secs(10);

pub struct MooseFs;

impl Engine for MooseFs {
    fn serves(&self, mount: &Mount) -> bool {
        mount.device.shared.is_some()
    }

    fn client<'a>(&self, mount: &'a Mount, place: &'a Place) -> Option<Box<dyn Attachment + 'a>> {
        Some(Box::new(Client { device: mount.device.shared.as_ref()?, place }))
    }

    fn serve_every(&self) -> Option<Duration> {
        Some(LOOK_EVERY)
    }

    fn serve(
        &self,
        pool: &Pool,
        volumes: &[VolumeRequest],
        status: &mut NnfNodeStorageStatus,
    ) -> Result<(), Error> {
        let status = status.shared_server.get_or_insert_default();
        let Some(first) = volumes.first() else {
            status.serving = true;
            return Ok(());
        };
        let (fabrics, spec) = (&first.fabrics, ServerVolume::of(pool, first)?.spec);
        let address = match &status.peer {
            // The others go by the address that it had.
            Some(earlier) if !spec.location.addresses.is_empty() => earlier.address.clone(),
            _ if pool.is_null() => "null".into(),
            _ => network::own_address(fabrics)?.to_string(),
        };
        status.peer =
            Some(Peer::default().with_address(&address).with_public_key(fabrics.keys.public()));
        let volumes = volumes.iter().map(|request| ServerVolume::of(pool, request));
        let mut volumes = volumes.collect::<Result<Vec<_>, _>>()?;
        if let Some(master) =
            volumes.iter().find(|it| it.spec.master.is_some() && fabrics.settings.is_none())
        {
            status.network_namespace = master.server.namespace().to_string_lossy().into();
        }
        if spec.location.addresses.is_empty() {
            return Ok(());
        }
        volumes.retain(|_| !pool.is_null());
        let network = || Network::of(fabrics, &spec.location);
        for volume in &volumes {
            network()?.guard(&volume.server.path, Some(&spec.admitted))?;
        }
        // A server that cannot start must not keep a client from leaving.
        status.observed_generation = first.object.metadata.generation.unwrap_or_default();
        let mut are_running = true;
        for volume in &volumes {
            volume.mount()?;
            are_running &= match &spec.master {
                Some(master) => master::serve(volume, &network()?, master, status)?,
                None => {
                    let address = network()?.listening_address(first.object.node(), &address)?;
                    chunk_server::serve(volume, &network()?, address)?
                }
            };
        }
        status.serving |= are_running;
        Ok(())
    }
}
