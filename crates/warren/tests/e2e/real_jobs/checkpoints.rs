//! `#DW checkpoint`.

use std::fs;

use rustix::process::geteuid;

use super::{Running, await_file, await_rounds, names};
use crate::results::kept;
use crate::support::{Cluster, Job, SCRATCH, Task, assert_holds};

const HOURLY: &str = "checkpoint source=$DW_JOB_scratch/ckpt destination=@/ckpt every=1h";
const OFTEN: &str = "checkpoint source=$DW_JOB_scratch/ckpt destination=@/ckpt every=1s";

pub fn a_job_resumes_from_the_last_whole_state_however_it_ended(cluster: &Cluster) {
    let first = "test ! -e ckpt; mkdir ckpt; echo 1 >ckpt/step; exit 3";
    cluster
        .run(&[SCRATCH, HOURLY], first)
        .ends(3)
        .says("holds no checkpoint yet")
        .says("generation-1");

    // It is saved while it runs, at once since it has lost no process, and then killed while writing.
    // The shell outlives the writer, as it may until a scheduler's SIGKILL.
    let second = "read -r n <ckpt/step; echo $n; echo 2 >ckpt/step; read -r _
        (echo torn; exec sleep 600) >ckpt/step & read -r _; kill -9 $!; read -r _; kill -9 $$";
    let mut job = Running::start(cluster, &[], &[SCRATCH, OFTEN], second);
    await_file(cluster, "ckpt/latest/rank-0/step", "2");
    job.go_on();
    let busy = await_rounds(cluster, |rounds| rounds["problem"].is_string());
    assert_holds(busy["status"]["message"].as_str().unwrap(), r#""step" was open for writing"#);
    job.go_on();
    cluster.api.await_any("NnfDataMovement", |it| {
        it["spec"]["checkpoint"]["action"] == "Save" && it["status"]["copiedTo"].is_string()
    });
    job.go_on();
    let ran = job.end().ends(137).says("resumes from generation 1").says("is not being saved");
    assert_eq!(ran.says("set aside as").stdout, "1\n");
    assert_eq!(cluster.read("ckpt/generation-3.interrupted/rank-0/step"), "torn\n");

    // It is killed after it has finished writing, and before any round.
    let third = "read -r n <ckpt/step; echo $n; echo 3 >ckpt/step; read -r _; kill -9 $$";
    let mut job = Running::start(cluster, &[], &[SCRATCH, HOURLY], third);
    await_state_at_rest(cluster);
    job.go_on();
    assert_eq!(job.end().ends(137).says("generation-4").stdout, "2\n");

    // A job that changes nothing must not push the generation before out.
    assert_eq!(cluster.run(&[SCRATCH, HOURLY], "cat ckpt/step").ends(0).stdout, "3\n");
    let expected = ["generation-2", "generation-3.interrupted", "generation-4", "latest"];
    assert_eq!(names(cluster, "ckpt"), expected);
}

/// Waits until the watch has seen a state other than the one that was restored.
fn await_state_at_rest(cluster: &Cluster) {
    let found = |it: &serde_json::Value| it["status"]["checkpoint"]["fingerprint"].clone();
    let doing = |it: &serde_json::Value, action: &str| {
        it["spec"]["checkpoint"]["action"] == action && found(it).is_string()
    };
    let restored = found(&cluster.api.await_any("NnfDataMovement", |it| doing(it, "Restore")));
    cluster.api.await_any("NnfDataMovement", |it| doing(it, "Watch") && found(it) != restored);
}

pub fn a_last_state_that_cannot_be_saved_is_kept(cluster: &Cluster) {
    cluster.run(&[SCRATCH, HOURLY], "true").ends(0).says("has written no checkpoint");
    cluster.run(&[SCRATCH, HOURLY], "mkdir cktp; echo 1 >cktp/step").ends(1).says(r#""cktp""#);
    cluster.call(&["release", "--yes", kept(cluster)[0]["name"].as_str().unwrap()]).ends(0);

    let blocked = cluster.expand("mkdir ckpt; echo 1 >ckpt/step; touch @/ckpt");
    cluster.run(&[SCRATCH, HOURLY], &blocked).ends(1).says("--stage-out");
    fs::remove_file(cluster.data("ckpt")).unwrap();
    cluster.call(&["release", "--stage-out", kept(cluster)[0]["name"].as_str().unwrap()]).ends(0);
    assert_eq!(cluster.read("ckpt/latest/rank-0/step"), "1\n");
}

pub fn each_rank_gets_its_own_state_back_on_other_nodes(cluster: &Cluster) {
    let computes = cluster.computes();
    let start = |name, ranks: &[&str]| {
        let job = Job::submit(cluster, name, &[SCRATCH, OFTEN]);
        job.go(&["Proposal"]);
        job.run_on(ranks);
        job.go(&["Setup", "DataIn"]);
        job
    };
    let state = |job: &Job, compute| job.mount(compute, "DW_JOB_scratch").join("ckpt");
    let ranks = [&*computes[2], &computes[0], &computes[3]];
    let job = start("first", &ranks);
    let task = Task::start(geteuid().as_raw(), &job.go(&["PreRun"])["env"], "");
    for (rank, compute) in ranks.into_iter().enumerate() {
        fs::write(state(&job, compute), format!("early {rank}")).unwrap();
    }
    await_file(cluster, "ckpt/latest/rank-2", "early 2");
    assert_eq!(cluster.read("ckpt/latest/rank-1"), "early 1");
    // This scheduler does not say how its jobs end, so only a state that was seen at rest is trusted.
    let open = fs::File::options().append(true).open(state(&job, ranks[2])).unwrap();
    await_rounds(cluster, |rounds| rounds["wasBusy"] == true);
    task.finish();
    fs::write(state(&job, ranks[1]), "late 1").unwrap();
    fs::write(state(&job, ranks[0]), "late 0").unwrap();
    job.ask("PostRun");
    cluster
        .api
        .wait("NnfAccess/default/first-0-computes", |it| it["spec"]["desiredState"] == "unmounted");
    drop(open);
    job.reach(&["PostRun"]);
    let message = job.go(&["DataOut"])["message"].take();
    let aside =
        message.as_str().unwrap().split("set aside as ").nth(1).unwrap().split(',').next().unwrap();
    let saved = [0, 1, 2].map(|rank| fs::read_to_string(format!("{aside}/rank-{rank}")).unwrap());
    assert_eq!(saved, ["late 0", "late 1", "early 2"]);
    job.finish();

    let ranks = [&*computes[1], &computes[0], &computes[2]];
    let job = start("second", &ranks);
    job.go(&["PreRun"]);
    let found = ranks.map(|compute| fs::read_to_string(state(&job, compute)).unwrap());
    assert_eq!(found, ["early 0", "early 1", "early 2"]);
    job.go(&["PostRun", "DataOut"]);
    job.finish();

    let job = start("third", &ranks[..2]);
    assert_holds(&job.fail("PreRun"), "the state of 3 computes, but this job has 2");
    job.finish();
}
