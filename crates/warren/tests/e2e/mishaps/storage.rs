//! Jobs on real XFS, beside persistent data that must not change.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{Lab, Play, Run, state};
use crate::support::{Cluster, Job, Ran, SCRATCH, assert_holds};

pub const KINDS: [&str; 15] = [
    "ClientMount",
    "Computes",
    "DirectiveBreakdown",
    "NnfAccess",
    "NnfDataMovement",
    "NnfDataMovementProfile",
    "NnfNode",
    "NnfNodeBlockStorage",
    "NnfNodeStorage",
    "NnfStorage",
    "NnfStorageProfile",
    "PersistentStorageInstance",
    "Servers",
    "Storage",
    "Workflow",
];
/// A node's usage is reported late, so the pool's own record is compared instead.
pub const IGNORED: [&str; 5] =
    ["capacity", "capacityAllocated", "commandStatus", "elapsedTimeLastState", "seconds"];
const KEPT: &str = "persistentdw name=kept";
const STAGED: [&str; 4] = [
    SCRATCH,
    KEPT,
    "copy_in source=@/input destination=$DW_JOB_scratch/input",
    "copy_out source=$DW_JOB_scratch/result destination=@/out/",
];

/// A job stages in, runs and stages out. Then one of the same name is deleted after Setup.
pub fn a_job(lab: &Lab, sweep: &mut dyn FnMut(Play)) {
    let (cluster, node) = (lab.cluster, lab.cluster.node());
    fs::write(cluster.data("input"), bytes(1)).unwrap();
    beside_kept_data(lab, sweep, &|run| {
        fs::remove_dir_all(cluster.data("out")).ok();
        let job = set_up(cluster, run, &STAGED);
        reach(&job, cluster, &["DataIn", "PreRun"]);
        let scratch = job.mount(&node, "DW_JOB_scratch");
        assert_holds_bytes(&scratch.join("input"), 1);
        assert_holds_bytes(&job.mount(&node, "DW_PERSISTENT_kept").join("data"), 0);
        fs::write(scratch.join("result"), bytes(2)).unwrap();
        run.check(|| look(lab, run));
        reach(&job, cluster, &["PostRun", "DataOut", "Teardown"]);
        assert_eq!(
            holdings(lab),
            json!({ "mounts": 0, "devices": 1, "files": 1, "recorded": [1, 1] })
        );
        assert_result_is_saved(cluster);
        delete(&job, cluster);

        delete(&set_up(cluster, run, &[SCRATCH]), cluster);
    });
}

/// A job is deleted as soon as the fault strikes, or else once it has written a result. That is
/// kept, and then saved.
pub fn a_cancelled_job(lab: &Lab, sweep: &mut dyn FnMut(Play)) {
    let (cluster, api, node) = (lab.cluster, &lab.cluster.api, lab.cluster.node());
    fs::write(cluster.data("input"), bytes(1)).unwrap();
    beside_kept_data(lab, sweep, &|run| {
        fs::remove_dir_all(cluster.data("out")).ok();
        let job = Job::submit(cluster, "job", &STAGED);
        let struck_in = ["Proposal", "Setup", "DataIn", "PreRun"].into_iter().find(|&state| {
            job.ask(state);
            let is_there =
                |it: Value| it["status"]["state"] == state && it["status"]["ready"] == true;
            let is_struck = run.is_struck_before(|| is_there(api.get(&job.path)));
            if !is_struck && state == "Proposal" {
                job.run_on(&[&node]);
            }
            is_struck
        });
        if struck_in.is_none() {
            fs::write(job.mount(&node, "DW_JOB_scratch").join("result"), bytes(2)).unwrap();
        }
        let uid = api.get(&job.path)["metadata"]["uid"].take();
        api.delete(&job.path);

        let instances = api.list("PersistentStorageInstance");
        let names = instances.iter().map(|it| it["metadata"]["name"].as_str().unwrap());
        let names = Vec::from_iter(names.filter(|name| name.starts_with("kept-")));
        match (struck_in, &names[..]) {
            (None, [name]) => {
                order(cluster, Some(run), &format!("save_kept name={name}"));
                assert_result_is_saved(cluster);
            }
            // The job may have been told that it could start.
            (Some("PreRun"), [name]) => {
                order(cluster, Some(run), &format!("destroy_persistent name={name}"))
            }
            (Some(_), []) => {}
            _ => panic!("struck in {struck_in:?}, and kept {names:?}"),
        }
        assert_no_mount_point(&uid);
    });
}

/// A second file system is made and destroyed, twice under one name.
pub fn a_persistent_life(lab: &Lab, sweep: &mut dyn FnMut(Play)) {
    beside_kept_data(lab, sweep, &|run| {
        for _ in 0..2 {
            order(lab.cluster, Some(run), "create_persistent type=xfs capacity=10MiB name=brief");
            run.check(|| look(lab, run));
            order(lab.cluster, Some(run), "destroy_persistent name=brief");
        }
    });
}

