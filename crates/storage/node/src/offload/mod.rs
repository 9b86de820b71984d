//! Copy offload: a running job asks its node's agent for a copy, over gRPC on a Unix socket.
//!
//! The kernel says who the caller is. A request becomes an NnfDataMovement in this node's own
//! namespace, which belongs to the job and is carried out like any other. The node makes the copy
//! from the job's own mount, and so does not unmount until the copy has ended.

mod authority;
mod calls;
mod client;
mod create;
mod socket;
pub mod wire;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::{UnixListener, UnixStream};
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::{Response, Status};
use tonic_prost::ProstCodec;
use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{ClientMount, WorkflowState};
use warren_api::lustre::LustreFileSystem;
use warren_api::nnf::labels::TEARDOWN_STATE;
use warren_api::nnf::{NnfDataMovement, NnfDataMovementProfile};
use warren_kit::{Cache, Cluster, Meta, Pass, Scope};

use self::calls::Caller;
pub use self::client::Client;
use crate::Agent;

/// Where upstream's clients look.
pub const USUAL_SOCKET: &str = "/var/run/nnf-dm.sock";
/// Any user can connect, and none may use up the agent's descriptors or its memory.
const MOST_CONNECTIONS_OF_A_USER: usize = 256;
const MOST_CALLS_ON_A_CONNECTION: u32 = 64;
const LARGEST_REQUEST: usize = 64 << 10;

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
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(peer) = stream.peer_cred() else { continue };
        let token = users.entry(peer.uid()).or_default().clone();
        if Arc::strong_count(&token) <= MOST_CONNECTIONS_OF_A_USER + 1 {
            let caller = Caller { service: service.clone(), peer };
            tokio::spawn(async move { (serve(stream, caller).await, token) });
        }
    }
}

async fn serve(stream: UnixStream, caller: Caller) {
    let answer = hyper::service::service_fn(|request| {
        let caller = caller.clone();
        async move { Ok::<_, Infallible>(route(caller, request).await) }
    });
    let mut server = http2::Builder::new(TokioExecutor::new());
    let server = server.max_concurrent_streams(MOST_CALLS_ON_A_CONNECTION);
    let (from_client, to_client) = stream.into_split();
    let (mended, to_server) = tokio::io::duplex(authority::LARGEST_FRAME);
    tokio::select! {
        _ = server.serve_connection(TokioIo::new(tokio::io::join(mended, to_client)), answer) => {}
        _ = authority::relay(from_client, to_server) => {}
    }
}

async fn route(caller: Caller, request: http::Request<Incoming>) -> http::Response<Body> {
    let method = request.uri().path().strip_prefix(wire::SERVICE).unwrap_or_default().to_owned();
    match &*method {
        "Version" => unary(request, caller, Caller::version).await,
        "Create" => unary(request, caller, Caller::create).await,
        "Status" => unary(request, caller, Caller::status).await,
        "Cancel" => unary(request, caller, Caller::cancel).await,
        "Delete" => unary(request, caller, Caller::delete).await,
        "List" => unary(request, caller, Caller::list).await,
        _ => Status::unimplemented("there is no such method").into_http(),
    }
}

async fn unary<Asked, Reply, F>(
    request: http::Request<Incoming>,
    caller: Caller,
    answer: fn(Caller, Asked) -> F,
) -> http::Response<Body>
where
    Asked: Message + Default + 'static,
    Reply: Message + 'static,
    F: Future<Output = Result<Reply, Status>> + Send,
{
    let method = tower::service_fn(move |asked: tonic::Request<Asked>| {
        answer(caller.clone(), asked.into_inner()).map_ok(Response::new)
    });
    let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(LARGEST_REQUEST);
    grpc.unary(method, request).await
}
