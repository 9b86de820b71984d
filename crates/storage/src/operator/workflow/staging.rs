//! What `copy_in` and `copy_out` do in each state.

use std::collections::HashSet;
use std::sync::Arc;

use warren_api::dws::{ErrorType, ResourceError, Severity, StorageType, WorkflowState};
use warren_api::lustre::LustreFileSystem;
use warren_api::nnf::labels::{DIRECTIVE_INDEX, TEARDOWN_STATE, set_initiator, set_teardown_state};
use warren_api::nnf::{
    DATA_MOVEMENT_NAMESPACE, MovementEnd, MovementResult, NnfDataMovement, NnfDataMovementProfile,
    NnfDataMovementSpec, NnfStorage,
};
use warren_api::reference_to;
use warren_kit::{Key, Meta};

use super::job::Job;
use super::mounts::{self, Clients};
use super::{persistent, results};
use crate::directive::request::{self, Copy, Direction, Location, Request};
use crate::names::{finalizer, on_node, unique_on_node};
use crate::operator::allocation::layout::{self, Allocation, is_lustre};
use crate::operator::movement::{WAITING_FOR, await_end, is_central, on_nodes};
use crate::operator::on_node::OnNode;
use crate::operator::ownership::{children, ensure_all};
use crate::operator::pinning;
use crate::outcome::{self, Fault, Stall, Step};
use crate::paths;
use crate::saved::is_safe;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path} is outside every global file system ({known}); {REGISTER}")]
    NotGlobal { path: String, known: String },
    #[error("the two ends of the copy lie on different nodes: only one of them is on {0}")]
    Unpaired(String),
}

const REGISTER: &str = "add one with `warren up --global DIR`, or as a LustreFileSystem";

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        let whose = match self {
            Self::NotGlobal { .. } => ErrorType::User,
            Self::Unpaired(_) => ErrorType::Wlm,
        };
        (whose, Severity::Fatal)
    }
}

pub async fn advance(job: Job<'_>, state: WorkflowState, index: usize, copy: &Copy) -> Step {
    match state {
        WorkflowState::Proposal => prepare(job, index, copy).await,
        WorkflowState::DataIn | WorkflowState::DataOut => run(job, index, copy).await,
        _ => Ok(()),
    }
}

/// Holds back failures while any copy is still going. A scheduler answers a failure with
/// Teardown, which would cut off results that were about to be saved.
pub fn let_others_finish(outcomes: &mut [Step]) {
    if outcomes.iter().any(|outcome| matches!(outcome, Err(Stall::Waiting(_) | Stall::Api(_)))) {
        for outcome in outcomes {
            if let Err(Stall::Failed(error)) = outcome
                && error.severity == Severity::Fatal
            {
                error.severity = Severity::Minor;
                error.user_message =
                    format!("failed, and waiting for the other copies: {}", error.user_message);
            }
        }
    }
}

async fn prepare(job: Job<'_>, index: usize, copy: &Copy) -> Step {
    for end in [&copy.source, &copy.destination] {
        if let Location::Global(path) = end {
            global_file_system(&job.operator.global_file_systems.all(job.pass), path)?;
        }
        if let Some(Ok(Request::Use(used))) = end.directive().map(|index| job.request(index))
            // If it cannot be used at all, its own directive says so.
            && persistent::usable(job, &used.name).is_ok_and(|i| i.spec.fs_type == StorageType::Raw)
        {
            return Err(request::Error::Raw(used.name).into());
        }
    }
    let (cache, name) = (&job.operator.movement_profiles, copy.profile.as_deref());
    pinning::pin(cache, job.pass, &**job.workflow, &job.key(index), name).await.map(drop)
}

