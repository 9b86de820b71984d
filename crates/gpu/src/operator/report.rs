//! The status of the active policy. Pure.

use warren_api::dws::Blocker;
use warren_api::nvidia::{ClusterPolicy, ClusterPolicySpec, State as PolicyState};
use warren_kit::conditions::{MOST_IN_A_MESSAGE, listed};
use warren_kit::operands::{Stage, Wait};
use warren_kit::{BriefNode, Meta};

use crate::inventory::{DriverNode, Inventory};
use crate::labels::{self, NodeState};
use crate::stack::{DRIVER, SpecError};
use crate::system::{ID_LABEL, System};
use crate::upgrade::{Progress, State};
use crate::workload::{WORKLOAD_LABEL, Workload, is_for_containers};

pub struct Summary {
    pub state: PolicyState,
    pub is_error: bool,
    pub reason: &'static str,
    pub message: String,
    pub blocked_by: Vec<Blocker>,
    pub needs_auto_upgrade: bool,
}

/// One thing that a summary says, and the object that it is about.
type Item = (String, Option<Blocker>);

fn about(node: &BriefNode, text: String) -> Item {
    (text, Some(Blocker::default().with_kind("Node").with_name(node.name())))
}

impl Summary {
    pub fn ignored_for(older: &ClusterPolicy) -> Self {
        let message = format!(
            "the older policy {} is in force; this one takes over when that is deleted",
            older.name()
        );
        let item = (message, Some(Blocker::of(older)));
        Self { state: PolicyState::Ignored, ..Self::waiting("Ignored", [item]) }
    }

    pub fn invalid(errors: impl IntoIterator<Item = SpecError>) -> Self {
        Self::error("InvalidSpec", errors.into_iter().map(|error| (error.to_string(), None)))
    }

    pub fn refused(refusals: impl IntoIterator<Item = String>) -> Self {
        Self::error("ApplyFailed", refusals.into_iter().map(|refusal| (refusal, None)))
    }

    pub fn without_gpus(has_features: bool) -> Self {
        match has_features {
            true => Self::ready("NoGPUNodes", "no node has an NVIDIA GPU".into()),
            false => Self::ready(
                "NFDLabelsMissing",
                "no node has feature labels; a NodeFeatureDiscovery gives them".into(),
            ),
        }
    }

    fn ready(reason: &'static str, message: String) -> Self {
        Self { state: PolicyState::Ready, ..Self::waiting(reason, [(message, None)]) }
    }

    fn waiting(reason: &'static str, items: impl IntoIterator<Item = Item>) -> Self {
        let (texts, blockers): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        Self {
            state: PolicyState::NotReady,
            is_error: false,
            reason,
            message: listed(texts),
            // A blocker that the message leaves out would cost a write whenever it changed.
            blocked_by: blockers.into_iter().take(MOST_IN_A_MESSAGE).flatten().collect(),
            needs_auto_upgrade: false,
        }
    }

    fn error(reason: &'static str, items: impl IntoIterator<Item = Item>) -> Self {
        Self { is_error: true, ..Self::waiting(reason, items) }
    }
}

