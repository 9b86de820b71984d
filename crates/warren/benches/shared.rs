//! A shared file system of warren's on four storage nodes, beside a MooseFS that is set up by hand on
//! the same volumes. As root: `PATH=$(scripts/moosefs-image):$PATH cargo bench -p warren --bench shared`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use serde_json::json;
use support::{Cluster, Job, Ran, spread};

const ROUNDS: usize = 3;
const MEBIBYTES: usize = 256;
const FILES: usize = 500;

/// Takes the changelog's mode, the mount point, the master's volume and the chunk servers'. All else is
/// MooseFS's default, but for one copy and no trash. It is process 1 of namespaces of its own.
const BY_HAND: &str = r#"mode=$1 mount=$2 master=$3 port=9422; shift 3
ip link set lo up; ip address add 192.0.2.1/32 dev lo
settings() { printf '%s\n' 'WORKING_USER = root' 'WORKING_GROUP = root' 'DATA_PATH = .' "$@" >cfg; }
mkdir "$master/hand"; cd "$master/hand"; printf 'MFSM NEW' >metadata.mfs; echo '* / rw,admin,maproot=0' >exports
settings 'EXPORTS_FILENAME = exports' "CHANGELOG_SAVE_MODE = $mode"; mfsmaster -c cfg start >log 2>&1
for volume; do
    mkdir -p "$volume/hand/chunks"; cd "$volume/hand"; echo chunks >drives; port=$((port + 1))
    settings 'HDD_CONF_FILENAME = drives' 'MASTER_HOST = 192.0.2.1' "CSSERV_LISTEN_PORT = $port"
    mfschunkserver -c cfg start >log 2>&1
done
mfsmount -H 192.0.2.1 "$mount" >log 2>&1; cd "$mount"
{ mfssettrashtime 0 .; mfsscadmin create -K 1 one; mfssetsclass one .; } >/dev/null 2>&1
sleep 5; cd /; echo ready; read -r _ || umount "$mount""#;

fn by_hand(cluster: &Cluster, mode: &str, mount: &Path) -> Child {
    let (master, chunks) = cluster.shared_servers();
    let mut shell = Command::new("unshare");
    shell.args(["--net", "--pid", "--fork", "--kill-child", "sh", "-ec", BY_HAND, "sh", mode]);
    shell.arg(mount).arg(master).args(chunks).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = shell.spawn().unwrap();
    assert_eq!(
        BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
        "ready"
    );
    child
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// MiB/s written and read, and files made each second.
fn measure(folder: &Path, block: &[u8]) -> [f64; 3] {
    let large = folder.join("large");
    let write = seconds(|| {
        let mut file = File::create(&large).unwrap();
        (0..MEBIBYTES).for_each(|_| file.write_all(block).unwrap());
        file.sync_all().unwrap();
    });
    let mut file = File::open(&large).unwrap();
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    let read = seconds(|| {
        _ = std::io::copy(&mut BufReader::with_capacity(1 << 20, &mut file), &mut std::io::sink())
            .unwrap()
    });
    let create = seconds(|| {
        (0..FILES).for_each(|it| fs::write(folder.join(it.to_string()), &block[..4096]).unwrap())
    });
    [MEBIBYTES as f64 / write, MEBIBYTES as f64 / read, FILES as f64 / create]
}

/// The most that the process which holds `lock` has had resident, in MiB.
fn memory(lock: &Path) -> f64 {
    use rustix::process::{Flock, FlockType, fcntl_getlk};
    let holder = fcntl_getlk(File::open(lock).unwrap(), &Flock::from(FlockType::WriteLock));
    support::memory_of(holder.unwrap().unwrap().pid.unwrap().as_raw_pid().cast_unsigned(), "VmHWM")
}

fn main() {
    let cluster =
        Cluster::start(&["--storage-nodes", "4", "--computes", "1", "--pool", "file,size=12GiB"]);
    let (computes, by_hand_at) = (cluster.computes(), cluster.data("by-hand"));
    let block = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20));
    (0..1000).for_each(|it| cluster.write(&format!("input/{}/{it}", it % 20), &block[..8192]));
    (0..2).for_each(|it| cluster.write(&format!("input/large-{it}"), block.repeat(64)));
    fs::create_dir(&by_hand_at).unwrap();

    let cases = [("durable", 32, "2"), ("volatile", 32, "0"), ("small", 2, "2")];
    for (profile, gibibytes, mode) in cases {
        let settings = json!({ "data": { "sharedStorage": { "volatile": mode == "0" } } });
        cluster.api.create(&format!("NnfStorageProfile/nnf-system/{profile}"), settings).unwrap();
        let scratch =
            format!("jobdw type=shared capacity={gibibytes}GiB name=work profile={profile}");
        let rounds = Vec::from_iter((0..ROUNDS).map(|_| {
            let job = Job::submit(
                &cluster,
                "timed",
                &[&scratch, "copy_in source=@/input destination=$DW_JOB_work"],
            );
            job.run_on_once_proposed(&Vec::from_iter(computes.iter().map(String::as_str)));
            let [setup, staging, mounting] =
                ["Setup", "DataIn", "PreRun"].map(|it| seconds(|| job.reach(&[it])));
            let mount = job.mount(&computes[0], "DW_JOB_work");
            let mut cp = Command::new("cp");
            cp.arg("-a").arg(cluster.data("input")).arg(mount.join("copied"));
            let copying = seconds(|| _ = Ran::from_running(&mut cp).ends(0));
            let own = measure(&mount, &block);
            let (master, chunks) = cluster.shared_servers();
            let memory = [master.join(".mfsmaster.lock"), chunks[0].join(".mfschunkserver.lock")]
                .map(|it| memory(&it));
            let mut peer = by_hand(&cluster, mode, &by_hand_at);
            let other = measure(&by_hand_at, &block);
            assert!(peer.wait().unwrap().success());
            let ending = seconds(|| job.reach(&["PostRun", "DataOut", "Teardown"]));
            cluster.api.delete(&job.path);
            [&[setup, mounting, ending, staging, copying][..], &own, &other, &memory].concat()
        }));
        let names = [
            "Setup, s",
            "PreRun, s",
            "PostRun to Teardown, s",
            "DataIn, s",
            "cp -a, s",
            "write, MiB/s",
            "read, MiB/s",
            "files made each second",
            "by hand: write, MiB/s",
            "by hand: read, MiB/s",
            "by hand: files made each second",
            "master, MiB",
            "chunk server, MiB",
        ];
        for (column, name) in names.iter().enumerate() {
            println!("{profile}: {name}: {}", spread(rounds.iter().map(|it| it[column])));
        }
    }
}
