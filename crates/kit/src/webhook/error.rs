//! Why the webhook cannot be served.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::pki;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the webhook cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("cannot read the webhook's client authority {}: {reason}", .path.display())]
    ClientAuthority { path: PathBuf, reason: String },
    #[error("cannot make the webhook's certificate: {0}")]
    Certificate(#[from] pki::Error),
    #[error("cannot read back the webhook's certificate: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("cannot set up the webhook's TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("cannot register the webhook: {0}")]
    Register(#[from] crate::Error),
}
