//! What a Deployment or a DaemonSet is still waiting for.

use std::fmt;

use serde_json::Value;

/// A workload that is not ready. It has no counts, which would cost a write of the owner's status for each pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub kind: String,
    pub name: String,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Unseen,
    Nowhere,
    Unready,
    Outdated,
}

impl Wait {
    pub(super) fn of(live: &Value) -> Option<Self> {
        let status = &live["status"];
        let count = |field: &str| status[field].as_i64().unwrap_or(0);
        let (kind, name) = (live["kind"].as_str()?, live["metadata"]["name"].as_str()?);
        let (wanted, updated, available) = match kind {
            "Deployment" => {
                let replicas = live["spec"]["replicas"].as_i64().unwrap_or(1);
                (replicas, "updatedReplicas", "availableReplicas")
            }
            "DaemonSet" => {
                (count("desiredNumberScheduled"), "updatedNumberScheduled", "numberAvailable")
            }
            _ => return None,
        };
        let stage = if live["metadata"]["generation"] != count("observedGeneration") {
            Stage::Unseen
        } else if wanted == 0 {
            Stage::Nowhere
        } else if count(available) < wanted {
            Stage::Unready
        } else if count(updated) < wanted || count("replicas") > wanted {
            Stage::Outdated
        } else {
            return None;
        };
        Some(Self { kind: kind.into(), name: name.into(), stage })
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match self.stage {
            Stage::Unseen => "has not been taken up by Kubernetes",
            Stage::Nowhere => "has no node to run on",
            Stage::Unready => "has pods that are not ready",
            Stage::Outdated => "is rolling out",
        };
        write!(formatter, "the {} {} {state}", self.kind, self.name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rollout_is_done_only_when_every_current_pod_is_available() {
        let set = |[seen, wanted, updated, available]: [u8; 4]| {
            let status = json!({
                "observedGeneration": seen, "desiredNumberScheduled": wanted,
                "updatedNumberScheduled": updated, "numberAvailable": available,
            });
            let metadata = json!({ "name": "a", "generation": 2 });
            Wait::of(&json!({ "kind": "DaemonSet", "metadata": metadata, "status": status }))
        };
        assert_eq!(set([2, 3, 3, 3]), None);
        for (counts, stage) in [
            ([1, 3, 3, 3], Stage::Unseen),
            ([2, 0, 0, 0], Stage::Nowhere),
            ([2, 3, 2, 3], Stage::Outdated),
            ([2, 3, 3, 2], Stage::Unready),
        ] {
            assert_eq!(set(counts).unwrap().stage, stage, "{counts:?}");
        }
    }
}
