//! Making a job's storage again beside its computes, if those turn out to be elsewhere.
//!
//! Slurm's stock plugin asks for Setup and DataIn before any node is chosen, so warren has to guess.
//! Until the job has run, its storage holds only what was staged in, and that can be repeated.

use std::sync::Arc;

use warren_api::dws::{Servers, Storage};
use warren_api::nnf::NnfStorage;
use warren_directive::copy::Direction;
use warren_directive::request::Request;
use warren_meta::Meta;

use super::accesses::Clients;
use super::context::Job;
use super::datasets::holding;
use super::{accesses, computes, setup, staging, upgrade};
use crate::names::{GUESSED, PLACED_ANNOTATION};
use crate::outcome::Step;
use crate::placement::Inventory;
use crate::storage::await_storages_gone;
use crate::{counts, placement};

/// Succeeds once no storage of the job is in the wrong place for want of knowing its computes.
pub fn follow_computes(job: Job<'_>) -> Step {
    let mut requests = job.directives.all();
    let is_mounting = requests.any(|(it, _)| accesses::find(job, it, Clients::Computes).is_some());
    let guesses = setup::per_compute_scratch(job)
        .filter_map(|index| job.get::<Servers>(&job.key(index)))
        .filter(|servers| !is_mounting && servers.annotation(PLACED_ANNOTATION) == Some(GUESSED));
    let guesses = Vec::from_iter(guesses);
    if guesses.is_empty() && !job.state.relocating {
        return Ok(());
    }
    let listed = computes::await_listed(job, !guesses.is_empty())?;

    let storages = job.all::<Storage>();
    let mut inventory = Inventory::new(&storages);
    placement::check_distinct(&listed.data)?;
    // Jobs that each kept their scratch as they waited for a dataset could wait for each other for ever.
    let must_queue = !guesses.is_empty()
        && job.directives.datasets().next().is_some()
        && (job.state.relocating || !holding::has_room(job)?);
    for servers in guesses {
        let content = job.get::<NnfStorage>(&servers.key()).map(|it| it.spec.file_system_type);
        inventory.network = computes::network(job, content.unwrap_or_default(), &listed.data);
        let held = counts::placed_in(&servers.spec.allocation_sets);
        // Staging again costs less than a whole run over the network, beside idle flash of its own.
        let is_best = |(compute, node): (&&str, &&str)| {
            inventory
                .node_of(compute)
                .map_or(inventory.network.has_route(compute, node), |own| own == *node)
        };
        match inventory.pair(held, placement::names(&listed.data)) {
            Ok(pairs) if !must_queue && pairs.iter().all(is_best) => {}
            Err(unknown @ placement::Error::UnknownCompute(_)) => return Err(unknown.into()),
            _ => give_up(job, &servers)?,
        }
    }
    if job.state.relocating {
        repeat_earlier_states(job)?;
        upgrade::forget_relocation(job, &listed)?;
        job.record(|state| state.relocating = false)?;
    }
    Ok(())
}

/// Removes the storage that `servers` placed, and then the placement.
fn give_up(job: Job<'_>, servers: &Arc<Servers>) -> Step {
    job.record(|state| state.relocating = true)?;
    staging::await_stopped(job, &job.remove_own()?)?;
    accesses::remove_all(job)?;
    let storage = job.get::<NnfStorage>(&servers.key());
    job.delete(storage.as_slice())?;
    await_storages_gone(storage.as_slice())?;
    job.update(servers, |servers| {
        servers.spec.allocation_sets.clear();
        servers.remove_annotation(PLACED_ANNOTATION);
    })
}

fn repeat_earlier_states(job: Job<'_>) -> Step {
    let made = job.directives.all().filter_map(|(index, request)| match request {
        Request::Scratch(_) => Some(setup::allocate_scratch(job, index)),
        _ => None,
    });
    // No storage waits for another to be made.
    Vec::from_iter(made).into_iter().collect::<Step>()?;
    staging::run(job, Direction::In, |_| true).into_values().collect()
}
