//! `warren offload`: a job's side of copy offload.

use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use warren_node::offload::Client;
use warren_node::offload::wire::{
    CreateReply, CreateRequest, Creation, ListReply, Outcome, Reply, Request, State, StatusReply,
    Workflow,
};

use crate::arguments::Listing;
use crate::arguments::copies::Offload;
use crate::stores::address_in;
use crate::terminal::{self, escape_controls, print_error, say};

/// How long the agent may be away while a copy is awaited. Its successor goes on with the copy.
const LONGEST_OUTAGE: Duration = Duration::from_secs(180);
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(250);

struct Session {
    socket: String,
    workflow: Option<Workflow>,
    client: Client,
}

pub async fn run(arguments: Offload) -> Result<ExitCode> {
    let variable = |name| {
        std::env::var(name)
            .with_context(|| format!("this works only inside a job, which has ${name}"))
    };
    let workflow = Workflow {
        name: variable("DW_WORKFLOW_NAME")?,
        namespace: variable("DW_WORKFLOW_NAMESPACE")?,
    };
    let socket = arguments.socket.clone();
    let client = Client::connect(&socket)
        .await
        .with_context(|| format!("cannot reach warren's agent at {socket}"))?;
    let mut session = Session { socket, workflow: Some(workflow), client };
    if let Some(id) = &arguments.cancel {
        return session.cancel(id).await.map(|()| ExitCode::SUCCESS);
    }

    let ids = match (arguments.source.as_ref().zip(arguments.destination.as_ref()), &arguments.wait)
    {
        (Some((source, destination)), _) => {
            vec![session.create(source, destination, &arguments).await?]
        }
        (None, Some(ids)) if !ids.is_empty() => ids.clone(),
        (None, _) => session.client.call::<_, ListReply>("List", session.about("", 0)).await?.ids,
    };
    let waits = !arguments.list && !arguments.no_wait;
    let mut copies = Vec::new();
    for id in ids {
        copies.push((session.status(&id, waits).await?, id));
    }
    match arguments.output {
        Listing::Json => {
            let each = copies.iter().map(|(copy, id)| {
                let StatusReply { source, destination, message, .. } = copy;
                let percent = copy.command.as_ref().map_or(0, |it| it.progress);
                json!({ "id": id, "state": word(copy), "percent": percent, "source": source, "destination": destination, "message": message })
            });
            terminal::print(|out| writeln!(out, "{:#}", json!(Vec::from_iter(each))))?;
        }
        Listing::Text if waits => {
            let saved = copies.iter().filter(|(copy, _)| copy.status() == Outcome::Success);
            saved.for_each(|(copy, _)| say(format_args!("Saved {}", copy.destination)));
        }
        Listing::Text => {
            let mut lines = copies.iter().map(|(copy, id)| match arguments.list {
                true => escape_controls(&format!(
                    "{id}  {:10} {} -> {}",
                    word(copy),
                    copy.source,
                    copy.destination
                )),
                false => id.clone(),
            });
            terminal::print(|out| lines.try_for_each(|line| writeln!(out, "{line}")))?;
        }
    }
    copies.retain(|(copy, _)| waits && copy.status() != Outcome::Success);
    for (copy, id) in &copies {
        print_error(match copy.status() {
            Outcome::NotFound => format!("{id}: {}", copy.message),
            _ => format!(
                "{id} did not save {}: {}\n  The job's storage is kept for it, unless the same copy is asked for again or you run `warren offload --cancel {id}`",
                copy.source,
                Some(&*copy.message).filter(|it| !it.is_empty()).unwrap_or("it was cancelled")
            ),
        });
    }
    Ok(if copies.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Session {
    fn about(&self, id: &str, longest_wait: i64) -> Request {
        Request { workflow: self.workflow.clone(), id: id.into(), longest_wait }
    }

    async fn create(
        &self,
        source: &Path,
        destination: &Path,
        arguments: &Offload,
    ) -> Result<String> {
        let asked = CreateRequest {
            workflow: self.workflow.clone(),
            source: absolute(source)?,
            destination: address_in(destination)
                .map_or_else(|| absolute(destination), |it| Ok(it.into()))?,
            profile: arguments.profile.clone().unwrap_or_default(),
            merge: arguments.merge,
            excluded: arguments.excluded.clone(),
            slots: -1,
            max_slots: -1,
            ..CreateRequest::default()
        };
        let reply: CreateReply = self.client.call("Create", asked).await?;
        ensure!(reply.status() == Creation::Success, reply.message);
        Ok(reply.id)
    }

    async fn status(&mut self, id: &str, waits: bool) -> Result<StatusReply> {
        let mut away_since = None;
        loop {
            match self.client.call("Status", self.about(id, -i64::from(waits))).await {
                Err(error) if error.kind() == ErrorKind::ConnectionReset => {
                    if away_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_OUTAGE {
                        bail!(
                            "warren's agent is away, and goes on with {id} once it is back: {error}"
                        );
                    }
                }
                reply => return Ok(reply?),
            }
            tokio::time::sleep(TRY_AGAIN_AFTER).await;
            if let Ok(client) = Client::connect(&self.socket).await {
                (self.client, away_since) = (client, None);
            }
        }
    }

    async fn cancel(&mut self, id: &str) -> Result<()> {
        for method in ["Cancel", "Delete"] {
            let reply: Reply = self.client.call(method, self.about(id, 0)).await?;
            ensure!(reply.status() == Outcome::Success, "{id}: {}", reply.message);
            self.status(id, true).await?;
        }
        say(format_args!("Cancelled {id}"));
        Ok(())
    }
}

fn word(copy: &StatusReply) -> &'static str {
    match (copy.state(), copy.status()) {
        (State::Completed, Outcome::Success) => "saved",
        (State::Completed, Outcome::Cancelled) => "cancelled",
        (State::Completed, _) => "failed",
        (State::Running, _) => "running",
        (State::Cancelling, _) => "cancelling",
        (State::Unknown, _) => "unknown",
        (State::Pending | State::Starting, _) => "waiting",
    }
}

/// The agent refuses `..`, which only the file system can resolve. A path that ends in `.` means a
/// folder's contents.
pub fn absolute(path: &Path) -> Result<String> {
    let text =
        path.to_str().with_context(|| format!("the path {} is not UTF-8", path.display()))?;
    let climbing = path.ancestors().find(|it| it.ends_with(".."));
    let resolved = match climbing {
        Some(start) => start.canonicalize()?.join(path.strip_prefix(start)?),
        None => std::path::absolute(path)?,
    };
    let slash = if matches!(text.rsplit('/').next(), Some("" | "." | "..")) { "/" } else { "" };
    Ok(format!("{}{slash}", resolved.display()))
}
