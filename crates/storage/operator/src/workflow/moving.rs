//! Making a job's storage again beside its computes, if those turn out to be elsewhere.
//!
//! Slurm's stock plugin asks for Setup and DataIn before any node is chosen, so warren has to guess.
//! Until the job has run, its storage holds only what was staged in, and that can be repeated.

use warren_api::dws::{Computes, Servers};
use warren_directive::copy::Direction;
use warren_directive::request::Request;
use warren_kit::Meta;
use warren_plan::counts;
use warren_plan::outcome::Step;

use super::computes::await_computes;
use super::job::Job;
use super::mounts::{self, Clients};
use super::setup::{self, GUESSED, PLACED_BY_WARREN};
use super::staging;
use crate::on_node::await_removal;
use crate::ownership::remove;
use crate::placement::{self, Inventory};
use crate::{allocation, movement};

/// On the job's Computes, from when the old storage is given up until the new has been staged in.
const MOVING: &str = "warren.internal/moving";

/// Succeeds once no storage of the job is in the wrong place for want of knowing its computes.
pub async fn follow_computes(job: Job<'_>) -> Step {
    let Job { operator, pass, workflow, .. } = job;
    let requests = Vec::from_iter(job.directives.all());
    let is_moving = |computes: &Computes| computes.annotation(MOVING).is_some();
    let is_settled = requests.iter().any(|(i, _)| mounts::is_begun(job, *i, Clients::Computes));
    let guesses = requests.iter().filter_map(|(index, request)| {
        let servers = operator.servers.get(pass, &job.key(*index))?;
        (request.is_local_scratch() && servers.annotation(PLACED_BY_WARREN) == Some(GUESSED))
            .then_some(servers)
    });
    let guesses = Vec::from_iter(guesses.filter(|_| !is_settled));
    if guesses.is_empty()
        && !operator.computes.get(pass, &workflow.key()).is_some_and(|it| is_moving(&it))
    {
        return Ok(());
    }
    let mut computes = await_computes(job, !guesses.is_empty()).await?;

    let storages = operator.storages.all(pass);
    let inventory = Inventory::new(&storages);
    let mut misplaced = Vec::new();
    for servers in guesses {
        let counts = counts::placed_in(&servers.spec.allocation_sets);
        match inventory.check_attached(counts, &computes.data) {
            Err(placement::Error::NoAllocationFor(_)) => misplaced.push(servers),
            checked => checked?,
        }
    }
    if !misplaced.is_empty() {
        computes =
            operator.computes.update(&computes, |it| it.set_annotation(MOVING, "true")).await?;
        let copies = remove(&operator.movements, pass, &**workflow).await?;
        await_removal(pass, "stop copying", &movement::on_nodes(operator, pass, &copies))?;
        super::teardown::remove_accesses(job).await?;
        for servers in misplaced {
            if let Some(storage) = operator.nnf_storages.get(pass, &servers.key()) {
                operator.nnf_storages.delete(&storage).await?;
            }
            allocation::await_gone(operator.nnf_storages.get(pass, &servers.key()).as_slice())?;
            operator.servers.update(&servers, forget_guess).await?;
        }
    }
    if is_moving(&computes) {
        repeat_earlier_states(job, &requests).await?;
        operator.computes.update(&computes, |it| it.remove_annotation(MOVING)).await?;
    }
    Ok(())
}

fn forget_guess(servers: &mut Servers) {
    servers.spec.allocation_sets.clear();
    servers.remove_annotation(PLACED_BY_WARREN);
}

async fn repeat_earlier_states(job: Job<'_>, requests: &[(usize, &Request)]) -> Step {
    let mut outcomes = Vec::new();
    for (index, request) in requests {
        if let Request::Scratch(scratch) = request {
            outcomes.push(setup::allocate_scratch(job, *index, scratch).await);
        }
    }
    outcomes.into_iter().collect::<Step>()?;
    staging::run(job, Direction::In, |_| true).await.into_values().collect()
}
