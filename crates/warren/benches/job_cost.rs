//! What a job costs the control plane, on a simulated rack. Takes the kind of pool, and `soak` to go
//! on to 2,000 jobs: `cargo bench -p warren --bench job_cost -- file`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use support::{Cluster, Job, cpu_seconds};

const COMPUTES_EACH: usize = 16;
const COMPUTES: usize = 2 * COMPUTES_EACH;
const STORAGE_NODES: [&str; 2] = ["rabbit-0", "rabbit-1"];
const WATCHED: [&str; 3] = ["operator", "agent-rabbit-0", "agent-compute-00"];
/// The scheduler's own: a create, two placements, six requests for a state, and a delete.
const SCHEDULER_WRITES: f64 = 10.0;

fn main() {
    let mut words = std::env::args().skip(1).filter(|word| !word.starts_with('-'));
    let pool = words.find(|word| word != "soak").unwrap_or("null".into());
    let began = Instant::now();
    let cluster = Cluster::start(&["--pool", &pool, "--storage-nodes", "2", "--computes", "16"]);
    println!("{pool} pool, up in {:.1} s", began.elapsed().as_secs_f64());
    for name in WATCHED {
        let [private, proportional] = ["Anonymous", "Pss"].map(|line| cluster.memory(name, line));
        println!("{name}: idle {private:.1} MiB private, {proportional:.1} MiB proportional");
    }
    // The first use of each kind makes the API server set up its cache.
    run_job(&cluster, 0, 1);

    for (computes, jobs, at_once) in [(1, 20, 1), (COMPUTES, 5, 1), (1, 100, 25)] {
        let (writes_before, cpu_before, began) = (writes(&cluster), cpu(&cluster), Instant::now());
        let lives = run_jobs(&cluster, computes, jobs, at_once);
        let rate = jobs as f64 / began.elapsed().as_secs_f64();
        let [own, theirs] = [0, 1].map(|i| cpu(&cluster)[i] - cpu_before[i]);
        let each = (writes(&cluster) - writes_before) / jobs as f64 - SCHEDULER_WRITES;
        println!(
            "{computes:2} computes, {at_once:2} at once: {each:5.1} writes a job, median life {:.2} s, \
             {rate:.2} jobs a second, own CPU {:.0} ms a job or {:.1}% of Kubernetes'",
            lives[jobs / 2],
            1000.0 * own / jobs as f64,
            100.0 * own / theirs,
        );
    }
    for name in WATCHED {
        let [private, proportional] = ["Anonymous", "Pss"].map(|line| cluster.memory(name, line));
        println!("{name}: now {private:.1} MiB private, {proportional:.1} MiB proportional");
    }
    if std::env::args().any(|word| word == "soak") {
        soak(&cluster);
    }
}

fn soak(cluster: &Cluster) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    cluster.restart("operator", &[("WARREN_METRICS_ADDRESS", &address)]);
    for round in 1..=5 {
        run_jobs(cluster, 1, 400, 10);
        let metrics = ureq::get(format!("http://{address}/metrics")).call().unwrap();
        let metrics = metrics.into_body().read_to_string().unwrap();
        let series = metrics.lines().filter(|line| !line.starts_with('#')).count();
        let figures = WATCHED.map(|name| {
            let descriptors = std::fs::read_dir(format!("/proc/{}/fd", cluster.pid(name)));
            let memory = cluster.memory(name, "Anonymous");
            format!("{name} {memory:.1} MiB and {} descriptors", descriptors.unwrap().count())
        });
        let etcd = cluster.memory("etcd", "VmRSS");
        println!(
            "{} jobs: {series} series, {}, etcd {etcd:.0} MiB",
            round * 400,
            figures.join(", ")
        );
    }
}

/// Returns their lives, shortest first.
fn run_jobs(cluster: &Cluster, computes: usize, jobs: usize, at_once: usize) -> Vec<f64> {
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let numbers = numbers.take_while(|number| *number < jobs);
        Vec::from_iter(numbers.map(|number| run_job(cluster, number, computes)))
    };
    let mut lives = std::thread::scope(|scope| {
        let schedulers = Vec::from_iter((0..at_once).map(|_| scope.spawn(take_turns)));
        Vec::from_iter(schedulers.into_iter().flat_map(|it| it.join().unwrap()))
    });
    lives.sort_by(f64::total_cmp);
    lives
}

/// Returns the seconds from its creation until it has gone.
fn run_job(cluster: &Cluster, number: usize, computes: usize) -> f64 {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let chosen = Vec::from_iter((number..number + computes).map(|index| index % COMPUTES));
    let names = Vec::from_iter(chosen.iter().map(|index| format!("compute-{index:02}")));
    let count = |node| chosen.iter().filter(|index| *index / COMPUTES_EACH == node).count();
    let mut nodes = Vec::from_iter([0, 1].map(|node| (STORAGE_NODES[node], count(node))));
    nodes.retain(|(_, count)| *count > 0);

    let (began, name) = (Instant::now(), format!("job-{}", MADE.fetch_add(1, Ordering::Relaxed)));
    let job = Job::submit(cluster, &name, &["jobdw type=xfs capacity=1GiB name=scratch"]);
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

/// The seconds of all of warren's processes, and those of the API server and etcd.
fn cpu(cluster: &Cluster) -> [f64; 2] {
    let of = |name: &str| cpu_seconds(cluster.pid(name));
    let computes = (0..COMPUTES).map(|index| format!("compute-{index:02}"));
    let agents =
        computes.chain(STORAGE_NODES.map(String::from)).map(|it| of(&format!("agent-{it}")));
    [of("operator") + agents.sum::<f64>(), of("kube-apiserver") + of("etcd")]
}
