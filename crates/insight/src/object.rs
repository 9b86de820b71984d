//! One object, boiled down to how it is doing and what it is tied to.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use crate::kind::Kind;
use crate::throughput::Transfer;
use crate::timeline::Milestones;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Id {
    /// The namespace is dropped if the kind has none.
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        let namespace = if kind.address().is_namespaced { namespace } else { "" };
        Self { kind, namespace: namespace.into(), name: name.into() }
    }

    /// Its name, and its namespace unless that is the usual one.
    pub fn short(&self) -> String {
        match &*self.namespace {
            "" | "default" => self.name.clone(),
            namespace => format!("{namespace}/{}", self.name),
        }
    }
}

/// As `warren why` takes it.
impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(formatter, "{}/{}{slash}{}", self.kind, self.namespace, self.name)
    }
}

impl Serialize for Id {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    #[default]
    Ready,
    /// On its way, or waiting for something that is.
    Working,
    /// Somebody should have a look.
    Warning,
    Failed,
}

impl Health {
    pub fn word(self) -> &'static str {
        ["ready", "working", "warning", "failed"][self as usize]
    }

    /// So that colour is never the only sign.
    pub fn sign(self) -> &'static str {
        ["✓", "…", "!", "✗"][self as usize]
    }

    pub fn is_problem(self) -> bool {
        self >= Self::Warning
    }
}

/// All of its text has been through [`crate::text::plain`].
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub id: Id,
    pub uid: String,
    pub health: Health,
    /// In a word or two.
    pub state: String,
    /// What it says is wrong, or awaited.
    pub cause: String,
    /// The API's word for the cause: a condition's reason, or whose error it is.
    pub reason: String,
    pub since: Option<Timestamp>,
    pub wait: Wait,
    /// The finalizers that keep it, once it is deleted.
    pub held_by: Vec<String>,
    /// UIDs. It lies beneath the first that exists, or else beneath `parent`.
    pub owners: Vec<String>,
    pub parent: Option<Id>,
    /// What it relies on and does not own.
    pub needs: Vec<Id>,
    /// What its cause names, in that order.
    pub names: Vec<Id>,
    /// The node that acts on it.
    pub node: Option<String>,
    /// What stops while this has failed.
    pub role: Option<Role>,
    pub facts: Facts,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    /// It waits only while it is [`Health::Working`], and should not for long.
    Brief,
    /// It may rightly work for hours.
    Long,
    /// Its trouble is that something else does not act.
    Overdue,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Operator,
    /// That of the object's node.
    Agent,
}

/// What an overview shows besides the state.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Facts {
    #[default]
    None,
    Job {
        job_id: String,
        user: u64,
        milestones: Box<Milestones>,
    },
    Copy(Transfer),
    Rack {
        total_bytes: u64,
        computes: Vec<(String, Health)>,
    },
    Pool {
        used_bytes: u64,
        total_bytes: u64,
    },
    /// One line, such as a type and a size.
    Detail(String),
    /// It has failed if it is not renewed by then.
    Lease {
        lapses: Timestamp,
    },
}

impl Object {
    pub fn new(id: Id) -> Self {
        Self {
            id,
            uid: String::new(),
            health: Health::Ready,
            state: String::new(),
            cause: String::new(),
            reason: String::new(),
            since: None,
            wait: Wait::Brief,
            held_by: Vec::new(),
            owners: Vec::new(),
            parent: None,
            needs: Vec::new(),
            names: Vec::new(),
            node: None,
            role: None,
            facts: Facts::None,
        }
    }

    /// A process of a local cluster that should be running and is not.
    pub fn stopped_process(name: &str) -> Self {
        let mut process = Self::new(Id::new(Kind::Process, "", name));
        process.is(Health::Failed, "stopped");
        process.cause = format!("the local cluster's {name} is not running");
        process.node = name.strip_prefix("agent-").map(String::from);
        process.role = match name {
            "operator" => Some(Role::Operator),
            _ => process.node.is_some().then_some(Role::Agent),
        };
        process
    }

    pub fn is(&mut self, health: Health, state: impl Into<String>) {
        (self.health, self.state) = (health, state.into());
    }

    pub fn is_waiting(&self) -> bool {
        self.health == Health::Working || (self.health.is_problem() && self.wait == Wait::Overdue)
    }

    /// Whether it passes on what `other` says, as an owner does.
    pub fn quotes(&self, other: &Self) -> bool {
        // The end of a long one may have been cut off.
        let start = warren_kit::text::head(&other.cause, 300);
        !start.is_empty() && self.cause.contains(start)
    }

    pub fn detail(&self) -> &str {
        if let Facts::Detail(detail) = &self.facts { detail } else { "" }
    }
}
