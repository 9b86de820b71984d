//! The command lines of etcd, the API server and the controller manager.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::certificates::{admission_configuration, certificate, key, name};
use crate::ports::Ports;
use crate::{Folder, Programs};

pub const ETCD: &str = "etcd";
pub const API_SERVER: &str = "kube-apiserver";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";

pub fn etcd(programs: &Programs, folder: &Folder, ports: Ports) -> Command {
    let (clients, peers) = (loopback(ports.etcd), loopback(ports.etcd_peer));
    let mut command = with_files(
        &programs.etcd,
        [
            ("--data-dir", folder.join("etcd")),
            ("--cert-file", certificate(folder, name::ETCD)),
            ("--key-file", key(folder, name::ETCD)),
            ("--trusted-ca-file", certificate(folder, name::INNER_AUTHORITY)),
            ("--peer-cert-file", certificate(folder, name::ETCD)),
            ("--peer-key-file", key(folder, name::ETCD)),
            ("--peer-trusted-ca-file", certificate(folder, name::INNER_AUTHORITY)),
        ],
    );
    command
        .args(["--client-cert-auth", "--peer-client-cert-auth", "--logger=zap", "--log-level=warn"])
        // It holds every write since its last snapshot in memory, by default up to 100,000.
        .args(["--snapshot-count=1000", "--max-snapshots=2", "--max-wals=2"])
        .args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients])
        .args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers])
        .arg(format!("--initial-cluster=default={peers}"));
    command
}

pub fn api_server(programs: &Programs, folder: &Folder, ports: Ports) -> Command {
    let mut command = with_files(
        &programs.api_server,
        [
            ("--etcd-cafile", certificate(folder, name::INNER_AUTHORITY)),
            ("--etcd-certfile", certificate(folder, name::API_SERVER_AS_CLIENT)),
            ("--etcd-keyfile", key(folder, name::API_SERVER_AS_CLIENT)),
            ("--tls-cert-file", certificate(folder, name::API_SERVER)),
            ("--tls-private-key-file", key(folder, name::API_SERVER)),
            ("--client-ca-file", certificate(folder, name::AUTHORITY)),
            ("--service-account-key-file", certificate(folder, name::SERVICE_ACCOUNTS)),
            ("--service-account-signing-key-file", key(folder, name::SERVICE_ACCOUNTS)),
            ("--admission-control-config-file", admission_configuration(folder)),
        ],
    );
    command
        .arg(format!("--etcd-servers={}", loopback(ports.etcd)))
        .arg(format!("--secure-port={}", ports.api))
        // etcd's database keeps every old version for up to twice this long, and never shrinks.
        .arg("--etcd-compaction-interval=30s")
        .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"])
        .args(["--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"])
        .args(["--anonymous-auth=false", "--authorization-mode=Node,RBAC", "--allow-privileged"])
        .arg("--service-account-issuer=https://kubernetes.default.svc")
        // Agents register their Nodes as Ready, so that taint would only be put on to be taken off.
        .arg("--disable-admission-plugins=TaintNodesByCondition");
    command
}

pub fn controller_manager(programs: &Programs, folder: &Folder) -> Command {
    let mut command =
        with_files(&programs.controller_manager, [("--kubeconfig", folder.kubeconfig())]);
    command
        .args(["--secure-port=0", "--leader-elect=false"])
        // The node controller records an Event for each new node, which is best over soon.
        .args(["--node-monitor-period=1s", "--kube-api-qps=200", "--kube-api-burst=200"])
        // No pod runs here, so the rest would have nothing to do.
        .arg("--controllers=garbagecollector,namespace,nodelifecycle");
    command
}

fn with_files(program: &Path, files: impl IntoIterator<Item = (&'static str, PathBuf)>) -> Command {
    let mut command = Command::new(program);
    for (flag, path) in files {
        command.arg(flag).arg(path);
    }
    command
}

fn loopback(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}
