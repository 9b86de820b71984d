//! A ZFS dataset, in a ZFS pool of its own.

use super::{Order, discard, hand_over};
use crate::Error;
use crate::command::run_program;
use crate::mount::{PLAIN_LINE, Recipe};
use crate::pool::{Dataset, Pool, Volume};

pub fn make(pool: &Pool, order: &Order, volume: Volume) -> Result<(), Error> {
    let (id, spec) = (order.id(), order.spec());
    let dataset = Dataset { pool: format!("pool-{id}"), name: "data".into() };
    discard(pool, &id)?;
    pool.create(&id, &Volume { dataset: Some(dataset.clone()), ..volume })?;
    dataset.create_pool("", &pool.devices(&id)?, order.owner_variables())?;
    run_program("zfs", &["create", "-o", "mountpoint=legacy", &dataset.path()])?;

    let path = pool.work_path(&id);
    let recipe = Recipe {
        content: spec.file_system_type,
        line: PLAIN_LINE,
        variables: order.owner_variables(),
    };
    let hand_over = || hand_over(&path, spec.user_id, spec.group_id);
    pool.medium(&id)?.while_mounted(&path, &recipe, hand_over)
}
