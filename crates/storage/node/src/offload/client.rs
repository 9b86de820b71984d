//! The client's side, for `warren offload`.

use std::io;

use http::Uri;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;

use super::{socket, wire};

/// A connection to an agent.
pub struct Client(SendRequest<Body>);

impl Client {
    pub async fn connect(socket: &str) -> io::Result<Self> {
        let stream = TokioIo::new(socket::connect(socket).await?);
        let handshake = http2::handshake(TokioExecutor::new(), stream);
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// The error is of the kind `ConnectionReset` if the agent has gone, and so may come back.
    /// A `method` that starts with a slash is another service's.
    pub async fn call<Asked, Reply>(&self, method: &str, asked: Asked) -> io::Result<Reply>
    where
        Asked: Message + 'static,
        Reply: Message + Default + 'static,
    {
        let service = tower::service_fn(|request| self.0.clone().send_request(request));
        let mut grpc = Grpc::with_origin(service, Uri::from_static("http://localhost"));
        let prefix = if method.starts_with('/') { "" } else { wire::SERVICE };
        let path = format!("{prefix}{method}").parse().map_err(io::Error::other)?;
        let reply = grpc.unary(tonic::Request::new(asked), path, ProstCodec::default()).await;
        reply.map(tonic::Response::into_inner).map_err(|status: Status| {
            let is_refusal = status.code() == tonic::Code::PermissionDenied;
            let kind = if is_refusal {
                io::ErrorKind::PermissionDenied
            } else {
                io::ErrorKind::ConnectionReset
            };
            io::Error::new(kind, status.message())
        })
    }
}
