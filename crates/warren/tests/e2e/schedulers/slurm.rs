//! warren's own hooks, under a real Slurm.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use super::site::{NOBODY, Site};
use crate::containers;
use crate::run::{COPY_OUT, result};
use crate::support::pods::COMPLETE;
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
            "copy_in source='/%s$(id)' destination=$DW_JOB_other",
            "needs a jobdw directive with name=other",
        ),
    ] {
        site.sbatch(&[], &[mistake], "true").ends(1).says(cause);
    }
    let copy = "copy_out source=$DW_JOB_scratch destination=@/out";
    site.sbatch(&[], &[SCRATCH, &format!("{copy}-%a")], "true").ends(1).says("holds %a, which");
    for (line, cause) in [
        ("# DW @", "line 2 looks like a directive"),
        ("\tdw: @", "line 2 looks like a directive"),
        ("\u{200b}#DW @", "line 2 of the job's script has an invisible character"),
        ("#\u{feff}DW @", "needs a jobdw directive"),
        ("#DW: @", "needs a jobdw directive"),
        ("#FLUX: @", "needs a jobdw directive"),
        ("true\n#SBATCH --bb='#DW @'", "would ignore the --bb on line 3"),
        ("#SBATCH hetjob\n#DW @", "only the first component"),
    ] {
        site.sbatch(&[], &[], &line.replace('@', copy)).ends(1).says(cause);
    }
    let option = format!("--bb=#DW {SCRATCH}");
    site.sbatch(&["-n1", ":", &option], &[], "true").ends(1).says("only the first component");
    site.sbatch(&[&option.replace("#DW ", "")], &[], "true").ends(1).says("has to start with #DW");
    assert_eq!(site.call(&["squeue", "--noheader"]).ends(0).stdout, "");
    cluster.assert_nothing_left();

    let plain = site.submit(&[], &[], "#dwindle\necho \"${DW_WORKFLOW_NAME-none}\"");
    assert!(!site.await_shown(&plain, &["JobState=COMPLETED"]).contains("BurstBuffer"));
    assert_eq!(cluster.read(&format!("{plain}.out")), "none\n");

    cluster.write("input", "data");
    let body = "cd $DW_JOB_scratch; stat -f -c %T .; id -u; tr a-z A-Z <input >result
        touch @/running; until [ -e @/go ]; do sleep 0.1; done";
    let id = site.submit(&[], &[SCRATCH, COPY_IN, COPY_OUT], body);
    site.await_file("running");
    assert_holds(&site.call(&["scontrol", "show", "bbstat", &id]).stdout, " PreRun Completed");
    site.restart_controller();
    cluster.write("go", "");
    site.await_end(&id, "COMPLETED");
    assert_eq!(cluster.read(&format!("{id}.out")), format!("xfs\n{NOBODY}\n"));
    assert_eq!(result(cluster), "DATA");
    assert_eq!(fs::metadata(cluster.data("out")).unwrap().uid(), NOBODY);
    cluster.assert_nothing_left();
    let record = cluster.report(&["why", &id])["subject"].take();
    assert_eq!([&record["outcome"], &record["userId"]], [&json!("Completed"), &json!(NOBODY)]);
    let records = cluster.api.list("JobRecord");
    assert!(
        records.iter().all(|it| !it["spec"]["workflow"].to_string().contains("trial")),
        "{records:?}"
    );

    // The command line overrides the header, as it does for any of sbatch's options.
    let header = format!("#SBATCH --bb=\"#DW {SCRATCH}\"\nenv | grep -o '^DW_JOB_[a-z]*'");
    let jobs =
        [&[][..], &[&*option.replace("scratch", "other")]].map(|it| site.submit(it, &[], &header));
    for (id, name) in jobs.iter().zip(["scratch", "other"]) {
        site.await_end(id, "COMPLETED");
        assert_eq!(cluster.read(&format!("{id}.out")), format!("DW_JOB_{name}\n"));
    }

    // Slurm fixes a job's variables before it has nodes, so the ports are granted by then.
    containers::offer(cluster, json!({ "numPorts": 1, "postRunTimeoutSeconds": 0 }));
    containers::offer_port(cluster, Some(5000));
    let id = site.submit(
        &[],
        &[containers::CONTAINER],
        "echo $NNF_CONTAINER_PORTS >@/p; mv @/p @/ports",
    );
    let pods = cluster.api.await_any("Job", |_| true);
    let name = pods["metadata"]["name"].as_str().unwrap();
    cluster.start_pod(&cluster.await_job(name), &cluster.node());
    site.await_file("ports");
    assert_eq!(cluster.read("ports"), "5000\n");
    cluster.report_job(name, COMPLETE, "CompletionsReached");
    cluster.remove_pod(name);
    site.await_end(&id, "COMPLETED");
    containers::offer_port(cluster, None);
    cluster.api.delete(containers::PROFILE);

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
        site.until("the workflow to go", || {
            site.sweep();
            cluster.api.list("Workflow").is_empty()
        });
        site.await_shown(id, &["JobState=CANCELLED"]);
        assert_eq!(cluster.api.list("PersistentStorageInstance"), [] as [Value; 0]);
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
    site.intercept(&format!("teardown {id} --hurry"), "kill -9 0");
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

    // Mounted, but not yet launched.
    let id = site.submit(&["--hold"], &[SCRATCH, COPY_OUT], "touch @/ran");
    site.intercept(&format!("pre-run {id}"), "real; touch @/mounted; sleep 600");
    site.call(&["scontrol", "release", &id]).ends(0);
    site.await_file("mounted");
    cancel(&id, &[]);
    assert!(!cluster.data("ran").exists());

    let body = "echo partial >$DW_JOB_scratch/result; touch @/running; sleep 600";
    let id = site.submit(&[], &[SCRATCH, COPY_OUT], body);
    site.await_file("running");
    site.call(&["scancel", "--hurry", &id]).ends(0);
    site.await_end(&id, "CANCELLED");
    cluster.assert_nothing_left();

    // Staging out, on a node that takes its time.
    let stalled = "copy_out source=$DW_JOB_scratch/ destination=@/out";
    let id = site.submit(
        &[],
        &[SCRATCH, stalled],
        "touch $DW_JOB_scratch/a @/begun; until [ -e @/go ]; do sleep 0.1; done",
    );
    site.await_file("begun");
    let agent = cluster.process(&format!("agent-{}", cluster.node()));
    agent.signal(warren_host::process::Signal::STOP).unwrap();
    cluster.write("go", "");
    site.await_workflow(&id, "PostRun");
    site.call(&["scancel", "--hurry", &id]);
    site.await_workflow(&id, "Teardown");
    agent.signal(warren_host::process::Signal::CONT).unwrap();
    assert!(!site.await_end(&id, "COMPLETED").contains("SystemComment"));
    assert!(!cluster.data("out").exists());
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
    site.start_again(&id);
    site.await_end(&id, "COMPLETED");
    assert_eq!(cluster.read(&format!("{id}.out")), "late");

    let barred = "copy_out source=$DW_JOB_scratch/result destination=@/input/under-a-file";
    let id = site.submit(&[], &[SCRATCH, barred], "touch @/ran");
    // Slurm would kill a teardown that is still running, and leave its Workflow to the sweep.
    let held = ["JobState=PENDING", "Priority=0 ", "SystemComment=", "BurstBufferState=complete"];
    let shown = site.await_shown(&id, &held);
    assert_holds(&shown, "could not save the results");
    site.call(&["scancel", &id]).ends(0);
    assert!(!cluster.data("ran").exists());

    site.run(&[], &["create_persistent type=xfs capacity=100MiB name=db"], "true");
    let id = site.submit(&[], &["destroy_persistent name=db"], "false");
    assert_holds(&site.await_remark(&id), "was not destroyed");
    assert_eq!(cluster.volumes().len(), 1);
    // It has no results at stake, but its record has to say that it failed.
    cluster.api.await_any("JobRecord", |it| {
        it["spec"]["jobID"] == *id && it["spec"]["outcome"] == "CommandFailed"
    });
    site.run(&[], &["destroy_persistent name=db"], "true");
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

    let body = format!("{ON_A_RACK}\nsh -ec \"$find_storage\"'; echo ${{here:?}}' $DW_JOB_scratch");
    let components = ["--nodelist=compute-02", ":", "--nodelist=compute-00"];
    assert_holds(&site.run(&components, &[SCRATCH], &body), "/compute-02/");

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

