//! The webhook's port.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ResolvesServerCert, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::error::Error;
use crate::pki;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

/// Shakes hands in the background, so that a caller who stalls holds up nobody else.
pub struct TlsListener {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl TlsListener {
    pub fn new(
        tcp: TcpListener,
        certificates: Arc<dyn ResolvesServerCert>,
        client_authority: Option<&Path>,
    ) -> Result<Self, Error> {
        let provider = pki::cryptography();
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let builder = match client_authority {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let verifier = || {
                    let mut roots = RootCertStore::empty();
                    roots.add(CertificateDer::from_pem_file(path)?)?;
                    let verifier =
                        WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
                    Ok::<_, Box<dyn std::error::Error>>(verifier.build()?)
                };
                builder.with_client_cert_verifier(verifier().map_err(|error| {
                    Error::ClientAuthority { path: path.to_owned(), reason: error.to_string() }
                })?)
            }
        };
        let acceptor = TlsAcceptor::from(Arc::new(builder.with_cert_resolver(certificates)));
        Ok(Self { tcp, acceptor, handshakes: JoinSet::new() })
    }
}

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.tcp) => {
                    let acceptor = self.acceptor.clone();
                    self.handshakes.spawn(async move {
                        stream.set_nodelay(true).ok()?;
                        let handshake = tokio::time::timeout(HANDSHAKE_DEADLINE, acceptor.accept(stream));
                        Some((handshake.await.ok()?.ok()?, peer))
                    });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.tcp.local_addr()
    }
}
