//! What the sweep of faults plays.

use super::*;
use crate::mishaps::{Lab, Play, state};

const KINDS: [&str; 4] =
    [KIND, "ProviderConfig", "ProviderConfigUsage", "/api/v1/namespaces/default/secrets"];
/// The record has times and operations' names in it.
const RECORD: &str = "warren.internal/tpu";
/// A create that was noted and, for want of a reply, never sent has failed once. That mark stays.
const FAILED: &str = "crossplane.io/external-create-failed";

/// A TPU is made, changed and deleted. Then a namesake is made and deleted.
pub fn a_life(lab: &Lab, sweep: &mut dyn FnMut(Play)) {
    let (google, api) = (lab.google, &lab.cluster.api);
    let operations = || ["create", "delete"].map(|verb| google.cloud.world().count(verb, "a"));
    let make = || {
        let secret = json!({ "namespace": "default", "name": "reach" });
        google.add("a", json!({ "spec": { "writeConnectionSecretToRef": secret } }));
        google.await_reason("a", "Available", "");
    };
    let remove = || {
        api.delete(&node_path("a"));
        google.cloud.world().finish();
        assert_eq!(google.cloud.world().tpus.len(), 0, "a TPU has leaked");
    };
    sweep(&|run| {
        let ignored: &[_] = if run.may_lose_reply() { &[RECORD, FAILED] } else { &[RECORD] };
        let look = || state::objects(api, &KINDS, ignored);
        let before = operations();
        make();
        google.edit("a", json!({ "description": "new" }));
        google.until(|world| world.tpus[&tpu_path("a")]["description"] == "new");
        remove();
        make();
        run.check(look);
        remove();
        run.end(look);
        assert_eq!(operations(), before.map(|count| count + 2));
    });
}
