//! The quota, and the records of jobs that have ended.

use serde_json::Value;
use warren_api::site::{JobRecordSpec, Outcome};

use super::Fields;
use crate::kind::Kind;
use crate::object::{Details, Health, Id, Object};

pub fn quota(object: &mut Object, json: &Value) {
    object.details = Details::Quota(json["spec"].typed());
}

pub fn record(object: &mut Object, json: &Value) {
    let record: Box<JobRecordSpec> = json["spec"].typed();
    let (health, state) = match record.outcome {
        Outcome::Completed => (Health::Ready, "completed"),
        Outcome::Cancelled => (Health::Warning, "cancelled"),
        Outcome::CommandFailed => (Health::Failed, "command failed"),
        Outcome::ResultsKept => (Health::Failed, "not staged out"),
        _ => (Health::Failed, "failed"),
    };
    object.set_state(health, state);
    object.message.clone_from(&record.message);
    object.since = record.ended.as_ref().map(|time| time.0).or(object.since);
    let instance =
        |name: &String| Id::new(Kind::PersistentStorageInstance, &object.id.namespace, name);
    object.blocked_by = record.results_in.iter().map(instance).collect();
    object.details = Details::Record(record);
}
