//! Who may ask about a job, and the calls that concern copies which exist.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio::net::unix::UCred;
use tonic::Status;
use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{ClientMount, JobIdentity};
use warren_api::nnf::{MovementResult, MovementState, NnfDataMovement};
use warren_kit::{Meta, Pass, wait_for};
use warren_storage_common::client_mounts::is_unmounted;
use warren_storage_common::processes;

use super::wire::{self, Outcome, Reply, Request, State, StatusReply};
use super::{Service, is_offload};

/// The other end of one connection.
#[derive(Clone)]
pub struct Caller {
    pub service: Arc<Service>,
    pub peer: UCred,
}

/// The caller's job, and what it has mounted here.
pub struct Job {
    pub identity: JobIdentity,
    pub clients: Vec<Arc<ClientMount>>,
}

impl Caller {
    /// Another user's job gets the same answer as none, so that nothing is learnt of it.
    pub fn job(&self, named: Option<&wire::Workflow>) -> Result<Job, String> {
        let wire::Workflow { name, namespace } = named.cloned().unwrap_or_default();
        let is_own = |job: &JobIdentity| {
            (&job.name, &job.namespace, job.user_id) == (&name, &namespace, Some(self.peer.uid()))
                && !self.peer.pid().is_some_and(|id| processes::is_anothers(job, id))
        };
        let mut clients = self.service.agent.client_mounts.all(&Pass::default());
        clients.retain(|it| !is_unmounted(it) && it.spec.job.as_ref().is_some_and(is_own));
        let identity =
            clients.first().and_then(|client| client.spec.job.clone()).ok_or_else(|| {
                let node = &self.service.agent.node;
                format!(
                    "the caller is not part of a job {namespace}/{name} that has storage on {node}"
                )
            })?;
        Ok(Job { identity, clients })
    }

    /// The copies that the job has asked this node for, the oldest first.
    pub fn copies(&self, pass: &Pass, job: &Job) -> Vec<Arc<NnfDataMovement>> {
        let mut own = self.service.agent.movements.labelled(pass, OWNER_UID, &job.identity.uid);
        own.retain(|movement| is_offload(movement));
        own.sort_by(|one, other| one.name().cmp(other.name()));
        own
    }

    fn named(&self, asked: &Request) -> Result<Option<Arc<NnfDataMovement>>, Status> {
        let job = self.job(asked.workflow.as_ref()).map_err(Status::permission_denied)?;
        Ok(self.copies(&Pass::default(), &job).into_iter().find(|it| it.name() == asked.id))
    }

    pub async fn version(self, (): ()) -> Result<wire::VersionReply, Status> {
        let version = concat!("warren ", env!("CARGO_PKG_VERSION")).into();
        Ok(wire::VersionReply { version, api_versions: vec!["1".into()] })
    }

    pub async fn list(self, asked: Request) -> Result<wire::ListReply, Status> {
        let job = self.job(asked.workflow.as_ref()).map_err(Status::permission_denied)?;
        let ids = self.copies(&Pass::default(), &job).iter().map(|it| it.name().into()).collect();
        Ok(wire::ListReply { ids })
    }

    pub async fn status(self, asked: Request) -> Result<StatusReply, Status> {
        let Some(copy) = self.named(&asked)? else { return Ok(describe(None)) };
        let limit =
            u64::try_from(asked.longest_wait).ok().map(|it| Duration::from_secs(it.min(1 << 30)));
        let found = wait_for(|pass| {
            let now = self.service.agent.movements.get(pass, &copy.key());
            let is_over = now.as_ref().is_none_or(|it| it.is_finished());
            (is_over || limit.is_some_and(|it| pass.has_lasted("waiting", it))).then_some(now)
        });
        Ok(describe(found.await.as_deref()))
    }

    pub async fn cancel(self, asked: Request) -> Result<Reply, Status> {
        let Some(copy) = self.named(&asked)? else {
            return Ok(reply(Outcome::NotFound, NOT_FOUND));
        };
        let fields = serde_json::json!({ "spec": { "cancel": true } });
        Ok(match self.service.agent.movements.merge(&copy, fields).await {
            Ok(_) => reply(Outcome::Success, ""),
            Err(error) => reply(Outcome::Failed, error),
        })
    }

    /// To delete a copy that has not succeeded is to give its data up as a result.
    pub async fn delete(self, asked: Request) -> Result<Reply, Status> {
        Ok(match self.named(&asked)? {
            None => reply(Outcome::NotFound, NOT_FOUND),
            Some(copy) if !copy.is_finished() => reply(Outcome::Failed, "the copy is still active"),
            Some(copy) => {
                let deleted = self.service.agent.movements.delete(&copy).await;
                deleted.map_err(|error| Status::unavailable(error.to_string()))?;
                reply(Outcome::Success, "")
            }
        })
    }
}

const NOT_FOUND: &str = "the job has no such copy on this node";

fn reply(outcome: Outcome, message: impl ToString) -> Reply {
    Reply { status: outcome.into(), message: message.to_string() }
}

fn describe(copy: Option<&NnfDataMovement>) -> StatusReply {
    let Some(copy) = copy else {
        let (state, status) = (State::Unknown.into(), Outcome::NotFound.into());
        return StatusReply { state, status, message: NOT_FOUND.into(), ..Default::default() };
    };
    let status = copy.status.clone().unwrap_or_default();
    let state = match status.state {
        Some(MovementState::Finished) => State::Completed,
        _ if copy.spec.cancel => State::Cancelling,
        Some(MovementState::Running) => State::Running,
        _ => State::Pending,
    };
    let outcome = match status.status {
        Some(MovementResult::Success) => Outcome::Success,
        Some(MovementResult::Failed) => Outcome::Failed,
        Some(MovementResult::Cancelled) => Outcome::Cancelled,
        Some(_) => Outcome::Invalid,
        None => Outcome::Unknown,
    };
    let time = |time: Option<MicroTime>| time.map(|it| it.0.to_string()).unwrap_or_default();
    let [source, asked] =
        [&copy.spec.source, &copy.spec.destination].map(|it| it.clone().unwrap_or_default().path);
    StatusReply {
        state: state.into(),
        status: outcome.into(),
        message: status.message,
        command: status.command_status.map(|it| wire::Command {
            command: it.command,
            progress: it.progress.unwrap_or(0),
            elapsed_time: it.elapsed_time,
            last_message: it.last_message,
            last_message_time: time(it.last_message_time),
        }),
        start_time: time(status.start_time),
        end_time: time(status.end_time),
        source,
        destination: Some(status.copied_to).filter(|it| !it.is_empty()).unwrap_or(asked),
    }
}