/// The most pressing thing that keeps the policy from being ready, or else that it is ready.
pub fn summarise(
    spec: &ClusterPolicySpec,
    nodes: &[&BriefNode],
    inventory: &Inventory,
    namespace: &str,
    waits: &[Wait],
) -> Summary {
    let (nodes, others): (Vec<&BriefNode>, Vec<_>) =
        nodes.iter().partition(|node| is_for_containers(node, spec));
    let is_unknown = |node: &BriefNode| matches!(Workload::of(node, spec), Workload::Unknown(_));
    let among_others = |is_wanted: &dyn Fn(&BriefNode) -> bool| {
        let wanted = others.iter().filter(|it| is_wanted(it));
        Vec::from_iter(wanted.filter_map(|node| Some(about(node, left_out(spec, node)?))))
    };
    let targets = Vec::from_iter(nodes.iter().filter_map(|node| inventory.driver_node(node)));
    let has_driver = spec.driver.operand.is_enabled();
    let upgrades = |is_wanted: fn(&Progress) -> bool| {
        let all = targets.iter().map(|target| (target.node, Progress::on(target.node)));
        all.filter(move |(_, progress)| is_wanted(progress)).map(
            |(node, Progress { state, note, .. })| {
                let colon = if note.is_empty() { "" } else { ": " };
                let state = state.label_value().unwrap_or_default();
                about(node, format!("{} is in {state}{colon}{note}", node.name()))
            },
        )
    };
    let lacking = nodes.iter().filter(|node| {
        has_driver && labels::deploys(node, "driver") && System::recorded_on(node).is_none()
    });
    let lacking = lacking.map(|node| {
        let name = node.name();
        about(
            node,
            format!("{name} gets no driver, as it has no usable {ID_LABEL} and .VERSION_ID"),
        )
    });
    let in_need = |stage, set: &str| match stage {
        Stage::Nowhere => nodes.iter().any(|node| inventory.selects(set, node)),
        // A driver is judged by its pods, below, unless one has yet to appear in the cache.
        Stage::Outdated if set.starts_with(DRIVER) => {
            targets.iter().any(|target| target.set.name() == set && target.driver.is_none())
        }
        _ => true,
    };
    let waits = waits.iter().filter(|wait| in_need(wait.stage, &wait.name)).map(|wait| {
        let operand = Blocker::default().with_kind(&wait.kind).with_namespace(namespace);
        (wait.to_string(), Some(operand.with_name(&wait.name)))
    });
    let behind = Vec::from_iter(targets.iter().filter_map(|it| Some((it, outdated(spec, it)?))));
    let needs_auto_upgrade = !spec.driver.upgrade_policy.auto_upgrade
        && behind.iter().take(MOST_IN_A_MESSAGE).any(|(it, _)| foreign_driver(it).is_none());
    let behind = behind.into_iter().map(|(target, text)| about(target.node, text));
    let at_rest = NodeState { is_driver_in_use: true, ..NodeState::default() };
    let unlabelled = nodes.iter().any(|node| !labels::edits(node, spec, at_rest).is_empty());
    let unlabelled = unlabelled.then(|| ("nodes are being labelled".to_owned(), None));
    let summaries = [
        Summary::error("UpgradeFailed", upgrades(|it| it.state == State::Failed)),
        Summary::waiting("Upgrading", upgrades(|it| it.state.takes_a_slot())),
        Summary::waiting("UnknownWorkload", among_others(&is_unknown)),
        Summary::waiting("WorkloadChanging", among_others(&labels::has_operands)),
        Summary::waiting("OSLabelsMissing", lacking),
        Summary { needs_auto_upgrade, ..Summary::waiting("DriverOutdated", behind) },
        Summary::waiting("OperandNotReady", unlabelled.into_iter().chain(waits)),
    ];
    let first = summaries.into_iter().find(|summary| !summary.message.is_empty());
    let which = if others.is_empty() { "" } else { " that is for containers" };
    first.unwrap_or_else(|| {
        Summary::ready("Reconciled", format!("every GPU node{which} runs its programs"))
    })
}

/// Why a GPU node is not to run the operands, if the cause is its workload label.
pub fn left_out(spec: &ClusterPolicySpec, node: &BriefNode) -> Option<String> {
    let why = match Workload::of(node, spec) {
        _ if !labels::is_gpu_node(node) || labels::has_opted_out(node) => return None,
        Workload::Containers => return None,
        Workload::VirtualMachines => "is for virtual machines".into(),
        Workload::Unknown(word) => format!(
            "has the workload {word:?}, where {WORKLOAD_LABEL} takes container, vm-passthrough or vm-vgpu"
        ),
    };
    let what = match labels::has_operands(node) {
        true => "keeps its programs until no pod there uses a GPU",
        false => "gets no driver or other program",
    };
    Some(format!("{} {why}, and {what}", node.name()))
}

/// Why a node gets no driver from warren, if the cause is a driver that somebody else runs there.
fn foreign_driver(target: &DriverNode) -> Option<String> {
    if target.has_foreign_driver() {
        return Some(format!(
            "has a driver of NVIDIA's operator; delete that DaemonSet, {DRIVER}, with --cascade=orphan"
        ));
    }
    (target.driver.is_none() && labels::awaits_driver(target.node))
        .then(|| "has somebody else's driver pod, and gets no driver until that goes".into())
}

fn outdated(spec: &ClusterPolicySpec, target: &DriverNode) -> Option<String> {
    let progress = Progress::on(target.node);
    let why = if let Some(why) = foreign_driver(target) {
        why
    } else if !target.is_outdated() && progress.state != State::Required {
        return None;
    } else if !spec.driver.upgrade_policy.auto_upgrade {
        "keeps its driver until that pod is deleted, or driver.upgradePolicy.autoUpgrade is set"
            .into()
    } else if progress.note.is_empty() {
        "waits for a slot under maxParallelUpgrades and maxUnavailable".into()
    } else {
        format!("is not upgraded, as {}", progress.note)
    };
    Some(format!("{} {why}", target.node.name()))
}
