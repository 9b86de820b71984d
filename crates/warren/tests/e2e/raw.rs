//! Bare devices, and what a node says of a type that it cannot serve.

use crate::support::{Cluster, Ran};

pub fn a_raw_device_is_the_users_and_shows_no_earlier_bytes(cluster: &Cluster) {
    let script = "test -b $DW_JOB_disk; stat -c '%u:%g %a' $DW_JOB_disk; wc -c < $DW_JOB_disk
                  tr -d '\\0' < $DW_JOB_disk | wc -c
                  stat -c %u /dev/loop$((0x$(stat -c %T $DW_JOB_disk)))
                  yes | head -c 8M | dd of=$DW_JOB_disk bs=1M iflag=fullblock conv=fsync";
    let directive = "jobdw type=raw capacity=8MiB name=disk";
    for _ in 0..2 {
        let mut job = cluster.warren(&["run", "--user", "54321:54322", "--dw", directive]);
        let ran = Ran::from_running(job.args(["--", "sh", "-ec", script])).ends(0);
        assert_eq!(ran.stdout, "54321:54322 600\n8388608\n0\n0\n");
    }
}

pub fn a_tiny_request_is_rounded_up(cluster: &Cluster) {
    let directives =
        ["jobdw type=xfs capacity=10KiB name=scratch", "jobdw type=raw capacity=10KiB name=disk"];
    let script = "head -c 10K /dev/urandom > file; dd if=file of=$DW_JOB_disk conv=notrunc; cmp -n 10240 file $DW_JOB_disk";
    cluster.run(&directives, script).ends(0);
}

pub fn a_node_names_the_tools_that_it_lacks(cluster: &Cluster) {
    let ran = cluster.run(&["jobdw type=lustre capacity=1GiB name=scratch"], "true");
    ran.ends(1).says(&format!(
        "on {}: this node cannot serve lustre: mkfs.lustre is not installed",
        cluster.node()
    ));
}
