//! Finding out, before a job runs, that it could not write where its results are to go.

use std::collections::BTreeMap;

use warren_api::dws::labels::OWNER_UID;
use warren_api::nnf::NnfDataMovementSpec;
use warren_directive::copy::{Direction, Location};
use warren_kit::Meta;
use warren_plan::names::unique_on_node;
use warren_plan::outcome::{Stall, Step};

use super::{Job, judge, movements};
use crate::allocation::layout;
use crate::ownership::ensure;

/// Succeeds once a node of the storage of directive `storage` has found that the user can write
/// the destinations of the copies out of it. It runs beside the making of that storage.
pub async fn check_destinations(job: Job<'_>, storage: usize) -> Step {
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
    let (shares, left_out) = (layout::shares(&made)?, Vec::from_iter(layout::left_out(&made)));
    // Lustre's object targets come last, and only their nodes copy.
    let Some(share) = shares.iter().rfind(|share| !left_out.contains(&share.node)) else {
        return Ok(());
    };
    let mut checks = Vec::new();
    for (path, index) in destinations {
        let spec =
            NnfDataMovementSpec::default().with_destination(movements::global_end(job, path)?);
        let name = format!("{}-check", unique_on_node(&job.key(index)));
        let check = movements::check(job, index, share.node, name, spec);
        checks.push((index, ensure(&job.operator.movements, job.pass, check).await?));
    }
    checks.into_iter().try_for_each(|(index, check)| {
        judge(job, &[check], "check the destination").map_err(|mut stall| {
            if let Stall::Failed(error) = &mut stall {
                let context =
                    format!("the copy_out of directive {index} could not save the results");
                error.user_message = format!("{context}: {}", error.user_message);
                *error = error.clone().within(&context);
            }
            stall
        })
    })
}

/// Removes those checks, once Setup is over.
pub async fn remove_checks(job: Job<'_>) -> warren_kit::Result<()> {
    let (cache, owner) = (&job.operator.movements, job.workflow.uid());
    cache.prune(job.pass, OWNER_UID, owner, |it| !it.spec.check_only).await.map(drop)
}
