//! Sealed storage: it can only be read, and holds only the space that it uses.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use bytesize::MIB;
use serde_json::{Value, json};
use warren_api::node_namespace;
use warren_pool::mount::may_mount;

use crate::persistent::run;
use crate::support::{self, Cluster, Job, Ran};

const STORAGE: &str = "NnfStorage/default/big";
const READER: &str = "NnfAccess/default/reader";
const USE: &str = "persistentdw name=big";

/// Seals the storage and at once has its node mount it, as is done with kept results.
fn seal_and_read(cluster: &Cluster) -> PathBuf {
    cluster.api.patch(STORAGE, json!({ "spec": { "sealed": true } })).unwrap();
    let spec = json!({
        "desiredState": "mounted", "teardownState": "Teardown", "target": "all",
        "storageReference": { "kind": "NnfStorage", "namespace": "default", "name": "big" },
        "userID": 0, "groupID": 0, "mountPathPrefix": cluster.root.join("kept"),
    });
    cluster.api.create(READER, json!({ "spec": spec })).unwrap();
    cluster.root.join(format!("kept/{}-0", cluster.node()))
}

#[track_caller]
fn assert_sealed(mount: &Path, data: &[u8]) {
    assert!(fs::read(mount.join("result")).unwrap() == data, "the result has changed");
    if may_mount() {
        let refusal = File::create(mount.join("more")).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::ReadOnlyFilesystem);
    }
}

fn bytes_on_disk(cluster: &Cluster) -> u64 {
    let du = Ran::from_running(Command::new("du").arg("-sB1").args(cluster.volumes())).ends(0);
    du.stdout.split_whitespace().next().unwrap().parse().unwrap()
}

/// The pool has 2 GiB.
pub fn gives_its_spare_space_to_the_next_job(cluster: &Cluster) {
    run(cluster, "create_persistent type=xfs capacity=1500MiB name=big");
    let writer = Job::submit(cluster, "writer", &[USE]);
    writer.go(&Job::STATES[..4]);
    let (node, mut random) = (cluster.node(), fastrand::Rng::with_seed(1));
    let mount = writer.mount(&node, "DW_PERSISTENT_big");
    let data = Vec::from_iter((0..8 * MIB).map(|_| random.u8(..)));

    // Sealed too early, it waits for the job that is still writing.
    let kept = seal_and_read(cluster);
    cluster.api.wait(READER, |it| it["status"].to_string().contains("as it may write"));
    Ran::from_running(Command::new("fallocate").args(["-l1G", "temporary"]).current_dir(&mount))
        .ends(0);
    let mut result = File::create(mount.join("result")).unwrap();
    result.write_all(&data).and_then(|()| result.sync_all()).unwrap();
    drop(result);
    fs::remove_file(mount.join("temporary")).unwrap();
    if cluster.volumes()[0].is_file() {
        // As in a loss of power, the last changes are then only in the file system's log.
        let crash = ["-x", "-c", "shutdown -f"];
        Ran::from_running(Command::new("xfs_io").args(crash).arg(&mount)).ends(0);
    }
    writer.finish();

    cluster.api.wait(READER, |access| access["status"]["ready"] == true);
    assert_sealed(&kept, &data);
    let held = bytes_on_disk(cluster);
    assert!((8 * MIB..80 * MIB).contains(&held), "{held} bytes");
    let is_held =
        |figure: &Value| figure.as_u64().is_some_and(|it| (held..held + MIB).contains(&it));
    cluster.api.wait("Servers/default/big", |servers| {
        is_held(&servers["status"]["allocationSets"][0]["storage"][&node]["allocationSize"])
    });
    let report = format!("NnfNode/{}/nnf-nlc", node_namespace(&node));
    cluster.api.wait(&report, |report| is_held(&report["status"]["capacityAllocated"]));

    // A job has the space, and reads the sealed storage while its node does too.
    let directives = ["jobdw type=xfs capacity=1500MiB name=scratch", USE];
    let job = Job::submit(cluster, "next", &directives);
    job.go(&Job::STATES[..4]);
    assert_sealed(&job.mount(&node, "DW_PERSISTENT_big"), &data);
    job.finish();

    cluster.call(&["down"]).ends(0);
    cluster.call(&["up"]).ends(0);
    let copy = "copy_in source=$DW_PERSISTENT_big/result destination=$DW_JOB_scratch/";
    let ran = cluster.run(&[support::SCRATCH, USE, copy], "stat -c %s */result").ends(0);
    assert_eq!(ran.stdout.trim(), data.len().to_string());
    assert_sealed(&kept, &data);
    assert_eq!(bytes_on_disk(cluster), held);

    cluster.api.delete(READER);
    run(cluster, "destroy_persistent name=big");
}

pub fn the_file_pool_shrinks_even_after_a_crash() {
    let cluster = Cluster::start(&["--pool", &support::pool()]);
    gives_its_spare_space_to_the_next_job(&cluster);
    cluster.assert_nothing_left();
}
