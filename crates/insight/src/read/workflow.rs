//! A job's Workflow.

use serde_json::Value;
use warren_api::dws::{Cause, WorkflowState};
use warren_api::site::Interruption;

use super::Fields;
use crate::kind::Kind;
use crate::object::{BEING_DELETED, Details, Health, Id, JobDetails, Object, Reason, Wait};
use crate::timeline::{Milestones, RUNNING};

const OUR_DRIVER: &str = "nnf";

pub fn workflow(object: &mut Object, json: &Value) {
    let (spec, status) = (&json["spec"], &json["status"]);
    let (state, message) = (spec["desiredState"].text(), status["message"].text());
    let is_copying = ["DataIn", "DataOut"].contains(&&*state);
    let entries = status["drivers"].items().filter(|it| it["driverID"] == OUR_DRIVER);
    object.details = Details::Job(Box::new(JobDetails {
        job_id: spec["jobID"].text(),
        milestones: milestones(json),
        usage: status["warren"]["usage"].typed(),
        copies_due: entries.filter(|it| is_copying && it["watchState"] == state).count(),
    }));
    let directives = spec["dwDirectives"].items().map(Fields::text);
    object.dependencies =
        directives.filter_map(|line| persistent_storage(&line, &object.id)).collect();

    let reason = &status["reason"];
    if json.is_deleted() {
        // Until the status says `deleting`, it is left over from the last state.
        if status["warren"]["deleting"] == true {
            object.read_reason(reason);
            let is_wait = matches!(object.reason, Reason::Storage(cause) if cause.is_wait());
            let has_failed = !is_wait || object.wait == Wait::Overdue;
            let health = if has_failed { Health::Failed } else { Health::Working };
            object.set_state(health, BEING_DELETED);
            object.message = message;
        }
    } else if status["state"] != spec["desiredState"] {
        object.set_state(Health::Working, state);
    } else if status["ready"] == true {
        let health = if message.is_empty() { Health::Ready } else { Health::Warning };
        let state = if state == "PreRun" { RUNNING.into() } else { format!("{state} done") };
        object.set_state(health, state);
        (object.message, object.since) = (message, status["readyChange"].time().or(object.since));
    } else {
        let has_failed = status["status"] == "Error" || status["status"] == "TransientCondition";
        object.set_state(if has_failed { Health::Failed } else { Health::Working }, state);
        object.message = message;
        object.since = status["desiredStateChange"].time().or(object.since);
        if has_failed || reason.is_object() {
            object.read_reason(reason);
        }
        if object.reason == Reason::Storage(Cause::AwaitingOtherDriver) {
            name_other_driver(object, status);
        }
        if object.is_queued() {
            // No job's end frees lasting storage, so somebody has to.
            let needs_somebody = object
                .blocked_by
                .iter()
                .any(|it| ![Kind::Workflow, Kind::NnfStorage].contains(&it.kind));
            object.health = if needs_somebody { Health::Warning } else { Health::Working };
            object.wait = Wait::Long;
        }
    }

    // A Teardown that goes well does not make a success of a job that has failed.
    let interruption: Interruption = status["warren"]["interruption"].typed();
    if interruption.failed && !object.health.is_problem() && status["ready"] == true {
        object.health = Health::Warning;
        object.message = format!("{} failed: {}", interruption.state, interruption.message);
    }
}

/// Adds to the message which driver it is from: the one whose unfinished entry is the worst.
fn name_other_driver(object: &mut Object, status: &Value) {
    let others = status["drivers"].items().filter(|it| it["driverID"] != OUR_DRIVER);
    let open = others.filter(|it| it["watchState"] == status["state"] && it["completed"] != true);
    let rank = |it: &&Value| {
        let severity =
            ["TransientCondition", "Error"].iter().position(|word| it["status"] == *word);
        (severity, !it["message"].text().is_empty())
    };
    let Some(entry) = open.rev().max_by_key(rank) else { return };
    let (driver, index) = (entry["driverID"].text(), entry["dwdIndex"].text());
    object.message = match &*object.message {
        "" => format!("DW Directive {index}: waiting for the driver {driver}"),
        said => format!("{said} (from the driver {driver})"),
    };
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
