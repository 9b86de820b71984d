//! A replica's certificates. Each has an authority of its own, whose key is dropped at once, and
//! no key ever leaves the process. A new one is served only after the API server has been told to
//! trust it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use super::bundle;
use super::error::Error;
use super::hook::NAME;
use crate::pki::{self, Authority};
use crate::{Cache, Key, Pass};

/// Nothing announces that every API server has seen a new authority.
const TIME_TO_BE_TRUSTED: Duration = Duration::from_secs(1);

#[derive(Debug)]
struct Certificate {
    key: Arc<CertifiedKey>,
    /// The certificate's authority, as an entry of the CA bundle.
    entry: String,
    renew_at: SystemTime,
}

#[derive(Debug)]
pub struct Served(Mutex<Arc<Certificate>>);

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.lock().key.clone())
    }
}

pub struct Rotation {
    configurations: Cache<MutatingWebhookConfiguration>,
    host: String,
    lifetime: Duration,
    next: Mutex<Option<Arc<Certificate>>>,
    pub served: Arc<Served>,
    pub is_trusted: watch::Sender<bool>,
}

impl Rotation {
    pub fn new(
        configurations: Cache<MutatingWebhookConfiguration>,
        host: String,
        lifetime: Duration,
    ) -> Result<Self, Error> {
        let served = Arc::new(Served(Mutex::new(issue(&host, lifetime)?)));
        let is_trusted = watch::Sender::new(false);
        Ok(Self { configurations, host, lifetime, next: Mutex::default(), served, is_trusted })
    }

    /// A bundle for a webhook that has only this replica.
    pub fn bundle(&self) -> ByteString {
        ByteString(self.served.0.lock().entry.clone().into_bytes())
    }
}

pub async fn reconcile(rotation: &Rotation, pass: &Pass) -> crate::Result<()> {
    let (served, now) = (rotation.served.0.lock().clone(), SystemTime::now());
    match served.renew_at.duration_since(now) {
        Ok(left) => pass.wake_in(left),
        Err(_) if rotation.next.lock().is_some() => {}
        Err(_) => match issue(&rotation.host, rotation.lifetime) {
            Ok(next) => *rotation.next.lock() = Some(next),
            Err(error) => {
                tracing::error!("{error}");
                pass.retry();
            }
        },
    }
    let Some(configuration) = rotation.configurations.get(pass, &Key::global(NAME)) else {
        tracing::warn!(
            "there is no MutatingWebhookConfiguration {NAME}; apply the manifests again"
        );
        return Ok(());
    };

    let next = rotation.next.lock().clone();
    let own: Vec<_> = [&served].into_iter().chain(&next).map(|own| own.entry.as_str()).collect();
    let trust = |configuration: &mut MutatingWebhookConfiguration| {
        // An operator that ran outside a pod has left hooks for the families that are not installed.
        if let Some(hooks) = &mut configuration.webhooks
            && hooks.iter().any(|hook| hook.client_config.service.is_some())
        {
            hooks.retain(|hook| hook.client_config.service.is_some());
        }
        for hook in configuration.webhooks.iter_mut().flatten() {
            let ByteString(bytes) = hook.client_config.ca_bundle.get_or_insert_default();
            *bytes = bundle::with(&String::from_utf8_lossy(bytes), &own, now).into_bytes();
        }
    };
    rotation.configurations.update(&configuration, trust).await?;

    if pass.has_lasted("published", TIME_TO_BE_TRUSTED) {
        rotation.is_trusted.send_replace(true);
    }
    if let Some(next) = next.filter(|_| pass.has_lasted("next published", TIME_TO_BE_TRUSTED)) {
        (*rotation.served.0.lock(), *rotation.next.lock()) = (next, None);
        tracing::info!("the webhook has a new certificate");
        pass.reset_clock("next published");
        pass.wake_in(Duration::ZERO);
    }
    Ok(())
}

fn issue(host: &str, lifetime: Duration) -> Result<Arc<Certificate>, Error> {
    let now = SystemTime::now();
    let name = format!("warren webhook authority {:016x}", fastrand::u64(..));
    let authority = Authority::until(&name, now + lifetime)?;
    let identity = authority.issue("warren webhook", None, &[host])?;
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?;
    Ok(Arc::new(Certificate {
        key: Arc::new(CertifiedKey::from_der(chain, key, &pki::cryptography())?),
        entry: bundle::entry(&authority.certificate(), now + lifetime),
        // Early, so that an outage of the API server has long to pass.
        renew_at: now + lifetime / 3,
    }))
}
