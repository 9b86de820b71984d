//! Saying how an object is doing.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use warren_api::dws::Blocker;
use warren_kit::conditions::{Cause, settle};
use warren_kit::{Cache, Error, Key, Meta, Object};

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    /// Things are as they should be, or on their way.
    Well,
    /// Somebody else has to act.
    Waiting,
    Trouble,
}

pub struct Report {
    pub tone: Tone,
    pub reason: &'static str,
    pub message: String,
    pub blocked_by: Vec<Blocker>,
}

/// Why a pass goes no further.
pub enum Halt {
    Because(Report),
    Failed(Error),
}

impl Tone {
    pub fn report(self, reason: &'static str, message: impl ToString) -> Report {
        Report { tone: self, reason, message: message.to_string(), blocked_by: Vec::new() }
    }

    pub fn halt(self, reason: &'static str, message: impl ToString) -> Halt {
        Halt::Because(self.report(reason, message))
    }
}

impl Halt {
    /// Names the object of kind `K` that holds the machine up.
    pub fn blocked_by<K: Object>(mut self, key: &Key) -> Self {
        if let Self::Because(report) = &mut self {
            let blocker = Blocker::default().with_kind(K::KIND).with_namespace(&key.namespace);
            report.blocked_by = vec![blocker.with_name(&key.name)];
        }
        self
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Report {
    /// An Event, unless the `earlier` conditions had this reason already.
    pub async fn announce<K: Object>(&self, cache: &Cache<K>, object: &K, earlier: &[Condition]) {
        if earlier.iter().any(|it| it.type_ == "Ready" && it.reason == self.reason) {
            return;
        }
        if self.tone == Tone::Trouble {
            cache.warn_and_log(object, self.reason, &self.message).await;
        } else {
            cache.record_normal(object, self.reason, &self.message).await;
        }
    }
}

pub fn invalid_spec(message: impl ToString) -> Halt {
    Tone::Trouble.halt("InvalidSpec", message)
}

pub fn in_the_way<K: Object>(object: &K) -> Halt {
    let message = format!(
        "the {} {} is not this machine's; delete it if nothing needs it",
        K::KIND,
        object.name()
    );
    Tone::Trouble.halt("NameTaken", message).blocked_by::<K>(&object.key())
}

pub fn not_installed<K: Object>() -> Halt {
    Tone::Waiting.halt(
        "NotInstalled",
        format!("the cluster has no {} in {}; install that project", K::KIND, K::GROUP),
    )
}

/// With no report the object is paused, and its readiness stands as it was.
pub fn conditions(
    earlier: &[Condition],
    generation: Option<i64>,
    report: Option<&Report>,
    is_ready: bool,
) -> Vec<Condition> {
    let one = |kind, holds, reason, message| {
        settle(earlier, &[(kind, holds)], &Cause { reason, message, generation })
    };
    match report {
        Some(report) => [
            one("Ready", is_ready, report.reason, &report.message),
            one("Paused", false, "NotPaused", ""),
        ]
        .concat(),
        None => {
            let ready = earlier.iter().filter(|it| it.type_ == "Ready").cloned();
            ready.chain(one("Paused", true, "Paused", "")).collect()
        }
    }
}
