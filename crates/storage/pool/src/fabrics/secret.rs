//! The secret of an export or of a shared file system, and its way to the compute. Every agent can read the objects that it passes
//! through, so it travels sealed to a key that never leaves the compute's agent.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use crypto_box::aead::OsRng;
use crypto_box::{PublicKey, SecretKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::random;
use crate::{Error, Result};

const KEY_BYTES: usize = 32;

/// Two keys: the compute proves that it has the first, and the storage node that it has the second.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Secret([u8; 2 * KEY_BYTES]);

/// The keys of a compute's agent.
pub struct KeyPair(SecretKey);

impl Secret {
    pub fn new() -> Result<Self> {
        random().map(Self)
    }

    /// The host's key and the controller's, as the NVMe specification writes them.
    pub(super) fn keys(&self) -> [String; 2] {
        <[_; 2]>::from(self.0.split_at(KEY_BYTES)).map(|key| {
            let checked = [key, &crc32fast::hash(key).to_le_bytes()].concat();
            format!("DHHC-1:00:{}:", BASE64.encode(checked))
        })
    }

    /// Letters and digits only, which any configuration file takes as they are.
    pub fn password(&self) -> String {
        self.0[..KEY_BYTES].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub(super) fn tls_key(&self) -> [u8; KEY_BYTES] {
        Sha256::new().chain_update("warren's key for TLS").chain_update(self.0).finalize().into()
    }

    pub fn seal_to(&self, public_key: &str) -> Result<String> {
        seal(&self.0, public_key)
            .ok_or_else(|| Error::Device(format!("{public_key:?} is not a compute's public key")))
    }
}

/// `bytes` in a form that only the agent with `public_key` can open. Nothing if that is no key.
pub fn seal(bytes: &[u8], public_key: &str) -> Option<String> {
    let key = PublicKey::from_slice(&BASE64.decode(public_key).ok()?).ok()?;
    Some(BASE64.encode(key.seal(&mut OsRng, bytes).ok()?))
}

impl KeyPair {
    pub fn generate() -> Self {
        Self(SecretKey::generate(&mut OsRng))
    }

    pub fn public(&self) -> String {
        BASE64.encode(self.0.public_key())
    }

    /// Gives nothing if the secret is sealed to another key.
    pub fn open(&self, sealed: &str) -> Option<Secret> {
        self.unseal(sealed)?.try_into().ok().map(Secret)
    }

    /// The reverse of [`seal`].
    pub fn unseal(&self, sealed: &str) -> Option<Vec<u8>> {
        self.0.unseal(&BASE64.decode(sealed).ok()?).ok()
    }
}

impl From<Secret> for String {
    fn from(secret: Secret) -> Self {
        BASE64.encode(secret.0)
    }
}

impl TryFrom<String> for Secret {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = BASE64.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("an export's secret is malformed")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_compute_opens_its_secret() {
        let (secret, own, other) =
            (Secret::new().unwrap(), KeyPair::generate(), KeyPair::generate());
        let sealed = secret.seal_to(&own.public()).unwrap();
        assert_eq!([own.open(&sealed), other.open(&sealed)], [Some(secret.clone()), None]);
        assert!(secret.seal_to("c2hvcnQ=").is_err());
        assert_ne!(secret, Secret::new().unwrap());
    }
}
