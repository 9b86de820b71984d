//! What tells Kubernetes of warren's CSI driver. Deleting these leaves its volumes as they are.

use serde_json::{Value, json};
use warren_pods::names::{DRIVER, STORAGE_CLASS};

use crate::Family;

pub fn of(family: Family) -> Vec<Value> {
    let driver = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSIDriver",
        "metadata": { "name": DRIVER },
        "spec": { "attachRequired": false, "podInfoOnMount": true, "storageCapacity": true },
    });
    let class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": STORAGE_CLASS },
        "provisioner": DRIVER,
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": true,
    });
    if family == Family::Storage { vec![driver, class] } else { Vec::new() }
}
