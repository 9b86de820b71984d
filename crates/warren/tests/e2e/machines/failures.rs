//! Links, computes and storage nodes that fail under a job.

use serde_json::{Value, json};

use super::{SAVE, SCRATCH, end, export_of, kept_for, mount_of, running, variable};
use crate::support::machines::{COMPUTE, FILES, Lab, NEW_KERNEL, VOLUMES};
use crate::support::{Job, assert_holds};

fn await_link(lab: &Lab, is_down: bool) {
    lab.cluster.api.await_any("NnfNodeBlockStorage", |block| {
        (block["status"]["allocations"][0]["accesses"][COMPUTE]["linkDown"] == true) == is_down
    });
}

pub fn a_job_outlasts_its_link_its_agents_its_operator_and_its_storage_node(lab: &Lab) {
    let (cluster, compute) = (&lab.cluster, &lab.compute);
    let (job, path) = running(lab, "hardy", &[SCRATCH, SAVE], FILES);
    compute.sh(&format!("mkdir {path}/out; head -c 4M /dev/urandom >/tmp/data"));
    // Its writes are done as far as the compute can tell, but nothing has flushed them.
    let write =
        |name: &str| format!("dd if=/tmp/data of={path}/out/{name} bs=1M oflag=direct status=none");
    let begin = |name: &str| {
        compute.sh(&format!("({} && touch /tmp/{name}) >/dev/null 2>&1 &", write(name)))
    };

    compute.unplugged(|| {
        begin("cut");
        await_link(lab, true);
        cluster.blames(
            &job.path,
            [&mount_of("hardy"), "between compute and flash-a is down", "firewall"],
        );
        let host = format!("NvmeHost/{COMPUTE}/nvme");
        cluster.api.wait(&host, |it| it["spec"]["unreachable"] == json!([FILES, VOLUMES]));
        cluster.blames(&host, [&host, "compute gets no answer from flash-a", "firewall"]);
        compute.sh("test ! -e /tmp/cut");
    });
    compute.until("test -e /tmp/cut");
    await_link(lab, false);

    let earlier = export_of(lab, "hardy");
    cluster.restart("operator", &[]);
    compute.restart_unit("");
    cluster.api.wait(&mount_of("hardy"), |it| {
        let export = &it["spec"]["mounts"][0]["device"]["export"];
        export["sealedTo"] != earlier["sealedTo"] && export["id"] == earlier["id"]
    });

    compute.sh(&write("before"));
    lab.files.power_off();
    begin("during");
    lab.files.boot(NEW_KERNEL);
    compute.until("test -e /tmp/during");

    assert_eq!(end(lab, &job, &["PostRun", "DataOut"]), "");
    let digest = compute.sh("md5sum </tmp/data");
    for name in ["cut", "before", "during"] {
        assert_eq!(
            lab.files.sh(&cluster.expand(&format!("md5sum <@/saved/{name}"))),
            digest,
            "{name}"
        );
    }
}

pub fn a_frozen_compute_is_cut_off_but_one_with_a_silent_agent_is_not(lab: &Lab) {
    let (cluster, compute) = (&lab.cluster, &lab.compute);
    compute.sh("echo 360000 >/proc/sys/vm/dirty_writeback_centisecs");
    let (job, path) = running(lab, "frozen", &[SCRATCH, SAVE], FILES);
    compute.kill_agent(COMPUTE);
    job.ask("PostRun");
    assert_holds(job.outcome("PostRun")["message"].as_str().unwrap(), "for compute to unmount");
    compute.sh(&format!(
        "mkdir {path}/out; echo synced >{path}/out/result; sync -f {path}
         echo dirty! | dd of={path}/out/result conv=notrunc status=none"
    ));

    let name = compute.frozen(|| {
        job.reach(&["PostRun", "DataOut"]);
        assert_holds(&end(lab, &job, &[]), "may be incomplete, since compute was cut off");
        assert_eq!(cluster.read("saved/result"), "synced\n");
        kept_for(lab, "LinkLost")
    });
    compute.sh(&format!(
        "echo 500 >/proc/sys/vm/dirty_writeback_centisecs; sync -f {path} >/dev/null 2>&1 &"
    ));
    compute.start_unit("");
    cluster.api.wait(&mount_of("frozen"), Value::is_null);
    cluster.call(&["release", &name, "--to", "rescued"]).ends(0);
    assert_eq!(lab.files.sh(&cluster.expand("cat $(grep -rl . @/rescued)")), "synced");
}

pub fn writes_that_a_crash_may_have_lost_are_never_taken_for_saved(lab: &Lab) {
    let (job, path) = running(lab, "volatile", &[SCRATCH, SAVE], VOLUMES);
    lab.compute.sh(&format!("mkdir {path}/out; echo synced >{path}/out/result; sync -f {path}"));
    lab.volumes.power_off();
    lab.compute.sh(&format!("echo lost >>{path}/out/result"));
    job.ask("PostRun");
    lab.volumes.boot(NEW_KERNEL);
    assert_holds(&end(lab, &job, &["PostRun", "DataOut"]), "may be incomplete");
    assert_eq!(lab.cluster.read("saved/result"), "synced\n");
    lab.cluster.call(&["release", "--yes", &kept_for(lab, "LinkLost")]).ends(0);
    lab.cluster.api.wait(&mount_of("volatile"), Value::is_null);
}

pub fn a_storage_node_that_is_given_up_holds_no_job_and_loses_no_data(lab: &Lab) {
    let cluster = &lab.cluster;
    let job = Job::submit(cluster, "bereft", &[SCRATCH, SAVE]);
    job.run_on_once_proposed(&[COMPUTE, VOLUMES]);
    job.place(64 << 20, &[(FILES, 1), (VOLUMES, 1)]);
    job.reach(&["Setup", "DataIn", "PreRun"]);
    let path = variable(lab, &job, "DW_JOB_scratch");
    for machine in [&lab.compute, &lab.volumes] {
        machine.sh(&format!(
            "mkdir {path}/out; echo done >{path}/out/{}; sync -f {path}",
            machine.name
        ));
    }
    let give_up = || cluster.call(&["abandon", "--storage", "--yes", FILES]);
    give_up().ends(1).says("its agent is running");

    lab.files.power_off();
    lab.compute.sh(&format!(
        "(echo more >{path}/more; sync {path}/more || touch /tmp/failed) >/dev/null 2>&1 &"
    ));
    give_up().ends(0);
    lab.compute.until("test -e /tmp/failed");
    job.reach(&["PostRun"]);
    job.ask("DataOut");
    job.hear("flash-a has been given up");
    end(lab, &job, &[]);
    cluster.call(&["release", "--stage-out", &kept_for(lab, "CopyFailed")]).ends(0);
    assert_eq!(cluster.read("saved/flash-b"), "done\n");
    cluster.api.wait(&mount_of("bereft"), Value::is_null);

    lab.files.boot(NEW_KERNEL);
    let report = cluster
        .api
        .wait(&format!("NnfNode/{FILES}/nnf-nlc"), |it| it["status"]["unaccounted"].is_array());
    let [id, image] =
        ["id", "location"].map(|it| report["status"]["unaccounted"][0][it].as_str().unwrap());
    let rescue = format!(
        "mkdir /rescue; mount -o loop,ro {image} /rescue; cat /rescue/out/compute; umount /rescue"
    );
    assert_eq!(lab.files.sh(&rescue), "done");
    cluster.call(&["pool", FILES, "--free", id, "--yes"]).ends(0);
}
