//! Two replicas of the operator that elect a leader, as those of an installed cluster do.

use std::fs;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use warren_host::process::Signal;
use warren_install::{DEFAULT_NAMESPACE, OPERATOR, access};
use warren_kit::webhook::NAME;

use super::process::{Handle, Launch, Supervised};
use super::proxy::Shared;
use crate::support::Cluster;

const LEADING: &str = "leading, as";
/// Several times as long as a Lease lasts.
const DEADLINE: Duration = Duration::from_secs(60);
/// The old leader wakes while the new one is in the middle of its first passes.
const OVERLAP: Duration = Duration::from_millis(300);

pub struct Replicas<'a> {
    cluster: &'a Cluster,
    leader: Supervised,
    standby: Supervised,
}

impl<'a> Replicas<'a> {
    /// They take the place of a lone operator, which must have ended.
    pub fn start(cluster: &'a Cluster, lone: &Launch, shared: &Arc<Shared>) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        install(cluster);
        route_admission(cluster, port);
        let launch = |name: &str, port: u16| {
            let mut launch = lone.clone();
            launch.name = name.into();
            let at = launch.arguments.iter().position(|it| it == "--webhook-client-ca").unwrap();
            let own = [
                format!("--namespace={DEFAULT_NAMESPACE}"),
                format!("--webhook-address=127.0.0.1:{port}"),
            ];
            launch.arguments.splice(at..at + 2, own);
            launch
        };
        let successor = cluster.dir().join("log/standby.log");
        let freeze = move |leader: &Handle| {
            leader.signal(Signal::STOP);
            let (leader, successor, began) = (leader.clone(), successor.clone(), Instant::now());
            std::thread::spawn(move || {
                while !fs::read_to_string(&successor).unwrap().contains(LEADING) {
                    assert!(began.elapsed() < DEADLINE, "the standby has not taken over");
                    std::thread::sleep(Duration::from_millis(100));
                }
                std::thread::sleep(OVERLAP);
                leader.signal(Signal::CONT);
            });
        };
        let leader = launch("leader", port).start(cluster, shared, freeze);
        cluster.await_log("leader", LEADING);
        let standby = launch("standby", 0).start(cluster, shared, Handle::kill);
        Self { cluster, leader, standby }
    }

    /// Leaves the cluster ready for a lone operator.
    pub fn stop(self, was_deposed: bool) {
        let Self { cluster, leader, standby } = self;
        if was_deposed {
            cluster.await_log("leader", "no longer leading");
        }
        assert_eq!(fs::read_to_string(&standby.log).unwrap().contains(LEADING), was_deposed);
        [leader, standby].iter().for_each(Supervised::assert_sound);
        cluster.api.patch(&configuration(), json!({ "webhooks": null })).unwrap();
        for kind in ["Lease", "Service"] {
            cluster.api.delete(&format!("{kind}/{DEFAULT_NAMESPACE}/{OPERATOR}"));
        }
    }
}

/// The namespace that replicas run in, and their right to its Lease.
fn install(cluster: &Cluster) {
    let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": DEFAULT_NAMESPACE } });
    let items = [vec![namespace], access::accounts(DEFAULT_NAMESPACE)].concat();
    let file = cluster.root.join("accounts.json");
    fs::write(&file, json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string())
        .unwrap();
    cluster.kubectl(&["apply", "-f", file.to_str().unwrap()]).ends(0);
}

fn configuration() -> String {
    format!("MutatingWebhookConfiguration//{NAME}")
}

/// A replica's certificate is for a Service. With no pods here, that is another name for loopback.
fn route_admission(cluster: &Cluster, port: u16) {
    let api = &cluster.api;
    let alias = json!({ "spec": { "type": "ExternalName", "externalName": "localhost" } });
    api.create(&format!("Service/{DEFAULT_NAMESPACE}/{OPERATOR}"), alias).unwrap();
    let mut hooks: Value = api.get(&configuration())["webhooks"].take();
    for client in hooks.as_array_mut().unwrap().iter_mut().map(|it| &mut it["clientConfig"]) {
        let path = format!("/{}", client["url"].as_str().unwrap().rsplit('/').next().unwrap());
        *client = json!({
            "service": { "namespace": DEFAULT_NAMESPACE, "name": OPERATOR, "port": port, "path": path },
        });
    }
    api.patch(&configuration(), json!({ "webhooks": hooks })).unwrap();
}
