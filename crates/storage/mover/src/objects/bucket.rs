//! The requests to one bucket.
//!
//! `object_store` makes those that move bytes. A listing is made here, since that library fails a
//! whole page for one key such as `a//b`, and cannot tell the key `a/` from `a`.

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::header::{HeaderMap, HeaderValue, IF_MATCH, IF_NONE_MATCH};
use http::{Method, StatusCode};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer, AwsCredential, Checksum};
use object_store::client::{HttpError, HttpErrorKind, HttpRequestBody, HttpService};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{
    Attribute, Attributes, ClientOptions, GetOptions, GetResult, ObjectStore, PutMode,
    PutMultipartOptions, PutOptions, RetryConfig, StaticCredentialProvider, UpdateVersion,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Store;
use super::problem::Problem;
use super::transport::{Stored, Transport};
use crate::failure::{Action, Cause};
use crate::s3::SCHEME;

/// The most keys that S3 lists at once.
pub const PAGE: usize = 1000;
const USUAL_REGION: &str = "us-east-1";
/// The metadata that holds [`Store::writer`].
const WRITER: &str = "warren-writer";
const RETRIES: usize = 12;
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Bucket {
    pub name: String,
    pub transport: Transport,
    client: AmazonS3,
    url: String,
    region: String,
    credential: Option<AwsCredential>,
    marks: Attributes,
}

/// One version of an object.
#[derive(Clone, Debug)]
pub struct Object {
    pub key: String,
    pub length: u64,
    pub modified: SystemTime,
    pub tag: String,
    /// What a listing does not tell.
    pub details: Option<Details>,
}

#[derive(Clone, Debug, Default)]
pub struct Details {
    pub checksum: Option<Stored>,
    pub writer: String,
}

#[derive(Default)]
pub struct Page {
    pub objects: Vec<Object>,
    /// With a delimiter, the prefixes that stand for further objects.
    pub folders: Vec<String>,
    pub next: Option<String>,
}

/// What has to be at a key for an upload to take its place.
#[derive(Clone)]
pub enum Expected {
    Anything,
    Nothing,
    Tag(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    #[serde(default)]
    contents: Vec<Entry>,
    #[serde(default)]
    common_prefixes: Vec<CommonPrefix>,
    /// Required, so that no other document passes for an empty listing.
    is_truncated: bool,
    next_continuation_token: Option<String>,
    encoding_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    key: String,
    size: u64,
    last_modified: String,
    #[serde(default)]
    e_tag: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CommonPrefix {
    prefix: String,
}

#[derive(Deserialize)]
struct Uploads {
    #[serde(default, rename = "Upload")]
    all: Vec<Upload>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Upload {
    key: String,
    upload_id: String,
    initiated: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Copied {
    /// An answer of 200 can hold an error in its place.
    #[allow(dead_code)]
    e_tag: String,
}

impl Bucket {
    pub fn open(store: &Store, name: &str, perseveres: bool) -> Result<Self, Problem> {
        let (transport, endpoint) =
            (Transport::new(store, perseveres)?, store.endpoint.trim_end_matches('/'));
        let region = store.region.as_deref().unwrap_or(USUAL_REGION);
        let credential = || {
            let keys = store.keys.clone()?;
            Some(AwsCredential { key_id: keys.id, secret_key: keys.secret, token: keys.token })
        };
        // With no provider of its own, the library would ask a metadata address.
        let nobody =
            AwsCredential { key_id: String::new(), secret_key: String::new(), token: None };
        let provider = StaticCredentialProvider::new(credential().unwrap_or(nobody));
        let mut headers = HeaderMap::new();
        headers.insert("x-amz-checksum-mode", HeaderValue::from_static("ENABLED"));
        let retry_timeout = Duration::from_secs(1800);
        let client = AmazonS3Builder::new()
            .with_endpoint(endpoint)
            .with_bucket_name(name)
            .with_region(region)
            .with_credentials(std::sync::Arc::new(provider))
            .with_skip_signature(store.keys.is_none())
            .with_checksum_algorithm(Checksum::CRC64NVME)
            .with_client_options(ClientOptions::new().with_default_headers(headers))
            .with_retry(RetryConfig {
                max_retries: RETRIES,
                retry_timeout,
                ..RetryConfig::default()
            })
            .with_http_connector(transport.clone())
            .build()?;
        let mark = (!store.writer.is_empty())
            .then(|| (Attribute::Metadata(WRITER.into()), store.writer.clone()));
        Ok(Self {
            name: name.into(),
            transport,
            client,
            url: format!("{endpoint}/{name}"),
            region: region.into(),
            credential: credential(),
            marks: mark.into_iter().collect(),
        })
    }

    /// What messages call `key`.
    pub fn address(&self, key: &str) -> PathBuf {
        format!("{SCHEME}{}/{key}", self.name).into()
    }

    /// Up to so many keys that start with `prefix`. Unless it `is_deep`, none has another slash.
    pub async fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        most: usize,
        is_deep: bool,
    ) -> Result<Page, Problem> {
        let most = most.to_string();
        let mut query = vec![
            ("list-type", "2"),
            ("encoding-type", "url"),
            ("prefix", prefix),
            ("max-keys", &most),
        ];
        query.extend(after.map(|token| ("continuation-token", token)));
        query.extend((!is_deep).then_some(("delimiter", "/")));
        let listed: Listed = self.ask(Method::GET, "", &query, &[]).await?;
        let decode = |text: String| match listed.encoding_type.as_deref() {
            Some("url") => percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into(),
            _ => text,
        };
        let objects =
            listed.contents.into_iter().map(|Entry { key, size, last_modified, e_tag }| {
                Ok(Object {
                    key: decode(key),
                    length: size,
                    modified: time(&last_modified)?,
                    tag: e_tag,
                    details: None,
                })
            });
        let objects = objects.collect::<Result<Vec<_>, Problem>>()?;
        let next =
            listed.next_continuation_token.filter(|it| listed.is_truncated && !it.is_empty());
        if listed.is_truncated && (next.is_none() || next.as_deref() == after)
            || objects.iter().any(|it| !it.key.starts_with(prefix))
        {
            return Err(garbled());
        }
        let folders = listed.common_prefixes.into_iter().map(|it| decode(it.prefix)).collect();
        Ok(Page { objects, folders, next })
    }

    /// The first `most` keys that start with `prefix`, or more. A page can be empty and not the last.
    pub async fn list_first(&self, prefix: &str, most: usize) -> Result<Page, Problem> {
        let mut page = self.list(prefix, None, most.min(PAGE), true).await?;
        while page.objects.len() < most
            && let Some(token) = page.next.take()
        {
            let further = self.list(prefix, Some(&token), most.min(PAGE), true).await?;
            page.objects.extend(further.objects);
            page.next = further.next;
        }
        Ok(page)
    }

    /// Nothing if there is no such object, or no such bucket.
    pub async fn head(&self, key: &str) -> Result<Option<Object>, Problem> {
        let options = GetOptions { head: true, ..GetOptions::default() };
        match self.client.get_opts(&path(key)?, options).await.map_err(Problem::from) {
            Err(problem) if problem.has_status(StatusCode::NOT_FOUND) => Ok(None),
            found => {
                let GetResult { meta, attributes, extensions, .. } = found?;
                let writer = attributes.get(&Attribute::Metadata(WRITER.into()));
                let writer = writer.map(|it| it.to_string()).unwrap_or_default();
                Ok(Some(Object {
                    key: key.into(),
                    length: meta.size,
                    modified: meta.last_modified.into(),
                    tag: meta.e_tag.unwrap_or_default(),
                    details: Some(Details { checksum: extensions.get().copied(), writer }),
                }))
            }
        }
    }

    /// Fails if the key has another version now. A connection that is cut is taken up where it ended.
    pub async fn get(
        &self,
        object: &Object,
        range: Option<Range<u64>>,
    ) -> Result<GetResult, Problem> {
        let if_match = Some(object.tag.clone()).filter(|tag| !tag.is_empty());
        let options =
            GetOptions { if_match, range: range.map(Into::into), ..GetOptions::default() };
        let found = self.client.get_opts(&path(&object.key)?, options).await?;
        // Not every server heeds the condition.
        let tag = found.meta.e_tag.as_deref().unwrap_or_default();
        match tag.trim_matches('"') == object.tag.trim_matches('"')
            && found.meta.size == object.length
        {
            true => Ok(found),
            false => Err(Action::Read.because(Cause::Changed).into()),
        }
    }

    /// Gives the new object's tag.
    pub async fn put(
        &self,
        key: &str,
        bytes: Bytes,
        expected: Expected,
    ) -> Result<String, Problem> {
        let mode = match expected {
            Expected::Anything => PutMode::Overwrite,
            Expected::Nothing => PutMode::Create,
            Expected::Tag(tag) => {
                PutMode::Update(UpdateVersion { e_tag: Some(tag), version: None })
            }
        };
        let options = PutOptions { mode, attributes: self.marks.clone(), ..PutOptions::default() };
        Ok(self
            .client
            .put_opts(&path(key)?, bytes.into(), options)
            .await?
            .e_tag
            .unwrap_or_default())
    }

    /// Gives the id of a new upload in parts.
    pub async fn begin(&self, key: &str) -> Result<String, Problem> {
        let options = PutMultipartOptions { attributes: self.marks.clone(), ..Default::default() };
        Ok(self.client.create_multipart_opts(&path(key)?, options).await?)
    }

    pub async fn put_part(
        &self,
        key: &str,
        upload: &String,
        index: usize,
        bytes: Bytes,
    ) -> Result<PartId, Problem> {
        Ok(self.client.put_part(&path(key)?, upload, index, bytes.into()).await?)
    }

    /// Gives the new object's tag.
    pub async fn complete(
        &self,
        key: &str,
        upload: &String,
        parts: Vec<PartId>,
        expected: Expected,
    ) -> Result<String, Problem> {
        let condition = match expected {
            Expected::Anything => None,
            Expected::Nothing => Some((IF_NONE_MATCH, HeaderValue::from_static("*"))),
            Expected::Tag(tag) => Some((IF_MATCH, tag.try_into().map_err(|_| garbled())?)),
        };
        self.transport.set_condition(upload, condition);
        let completed = self.client.complete_multipart(&path(key)?, upload, parts).await;
        self.transport.set_condition(upload, None);
        Ok(completed?.e_tag.unwrap_or_default())
    }

    /// Removes an upload's parts, unless it has ended already.
    pub async fn abort(&self, key: &str, upload: &String) -> Result<(), Problem> {
        match self.client.abort_multipart(&path(key)?, upload).await.map_err(Problem::from) {
            Err(problem) if problem.is_outdated() => Ok(()),
            aborted => aborted,
        }
    }

    /// Aborts the uploads to `key` that may have begun `since` then. A worker that was killed leaves
    /// them, and so does a request to begin one whose answer was lost.
    pub async fn abort_since(&self, key: &str, since: SystemTime) -> Result<(), Problem> {
        let uploads: Uploads =
            self.ask(Method::GET, "", &[("uploads", ""), ("prefix", key)], &[]).await?;
        for upload in uploads.all.iter().filter(|it| it.key == key) {
            if !self.transport.arrival(time(&upload.initiated)?).is_before(since) {
                self.abort(key, &upload.upload_id).await?;
            }
        }
        Ok(())
    }

    /// Has the server copy `object` onto itself, so that it counts as uploaded now.
    pub async fn renew(&self, object: &Object) -> Result<(), Problem> {
        let source = format!("{}/{}", self.name, escaped_key(&object.key));
        let mark = format!("x-amz-meta-{WRITER}");
        let mut headers = vec![
            ("x-amz-copy-source", &*source),
            ("x-amz-copy-source-if-match", &object.tag),
            ("x-amz-metadata-directive", "REPLACE"),
        ];
        headers.extend(self.marks.iter().map(|(_, value)| (&*mark, &**value)));
        self.ask::<Copied>(Method::PUT, &object.key, &[], &headers).await.map(drop)
    }

    /// Makes a request that has no body, and reads the document that answers it.
    async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        key: &str,
        query: &[(&str, &str)],
        headers: &[(&str, &str)],
    ) -> Result<T, Problem> {
        let pairs = query
            .iter()
            .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED)));
        let url = match key {
            "" => format!("{}?{}", self.url, Vec::from_iter(pairs).join("&")),
            key => format!("{}/{}", self.url, escaped_key(key)),
        };
        let invalid = |error| HttpError::new_boxed(HttpErrorKind::InvalidRequest, error);
        let attempt = || async {
            let request = http::Request::builder().method(method.clone()).uri(&url);
            let request =
                headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
            let mut request =
                request.body(HttpRequestBody::empty()).map_err(|it| invalid(it.into()))?;
            if let Some(credential) = &self.credential {
                let signer = AwsAuthorizer::new(credential, "s3", &self.region);
                signer.try_authorize(&mut request, None).map_err(|it| invalid(it.into()))?;
            }
            let body = self.transport.call(request).await?.into_body().bytes().await;
            body.map_err(|cut| HttpError::new(HttpErrorKind::Request, cut))
        };
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(LONGEST_PAUSE)
            .with_max_times(RETRIES)
            .with_jitter();
        let body = attempt.retry(pauses).when(|it| it.kind() == HttpErrorKind::Request).await;
        quick_xml::de::from_reader(&body.map_err(|it| Problem::of(&it))?[..]).map_err(|_| garbled())
    }
}

fn path(key: &str) -> Result<Path, Problem> {
    let path = Path::parse(key).ok().filter(|path| path.as_ref() == key);
    Ok(path.ok_or(Action::Read.because(Cause::OddKey))?)
}

fn escaped_key(key: &str) -> String {
    Vec::from_iter(key.split('/').map(|name| utf8_percent_encode(name, ESCAPED).to_string()))
        .join("/")
}

fn time(text: &str) -> Result<SystemTime, Problem> {
    text.parse::<jiff::Timestamp>().map(Into::into).map_err(|_| garbled())
}

fn garbled() -> Problem {
    Problem::Unanswered("the server's answer is not one of S3's".into())
}
