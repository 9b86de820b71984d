//! The life of an NnfDataMovement, and where it puts things.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use crate::persistent;
use crate::support::{Cluster, Copies, Fuse, Job, Lookups, Ran, SCRATCH, SlowSource, assert_holds};

fn shell(script: &str, folder: &Path) -> String {
    fs::create_dir_all(folder).unwrap();
    Ran::from_running(Command::new("sh").args(["-ec", script]).current_dir(folder)).ends(0).stdout
}

/// The data of the manual's profile.
pub fn rsync() -> Value {
    let user = "setpriv --reuid $UID --regid $GID --clear-groups";
    json!({
        "command": format!("{user} rsync -a $SRC $DEST"),
        "statCommand": format!("{user} stat -c %F $PATH"),
        "mkdirCommand": format!("{user} mkdir -p $PATH"),
    })
}

pub fn the_engine_and_a_command_agree_on_every_row_of_the_table(cluster: &Cluster) {
    // What is at the destination beforehand, the two paths, and the files that are there
    // afterwards, or else the result: from shared storage, and from a compute's own.
    let rows = [
        ("mkdir D", "/f", "D", ["D/f", "D/X/f"]),
        ("mkdir D", "/f", "D/", ["D/f", "D/X/f"]),
        ("", "/f", "P/D/", ["P/D/f", "P/D/X/f"]),
        ("", "/f", "D/n", ["D/n", "D/X/n"]),
        ("mkdir D; touch D/n", "/f", "D/n", ["D/n", "D/X/n"]),
        ("", "/d", "D", ["D/d/a", "D/X/d/a"]),
        ("mkdir D", "/d", "D/", ["D/d/a", "D/X/d/a"]),
        ("", "/d/", "D", ["D/a", "D/X/a"]),
        ("", "", "D", ["D/top/d/a D/top/f", "D/X/a D/X/d/a D/X/f"]),
        ("", "/", "D/", ["D/d/a D/f", "D/X/a D/X/d/a D/X/f"]),
        ("touch n", "/d", "n", ["Failed", "Invalid"]),
        ("", "/absent", "D/", ["Invalid"; 2]),
        ("mkdir D; chmod 555 D", "/f", "D/E/", ["Invalid"; 2]),
        ("", "/odd/hidden/f", "D/", ["Invalid"; 2]),
        ("", "/odd/link", "D/", ["Invalid"; 2]),
        ("", "/odd/fifo", "D/", ["Invalid"; 2]),
        ("", "/odd/socket", "D/", ["Invalid"; 2]),
    ];
    let copies = Copies::new(cluster);
    let specs = [json!({}), copies.profile("rsync", rsync())];
    let index = format!("{}-0", cluster.node());
    for (row, (existing, source, destination, outcomes)) in rows.into_iter().enumerate() {
        let mut started = Vec::new();
        for (root, expected) in ["@/top", "%"].into_iter().zip(outcomes) {
            let from = copies.path(root);
            shell("mkdir -p d; chmod 751 d; chown 54321 d; echo data | tee f > d/a", &from);
            if source.starts_with("/odd") && !from.join("odd").exists() {
                shell(
                    "mkdir -pm 700 hidden; touch hidden/f; ln -s /etc link; mkfifo fifo",
                    &from.join("odd"),
                );
                // The whole path would be too long for a socket.
                let folder = fs::File::open(from.join("odd")).unwrap();
                let short =
                    format!("/proc/self/fd/{}/socket", std::os::fd::AsRawFd::as_raw_fd(&folder));
                UnixListener::bind(short).unwrap();
            }
            for spec in &specs {
                let to = format!("@/{row}-{}", started.len());
                shell(&format!("{existing}\nchown -R 54321 ."), &copies.path(&to));
                let copy =
                    copies.start(&format!("{root}{source}"), &format!("{to}/{destination}"), spec);
                started.push((copy, copies.path(&to), expected));
            }
        }
        for (copy, to, expected) in started {
            let status = copies.outcome(&copy);
            let outcome = match status["status"].as_str().unwrap() {
                "Success" => {
                    shell("find * -type f -size +0 | sort | xargs", &to).replace(&index, "X")
                }
                other => other.into(),
            };
            assert_eq!(outcome.trim(), expected, "{}: {status}", to.display());
            if source == "/d/" {
                let landing = to.join(expected.replace('X', &index));
                assert_eq!(landing.parent().unwrap().metadata().unwrap().mode() & 0o777, 0o751);
            }
        }
    }
}

