//! Reading a ProviderConfig's credentials. No error quotes them, so libraries' errors are dropped.

use std::fs::{self, File};
use std::io::{self, Read};

use google_cloud_auth::credentials::{self, Credentials, service_account};
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use warren_api::crossplane::{self, CredentialsSource as Source};
use warren_kit::{Cache, Key};

const MAX_FILE_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its source is None; to use the operator's own identity, say InjectedIdentity")]
    NoSource,
    #[error("its source is {0}, so it needs credentials.{1}")]
    NoSelector(Source, &'static str),
    #[error("{0} is missing or empty")]
    Empty(String),
    #[error("cannot read {0}: {1}")]
    File(String, io::Error),
    #[error("its credentials are not the JSON key of a service account")]
    NotAKey,
    #[error("its key cannot sign; make a new one")]
    BadKey,
    #[error("the operator has no identity of Google's that it can use")]
    NoIdentity,
    #[error(transparent)]
    Cluster(#[from] warren_kit::Error),
}

/// Whom the operator calls Google as. It has no `Debug`, so that a key cannot be logged.
#[derive(PartialEq)]
pub enum Identity {
    Operators,
    Key(Vec<u8>),
}

pub async fn read(
    secrets: &Cache<Secret>,
    given: &crossplane::Credentials,
) -> Result<Identity, Error> {
    let missing = |field| Error::NoSelector(given.source, field);
    let (place, bytes) = match given.source {
        Source::InjectedIdentity => return Ok(Identity::Operators),
        Source::Secret => {
            let at = given.secret_ref.as_ref().ok_or_else(|| missing("secretRef"))?;
            let key = Key::new(at.namespace.trim(), at.name.trim());
            let is_named = !key.namespace.is_empty() && !key.name.is_empty();
            let secret = if is_named {
                secrets.fetch(&key).await?
            } else {
                return Err(missing("secretRef"));
            };
            let bytes = secret.and_then(|it| Some(it.data.as_ref()?.get(at.key.trim())?.0.clone()));
            (format!("the key {:?} of the Secret {key}", at.key), bytes.unwrap_or_default())
        }
        Source::Environment => {
            let name = given.env.as_ref().ok_or_else(|| missing("env"))?.name.trim();
            (
                format!("the operator's variable {name:?}"),
                std::env::var(name).unwrap_or_default().into(),
            )
        }
        Source::Filesystem => {
            let path = given.fs.as_ref().ok_or_else(|| missing("fs"))?.path.trim();
            (
                format!("the file {path}"),
                read_file(path).map_err(|error| Error::File(path.into(), error))?,
            )
        }
        _ => return Err(Error::NoSource),
    };
    if bytes.trim_ascii().is_empty() { Err(Error::Empty(place)) } else { Ok(Identity::Key(bytes)) }
}

impl Identity {
    /// Accepts only a service account's key: other credential documents can name URLs to call and
    /// programs to run.
    pub async fn credentials(&self) -> Result<Credentials, Error> {
        let Self::Key(bytes) = self else {
            return credentials::Builder::default().build().map_err(|_| Error::NoIdentity);
        };
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let key =
            serde_json::from_slice::<Value>(json).ok().filter(|it| it["type"] == "service_account");
        let made = service_account::Builder::new(key.ok_or(Error::NotAKey)?)
            .build()
            .map_err(|_| Error::NotAKey)?;
        made.headers(http::Extensions::new()).await.map_err(|_| Error::BadKey)?;
        Ok(made)
    }
}

/// Reads only regular files, since opening a pipe or a device could block for ever.
fn read_file(path: &str) -> io::Result<Vec<u8>> {
    let (found, mut bytes) = (fs::metadata(path)?, Vec::new());
    if !found.is_file() || found.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!(
            "it is not a plain file of at most {} KiB",
            MAX_FILE_BYTES >> 10
        )));
    }
    File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
