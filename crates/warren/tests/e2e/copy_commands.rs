//! Movement profiles, and their own commands under Open MPI.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::Duration;

use serde_json::{Value, json};
use warren_host::process::Process;

use crate::support::{Cluster, Copies, Job, SCRATCH, assert_holds};

const MPIRUN: &str = "mpirun --allow-run-as-root --hostfile $HOSTFILE";

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn a_profile_is_checked_and_a_job_keeps_the_one_that_it_began_with(cluster: &Cluster) {
    let (path, api) = ("NnfDataMovementProfile/nnf-system/site", &cluster.api);
    let data = |slots| json!({ "data": { "command": "builtin", "slots": slots, "maxSlots": 4 } });
    assert_holds(
        &api.create(path, data(5)).unwrap_err(),
        "data.slots may not be more than maxSlots",
    );
    api.create(path, data(4)).unwrap();
    assert_holds(&api.patch(path, data(5)).unwrap_err(), "may not be more than maxSlots");
    let blank = json!({ "data": { "command": " " } });
    assert_holds(&api.patch(path, blank).unwrap_err(), "data.command may not be empty");

    cluster.write("input", "data");
    let copy = "copy_in source=@/input destination=$DW_JOB_scratch profile=site";
    let job = Job::submit(cluster, "job", &[SCRATCH, copy]);
    job.reach(&["Proposal"]);
    let (pinned, broken) =
        ("NnfDataMovementProfile/default/job-1", json!({ "data": { "command": "false" } }));
    assert_holds(&api.patch(pinned, broken.clone()).unwrap_err(), "may not be edited");
    api.patch(path, broken).unwrap();
    api.delete(path);
    job.go(&["Setup", "DataIn"]);
    job.finish();
}

pub fn mpirun_gets_a_hostfile_and_paths_that_stay_text(cluster: &Cluster) {
    let copies = Copies::new(cluster);
    let copy = "setpriv --reuid $UID --regid $GID --clear-groups sh -c 'cp -r $SRC $DEST'";
    let command = format!("ulimit -n 2048 && echo $HOSTFILE && cat $HOSTFILE && {MPIRUN} {copy}");
    // The other two commands are the API's defaults, which use mpirun too.
    let mut spec = copies.profile("mpi", json!({ "command": command, "slots": 3, "maxSlots": 5 }));
    spec["userConfig"] =
        json!({ "storeStdout": true, "logStdout": true, "slots": 2, "mpirunOptions": "-np 1" });

    let hostile = "-x;id>hit;$(id>hit)`id>hit`'\"*";
    fs::write(copies.path(&format!("%/{hostile}")), "data").unwrap();
    for (from, to) in
        [(format!("%/{hostile}"), "@/".into()), ("@/seed".into(), format!("@/{hostile}/"))]
    {
        let status = copies.expect("Invalid", &from, &to, &spec);
        assert_holds(text(&status["message"]), "can be given only paths of letters, digits and");
    }
    assert!(!cluster.data(hostile).exists());

    let name = "-é,year=2024:a+c";
    fs::write(copies.path(&format!("%/{name}")), "data").unwrap();
    let status = copies.expect("Success", &format!("%/{name}"), &format!("@/{name}/"), &spec);
    let landed = format!("{name}/{}-0/{name}", cluster.node());
    assert_eq!(cluster.read(&landed), "data");
    assert_eq!(cluster.data(&landed).metadata().unwrap().uid(), Copies::USER);

    let (hostfile, hosts) = text(&status["message"]).split_once('\n').unwrap();
    assert_eq!(hosts, "localhost slots=2 max_slots=5\n");
    assert!(!fs::exists(hostfile).unwrap());
    let figures = &status["commandStatus"];
    assert!(
        text(&figures["command"]).starts_with("/bin/bash -c ulimit -n 2048 && echo /"),
        "{figures}"
    );
    assert_holds(text(&figures["command"]), "mpirun -np 1 --allow-run-as-root");
    assert_eq!(figures["progress"], 100);
    let log = fs::read_to_string(cluster.dir().join(format!("log/agent-{}.log", cluster.node())));
    assert_holds(&log.unwrap(), ": localhost slots=2 max_slots=5\n");

    spec["userConfig"] = json!({ "dryrun": true });
    let status = copies.expect("Success", "@/seed", "@/rehearsed", &spec);
    assert_eq!(status["commandStatus"]["command"], "/bin/bash -c true");
    assert_eq!(fs::read_dir(cluster.data("rehearsed")).unwrap().count(), 0);

    spec["userConfig"] = json!({ "mpirunOptions": "-np 1 id" });
    assert_holds(
        text(&copies.expect("Invalid", "@/seed", "%/", &spec)["message"]),
        "may not hold \"id\"",
    );
}

