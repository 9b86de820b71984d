//! Waiting for space, sharing it, and hearing how much of it a job used.

use std::fs;

use serde_json::{Value, json};
use warren_pool::obstacle_to_file_pool;

use super::{Running, await_file};
use crate::support::{Cluster, Job, SCRATCH, assert_holds};

fn is_queued(job: &Value) -> bool {
    job["status"]["reason"]["cause"] == "AwaitingSpace"
}

pub fn jobs_wait_their_turn_in_order(cluster: &Cluster) {
    // Five fit in the pool. Where file systems have an overhead, six would without it.
    let bytes = if obstacle_to_file_pool().is_none() { 300 << 20 } else { 400 << 20 };
    let propose = |name: &str, bytes| {
        let job = Job::submit(cluster, name, &[SCRATCH]);
        job.go(&["Proposal"]);
        job.place(bytes, &[("rabbit-1", 1)]);
        job
    };
    let jobs = Vec::from_iter((0..7).map(|n| propose(&format!("racer-{n}"), bytes)));
    jobs.iter().for_each(|job| job.ask("Setup"));
    let is_settled = |it: &Value| {
        is_queued(it) || it["status"]["state"] == "Setup" && it["status"]["ready"] == true
    };
    let (waiting, mut running): (Vec<_>, Vec<_>) =
        jobs.into_iter().partition(|job| is_queued(&cluster.api.wait(&job.path, is_settled)));
    assert_eq!((running.len(), cluster.volumes().len()), (5, 5));
    assert_eq!(cluster.api.get(&waiting[0].path)["status"]["status"], "DriverWait");
    cluster.blames(&waiting[1].path, ["Workflow/", "on rabbit-1", "starts by itself"]);
    waiting.into_iter().for_each(Job::finish);

    let [large, small] = [("large", 2 * bytes), ("small", bytes)].map(|(name, bytes)| {
        let job = propose(name, bytes);
        job.ask("Setup");
        cluster.api.wait(&job.path, is_queued);
        job
    });
    running.pop().unwrap().finish();
    large.hear("MiB free; this job is next");
    assert_eq!(small.hear("behind 1 other job")["reason"]["blockedBy"][0]["name"], "large");
    assert_eq!(cluster.volumes().len(), 4);
    running.pop().unwrap().finish();
    large.reach(&["Setup"]);
    small.hear("this job is next");
    large.finish();
    small.reach(&["Setup"]);
    running.into_iter().chain([small]).for_each(Job::finish);
}

pub fn a_job_goes_where_there_is_space_and_says_who_holds_it(cluster: &Cluster) {
    const HALF: &str = "jobdw type=xfs capacity=1100MiB name=scratch";
    let computes = cluster.computes();
    let persistent = |line| cluster.call(&["run", "--node", &computes[0], "--dw", line]).ends(0);
    persistent("create_persistent type=xfs capacity=1100MiB name=corpus");
    let mut first = Running::start(cluster, &[], &[HALF], "echo >@/first; read -r _");
    await_file(cluster, "first", "");

    let hasty = Running::start(cluster, &["--no-wait"], &[HALF], "true");
    hasty.end().ends(1).says("of the 2.0 GiB on rabbit-1, where running jobs leave");
    let blocked = Running::start(cluster, &["--node", &computes[0]], &[HALF], "true");
    let queued = cluster.api.await_any("Workflow", is_queued);
    assert_holds(queued["status"]["message"].as_str().unwrap(), "storage to be freed: corpus");

    // It blocks nobody, and no job goes to a node that is out of service.
    let switch = |state| {
        cluster
            .api
            .patch("Storage/default/rabbit-1", json!({ "spec": { "state": state } }))
            .unwrap()
    };
    switch("Disabled");
    let ran = cluster.run(&[SCRATCH], "true").ends(0);
    assert!(computes[..2].iter().any(|it| ran.stderr.contains(&format!(" on {it}\n"))), "{ran:?}");
    switch("Enabled");
    cluster.api.wait("Storage/default/rabbit-1", |it| it["status"]["status"] == "Ready");
    persistent("destroy_persistent name=corpus");
    blocked.end().ends(0);
    first.go_on();
    first.end().ends(0);
}

pub fn readers_share_persistent_storage_and_a_writer_waits(cluster: &Cluster) {
    let run = |line, shell| cluster.call(&["run", "--dw", line, "--", "sh", "-ec", shell]);
    run("create_persistent type=xfs capacity=100MiB name=corpus", "true").ends(0);
    run("persistentdw name=corpus", "echo 1 >$DW_PERSISTENT_corpus/text").ends(0);
    let start = |name, line| {
        let job = Job::submit(cluster, name, &[line]);
        job.go(&["Proposal"]);
        job.run_on(&[&cluster.node()]);
        job.go(&["Setup", "DataIn"]);
        job.ask("PreRun");
        job
    };
    let text = |job: &Job| {
        job.reach(&["PreRun"]);
        job.mount(&cluster.node(), "DW_PERSISTENT_corpus").join("text")
    };
    const READING: &str = "persistentdw name=corpus readonly=true";
    let readers = ["one", "two"].map(|name| start(name, READING));
    for reader in &readers {
        assert_eq!(fs::read_to_string(text(reader)).unwrap(), "1\n");
        assert_eq!(
            fs::write(text(reader), "").unwrap_err().kind(),
            std::io::ErrorKind::ReadOnlyFilesystem
        );
    }
    let writer = start("writer", "persistentdw name=corpus");
    writer.hear("to finish with corpus");
    let late = start("late", READING);
    late.hear("the job writer to finish with corpus");
    readers.into_iter().for_each(Job::finish);
    fs::write(text(&writer), "2").unwrap();
    writer.finish();
    assert_eq!(fs::read_to_string(text(&late)).unwrap(), "2");
    late.finish();
    run("destroy_persistent name=corpus", "true").ends(0);
}

pub fn a_job_hears_how_much_it_used_and_that_its_input_is_too_large(cluster: &Cluster) {
    let staging = [SCRATCH, "copy_in source=@/input destination=$DW_JOB_scratch"];
    cluster.write("input/first", vec![1; 10 << 20]);
    let ran = cluster.run(&staging, "fallocate -l 30MiB more").ends(0);
    ran.says("scratch held at most 40.0 MiB of its 100.0 MiB");
    cluster.run(&[SCRATCH], "cat /dev/zero >all").ends(1).says("scratch ran full");

    // The first is larger than the file system, and the second only than its free space.
    for mebibytes in [400, 220] {
        let file = fs::File::create(cluster.data("input/second")).unwrap();
        let mut content = std::io::Read::take(std::io::repeat(1), mebibytes << 20);
        std::io::copy(&mut content, &mut &file).unwrap();
        let ran = cluster.run(&staging, "true").ends(1).says("User error");
        ran.says(&format!("takes {}.0 MiB, but the storage had only 2", mebibytes + 10));
    }
}
