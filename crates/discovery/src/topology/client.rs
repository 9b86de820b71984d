//! Just enough gRPC for two calls that take no arguments.

use std::io;
use std::path::Path;

use bytes::Bytes;
use h2::client::SendRequest;
use http::{HeaderMap, Request};
use prost::Message;
use tokio::net::UnixStream;

use super::wire::{Allocatable, Pods};

/// As in the kubelet's own client.
const REPLY_LIMIT: usize = 16 << 20;
/// A message starts with a byte for compression and four for its length.
const PREFIX: usize = 5;

/// What the kubelet said.
pub(super) struct Replies {
    pub allocatable: Allocatable,
    pub pods: Pods,
    /// Its process, unless that is outside this one's PID namespace.
    pub pid: Option<i32>,
}

/// Has no deadline of its own, and leaves nothing running when dropped.
pub(super) async fn ask(socket: &Path) -> io::Result<Replies> {
    let stream = UnixStream::connect(socket).await?;
    let pid = stream.peer_cred().ok().and_then(|peer| peer.pid()).filter(|&pid| pid > 0);
    let (sender, connection) = h2::client::handshake(stream).await.map_err(io::Error::other)?;
    let calls = async {
        let allocatable = call(&sender, "GetAllocatableResources").await?;
        Ok(Replies { allocatable, pods: call(&sender, "List").await?, pid })
    };
    // If the connection ends first, the calls still have to read what it left, or fail.
    tokio::select! {
        replies = calls => replies,
        never = async { let _ = connection.await; std::future::pending().await } => never,
    }
}

async fn call<Reply: Message + Default>(
    sender: &SendRequest<Bytes>,
    method: &str,
) -> io::Result<Reply> {
    let reply = async { decode(&exchange(sender, method).await?) };
    reply.await.map_err(|cause| io::Error::other(format!("{method}: {cause}")))
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

async fn exchange(sender: &SendRequest<Bytes>, method: &str) -> Result<Vec<u8>, Failure> {
    let request = Request::post(format!("http://localhost/v1.PodResourcesLister/{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(())?;
    let (response, mut upload) = sender.clone().ready().await?.send_request(request, false)?;
    // A server may refuse before it has read this, and then its answer says more.
    let _ = upload.send_data(Bytes::from_static(&[0; PREFIX]), true);

    let (head, mut body) = response.await?.into_parts();
    if !head.status.is_success() {
        return Err(format!("it answered HTTP {}", head.status).into());
    }
    check_status(&head.headers)?;
    let mut reply = Vec::new();
    while let Some(chunk) = body.data().await.transpose()? {
        if reply.len() + chunk.len() > REPLY_LIMIT {
            return Err(format!("the reply is over the limit of {} MiB", REPLY_LIMIT >> 20).into());
        }
        reply.extend_from_slice(&chunk);
        body.flow_control().release_capacity(chunk.len())?;
    }
    check_status(&body.trailers().await?.ok_or("the reply has no status")?)?;
    Ok(reply)
}

fn check_status(headers: &HeaderMap) -> Result<(), Failure> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    match text("grpc-status") {
        Some(code) if code != "0" => {
            Err(format!("gRPC status {code}: {}", text("grpc-message").unwrap_or_default()).into())
        }
        _ => Ok(()),
    }
}

/// Part of a message can be a valid one, with fewer pods, so the length has to be right.
fn decode<Reply: Message + Default>(reply: &[u8]) -> Result<Reply, Failure> {
    match reply.split_first_chunk::<PREFIX>() {
        Some((&[0, ref length @ ..], message))
            if u32::try_from(message.len()) == Ok(u32::from_be_bytes(*length)) =>
        {
            Ok(Reply::decode(message)?)
        }
        _ => Err("the reply is not one whole, uncompressed message".into()),
    }
}
