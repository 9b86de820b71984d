//! Reading a `copy_in`'s source once for each storage node. The node's first compute gets its copy from
//! the source, and the others get theirs from that one's.

use std::collections::{HashMap, HashSet};

use warren_api::nnf::{NnfDataMovement, NnfDataMovementProfile, OriginalCopy};
use warren_directive::copy::{Copy, Direction};
use warren_meta::Meta;

use super::movements;
use super::outcomes::await_success;
use crate::job::context::Job;
use crate::layout::Layout;
use crate::movements::Movements;
use crate::nodes::OnNode;
use crate::outcome::Step;

/// Whether every compute's storage is sure to have the same files when `copy` begins and when it ends.
pub fn are_possible(job: Job<'_>, index: usize, copy: &Copy) -> Step<bool> {
    let into = copy.destination.directive().filter(|&it| job.directives.is_scratch(it));
    let is_built_in =
        job.get::<NnfDataMovementProfile>(&job.key(index)).is_some_and(|it| it.data.is_built_in());
    if copy.direction == Direction::Out || into.is_none() || !is_built_in {
        return Ok(false);
    }
    let fillers =
        job.directives.copies(Direction::In).filter(|(_, it)| it.destination.directive() == into);
    for source in fillers.filter_map(|(_, it)| it.source.directive()) {
        if Layout::of_storage(&*job.storage(source)?) == Layout::PerCompute {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Succeeds once every compute has its copy. `made` are the movements so far.
pub fn advance(job: Job<'_>, index: usize, copy: &Copy, made: &Movements) -> Step {
    // A job may have thousands of these, so they are not described again while it only waits.
    let is_complete = made.len() >= movements::node_count(job, copy)?;
    if is_complete && made.iter().all(|it| it.spec.original.is_none()) {
        await_success(job, made)?;
    }
    let (mut seen, wanted) = (HashSet::new(), movements::wanted(job, index, copy)?);
    let (first, mut others): (Vec<_>, Vec<_>) =
        wanted.into_iter().partition(|it| seen.insert(it.namespace().to_owned()));
    let first = job.ensure_all(first)?;
    await_success(job, &first)?;
    let originals = HashMap::<_, _>::from_iter(first.iter().map(|it| (it.node(), original_in(it))));
    for other in &mut others {
        other.spec.original = originals.get(other.node()).cloned().flatten();
    }
    await_success(job, &job.ensure_all(others)?)
}

/// Nothing if there was nothing to copy.
fn original_in(movement: &NnfDataMovement) -> Option<OriginalCopy> {
    let status = movement.status.as_ref().filter(|it| !it.copied_to.is_empty())?;
    let original = OriginalCopy::default().with_destination(movement.spec.destination.clone()?);
    Some(original.with_copied_to(&status.copied_to).with_start_time(status.start_time.clone()?))
}
