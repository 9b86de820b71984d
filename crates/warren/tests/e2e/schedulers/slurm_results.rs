//! What becomes of a job's results under a real Slurm, however the job ends.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;

use super::site::{NOBODY, Site};
use crate::support::{Cluster, Ran, SCRATCH, assert_holds};

pub const SAVE: &str = "copy_out source=$DW_JOB_scratch/result destination=@/out/";

/// A script that writes its result only in its grace, once `@/go-ID` exists, and then exits with 0.
pub const CHECKPOINTING: &str = r#"run=$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
    save() {
        touch @/stopping-$run
        until [ -e @/go-$SLURM_JOB_ID ]; do sleep 0.1; done
        echo $run >$DW_JOB_scratch/result
        exit 0
    }
    trap save TERM
    touch @/running-$run
    until [ -e @/end-$run ]; do sleep 0.1 || true; done
    echo ended >$DW_JOB_scratch/result"#;

/// The one result in `folder`, whatever its compute's folder is called.
#[track_caller]
pub fn result_in(cluster: &Cluster, folder: &str) -> String {
    fs::read_to_string(cluster.data(folder).join(format!("{}-0/result", cluster.node())))
        .unwrap_or_else(|error| panic!("{folder}: {error}"))
}

fn open_folder(cluster: &Cluster, path: &str) {
    fs::create_dir_all(cluster.data(path)).unwrap();
    fs::set_permissions(cluster.data(path), Permissions::from_mode(0o777)).unwrap();
}

pub fn paths_name_the_job_and_its_texts_stay_text(cluster: &Cluster) {
    let site = Site::start(cluster);
    let (name, folder) = ("-a'b \"c\"|$(touch x) %j\n7|* ", "from 'here'\n1|$USER [%u] exclude=x");
    let start = format!("{folder}/start");
    open_folder(cluster, &start);
    open_folder(cluster, folder);
    let to = |destination: &str| {
        format!("#DW copy_out source=$DW_JOB_scratch/result destination={destination}/\n")
    };
    let destinations = [
        "~/%u-$USER",
        "$HOME/%j-$JOB_ID-$SLURM_JOB_ID-%A",
        "%x",
        "$SLURM_SUBMIT_DIR/${SLURM_JOB_NAME}2",
    ];
    let script = format!(
        "#!/bin/sh\n#DW {SCRATCH}\n{}echo done >$DW_JOB_scratch/result\n",
        destinations.map(to).concat()
    );
    cluster.write("paths.sh", script);
    let sbatch = |name: &OsStr| {
        let mut sbatch = site.command(&["sbatch", "--parsable", "--chdir=start", "--job-name"]);
        sbatch.arg(name).arg(cluster.data("paths.sh")).current_dir(cluster.data(folder));
        Ran::from_running(sbatch.uid(NOBODY).gid(NOBODY))
    };
    sbatch(OsStr::from_bytes(b"caf\xe9")).ends(1).says("holds %x, which is not known");
    let id = sbatch(name.as_ref()).ends(0).stdout.trim().to_owned();

    let tasks = [
        SAVE,
        "copy_out source=$DW_JOB_scratch/result destination=@/named/%A.%2a-$SLURM_ARRAY_TASK_ID/",
    ];
    let body = "echo $SLURM_ARRAY_TASK_ID >$DW_JOB_scratch/result";
    let array = site.submit(&["--array=1,5"], &[SCRATCH, tasks[0], tasks[1]], body);
    site.await_end(&id, "COMPLETED");
    let places = [
        "home/nobody-nobody".into(),
        format!("home/{id}-{id}-{id}-{id}"),
        format!("{start}/{name}"),
        format!("{folder}/{name}2"),
    ];
    assert_eq!(places.map(|place| result_in(cluster, &place)), ["done\n"; 4]);
    for task in [1, 5] {
        site.await_end(&format!("{array}_{task}"), "COMPLETED");
        for place in [format!("out/task-{array}_{task}"), format!("named/{array}.0{task}-{task}")] {
            assert_eq!(result_in(cluster, &place), format!("{task}\n"));
        }
    }

    // A task that runs again has its directives again.
    let task = format!("{array}_1");
    fs::remove_dir_all(cluster.data("named")).unwrap();
    site.call(&["scontrol", "requeue", &task]).ends(0);
    site.start_again(&task);
    site.await_end(&task, "COMPLETED");
    assert_eq!(result_in(cluster, &format!("named/{array}.01-1")), "1\n");

    // One that waited in the queue while the other's results arrived does not replace them. One that
    // is submitted the moment they have arrived does.
    let submit = |options: &[&str], text: &str| {
        site.submit(options, &[SCRATCH, SAVE], &format!("echo {text} >$DW_JOB_scratch/result"))
    };
    let (early, first) = (submit(&["--hold"], "early"), submit(&[], "first"));
    cluster.api.await_any("Workflow", |it| it["spec"]["jobID"] == *first);
    site.await_shown(&first, &["JobState=COMPLETED"]);
    assert!(!site.await_end(&submit(&[], "second"), "COMPLETED").contains("SystemComment"));
    site.call(&["scontrol", "release", &early]).ends(0);
    assert_holds(&site.await_remark(&early), "arrived after the job was submitted");
    assert_eq!(result_in(cluster, "out"), "second\n");
    assert_eq!(result_in(cluster, &format!("out/job-{early}")), "early\n");
}

