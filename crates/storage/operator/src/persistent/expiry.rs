//! The time at which an instance is destroyed.

use jiff::Timestamp;
use warren_api::dws::{Cause, ErrorType, PersistentStorageInstance as Instance, Reason, Severity};
use warren_kit::policy::Policy;
use warren_kit::{Meta, Pass};
use warren_plan::kept::EXPIRES;
use warren_plan::outcome::Fault;

/// A span or a bare date leaves open when it starts or ends, and a guess would destroy data.
const CURE: &str = "must be a date, a time and a zone, such as 2027-01-31T00:00:00Z";

#[derive(Debug, thiserror::Error)]
#[error("it will never expire, since its annotation {EXPIRES} {CURE}")]
pub struct Unreadable;

impl Fault for Unreadable {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::User, Severity::Minor)
    }

    fn reason(&self) -> Reason {
        Cause::InvalidSpec.into()
    }
}

pub fn has_expired(pass: &Pass, instance: &Instance) -> Result<bool, Unreadable> {
    let Some(text) = instance.annotation(EXPIRES) else { return Ok(false) };
    let expiry = text.parse::<Timestamp>().map_err(|_| Unreadable)?;
    let left = expiry.duration_since(Timestamp::now()).try_into();
    Ok(left.map(|left| pass.wake_in(left)).is_err())
}

/// Refuses a value of the wrong form when it is written. A day that no month has gets past it.
pub fn policy() -> Policy {
    let of = |object| format!("{object}.metadata.?annotations[?'{EXPIRES}']");
    let (now, before) = (of("object"), of("oldObject"));
    let form = "^[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt ][0-9]{2}:[0-9]{2}(:[0-9]{2}([.][0-9]{1,9})?)?([Zz]|[-+][0-9]{2}(:?[0-9]{2})?)$";
    Policy::new("expiry")
        .for_kind::<Instance>()
        .only_if("newly-written", format!("{now}.hasValue() && (oldObject == null || {now}.orValue('') != {before}.orValue(''))"))
        .refuse(format!("{now}.orValue('').matches('{form}') ? [] : ['the annotation {EXPIRES}']"), CURE)
}
