//! What many TPU Nodes cost: `cargo bench -p warren --bench tpu_nodes`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use serde_json::json;
use support::Cluster;
use support::google::Google;

const NODES: usize = 500;
const POLLS: u32 = 5;

fn main() {
    let cluster = Cluster::start(&["--pool", "null"]);
    let google = Google::on(&cluster, "6");
    let report =
        |when| println!("{when}: peak {:.0} MiB resident", cluster.peak_memory("operator"));
    report("with no Node");
    let names = Vec::from_iter((0..NODES).map(|n| format!("tpu-{n}")));
    names.iter().for_each(|name| google.add(name, json!({})));
    names.iter().for_each(|name| drop(google.await_reason(name, "Available", "")));
    report("with all of them made");

    let began = Instant::now();
    google.restart_operator();
    google.cloud.world().requests.clear();
    google.until(|world| std::collections::BTreeSet::from_iter(&world.requests).len() >= NODES);
    println!("all observed within {:.1} s of killing the operator", began.elapsed().as_secs_f64());
    let writes = || cluster.api.writes(|resource| resource != "leases");
    let (before, written) = (google.cloud.world().requests.len(), writes());
    std::thread::sleep(Duration::from_secs(6) * POLLS);
    let calls = google.cloud.world().requests.split_off(before);
    let gets = calls.iter().filter(|it| it.starts_with("GET nodes/")).count();
    let each = gets as f64 / NODES as f64 / f64::from(POLLS);
    println!(
        "{each:.2} GETs a Node a poll, {} other calls, {} writes",
        calls.len() - gets,
        writes() - written
    );
    report("after a restart");
}
