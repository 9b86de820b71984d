//! Jobs on another machine's flash, while all is well.

use base64::prelude::*;
use serde_json::{Value, json};

use super::{SCRATCH, end, export_of, running, variable};
use crate::support::machines::{COMPUTE, FILES, Lab, VOLUMES};
use crate::support::{Job, assert_holds};

pub fn a_diskless_compute_runs_a_job_with_nothing_configured(lab: &Lab) {
    let (cluster, api) = (&lab.cluster, &lab.cluster.api);
    let target = api.get(&format!("NvmeTarget/{FILES}/nvme"))["spec"].take();
    assert_eq!(
        (&target["address"], &target["transport"]),
        (&json!("10.77.0.1:4420"), &json!("tcp"))
    );
    api.wait("SystemConfiguration/default/default", |it| {
        it["spec"]["externalComputeNodes"] == json!([{ "name": COMPUTE }])
    });
    assert_eq!(cluster.report(&["status"])["problems"], json!([]));

    cluster.write("input/words", "hello\n");
    let run = format!(
        "test ! -e @; KUBECONFIG=/state/admin.kubeconfig warren run --dw '{SCRATCH}' \
         --dw 'copy_in source=@/input destination=$DW_JOB_scratch' \
         --dw 'copy_out source=$DW_JOB_scratch/loud destination=@/loud merge=true' \
         -- sh -ec 'cd $DW_JOB_scratch; tr a-z A-Z <input/words >loud; findmnt -no SOURCE .'"
    );
    assert_holds(&lab.compute.sh(&cluster.expand(&run)), "/dev/nvme");
    assert_eq!(cluster.read("loud"), "HELLO\n");

    // The first job leaves its node with less than the other has.
    let jobs = ["first", "second"].map(|name| {
        let job = Job::submit(cluster, name, &["jobdw type=raw capacity=1100MiB name=disk"]);
        job.run_on_once_proposed(&[COMPUTE]);
        job.reach(&["Setup"]);
        job
    });
    let node = |name| {
        api.get(&format!("Servers/default/{name}-0"))["spec"]["allocationSets"][0]["storage"][0]["name"].take()
    };
    assert_eq!(["first", "second"].map(node), [FILES, VOLUMES]);
    jobs.iter().for_each(|job| drop(end(lab, job, &[])));
}

pub fn an_export_admits_only_its_compute(lab: &Lab) {
    let (job, device) =
        running(lab, "guarded", &["jobdw type=raw capacity=64MiB name=scratch"], FILES);
    lab.compute.sh(&format!("echo precious | dd of={device} conv=fsync status=none"));
    let export = export_of(lab, "guarded");
    let (id, (_, port)) = (
        export["id"].as_str().unwrap(),
        export["address"].as_str().unwrap().split_once(':').unwrap(),
    );

    let key = lab.compute.sh("cat /sys/class/nvme/*/dhchap_secret");
    let as_user = "setpriv --reuid 1000 --regid 1000 --clear-groups cat";
    lab.compute
        .try_sh(&format!("{as_user} /sys/class/nvme/*/dhchap_secret"))
        .ends(1)
        .says("denied");
    lab.files
        .try_sh(&format!("{as_user} /sys/kernel/config/nvmet/hosts/*/dhchap_key"))
        .ends(1)
        .says("denied");
    // The first 40 characters of a key's base64 are those of the secret's.
    let objects =
        json!(["ClientMount", "NnfNodeBlockStorage"].map(|kind| lab.cluster.api.list(kind)));
    assert_holds(&lab.files.sh("cat /flash/pool/pool.json"), &key[10..50]);
    assert!(!objects.to_string().contains(&key[10..50]));

    let copy_in = |it: &Value| {
        let encoded = it["status"]["data"]["warren"]["pool.json"].as_str().unwrap_or_default();
        String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
    };
    let connect = |host: &str, key: &str| {
        let subsystem = format!("nqn.2026-12.internal.warren:{id}");
        let secret = if key.is_empty() { String::new() } else { format!(",dhchap_secret={key}") };
        let options = format!(
            "transport=tcp,traddr=10.77.0.1,trsvcid={port},nqn={subsystem},hostnqn={host},hostid={id}{secret}"
        );
        lab.volumes.try_sh(&format!("printf %s '{options}' >/dev/nvme-fabrics")).status == Some(0)
    };
    let (own, computes) =
        ("nqn.2026-12.test:flash-b", &format!("nqn.2026-12.internal.warren:host:{id}"));
    let wrong = lab.volumes.sh("nvme gen-dhchap-key --nqn nqn.2026-12.test");
    let attempts = [(own, ""), (own, &key), (computes, ""), (computes, &wrong)];
    assert_eq!(attempts.map(|(host, key)| connect(host, key)), [false; 4]);
    // It is the secret that keeps it out, and no mistake in the attempts.
    assert!(connect(computes, &key));
    lab.volumes.sh("echo 1 >/sys/class/nvme-fabrics/ctl/$(cd /sys/class/nvme-fabrics/ctl; echo nvme*)/delete_controller");

    assert_eq!(
        lab.compute.sh(&format!("dd if={device} iflag=direct count=1 status=none | head -c 8")),
        "precious"
    );
    let published = lab
        .cluster
        .api
        .wait(&format!("NnfNodeECData/{FILES}/ec-data"), |it| copy_in(it).contains(id));
    assert!(!copy_in(&published).contains(&key[10..50]));
    let (why, status) =
        (lab.cluster.report(&["why", "guarded"]), lab.cluster.call(&["status"]).ends(0));
    assert_eq!(why["subject"]["servedBy"], json!({ COMPUTE: FILES }));
    assert_holds(&status.stdout, "1 over the network");
    end(lab, &job, &["PostRun"]);
}

pub fn persistent_storage_passes_from_machine_to_machine(lab: &Lab) {
    let on = |name: &str, directive: &str, compute| {
        let job = Job::submit(&lab.cluster, name, &[directive]);
        job.run_on_once_proposed(&[compute]);
        job.reach(&["Setup", "DataIn", "PreRun"]);
        job
    };
    let path = |job: &Job| variable(lab, job, "DW_PERSISTENT_corpus");
    end(lab, &on("make", "create_persistent type=xfs capacity=64MiB name=corpus", VOLUMES), &[]);

    let writer = on("write", "persistentdw name=corpus", COMPUTE);
    assert_eq!(export_of(lab, "write")["node"], VOLUMES);
    lab.compute.sh(&format!("echo unsynced >{}/file", path(&writer)));
    end(lab, &writer, &["PostRun"]);

    // The storage's own node, another storage node, and two jobs on one compute.
    let readers = [&lab.volumes, &lab.files, &lab.compute, &lab.compute].into_iter().enumerate();
    let readers = readers.map(|(rank, it)| {
        (it, on(&format!("read-{rank}"), "persistentdw name=corpus readonly=true", it.name))
    });
    for (machine, job) in Vec::from_iter(readers) {
        assert_eq!(machine.sh(&format!("cat {}/file", path(&job))), "unsynced");
        machine.try_sh(&format!("touch {}/more", path(&job))).ends(1).says("Read-only");
        end(lab, &job, &["PostRun"]);
    }
    end(lab, &on("destroy", "destroy_persistent name=corpus", VOLUMES), &["PostRun", "DataOut"]);
}
