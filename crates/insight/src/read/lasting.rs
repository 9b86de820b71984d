//! Storage that outlives a job.

use serde_json::Value;
use warren_api::dws::KeptResults;
use warren_kit::Key;
use warren_plan::kept::{EXPIRES, KEPT_FROM};
use warren_plan::names::workflow_of_consumer;
use warren_plan::persistent::rights::capacity_in;

use super::Fields;
use super::storage::outcome;
use crate::object::{Details, Health, LastingDetails, Object, Reason};

pub fn persistent(object: &mut Object, json: &Value) {
    let (spec, state) = (&json["spec"], json["status"]["state"].text());
    let doing = if state.is_empty() { "Creating" } else { &state };
    outcome(object, json, state == "Active", [doing, "Active"]);
    let job = json.annotation(KEPT_FROM).text();
    let kept = (!job.is_empty()).then(|| spec["kept"].typed::<KeptResults>().with_workflow(job));
    if let Some(kept) = kept.as_ref().filter(|_| object.health == Health::Ready) {
        object.set_state(Health::Warning, "kept");
        let why = kept.reason.map_or("they were not saved", |reason| reason.explanation());
        let cause = &kept.message;
        let colon = if cause.is_empty() { "" } else { ": " };
        object.message = format!(
            "the results of the job {} are safe in this storage, but have yet to be saved, since {why}{colon}{cause}",
            kept.workflow
        );
        object.reason = Reason::ResultsKept { needs_destination: kept.needs_destination() };
    }
    if object.health <= Health::Warning {
        object.since = json["metadata"]["creationTimestamp"].time();
    }
    let capacity_bytes = capacity_in(spec["dwDirective"].as_str().unwrap_or_default());
    let consumers = spec["consumerReferences"].items().map(|it| Key::new("", it["name"].text()));
    let mut users = Vec::from_iter(consumers.map(|it| workflow_of_consumer(&it).name));
    users.dedup();
    object.details = Details::Lasting(Box::new(LastingDetails {
        storage_type: spec["fsType"].text(),
        capacity_bytes,
        users,
        kept,
        mount_paths: json["status"]["mountPaths"].items().map(Fields::text).collect(),
        expires: json.annotation(EXPIRES).time(),
    }));
}

pub fn system(object: &mut Object, json: &Value) {
    outcome(object, json, json["status"]["ready"] == true, ["being made", "ready"]);
    let (storage_type, capacity_bytes) =
        (json["spec"]["type"].text(), json["spec"]["capacity"].as_u64());
    let details = LastingDetails { storage_type, capacity_bytes, ..LastingDetails::default() };
    object.details = Details::Lasting(details.into());
}