pub fn data_goes_between_job_and_persistent_storage(cluster: &Cluster) {
    persistent::run(cluster, "create_persistent type=xfs capacity=100MiB name=kept");
    let save = "copy_out source=$DW_JOB_scratch/result destination=$DW_PERSISTENT_kept/saved/";
    cluster.run(&[SCRATCH, "persistentdw name=kept", save], "echo 42 > result").ends(0);

    let fetch = "copy_in source=$DW_PERSISTENT_kept/saved/ destination=$DW_JOB_scratch";
    let ran = cluster.run(&[SCRATCH, "persistentdw name=kept", fetch], "grep -r . *").ends(0);
    assert_eq!(ran.stdout, format!("{0}-0/{0}-0/result:42\n", cluster.node()));
    persistent::run(cluster, "destroy_persistent name=kept");
}

pub fn a_quick_copy_has_every_total_and_a_bad_request_says_why(cluster: &Cluster) {
    let copies = Copies::new(cluster);
    shell("mkdir sub; printf 12345 > sub/a; printf 678 > b; ln -s b link", &cluster.data("d"));
    let status = copies.expect("Success", "@/d", "%/", &json!({ "profileReference": {} }));
    let figures = &status["commandStatus"];
    let totals = ["progress", "items", "directories", "files", "links"].map(|name| &figures[name]);
    assert_eq!(totals, [100, 5, 2, 2, 1]);
    assert_eq!((&figures["data"], &status["message"]), (&json!("8.000 B (8 bytes)"), &Value::Null));
    assert_holds(
        figures["rate"].as_str().unwrap(),
        &format!("(8 bytes in {} seconds)", figures["seconds"].as_str().unwrap()),
    );

    let config = json!({ "userConfig": { "storeStdout": true, "dcpOptions": "-L" } });
    let message = copies.expect("Success", "@/d", "%/", &config)["message"].to_string();
    assert_holds(&message, r"have no effect on the built-in engine\nCopied 8.000 B (100%)");

    let dry = json!({ "userConfig": { "dryrun": true } });
    copies.expect("Success", "@/d", "@/rehearsed/deeply", &dry);
    assert_eq!(shell("find *", &cluster.data("rehearsed")), "deeply\n");
    assert_eq!(copies.expect("Invalid", "@/absent", "@/never/", &dry)["sourceMissing"], true);
    copies.expect("Cancelled", "@/d", "@/never/", &json!({ "cancel": true }));

    symlink("/etc", cluster.data("out")).unwrap();
    let profile = |kind, name| json!({ "profileReference": { "kind": kind, "name": name } });
    let refusals = [
        (
            "@/d",
            profile("NnfStorageProfile", "default"),
            "has to have the kind NnfDataMovementProfile",
        ),
        ("@/d", profile("NnfDataMovementProfile", "absent"), "nnf-system/absent does not exist"),
        ("@/../cluster", json!({}), "is outside the global file system"),
        ("@/out/passwd", json!({}), "the path leads outside"),
        ("@/", json!({}), "a folder would be copied into itself"),
    ];
    for (source, spec, expected) in refusals {
        assert_holds(
            copies.expect("Invalid", source, "@/never/", &spec)["message"].as_str().unwrap(),
            expected,
        );
    }
    assert!(!cluster.data("never").exists());

    shell("for n in $(seq 500); do touch unreadable-$n; done; chmod 600 *", &cluster.data("d/sub"));
    let message = copies.expect("Failed", "@/d", "%/", &json!({}))["message"].take();
    let message = message.as_str().unwrap();
    assert!(
        message.starts_with("permission denied: cannot read") && message.len() < 2048,
        "{message}"
    );
    assert_holds(message, "and 497 more");
}