async fn run(job: Job<'_>, index: usize, copy: &Copy) -> Step {
    let ends_in_order = match copy.direction {
        Direction::In => [&copy.destination, &copy.source],
        Direction::Out => [&copy.source, &copy.destination],
    };
    let (mut mounted, mut storages) = (Vec::new(), Vec::new());
    for directive in ends_in_order.iter().filter_map(|end| end.directive()) {
        mounted.push(mounts::mount(job, directive, Clients::Servers).await);
        storages.push(job.storage(directive)?);
    }
    mounted.into_iter().collect::<Step>()?;

    // Storage that each compute has to itself takes a copy for each. Lustre takes just one.
    let shares = storages
        .iter()
        .find(|storage| !is_lustre(storage))
        .map(|s| layout::shares(s))
        .transpose()?;
    let allocations: Vec<_> = match &shares {
        Some(shares) => layout::allocations(shares).into_iter().map(Some).collect(),
        None => vec![None],
    };
    let sources = ends(job, &copy.source, &allocations)?;
    let destinations = ends(job, &copy.destination, &allocations)?;
    let wanted = allocations.iter().zip(sources).zip(destinations);
    let wanted = wanted
        .map(|((allocation, from), to)| movement(job, index, copy, allocation.as_ref(), from, to));
    // An earlier release gave a copy on Lustre straight to a node, and it may still be running.
    let mut movements = if shares.is_none() { copies_of(job, index) } else { Vec::new() };
    if movements.is_empty() {
        movements = ensure_all(&job.operator.movements, job.pass, wanted.collect()).await?;
    }
    judge(job, &movements).map_err(|mut stall| {
        let is_unsaved = copy.direction == Direction::Out && !movements.iter().all(|m| is_safe(m));
        if let (Stall::Failed(error), Some(advice)) = (&mut stall, results::foresee(job, copy))
            && is_unsaved
        {
            error.user_message += &format!(". {advice}");
        }
        stall
    })
}

/// The copies that directive `index` has made.
pub fn copies_of(job: Job<'_>, index: usize) -> Vec<Arc<NnfDataMovement>> {
    let mut copies = children(&job.operator.movements, job.pass, &**job.workflow);
    copies.retain(|copy| copy.label(DIRECTIVE_INDEX) == Some(&index.to_string()));
    copies
}

pub fn nodes_with_osts(storage: &NnfStorage) -> HashSet<&str> {
    storage.status.iter().flat_map(|it| &it.lustre_components.osts).map(String::as_str).collect()
}

/// Without an allocation, it is for all the nodes of a Lustre file system.
fn movement(
    job: Job<'_>,
    index: usize,
    copy: &Copy,
    allocation: Option<&Allocation>,
    source: MovementEnd,
    destination: MovementEnd,
) -> NnfDataMovement {
    let name = unique_on_node(&job.key(index));
    let key = match allocation {
        Some(own) => on_node(own.node, format!("{name}-{}", own.index_on_node)),
        None => Key::new(DATA_MOVEMENT_NAMESPACE, name),
    };
    let mut metadata = job.metadata(&key, index, finalizer::MOVEMENT);
    set_teardown_state(&mut metadata, job.workflow.spec.desired_state);
    set_initiator(&mut metadata, copy.direction.command());
    let spec = NnfDataMovementSpec::default()
        .with_source(source)
        .with_destination(destination)
        .with_user_id(job.workflow.spec.user_id)
        .with_group_id(job.workflow.spec.group_id)
        .with_profile_reference(job.key(index).reference::<NnfDataMovementProfile>());
    let node = allocation.map_or(DATA_MOVEMENT_NAMESPACE, |own| own.node);
    NnfDataMovement::default().with_metadata(metadata).with_spec(spec).for_node(node)
}

/// One end of the copy, as each allocation's storage node sees it.
fn ends(
    job: Job<'_>,
    location: &Location,
    allocations: &[Option<Allocation>],
) -> Step<Vec<MovementEnd>> {
    match location {
        Location::Global(path) => {
            let all = job.operator.global_file_systems.all(job.pass);
            let reference = reference_to(global_file_system(&all, path)?);
            let end = MovementEnd::default().with_path(path).with_storage_reference(reference);
            Ok(vec![end; allocations.len()])
        }
        Location::Storage { directive, rest } => {
            let storage = job.storage(*directive)?;
            let shares = layout::shares(&storage)?;
            let own: HashSet<_> =
                layout::allocations(&shares).iter().map(Allocation::index_directory).collect();
            let with_osts = nodes_with_osts(&storage);
            let end = |allocation: &Option<Allocation>| {
                let folder = match allocation.as_ref().map(|own| (own.node, own.index_directory()))
                {
                    None => String::new(),
                    Some((node, _)) if with_osts.contains(node) => String::new(),
                    Some((_, folder)) if own.contains(&folder) && !is_lustre(&storage) => {
                        format!("/{folder}")
                    }
                    Some((_, folder)) => return Err(Error::Unpaired(folder).into()),
                };
                Ok(MovementEnd::default()
                    .with_path(format!("{}{folder}{rest}", job.server_path(*directive)))
                    .with_storage_reference(reference_to(&*storage)))
            };
            allocations.iter().map(end).collect()
        }
    }
}

