//! What a Storage says of its node. All of it is pure.

use warren_api::dws::{
    AccessProtocol, AttachedCompute, AttachedNode, ResourceStatus, Storage, StorageDevice,
    StorageMedium, StorageState, StorageStatus,
};
use warren_api::nnf::{DriveStatus, NnfNodeStatus, ServerStatus};

const DRAIN_TAINT_PREFIX: &str = "cray.nnf.node.drain";
const DISABLED: &str = "an administrator has disabled it";
const ABANDONED: &str =
    "an administrator has given it up; it returns to service if its agent starts";
const FENCED: &str = "it has been fenced; reboot it, then disable this Storage and enable it again";

pub struct Observed<'a> {
    pub name: &'a str,
    pub is_disabled: bool,
    /// By the NnfNode's own switch. Unlike the Storage's, that one lifts no fence.
    pub is_node_disabled: bool,
    pub is_abandoned: bool,
    pub drain_reason: Option<&'a str>,
    pub report: Option<&'a NnfNodeStatus>,
    /// The keys of its Kubernetes Node's taints.
    pub taints: Vec<&'a str>,
    /// From the layout and not the report, so that they are known while the node is down.
    pub computes: Vec<&'a AttachedCompute>,
    pub is_offline: &'a dyn Fn(&str) -> bool,
}

/// Whether an administrator has disabled the node and now enabled it, which lifts a fence. A node
/// can also report itself as Disabled, so it is the message that tells.
pub fn was_just_enabled(storage: &Storage) -> bool {
    storage.spec.state == StorageState::Enabled
        && storage.status.as_ref().is_some_and(|status| status.message == DISABLED)
}

pub fn describe(mut node: Observed) -> StorageStatus {
    let (condition, message) = condition(&node);
    let mut status = StorageStatus::default()
        .with_status(condition)
        .with_message(message)
        .with_drain_reason(node.drain_reason.map(String::from))
        .with_medium(StorageMedium::Nvme);
    if let Some(report) = node.report {
        status.reboot_required = report.fenced;
        status.capacity = report.capacity.saturating_add(report.capacity_allocated);
        status.device_unit = report.device_unit;
        status.unaccounted_bytes =
            report.unaccounted.iter().map(|it| it.bytes).fold(0, u64::saturating_add);
        status.devices = report.drives.iter().map(device).collect();
    }

    let attached = |name: &str, reported| {
        let link = if (node.is_offline)(name) { ResourceStatus::Offline } else { reported };
        AttachedNode::default().with_name(name).with_status(link)
    };
    let own = node.report.map_or(ResourceStatus::NotPresent, |report| report.status.to_dws());
    let links = node.report.map_or(&[][..], |report| &report.servers);
    node.computes.sort_by_key(|compute| compute.index);
    status.access.protocol = Some(AccessProtocol::Pcie);
    status.access.servers = vec![attached(node.name, own)];
    status.access.computes =
        node.computes.iter().map(|compute| attached(&compute.name, link(links, compute))).collect();
    status
}

fn condition(node: &Observed) -> (ResourceStatus, String) {
    let drain = node.taints.iter().find(|key| key.starts_with(DRAIN_TAINT_PREFIX));
    match (node.report, drain) {
        _ if node.is_disabled => (ResourceStatus::Disabled, DISABLED.into()),
        _ if node.is_abandoned => (ResourceStatus::Offline, ABANDONED.into()),
        _ if node.is_node_disabled => (
            ResourceStatus::Disabled,
            "its NnfNode's spec.state is Disable; set that to Enable".into(),
        ),
        (Some(report), _) if report.fenced => (ResourceStatus::Degraded, FENCED.into()),
        _ if (node.is_offline)(node.name) => {
            (ResourceStatus::Offline, "its Kubernetes Node is not Ready".into())
        }
        _ if let Some(reason) = node.drain_reason => {
            (ResourceStatus::Drained, format!("an administrator has drained it: {reason}"))
        }
        (_, Some(taint)) => {
            (ResourceStatus::Drained, format!("its Kubernetes Node has the taint {taint}"))
        }
        (None, _) => (ResourceStatus::NotPresent, "its agent has not reported in".into()),
        (Some(report), _) => match report.status.to_dws() {
            ResourceStatus::Ready => (ResourceStatus::Ready, unaccounted(report.unaccounted.len())),
            other => (other, format!("its agent reports the status {:?}", report.status.as_str())),
        },
    }
}

fn unaccounted(count: usize) -> String {
    let items = match count {
        0 => return String::new(),
        1 => "1 item".into(),
        _ => format!("{count} items"),
    };
    format!(
        "its pool holds {items} that no object accounts for; see its NnfNode's status.unaccounted"
    )
}

/// An agent knows a link by its host's name, or else only by its slot. One that it says nothing
/// of is not known to be down.
fn link(links: &[ServerStatus], compute: &AttachedCompute) -> ResourceStatus {
    let id = compute.index.saturating_add(1).to_string();
    let by_name = links.iter().rfind(|link| link.hostname == compute.name);
    let by_slot = || links.iter().find(|link| link.hostname.is_empty() && link.id == id);
    let reported = by_name.or_else(by_slot).filter(|link| !link.status.as_str().is_empty());
    reported.map_or(ResourceStatus::Ready, |link| link.status.to_dws())
}

