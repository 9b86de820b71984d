//! `warren down` with jobs and data in the cluster.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::geteuid;
use serde_json::json;
use warren_pool::mount::may_mount;

use crate::persistent::run;
use crate::support::{self, Cluster, Job, Ran, SCRATCH, Task, WARREN, assert_holds};

/// `user` is the one whom the cluster serves. It is left running, and empty.
pub fn waits_for_any_schedulers_job(cluster: &Cluster, user: u32) {
    let job = Job::submit_as(cluster, "sim", user, &[SCRATCH]);
    let variables = job.go(&Job::STATES[..4])["env"].take();
    let mount = job.mount(&cluster.node(), "DW_JOB_scratch");
    let task = Task::start(user, &variables, "echo late > $DW_JOB_scratch/file");
    cluster.call(&["down"]).ends(1).says(&format!("the job sim, with {}", task.name()));
    cluster.kill("kube-apiserver");
    cluster.call(&["down"]).ends(1).says(&task.name());
    task.finish();
    cluster.call(&["down"]).ends(0);

    if user == 0 && may_mount() {
        assert!(fs::create_dir_all(mount.join("out")).is_err() && fs::write(&mount, "").is_err());
    }
    cluster.call(&["up"]).ends(0);
    let began = std::time::Instant::now();
    while fs::read_to_string(mount.join("file")).ok().as_deref() != Some("late\n") {
        assert!(began.elapsed().as_secs() < 120, "{} is not back", mount.display());
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    job.finish();
}

/// What a user sees who types `answer` at a terminal.
fn purge_on_terminal(cluster: &Cluster, options: &str, answer: &str) -> Ran {
    let mut script = Command::new("script");
    script.args(["-qec", &format!("{WARREN} down --purge {options}"), "/dev/null"]);
    script.env("WARREN_DIR", cluster.dir()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = script.spawn().unwrap();
    // Held open until the end, or the terminal would be hung up.
    let mut keyboard = child.stdin.take().unwrap();
    keyboard.write_all(answer.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

pub fn down_spares_running_jobs_and_a_purge_says_what_goes() {
    let (cluster, user) = (Cluster::start(&["--pool", &support::pool()]), geteuid().as_raw());
    waits_for_any_schedulers_job(&cluster, user);

    for name in ["corpus", "earlier"] {
        run(&cluster, &format!("create_persistent type=raw capacity=3MiB name={name}"));
    }
    let kept = json!({ "metadata": { "annotations": { "warren.internal/kept-from": "old" } } });
    cluster.api.patch("PersistentStorageInstance/default/earlier", kept).unwrap();
    let copy_out = "copy_out source=$DW_JOB_scratch destination=@/out";
    let [ran, saved, queued] =
        ["ran", "saved", "queued"].map(|it| Job::submit(&cluster, it, &[SCRATCH, copy_out]));
    ran.go(&Job::STATES[..4]);
    saved.go(&Job::STATES[..6]);
    queued.go(&Job::STATES[..3]);
    let mount = ran.mount(&cluster.node(), "DW_JOB_scratch");

    let tpu = json!({ "name": "paid", "acceleratorType": "v3-8", "tensorflowVersion": "2.13.0" });
    let paused = json!({ "annotations": { "crossplane.io/paused": "true" } });
    let tpu = json!({ "metadata": paused, "spec": { "forProvider": tpu } });
    cluster.api.create(&support::google::node_path("paid"), tpu).unwrap();

    let shown = purge_on_terminal(&cluster, "", "\n").ends(1).stdout;
    assert_holds(&shown, "kubectl delete nodes.tpu.gcp.jet.crossplane.io/paid");
    let owner = Ran::from_running(Command::new("id").arg("-un")).stdout;
    let owner = format!("3.0 MiB, owned by {}", owner.trim());
    assert_holds(&shown, &format!("the kept results earlier of the job old: {owner}"));
    assert_holds(&shown, &format!("the persistent storage corpus: {owner}"));
    assert_holds(&shown, "the unsaved results of the job ran: ");
    assert_eq!(shown.matches("owned by").count(), 3, "{shown}");
    assert_holds(&shown, "nothing was stopped or deleted");

    cluster.call(&["down"]).ends(0);
    let shown = purge_on_terminal(&cluster, "", "no\n").ends(1).stdout;
    assert_holds(&shown, &format!("default-corpus-raw-0: {owner}"));
    assert_eq!(cluster.volumes().len(), 5);
    let shown = purge_on_terminal(&cluster, "--yes", "").ends(0).stdout;
    assert!(shown.contains(&owner) && !shown.contains("[y/N]"), "{shown}");
    assert!(!cluster.dir().exists() && mount.symlink_metadata().is_err());
}
