//! Telling whether an object still is what was asked for.

use serde_json::Value;
use warren_meta::quantity;

/// The API server defaults none of these fields, so one that was not asked for is somebody's edit.
const NEVER_DEFAULTED: &str = "affinity args command env envFrom hostIPC hostNetwork hostPID \
    initContainers limits nodeName nodeSelector priorityClassName privileged runtimeClassName \
    tolerations value volumeMounts volumes";

/// Whether `live` has all that `wanted` says. It may have more fields, as the API server adds
/// defaults, and it may lack empty ones, which that drops.
pub fn covers(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Object(_) | Value::Null, Value::Object(fields)) => {
            let is_added = |name| !live[name].is_null() && !fields.contains_key(name);
            !NEVER_DEFAULTED.split(' ').any(is_added)
                && fields.iter().all(|(name, wanted)| covers_field(name, &live[name], wanted))
        }
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(a, b)| covers(a, b))
        }
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        (Value::Null, _) => wanted.is_null() || *wanted == false || *wanted == "" || *wanted == 0,
        _ => live == wanted,
    }
}

fn covers_field(name: &str, live: &Value, wanted: &Value) -> bool {
    match (name, wanted.as_object()) {
        ("nodeSelector", _) => covers(live, wanted) && covers(wanted, live),
        // The API server respells quantities.
        ("limits" | "requests", Some(amounts)) => amounts.iter().all(|(resource, wanted)| {
            let nanos = |amount: &Value| quantity::nanos(amount.as_str()?);
            nanos(wanted).is_some_and(|wanted| nanos(&live[resource]) == Some(wanted))
        }),
        _ => covers(live, wanted),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_are_no_drift_but_a_changed_or_added_item_is() {
        let wanted = json!({ "pods": [{ "args": ["a"], "tty": false, "env": [], "dir": {} }] });
        assert!(covers(&json!({ "pods": [{ "args": ["a"], "policy": "Always" }] }), &wanted));
        for pod in [
            json!({ "args": ["a", "b"] }),
            json!({ "args": ["a"], "tty": true }),
            json!({ "args": ["a"], "command": ["sleep"] }),
            json!({}),
        ] {
            assert!(!covers(&json!({ "pods": [pod] }), &wanted), "{pod}");
        }
        let selecting = |labels| json!({ "nodeSelector": labels });
        assert!(!covers(
            &selecting(json!({ "a": "1", "b": "2" })),
            &selecting(json!({ "a": "1" }))
        ));
    }

    #[test]
    fn a_quantity_may_be_respelt_but_not_changed() {
        let limit = |amount| json!({ "limits": { "a": amount } });
        for (live, wanted) in [("500m", "0.5"), ("1Gi", "1024Mi"), ("2M", "2e6"), ("1k", "1000")] {
            assert!(covers(&limit(live), &limit(wanted)), "{live}");
        }
        for (live, wanted) in [("1M", "1m"), ("1G", "1Gi"), ("", "1")] {
            assert!(!covers(&limit(live), &limit(wanted)), "{live}");
        }
    }
}
