//! Telling whether an object still is what was asked for, and whether its pods run.

use serde_json::Value;

/// Whether `live` has all that `wanted` says. It may have more fields, as the API server adds
/// defaults, and it may lack empty ones, which that drops.
pub fn covers(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Object(_) | Value::Null, Value::Object(fields)) => {
            fields.iter().all(|(name, wanted)| covers(&live[name], wanted))
        }
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(a, b)| covers(a, b))
        }
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        (Value::Null, _) => wanted.is_null() || *wanted == false || *wanted == "",
        _ => live == wanted,
    }
}

/// What a Deployment or DaemonSet is still waiting for. There are no counts, which would cost a
/// write of the owner's status for each pod.
pub fn rollout(live: &Value) -> Option<String> {
    let status = &live["status"];
    let count = |field: &str| status[field].as_i64().unwrap_or(0);
    let (kind, name) = (live["kind"].as_str()?, live["metadata"]["name"].as_str()?);
    let (wanted, updated, available) = match kind {
        "Deployment" => {
            (live["spec"]["replicas"].as_i64().unwrap_or(1), "updatedReplicas", "availableReplicas")
        }
        "DaemonSet" => {
            (count("desiredNumberScheduled"), "updatedNumberScheduled", "numberAvailable")
        }
        _ => return None,
    };
    let state = if live["metadata"]["generation"] != count("observedGeneration") {
        "has not been taken up by Kubernetes"
    } else if wanted == 0 {
        "has no node to run on"
    } else if count(updated) < wanted || count("replicas") > wanted {
        "is rolling out"
    } else if count(available) < wanted {
        "has pods that are not ready"
    } else {
        return None;
    };
    Some(format!("the {kind} {name} {state}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_are_no_drift_but_a_changed_or_added_item_is() {
        let wanted = json!({ "pods": [{ "args": ["a"], "tty": false, "env": [], "dir": {} }] });
        assert!(covers(&json!({ "pods": [{ "args": ["a"], "policy": "Always" }] }), &wanted));
        for pod in [json!({ "args": ["a", "b"] }), json!({ "args": ["a"], "tty": true }), json!({})]
        {
            assert!(!covers(&json!({ "pods": [pod] }), &wanted), "{pod}");
        }
    }

    #[test]
    fn a_rollout_is_done_only_when_every_current_pod_is_available() {
        let set = |[seen, wanted, updated, available]: [u8; 4]| {
            let status = json!({
                "observedGeneration": seen, "desiredNumberScheduled": wanted,
                "updatedNumberScheduled": updated, "numberAvailable": available,
            });
            let metadata = json!({ "name": "a", "generation": 2 });
            rollout(&json!({ "kind": "DaemonSet", "metadata": metadata, "status": status }))
        };
        assert_eq!(set([2, 3, 3, 3]), None);
        for (counts, words) in [
            ([1, 3, 3, 3], "not been taken up"),
            ([2, 0, 0, 0], "no node"),
            ([2, 3, 2, 3], "rolling out"),
            ([2, 3, 3, 2], "not ready"),
        ] {
            assert!(set(counts).unwrap().contains(words), "{counts:?}");
        }
    }
}
