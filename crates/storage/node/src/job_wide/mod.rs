//! File systems that all of a job's computes share. Each is served by an [`Engine`].

pub mod lustre;

use std::sync::Arc;

use warren_api::dws::Mount;
use warren_api::nnf::NnfNodeStatus;
use warren_kit::{Cluster, Scope};
use warren_pool::Pool;

use crate::Agent;
use crate::reach::Attachment;
use crate::volume::Driver;

/// The node's part in a job-wide file system. To add an engine, implement this in a module of its
/// own, and name it in `crate::layout`.
///
/// As a [`Driver`], an engine makes one *server* on each volume, starts it, and starts it again
/// after a reboot. It puts a [`warren_pool::Server`] in the volume's entry, by which the pool stops
/// the server, and finds this machine's clients first, with no cluster to ask. The engine's volumes
/// are never sealed, and copies out of it get no folder for each compute.
pub trait Engine: Driver {
    /// The *client* that `mount` asks for, if the mount is one of this engine's.
    fn client<'a>(&self, mount: &'a Mount) -> Option<Box<dyn Attachment + 'a>>;

    /// Puts what the operator needs to know of the storage node `node`, such as its address, in
    /// its `status`. Returns false to be asked again soon. It may block.
    fn describe_node(&self, pool: &Pool, node: &str, status: &mut NnfNodeStatus) -> bool;

    /// Starts the controllers of the engine's own objects in a storage node's namespace.
    fn start_controllers(&self, cluster: &mut Cluster, agent: &Arc<Agent>, own: Scope);
}