pub fn a_commands_failure_is_bounded_and_never_taken_for_a_missing_source(cluster: &Cluster) {
    let copies = Copies::new(cluster);
    let command = "echo starting; echo cannot read $SRC >&2; seq 100000; exit 3";
    let noisy = copies.profile("noisy", json!({ "command": command, "createDestDir": false }));
    let status = copies.expect("Failed", "@/seed", "%/", &noisy);
    let message = text(&status["message"]);
    assert!(
        message.starts_with(&cluster.expand("exit status 3: cannot read @/seed\n")),
        "{message}"
    );
    assert!(message.ends_with("\n100000") && status.to_string().len() < 20_000, "{message}");

    symlink("/etc", copies.path("%/out")).unwrap();
    for (source, destination) in [("%/out/passwd", "@/"), ("@/seed/a", "%/out/a")] {
        let status = copies.expect("Invalid", source, destination, &noisy);
        assert_holds(text(&status["message"]), "the path leads outside");
    }

    let broken =
        copies.profile("broken", json!({ "command": "true", "statCommand": "/absent/stat $PATH" }));
    let status = copies.expect("Invalid", "%/a", "@/", &broken);
    assert_holds(text(&status["message"]), "/absent/stat: No such file or directory");
    assert_eq!(status["sourceMissing"], Value::Null);
    let plain =
        copies.profile("plain", json!({ "command": "true", "statCommand": "stat -c %F $PATH" }));
    assert_eq!(copies.expect("Invalid", "%/absent", "@/", &plain)["sourceMissing"], true);
}

pub fn no_rank_outlives_a_cancelled_copy_or_a_killed_agent(cluster: &Cluster) {
    let copies = Copies::new(cluster);
    let rank = r#"trap "" TERM; echo "Copied 1.000 B (40%) by $$"; exec sleep 600"#;
    let command = format!("mkdir -p $DEST; {MPIRUN} -np 1 setsid -w sh -c '{rank}' - $SRC");
    let data = json!({ "command": command, "createDestDir": false, "progressIntervalSeconds": 1 });
    let copy = copies.start("@/seed", "%/new", &copies.profile("endless", data));
    let rank_after = |restarts: Value| {
        let copy = cluster.api.wait(&copy, |copy| {
            copy["status"]["commandStatus"]["progress"] == 40
                && copy["status"]["restarts"] == restarts
        });
        let line = text(&copy["status"]["commandStatus"]["lastMessage"]);
        Process::open(line.trim().rsplit(' ').next().unwrap().parse().unwrap()).unwrap().unwrap()
    };

    let first = rank_after(Value::Null);
    cluster.restart(&format!("agent-{}", cluster.node()), &[]);
    let second = rank_after(json!(1));
    assert!(first.ends_within(Duration::ZERO));
    let command = cluster.api.get(&copy)["status"]["commandStatus"]["command"].take();
    assert!(
        text(&command).ends_with("/seed/"),
        "the folder would land inside its own copy: {command}"
    );

    cluster.api.patch(&copy, json!({ "spec": { "cancel": true } })).unwrap();
    assert_eq!(copies.outcome(&copy)["status"], "Cancelled");
    assert!(second.ends_within(Duration::ZERO));
}
