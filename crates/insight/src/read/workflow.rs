//! A job's Workflow.

use serde_json::Value;
use warren_api::dws::{ErrorType, WorkflowState};

use super::Fields;
use super::storage::is_overdue;
use crate::kind::Kind;
use crate::object::{Facts, Health, Id, Object, Wait};
use crate::timeline::{Milestones, RUNNING};

const OUR_DRIVER: &str = "nnf";

pub fn workflow(object: &mut Object, json: &Value) {
    let (spec, status) = (&json["spec"], &json["status"]);
    let (state, message) = (spec["desiredState"].text(), status["message"].text());
    let whose = ErrorType::ALL.iter().find(|it| message.contains(&format!(": {it} error: ")));
    object.reason = whose.map(ToString::to_string).unwrap_or_default();
    object.facts = Facts::Job {
        job_id: spec["jobID"].text(),
        user: spec["userID"].number(),
        milestones: milestones(json).into(),
    };
    let directives = spec["dwDirectives"].items().map(Fields::text);
    object.needs = directives.filter_map(|line| persistent_storage(&line, &object.id)).collect();

    if json.is_deleted() {
        // Until then the message is left over from the last state.
        if message.starts_with("Being deleted") {
            object.is(
                if whose.is_some() { Health::Failed } else { Health::Working },
                "being deleted",
            );
            object.cause = message;
        }
    } else if status["state"] != spec["desiredState"] {
        object.is(Health::Working, state);
    } else if status["ready"] == true {
        let health = if message.is_empty() { Health::Ready } else { Health::Warning };
        object.is(health, if state == "PreRun" { RUNNING.into() } else { format!("{state} done") });
        (object.cause, object.since) = (message, status["readyChange"].time().or(object.since));
    } else {
        let has_failed = status["status"] == "Error" || status["status"] == "TransientCondition";
        object.is(if has_failed { Health::Failed } else { Health::Working }, state);
        object.cause = message;
        object.since = status["desiredStateChange"].time().or(object.since);
        note_other_driver(object, status);
    }
    if is_overdue(&object.cause) {
        object.wait = Wait::Overdue;
    }
}

fn note_other_driver(object: &mut Object, status: &Value) {
    let is_open =
        |entry: &&Value| entry["watchState"] == status["state"] && entry["completed"] != true;
    let (ours, others): (Vec<_>, Vec<_>) =
        status["drivers"].items().filter(is_open).partition(|it| it["driverID"] == OUR_DRIVER);
    let is_speaking = |entry: &&&Value| {
        let message = entry["message"].text();
        !message.is_empty() && object.cause.ends_with(&message)
    };
    let speaker = others.iter().find(is_speaking).or(others.first().filter(|_| ours.is_empty()));
    if let Some(entry) = speaker {
        let driver = entry["driverID"].text();
        object.reason = "OtherDriver".into();
        object.cause = match &*object.cause {
            "" => format!(
                "DW Directive {}: waiting for the driver {driver}",
                entry["dwdIndex"].text()
            ),
            said => format!("{said} (from the driver {driver})"),
        };
    }
}

fn persistent_storage(directive: &str, job: &Id) -> Option<Id> {
    let mut words = directive.split_whitespace().skip(1);
    words.next().filter(|command| command.contains("persistent"))?;
    let name = words.find_map(|word| word.strip_prefix("name="))?;
    Some(Id::new(Kind::PersistentStorageInstance, &job.namespace, name))
}

fn milestones(json: &Value) -> Milestones {
    let (status, created) = (&json["status"], json["metadata"]["creationTimestamp"].time());
    let mut milestones = Milestones { created, ..Milestones::default() };
    for (index, state) in WorkflowState::ALL.iter().map(|state| state.as_str()).enumerate() {
        if status["state"] == state {
            milestones.began[index] = status["desiredStateChange"].time();
            milestones.ended[index] =
                status["readyChange"].time().filter(|_| status["ready"] == true);
        } else {
            let entries = status["drivers"].items().filter(|entry| entry["watchState"] == state);
            let ends: Option<Vec<_>> = entries.map(|entry| entry["completeTime"].time()).collect();
            milestones.ended[index] = ends.and_then(|ends| ends.into_iter().max());
        }
    }
    milestones
}
