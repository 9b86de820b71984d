//! `every=`, `merge=` and `exclude=` on a `copy_out`.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::{Running, await_file, await_rounds, names};
use crate::support::{Cluster, Job, SCRATCH, assert_holds};

pub fn a_repeated_copy_keeps_its_place_and_leaves_a_file_that_is_being_written(cluster: &Cluster) {
    let copy = "copy_out source=$DW_JOB_scratch destination=@/out merge=true every=1s exclude=*.tmp,cache/";
    let shell =
        "mkdir cache; touch cache/x a.tmp; exec 3>log; echo 1 >&3; echo same >same; echo 1 >step
        read -r _; echo 2 >step; read -r _; echo 3 >step; echo 2 >&3; exit 1";
    let mut job = Running::start(cluster, &[], &[SCRATCH, copy], shell);
    await_file(cluster, "out/step", "1");
    await_file(cluster, "out/same", "same");
    let inode = || cluster.data("out/same").metadata().unwrap().ino();
    let first = inode();
    job.go_on();
    await_file(cluster, "out/step", "2");
    assert_eq!(names(cluster, "out"), ["same", "step"]);
    job.go_on();
    // A job that has failed still replaces what its own rounds have brought.
    job.end().ends(1);
    assert_eq!(names(cluster, "out"), ["log", "same", "step"]);
    assert_eq!(
        (cluster.read("out/step") + &cluster.read("out/log"), inode()),
        ("3\n1\n2\n".into(), first)
    );

    // A round that fails is reported and stops nothing, and one that meets a stranger's file is diverted.
    let copy = "copy_out source=$DW_JOB_scratch/step destination=@/late/ every=1s";
    let mut job =
        Running::start(cluster, &[], &[SCRATCH, copy], "touch @/late; echo 1 >step; read -r _");
    await_rounds(cluster, |rounds| rounds["problem"].is_string());
    fs::remove_file(cluster.data("late")).unwrap();
    let usual = format!("late/{}-0/step", cluster.node());
    await_file(cluster, &usual, "1");
    await_rounds(cluster, |rounds| rounds.is_object() && rounds["problem"].is_null());
    cluster.write("strangers", "a stranger's");
    fs::rename(cluster.data("strangers"), cluster.data(&usual)).unwrap();
    await_rounds(cluster, |rounds| rounds["diversion"] == 1);
    job.go_on();
    job.end().ends(0).says("the copy failed, and is tried again").says("the results are in");
    assert_eq!(cluster.read(&usual), "a stranger's");
}

pub fn merged_computes_lose_none_of_each_others_files(cluster: &Cluster) {
    let computes = cluster.computes();
    let ranks = [&*computes[0], &computes[2]];
    let start = |name, copy| {
        let job = Job::submit(cluster, name, &[SCRATCH, copy]);
        job.go(&["Proposal"]);
        job.run_on(&ranks);
        job.go(&["Setup", "DataIn"]);
        job
    };
    let job = start("merged", "copy_out source=$DW_JOB_scratch/ destination=@/out merge=true");
    job.go(&["PreRun"]);
    for compute in ranks {
        fs::write(job.mount(compute, "DW_JOB_scratch").join("result"), compute).unwrap();
    }
    assert_holds(
        job.go(&["PostRun", "DataOut"])["message"].as_str().unwrap(),
        "the results are in",
    );
    job.finish();
    let diverted = format!("out/job-1/{}/result", names(cluster, "out/job-1").concat());
    let mut found = [cluster.read("out/result"), cluster.read(&diverted)];
    found.sort();
    assert_eq!(found, ranks);

    let job =
        start("repeated", "copy_out source=$DW_JOB_scratch/ destination=@/out merge=true every=1m");
    assert_holds(&job.fail("PreRun"), "User error: merge=true and every= go together only on one");
    job.finish();
}

pub fn a_writer_is_seen_whatever_its_group(cluster: &Cluster) {
    fs::create_dir(cluster.data("out")).unwrap();
    std::os::unix::fs::chown(cluster.data("out"), Some(54321), None).unwrap();
    let copy = "copy_out source=$DW_JOB_scratch destination=@/out merge=true every=1s";
    let mut job = Running::start(
        cluster,
        &["--user", "54321:54321"],
        &[SCRATCH, copy],
        "read -r _; echo 1 >done; read -r _",
    );
    let running = cluster.api.await_any("Workflow", |it| {
        it["status"]["state"] == "PreRun" && it["status"]["ready"] == true
    });
    let scratch = running["status"]["env"]["DW_JOB_scratch"].as_str().unwrap();
    let mut writer = Command::new("sh");
    writer.args(["-c", "exec 3>open; echo; read -r _"]).current_dir(scratch).uid(54321).gid(54322);
    let mut writer = writer.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writer.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    job.go_on();
    await_file(cluster, "out/done", "1");
    assert_eq!(names(cluster, "out"), ["done"]);
    writer.wait().unwrap();
    job.go_on();
    job.end().ends(0);
    assert_eq!(names(cluster, "out"), ["done", "open"]);
}
