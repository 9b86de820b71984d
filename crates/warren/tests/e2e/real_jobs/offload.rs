//! `warren offload`, and the service behind it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;

use super::{Running, await_file, names};
use crate::results::{HeldCopies, kept};
use crate::support::{Cluster, Ran, SCRATCH, WARREN, assert_holds};

pub fn a_job_saves_its_own_data_and_nothing_else(cluster: &Cluster) {
    let shell = r#"mkdir d; echo 1 >d/a; touch d/b.tmp; ln -s /etc/passwd outside
        "$WARREN" offload --exclude '*.tmp' d @/out/
        "$WARREN" offload --wait "$("$WARREN" offload --no-wait --merge d/../d/a @/merged/renamed)"
        for refused in '/etc/passwd @/out/' 'd /etc/' 'outside @/out/' 'absent @/out/'; do
            if "$WARREN" offload $refused; then exit 9; fi
        done
        "$WARREN" offload --list -o json >@/listed
        for id in $("$WARREN" offload --list | awk '$2 == "failed" { print $1 }'); do
            "$WARREN" offload --cancel "$id"
        done
        echo 2 >d/a; env >@/variables; echo done >@/done; read -r _"#;
    let copy = "copy_out source=$DW_JOB_scratch/d destination=@/out/";
    let mut job = Running::start(cluster, &[], &[SCRATCH, copy], shell);
    await_file(cluster, "done", "done");
    let own = format!("out/{}-0/d", cluster.node());
    assert_eq!(
        (names(cluster, &own), cluster.read("merged/renamed")),
        (vec!["a".into()], "1\n".into())
    );
    let listed: Vec<Value> = serde_json::from_str(&cluster.read("listed")).unwrap();
    assert_eq!(
        Vec::from_iter(listed.iter().map(|it| &it["state"])),
        ["saved", "saved", "failed", "failed"]
    );

    // Another job of the same user, and another user who has copied the job's variables.
    let variables = cluster.read("variables");
    let variables = variables.lines().filter_map(|line| line.split_once('='));
    let variables = Vec::from_iter(
        variables.filter(|(name, _)| name.contains("DW_") || name.contains("OFFLOAD")),
    );
    let (_, name) = variables.iter().find(|(name, _)| *name == "DW_WORKFLOW_NAME").unwrap();
    let other = format!(r#"DW_WORKFLOW_NAME={name} "$WARREN" offload --list"#);
    Running::start(cluster, &[], &[SCRATCH], &other).end().ends(1).says("is not part of a job");
    if rustix::process::geteuid().is_root() {
        fs::copy(WARREN, cluster.data("warren")).unwrap();
        let mut stranger = Command::new(cluster.data("warren"));
        stranger.args(["offload", "--list"]).envs(variables).uid(65534).gid(65534);
        Ran::from_running(&mut stranger).ends(1).says("is not part of a job");
    }

    job.go_on();
    let ran = job.end().ends(0).says("/etc/passwd is not in the job's storage");
    ran.says("outside every global file system").says("leads outside").says("Cancelled offload-");
    assert_eq!(
        cluster.read(&format!("{own}/a")),
        "2\n",
        "a copy_out replaces the job's own offload"
    );

    let failing = r#"echo precious >a; touch @/file; "$WARREN" offload --no-wait a @/file/x/"#;
    let other = "copy_out source=$DW_JOB_scratch/a destination=@/other/ merge=true";
    let ran = Running::start(cluster, &[], &[SCRATCH, other], failing).end();
    ran.ends(1).says("not a directory").says("are kept as");
    assert_eq!(cluster.read("other/a"), "precious\n", "a failed offload holds up no copy_out");
    cluster
        .call(&["release", "--to", "rescued", kept(cluster)[0]["name"].as_str().unwrap()])
        .ends(0);
    assert_eq!(cluster.read(&format!("rescued/{}-0/a", cluster.node())), "precious\n");
    cluster.call(&["offload", "--list"]).ends(1).says("only inside a job");
}

pub fn an_unfinished_copy_outlasts_its_job_and_its_agent(cluster: &Cluster) {
    let held = HeldCopies::new(cluster);
    let shell = r#"echo precious >a; "$WARREN" offload --no-wait --profile held a @/out/
        "$WARREN" offload --cancel "$("$WARREN" offload --no-wait --profile held a @/cancelled/)""#;
    let job = Running::start(cluster, &[], &[SCRATCH], shell);
    held.await_running();
    let says =
        |it: &Value| it["status"]["message"].as_str().is_some_and(|it| it.contains("1 unfinished"));
    assert_eq!(cluster.api.await_any("Workflow", says)["status"]["state"], "PostRun");
    cluster.kill(&format!("agent-{}", cluster.node()));
    cluster.call(&["up"]).ends(0);
    cluster.write("go", "");
    assert_holds(&job.end().ends(0).stdout, "offload-");
    assert_eq!(cluster.read(&format!("out/{}-0/a", cluster.node())), "precious\n");
}
