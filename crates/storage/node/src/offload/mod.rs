//! Copy offload: a running job asks its node's agent for a copy, over gRPC on a Unix socket.
//!
//! The kernel says who the caller is. A request becomes an NnfDataMovement in this node's own
//! namespace, which belongs to the job and is carried out like any other. The node makes the copy
//! from the job's own mount, and so does not unmount until the copy has ended.

mod calls;
mod client;
mod create;
mod socket;
pub mod wire;

use std::collections::HashMap;
use std::sync::Arc;

use tokio::net::UnixListener;
use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{ClientMount, WorkflowState};
use warren_api::lustre::LustreFileSystem;
use warren_api::nnf::labels::TEARDOWN_STATE;
use warren_api::nnf::{NnfDataMovement, NnfDataMovementProfile};
use warren_kit::{Cache, Cluster, Meta, Pass, Scope};

use self::calls::Caller;
pub use self::client::Client;
use crate::Agent;
use crate::grpc::{self, unary};

/// Where upstream's clients look.
pub const USUAL_SOCKET: &str = "/var/run/nnf-dm.sock";
/// Any user can connect, and none may use up the agent's descriptors or its memory.
const MOST_CONNECTIONS_OF_A_USER: usize = 256;

struct Service {
    agent: Arc<Agent>,
    profiles: Cache<NnfDataMovementProfile>,
    global_file_systems: Cache<LustreFileSystem>,
}

/// Jobs that do not ask for copies must not suffer if the socket cannot be had.
pub(super) fn start(cluster: &mut Cluster, agent: &Arc<Agent>, socket: &str) {
    let service = Arc::new(Service {
        agent: agent.clone(),
        profiles: cluster.cache(Scope::Unwatched),
        global_file_systems: cluster.cache(Scope::Unwatched),
    });
    match socket::listen(&agent.host, socket) {
        Ok(listener) => {
            let synced = cluster.synced();
            cluster.spawn(async move {
                synced.await;
                accept(listener, service).await;
            });
        }
        Err(error) => tracing::warn!("jobs cannot ask for copies on {socket}: {error}"),
    }
}

/// Whether a job has asked this node for `movement`.
pub(crate) fn is_offload(movement: &NnfDataMovement) -> bool {
    movement.spec.is_live && movement.label(TEARDOWN_STATE) == Some(WorkflowState::PostRun.as_str())
}

impl Agent {
    /// How many of the copies that the job of `client` has asked for are unfinished.
    pub(crate) fn offloads_under_way(&self, pass: &Pass, client: &ClientMount) -> usize {
        let Some(job) = &client.spec.job else { return 0 };
        let own = self.movements.labelled(pass, OWNER_UID, &job.uid);
        own.iter().filter(|it| is_offload(it) && !it.is_finished()).count()
    }
}

async fn accept(listener: UnixListener, service: Arc<Service>) {
    // Each connection holds a clone of its user's token.
    let mut users = HashMap::<u32, Arc<()>>::new();
    loop {
        let stream = grpc::accept(&listener).await;
        let Ok(peer) = stream.peer_cred() else { continue };
        let token = users.entry(peer.uid()).or_default().clone();
        if Arc::strong_count(&token) <= MOST_CONNECTIONS_OF_A_USER + 1 {
            let caller = Caller { service: service.clone(), peer };
            tokio::spawn(async move { (grpc::serve(stream, caller, route).await, token) });
        }
    }
}

async fn route(caller: Caller, request: grpc::Request) -> grpc::Response {
    let method = request.uri().path().strip_prefix(wire::SERVICE).unwrap_or_default().to_owned();
    match &*method {
        "Version" => unary(request, caller, Caller::version).await,
        "Create" => unary(request, caller, Caller::create).await,
        "Status" => unary(request, caller, Caller::status).await,
        "Cancel" => unary(request, caller, Caller::cancel).await,
        "Delete" => unary(request, caller, Caller::delete).await,
        "List" => unary(request, caller, Caller::list).await,
        _ => grpc::no_such_method(),
    }
}