/// The innermost file system that holds `path`.
pub fn global_file_system<'a>(
    all: &'a [Arc<LustreFileSystem>],
    path: &str,
) -> Result<&'a LustreFileSystem, Error> {
    let holding =
        all.iter().filter_map(|fs| Some((paths::beneath(&fs.spec.mount_root, path)?.len(), fs)));
    holding.min_by_key(|(rest, _)| *rest).map(|(_, fs)| &**fs).ok_or_else(|| {
        let roots: Vec<_> = all.iter().map(|fs| fs.spec.mount_root.as_str()).collect();
        let known = if roots.is_empty() { "there is none".into() } else { roots.join(", ") };
        Error::NotGlobal { path: path.into(), known }
    })
}

/// Succeeds once the copies that were asked for while the job ran have succeeded.
pub fn await_own_copies(job: Job<'_>) -> Step {
    let mut copies = children(&job.operator.movements, job.pass, &**job.workflow);
    copies.retain(|copy| copy.label(TEARDOWN_STATE) == Some(WorkflowState::PostRun.as_str()));
    judge(job, &copies)
}

/// Waits for every copy, however long it takes once begun, and then reports the first failure.
fn judge(job: Job<'_>, movements: &[Arc<NnfDataMovement>]) -> Step {
    let (operator, pass) = (job.operator, job.pass);
    await_end(operator, pass, &on_nodes(operator, pass, movements)).map_err(|stall| {
        let mut unfinished = movements.iter().filter(|m| !m.is_finished()).flat_map(|m| &m.status);
        let own_reason = unfinished.find_map(|status| {
            let waiting =
                status.message.strip_prefix(WAITING_FOR).map(|it| Stall::Waiting(it.into()));
            status.error.clone().map(Stall::Failed).or(waiting)
        });
        own_reason.unwrap_or(stall)
    })?;
    if !movements.iter().all(|movement| movement.is_finished()) {
        return Err(Stall::Waiting("the copy to be finished".into()));
    }

    let statuses = movements.iter().filter_map(|m| Some((m, m.status.as_ref()?)));
    let failures = statuses.filter(|(_, status)| status.status != Some(MovementResult::Success));
    // A copy that left data behind matters more than one that had none to copy.
    let Some((failed, status)) = failures.min_by_key(|(_, status)| status.source_missing) else {
        return Ok(());
    };
    let cancelled =
        || ResourceError::new(ErrorType::Internal, Severity::Fatal, "the copy was cancelled");
    let error = status.error.clone().unwrap_or_else(cancelled);
    let error = if is_central(failed) { error } else { outcome::from_node(failed.node(), &error) };
    Err(Stall::Failed(error.within(job.workflow.spec.desired_state.as_str())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_belongs_to_the_innermost_file_system_that_holds_it() {
        let all = ["/lus", "/lus/a/", "/lus/ab"].map(|root| {
            let mut file_system = LustreFileSystem::default();
            file_system.spec.mount_root = root.into();
            Arc::new(file_system)
        });
        let root_of =
            |path| global_file_system(&all, path).map(|fs| fs.spec.mount_root.as_str()).ok();
        assert_eq!(root_of("/lus/a/x"), Some("/lus/a/"));
        assert_eq!(root_of("/lus/abc"), Some("/lus"));
        assert_eq!(root_of("/lustre"), None);
    }

    #[test]
    fn a_failed_stage_out_is_reported_only_when_the_rest_have_ended() {
        let failed = || Err(Error::Unpaired("node".into()).into());
        for (other, is_reported) in [(Err(Stall::Waiting("data".into())), false), (Ok(()), true)] {
            let mut outcomes = [failed(), other];
            let_others_finish(&mut outcomes);
            let error = outcomes[0].as_ref().unwrap_err().error().unwrap();
            assert_eq!(error.severity == Severity::Fatal, is_reported);
        }
    }
}
