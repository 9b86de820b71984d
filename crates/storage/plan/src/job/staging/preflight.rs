//! Finding out, before a job runs, that it could not write where its results are to go.

use std::collections::BTreeMap;

use warren_api::nnf::{NnfDataMovement, NnfDataMovementSpec};
use warren_directive::copy::{Direction, Location};

use super::movements;
use super::outcomes::await_outcome;
use crate::job::context::Job;
use crate::names::unique_on_node;
use crate::outcome::{Stall, Step};
use crate::shares::shares;

/// Succeeds once a node of the storage of directive `storage` has found that the user can write
/// the destinations of the copies out of it. It runs beside the making of that storage.
pub fn check_destinations(job: Job<'_>, storage: usize) -> Step {
    let copies = job.directives.copies(Direction::Out);
    let copies = copies.filter(|(_, copy)| copy.source.directive() == Some(storage));
    let mut destinations = BTreeMap::new();
    for (index, copy) in copies {
        if let Location::Global(path) = &copy.destination {
            destinations.entry(path).or_insert(index);
        }
    }
    // If there is no storage yet, the directive is held up by that.
    let Some(made) = job.storage(storage).ok().filter(|_| !destinations.is_empty()) else {
        return Ok(());
    };
    // The nodes that serve a job-wide file system come last, and only they copy.
    let Some(share) = shares(&made)?.pop() else {
        return Ok(());
    };
    let mut checks = Vec::new();
    for (path, index) in destinations {
        let end = movements::global_end(job, path)?;
        let holder = end.claim.as_ref().map(|_| movements::await_holder(job)).transpose()?;
        let node = holder.as_ref().map_or(share.node, |holder| &holder.node);
        let spec = NnfDataMovementSpec::default().with_destination(end);
        let name = format!("{}-check", unique_on_node(&job.key(index)));
        let check = movements::check(job, index, node, name, spec);
        checks.push((index, job.ensure(check)?));
    }
    checks.into_iter().try_for_each(|(index, check)| {
        await_outcome(job, &[check], "check the destination").map_err(|mut stall| {
            if let Stall::Failed(error) = &mut stall {
                let context =
                    format!("the copy_out of directive {index} could not save the results");
                error.user_message = format!("{context}: {}", error.user_message);
                **error = error.clone().within(&context);
            }
            stall
        })
    })
}

/// Removes those checks, once Setup is over.
pub fn remove_checks(job: Job<'_>) -> Step {
    job.remove_if(&**job.workflow, |it: &NnfDataMovement| it.spec.check_only).map(drop)
}