fn beside_kept_data(lab: &Lab, sweep: &mut dyn FnMut(Play), play: Play) {
    order(lab.cluster, None, "create_persistent type=xfs capacity=10MiB name=kept");
    with_kept_data(lab, "rw", |folder| fs::write(folder.join("data"), bytes(0)).unwrap());
    sweep(&|run| {
        play(run);
        run.end(|| look(lab, run));
        with_kept_data(lab, "ro", |folder| {
            assert_eq!(files_in(folder), [folder.join("data")]);
            assert_holds_bytes(&folder.join("data"), 0);
        });
    });
    order(lab.cluster, None, "destroy_persistent name=kept");
    assert_eq!(holdings(lab), json!({ "mounts": 0, "devices": 0, "files": 0, "recorded": [0, 0] }));
}

/// Mounts the one volume that there is, with no help from warren.
fn with_kept_data(lab: &Lab, mode: &str, work: impl FnOnce(&Path)) {
    let ([device], folder) = (&lab.cluster.loop_devices()[..], lab.cluster.root.join("kept"))
    else {
        panic!("not one loop device: {:?}", lab.cluster.loop_devices());
    };
    fs::create_dir_all(&folder).unwrap();
    let device = Path::new("/dev").join(device.file_name().unwrap());
    Ran::from_running(Command::new("mount").args(["-o", mode]).arg(device).arg(&folder)).ends(0);
    work(&folder);
    Ran::from_running(Command::new("umount").arg(&folder)).ends(0);
}

/// Runs a job that does nothing but its directive.
fn order(cluster: &Cluster, run: Option<&Run>, directive: &str) {
    let job = attempt(cluster, run.is_some_and(Run::may_lack_room), &[directive]);
    reach(&job, cluster, &["DataIn", "PreRun", "PostRun", "DataOut", "Teardown"]);
    cluster.api.delete(&job.path);
}

fn set_up<'a>(cluster: &'a Cluster, run: &Run, directives: &[&str]) -> Job<'a> {
    attempt(cluster, run.may_lack_room(), directives)
}

/// Takes a job through Setup. One that a full disk ends is submitted again, as its user would.
fn attempt<'a>(cluster: &'a Cluster, may_lack_room: bool, directives: &[&str]) -> Job<'a> {
    loop {
        let job = Job::submit(cluster, "job", directives);
        reach(&job, cluster, &["Proposal"]);
        job.run_on(&[&cluster.node()]);
        let Err(message) = go(&job, cluster, "Setup") else { return job };
        assert!(may_lack_room, "Setup: {message}");
        assert_holds(&message, "has no room for");
        reach(&job, cluster, &["Teardown"]);
        cluster.api.delete(&job.path);
    }
}

#[track_caller]
fn assert_result_is_saved(cluster: &Cluster) {
    let results = files_in(&cluster.data("out"));
    assert_eq!(results.len(), 1, "{results:?}");
    assert_holds_bytes(&results[0], 2);
}

#[track_caller]
fn delete(job: &Job, cluster: &Cluster) {
    let uid = cluster.api.get(&job.path)["metadata"]["uid"].take();
    cluster.api.delete(&job.path);
    assert_no_mount_point(&uid);
}

/// Other tests have mount points in the same folders, so a job's own are known by its UID.
#[track_caller]
fn assert_no_mount_point(uid: &Value) {
    let folders = ["/mnt/nnf", "/mnt/nnf/servers"].into_iter().flat_map(fs::read_dir);
    let mut paths = folders.flatten().map(|entry| entry.unwrap().path());
    assert_eq!(paths.find(|it| it.to_string_lossy().contains(uid.as_str().unwrap())), None);
}

#[track_caller]
pub fn reach(job: &Job, cluster: &Cluster, states: &[&str]) {
    for state in states {
        assert_eq!(go(job, cluster, state), Ok(()), "{state}");
    }
}

/// Sits out a passing problem, but not an error, at which a scheduler ends the job.
#[track_caller]
fn go(job: &Job, cluster: &Cluster, state: &str) -> Result<(), String> {
    job.ask(state);
    let status = cluster.api.wait(&job.path, |it| {
        let status = &it["status"];
        status["state"] == state && (status["ready"] == true || status["status"] == "Error")
    })["status"]
        .take();
    if status["ready"] == true { Ok(()) } else { Err(status["message"].to_string()) }
}

pub fn look(lab: &Lab, run: &Run) -> Value {
    let ignored = Vec::from_iter(IGNORED.into_iter().chain(run.may_kill().then_some("restarts")));
    json!({ "objects": state::objects(&lab.cluster.api, &KINDS, &ignored), "node": holdings(lab) })
}

fn holdings(lab: &Lab) -> Value {
    let (cluster, pool) = (lab.cluster, lab.shared.disk.path.join("pool"));
    let record: Value = serde_json::from_slice(&fs::read(pool.join("pool.json")).unwrap()).unwrap();
    let recorded =
        ["reservations", "volumes"].map(|it| record[it].as_object().map_or(0, |it| it.len()));
    let files = ["volumes", "work"].map(|it| fs::read_dir(pool.join(it)).unwrap().count());
    json!({
        // One is the pool's disk.
        "mounts": cluster.mounts().len() - 1,
        "devices": cluster.loop_devices().len(),
        "files": files[0] + files[1],
        "recorded": recorded,
    })
}

fn files_in(folder: &Path) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

pub fn bytes(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; 1 << 18];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[track_caller]
pub fn assert_holds_bytes(file: &Path, seed: u64) {
    assert!(fs::read(file).unwrap() == bytes(seed), "{} has other bytes", file.display());
}
