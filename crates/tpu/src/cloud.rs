//! The Cloud TPU API. No call here is repeated or waits for an operation: the controller does both.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use google_cloud_auth::credentials::Credentials;
use google_cloud_gax::error::rpc::Code;
use google_cloud_gax::retry_policy::NeverRetry;
use google_cloud_longrunning::model::Operation;
use google_cloud_tpu_v2::client;
use google_cloud_tpu_v2::model::{Node as Tpu, OperationMetadata};
use google_cloud_wkt::FieldMask;
use tokio::sync::Semaphore;
use warren_api::tpu::SyncError;

use crate::fault::Fault;
use crate::request::Path;

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_CALLS: usize = 16;
const MAX_MESSAGE_LENGTH: usize = 600;

pub struct Cloud {
    client: client::Tpu,
    calls: Semaphore,
    has_lost_token: AtomicBool,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// None if the cloud did not answer.
    code: Option<Code>,
    message: String,
}

pub enum Progress {
    Running,
    Failed(Failure),
    /// The operation succeeded, or the cloud no longer knows it.
    Done,
}

impl Failure {
    fn from_status(code: Code, message: &str) -> Self {
        let message = warren_kit::text::head(message, MAX_MESSAGE_LENGTH);
        Self {
            code: Some(code),
            message: format!("{} (code {}): {message}", code.name(), code as i32),
        }
    }

    /// Whether the cloud certainly rejected the request, so that nothing was created or changed.
    pub fn is_refusal(&self) -> bool {
        use Code::*;
        matches!(
            self.code,
            Some(
                InvalidArgument
                    | FailedPrecondition
                    | OutOfRange
                    | Unauthenticated
                    | PermissionDenied
                    | NotFound
                    | ResourceExhausted
            )
        )
    }

    /// Whether the zone is out of TPUs. The same code also stands for a rate limit, which passes
    /// sooner.
    pub fn is_out_of_capacity(&self, is_of_operation: bool) -> bool {
        self.code == Some(Code::ResourceExhausted)
            && (is_of_operation || self.message.contains("capacity"))
    }
}

impl From<Failure> for Fault {
    fn from(Failure { code, message }: Failure) -> Self {
        use Code::*;
        let kind = match code {
            Some(ResourceExhausted) => SyncError::Exhausted,
            Some(Unauthenticated | PermissionDenied) => SyncError::Unauthorized,
            Some(Unavailable | Internal | DeadlineExceeded | Aborted) => SyncError::Transient,
            _ => SyncError::Other,
        };
        Self { kind, message }
    }
}

impl From<google_cloud_tpu_v2::Error> for Failure {
    fn from(error: google_cloud_tpu_v2::Error) -> Self {
        let message = match (error.status(), error.http_status_code()) {
            (Some(status), _) => return Self::from_status(status.code, &status.message),
            // These two may quote a token, or a proxy's page about the request that had it.
            _ if error.is_authentication() => "the credentials gave no token".into(),
            (_, Some(status)) => format!("the answer had the HTTP status {status}"),
            _ => warren_kit::describe(&error),
        };
        Self { code: None, message }
    }
}

impl Cloud {
    /// Takes both the endpoint and the credentials, since by default the client would call Google
    /// as the operator's own identity.
    pub async fn connect(endpoint: &str, credentials: Credentials) -> Result<Self, String> {
        let builder = client::Tpu::builder().with_endpoint(endpoint).with_credentials(credentials);
        let client = builder.with_retry_policy(NeverRetry).build().await;
        let client = client.map_err(|error| warren_kit::describe(&error))?;
        Ok(Self {
            client,
            calls: Semaphore::new(MAX_CONCURRENT_CALLS),
            has_lost_token: false.into(),
        })
    }

    /// False once a token could not be had: Google's credentials may then never try again.
    pub fn is_usable(&self) -> bool {
        !self.has_lost_token.load(Ordering::Relaxed)
    }

    pub async fn get(&self, path: &Path) -> Result<Option<Tpu>, Failure> {
        if_found(self.call(|| self.client.get_node().set_name(path.to_string()).send()).await)
    }

    /// Like `update` and `delete`, returns the name of the long-running operation.
    pub async fn create(&self, path: &Path, tpu: Tpu) -> Result<String, Failure> {
        let request = self.client.create_node().set_parent(path.parent()).set_node_id(&path.name);
        Ok(self.call(|| request.set_node(tpu).send()).await?.name)
    }

    pub async fn update(&self, path: &Path, fields: Tpu) -> Result<String, Failure> {
        let mask = FieldMask::default().set_paths(["description", "labels"]);
        let request = self.client.update_node().set_node(fields.set_name(path.to_string()));
        Ok(self.call(|| request.set_update_mask(mask).send()).await?.name)
    }

    pub async fn delete(&self, path: &Path) -> Result<Option<String>, Failure> {
        let sent = self.call(|| self.client.delete_node().set_name(path.to_string()).send()).await;
        Ok(if_found(sent)?.map(|operation| operation.name))
    }

    pub async fn progress(&self, name: &str) -> Result<Progress, Failure> {
        let operation =
            if_found(self.call(|| self.client.get_operation().set_name(name).send()).await)?;
        Ok(match (operation.as_ref().and_then(Operation::error), &operation) {
            (Some(status), _) => {
                Progress::Failed(Failure::from_status(status.code.into(), &status.message))
            }
            (_, Some(operation)) if !operation.done => Progress::Running,
            _ => Progress::Done,
        })
    }

    /// The name of an operation that is still creating the TPU.
    pub async fn find_create(&self, path: &Path) -> Result<Option<String>, Failure> {
        let (end, mut token) = (format!("/nodes/{}", path.name), String::new());
        let is_wanted = |operation: &Operation| {
            let metadata =
                operation.metadata.as_ref().and_then(|it| it.to_msg::<OperationMetadata>().ok());
            !operation.done
                && metadata.is_some_and(|it| it.verb == "create" && it.target.ends_with(&end))
        };
        loop {
            let request =
                self.client.list_operations().set_name(path.parent()).set_page_token(token);
            let page = self.call(|| request.send()).await?;
            token = page.next_page_token;
            match page.operations.into_iter().find(is_wanted) {
                None if !token.is_empty() => {}
                found => return Ok(found.map(|operation| operation.name)),
            }
        }
    }

    /// Sends a request under the concurrency limit. Its future is large, so `send` builds it only
    /// once there is a permit.
    async fn call<T, F: Future<Output = google_cloud_tpu_v2::Result<T>>>(
        &self,
        send: impl FnOnce() -> F,
    ) -> Result<T, Failure> {
        let _permit = self.calls.acquire().await;
        // The client's own deadline would leave out the wait for a token.
        let sent = tokio::time::timeout(DEADLINE, Box::pin(send())).await;
        if sent.as_ref().map_or(true, |it| it.as_ref().is_err_and(|it| it.is_authentication())) {
            self.has_lost_token.store(true, Ordering::Relaxed);
        }
        Ok(sent
            .map_err(|_| Failure { code: None, message: format!("no answer in {DEADLINE:?}") })??)
    }
}

fn if_found<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(Failure { code: Some(Code::NotFound), .. }) => Ok(None),
        other => other.map(Some),
    }
}
