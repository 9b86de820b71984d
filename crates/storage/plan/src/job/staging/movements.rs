//! The NnfDataMovements that carry out one copy directive.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use warren_api::dws::{Cause, ClientMount, Computes, ErrorType, Reason, Severity};
use warren_api::lustre::LustreFileSystem;
use warren_api::nnf::labels::{
    DATA_MOVEMENT_INITIATOR, DIRECTIVE_INDEX, set_initiator, set_teardown_state,
};
use warren_api::nnf::{
    DATA_MOVEMENT_NAMESPACE, FollowedLinks, HeldClaim, MovementEnd, NnfDataMovement,
    NnfDataMovementProfile, NnfDataMovementSpec, NnfStorage,
};
use warren_api::reference_to;
use warren_directive::copy::{Copy, Direction, Location};
use warren_directive::record::Record;
use warren_meta::{Key, Meta};
use warren_mover::s3;

use crate::global;
use crate::global::NotGranted;
use crate::holder::{self, Holder};
use crate::job::accesses::{self, Clients};
use crate::job::context::Job;
use crate::layout::Layout;
use crate::names::{finalizer, on_node, unique_on_node};
use crate::nodes::OnNode;
use crate::outcome::{Fault, Stall, Step};
use crate::shares::{self, Allocation, shares};
use crate::storage::serving_nodes;
use crate::stores;
use crate::wait::{Wait, blocker};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the two ends of the copy lie on different nodes: only one of them is on {0}")]
    Unpaired(String),
    #[error("{0} needs warren's own copy engine, but the copy's profile has a command of its own")]
    NeedsEngine(&'static str),
    #[error(
        "merge=true and every= go together only on one compute, as a later round could replace another compute's file"
    )]
    MergedRounds,
    #[error("another job saved the checkpoint while this one's computes were restoring it")]
    MixedGenerations,
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        let whose = match self {
            Self::NeedsEngine(_) | Self::MergedRounds | Self::MixedGenerations => ErrorType::User,
            Self::Unpaired(_) => ErrorType::Wlm,
        };
        (whose, Severity::Fatal)
    }

    fn reason(&self) -> Reason {
        match self {
            Self::NeedsEngine(_) | Self::MergedRounds => Cause::InvalidDirective.into(),
            Self::MixedGenerations => Cause::CopyFailed.into(),
            Self::Unpaired(_) => Cause::InvalidPlacement.into(),
        }
    }
}

/// The copies that directive `index` has made.
pub fn copies_of(job: Job<'_>, index: usize) -> Vec<Arc<NnfDataMovement>> {
    let mut copies = made_for(job, index);
    let is_directives =
        |by: &str| [Direction::In, Direction::Out].iter().any(|it| it.command() == by);
    copies.retain(|copy| copy.label(DATA_MOVEMENT_INITIATOR).is_some_and(is_directives));
    copies
}

/// All that the storage nodes do for it, with its checks.
pub fn made_for(job: Job<'_>, index: usize) -> Vec<Arc<NnfDataMovement>> {
    of_directive(job, index, |it| !it.is_live)
}

/// The movements of directive `index` whose spec `is_wanted`.
pub fn of_directive(
    job: Job<'_>,
    index: usize,
    is_wanted: impl Fn(&NnfDataMovementSpec) -> bool,
) -> Vec<Arc<NnfDataMovement>> {
    let (mut made, index) = (job.own::<NnfDataMovement>(), index.to_string());
    made.retain(|it| it.label(DIRECTIVE_INDEX) == Some(&index) && is_wanted(&it.spec));
    made
}

/// The storage of `copy` that each compute has to itself, if it has any.
pub fn per_compute_storage(job: Job<'_>, copy: &Copy) -> Step<Option<Arc<NnfStorage>>> {
    let storages = storages_of(copy).map(|directive| job.storage(directive));
    let storages = storages.collect::<Step<Vec<_>>>()?;
    Ok(storages.into_iter().find(|storage| Layout::of_storage(storage) == Layout::PerCompute))
}

/// How many movements [`wanted`] gives.
pub fn count(job: Job<'_>, copy: &Copy) -> Step<usize> {
    let Some(storage) = per_compute_storage(job, copy)? else { return Ok(1) };
    Ok(shares(&storage)?.iter().map(|share| share.count).sum())
}

/// How many nodes they lie on.
pub fn node_count(job: Job<'_>, copy: &Copy) -> Step<usize> {
    let Some(storage) = per_compute_storage(job, copy)? else { return Ok(1) };
    Ok(HashSet::<_>::from_iter(shares(&storage)?.iter().map(|share| share.node)).len())
}

