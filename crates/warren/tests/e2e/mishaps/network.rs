//! A job on a diskless compute, with storage on two other machines. Each of the three agents has a
//! proxy, and its node's name as its role.

use std::fs;
use std::sync::{Arc, OnceLock, Weak};

use serde_json::json;

use super::proxy::Proxy;
use super::storage::{IGNORED, KINDS, reach};
use super::{Lab, Play, state};
use crate::support::Job;
use crate::support::machines::{COMPUTE, FILES, Machines, Outfit, VOLUMES, credentials};

const DIRECTIVES: [&str; 4] = [
    "jobdw type=xfs capacity=64MiB name=scratch",
    "jobdw type=raw capacity=64MiB name=disk",
    "copy_in source=@/given destination=$DW_JOB_scratch",
    "copy_out source=$DW_JOB_scratch/taken destination=@/ merge=true",
];
/// An export's secret and port are new each time, and a restarted agent has a new key, begins its
/// copy again, and has missed some of the job's use.
const VARYING: [&str; 6] =
    ["sealedSecret", "sealedTo", "publicKey", "address", "restarts", "usage"];

pub fn a_job(lab: &Lab, sweep: &mut dyn FnMut(Play)) {
    let (cluster, api) = (lab.cluster, &lab.cluster.api);
    let (known, mut proxies) = (Arc::new(OnceLock::<Weak<Machines>>::new()), Vec::new());
    let machines = Arc::new(Machines::join(cluster, Outfit::Plain, |node| {
        let (real, known) = (cluster.root.join(format!("{node}.kubeconfig")), known.clone());
        let own = credentials(cluster, Some(node));
        fs::write(&real, own.to_string()).unwrap();
        let crash = move || {
            let machines = known.get().and_then(Weak::upgrade).unwrap();
            let member = machines.members().into_iter().find(|it| it.name == node).unwrap();
            member.kill_agent(node);
            member.launch_unit("");
        };
        proxies.push(Proxy::start(node, &real, Box::new(crash), lab.shared.clone()));
        let mut proxied = proxies.last().unwrap().kubeconfig.clone();
        // A client insists on an authority even for plain HTTP, and the machines have none of their own.
        let authority = "certificate-authority-data";
        proxied["clusters"][0]["cluster"][authority] =
            own["clusters"][0]["cluster"][authority].clone();
        proxied
    }));
    known.set(Arc::downgrade(&machines)).unwrap();
    let look = || state::objects(api, &KINDS, &[&IGNORED[..], &VARYING].concat());

    cluster.write("given", "staged\n");
    sweep(&|run| {
        fs::remove_file(cluster.data("taken")).ok();
        let job = Job::submit(cluster, "job", &DIRECTIVES);
        reach(&job, cluster, &["Proposal"]);
        job.run_on(&[COMPUTE]);
        job.place_in("job-0", &[("xfs", 64 << 20, &[(FILES, 1)])]);
        job.place_in("job-1", &[("raw", 64 << 20, &[(VOLUMES, 1)])]);
        reach(&job, cluster, &["Setup", "DataIn", "PreRun"]);
        let variables = api.get(&job.path)["status"]["env"].take();
        let [scratch, disk] =
            ["DW_JOB_scratch", "DW_JOB_disk"].map(|it| variables[it].as_str().unwrap());
        machines
            .compute
            .sh(&format!("cp {scratch}/given {disk}; head -n 1 {disk} >{scratch}/taken"));
        run.check(look);

        // A job that was cut off would say so, and its storage would be kept.
        reach(&job, cluster, &["PostRun", "DataOut", "Teardown"]);
        assert_eq!(api.get(&job.path)["status"]["message"], json!(null));
        assert_eq!(cluster.read("taken"), "staged\n");
        assert_eq!(machines.holdings(), ["", "", ""]);
        api.delete(&job.path);
        run.end(look);
    });
}
