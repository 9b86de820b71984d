//! warren's own hooks, under a real Slurm.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::Value;

use super::site::{NOBODY, Site};
use crate::run::{COPY_OUT, result};
use crate::support::{Cluster, SCRATCH, SlowSource, assert_holds};

const COPY_IN: &str = "copy_in source=@/input destination=$DW_JOB_scratch";
/// Sets `here` to where a simulated compute has the storage that its argument names.
const ON_A_RACK: &str =
    r#"find_storage='here=$(grep -o "/[^ ]*/$SLURMD_NODENAME/${0##*/}" /proc/mounts)'"#;

pub fn a_script_is_checked_staged_run_and_torn_down(cluster: &Cluster) {
    let site = Site::start(cluster);
    let credentials = fs::metadata(site.folder.join("warren.kubeconfig")).unwrap();
    assert_eq!(credentials.mode() & 0o777, 0o600);

    for (mistake, cause) in [
        ("jobdw type=xfs capacty=1GiB name=scratch", "capacty"),
        ("jobdw type=xfs capacity=1GiB name=scratch profile=slow", "named \"slow\""),
        ("persistentdw name=absent", "absent"),
        (
            "copy_in source=/%s'$(id) destination=$DW_JOB_other",
            "needs a jobdw directive with name=other",
        ),
    ] {
        site.sbatch(&[], &[mistake], "true").ends(1).says(cause);
    }
    assert_eq!(site.call(&["squeue", "--noheader"]).ends(0).stdout, "");
    cluster.assert_nothing_left();

    let plain = site.submit(&[], &[], "#dwindle\necho \"${DW_WORKFLOW_NAME-none}\"");
    assert!(!site.await_shown(&plain, &["JobState=COMPLETED"]).contains("BurstBuffer"));
    assert_eq!(cluster.read(&format!("{plain}.out")), "none\n");

    cluster.write("input", "data");
    let body = "cd $DW_JOB_scratch; stat -f -c %T .; id -u; tr a-z A-Z <input >result
        touch @/running; until [ -e @/go ]; do sleep 0.1; done";
    let id = site.submit(&[], &[SCRATCH, COPY_IN, COPY_OUT], body);
    site.until("the job to run", || cluster.data("running").exists());
    assert_holds(&site.call(&["scontrol", "show", "bbstat", &id]).stdout, " PreRun Completed");
    site.restart_controller();
    cluster.write("go", "");
    site.await_end(&id, "COMPLETED");
    assert_eq!(cluster.read(&format!("{id}.out")), format!("xfs\n{NOBODY}\n"));
    assert_eq!(result(cluster), "DATA");
    assert_eq!(fs::metadata(cluster.data("out")).unwrap().uid(), NOBODY);
    cluster.assert_nothing_left();

    site.submit(&["--array=1-2"], &[SCRATCH], "echo $DW_JOB_scratch >@/task-$SLURM_ARRAY_TASK_ID");
    let tasks = ["task-1", "task-2"];
    site.until("both tasks", || tasks.iter().all(|it| cluster.data(it).exists()));
    site.until("their teardown", || cluster.api.list("Workflow").is_empty());
    let [first, second] = tasks.map(|it| cluster.read(it));
    assert!(first.starts_with('/') && first != second, "{first} {second}");

    // A second installation renews what is warren's, and only that.
    fs::write(site.folder.join("job_submit.lua"), "-- ours").unwrap();
    site.install(&[]).ends(0).says("job_submit.lua is the site's own");
    assert_eq!(fs::read_to_string(site.folder.join("job_submit.lua")).unwrap(), "-- ours");
    fs::write(site.folder.join("burst_buffer.lua"), "-- ours").unwrap();
    site.install(&[]).ends(1).says("burst_buffer.lua is not warren's");
}

