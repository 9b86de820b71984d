//! The NnfDataMovements in `nnf-dm-system`, which are copies on job-wide file systems. Each is
//! carried out by parts, which are NnfDataMovements in the namespaces of the file system's storage nodes.

pub mod manager;
mod plan;
mod workers;

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_api::dws::labels::OWNER_NAME;
use warren_api::dws::{Cause, ErrorType, Reason, ResourceError, Severity};
use warren_api::nnf::labels::DATA_MOVEMENT_INITIATOR;
use warren_api::nnf::{
    DATA_MOVEMENT_NAMESPACE, MovementPart, MovementState, NnfDataMovement, NnfDataMovementProfile,
    NnfDataMovementStatus,
};
use warren_kit::Error::{NotOurs, Refused};
use warren_kit::names::LONGEST_LABEL;
use warren_kit::{Key, Meta, Pass, Result, time};
use warren_plan::deadline;
use warren_plan::layout::Layout;
use warren_plan::movements::{Movements, await_end, is_central};
use warren_plan::names::{finalizer, on_node};
use warren_plan::nodes::OnNode;
use warren_plan::outcome::{Fault, Stall, Step};
use warren_plan::ownership::child_of;
use warren_plan::storage::serving_nodes;
use warren_plan::stores::address_in;
use warren_plan::wait::Wait;
use warren_storage_common::ending::Ending;
use warren_storage_common::profiles::referred_to;
use warren_storage_common::status::progress_is_due;

use self::plan::Next;
use super::Operator;
use crate::ownership::{children, ensure_all, remove};

/// Every share goes through every folder, so more would only crowd the metadata server.
const MOST_SHARES: usize = 32;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("a copy in {DATA_MOVEMENT_NAMESPACE} needs a reference to an NnfStorage at one end")]
    NoStorage,
    #[error("the NnfStorage {0} does not exist")]
    Missing(Key),
    #[error(
        "the NnfStorage {0} is neither shared nor Lustre; put this copy in its storage node's namespace"
    )]
    NotJobWide(Key),
    #[error("no storage node holds data of every shared or Lustre file system in this copy")]
    NoNode,
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::Internal, Severity::Fatal)
    }

    fn reason(&self) -> Reason {
        Reason::from(match self {
            Self::Missing(_) => Cause::ObjectMissing,
            _ => Cause::InvalidSpec,
        })
    }
}

pub async fn reconcile(
    operator: &Operator,
    pass: &Pass,
    movement: Arc<NnfDataMovement>,
) -> Result<()> {
    let cache = &operator.movements;
    if !is_central(&movement) {
        return crate::credentials::hand_over(operator, pass, &movement).await;
    }
    if movement.is_deleting() {
        if remove(cache, pass, &*movement).await?.is_empty() {
            cache.remove_finalizer(&movement, finalizer::MOVEMENT).await?;
        }
        return Ok(());
    }
    if movement.is_finished() {
        return Ok(());
    }
    let movement = cache.add_finalizer(&movement, finalizer::MOVEMENT).await?;
    let earlier = movement.status.clone().unwrap_or_default();
    let mut status = earlier.clone();
    match advance(operator, pass, &movement, &mut status).await {
        Ok(()) => {}
        Err(stall @ Stall::Api(Refused { .. } | NotOurs { .. })) => {
            status.error = stall.error();
            pass.retry();
        }
        Err(Stall::Api(error)) => return Err(error),
        Err(Stall::Failed(error)) if error.severity == Severity::Fatal => {
            if cancel(operator, &children(cache, pass, &*movement)).await? {
                Ending::Refused(*error).record(&mut status);
            }
        }
        Err(stall) => status.error = stall.error(),
    }
    let is_progress = (status.state, &status.error) == (earlier.state, &earlier.error);
    if status != earlier && (!is_progress || progress_is_due(pass)) {
        cache.update_status(pass, &movement, |movement| movement.status = Some(status)).await?;
    }
    Ok(())
}

async fn advance(
    operator: &Operator,
    pass: &Pass,
    movement: &NnfDataMovement,
    status: &mut NnfDataMovementStatus,
) -> Step {
    let mut parts = children(&operator.movements, pass, movement);
    let mut wanted = match plan::next(movement.spec.cancel, &parts) {
        Next::Adopt(part) => {
            plan::adopt(status, part, &parts);
            return Ok(());
        }
        Next::Cancelled => {
            Ending::Cancelled.record(status);
            return Ok(());
        }
        Next::Wait => Vec::new(),
        Next::CallOff => {
            cancel(operator, &parts).await?;
            Vec::new()
        }
        Next::Begin => begin(operator, pass, movement, &parts, status).await?,
        Next::Finish(first) => {
            let since = parts.iter().filter_map(|part| part.status.as_ref()?.start_time.clone());
            let mut role = MovementPart::default().with_shares(parts.len() as u32);
            role.since = since.min_by_key(|time| time.0);
            let profile = first.spec.profile_reference.as_ref().map(Key::from);
            vec![part_of(movement, first.node(), role, profile)]
        }
        Next::Undivided(first) => {
            let profile = first.spec.profile_reference.as_ref().map(Key::from);
            vec![part_of(movement, first.node(), MovementPart::default(), profile)]
        }
    };
    if let Some(diversion) = plan::diversion(&parts) {
        for rules in wanted.iter_mut().filter_map(|part| part.spec.results.as_mut()) {
            rules.first_diversion = diversion.number;
        }
    }
    if !wanted.is_empty() {
        ensure_all(&operator.movements, pass, wanted).await?;
        parts = children(&operator.movements, pass, movement);
    }
    status.start_time.get_or_insert_with(time::now);
    (status.state, status.error) = (Some(MovementState::Running), None);
    (status.message, status.waiting_for, status.reason) = Default::default();
    plan::gather_progress(status, &parts);
    await_end(&operator.view(pass), pass, &parts, "start copying")
}

