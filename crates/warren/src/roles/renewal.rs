//! Renewing the certificate in the kubeconfig that `warren kubeconfig` made for an agent.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::api::Api;
use kube::config::{AuthInfo, Kubeconfig};
use warren_host::durable;
use warren_host::files::During;
use warren_kit::certificates::{self, Certificate};
use warren_kit::{Meta, connect};

use crate::kubeconfig::await_signed;

/// This is also the longest sleep, as a machine's clock may be set while it lasts.
const RETRY_AFTER: Duration = Duration::from_secs(3600);
/// Kubernetes takes no request for less.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(600);

pub struct Renewal {
    path: PathBuf,
    /// The one that the agent is using.
    certificate: Certificate,
}

impl Renewal {
    /// Gives nothing for credentials of another kind, which are their maker's to renew.
    pub fn of(kubeconfig: Option<&Path>) -> Result<Option<Self>> {
        let found = kubeconfig.and_then(|path| {
            let certificate = certificate_in(&mut Kubeconfig::read_from(path).ok()?)?;
            Some(Self { path: path.canonicalize().ok()?, certificate })
        });
        if let Some(Self { path, certificate }) = &found {
            ensure!(
                certificate.until > SystemTime::now(),
                "the certificate in {} expired at {}; make another with `warren kubeconfig {}`",
                path.display(),
                expiry(certificate),
                certificate.node
            );
        }
        Ok(found)
    }

    /// Returns once the kubeconfig holds a new certificate.
    pub async fn finish(&self) {
        loop {
            let left = self.certificate.renew_at().duration_since(SystemTime::now()).ok();
            if left.is_none() {
                let Err(error) = self.renew().await else { return };
                let expiry = expiry(&self.certificate);
                tracing::warn!(
                    "cannot renew the certificate, which expires at {expiry}: {error:#}"
                );
            }
            tokio::time::sleep(left.unwrap_or(RETRY_AFTER).min(RETRY_AFTER)).await;
        }
    }

    async fn renew(&self) -> Result<()> {
        let mut file = Kubeconfig::read_from(&self.path)?;
        // An administrator has put other credentials there.
        if certificate_in(&mut file).as_ref() != Some(&self.certificate) {
            return Ok(());
        }
        let api = Api::all(connect(Some(&self.path)).await?);
        let (key, mut request) = certificates::request_for(&self.certificate.node)?;
        // A site may have chosen a short life, as no certificate can be revoked.
        let seconds = self.certificate.lifetime().max(SHORTEST_LIFETIME).as_secs();
        request.spec.expiration_seconds = seconds.try_into().ok();
        api.create(&Default::default(), &request).await?;
        let pem = await_signed(&api, &request).await?.with_context(|| {
            let (name, node) = (request.name(), &self.certificate.node);
            format!("the request {name} was not granted; is {node} in the SystemConfiguration?")
        })?;
        let new = Certificate::read(&pem).filter(|it| it.until > self.certificate.until);
        let new = new.context("the cluster signs none that lasts longer")?;
        ensure!(
            new.renew_at() > SystemTime::now(),
            "the new one would be due at once; is this machine's clock right?"
        );
        let user = user_in(&mut file).context("the kubeconfig has no user")?;
        user.client_certificate_data = Some(BASE64_STANDARD.encode(pem));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        let text = serde_saphyr::to_string(&file)?;
        Ok(durable::write(&self.path, text.as_bytes()).during("write", &self.path)?)
    }
}

/// The only user, as a file with several may be others' too.
fn user_in(file: &mut Kubeconfig) -> Option<&mut AuthInfo> {
    let [only] = &mut file.auth_infos[..] else { return None };
    only.auth_info.as_mut()
}

fn certificate_in(file: &mut Kubeconfig) -> Option<Certificate> {
    let encoded = user_in(file)?.client_certificate_data.as_ref()?;
    Certificate::read(&BASE64_STANDARD.decode(encoded).ok()?)
}

fn expiry(certificate: &Certificate) -> Timestamp {
    Timestamp::try_from(certificate.until).unwrap_or(Timestamp::MAX)
}