/// Storage that each compute has to itself takes a copy for each. A job-wide file system takes one.
pub fn wanted(job: Job<'_>, index: usize, copy: &Copy) -> Step<Vec<NnfDataMovement>> {
    let storage = per_compute_storage(job, copy)?;
    let divided = storage.as_deref().map(shares).transpose()?;
    let allocations: Vec<_> = match &divided {
        Some(divided) => shares::allocations(divided).into_iter().map(Some).collect(),
        None => vec![None],
    };
    let sources = ends(job, &copy.source, &allocations)?;
    let destinations = ends(job, &copy.destination, &allocations)?;
    let plain = spec_for(job, index, copy);
    // A copy of job-wide storage is split among its nodes, but only one has the job's claims.
    let sole =
        holder::is_needed_for(job.directives, copy).then(|| await_holder(job)).transpose()?;
    let each = allocations.iter().zip(sources).zip(destinations).map(|((own, from), to)| {
        let spec = between(&plain, from, to);
        let name = unique_on_node(&job.key(index));
        let (node, name) = match own {
            Some(own) => (own.node, format!("{name}-{}", own.index_on_node)),
            None => (sole.as_ref().map_or(DATA_MOVEMENT_NAMESPACE, |it| &it.node), name),
        };
        let mut movement = on(job, index, node, name, spec);
        set_teardown_state(&mut movement.metadata, copy.direction.state());
        set_initiator(&mut movement.metadata, copy.direction.command());
        movement
    });
    Ok(each.collect())
}

/// The movements by which the computes copy out of their own mounts, in the order of their ranks.
/// Of a job-wide file system the first compute copies all. Their names end in `purpose`.
pub fn on_computes(
    job: Job<'_>,
    index: usize,
    copy: &Copy,
    purpose: &str,
) -> Step<Vec<NnfDataMovement>> {
    let storage = copy.source.directive().unwrap_or_default();
    let unmounted = || Stall::from(Wait::Mount(job.compute_path(storage)));
    let access = accesses::find(job, storage, Clients::Computes).ok_or_else(unmounted)?;
    let clients = job.children::<ClientMount>(&*access);
    let clients: HashMap<_, _> = clients.iter().map(|client| (client.node(), client)).collect();
    let computes = job.get::<Computes>(&job.workflow.key()).ok_or_else(unmounted)?;
    let from = MovementEnd::default()
        .with_path(format!("{}{}", job.compute_path(storage), copy.source.path()))
        .with_storage_reference(access.spec.storage_reference.clone());
    let (plain, to) = (spec_for(job, index, copy), global_end(job, copy.destination.path())?);
    let ranks = per_compute_storage(job, copy)?.map_or(1, |_| computes.data.len());
    let each = computes.data.iter().take(ranks).map(|compute| {
        let mount = clients.get(&*compute.name).and_then(|client| client.spec.mounts.first());
        let from = from.clone().with_node_folder(&mount.ok_or_else(unmounted)?.node_folder);
        let name = format!("{}-{purpose}", unique_on_node(&job.key(index)));
        let spec = between(&plain, from, to.clone()).with_is_live(true);
        let mut movement = on(job, index, &compute.name, name, spec);
        movement.metadata.finalizers = None;
        Ok(movement)
    });
    each.collect()
}

fn between(plain: &NnfDataMovementSpec, from: MovementEnd, to: MovementEnd) -> NnfDataMovementSpec {
    let mut source = plain.source.clone().unwrap_or_default();
    (source.path, source.storage_reference, source.node_folder, source.claim) =
        (from.path, from.storage_reference, from.node_folder, from.claim);
    plain.clone().with_source(source).with_destination(to)
}

/// What all the movements of `copy` have in common.
fn spec_for(job: Job<'_>, index: usize, copy: &Copy) -> NnfDataMovementSpec {
    let mounted_at = match &job.directives.submission.saves {
        Some(saving) => saving.mounted_at.clone(),
        None => copy.source.directive().map(|it| job.seen_path(it)).unwrap_or_default(),
    };
    let links = copy.links.unwrap_or_else(|| usual_links(job, index, copy));
    let is_guarded = copy.direction == Direction::Out && links != FollowedLinks::Nothing;
    let others = job.directives.scratch_file_systems().into_iter();
    let others = others.filter(|&other| is_guarded && copy.source.directive() != Some(other));
    let others = Vec::from_iter(others.map(|other| job.seen_path(other)));
    let source = MovementEnd::default()
        .with_pattern(&copy.pattern)
        .with_excluded(copy.excluded.clone())
        .with_mounted_at(mounted_at)
        .with_other_storage(others);
    NnfDataMovementSpec::default()
        .with_source(source)
        .with_is_optional(copy.is_optional)
        .with_merge(copy.merges)
        .with_verify(copy.verifies)
        .with_may_recur(!storages_of(copy).any(|it| job.directives.is_scratch(it)))
        .with_followed_links(links)
}

/// A folder that results only link to would go with the job's storage. A folder that input links to
/// stays where it is, and may be huge. A profile's own command can follow no links to folders.
fn usual_links(job: Job<'_>, index: usize, copy: &Copy) -> FollowedLinks {
    let profile = job.get::<NnfDataMovementProfile>(&job.key(index));
    let is_built_in = copy.is_checkpoint || profile.is_none_or(|it| it.data.is_built_in());
    match copy.direction == Direction::Out && is_built_in {
        true => FollowedLinks::FilesAndFolders,
        false => FollowedLinks::Files,
    }
}