pub fn a_stopped_job_saves_its_checkpoint_and_replaces_nothing(cluster: &Cluster) {
    let site = Site::start(cluster);
    // Slurm looks at time limits only every 30 s, so the rest is done meanwhile.
    let limited = site.submit(&["--time=5"], &[SCRATCH, SAVE], CHECKPOINTING);
    site.await_file(&format!("running-{limited}-0"));
    site.administer(&["scontrol", "update", &format!("JobId={limited}"), "EndTime=now+1"]).ends(0);
    // The sweep comes as seldom.
    let good = site.submit(&["--hold"], &[SCRATCH, SAVE], "echo good >$DW_JOB_scratch/result");
    site.intercept(&format!("teardown {good}"), "exit");
    site.call(&["scontrol", "release", &good]).ends(0);
    site.await_end(&good, "COMPLETED");

    cluster.write("in/file", "");
    symlink("/nowhere", cluster.data("in/link")).unwrap();
    let staging = "copy_in source=@/in destination=$DW_JOB_scratch";
    let failed = site.submit(&[], &[SCRATCH, staging, SAVE], "nosuchsim >$DW_JOB_scratch/result");
    let cancelled = site.submit(&[], &[SCRATCH, SAVE], CHECKPOINTING);
    site.await_file(&format!("running-{cancelled}-0"));
    site.call(&["scancel", &cancelled]).ends(0);
    assert_holds(&site.await_remark(&failed), "dangl");
    for id in [&cancelled, &limited] {
        site.await_file(&format!("stopping-{id}-0"));
        site.until("the unmount to wait", || {
            site.call(&["scontrol", "show", "bbstat", id]).stdout.contains("processes to end")
        });
        cluster.write(&format!("go-{id}"), "");
    }

    let checkpoint = |id| format!("{id}-0\n");
    for (id, state, result) in [
        (&failed, "FAILED", String::new()),
        (&cancelled, "CANCELLED", checkpoint(&cancelled)),
        (&limited, "TIMEOUT", checkpoint(&limited)),
    ] {
        let (place, remark) = (format!("out/job-{id}"), site.await_remark(id));
        assert_holds(&remark, &cluster.expand(&format!("the results are in @/{place}")));
        assert_holds(&remark, "a job that has failed replaces no earlier results");
        assert_eq!(result_in(cluster, &place), result);
        site.await_shown(id, &[&format!("JobState={state}")]);
    }
    assert_eq!(result_in(cluster, "out"), "good\n");
    site.until("the sweep", || cluster.api.list("Workflow").is_empty());
}

