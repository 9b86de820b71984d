//! What a machine's kernel can and cannot do.

use serde_json::json;

use super::{SAVE, SCRATCH, end, export_of, kept_for, mount_of, running};
use crate::support::machines::{COMPUTE, FILES, Lab, NEW_KERNEL, OLD_KERNEL};
use crate::support::{Job, assert_holds};

fn write_and_save(lab: &Lab, job: &Job, path: &str) {
    lab.compute.sh(&format!("mkdir {path}/out; echo done >{path}/out/result"));
    assert_eq!(end(lab, job, &["PostRun", "DataOut"]), "");
    assert_eq!(lab.cluster.read("saved/result"), "done\n");
}

pub fn tls_is_a_setting(lab: &Lab) {
    let (api, target) = (&lab.cluster.api, format!("NvmeTarget/{FILES}/nvme"));
    let is_given_away = |path: &str| {
        lab.compute
            .gives_away("confidential", &format!("echo confidential >{path}/note; sync -f {path}"))
    };
    let (job, path) = running(lab, "plain", &[SCRATCH], FILES);
    assert!(is_given_away(&path));
    end(lab, &job, &[]);

    lab.files.restart_unit("WARREN_NVME_TLS=true");
    api.wait(&target, |it| it["spec"]["problem"] == "tlshd is not running");
    for machine in [&lab.files, &lab.compute] {
        machine.sh("modprobe tls; cd /opt/tlshd
            ./tlshd --library-path usr/lib/x86_64-linux-gnu usr/sbin/tlshd -s -c etc/tlshd.conf >/state/tlshd.log 2>&1 &");
    }
    api.wait(&format!("NvmeHost/{COMPUTE}/nvme"), |it| it["spec"]["canEncrypt"] == true);
    let (job, path) = running(lab, "private", &[SCRATCH, SAVE], FILES);
    assert!(!is_given_away(&path));
    write_and_save(lab, &job, &path);
    lab.files.restart_unit("");
    api.wait(&target, |it| it["spec"]["tls"].is_null());
}

pub fn rdma_is_a_setting(lab: &Lab) {
    for machine in [&lab.files, &lab.compute] {
        machine.sh("modprobe rdma_rxe; rdma link add soft type rxe netdev eth1");
    }
    lab.files.restart_unit("WARREN_NVME_TRANSPORT=rdma");
    lab.cluster.api.wait(&format!("NvmeHost/{COMPUTE}/nvme"), |it| {
        it["spec"]["transports"] == json!(["tcp", "rdma"])
    });
    let (job, path) = running(lab, "direct", &[SCRATCH, SAVE], FILES);
    assert_eq!(lab.compute.sh("cat /sys/class/nvme/*/transport"), "rdma");
    assert!(export_of(lab, "direct")["sealedSecret"].is_string());
    write_and_save(lab, &job, &path);
    lab.files.restart_unit("");
}

pub fn an_old_kernel_is_served_only_on_a_trusted_network(lab: &Lab) {
    let (cluster, host) = (&lab.cluster, format!("NvmeHost/{COMPUTE}/nvme"));
    // The reboot loses what this job has not synced, which must not pass for its results.
    let (job, path) = running(lab, "rebooted", &[SCRATCH, SAVE], FILES);
    lab.compute.sh(&format!("mkdir {path}/out; sync -f {path}; echo lost >{path}/out/result"));
    lab.compute.reboot(OLD_KERNEL);
    cluster.api.wait(&mount_of("rebooted"), |it| it["status"]["severed"] == true);
    assert_holds(&end(lab, &job, &["PostRun", "DataOut"]), "may be incomplete");
    cluster.call(&["release", "--yes", &kept_for(lab, "LinkLost")]).ends(0);
    lab.files.sh(&cluster.expand("rm -rf @/saved"));

    cluster.api.wait(&host, |it| it["spec"]["canAuthenticate"].is_null());
    cluster.blames(&host, [&host, "kernel cannot authenticate", "nvmehosts"]);
    let job = Job::submit(cluster, "refused", &[SCRATCH]);
    job.run_on_once_proposed(&[COMPUTE]);
    job.place(64 << 20, &[(FILES, 1)]);
    assert_holds(&job.fail("Setup"), "--trust-network");
    end(lab, &job, &[]);

    lab.files.restart_unit("WARREN_TRUST_NETWORK=true");
    cluster.api.wait(&format!("NvmeTarget/{FILES}/nvme"), |it| it["spec"]["trustsNetwork"] == true);
    let (job, path) = running(lab, "trusted", &[SCRATCH, SAVE], FILES);
    write_and_save(lab, &job, &path);
    // As the last test, it need not put the lab back as it was.
    if crate::lanes::has_more("machines") {
        lab.files.restart_unit("");
        lab.compute.reboot(NEW_KERNEL);
    }
}
