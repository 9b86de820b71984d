//! Nodes, and what the whole machine shares.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Fields;
use crate::kind::Kind;
use crate::object::{Facts, Health, Id, Object, Role, Wait};
use crate::text::{few, plain};

/// That of the Storages.
pub const NAMESPACE: &str = "default";
const UPGRADE_LABEL: &str = "nvidia.com/gpu-driver-upgrade-state";
const UPGRADE_RECORD: &str = "warren.internal/driver-upgrade";
/// Three times what a standby waits, which leaves room for a clock that is a little off.
const LEASE_LAPSES_AFTER: SignedDuration = SignedDuration::from_secs(45);

pub fn storage_node(object: &mut Object, json: &Value) {
    let (status, state) = (&json["status"], json["status"]["status"].text());
    let health = match &*state {
        "Ready" | "" => Health::Ready,
        "Starting" => Health::Working,
        "Disabled" | "Drained" => Health::Warning,
        _ => Health::Failed,
    };
    object.is(health, if state.is_empty() { "not managed" } else { &state });
    (object.cause, object.reason) = (status["message"].text(), state);
    if object.reason == "Disabled" && json["spec"]["state"] == "Enabled" {
        object.reason = "NodeDisabled".into();
    }
    object.node = Some(object.id.name.clone());
    // The layout is made from the nodes, and is not held up by one.
    object.owners.clear();

    let link = |it: &Value| {
        let is_up = it["status"].is_null() || it["status"] == "Ready";
        (it["name"].text(), if is_up { Health::Ready } else { Health::Failed })
    };
    let computes = Vec::from_iter(status["access"]["computes"].items().map(link));
    let lost = Vec::from_iter(computes.iter().filter(|it| it.1 != Health::Ready).map(|it| &it.0));
    if health == Health::Ready && !lost.is_empty() {
        (object.health, object.reason) = (Health::Warning, "ComputesOffline".into());
        object.cause = format!("it cannot reach {}", few(&lost));
        object.names = lost.iter().map(|name| Id::new(Kind::Node, "", name)).collect();
    } else if health == Health::Ready && !object.cause.is_empty() {
        (object.health, object.reason) = (Health::Warning, "Unaccounted".into());
    }
    if ["Offline", "NotPresent", "ComputesOffline"].contains(&&*object.reason) {
        object.wait = Wait::Overdue;
    }
    let hosts = std::iter::once(&object.id.name).chain(computes.iter().map(|it| &it.0));
    object.needs = hosts.map(|name| Id::new(Kind::Node, "", name)).collect();
    object.facts = Facts::Rack { total_bytes: status["capacity"].number(), computes };
}

/// What a storage node's agent says. Its Storage passes on all but the drives' health.
pub fn report(object: &mut Object, json: &Value) {
    let status = &json["status"];
    object.state = status["status"].text();
    object.parent = Some(Id::new(Kind::Storage, NAMESPACE, &json["spec"]["name"].text()));
    let is_ailing = |it: &Value| it["health"] == "Warning" || it["health"] == "Critical";
    if is_ailing(status) {
        let describe = |it: &Value| {
            format!("the drive {} has the health {}", it["id"].text(), it["health"].text())
        };
        let drives = few(status["drives"].items().filter(|it| is_ailing(it)).map(describe));
        object.is(Health::Warning, status["health"].text());
        object.cause = if drives.is_empty() {
            "its agent cannot look at the pool's drives".into()
        } else {
            drives
        };
    }
    let (used_bytes, free) = (status["capacityAllocated"].number(), status["capacity"].number());
    object.facts = Facts::Pool { used_bytes, total_bytes: used_bytes.saturating_add(free) };
}

pub fn node(object: &mut Object, json: &Value) {
    let (ready, upgrade) = (json.condition("Ready"), json.label(UPGRADE_LABEL).text());
    (object.node, object.state) = (Some(object.id.name.clone()), "Ready".into());
    object.since = ready["lastTransitionTime"].time().or(object.since);
    if ready["status"] != "True" {
        object.is(Health::Failed, "NotReady");
        let said = ready["message"].text();
        let colon = if said.is_empty() { "" } else { ": " };
        object.cause = format!("the Node {} is not Ready{colon}{said}", object.id.name);
        (object.role, object.wait) = (Some(Role::Agent), Wait::Overdue);
    } else if !["", "upgrade-done", "upgrade-required"].contains(&&*upgrade) {
        let record = json.annotation(UPGRADE_RECORD).as_str().unwrap_or_default();
        let record: Value = serde_json::from_str(record).unwrap_or_default();
        object.is(
            if upgrade == "upgrade-failed" { Health::Failed } else { Health::Working },
            &upgrade,
        );
        (object.cause, object.reason, object.wait) = (record["note"].text(), upgrade, Wait::Long);
        let began = record["since"].as_i64().and_then(|it| Timestamp::from_second(it).ok());
        object.since = began.or(object.since);
    }
}

pub fn lease(object: &mut Object, json: &Value) {
    object.state = format!("held by {}", json["spec"]["holderIdentity"].text());
    (object.role, object.since) =
        (Some(Role::Operator), json["spec"]["renewTime"].time().or(object.since));
    if let Some(lapses) = object.since.and_then(|it| it.checked_add(LEASE_LAPSES_AFTER).ok()) {
        object.facts = Facts::Lease { lapses };
    }
}

pub fn ports(object: &mut Object, json: &Value) {
    let status = &json["status"];
    let refused = |why: &str| {
        let grants = status["allocations"].items().filter(|grant| grant["status"] == why);
        few(grants.map(|grant| grant["requester"]["name"].text()))
    };
    let (short, unserved) = (refused("InsufficientResources"), refused("InvalidConfiguration"));
    object.cause = if !short.is_empty() {
        format!("too few ports are free for {short}")
    } else if !unserved.is_empty() {
        format!("its list of ports is missing or malformed, so it has none for {unserved}")
    } else {
        return object.is(Health::Ready, status["status"].text());
    };
    object.is(Health::Warning, "short of ports");
}

pub fn global_file_system(object: &mut Object, json: &Value) {
    object.state = format!("at {}", json["spec"]["mountRoot"].text());
    for (namespace, wanted) in json["spec"]["namespaces"].as_object().into_iter().flatten() {
        let made = &json["status"]["namespaces"][namespace]["modes"];
        let mut modes =
            wanted["modes"].items().map(|mode| &made[mode.as_str().unwrap_or_default()]);
        if let Some(pending) = modes.find(|mode| mode["state"] != "Ready") {
            object.is(Health::Working, "Pending");
            object.cause = match pending["message"].text() {
                none if none.is_empty() => {
                    format!("it has no claim yet in the namespace {}", plain(namespace))
                }
                message => message,
            };
        }
    }
}
