//! What the `lvm` and `nvme` pools both promise.

use serde_json::{Value, json};

use super::{Guest, SHARED, STRIPED, storage_path};
use crate::support::Job;

const NODES: [&str; 2] = [STRIPED, SHARED];

/// Runs `test` for the two pools at once.
fn on_each(test: impl Fn(&'static str) + Sync) {
    std::thread::scope(|scope| {
        NODES.map(|node| scope.spawn(|| test(node))).map(|t| t.join().unwrap())
    });
}

pub fn raw_storage_shows_no_earlier_bytes(guest: &Guest) {
    on_each(|node| {
        // The second gets the extents or the namespaces that the first has filled.
        let places = [1, 2].map(|_| {
            let (job, path) = guest.run(node, "jobdw type=raw capacity=24MiB name=bare", node);
            let made = guest.on_node("NnfNodeStorage", node)["status"]["allocations"][0].take();
            let [group, name] =
                ["volumeGroup", "logicalVolume"].map(|key| made[key].as_str().unwrap());
            let extents = guest.sh(&format!(
                "[ $(blockdev --getsize64 {path}) = $((24 << 20)) ]; cmp -n 24M {path} /dev/zero
                 head -c 24M /programs/warren | dd of={path} bs=1M iflag=fullblock conv=fsync
                 lvs --noheadings -o devices {group}/{name} | grep -o '([0-9]*)' | sort"
            ));
            let devices =
                guest.on_node("NnfNodeBlockStorage", node)["status"]["allocations"][0]["devices"]
                    .take();
            job.finish();
            (extents, devices)
        });
        assert_eq!(places[0], places[1]);
    });
}

pub fn gfs2_holds_its_capacity(guest: &Guest) {
    // Drives that other hosts can reach get cluster locking by default, and there is no cluster.
    let lines = json!({ "mkfs": "-j 2 -p lock_nolock -t $CLUSTER_NAME:$LOCK_SPACE $DEVICE" });
    let profile = "NnfStorageProfile/nnf-system/alone";
    guest
        .api()
        .create(profile, json!({ "data": { "gfs2Storage": { "commandlines": lines } } }))
        .unwrap();
    on_each(|node| {
        let profile = if node == SHARED { "profile=alone" } else { "" };
        let directive = format!("jobdw type=gfs2 capacity=250MiB name=scratch {profile}");
        let (job, path) = guest.run(node, &directive, node);
        let seen = guest.sh(&format!("cd {path}; findmnt -no FSTYPE .; fallocate -l 250MiB all"));
        assert_eq!(seen, "gfs2");
        job.finish();
    });
    guest.api().delete(profile);
}

pub fn sealed_storage_is_read_only_and_keeps_its_space(guest: &Guest) {
    on_each(|node| {
        let (job, path) = guest.run(node, "jobdw type=xfs capacity=100MiB name=scratch", node);
        let reserved = || {
            guest.on_node("NnfNodeBlockStorage", node)["status"]["allocations"][0]["capacityAllocated"].take()
        };
        let before = reserved();
        guest.sh(&format!("echo saved | dd of={path}/result conv=fsync"));
        job.go(&["PostRun"]);

        let (storage, access) = (
            format!("NnfStorage/default/{node}-0"),
            format!("NnfAccess/default/{node}-0-computes"),
        );
        guest.api().patch(&storage, json!({ "spec": { "sealed": true } })).unwrap();
        guest.api().patch(&access, json!({ "spec": { "desiredState": "mounted" } })).unwrap();
        guest.api().wait(&access, |it| {
            it["status"]["state"] == "mounted" && it["status"]["ready"] == true
        });
        let options =
            guest.sh(&format!("grep -qx saved {path}/result; findmnt -no OPTIONS {path}"));
        assert!(options.starts_with("ro,"), "{options}");
        assert_eq!(options.contains("norecovery"), node == SHARED, "{options}");
        assert_eq!(reserved(), before);
        job.finish();
    });
}

pub fn an_agent_may_be_killed_between_a_command_and_its_record(guest: &Guest) {
    on_each(|node| {
        let (making, removing): (&[_], &[_]) = match node {
            STRIPED => (&["lvm lvcreate", "mkfs.xfs"], &["lvm lvremove"]),
            _ => (&["nvme create-ns", "mkfs.xfs"], &["nvme delete-ns"]),
        };
        // Stands before the real program once, and kills the agent before it can note the outcome.
        let set_trap = |command: &str| {
            let (program, verb) = command.split_once(' ').unwrap_or((command, ""));
            guest.sh(&format!(
                r#"mkdir -p /traps/{node}; cat >/traps/{node}/new <<END
#!/bin/bash
[[ \$1 = {verb}* ]] || exec $(command -v {program}) "\$@"
$(command -v {program}) "\$@"
rm /traps/{node}/{program}; kill -9 \$(</run/{node}.pid)
END
                chmod +x /traps/{node}/new; mv /traps/{node}/new /traps/{node}/{program}"#
            ));
        };
        let crash_through = |job: &Job, state, commands: &[&str]| {
            set_trap(commands[0]);
            job.ask(state);
            for next in commands[1..].iter().map(Some).chain([None]) {
                guest.await_death(node);
                next.into_iter().for_each(|command| set_trap(command));
                guest.start_agent(node);
            }
            job.go(&[state]);
        };
        let job = guest.propose(node, "jobdw type=xfs capacity=100MiB name=scratch", node, &[node]);
        crash_through(&job, "Setup", making);
        let path = storage_path(&job.go(&["DataIn", "PreRun"]));
        guest.sh(&format!("fallocate -l 100MiB {path}/all"));
        crash_through(&job, "Teardown", removing);
        job.finish();
    });
}

pub fn data_outlives_a_reboot_that_renumbers_the_drives_but_not_a_purge(guest: &Guest) {
    let use_it = |node: &str| guest.run(node, &format!("persistentdw name={node}"), node);
    on_each(|node| {
        let directive = format!("create_persistent type=xfs capacity=100MiB name={node}");
        let job = guest.propose(node, &directive, node, &[node]);
        job.go(&Job::STATES[1..]);
        job.finish();
    });
    let jobs = NODES.map(use_it);
    for (node, (_, path)) in NODES.iter().zip(&jobs) {
        guest.sh(&format!("head -c 3M /programs/warren >{path}/kept; sync {path}/kept {path}"));
        let uid = guest.on_node("NnfNodeStorage", node)["metadata"]["uid"].take();
        let is_mirrored = |copy: &Value| {
            let Some(text) = copy["status"]["data"]["warren"]["pool.json"].as_str() else {
                return false;
            };
            let record: k8s_openapi::ByteString = serde_json::from_value(json!(text)).unwrap();
            let record: Value = serde_json::from_slice(&record.0).unwrap();
            record["volumes"][format!("{}-0", uid.as_str().unwrap())]["ready"] == true
        };
        guest.api().wait(&format!("NnfNodeECData/{node}/ec-data"), is_mirrored);
    }

    let names = || guest.sh("for serial in flash-a disk-a; do controller $serial; done");
    let (before, block) = (names(), guest.on_node("NnfNodeBlockStorage", SHARED));
    NODES.into_iter().for_each(|node| guest.kill_agent(node));
    guest.reset();
    assert!(names().lines().zip(before.lines()).all(|(now, then)| now != then));

    // The paths that the nvme pool was made with now lead to drives of the other pool.
    let agent = "warren agent --kubeconfig /state/kubeconfig --pool nvme:$(cat /state/paths)";
    guest.try_sh(agent).ends(1).says("name them by serial number");
    guest.sh("echo flash-a,flash-b >/state/paths");
    guest.start_agents();
    let path =
        format!("NnfNodeBlockStorage/{SHARED}/{}", block["metadata"]["name"].as_str().unwrap());
    let after =
        guest.api().wait(&path, |b| b["status"]["podStartTime"] != block["status"]["podStartTime"]);
    let [then, now] = [&block, &after].map(|block| &block["status"]["allocations"][0]);
    assert_eq!(then["devices"], now["devices"]);
    assert_ne!(then["accesses"][SHARED]["devicePaths"], now["accesses"][SHARED]["devicePaths"]);

    for (_, path) in &jobs {
        guest.sh(&format!(
            "until mountpoint -q {path}; do sleep 1; done
             head -c 3M /programs/warren | cmp - {path}/kept"
        ));
    }

    // The pools are those of two local clusters.
    let down = |options: &str| {
        guest.sh(&format!(
            "for node in {STRIPED} {SHARED}; do
                 mkdir -p -m 700 /up/$node; cp /state/$node.json /up/$node/cluster.json
                 warren down --dir /up/$node {options}
             done
             cd /state; echo $(grep -c ' /mnt' /proc/mounts) $(ls /dev/mapper) $(lvs --noheadings -o name | wc -l) */made/*"
        ))
    };
    NODES.into_iter().for_each(|node| guest.kill_agent(node));
    let namespaces = "flash-a/made/1 flash-a/made/5 flash-b/made/1 flash-b/made/5";
    assert_eq!(down(""), format!("0 control flash-warren--record 4 {namespaces}"));
    assert_eq!(down("--purge"), "0 control 1 */made/*");
    let theirs = "lvchange -ay flash/theirs; head -c 8 /dev/mapper/flash-theirs";
    assert_eq!(guest.sh(theirs), "precious");

    NODES.into_iter().for_each(|node| guest.start_agent(node));
    NODES.into_iter().for_each(|node| guest.await_agent(node));
    jobs.into_iter().for_each(|(job, _)| job.finish());
    on_each(|node| {
        let job = Job::submit(&guest.cluster, node, &[&format!("destroy_persistent name={node}")]);
        job.go(&Job::STATES);
        job.finish();
    });
}