pub fn a_copy_can_be_cancelled_and_resumes_after_its_agent_is_killed(cluster: &Cluster) {
    let (copies, source) = (Copies::new(cluster), SlowSource::new(cluster));
    let agent = format!("agent-{}", cluster.node());
    // The folder becomes the destination, and must not land inside it the second time.
    let data =
        json!({ "command": "builtin", "createDestDir": false, "progressIntervalSeconds": 1 });
    let spec = copies.profile("exact", data);
    let names = ["now", "later", "resumed"];
    let [now, later, resumed] =
        names.map(|name| copies.start("@/slow", &format!("@/{name}"), &spec));
    let cancel = |copy| cluster.api.patch(copy, json!({ "spec": { "cancel": true } })).unwrap();

    SlowSource::await_midway(cluster, &now);
    cancel(&now);
    let status = copies.outcome(&now);
    assert_eq!((&status["status"], &status["error"]), (&json!("Cancelled"), &Value::Null));
    assert!(!cluster.data("now").exists(), "a folder that is not whole has a name");

    SlowSource::await_midway(cluster, &later);
    let before = SlowSource::await_midway(cluster, &resumed);
    assert!(before["commandStatus"]["progress"].as_u64() < Some(100), "{before}");
    cluster.kill(&agent);
    cancel(&later);
    source.take_opened();
    cluster.call(&["up"]).ends(0);
    source.hurry();

    assert_eq!(copies.outcome(&later)["status"], "Cancelled");
    let status = copies.outcome(&resumed);
    assert_eq!((&status["status"], &status["restarts"]), (&json!("Success"), &json!(1)));
    assert_eq!(
        (&status["startTime"], &status["commandStatus"]["files"]),
        (&before["startTime"], &json!(21))
    );
    assert_eq!(source.take_opened(), ["large"]);
    shell("diff -r behind resumed; ! test -e later", &cluster.data(""));
    assert_eq!(shell("find . -name '*.part'", &cluster.data("")), "");
}

pub fn many_requests_are_in_flight_on_a_file_server(cluster: &Cluster) {
    const AT_ONCE: usize = 16;
    (0..200).for_each(|n| cluster.write(&format!("behind/{n}"), "x"));
    // No file opens until that many are asked for, or until it is plain that they never will be.
    let opens = Arc::new((Mutex::new((0, false)), Condvar::new()));
    let seen = opens.clone();
    let _mount = Fuse::mount(
        &cluster.data("behind"),
        &cluster.data("slow"),
        Lookups::OneInEachFolder,
        move |request, _| {
            let mut state = seen.0.lock();
            state.0 += usize::from(request == "open");
            seen.1.notify_all();
            let is_early =
                |state: &mut (usize, bool)| request == "open" && state.0 < AT_ONCE && !state.1;
            state.1 |=
                seen.1.wait_while_for(&mut state, is_early, Duration::from_secs(60)).timed_out();
        },
    );
    cluster.call(&["copy", "slow", "copy"]).ends(0);
    assert_eq!(*opens.0.lock(), (200, false));
    shell("diff -r behind copy", &cluster.data(""));
}

pub fn a_supplementary_group_opens_a_project_folder(cluster: &Cluster) {
    cluster.write("passwd", "member:x:54321:54321::/:/bin/sh\n");
    cluster.write("group", "project:x:54400:member\n");
    cluster.write("project/input", "shared");
    chown(cluster.data("project"), None, Some(54_400)).unwrap();
    fs::set_permissions(cluster.data("project"), Permissions::from_mode(0o2770)).unwrap();
    let directives = [
        SCRATCH,
        "copy_in source=@/project/input destination=$DW_JOB_scratch",
        "copy_out source=$DW_JOB_scratch/input destination=@/project/",
    ];
    let stranger = Job::submit_as(cluster, "stranger", Copies::USER, &directives);
    stranger.go(&["Proposal"]);
    assert_holds(&stranger.fail("Setup"), "since this node cannot look up their other groups");
    stranger.finish();

    let agent = format!("agent-{}", cluster.node());
    let [passwd, group] = ["@/passwd", "@/group"].map(|path| cluster.expand(path));
    let names = [
        ("LD_PRELOAD", "libnss_wrapper.so"),
        ("NSS_WRAPPER_PASSWD", &passwd),
        ("NSS_WRAPPER_GROUP", &group),
    ];
    cluster.restart(&agent, &names);
    let member = Job::submit_as(cluster, "member", Copies::USER, &directives);
    member.go(&Job::STATES[..6]);
    member.finish();
    cluster.restart(&agent, &[]);
    assert_eq!(cluster.read(&format!("project/{}-0/input", cluster.node())), "shared");
}
