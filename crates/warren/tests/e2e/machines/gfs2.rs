//! GFS2 on another machine's flash, with corosync and the kernel's lock manager.

use serde_json::json;

use super::{SAVE, end, running};
use crate::support::machines::{COMPUTE, FILES, Lab};
use crate::support::{Job, assert_holds};

const SCRATCH: &str = "jobdw type=gfs2 capacity=64MiB name=scratch";

/// The token is long, since the other tests can starve a guest. There is no device to fence with.
const START: &str = "modprobe -a dlm gfs2; mkdir -p /var/lib/corosync /etc/dlm /run/lock /dev/shm /dev/misc
    mountpoint -q /sys/kernel/config || mount -t configfs configfs /sys/kernel/config
    ln -sf ../dlm-control ../dlm-monitor ../dlm_plock /dev/misc
    echo enable_fencing=0 >/etc/dlm/dlm.conf
    printf '%s\\n' 'totem {' 'version: 2' 'cluster_name: lab' 'transport: udpu' 'token: 30000' '}' \\
        'quorum {' 'provider: corosync_votequorum' 'two_node: 1' '}' 'logging {' 'to_stderr: yes' '}' \\
        'system {' 'sched_rr: no' '}' 'nodelist {' \\
        'node {' 'ring0_addr: 10.77.0.1' 'nodeid: 1' '}' 'node {' 'ring0_addr: 10.77.0.3' 'nodeid: 3' '}' \\
        '}' >/etc/corosync/corosync.conf
    corosync -f >/state/corosync.log 2>&1 & echo $! >/run/corosync.pid
    until corosync-quorumtool >/dev/null 2>&1; do sleep 0.5; done
    dlm_controld -D >/state/dlm.log 2>&1 & echo $! >/run/dlm.pid";

pub fn two_kernels_share_it_only_through_a_lock_manager(lab: &Lab) {
    let (cluster, both) = (&lab.cluster, [&lab.files, &lab.compute]);
    let reports = [format!("NvmeTarget/{FILES}/nvme"), format!("NvmeHost/{COMPUTE}/nvme")];
    let on = |name: &str, directive: &str, compute| {
        let job = Job::submit(cluster, name, &[directive]);
        job.run_on_once_proposed(&[compute]);
        job
    };
    let job = on("refused", SCRATCH, COMPUTE);
    assert_holds(&job.fail("Setup"), "one cluster of the lock manager");
    end(lab, &job, &[]);
    end(lab, &on("make", "create_persistent type=gfs2 capacity=64MiB name=old", FILES), &["Setup"]);

    std::thread::scope(|scope| both.map(|it| drop(scope.spawn(|| it.sh(START)))));
    for (report, peer) in reports.iter().zip(["3@10.77.0.3", "1@10.77.0.1"]) {
        cluster.api.wait(report, |it| it["spec"]["lockManager"]["peers"] == json!([peer]));
    }
    let job = on("use", "persistentdw name=old", COMPUTE);
    job.reach(&["Setup", "DataIn"]);
    assert_holds(&job.fail("PreRun"), "made without lock_dlm");
    end(lab, &job, &[]);
    let states = ["Setup", "DataIn", "PreRun", "PostRun", "DataOut"];
    end(lab, &on("destroy", "destroy_persistent name=old", FILES), &states);

    cluster.write("given", "staged\n");
    let stage = "copy_in source=@/given destination=$DW_JOB_scratch";
    let (job, path) = running(lab, "both", &[SCRATCH, stage, SAVE], FILES);
    let on_node = lab.files.sh("findmnt -nt gfs2 -o TARGET");
    // Nothing is synced: the locks alone keep each kernel's cache current.
    lab.compute.sh(&format!("mkdir {path}/out; cp {path}/given {path}/out/result"));
    assert_eq!(lab.files.sh(&format!("cat {on_node}/out/result")), "staged");
    lab.compute.sh(&format!("echo changed >{path}/out/result"));
    assert_eq!(end(lab, &job, &["PostRun", "DataOut"]), "");
    assert_eq!(cluster.read("saved/result"), "changed\n");

    for machine in both {
        machine.sh("kill $(</run/dlm.pid)");
        machine.await_death("dlm");
        machine.sh("kill $(</run/corosync.pid)");
    }
    for report in reports {
        cluster.api.wait(&report, |it| it["spec"]["lockManager"].is_null());
    }
}