/// The directives whose storage `copy` needs mounted, the job's working storage first.
pub fn storages_of(copy: &Copy) -> impl Iterator<Item = usize> {
    let ends = match copy.direction {
        Direction::In => [&copy.destination, &copy.source],
        Direction::Out => [&copy.source, &copy.destination],
    };
    ends.into_iter().filter_map(Location::directive)
}

/// A check is not a copy to the clients that count a job's copies, and has nothing to stop.
pub fn check(
    job: Job<'_>,
    index: usize,
    node: &str,
    name: String,
    spec: NnfDataMovementSpec,
) -> NnfDataMovement {
    let mut check = on(job, index, node, name, spec.with_check_only(true));
    check.metadata.finalizers = None;
    check
}

pub fn on(
    job: Job<'_>,
    index: usize,
    node: &str,
    name: String,
    spec: NnfDataMovementSpec,
) -> NnfDataMovement {
    let key =
        if node == DATA_MOVEMENT_NAMESPACE { Key::new(node, name) } else { on_node(node, name) };
    let mut spec = spec
        .with_user_id(job.workflow.spec.user_id)
        .with_group_id(job.workflow.spec.group_id)
        .with_profile_reference(job.key(index).reference::<NnfDataMovementProfile>());
    spec.groups = job.directives.submission.pod.as_ref().map(|pod| pod.groups.clone());
    let metadata = job.metadata(&key, index, finalizer::MOVEMENT);
    NnfDataMovement::default().with_metadata(metadata).with_spec(spec).for_node(node)
}

/// The end at a `path` outside the job's storage, if the job may use it. A claim's lacks its holder.
pub fn permitted_end(job: Job<'_>, path: &str) -> Step<MovementEnd> {
    let (end, pod) = (MovementEnd::default().with_path(path), &job.directives.submission.pod);
    if s3::is_address(path) {
        return Ok(stores::for_address(&job.all(), path).map(|_| end)?);
    }
    if let Some((index, mount)) = pod.as_ref().and_then(|pod| pod.claim_holding(path)) {
        let claim = Key::new(job.workflow.namespace(), &mount.claim);
        let held =
            HeldClaim::default().with_held_at(holder::held_at(index)).with_root(mount.root());
        return Ok(end
            .with_storage_reference(claim.reference::<PersistentVolumeClaim>())
            .with_claim(held));
    }
    let all = job.all::<LustreFileSystem>();
    let file_system = global::holding(&all, path)?;
    if pod.as_ref().is_some_and(|pod| !pod.may_use(&file_system.spec.mount_root)) {
        return Err(NotGranted(file_system.spec.mount_root.clone()).into());
    }
    Ok(end.with_storage_reference(reference_to(file_system)))
}

pub fn global_end(job: Job<'_>, path: &str) -> Step<MovementEnd> {
    let mut end = permitted_end(job, path)?;
    if let Some(claim) = &mut end.claim {
        claim.holder = await_holder(job)?.uid;
    }
    Ok(end)
}

pub fn await_holder(job: Job<'_>) -> Step<Holder> {
    let missing = || {
        let pod = blocker::<Pod>(&holder::key_of(job.workflow));
        Wait::ObjectTo(pod, "mount the job's claims".into()).into()
    };
    Holder::on(&**job.workflow).ok().flatten().ok_or_else(missing)
}

/// One end of the copy, as each allocation's storage node sees it.
fn ends(
    job: Job<'_>,
    location: &Location,
    allocations: &[Option<Allocation>],
) -> Step<Vec<MovementEnd>> {
    let (directive, rest) = match location {
        Location::Global(path) => return Ok(vec![global_end(job, path)?; allocations.len()]),
        Location::Storage { directive, rest } => (*directive, rest),
    };
    let storage = job.storage(directive)?;
    let divided = shares(&storage)?;
    let own: HashSet<_> =
        shares::allocations(&divided).iter().map(Allocation::index_directory).collect();
    let serving = serving_nodes(&storage);
    let end = |allocation: &Option<Allocation>| {
        let folder = match allocation.as_ref().map(|own| (own.node, own.index_directory())) {
            None => String::new(),
            Some((node, _)) if serving.contains(node) => String::new(),
            Some((_, folder))
                if own.contains(&folder) && Layout::of_storage(&storage) == Layout::PerCompute =>
            {
                format!("/{folder}")
            }
            Some((_, folder)) => return Err(Error::Unpaired(folder).into()),
        };
        Ok(MovementEnd::default()
            .with_path(format!("{}{folder}{rest}", job.server_path(directive)))
            .with_storage_reference(reference_to(&*storage)))
    };
    allocations.iter().map(end).collect()
}
