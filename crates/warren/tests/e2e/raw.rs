//! Bare devices, and what a node says of a type that it cannot serve.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::support::{Cluster, Job, Ran};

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

pub fn a_bind_that_outlasts_the_job_leads_its_user_nowhere(cluster: &Cluster) {
    let job = Job::submit_as(cluster, "bound", 54321, &["jobdw type=raw capacity=1MiB name=disk"]);
    job.go(&Job::STATES[..4]);
    // A mount namespace made now has a copy of the bind, which the node's unmount does not reach.
    let script = r#"chmod 666 "$0"; stat -c '%u %a' "$0"; read -r _; stat -c '%u %a' "$1""#;
    let (node, alias) = (job.mount(&cluster.node(), "DW_JOB_disk"), cluster.data("alias"));
    fs::write(&alias, "").unwrap();
    let mut container = Command::new("unshare");
    container.args(["--mount", "sh", "-ec", &format!(r#"mount -o bind "$0" "$1"; {script}"#)]);
    let mut container =
        container.args([node, alias]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(container.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "54321 666");

    job.finish();
    writeln!(container.stdin.take().unwrap()).unwrap();
    assert_eq!(lines.next().unwrap(), "0 600");
    container.wait().unwrap();
}

pub fn a_tiny_request_is_rounded_up(cluster: &Cluster) {
    let directives =
        ["jobdw type=xfs capacity=10KiB name=scratch", "jobdw type=raw capacity=10KiB name=disk"];
    let script = "head -c 10K /dev/urandom > file; dd if=file of=$DW_JOB_disk conv=notrunc; cmp -n 10240 file $DW_JOB_disk";
    cluster.run(&directives, script).ends(0);
}

pub fn a_node_names_the_tools_that_it_lacks(cluster: &Cluster) {
    let ran = cluster.run(&["jobdw type=gfs2 capacity=1GiB name=scratch"], "true");
    ran.ends(1).says(&format!(
        "on {}: this node cannot serve gfs2: mkfs.gfs2 is not installed",
        cluster.node()
    ));
}
