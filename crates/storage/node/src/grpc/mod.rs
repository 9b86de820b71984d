//! Serving gRPC on a Unix socket, for copy offload and for the kubelet.

mod authority;

use std::convert::Infallible;
use std::time::Duration;

use futures::TryFutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::{UnixListener, UnixStream};
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

const MOST_CALLS_ON_A_CONNECTION: u32 = 64;
const LARGEST_REQUEST: usize = 64 << 10;

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<tonic::body::Body>;

/// The next connection. A failure to accept, as for want of descriptors, is waited out.
pub async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Has `route` answer each call on one connection.
pub async fn serve<C, F>(stream: UnixStream, context: C, route: fn(C, Request) -> F)
where
    C: Clone + Send + Sync,
    F: Future<Output = Response> + Send + 'static,
{
    let answer = hyper::service::service_fn(|request| {
        let response = route(context.clone(), request);
        async move { Ok::<_, Infallible>(response.await) }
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

pub async fn unary<C, Asked, Reply, F>(
    request: Request,
    context: C,
    answer: fn(C, Asked) -> F,
) -> Response
where
    C: Clone + Send,
    Asked: Message + Default + 'static,
    Reply: Message + 'static,
    F: Future<Output = Result<Reply, Status>> + Send,
{
    let method = tower::service_fn(move |asked: tonic::Request<Asked>| {
        answer(context.clone(), asked.into_inner()).map_ok(tonic::Response::new)
    });
    let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(LARGEST_REQUEST);
    grpc.unary(method, request).await
}

pub fn no_such_method() -> Response {
    Status::unimplemented("there is no such method").into_http()
}