/// Schedulers add up the drives' sizes, so one that cannot be used shows none.
fn device(drive: &DriveStatus) -> StorageDevice {
    let condition = drive.status.to_dws();
    let device = StorageDevice::default().with_slot(&drive.slot).with_status(condition);
    if condition != ResourceStatus::Ready {
        return device;
    }
    device
        .with_model(&drive.model)
        .with_serial_number(&drive.serial_number)
        .with_firmware_version(&drive.firmware_version)
        .with_capacity(drive.capacity)
        .with_wear_level(drive.wear_level)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// `facts` may hold `disabled`, taints, and the names of the hosts that are offline.
    fn shown(report: Value, facts: &[&str]) -> Value {
        let report: Option<NnfNodeStatus> = from_value(report).unwrap();
        let computes = [("a7", 7usize), ("a0", 0), ("a3", 3)]
            .map(|(name, index)| AttachedCompute::default().with_name(name).with_index(index));
        json!(describe(Observed {
            name: "a",
            is_disabled: facts.contains(&"disabled"),
            is_node_disabled: facts.contains(&"node disabled"),
            is_abandoned: facts.contains(&"abandoned"),
            drain_reason: facts.contains(&"drained").then_some("a new drive"),
            report: report.as_ref(),
            taints: facts.into(),
            computes: computes.iter().collect(),
            is_offline: &|name| facts.contains(&name),
        }))
    }

    #[test]
    fn the_gravest_condition_is_shown_with_its_reason() {
        let (ready, drain) = (json!({ "status": "Ready" }), "cray.nnf.node.drain.csi");
        let fenced = json!({ "status": "Ready", "fenced": true });
        let cases: [(_, &[&str], _, _); 13] = [
            (&ready, &["abandoned"], "Offline", "given it up"),
            (&ready, &["node disabled"], "Disabled", "NnfNode"),
            (&fenced, &["disabled", "a", drain], "Disabled", "administrator"),
            (&fenced, &["a", drain], "Degraded", "fenced"),
            (&ready, &["a", drain], "Offline", "not Ready"),
            (&ready, &[drain], "Drained", drain),
            (&ready, &["drained", drain], "Drained", "drained it: a new drive"),
            (&fenced, &["drained"], "Degraded", "fenced"),
            (&Value::Null, &[], "NotPresent", "has not reported"),
            (&json!({ "status": "Failed" }), &[], "Failed", "\"Failed\""),
            (&json!({ "status": "Deleting" }), &[], "Unknown", "\"Deleting\""),
            (&json!({ "status": "Ready", "unaccounted": [{}, {}] }), &[], "Ready", "2 items"),
            (&ready, &["cray.nnf.node", "a0"], "Ready", ""),
        ];
        for (report, facts, expected, reason) in cases {
            let status = shown(report.clone(), facts);
            let message = status["message"].as_str().unwrap_or_default();
            assert_eq!(status["status"], expected);
            assert!(
                message.contains(reason) && message.is_empty() == reason.is_empty(),
                "{status}"
            );
            assert_eq!(status["rebootRequired"] == true, *report == fenced, "{status}");
        }
    }

    #[test]
    fn a_node_that_is_down_still_shows_its_total_size_and_its_computes() {
        let status = shown(json!({ "capacity": 70, "capacityAllocated": 30 }), &["a", "a3"]);
        assert_eq!(status["capacity"], 100);
        assert_eq!(status["access"]["servers"], json!([{ "name": "a", "status": "Offline" }]));
        let expected = [("a0", "Ready"), ("a3", "Offline"), ("a7", "Ready")]
            .map(|(name, status)| json!({ "name": name, "status": status }));
        assert_eq!(status["access"]["computes"], json!(expected));
        assert_eq!(shown(Value::Null, &["a", "a3"])["access"]["computes"], json!(expected));
    }

    #[test]
    fn a_link_is_found_by_name_or_index_and_never_by_position() {
        let servers = json!([
            { "id": "1", "hostname": "a3", "status": "Failed" },
            { "id": "2", "status": "Disabled" },
            { "id": "8", "status": "Offline" },
        ]);
        let status = shown(json!({ "servers": servers }), &[]);
        let links = [0, 1, 2].map(|at| &status["access"]["computes"][at]["status"]);
        assert_eq!(links, ["Ready", "Failed", "Offline"]);
    }

    #[test]
    fn only_a_ready_drive_shows_more_than_its_slot() {
        let drive = |status| {
            json!({ "slot": "3", "status": status, "model": "m", "serialNumber": "s",
                    "firmwareVersion": "f", "capacity": 9, "wearLevel": 0 })
        };
        assert_eq!(
            shown(json!({ "drives": [drive("Ready"), drive("Offline")] }), &[])["devices"],
            json!([drive("Ready"), { "slot": "3", "status": "Offline" }])
        );
    }

    #[test]
    fn only_an_administrators_switch_lifts_a_fence() {
        let lifts = |state, status| {
            let storage = json!({ "spec": { "state": state }, "status": status });
            was_just_enabled(&from_value(storage).unwrap())
        };
        let switched_off = shown(json!({ "fenced": true }), &["disabled"]);
        assert!(lifts("Enabled", switched_off.clone()));
        assert!(!lifts("Disabled", switched_off));
        assert!(!lifts("Enabled", shown(json!({ "status": "Disabled" }), &[])));
    }
}
