//! The HTTP beneath every request to a store. It turns each failure into one that is either tried
//! again or not, and notes what `object_store` would drop of an answer.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use http::header::{DATE, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use parking_lot::Mutex;
use serde::Deserialize;

use super::Store;
use super::problem::{Problem, Refusal, brief};
use crate::clock::{self, Change, Skew};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE: Duration = Duration::from_secs(60);
/// The wait for an answer includes the sending, and many parts share what may be a slow link.
const SILENCE_FOR_A_PART: Duration = Duration::from_secs(900);
const SMALL_REQUEST: usize = 256 << 10;
/// A server that has never answered is more likely misspelt than busy.
const FIRST_ANSWER: Duration = Duration::from_secs(3);
const LARGEST_ERROR: usize = 1 << 16;

#[derive(Clone, Debug)]
pub struct Transport(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    quick: reqwest::Client,
    patient: reqwest::Client,
    is_anonymous: bool,
    /// When to give up on a server that has never answered.
    deadline: Option<Instant>,
    has_answered: OnceLock<()>,
    skew: Mutex<Option<Skew>>,
    /// The header for the request that completes an upload, by the upload's id.
    conditions: Mutex<HashMap<String, (HeaderName, HeaderValue)>>,
}

/// The checksum that the store has of a whole object. A successful answer carries it as an extension.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stored(pub crc_fast::CrcAlgorithm, pub u64);

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct ErrorDocument {
    code: String,
    message: String,
}

impl Transport {
    /// One that `perseveres` waits as long for its first answer as for any other.
    pub fn new(store: &Store, perseveres: bool) -> Result<Self, Problem> {
        #[allow(
            deprecated,
            reason = "kube builds on ring, and a second library would be dead weight"
        )]
        rustls::crypto::ring::default_provider().install_default().ok();
        let client = |silence| {
            let own = reqwest::Certificate::from_pem_bundle(store.certificates.as_bytes())?;
            let builder = reqwest::Client::builder()
                .user_agent("warren")
                .redirect(reqwest::redirect::Policy::none())
                .http1_only()
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(silence);
            // Loading the machine's certificates takes longer than a small copy.
            match store.endpoint.starts_with("http://") {
                true => builder.tls_certs_only(own).build(),
                false => builder.tls_certs_merge(own).build(),
            }
        };
        let client = |silence| client(silence).map_err(|error| Problem::of(&error));
        Ok(Self(Arc::new(Shared {
            quick: client(SILENCE)?,
            patient: client(SILENCE_FOR_A_PART)?,
            is_anonymous: store.keys.is_none(),
            deadline: (!perseveres).then(|| Instant::now() + FIRST_ANSWER),
            has_answered: OnceLock::new(),
            skew: Mutex::default(),
            conditions: Mutex::default(),
        })))
    }

    /// When an object arrived that the server dates at `modified`.
    pub fn arrival(&self, modified: SystemTime) -> Change {
        Change::on_server(modified, *self.0.skew.lock())
    }

    /// Has the request that completes `upload` carry a header, for which `object_store` has no option.
    pub fn set_condition(&self, upload: &str, header: Option<(HeaderName, HeaderValue)>) {
        match header {
            Some(header) => self.0.conditions.lock().insert(upload.into(), header),
            None => self.0.conditions.lock().remove(upload),
        };
    }

    fn condition_for(&self, request: &HttpRequest) -> Option<(HeaderName, HeaderValue)> {
        let query = request.uri().query().filter(|_| request.method() == Method::POST)?;
        let upload = percent_encoding::percent_decode_str(query.strip_prefix("uploadId=")?);
        self.0.conditions.lock().get(&*upload.decode_utf8_lossy()).cloned()
    }

    fn note_clock(&self, headers: &HeaderMap, asked: clock::Nanoseconds) -> Option<()> {
        let date =
            jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(headers.get(DATE)?).ok()?;
        let (found, mut known) = (Skew::of_reading(date.into(), asked), self.0.skew.lock());
        *known = Some(known.map_or(found, |known| known.narrowed_by(found)));
        Some(())
    }

    async fn refusal(&self, response: HttpResponse) -> Refusal {
        let (head, body) = response.into_parts();
        let text = small_body(body).await;
        let document: ErrorDocument = quick_xml::de::from_reader(&text[..]).unwrap_or_default();
        let is_misplaced = head.status.is_redirection() || head.status == StatusCode::BAD_REQUEST;
        let region = head.headers.get("x-amz-bucket-region").filter(|_| is_misplaced);
        Refusal {
            status: head.status,
            code: brief(&document.code),
            message: brief(&document.message),
            region: region.and_then(|it| it.to_str().ok()).map(brief),
            is_anonymous: self.0.is_anonymous,
        }
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // Each of warren's requests is safe to repeat, which `object_store` believes only of this kind.
        let kind =
            |may_pass| if may_pass { HttpErrorKind::Request } else { HttpErrorKind::Unknown };
        let condition = self.condition_for(&request);
        request.headers_mut().extend(condition);
        let is_slow =
            request.body().content_length() > SMALL_REQUEST || request.method() == Method::POST;
        let (client, asked) = (if is_slow { &self.0.patient } else { &self.0.quick }, clock::now());
        let mut response = client.call(request).await.map_err(|error| {
            let is_hopeless = self.0.has_answered.get().is_none()
                && self.0.deadline.is_some_and(|deadline| Instant::now() > deadline);
            HttpError::new(
                kind(!is_hopeless && error.kind() != HttpErrorKind::InvalidRequest),
                error,
            )
        })?;
        self.0.has_answered.get_or_init(|| ());
        self.note_clock(response.headers(), asked);
        if !response.status().is_success() {
            let refusal = self.refusal(response).await;
            return Err(HttpError::new(kind(refusal.may_pass()), refusal));
        }
        if let Some(stored) = stored_checksum(response.headers()) {
            response.extensions_mut().insert(stored);
        }
        Ok(response)
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

async fn small_body(body: object_store::client::HttpResponseBody) -> Vec<u8> {
    let (mut chunks, mut text) = (body.bytes_stream(), Vec::new());
    while text.len() < LARGEST_ERROR
        && let Some(Ok(chunk)) = futures::StreamExt::next(&mut chunks).await
    {
        text.extend(chunk);
    }
    text
}

/// A checksum of the parts' checksums is of no use without their lengths.
fn stored_checksum(headers: &HeaderMap) -> Option<Stored> {
    use base64::Engine;
    use crc_fast::CrcAlgorithm::{Crc32Iscsi, Crc32IsoHdlc, Crc64Nvme};
    let kinds = [
        ("x-amz-checksum-crc64nvme", Crc64Nvme),
        ("x-amz-checksum-crc32", Crc32IsoHdlc),
        ("x-amz-checksum-crc32c", Crc32Iscsi),
    ];
    let is_composite = headers.get("x-amz-checksum-type").is_some_and(|it| it == "COMPOSITE");
    kinds.into_iter().filter(|_| !is_composite).find_map(|(name, algorithm)| {
        let bytes = base64::prelude::BASE64_STANDARD.decode(headers.get(name)?).ok()?;
        let value = bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
        matches!(bytes.len(), 4 | 8).then_some(Stored(algorithm, value))
    })
}
