//! A TPU that has to be made again.

use serde_json::{Value, json};

use super::*;

const EXTERNAL_NAME: &str = "crossplane.io/external-name";

pub fn a_tpu_comes_back_as_it_was_or_not_at_all(cluster: &crate::support::Cluster) {
    let google = Google::on(cluster, "1");
    let settings = json!({
        "schedulingConfig": { "spot": true },
        "serviceAccount": { "email": "trainer@p.invalid" },
        "networkConfig": { "network": "projects/123456/global/networks/fast", "subnetwork": "inner" },
        "metadata": { "startup-script": "resume" },
    });
    let mut spot = json!({ "id": "901", "state": "READY", "acceleratorType": "v3-8", "runtimeVersion": "tpu-vm-tf-2.13.0" });
    json_patch::merge(&mut spot, &settings);
    google.cloud.world().tpus.insert(tpu_path("spot"), spot);
    let importing = |name, more: Value| {
        let mut annotations = json!({ EXTERNAL_NAME: tpu_path(name) });
        json_patch::merge(&mut annotations, &more);
        google.add(name, json!({ "metadata": { "annotations": annotations } }));
    };
    importing("spot", json!({ "warren.internal/recreate-when-preempted": "true" }));
    importing("absent", json!({}));
    let released = json!({ "id": "902", "node": "gone", "operation": null, "path": tpu_path("gone"), "setback": null, "token": "", "version": 1 });
    importing("gone", json!({ "warren.internal/tpu": released.to_string() }));

    google.await_reason("spot", "Available", "");
    google.restart_operator();
    google.cloud.world().tpus.get_mut(&tpu_path("spot")).unwrap()["state"] = json!("PREEMPTED");
    for count in [1, 2] {
        google.until(|world| world.count("create", "spot") == count);
        google.await_looks("spot");
        let made = google.cloud.world().tpus.remove(&tpu_path("spot")).unwrap();
        for (field, expected) in settings.as_object().unwrap() {
            assert_eq!(made[field], *expected, "{field}");
        }
    }

    google.await_reason("absent", "ReconcileError", "to import");
    google.await_reason("gone", "ReconcileError", "never recorded");
    cluster.blames("tpu/gone", ["gone", "recreate-from-spec", "pay for one"]);
    assert_eq!(["POST nodes/absent", "POST nodes/gone"].map(|it| google.calls(it)), [0, 0]);
    google.annotate("absent", EXTERNAL_NAME, Value::Null);
    google.annotate("gone", "warren.internal/recreate-from-spec", json!("true"));
    google.await_reason("absent", "Available", "");
    let annotations =
        google.await_reason("gone", "Available", "")["metadata"]["annotations"].take();
    assert_eq!(annotations["warren.internal/recreate-from-spec"], Value::Null);
    google.finish(&[]);
}
