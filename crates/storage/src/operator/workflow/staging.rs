//! What `copy_in` and `copy_out` do in each state.

use std::collections::HashSet;
use std::sync::Arc;

use warren_api::dws::labels::OWNER_UID;
use warren_api::dws::{
    ErrorType, ResourceError, ResourceStatus, Severity, StorageType, WorkflowState,
};
use warren_api::lustre::LustreFileSystem;
use warren_api::nnf::labels::{TEARDOWN_STATE, set_initiator, set_teardown_state};
use warren_api::nnf::{
    BUILT_IN_COMMAND, FileSystemType, MovementEnd, MovementResult, NnfDataMovement,
    NnfDataMovementProfile, NnfDataMovementSpec, NnfStorage,
};
use warren_api::reference_to;
use warren_kit::Meta;

use super::job::Job;
use super::mounts::{self, Clients};
use super::{persistent, results};
use crate::directive::request::{self, Copy, Direction, Location, Request};
use crate::names::{self, finalizer, on_node, unique_on_node};
use crate::operator::allocation::layout::{self, Allocation};
use crate::operator::ownership::{OnNode, children};
use crate::operator::profiles;
use crate::outcome::{self, Fault, Stall, Step, await_nodes};
use crate::paths;
use crate::saved::is_safe;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{path} is outside every global file system ({known}); {REGISTER}")]
    NotGlobal { path: String, known: String },
    #[error(
        "the movement profile has a command of its own, and warren runs only {BUILT_IN_COMMAND:?}"
    )]
    ForeignCommand,
    #[error("the two ends of the copy lie on different nodes: only one of them is on {0}")]
    Unpaired(String),
    #[error(
        "the storage node {0} went offline while copying; it starts again when the node is back"
    )]
    Offline(String),
}

const REGISTER: &str = "add one with `warren up --global DIR`, or as a LustreFileSystem";

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        let whose = match self {
            Self::NotGlobal { .. } => ErrorType::User,
            Self::Unpaired(_) => ErrorType::Wlm,
            Self::Offline(_) => return (ErrorType::Internal, Severity::Major),
            Self::ForeignCommand => ErrorType::Internal,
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
    let profile = profiles::pin(cache, job.pass, &**job.workflow, &job.key(index), name).await?;
    if profile.data.command.trim() != BUILT_IN_COMMAND {
        return Err(Error::ForeignCommand.into());
    }
    Ok(())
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
    let Some(storage) = storages.iter().min_by_key(|storage| is_lustre(storage)) else {
        return Ok(());
    };
    let shares = layout::shares(storage)?;
    let mut allocations = layout::allocations(&shares);
    if is_lustre(storage) {
        let is_client =
            |a: &&Allocation| storages.iter().all(|storage| has_ost_on(storage, a.node));
        let first = allocations.iter().find(is_client).or(allocations.first());
        allocations = first.cloned().into_iter().collect();
    }
    let sources = ends(job, &copy.source, &allocations)?;
    let destinations = ends(job, &copy.destination, &allocations)?;
    let wanted = allocations.iter().zip(sources).zip(destinations);
    let wanted =
        wanted.map(|((allocation, from), to)| movement(job, index, copy, allocation, from, to));
    let movements =
        job.operator.movements.apply_all(job.pass, OWNER_UID, wanted.collect(), |_, _| {}).await?;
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

fn is_lustre(storage: &NnfStorage) -> bool {
    storage.spec.file_system_type == FileSystemType::Lustre
}

fn has_ost_on(storage: &NnfStorage, node: &str) -> bool {
    storage.status.iter().flat_map(|status| &status.lustre_components.osts).any(|own| own == node)
}

fn movement(
    job: Job<'_>,
    index: usize,
    copy: &Copy,
    allocation: &Allocation,
    source: MovementEnd,
    destination: MovementEnd,
) -> NnfDataMovement {
    let name = format!("{}-{}", unique_on_node(&job.key(index)), allocation.index_on_node);
    let mut metadata = job.metadata(&on_node(allocation.node, name), index, finalizer::MOVEMENT);
    set_teardown_state(&mut metadata, job.workflow.spec.desired_state);
    set_initiator(&mut metadata, copy.direction.command());
    let spec = NnfDataMovementSpec::default()
        .with_source(source)
        .with_destination(destination)
        .with_user_id(job.workflow.spec.user_id)
        .with_group_id(job.workflow.spec.group_id)
        .with_profile_reference(job.key(index).reference::<NnfDataMovementProfile>());
    NnfDataMovement::default().with_metadata(metadata).with_spec(spec).for_node(allocation.node)
}

/// One end of the copy, as each allocation's storage node sees it.
fn ends(job: Job<'_>, location: &Location, allocations: &[Allocation]) -> Step<Vec<MovementEnd>> {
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
            let end = |allocation: &Allocation| {
                let folder = match allocation.index_directory() {
                    _ if has_ost_on(&storage, allocation.node) => String::new(),
                    folder if own.contains(&folder) && !is_lustre(&storage) => format!("/{folder}"),
                    folder => return Err(Error::Unpaired(folder).into()),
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
fn global_file_system<'a>(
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
    let state =
        |movement: &NnfDataMovement| movement.status.as_ref().and_then(|status| status.state);
    let is_under_way = |m: &&Arc<NnfDataMovement>| state(m).is_some() && !m.is_finished();
    let under_way: Vec<_> = movements.iter().filter(is_under_way).collect();
    if let Some(stranded) = under_way.iter().find(|movement| is_offline(job, movement.node())) {
        return Err(Error::Offline(stranded.node().into()).into());
    }
    if !under_way.is_empty() {
        let finished = movements.iter().filter(|m| m.is_finished()).count();
        return Err(Stall::Waiting(format!(
            "data to be copied ({finished} of {} done)",
            movements.len()
        )));
    }
    let reports = movements.iter().map(|m| m.report(m.is_finished()));
    await_nodes(job.pass, "start copying", reports)?;

    let statuses = movements.iter().filter_map(|m| Some((m.node(), m.status.as_ref()?)));
    let failures = statuses.filter(|(_, status)| status.status != Some(MovementResult::Success));
    // A copy that left data behind matters more than one that had none to copy.
    let Some((node, status)) = failures.min_by_key(|(_, status)| status.source_missing) else {
        return Ok(());
    };
    let cancelled =
        || ResourceError::new(ErrorType::Internal, Severity::Fatal, "the copy was cancelled");
    let error = outcome::on_node(node, &status.error.clone().unwrap_or_else(cancelled));
    Err(Stall::Failed(error.within(job.workflow.spec.desired_state.as_str())))
}

/// A copy has no time limit, so this is what ends the wait for one whose node has died.
fn is_offline(job: Job<'_>, node: &str) -> bool {
    let storage = job.operator.storages.get(job.pass, &names::storage_of(node));
    storage.and_then(|storage| storage.status.as_ref()?.status) == Some(ResourceStatus::Offline)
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
        let failed = || Err(Error::ForeignCommand.into());
        for (other, is_reported) in [(Err(Stall::Waiting("data".into())), false), (Ok(()), true)] {
            let mut outcomes = [failed(), other];
            let_others_finish(&mut outcomes);
            let error = outcomes[0].as_ref().unwrap_err().error().unwrap();
            assert_eq!(error.severity == Severity::Fatal, is_reported);
        }
    }
}
