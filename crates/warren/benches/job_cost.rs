//! What a job costs the control plane, on a simulated rack. Takes the kind of pool as its one
//! argument: `cargo bench -p warren --bench job_cost -- file`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use std::time::Instant;

use support::{Cluster, Job};

const COMPUTES_EACH: usize = 16;
/// The scheduler's own: a create, two placements, six requests for a state, and a delete.
const SCHEDULER_WRITES: f64 = 10.0;

fn main() {
    let pool =
        std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or("null".into());
    let began = Instant::now();
    let cluster = Cluster::start(&["--pool", &pool, "--storage-nodes", "2", "--computes", "16"]);
    println!("{pool} pool, up in {:.1} s", began.elapsed().as_secs_f64());
    // The first use of each kind makes the API server set up its cache.
    run_job(&cluster, 1);

    for (computes, jobs) in [(1, 20), (2 * COMPUTES_EACH, 3)] {
        let before = writes(&cluster);
        let mut lives: Vec<_> = (0..jobs).map(|_| run_job(&cluster, computes)).collect();
        lives.sort_by(f64::total_cmp);
        let each = (writes(&cluster) - before) / jobs as f64 - SCHEDULER_WRITES;
        println!(
            "{computes:2} computes: {each:5.1} writes a job, median life {:.2} s",
            lives[jobs / 2]
        );
    }
    for name in ["operator", "agent-rabbit-0", "agent-compute-00"] {
        println!("{name}: peak {:.0} MiB resident", cluster.peak_memory(name));
    }
}

/// Returns the seconds from its creation until it has gone.
fn run_job(cluster: &Cluster, computes: usize) -> f64 {
    let names: Vec<_> = (0..computes).map(|index| format!("compute-{index:02}")).collect();
    let counts = names.chunks(COMPUTES_EACH).map(<[_]>::len);
    let nodes: Vec<_> = ["rabbit-0", "rabbit-1"].into_iter().zip(counts).collect();

    let began = Instant::now();
    let job = Job::submit(cluster, "measured", &["jobdw type=xfs capacity=1GiB name=scratch"]);
    job.go(&["Proposal"]);
    job.run_on(&names.iter().map(String::as_str).collect::<Vec<_>>());
    job.place(1 << 30, &nodes);
    job.go(&Job::STATES[1..6]);
    job.finish();
    began.elapsed().as_secs_f64()
}

fn writes(cluster: &Cluster) -> f64 {
    cluster.api.writes(|resource| resource != "leases")
}