pub fn a_requeued_job_replaces_only_its_own_copies(cluster: &Cluster) {
    let preemption = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE
        PartitionName=urgent Nodes=ALL PriorityTier=9\n";
    let site = Site::start_as(cluster, "test", preemption);
    let id = site.submit(&[], &[SCRATCH, SAVE], CHECKPOINTING);
    cluster.write(&format!("go-{id}"), "");
    let interrupt = |run: u32, stop: &dyn Fn()| {
        site.await_file(&format!("running-{id}-{run}"));
        stop();
        site.await_shown(&id, &["JobState=PENDING", &format!("Restarts={}", run + 1)]);
    };
    let requeue = || _ = site.call(&["scontrol", "requeue", &id]).ends(0);
    interrupt(0, &requeue);
    assert_eq!(result_in(cluster, "out"), format!("{id}-0\n"));
    site.start_again(&id);
    interrupt(1, &|| _ = site.submit(&["--partition=urgent", "--exclusive"], &[], "true"));
    assert_eq!(result_in(cluster, "out"), format!("{id}-1\n"));

    site.run(&[], &[SCRATCH, SAVE], "echo another >$DW_JOB_scratch/result");
    site.start_again(&id);
    let node = format!("NodeName={}", cluster.node());
    let set = |state| site.administer(&["scontrol", "update", &node, state, "Reason=test"]).ends(0);
    interrupt(2, &|| _ = set("State=DOWN"));
    set("State=RESUME");
    // Slurm would never start it again if it were told this as an ended job is.
    let shown = site.await_shown(&id, &["AdminComment=warren: ", "the results are in"]);
    assert!(!shown.contains("SystemComment"), "{shown}");
    assert_eq!(result_in(cluster, &format!("out/job-{id}")), format!("{id}-2\n"));

    cluster.write(&format!("end-{id}-3"), "");
    site.start_again(&id);
    assert_holds(&site.await_remark(&id), "arrived after the job was submitted");
    assert_eq!(result_in(cluster, &format!("out/job-{id}")), "ended\n");
    assert_eq!(result_in(cluster, "out"), "another\n");

    // It can still be requeued once it has been told.
    requeue();
    site.await_shown(&id, &["JobState=PENDING", "Reason=burst_buffer/lua:_teardown"]);
    site.sweep();
    assert!(!site.await_shown(&id, &["JobState=PENDING"]).contains("Reason=burst_buffer"));
    site.call(&["scancel", &id]).ends(0);
    site.await_end(&id, "CANCELLED");

    // A run that could not be staged out does not hold up the next, whose hurry frees only its own.
    let body = "touch $DW_JOB_scratch/half @/half-${SLURM_RESTART_COUNT:-0}; sleep 600";
    let id = site.submit(&[], &[SCRATCH, SAVE], body);
    site.await_file("half-0");
    site.call(&["scontrol", "requeue", &id]).ends(0);
    site.await_shown(&id, &["AdminComment=warren: DataOut failed", "Save them with `sbatch"]);
    site.start_again(&id);
    site.await_file("half-1");
    site.call(&["scancel", "--hurry", &id]).ends(0);
    site.await_end(&id, "CANCELLED");
    let [kept] = cluster.api.list("PersistentStorageInstance").try_into().unwrap();
    assert_eq!(cluster.volumes().len(), 1);
    cluster.call(&["release", kept["metadata"]["name"].as_str().unwrap(), "--yes"]).ends(0);
}

