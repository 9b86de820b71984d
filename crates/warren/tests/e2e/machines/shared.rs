//! `type=shared` between machines.

use serde_json::Value;

use super::{end, variable};
use crate::support::Job;
use crate::support::machines::{COMPUTE, FILES, Lab, Member, NEW_KERNEL, VOLUMES};

const USER: u32 = 4321;

/// Whether `user` on `machine` gets a connection to `address`, which is `HOST/PORT`.
fn connects(machine: &Member, user: u32, address: &str) -> bool {
    let call = format!(
        "setpriv --reuid {user} --regid {user} --clear-groups timeout 3 bash -c ': </dev/tcp/{address}'"
    );
    machine.try_sh(&call).status == Some(0)
}

pub fn it_is_closed_to_others_and_outlasts_its_masters_crash(lab: &Lab) {
    let (cluster, compute) = (&lab.cluster, &lab.compute);
    cluster.write("given", "staged\n");
    let directives = [
        "jobdw type=shared capacity=64MiB name=scratch",
        "copy_in source=@/given destination=$DW_JOB_scratch",
    ];
    let submit = |name: &str, directives: &[&str], data: &[(&str, usize)]| {
        let job = Job::submit(cluster, name, directives);
        job.run_on_once_proposed(&[COMPUTE]);
        job.place_in(
            &format!("{name}-0"),
            &[("mdt", 256 << 20, &[(FILES, 1)]), ("ost", 64 << 20, data)],
        );
        job.reach(&["Setup", "DataIn", "PreRun"]);
        let path = variable(lab, &job, "DW_JOB_scratch");
        (job, path)
    };

    let (job, _) = submit("closed", &directives[..1], &[(FILES, 1)]);
    let listeners = |machine: &Member| {
        let listed = machine.sh("ss -Hltnp | grep '(\"mfs' | tr -s ' ' | cut -d' ' -f4 | tr : /");
        Vec::from_iter(listed.lines().map(String::from))
    };
    let (servers, local): (Vec<_>, Vec<_>) =
        listeners(&lab.files).into_iter().partition(|it| it.starts_with("10.77.0.1/"));
    let [proxy] = <[_; 1]>::try_from(listeners(compute)).unwrap();
    assert_eq!((servers.len(), local.len()), (3, 2), "{servers:?} {local:?}");
    for address in &servers {
        let attempts = [(compute, 0), (compute, USER), (&lab.files, USER), (&lab.volumes, 0)];
        assert_eq!(
            attempts.map(|(it, user)| connects(it, user, address)),
            [true, false, false, false]
        );
    }
    for (machine, address) in local.iter().map(|it| (&lab.files, it)).chain([(compute, &proxy)]) {
        assert_eq!([0, USER].map(|user| connects(machine, user, address)), [true, false]);
    }
    let ports =
        cluster.api.list("NnfNodeStorage")[0]["spec"]["sharedServer"]["location"]["ports"].take();
    for user in [USER, 0] {
        // The master has the first two, and leaves its own turn at a chunk server's port unused.
        let listen = format!(
            "setpriv --reuid {user} --regid {user} --clear-groups busybox nc -l -p {}",
            ports[2]
        );
        lab.files.sh(&format!("{listen} >/dev/null 2>&1 & echo $! >/run/listener.pid"));
        lab.files.until(&format!("ss -ltn | grep :{}", ports[2]));
        assert_eq!(connects(compute, 0, &format!("10.77.0.1/{}", ports[2])), user == 0);
        lab.files.try_sh("kill $(</run/listener.pid)");
        lab.files.await_death("listener");
    }
    job.reach(&["PostRun"]);
    assert!(!connects(compute, 0, &servers[0]));
    end(lab, &job, &[]);

    let save = "copy_out source=$DW_JOB_scratch/out destination=@/";
    let (job, path) =
        submit("hardy", &[&directives[..], &[save]].concat(), &[(FILES, 1), (VOLUMES, 1)]);
    compute.sh(&format!(
        "cd {path}; mkdir out; cp given out; head -c 1M /dev/urandom >/tmp/data
         for name in 1 2 3 4; do dd if=/tmp/data of=out/$name conv=fsync bs=1M status=none; done
         exec 4>out/open; cat /tmp/data >&4; sync out/open
         (until [ -e /tmp/off ]; do echo more >&4; sleep 0.2; done
          cp /tmp/data out/during && touch /tmp/written) >/dev/null 2>&1 &"
    ));
    lab.files.power_off();
    compute.sh("touch /tmp/off");
    cluster.api.await_any("ClientMount", |it| it["status"]["unreachable"][0] == FILES);
    cluster.blames(&job.path, ["ClientMount/", "and flash-a is down", "firewall"]);
    lab.files.boot(NEW_KERNEL);
    compute.until("test -e /tmp/written");
    assert_eq!(end(lab, &job, &["PostRun", "DataOut"]), "");
    assert_eq!(cluster.read("out/given"), "staged\n");
    let digest = compute.sh("md5sum </tmp/data");
    for name in ["1", "2", "3", "4", "open", "during"] {
        let saved = lab.files.sh(&cluster.expand(&format!("head -c 1M @/out/{name} | md5sum")));
        assert_eq!(saved, digest, "{name}");
    }
    assert_eq!(cluster.report(&["kept"]), Value::Array(Vec::new()));
}
