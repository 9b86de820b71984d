//! File systems that all of a job's computes share. Each is served by an [`Engine`].

pub mod lustre;
pub mod moosefs;

use std::sync::Arc;
use std::time::Duration;

use warren_api::dws::Mount;
use warren_api::nnf::{NnfNodeStatus, NnfNodeStorageStatus};
use warren_kit::{Cluster, Scope};
use warren_pool::Pool;

use crate::reach::{Attachment, Place};
use crate::volume::{Driver, VolumeRequest};
use crate::{Agent, Error};

/// The node's part in a job-wide file system. To add an engine, implement this in a module of its
/// own, and name it in `crate::layout`.
///
/// As a [`Driver`], an engine makes one *server* on each volume, starts it, and starts it again
/// after a reboot. It puts a [`warren_pool::Server`] in the volume's entry, by which the pool stops
/// the server, and finds this machine's clients first, with no cluster to ask. The engine's volumes
/// are never sealed, and copies out of it get no folder for each compute.
pub trait Engine: Driver {
    fn serves(&self, mount: &Mount) -> bool;

    /// The *client* that `mount` asks for, if the mount is one of this engine's.
    fn client<'a>(&self, mount: &'a Mount, place: &'a Place) -> Option<Box<dyn Attachment + 'a>>;

    /// How often [`Self::serve`] has to be called even if nothing has changed, if at all.
    fn serve_every(&self) -> Option<Duration> {
        None
    }

    /// Keeps the servers of one object's `volumes`, which are made and started, in line with its spec,
    /// and says in `status` what the other nodes need to know. It may block.
    fn serve(
        &self,
        _pool: &Pool,
        _volumes: &[VolumeRequest],
        _status: &mut NnfNodeStorageStatus,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// Puts what the operator needs to know of the storage node `node`, such as its address, in
    /// its `status`. Returns false to be asked again soon. It may block.
    fn describe_node(&self, _pool: &Pool, _node: &str, _status: &mut NnfNodeStatus) -> bool {
        true
    }

    /// Starts the controllers of the engine's own objects in a storage node's namespace.
    fn start_controllers(&self, _cluster: &mut Cluster, _agent: &Arc<Agent>, _own: Scope) {}
}