pub fn dependents_wait_and_kept_results_are_listed_saved_and_freed(cluster: &Cluster) {
    let site = Site::start(cluster);
    let write = r#"until [ -e @/go ]; do sleep 0.1; done
        echo precious >"$(grep -o "/[^ ]*/$SLURMD_NODENAME/${DW_JOB_scratch##*/}" /proc/mounts)/result""#;
    let submit = |node: &str, copy_out: &str, body: &str| {
        site.submit(
            &[&format!("--nodelist={node}")],
            &[SCRATCH, copy_out],
            &format!("{write}\n{body}"),
        )
    };
    let after = |kind: &str, id: &str, body: &str| {
        site.submit(&[&format!("--dependency={kind}:{id}")], &[], body)
    };
    let good = submit("compute-00", SAVE, "");
    site.intercept(&format!("data-out {good}"), "until [ -e @/copy ]; do sleep 0.1; done");
    let reader = after("afterok", &good, "cat @/out/rabbit-0-0/result");
    let blocked = "copy_out source=$DW_JOB_scratch/result destination=@/blocked/";
    let unsaved = submit("compute-01", blocked, "touch @/blocked");
    let (needy, tidying) =
        (after("afterok", &unsaved, "true"), after("afterany", &unsaved, "true"));
    let misspelt =
        submit("compute-01", "copy_out source=$DW_JOB_scratch/reslt destination=@/out/", "");
    site.await_shown(&unsaved, &["JobState=RUNNING"]);
    cluster.write("go", "");

    // The job has given its node back, but is not yet over.
    site.await_shown(&good, &["JobState=COMPLETING", "BurstBufferState=staging-out"]);
    let next = site.submit(&["--exclusive", "--nodelist=compute-00"], &[], "true");
    site.await_shown(&next, &["JobState=COMPLETED"]);
    site.await_shown(&reader, &["JobState=PENDING", "Reason=Dependency"]);
    cluster.write("copy", "");
    site.await_shown(&reader, &["JobState=COMPLETED"]);
    assert_eq!(cluster.read(&format!("{reader}.out")), "precious\n");
    site.await_shown(&tidying, &["JobState=COMPLETED"]);
    site.await_shown(
        &needy,
        &["Priority=0 ", &format!("the results of job {unsaved} were not saved")],
    );

    let remarks = [&unsaved, &misspelt].map(|id| site.await_remark(id));
    assert_holds(&remarks[0], &cluster.expand("@/blocked"));
    assert_holds(&remarks[1], "reslt");
    let commands = remarks.map(|remark| {
        let advised = remark.split('`').filter(|it| it.starts_with("sbatch "));
        <[String; 2]>::try_from(Vec::from_iter(advised.map(String::from))).unwrap()
    });
    let list_for = |user| {
        let mut scontrol = site.command(&["scontrol", "show", "bbstat", "kept"]);
        Ran::from_running(scontrol.uid(user).gid(user)).ends(0).stdout
    };
    let (own, anothers) = (list_for(NOBODY), list_for(1));
    commands.iter().flatten().for_each(|command| assert_holds(&own, command));
    assert_holds(&own, &format!("the results of job {misspelt}, for nobody"));
    assert_eq!(
        (own.contains("reslt"), anothers.contains("kept-")),
        (!site.is_22_05(), site.is_22_05())
    );
    assert!(!site.call(&["scontrol", "show", "bbstat", "0", "0", "kept"]).stdout.contains("reslt"));
    assert_holds(&site.call(&["scontrol", "show", "bbstat", &unsaved]).stdout, &commands[0][0]);

    // As they were advised, on a node that cannot reach the storage.
    fs::remove_file(cluster.data("blocked")).unwrap();
    let obey = |command: &str, option: &str| {
        let words =
            shlex::split(&format!("{command} --parsable --nodelist=compute-03 {option}")).unwrap();
        site.call(&Vec::from_iter(words.iter().map(String::as_str)))
            .ends(0)
            .stdout
            .trim()
            .to_owned()
    };
    let hurried = obey(&commands[0][0], "--wrap='sleep 600'");
    site.await_shown(&hurried, &["JobState=RUNNING"]);
    site.call(&["scancel", "--hurry", &hurried]).ends(0);
    site.await_end(&hurried, "CANCELLED");
    for id in [obey(&commands[0][0], ""), obey(&commands[1][1], "")] {
        assert!(!site.await_end(&id, "COMPLETED").contains("SystemComment"));
    }
    assert_eq!(cluster.read("blocked/rabbit-0-0/result"), "precious\n");
    assert_eq!(list_for(NOBODY).trim(), "No results are kept for you");
    site.call(&["scontrol", "release", &needy]).ends(0);
    site.await_shown(&needy, &["JobState=COMPLETED"]);
}

pub fn two_slurms_leave_each_other_alone(cluster: &Cluster) {
    let sites = ["one", "two"].map(|name| Site::start_as(cluster, name, ""));
    let mut ids = Vec::new();
    for (site, name) in sites.iter().zip(["one", "two"]) {
        let body = format!("touch @/{name}; until [ -e @/go-{name} ]; do sleep 0.1; done");
        ids.push(site.submit(&[], &[SCRATCH], &body));
        site.await_file(name);
    }
    assert_eq!(ids[0], ids[1]);
    cluster.write("go-one", "");
    sites[0].await_end(&ids[0], "COMPLETED");
    sites[0].sweep();
    assert_holds(
        &sites[1].call(&["scontrol", "show", "bbstat", &ids[1]]).stdout,
        " PreRun Completed",
    );
    cluster.write("go-two", "");
    assert!(!sites[1].await_end(&ids[1], "COMPLETED").contains("SystemComment"));
}
