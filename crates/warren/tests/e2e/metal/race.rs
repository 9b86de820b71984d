//! More machines than servers.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;

impl Site<'_> {
    /// Waits until every machine has settled, and returns each server's, as both sides have it.
    fn claims(&self) -> BTreeMap<String, String> {
        let mut claims = BTreeMap::new();
        for name in self.api.list(MACHINE).iter().map(name_of) {
            let machine = self.wait(MACHINE, &name, |it| {
                let status = &it["status"];
                status["instanceState"] == "Provisioning"
                    || status["errorMessage"].as_str().is_some_and(|it| it.contains("30 claimed"))
            });
            if let Some(server) = machine["spec"]["hardwareName"].as_str() {
                assert_eq!(claims.insert(server.to_owned(), name), None, "{server} has two owners");
            }
        }
        let labelled = |it: &Value| {
            (name_of(it), it["metadata"]["labels"][OWNER].as_str().unwrap().to_owned())
        };
        let imaged =
            |it: &Value| (it["spec"]["hardwareRef"].as_str().unwrap().to_owned(), name_of(it));
        assert_eq!(BTreeMap::from_iter(self.api.list("Hardware").iter().map(labelled)), claims);
        assert_eq!(BTreeMap::from_iter(self.api.list(WORKFLOW).iter().map(imaged)), claims);
        claims
    }
}

pub fn fifty_machines_share_thirty_servers_through_crashes(cluster: &Cluster) {
    let (site, api) = (Site::ready(cluster, "racing", "v1beta2"), &cluster.api);
    site.wait("TinkerbellCluster", "site", |it| it["status"]["ready"] == true);
    site.patch("Cluster", "site", json!({ "spec": { "paused": true } }));
    let servers =
        Vec::from_iter((0..30).map(|n| site.add_server(&format!("hw-{n:02}"), json!({}))));
    (0..50).for_each(|n| site.add_machine(&format!("m-{n}"), json!({})));
    site.patch("Cluster", "site", json!({ "spec": { "paused": false } }));
    for server in ["hw-01", "hw-12", "hw-24"] {
        site.wait("Hardware", server, |it| it["metadata"]["labels"][OWNER].is_string());
        cluster.restart("operator", &[]);
    }
    let first = site.claims();
    for server in &servers {
        let history = api.history(&site.path("Hardware", &name_of(server)), server);
        assert!(
            history.iter().all(|it| it["metadata"]["labels"][OWNER] == first[&name_of(server)])
        );
    }

    let leaving = Vec::from_iter(first.iter().take(10));
    leaving.iter().for_each(|(_, machine)| api.start_deleting(&site.path(MACHINE, machine)));
    for (position, (server, machine)) in leaving.iter().enumerate() {
        site.end_job(machine, "Completed");
        if position == 4 {
            cluster.restart("operator", &[]);
        }
        site.wait(MACHINE, machine, Value::is_null);
        let taken = site.wait("Hardware", server, |it| it["metadata"]["labels"][OWNER].is_string());
        site.await_state(
            taken["metadata"]["labels"][OWNER].as_str().unwrap(),
            "Provisioning",
            server,
        );
    }
    let kept = site.claims().into_iter().filter(|(server, machine)| first[server] == *machine);
    assert_eq!(kept.count(), 20);
    site.finish();
}
