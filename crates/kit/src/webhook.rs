//! The admission webhook, for what a schema cannot do: consult other objects, and mutate.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::{Json, Router, routing};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhook, MutatingWebhookConfiguration, RuleWithOperations, WebhookClientConfig,
};
use kube::api::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::cache::parse;
use crate::pki::{self, Authority, Identity};
use crate::{Cluster, Key, Object, Scope};

/// Above the API server's own limit on an object, so that its refusal is the one that users see.
const LARGEST_REVIEW: usize = 8 << 20;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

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

/// The hooks of all families, served on one port.
#[derive(Default)]
pub struct Webhook {
    router: Router,
    hooks: Vec<(String, RuleWithOperations)>,
}

impl Webhook {
    /// Has `admit` edit each new object of a kind, or refuse it with a message.
    pub fn on_create<K: Object>(
        &mut self,
        admit: impl Fn(&mut K) -> Result<(), String> + Clone + Send + Sync + 'static,
    ) {
        let name = format!("{}.warren.internal", K::URL_PATH_SEGMENT);
        let handler = move |Json(review)| std::future::ready(Json(answer(review, &admit)));
        let router = std::mem::take(&mut self.router);
        self.router = router.route(&format!("/{name}"), routing::post(handler));
        let one = |word: &str| Some(vec![word.to_owned()]);
        let rule = RuleWithOperations {
            api_groups: one(K::GROUP),
            api_versions: one(K::VERSION),
            resources: one(K::URL_PATH_SEGMENT),
            operations: one("CREATE"),
            scope: None,
        };
        self.hooks.push((name, rule));
    }

    /// Serves on `address` under a new certificate, and tells the API server of both. With a
    /// `client_authority`, only callers that it has certified are answered.
    pub async fn serve(
        self,
        cluster: &mut Cluster,
        address: SocketAddr,
        client_authority: Option<&Path>,
    ) -> Result<(), Error> {
        let cannot_listen = |source| Error::Listen { address, source };
        let tcp = TcpListener::bind(address).await.map_err(cannot_listen)?;
        let address = tcp.local_addr().map_err(cannot_listen)?;
        let authority = Authority::new("warren webhook authority")?;
        let identity = authority.issue("warren webhook", None, &[&address.ip().to_string()])?;
        let acceptor = TlsAcceptor::from(Arc::new(tls(&identity, client_authority)?));

        let listener = TlsListener { tcp, acceptor, handshakes: JoinSet::new() };
        let router = self.router.layer(DefaultBodyLimit::max(LARGEST_REVIEW));
        cluster.spawn(async move {
            if let Err(error) = axum::serve(listener, router).await {
                tracing::error!("the webhook has stopped: {error}");
            }
        });

        let webhooks = self.hooks.into_iter().map(|(name, rule)| MutatingWebhook {
            client_config: WebhookClientConfig {
                url: Some(format!("https://{address}/{name}")),
                ca_bundle: Some(ByteString(authority.certificate().into_bytes())),
                service: None,
            },
            name,
            rules: Some(vec![rule]),
            admission_review_versions: vec!["v1".into()],
            failure_policy: Some("Fail".into()),
            side_effects: "None".into(),
            ..MutatingWebhook::default()
        });
        let configuration = MutatingWebhookConfiguration {
            metadata: Key::global("warren").metadata(),
            webhooks: Some(webhooks.collect()),
        };
        cluster.cache(Scope::Unwatched).install(&configuration).await?;
        Ok(())
    }
}

fn answer<K: Object>(
    review: AdmissionReview<DynamicObject>,
    admit: &impl Fn(&mut K) -> Result<(), String>,
) -> AdmissionReview<DynamicObject> {
    let mut request: AdmissionRequest<_> = match review.try_into() {
        Ok(request) => request,
        Err(error) => return AdmissionResponse::invalid(error).into_review(),
    };
    let allowed = AdmissionResponse::from(&request);
    let mut patched = || {
        let object = request.object.take().ok_or("the review holds no object")?;
        let mut object: K = parse(object)?;
        let before = serde_json::to_value(&object)?;
        admit(&mut object)?;
        let patch = json_patch::diff(&before, &serde_json::to_value(&object)?);
        Ok::<_, Box<dyn std::error::Error>>(allowed.clone().with_patch(patch)?)
    };
    patched().unwrap_or_else(|refusal| allowed.deny(refusal)).into_review()
}

fn tls(identity: &Identity, client_authority: Option<&Path>) -> Result<ServerConfig, Error> {
    let provider = pki::cryptography();
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    let builder = match client_authority {
        None => builder.with_no_client_auth(),
        Some(path) => {
            let verifier = || {
                let mut roots = RootCertStore::empty();
                roots.add(CertificateDer::from_pem_file(path)?)?;
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
                Ok::<_, Box<dyn std::error::Error>>(verifier.build()?)
            };
            builder.with_client_cert_verifier(verifier().map_err(|error| {
                Error::ClientAuthority { path: path.to_owned(), reason: error.to_string() }
            })?)
        }
    };
    let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes())?;
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?;
    Ok(builder.with_single_cert(vec![certificate], key)?)
}

/// Shakes hands in the background, so that a caller who stalls holds up nobody else.
struct TlsListener {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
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
