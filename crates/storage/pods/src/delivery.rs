//! What the operator tells a node of a pod's directives, on the pod's PersistentVolume.

use serde::{Deserialize, Serialize};
use warren_api::dws::Workflow;
use warren_directive::dataset::mount_of;
use warren_directive::pod::mount_name;
use warren_directive::record::Record;
use warren_directive::submission::Submission;
use warren_meta::Meta;

/// How the name of such a volume begins.
pub const PREFIX: &str = "dw-";
/// On the Workflow of a pod that has only scratch, and so may have any users.
pub const OPEN_ANNOTATION: &str = "warren.internal/open";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// The UID of the only pod that may mount the volume.
    pub pod: String,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// The storage is being made, or the input staged in.
    Preparing,
    Ready(Vec<Item>),
    /// The pod's own containers have ended, and only warren's may have to start again.
    Over,
    /// The pod's containers must never start.
    Failed,
}

/// One directive's storage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    /// Its name in the volume.
    pub name: String,
    /// Where the node mounts it for the Workflow.
    pub path: String,
    /// That Workflow's UID.
    pub workflow: String,
    /// Whether its group may use it as its owner does.
    pub is_open: bool,
}

impl Record for Delivery {
    const ANNOTATION: &str = "warren.internal/delivery";
    const VERSION: u32 = 1;
}

/// The storage of a Workflow that has reached PreRun. One that saves kept results mounts none.
pub fn items_of(workflow: &Workflow) -> Vec<Item> {
    let is_saving = Submission::on(workflow).ok().flatten().is_some_and(|it| it.saves.is_some());
    let variables = workflow.status.iter().flat_map(|status| &status.env).filter(|_| !is_saving);
    let is_open = workflow.annotation(OPEN_ANNOTATION).is_some();
    let item = |(variable, path): (&String, &String)| {
        Some(Item {
            name: mount_name(variable)?,
            path: mount_of(variable, path).into(),
            workflow: workflow.uid().into(),
            is_open,
        })
    };
    variables.filter_map(item).collect()
}
