//! A gRPC client of the kubelet's pod-resources socket.

use std::io;
use std::path::Path;

use http::Uri;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::UnixStream;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;

use super::wire::{Allocatable, Pods};

/// The largest reply, as in the kubelet's own client.
const REPLY_LIMIT: usize = 16 << 20;

pub(super) struct Replies {
    pub allocatable: Allocatable,
    pub pods: Pods,
    /// The kubelet's process, unless it is outside this process's PID namespace.
    pub pid: Option<i32>,
}

/// Makes both calls on one connection, which closes afterwards. The caller sets the deadline.
pub(super) async fn query(socket: &Path) -> io::Result<Replies> {
    let stream = UnixStream::connect(socket).await?;
    let pid = stream.peer_cred().ok().and_then(|peer| peer.pid()).filter(|&pid| pid > 0);
    let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let allocatable = call(&sender, "GetAllocatableResources").await?;
    Ok(Replies { allocatable, pods: call(&sender, "List").await?, pid })
}

async fn call<Reply: Message + Default + 'static>(
    sender: &SendRequest<Body>,
    method: &str,
) -> io::Result<Reply> {
    let service = tower::service_fn(|request| sender.clone().send_request(request));
    let mut grpc = Grpc::with_origin(service, Uri::from_static("http://localhost"))
        .max_decoding_message_size(REPLY_LIMIT);
    let path = format!("/v1.PodResourcesLister/{method}").parse().map_err(io::Error::other)?;
    let reply = grpc.unary(tonic::Request::new(()), path, ProstCodec::default()).await;
    reply.map(tonic::Response::into_inner).map_err(|status| {
        let (code, message) = (i32::from(status.code()), status.message());
        io::Error::other(format!("{method}: gRPC status {code}: {message}"))
    })
}