/// Returns whether they have all ended.
async fn cancel(operator: &Operator, parts: &Movements) -> Result<bool> {
    for part in parts.iter().filter(|part| !part.is_finished()) {
        operator.movements.update(part, |part| part.spec.cancel = true).await?;
    }
    Ok(parts.iter().all(|part| part.is_finished()))
}

/// The first parts: a share for each node, or else one part that does everything.
async fn begin(
    operator: &Operator,
    pass: &Pass,
    movement: &NnfDataMovement,
    begun: &Movements,
    status: &mut NnfDataMovementStatus,
) -> Step<Vec<NnfDataMovement>> {
    let (cache, spec) = (&operator.movement_profiles, &movement.spec);
    let profile = referred_to(cache, cache, pass, spec.profile_reference.as_ref()).await?;
    let mut nodes = nodes_of(operator, pass, movement).await?;
    // Copies take turns at being the first, and the choice outlasts a restart.
    let first = movement.uid().bytes().map(usize::from).sum::<usize>() % nodes.len();
    nodes.rotate_left(first);
    let part = |node, role| part_of(movement, node, role, Some(profile.key()));

    // Without createDestDir, where data lands would depend on which node came first.
    let is_divisible = profile.data.is_built_in()
        && profile.data.create_dest_dir
        && !spec.check_only
        && spec.checkpoint.is_none()
        && address_in(spec).is_none()
        && !spec.user_config.as_ref().is_some_and(|config| config.dryrun);
    if !begun.is_empty() || is_divisible && nodes.len() > 1 {
        nodes.truncate(MOST_SHARES);
        let role = MovementPart::default().with_shares(nodes.len() as u32);
        let must_decide = spec.results.is_some() && begun.is_empty();
        let shares = nodes.iter().zip(0_u32..).take(if must_decide { 1 } else { MOST_SHARES });
        return Ok(shares
            .map(|(node, share)| part(node, role.clone().with_share(share)))
            .collect());
    }
    let mut role = MovementPart::default();
    if !profile.data.is_built_in() && !spec.check_only && spec.checkpoint.is_none() {
        role.hosts = manager::hosts(operator, pass, &nodes).map_err(|node| {
            let wait = Wait::CopyWorker(node);
            (status.state, status.message) =
                (Some(MovementState::Starting), format!("waiting for {wait}"));
            (status.waiting_for, status.reason) = (wait.to_string(), Some(wait.reason()));
            if !pass.has_lasted("workers", deadline::NODE.get()) {
                return Stall::from(wait);
            }
            let message = format!("gave up waiting for {wait}");
            let error = ResourceError::new(ErrorType::Internal, Severity::Fatal, message);
            error.with_reason(wait.reason().with_overdue(true)).into()
        })?;
    }
    Ok(vec![part(&nodes[0], role)])
}

/// The nodes that have every job-wide file system of the copy mounted. There is at least one.
async fn nodes_of(
    operator: &Operator,
    pass: &Pass,
    movement: &NnfDataMovement,
) -> Step<Vec<String>> {
    let ends = [&movement.spec.source, &movement.spec.destination];
    let references = ends.into_iter().filter_map(|end| end.as_ref()?.storage_reference.as_ref());
    let keys: Vec<_> =
        references.filter(|to| to.kind.as_deref() == Some("NnfStorage")).map(Key::from).collect();
    let mut nodes: Option<BTreeSet<String>> = None;
    for key in keys {
        let storage = operator.nnf_storages.get_or_fetch(pass, &key).await?;
        let storage = storage.ok_or_else(|| Error::Missing(key.clone()))?;
        if !Layout::of_storage(&storage).is_job_wide() {
            return Err(Error::NotJobWide(key).into());
        }
        let own = serving_nodes(&storage).into_iter();
        let is_common = |node: &&str| nodes.as_ref().is_none_or(|others| others.contains(*node));
        nodes = Some(own.filter(is_common).map(String::from).collect());
    }
    let nodes = Vec::from_iter(nodes.ok_or(Error::NoStorage)?);
    if nodes.is_empty() { Err(Error::NoNode.into()) } else { Ok(nodes) }
}

fn part_of(
    whole: &NnfDataMovement,
    node: &str,
    role: MovementPart,
    profile: Option<Key>,
) -> NnfDataMovement {
    let name = format!("{}-{}", whole.name(), if role.share.is_some() { "share" } else { "0" });
    let mut metadata = child_of(whole, &on_node(node, name), finalizer::MOVEMENT);
    // Clients count a job's copies by who asked for them.
    metadata.labels.get_or_insert_default().retain(|key, value| {
        key != DATA_MOVEMENT_INITIATOR && (key != OWNER_NAME || value.len() <= LONGEST_LABEL)
    });
    let mut spec = whole.spec.clone().with_part(role);
    spec.profile_reference = profile.map(|key| key.reference::<NnfDataMovementProfile>());
    NnfDataMovement::default().with_metadata(metadata).with_spec(spec).for_node(node)
}
