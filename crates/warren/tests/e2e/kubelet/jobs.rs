//! Jobs on an installed warren, whose parts fail on the way.

use std::time::Duration;

use serde_json::{Value, json};

use super::containers::{offer, shell};
use super::installed::{LEASE, Pod, USER};
use super::{Lab, NODE, NODE_ADDRESS};
use crate::containers::{CONTAINER, PROFILE, offer_port};
use crate::support::{Job, SCRATCH, assert_holds};

/// Only through a group in the node's own `/etc/group` can the user read the input.
const PROJECT: &str = "echo member:x:4321:4321::/:/bin/sh >>/etc/passwd
    echo project:x:5000:member >>/etc/group
    install -d -m 2770 -g 5000 /srv/share/project
    echo staged >/srv/share/project/input";

const WAIT: &str = "until [ -e done ]; do sleep 0.1; done";

pub fn scratch_of(status: &Value) -> String {
    status["env"]["DW_JOB_scratch"].as_str().unwrap().into()
}

pub fn a_job_outlasts_its_leader_and_its_agents_pod(lab: &Lab) {
    lab.install();
    let quota = lab.api.wait("StorageQuota//default", Value::is_object);
    assert_eq!(quota["spec"], json!({ "eachUser": { "lastingPerNode": "50%" } }));
    lab.add_share();
    lab.node.sh(PROJECT);
    let reader = "cd $DW_JOB_work; echo $(whoami) $(id -u) $(cat input) >report; mv report result";
    let server = &format!("cd $DW_JOB_work; httpd -p $NNF_CONTAINER_PORTS; {WAIT}");
    let containers = [shell("reader", &format!("{reader}; {WAIT}")), shell("server", server)];
    offer(lab, &containers, json!({ "storages": [{ "name": "DW_JOB_work" }], "numPorts": 1 }));
    offer_port(lab, Some(5000));
    let job = lab.submit(
        "job",
        &[
            SCRATCH,
            "copy_in source=/srv/share/project/input destination=$DW_JOB_scratch",
            &format!("{CONTAINER} DW_JOB_work=scratch"),
            "copy_out source=$DW_JOB_scratch/result destination=/srv/share/project/",
        ],
    );
    job.go(&Job::STATES[..3]);

    let (leader, standby) = lab.leader_and_standby();
    assert_eq!([leader.metric("leader "), standby.metric("leader ")], [1.0, 0.0]);
    assert!(leader.metric("reconciles_total") > leader.metric("reconcile_errors_total"));
    assert!(leader.metric("workflow_state_seconds_count{state=\"Setup\"") >= 1.0);
    let agent = lab.agent();
    assert!(agent.metric("staged_bytes_total") >= 7.0);
    assert_eq!(agent.metric("pool_size_bytes"), 2048.0 * 1024.0 * 1024.0);
    assert!(agent.metric("pool_used_bytes") >= 100.0 * 1024.0 * 1024.0);

    leader.signal("KILL");
    let scratch = scratch_of(&job.go(&["PreRun"]));
    assert!(standby.holds(&lab.api.get(LEASE)));
    let report = format!("user {USER} staged");
    assert_eq!(lab.node.wait_until(&format!("curl -f http://{NODE_ADDRESS}:5000/result")), report);

    let mount = format!("findmnt --noheadings --raw --output FSTYPE,ID,SOURCE {scratch}");
    let before = lab.node.sh(&mount);
    assert!(before.starts_with("xfs "), "{before}");
    lab.api.delete(&agent.path());
    lab.node.wait_until("kubectl -n warren-system wait --for=condition=Ready pod --all");
    lab.await_service();
    assert_eq!(lab.node.sh(&mount), before);

    lab.node.sh(&format!("touch {scratch}/done"));
    job.go(&["PostRun", "DataOut"]);
    job.finish();
    let result = format!("/srv/share/project/{NODE}-0/result");
    assert_eq!(
        lab.node.sh(&format!("stat -c %u {result}; cat {result}")),
        format!("{USER}\n{report}")
    );
    assert_eq!(lab.node.sh("kubectl get events --field-selector involvedObject.kind=Workflow,involvedObject.name=job -o name"), "");

    offer_port(lab, None);
    lab.api.delete(PROFILE);
    lab.remove_share();
    lab.assert_clean();
}

