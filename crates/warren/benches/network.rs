//! An export of warren's beside two made by hand, between the same emulated machines:
//! `WARREN_TEST_GUEST=$(scripts/guest-image) cargo bench -p warren --bench network`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use support::machines::{COMPUTE, FILES, Lab, Machine};
use support::{Job, spread};

const ROUNDS: usize = 7;
const MEBIBYTES: f64 = 64.0;
const SMALL_REQUESTS: f64 = 1000.0;

/// Gives the path of a new export on the compute, with the job that holds it.
fn through_warren(lab: &Lab) -> (Job<'_>, String) {
    let job = Job::submit(&lab.cluster, "timed", &["jobdw type=raw capacity=128MiB name=disk"]);
    job.run_on_once_proposed(&[COMPUTE]);
    job.place_in("timed-0", &[("raw", 128 << 20, &[(FILES, 1)])]);
    job.reach(&["Setup", "DataIn", "PreRun"]);
    let path = lab.cluster.api.get(&job.path)["status"]["env"]["DW_JOB_disk"].take();
    (job, path.as_str().unwrap().into())
}

/// A file on the same disk, on a loop device with direct I/O, open to any host. `flags` are the
/// file's attributes.
fn by_hand(lab: &Lab, port: usize, flags: &str) -> String {
    lab.files.sh(&format!(
        "file=/flash/{port}; fallocate -l 128M $file; xfs_io -c 'chattr {flags}' $file; sync $file
         cd /sys/kernel/config/nvmet; mkdir subsystems/hand-{port}{{,/namespaces/1}} ports/{port}
         cd subsystems/hand-{port}; echo 1 >attr_allow_any_host; echo hand-{port} >attr_serial
         losetup -f --show --direct-io $file >namespaces/1/device_path; echo 1 >namespaces/1/enable
         cd ../../ports/{port}; echo tcp >addr_trtype; echo ipv4 >addr_adrfam
         echo 10.77.0.1 >addr_traddr; echo {port} >addr_trsvcid; ln -s ../../subsystems/hand-{port} subsystems"
    ));
    lab.compute.sh(&format!(
        "printf transport=tcp,traddr=10.77.0.1,trsvcid={port},nqn=hand-{port} >/dev/nvme-fabrics
         until found=$(grep -l hand-{port} /sys/block/nvme*/device/serial | cut -d/ -f4 | grep -v c); do sleep 0.1; done
         echo /dev/$found"
    ))
}

/// MiB/s written and read, and then milliseconds for each small write and read. All of the writes go
/// to blocks that have not been written before, as a job's do.
fn measure(compute: &Machine, device: &str) -> [f64; 4] {
    let seconds = |operands: String| {
        let times = compute
            .sh(&format!("echo $EPOCHREALTIME; dd status=none {operands}; echo $EPOCHREALTIME"));
        let times = Vec::from_iter(times.lines().map(|it| it.parse::<f64>().unwrap()));
        times[1] - times[0]
    };
    let (write, read) = (
        format!("if=/dev/zero of={device} oflag=direct conv=fsync"),
        format!("if={device} of=/dev/null iflag=direct"),
    );
    [
        MEBIBYTES / seconds(format!("{write} bs=1M count={MEBIBYTES}")),
        MEBIBYTES / seconds(format!("{read} bs=1M count={MEBIBYTES}")),
        1e3 * seconds(format!("{write} bs=4k seek=20000 count={SMALL_REQUESTS}")) / SMALL_REQUESTS,
        1e3 * seconds(format!("{read} bs=4k count={SMALL_REQUESTS}")) / SMALL_REQUESTS,
    ]
}

fn main() {
    let lab = Lab::start();
    let rounds = Vec::from_iter((0..ROUNDS).map(|round| {
        let (job, own) = through_warren(&lab);
        let devices = [own, by_hand(&lab, 6000 + round, "-S"), by_hand(&lab, 6100 + round, "+S")];
        let figures = devices.map(|device| measure(&lab.compute, &device));
        job.finish();
        figures
    }));
    println!("| Export | Write, MiB/s | Read, MiB/s | 4 KiB write, ms | 4 KiB read, ms |");
    for (row, name) in ["warren", "By hand", "By hand, with `chattr +S`"].into_iter().enumerate() {
        let cells = [0, 1, 2, 3].map(|column| spread(rounds.iter().map(|it| it[row][column])));
        println!("| {name} | {} |", cells.join(" | "));
    }
    for (member, step) in
        [(&lab.files, "exported"), (&lab.compute, "connected"), (&lab.files, "withdrew")]
    {
        let log = std::fs::read_to_string(member.state(&format!("{}.log", member.name))).unwrap();
        let lines = log.lines().filter(|line| line.contains(step));
        println!(
            "{step} in {} ms",
            spread(lines.filter_map(|it| it.rsplit(' ').nth(1)?.parse().ok()))
        );
    }
}
