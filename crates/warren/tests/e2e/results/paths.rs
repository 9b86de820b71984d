//! Directives that mean what their authors think.

use std::fs;

use warren_host::identity::{Identity, user_name};

use crate::interruptions::Background;
use crate::persistent;
use crate::support::{Cluster, Job, Ran, SCRATCH, assert_holds};

fn own_name() -> String {
    user_name(Identity::own().user).unwrap()
}

pub fn they_read_as_in_a_shell(cluster: &Cluster) {
    cluster.write("home/my input/a.txt", "a");
    cluster.write("home/my input/b.log", "b");
    let script = [
        "#!/bin/sh -e",
        "#FLUX: #DW jobdw type=xfs capacity=0.1g name=scratch",
        "\u{200b}#DW copy_in source=~/\"my input\"/*.txt destination=${DW_JOB_scratch}",
        "#DW: copy_out source=$DW_JOB_scratch/**/*.h5 destination=out/$USER/run-%j\u{200b}",
        "#DWcopy_out source=$DW_JOB_scratch/'*' destination='$USER %j'/",
        "##DW copy_out source=$DW_JOB_scratch/never destination=off/",
        "cd $DW_JOB_scratch; ls >&2; mkdir d; cat * > d/x.h5 2>&1 || :; cp a.txt y.h5; echo star > '*'",
        "echo ${DW_WORKFLOW_NAME#run-}",
    ];
    cluster.write("job.sh", script.join("\n"));
    let mut run = cluster.warren(&["run", "job.sh"]);
    let ran = Ran::from_running(run.env("HOME", cluster.data("home"))).ends(0);
    assert!(!ran.stderr.contains("b.log"), "{}", ran.stderr);
    let folder = format!("out/{}/run-{}/{}-0", own_name(), ran.stdout.trim(), cluster.node());
    let landed = fs::read_dir(cluster.data(&folder)).unwrap().count();
    assert_eq!((landed, cluster.read(&format!("{folder}/y.h5"))), (2, "a".into()));
    assert!(cluster.data(&format!("{folder}/d/x.h5")).is_file());
    assert_eq!(cluster.read(&format!("$USER %j/{}-0/*", cluster.node())), "star\n");

    // What a result only links to would go with the storage.
    let linked =
        "mkdir out step; echo 1 > step/a; ln -s $PWD/step out/best; ln -s /nowhere out/lost";
    let copy_out = "copy_out source=$DW_JOB_scratch/out/ destination=linked";
    cluster.run(&[SCRATCH, copy_out], linked).ends(0).says("/nowhere");
    assert_eq!(cluster.read(&format!("linked/{}-0/best/a", cluster.node())), "1\n");

    cluster.write("job.sh", "#DW jobdw type=xfs capacity=1GB name=scratch\n# DW copy_out source=a");
    cluster.call(&["run", "job.sh"]).ends(1).says("line 2 looks like a directive").says("##DW");
    let two = format!("{SCRATCH} #DW copy_out source=$DW_JOB_scratch destination=$SCRATCH/x");
    cluster
        .run(&[&two], "true")
        .ends(1)
        .says("DW Directive 1: destination \"$SCRATCH/x\" holds $SCRATCH");
}

pub fn another_scheduler_gets_what_admission_can_know(cluster: &Cluster) {
    let copy_out = |to: &str| format!("copy_out source=$DW_JOB_scratch/result destination={to}");
    for (destination, cause) in [("~/out", "holds ~, which is not known"), ("out", "is relative")] {
        let lines = [SCRATCH, &copy_out(destination)].map(|line| format!("#DW {line}"));
        assert_holds(
            &cluster.api.create("Workflow/default/job", Job::manifest(&lines)).unwrap_err(),
            cause,
        );
    }
    let job = super::ran(cluster, "job", &copy_out("@/$USER-$JOB_ID/"));
    job.go(&["PostRun", "DataOut"]);
    job.finish();
    assert_eq!(cluster.read(&format!("{}-1/{}-0/result", own_name(), cluster.node())), "precious");
}

pub fn a_wait_and_a_heap_of_mistakes_are_both_shown(cluster: &Cluster) {
    persistent::run(cluster, "create_persistent type=xfs capacity=1MiB name=shared");
    let holder = Job::submit(cluster, "holder", &["persistentdw name=shared"]);
    holder.go(&Job::STATES[..4]);
    let mut next =
        Background::start(&mut cluster.warren(&["run", "--dw", "persistentdw name=shared"]));
    next.hear("waiting for the job holder to finish with shared");
    holder.finish();
    next.finish().ends(0);
    persistent::run(cluster, "destroy_persistent name=shared");

    let (name, place) = ("x".repeat(4000), "y".repeat(4000));
    let wrong = format!("copy_in source=/{name} destination=$DW_JOB_scratch/{place}");
    let directives = [&[SCRATCH], &[&*wrong; 99][..]].concat();
    cluster.run(&directives, "true").ends(1).says("is outside every global file system");
}