pub fn shared_storage_is_staged_before_the_job_has_nodes(cluster: &Cluster) {
    let site = Site::start(cluster);
    let waiting = "touch @/running; until [ -e @/go ]; do sleep 0.1; done";
    let first = site.submit(&["--nodes=4", "--exclusive"], &[], waiting);
    site.await_file("running");

    cluster.write("input", "for ");
    let directives = ["jobdw type=shared capacity=64MiB name=scratch", COPY_IN, COPY_OUT];
    let append =
        r#"cd "${here:?}"; echo "$(cat input)$SLURMD_NODENAME" | flock input tee -a result"#;
    let body = format!("{ON_A_RACK}\nsrun sh -ec \"$find_storage\"'; {append}' $DW_JOB_scratch");
    let second = site.submit(&["--nodelist=compute-[01-02]"], &directives, &body);
    site.await_shown(&second, &["JobState=PENDING", "BurstBufferState=staged-in"]);
    assert_eq!(site.await_workflow(&second, "DataIn")["status"]["ready"], true);

    cluster.write("go", "");
    site.await_shown(&first, &["JobState=COMPLETED"]);
    site.await_end(&second, "COMPLETED");
    let result = cluster.read("out/result");
    let mut lines = Vec::from_iter(result.lines());
    lines.sort_unstable();
    assert_eq!(lines, ["for compute-01", "for compute-02"]);
}
