//! Having Slurm schedule by free flash.
//!
//! Each node has a fixed count of a generic resource, and each job asks for what its storage takes
//! on a node. The count stays fixed, since Slurm drains a node whose count changes under its jobs.

use std::collections::BTreeMap;

use bytesize::MIB;
use warren_api::dws::Storage;
use warren_kit::{Cluster, Scope};

use crate::{Result, controller};

/// The resource's name. It is counted in MiB.
pub const GRES: &str = "flash";
/// The fields of squeue that show a job's generic resources.
const REQUESTS: [&str; 4] = ["tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket"];

/// What to add to the resources of a job whose storage takes `bytes` on each node.
pub async fn request(bytes: u64) -> String {
    let separator = if controller::is_at_least((23, 11)).await { '/' } else { ':' };
    format!("gres{separator}{GRES}:{}", bytes.div_ceil(MIB))
}

/// The line for a job's environment that keeps its steps from each taking all of its flash, and so
/// from running one after another. It would keep them from its other resources too.
pub async fn variable_for_steps(job: u32) -> Result<Option<String>> {
    let requests = controller::fields(job, REQUESTS).await?.unwrap_or_default();
    let each = requests.iter().flat_map(|list| list.split(','));
    let mut names =
        each.filter_map(|it| it.strip_prefix("gres")?.get(1..)?.split([':', '=']).next());
    Ok(names.all(|name| name == GRES).then(|| format!("SLURM_GRES={GRES}:0\n")))
}

/// What to put in `slurm.conf`. The computes of one storage node each get an equal part of its pool.
pub async fn advice(client: kube::Client) -> Result<Option<String>> {
    let nodes =
        Cluster::new(client).cache::<Storage>(Scope::Unwatched).fetch_all("", "", "").await?;
    let mut by_count = BTreeMap::<u64, Vec<&str>>::new();
    for pool in nodes.iter().flat_map(|node| &node.status).filter(|it| it.capacity > 0) {
        let computes = &pool.access.computes;
        for compute in computes {
            by_count
                .entry(pool.capacity / MIB / computes.len() as u64)
                .or_default()
                .push(&compute.name);
        }
    }
    let lines = by_count.iter().map(|(count, names)| {
        format!("\n  Gres={GRES}:{count} to the NodeName of {}", names.join(","))
    });
    let lines = Some(String::from_iter(lines)).filter(|lines| !lines.is_empty());
    Ok(lines.map(|lines| {
        format!("To have Slurm schedule by free flash, add {GRES} to GresTypes, and{lines}")
    }))
}
