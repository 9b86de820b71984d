//! Keys, and certificate authorities that live only as long as it takes to issue certificates.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
pub use rcgen::Error;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The algorithms for every TLS connection that warren sets up itself.
#[allow(deprecated, reason = "kube builds on ring, and a second library would be dead weight")]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A certificate and its private key, in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    until: SystemTime,
}

impl Authority {
    pub fn new(name: &str) -> Result<Self, Error> {
        Self::until(name, SystemTime::now() + 3650 * DAY)
    }

    /// An authority that expires at `until`, as does all that it issues.
    pub fn until(name: &str, until: SystemTime) -> Result<Self, Error> {
        let mut params = lasting(parameters(name, None, &[])?, until);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { issuer: CertifiedIssuer::self_signed(params, new_key()?)?, until })
    }

    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    /// An identity that is good as a client, and as a server on `hosts`. Kubernetes reads `name`
    /// as the user, and `group` as their group.
    pub fn issue(
        &self,
        name: &str,
        group: Option<&str>,
        hosts: &[&str],
    ) -> Result<Identity, Error> {
        let mut params = lasting(parameters(name, group, hosts)?, self.until);
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        Ok(Identity { certificate, key: key.serialize_pem() })
    }
}

/// A new key, and a request that somebody else certify it as that of `name` in `group`.
pub fn request(name: &str, group: &str) -> Result<(String, String), Error> {
    let key = new_key()?;
    let request = parameters(name, Some(group), &[])?.serialize_request(&key)?;
    Ok((key.serialize_pem(), request.pem()?))
}

/// A new key pair for OpenSSH: the private key, and the line for `authorized_keys`.
pub fn ssh_key_pair() -> Result<(String, String), Error> {
    const KIND: &str = "ecdsa-sha2-nistp256";
    let key = new_key()?;
    let fields = [KIND.as_bytes(), b"nistp256", key.public_key_raw()];
    let public = fields.map(|field| [&(field.len() as u32).to_be_bytes(), field].concat()).concat();
    Ok((key.serialize_pem(), format!("{KIND} {}\n", BASE64_STANDARD.encode(public))))
}

pub(crate) fn pem(label: &str, der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

/// A key on P-256. rcgen's default is P-384, which costs etcd seconds for the handshakes of one start.
fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn parameters(name: &str, group: Option<&str>, hosts: &[&str]) -> Result<CertificateParams, Error> {
    let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    if let Some(group) = group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    Ok(params)
}

fn lasting(mut params: CertificateParams, until: SystemTime) -> CertificateParams {
    // Validity starts a day early, for clocks that disagree.
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = until.into();
    params
}
