//! `/healthz`, `/readyz` and `/metrics`, over plain HTTP.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use crate::listen::listen;
use crate::metrics;

/// Anyone may connect. The oldest connection gives way, so idle callers neither use up the process's
/// descriptors nor keep the kubelet out.
const MOST_CONNECTIONS: usize = 32;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Neither probe depends on the API server once the process has started, since restarting or
/// unlisting it would not bring that back.
#[derive(Clone, Default)]
pub struct Probes {
    is_ready: Arc<AtomicBool>,
}

impl Probes {
    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Relaxed);
    }

    /// Answers for as long as the runtime lasts, and returns the address that it got.
    pub async fn serve(&self, address: SocketAddr) -> io::Result<SocketAddr> {
        let (mut listener, probes) = (listen(address).await?, self.clone());
        let address = listener.local_addr()?;
        tokio::spawn(async move {
            let mut open = VecDeque::<JoinHandle<()>>::new();
            loop {
                let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
                open.retain(|task| !task.is_finished());
                if open.len() == MOST_CONNECTIONS {
                    open.pop_front().inspect(JoinHandle::abort);
                }
                open.push_back(tokio::spawn(probes.clone().serve_connection(stream)));
            }
        });
        Ok(address)
    }

    async fn serve_connection(self, stream: TcpStream) {
        let service = service_fn(|request: Request<_>| {
            std::future::ready(Ok::<_, Infallible>(self.answer(request.uri().path())))
        });
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok();
    }

    fn answer(&self, path: &str) -> Response<String> {
        let plain = |status, text: &str| (status, "text/plain", format!("{text}\n"));
        let (status, content_type, text) = match path {
            "/readyz" if !self.is_ready.load(Ordering::Relaxed) => {
                plain(StatusCode::SERVICE_UNAVAILABLE, "starting or stopping")
            }
            "/healthz" | "/readyz" => plain(StatusCode::OK, "ok"),
            "/metrics" => match metrics::text() {
                Ok(text) => (StatusCode::OK, OPEN_METRICS, text),
                Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
            },
            _ => plain(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics"),
        };
        let mut response = Response::new(text);
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn status(address: SocketAddr, path: &str) -> String {
        let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        reply.split(' ').nth(1).unwrap().into()
    }

    #[tokio::test]
    async fn idle_callers_give_way_and_only_readiness_changes() {
        let probes = Probes::default();
        let address = probes.serve(([127, 0, 0, 1], 0).into()).await.unwrap();
        let mut idle = Vec::new();
        for _ in 0..MOST_CONNECTIONS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert_eq!(status(address, "/healthz").await, "200");
        assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
        assert_eq!(status(address, "/readyz").await, "503");
        probes.set_ready(true);
        assert_eq!(status(address, "/readyz").await, "200");
        assert_eq!(status(address, "/other").await, "404");
    }
}
