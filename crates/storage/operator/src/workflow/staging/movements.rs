//! The NnfDataMovements that carry out one copy directive.

use std::collections::HashSet;
use std::sync::Arc;

use warren_api::dws::{ErrorType, Severity};
use warren_api::lustre::LustreFileSystem;
use warren_api::nnf::labels::{
    DATA_MOVEMENT_INITIATOR, DIRECTIVE_INDEX, set_initiator, set_teardown_state,
};
use warren_api::nnf::{
    DATA_MOVEMENT_NAMESPACE, FollowedLinks, MovementEnd, NnfDataMovement, NnfDataMovementProfile,
    NnfDataMovementSpec, NnfStorage,
};
use warren_api::reference_to;
use warren_directive::copy::{Copy, Direction, Location};
use warren_directive::paths;
use warren_kit::{Key, Meta};
use warren_plan::names::{finalizer, on_node, unique_on_node};
use warren_plan::outcome::{Fault, Step};

use super::Job;
use crate::allocation::layout::{self, Allocation, is_lustre};
use crate::on_node::OnNode;
use crate::ownership::children;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path} is outside every global file system ({known}); {REGISTER}")]
    NotGlobal { path: String, known: String },
    #[error("the two ends of the copy lie on different nodes: only one of them is on {0}")]
    Unpaired(String),
    #[error("{0} needs warren's own copy engine, but the copy's profile has a command of its own")]
    NeedsEngine(&'static str),
}

const REGISTER: &str = "add one with `warren up --global DIR`, or as a LustreFileSystem";

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        let whose = match self {
            Self::NotGlobal { .. } | Self::NeedsEngine(_) => ErrorType::User,
            Self::Unpaired(_) => ErrorType::Wlm,
        };
        (whose, Severity::Fatal)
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

/// The same, with its checks.
pub fn made_for(job: Job<'_>, index: usize) -> Vec<Arc<NnfDataMovement>> {
    let (mut made, index) =
        (children(&job.operator.movements, job.pass, &**job.workflow), index.to_string());
    made.retain(|movement| movement.label(DIRECTIVE_INDEX) == Some(&index));
    made
}

/// Storage that each compute has to itself takes a copy for each. Lustre takes just one.
pub fn wanted(job: Job<'_>, index: usize, copy: &Copy) -> Step<Vec<NnfDataMovement>> {
    let storages = storages_of(copy).map(|directive| job.storage(directive));
    let storages = storages.collect::<Step<Vec<_>>>()?;
    let local = storages.iter().find(|storage| !is_lustre(storage));
    let shares = local.map(|storage| layout::shares(storage)).transpose()?;
    let allocations: Vec<_> = match &shares {
        Some(shares) => layout::allocations(shares).into_iter().map(Some).collect(),
        None => vec![None],
    };
    let sources = ends(job, &copy.source, &allocations)?;
    let destinations = ends(job, &copy.destination, &allocations)?;
    let mounted_at = match &job.directives.submission.saves {
        Some(saving) => saving.mounted_at.clone(),
        None => copy.source.directive().map(|it| job.compute_path(it)).unwrap_or_default(),
    };
    let links = copy.links.unwrap_or_else(|| usual_links(job, index, copy.direction));
    let is_guarded = copy.direction == Direction::Out && links != FollowedLinks::Nothing;
    let others = job.directives.scratch_file_systems().into_iter();
    let others = others.filter(|&other| is_guarded && copy.source.directive() != Some(other));
    let others = Vec::from_iter(others.map(|other| job.compute_path(other)));
    let each = allocations.iter().zip(sources).zip(destinations).map(|((own, from), to)| {
        let from = from.with_pattern(&copy.pattern).with_mounted_at(&mounted_at);
        let spec = NnfDataMovementSpec::default()
            .with_source(from.with_other_storage(others.clone()))
            .with_destination(to)
            .with_is_optional(copy.is_optional)
            .with_followed_links(links);
        let name = unique_on_node(&job.key(index));
        let (node, name) = match own {
            Some(own) => (own.node, format!("{name}-{}", own.index_on_node)),
            None => (DATA_MOVEMENT_NAMESPACE, name),
        };
        let mut movement = on(job, index, node, name, spec);
        set_teardown_state(&mut movement.metadata, copy.direction.state());
        set_initiator(&mut movement.metadata, copy.direction.command());
        movement
    });
    Ok(each.collect())
}

/// A folder that results only link to would go with the job's storage. A folder that input links to
/// stays where it is, and may be huge. A profile's own command can follow no links to folders.
fn usual_links(job: Job<'_>, index: usize, direction: Direction) -> FollowedLinks {
    let profile = job.operator.movement_profiles.get(job.pass, &job.key(index));
    match direction == Direction::Out && profile.is_none_or(|it| it.data.is_built_in()) {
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

fn on(
    job: Job<'_>,
    index: usize,
    node: &str,
    name: String,
    spec: NnfDataMovementSpec,
) -> NnfDataMovement {
    let key =
        if node == DATA_MOVEMENT_NAMESPACE { Key::new(node, name) } else { on_node(node, name) };
    let spec = spec
        .with_user_id(job.workflow.spec.user_id)
        .with_group_id(job.workflow.spec.group_id)
        .with_profile_reference(job.key(index).reference::<NnfDataMovementProfile>());
    let metadata = job.metadata(&key, index, finalizer::MOVEMENT);
    NnfDataMovement::default().with_metadata(metadata).with_spec(spec).for_node(node)
}

pub fn nodes_with_osts(storage: &NnfStorage) -> HashSet<&str> {
    storage.status.iter().flat_map(|it| &it.lustre_components.osts).map(String::as_str).collect()
}

pub fn global_end(job: Job<'_>, path: &str) -> Result<MovementEnd, Error> {
    let all = job.operator.global_file_systems.all(job.pass);
    let reference = reference_to(global_file_system(&all, path)?);
    Ok(MovementEnd::default().with_path(path).with_storage_reference(reference))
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
    let shares = layout::shares(&storage)?;
    let own: HashSet<_> =
        layout::allocations(&shares).iter().map(Allocation::index_directory).collect();
    let with_osts = nodes_with_osts(&storage);
    let end = |allocation: &Option<Allocation>| {
        let folder = match allocation.as_ref().map(|own| (own.node, own.index_directory())) {
            None => String::new(),
            Some((node, _)) if with_osts.contains(node) => String::new(),
            Some((_, folder)) if own.contains(&folder) && !is_lustre(&storage) => {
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
}