pub fn a_job_can_be_cancelled_in_any_state(cluster: &Cluster) {
    let site = Site::start(cluster);
    let cancel = |id: &str, options: &[&str]| {
        site.call(&[&["scancel"], options, &[id]].concat()).ends(0);
        site.await_shown(id, &["JobState=CANCELLED"]);
        site.until("the workflow to go", || cluster.api.list("Workflow").is_empty());
        assert_eq!((cluster.api.job_objects().len(), cluster.volumes().len()), (0, 0));
    };
    cancel(&site.submit(&["--hold"], &[SCRATCH], "true"), &[]);

    // Set up, and waiting for the node.
    let hog = site.submit(&["--exclusive", "--time=1"], &[], "sleep 600");
    site.await_shown(&hog, &["JobState=RUNNING"]);
    let id = site.submit(&["--time=1"], &[SCRATCH], "true");
    site.await_shown(&id, &["BurstBufferState=staged-in"]);
    assert_eq!(cluster.volumes().len(), 0);
    cancel(&id, &[]);

    // Slurm sometimes kills the teardown hook along with the job's other hooks.
    let id = site.submit(&["--time=1"], &[SCRATCH], "true");
    site.await_shown(&id, &["BurstBufferState=staged-in"]);
    site.drop_hook(&format!("teardown {id} --hurry"));
    cancel(&id, &[]);
    site.call(&["scancel", &hog]).ends(0);

    let slow = SlowSource::new(cluster);
    let id = site.submit(
        &[],
        &[SCRATCH, "copy_in source=@/slow destination=$DW_JOB_scratch"],
        "touch @/ran",
    );
    cluster.api.await_any("NnfDataMovement", |it| it["status"]["state"] == "Running");
    cancel(&id, &[]);
    assert!(!cluster.data("ran").exists());
    drop(slow);

    for (options, is_staged_out) in [(&["--hurry"][..], false), (&[], true)] {
        let body = "echo partial >$DW_JOB_scratch/result; touch @/running-$SLURM_JOB_ID; sleep 600";
        let id = site.submit(&[], &[SCRATCH, COPY_OUT], body);
        site.until("the job to run", || cluster.data(&format!("running-{id}")).exists());
        cancel(&id, options);
        assert_eq!(cluster.data("out").exists(), is_staged_out);
    }

    // Staging out, on a node that takes its time.
    let stalled = "copy_out source=$DW_JOB_scratch/ destination=@/out";
    let id = site.submit(
        &[],
        &[SCRATCH, stalled],
        "touch $DW_JOB_scratch/a @/begun; until [ -e @/go ]; do sleep 0.1; done",
    );
    site.until("the job to run", || cluster.data("begun").exists());
    let agent = cluster.process(&format!("agent-{}", cluster.node()));
    agent.signal(warren_kit::process::Signal::STOP).unwrap();
    cluster.write("go", "");
    site.await_workflow(&id, "PostRun");
    site.call(&["scancel", "--hurry", &id]);
    site.await_workflow(&id, "Teardown");
    agent.signal(warren_kit::process::Signal::CONT).unwrap();
    site.until("the workflow to go", || cluster.api.list("Workflow").is_empty());
}

pub fn a_failure_is_explained_and_loses_nothing(cluster: &Cluster) {
    let site = Site::start(cluster);
    let id = site.submit(&[], &[SCRATCH, COPY_IN], "cat $DW_JOB_scratch/input");
    let shown =
        site.await_shown(&id, &["JobState=PENDING", "Priority=0 ", "BurstBufferState=complete"]);
    assert_holds(&shown, &cluster.expand("@/input"));
    cluster.assert_nothing_left();
    cluster.write("input", "late");
    site.call(&["scontrol", "release", &id]).ends(0);
    site.administer(&["scontrol", "update", &format!("JobId={id}"), "StartTime=now"]).ends(0);
    site.await_end(&id, "COMPLETED");
    assert_eq!(cluster.read(&format!("{id}.out")), "late");

    let barred = "copy_out source=$DW_JOB_scratch/result destination=@/input/under-a-file";
    let id = site.submit(&[], &[SCRATCH, barred], "echo precious >$DW_JOB_scratch/result");
    let shown = site.await_end(&id, "COMPLETED");
    let kept = cluster.api.list("PersistentStorageInstance")[0]["metadata"]["name"].take();
    let kept = kept.as_str().unwrap();
    assert_holds(&shown, &format!("Reach it with `#DW persistentdw name={kept}`"));
    let read = format!("cat $DW_PERSISTENT_{}/result", kept.replace('-', "_"));
    assert_eq!(site.run(&[], &[&format!("persistentdw name={kept}")], &read), "precious\n");

    let destroy = format!("destroy_persistent name={kept}");
    let id = site.submit(&[], &[&destroy], "false");
    assert_holds(&site.await_end(&id, "FAILED"), "was not destroyed");
    assert_eq!(cluster.volumes().len(), 1);
    site.run(&[], &[&destroy], "true");
}

pub fn storage_follows_the_nodes_and_jobs_follow_persistent_storage(cluster: &Cluster) {
    let site = Site::start(cluster);
    let on_each = |variable: &str, shell: &str| {
        format!(
            "{ON_A_RACK}\nsrun sh -ec \"$find_storage\"'; cd \"${{here:?}}\"; {shell}' ${variable}"
        )
    };
    cluster.write("input", "for ");
    let body = on_each("DW_JOB_scratch", "(cat input; echo $SLURMD_NODENAME) >result");
    let directives = [SCRATCH, COPY_IN, COPY_OUT];
    site.run(&["--nodelist=compute-[01-03]"], &directives, &body);
    let results = ["rabbit-0-0", "rabbit-1-0", "rabbit-1-1"]
        .map(|it| cluster.read(&format!("out/{it}/result")));
    assert_eq!(results.concat(), "for compute-01\nfor compute-02\nfor compute-03\n");

    site.run(
        &["--nodelist=compute-03"],
        &["create_persistent type=xfs capacity=100MiB name=db"],
        "true",
    );
    let using = ["persistentdw name=db"];
    let log = on_each("DW_PERSISTENT_db", "echo $SLURMD_NODENAME >>log; cat log");
    // Left to itself, Slurm would pick compute-00.
    assert_eq!(site.run(&[], &using, &log), "compute-02\n");
    assert_eq!(site.run(&["--nodelist=compute-03"], &using, &log), "compute-02\ncompute-03\n");
    site.sbatch(&["--nodelist=compute-00"], &using, "true")
        .ends(1)
        .says("asks for compute-00, but");
    site.sbatch(&["--nodes=2"], &using, "true").ends(1).says("asks for 2 nodes, but");
    site.run(&[], &["destroy_persistent name=db"], "true");
    assert_eq!(cluster.api.list("PersistentStorageInstance"), [] as [Value; 0]);
}