pub fn a_pod_saves_for_a_running_job(lab: &Lab) {
    lab.install();
    lab.add_share();
    lab.node.sh(&format!("install -d -o {USER} /srv/share/own"));
    let checkpoint =
        "checkpoint source=$DW_JOB_scratch/step destination=/srv/share/own/ckpt every=1s";
    let job = lab.submit("job", &[SCRATCH, checkpoint]);
    let status = job.go(&Job::STATES[..4]);
    let variables =
        status["env"].as_object().unwrap().iter().map(|(name, value)| format!("{name}={value} "));
    let script = format!(
        "exec env {} setpriv --reuid {USER} --regid {USER} --clear-groups sh -ec 'cd $DW_JOB_scratch; echo 1 >step
            warren offload --merge step /srv/share/own/; {WAIT}'",
        String::from_iter(variables)
    );
    let running = lab.node.spawn("job", &script);
    assert_eq!(lab.node.wait_until("cd /srv/share/own; cat step ckpt/latest/rank-0"), "1\n1");
    lab.node.sh(&format!("touch {}/done", scratch_of(&status)));
    running.finish().ends(0);
    job.go(&["PostRun", "DataOut"]);
    job.finish();
    lab.remove_share();
    lab.assert_clean();
}

pub fn a_shared_file_system_outlasts_its_agents_pod(lab: &Lab) {
    lab.install();
    lab.add_share();
    lab.node.sh(&format!("install -d -o {USER} /srv/share/own"));
    let save = "copy_out source=$DW_JOB_scratch/result destination=/srv/share/own/";
    let job = lab.submit("job", &["jobdw type=shared capacity=64MiB name=scratch", save]);
    let result = scratch_of(&job.go(&Job::STATES[..4])) + "/result";
    let append = |text| {
        let user = format!("setpriv --reuid {USER} --regid {USER} --clear-groups");
        lab.node.sh(&format!("{user} sh -c 'echo {text} >>{result}'"));
    };
    let processes = "ps -C mfsmaster,mfschunkserver,mfsmount -o pid=,comm=";
    append("before");
    let before =
        lab.node.wait_until(&format!("[ $({processes} | grep -c mfsmount) = 2 ]; {processes}"));
    lab.api.delete(&lab.agent().path());
    append("meanwhile");
    lab.node.wait_until("kubectl -n warren-system wait --for=condition=Ready pod --all");
    assert_eq!(lab.node.sh(processes), before);

    job.go(&["PostRun", "DataOut"]);
    job.finish();
    assert_eq!(
        lab.node.sh("cat /srv/share/own/result; nft list tables | grep warren || true"),
        "before\nmeanwhile"
    );
    lab.node.wait_until(&format!("! {processes}"));
    lab.remove_share();
    lab.assert_clean();
}

/// Hundredths of a second of processor time, and lines of log.
fn effort(lab: &Lab, pod: &Pod) -> [usize; 2] {
    let ticks = lab.node.sh(&format!("awk '{{ print $14 + $15 }}' /proc/{}/stat", pod.process()));
    [ticks.parse().unwrap(), pod.log().len()]
}

pub fn a_minute_without_the_api_server_harms_nothing(lab: &Lab) {
    lab.install();
    let job = lab.submit("job", &[SCRATCH]);
    let scratch = scratch_of(&job.go(&Job::STATES[..4]));
    lab.node.sh(&format!("echo kept >{scratch}/file"));
    let pods: Vec<_> = lab.replicas().into_iter().chain([lab.agent()]).collect();
    let before: Vec<_> = pods.iter().map(|pod| effort(lab, pod)).collect();

    lab.kill_api_server();
    // The outage is what is tested, so there is no condition to wait for.
    std::thread::sleep(Duration::from_secs(60));
    for (pod, [ticks, lines]) in pods.iter().zip(before) {
        let after = effort(lab, pod);
        // One that spun would use thousands of each.
        assert!(after[0] - ticks < 600 && after[1] - lines < 300, "{}: {after:?}", pod.name);
        assert_holds(&(pod.get("/healthz") + &pod.get("/readyz")), "ok\nok");
    }
    assert_eq!(lab.node.sh(&format!("cat {scratch}/file")), "kept");

    lab.start_api_server();
    // While it starts, the API server refuses everyone.
    lab.empty_audit();
    job.reach(&["PostRun", "DataOut"]);
    job.finish();
    lab.await_service();
    let next = lab.submit("next", &[SCRATCH]);
    next.go(&Job::STATES[..4]);
    next.finish();
    pods.iter().for_each(|pod| drop(pod.process()));
    lab.assert_clean();
}
