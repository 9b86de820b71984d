//! File systems from their making to their removal, all with the default profile.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::{Value, json};

use crate::support::Job;
use crate::support::machines::{COMPUTE, FILES, Lab, OLD_KERNEL, VOLUMES};

/// No machine has an account for this user.
const USER: u32 = 4321;

/// A job on the compute. If it makes a file system, `manager` gets the metadata, and both nodes data.
fn submit<'a>(lab: &'a Lab, name: &str, directives: &[&str], manager: Option<&str>) -> Job<'a> {
    let job = Job::submit_as(&lab.cluster, name, USER, directives);
    job.run_on_once_proposed(&[COMPUTE]);
    if let Some(manager) = manager {
        let servers = lab.cluster.api.get(&format!("DirectiveBreakdown/default/{name}-0"));
        let servers = servers["status"]["storage"]["reference"]["name"].as_str().unwrap();
        let data = [(FILES, 1), (VOLUMES, 1)];
        job.place_in(servers, &[("mgtmdt", 5 << 30, &[(manager, 1)]), ("ost", 4 << 30, &data)]);
    }
    job
}

/// Runs `script` on the compute, as the user, in the storage that `variable` names.
#[track_caller]
fn work(lab: &Lab, job: &Job, variable: &str, script: &str) -> String {
    let path = lab.cluster.api.get(&job.path)["status"]["env"][variable].take();
    lab.compute.sh(&format!(
        "cd {path}; setpriv --reuid {USER} --regid {USER} --clear-groups bash -eo pipefail <<'END'\n{script}\nEND"
    ))
}

fn end(lab: &Lab, job: &Job, states: &[&str]) {
    job.reach(states);
    job.reach(&["Teardown"]);
    lab.cluster.api.delete(&job.path);
}

pub fn two_jobs_share_their_nodes_and_a_client(lab: &Lab) {
    let cluster = &lab.cluster;
    cluster.write("open/given", "staged\n");
    fs::set_permissions(cluster.data("open"), PermissionsExt::from_mode(0o777)).unwrap();
    setxattr(cluster.data("open/given"), "user.note", b"mine", XattrFlags::empty()).unwrap();
    let jobs = [("one", FILES), ("two", VOLUMES)].map(|(name, manager)| {
        let directives = [
            "jobdw type=lustre capacity=8GiB name=work",
            "copy_in source=@/open/given destination=$DW_JOB_work/out/",
            &format!("copy_out source=$DW_JOB_work/out/ destination=@/open/{name}"),
        ];
        let job = submit(lab, name, &directives, Some(manager));
        job.reach(&["Setup", "DataIn", "PreRun"]);
        (name, job)
    });
    // With this, the servers mark each new file with its job.
    lab.compute.sh("lctl set_param jobid_var=procname_uid");
    let digests = jobs.each_ref().map(|(name, job)| {
        let run = |script: &str| work(lab, job, "DW_JOB_work", script);
        assert_eq!(run("ls out"), "given");
        run(&format!("echo {name} >out/name; head -c 20M /dev/urandom >out/large"));
        assert_eq!(run("lfs find out -type f -xattr user.job -name name"), "out/name");
        let targets = |file| {
            run(&format!("lfs getstripe -y {file} | grep l_ost_idx | tr -d ' -' | sort -u | wc -l"))
        };
        assert_eq!(["out/name", "out/large"].map(targets), ["1", "2"]);
        run("md5sum <out/large")
    });
    for ((name, job), digest) in jobs.iter().zip(digests) {
        end(lab, job, &["PostRun", "DataOut"]);
        assert_eq!(cluster.read(&format!("open/{name}/name")), format!("{name}\n"));
        assert_eq!(lab.files.sh(&cluster.expand(&format!("md5sum <@/open/{name}/large"))), digest);
        let has = |file, attribute| {
            getxattr(cluster.data(&format!("open/{name}/{file}")), attribute, &mut [0; 64]).is_ok()
        };
        assert_eq!([has("given", "user.note"), has("name", "user.job")], [true, false]);
    }
}

pub fn persistent_storage_outlasts_a_crash_of_its_node(lab: &Lab) {
    let create = "create_persistent type=lustre capacity=8GiB name=lasting";
    end(lab, &submit(lab, "make", &[create], Some(FILES)), &["Setup"]);

    let using = |name| {
        let job = submit(lab, name, &["persistentdw name=lasting"], None);
        job.reach(&["Setup", "DataIn", "PreRun"]);
        job
    };
    let run = |job: &Job, script| work(lab, job, "DW_PERSISTENT_lasting", script);
    let first = using("first");
    let free: u64 = run(&first, "df -B1 --output=avail . | tail -1").trim().parse().unwrap();
    assert!(free >= 8 << 30, "only {free} bytes are free");
    let digest = run(&first, "head -c 20M /dev/urandom >before; sync before; md5sum <before");
    lab.files.power_off();
    run(&first, "(cp before during && touch /tmp/written) >/dev/null 2>&1 &");
    lab.files.boot(OLD_KERNEL);
    lab.compute.until("test -e /tmp/written");
    end(lab, &first, &["PostRun", "DataOut"]);

    let second = using("second");
    assert_eq!(run(&second, "md5sum <before; md5sum <during"), format!("{digest}\n{digest}"));
    end(lab, &second, &["PostRun", "DataOut"]);
    end(
        lab,
        &submit(lab, "destroy", &["destroy_persistent name=lasting"], None),
        &Job::STATES[1..6],
    );
}

pub fn storage_made_by_hand_can_be_a_dataset(lab: &Lab) {
    let api = &lab.cluster.api;
    let nodes = json!([{ "name": VOLUMES, "count": 1 }]);
    let set =
        json!({ "name": "zfs", "capacity": 1 << 20, "sharedAllocation": false, "nodes": nodes });
    let spec =
        json!({ "fileSystemType": "zfs", "userID": 7, "groupID": 7, "allocationSets": [set] });
    api.create("NnfStorage/default/plain", json!({ "spec": spec })).unwrap();
    let spec = json!({
        "desiredState": "mounted", "teardownState": "Teardown", "target": "all", "userID": 7, "groupID": 7,
        "mountPathPrefix": "/mnt/plain",
        "storageReference": { "kind": "NnfStorage", "namespace": "default", "name": "plain" },
    });
    api.create("NnfAccess/default/plain", json!({ "spec": spec })).unwrap();
    api.wait("NnfAccess/default/plain", |access| access["status"]["ready"] == true);
    let look =
        "cd /mnt/plain/*; head -c 1M /dev/urandom >file; sync file; stat -c %u .; stat -fc %T .";
    assert_eq!(lab.volumes.sh(look), "7\nzfs");
    api.delete("NnfAccess/default/plain");
    api.start_deleting("NnfStorage/default/plain");
    api.wait("NnfStorage/default/plain", Value::is_null);
}
