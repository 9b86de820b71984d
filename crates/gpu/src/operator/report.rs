//! How the policy in force is doing. All of it is pure.

use warren_api::nvidia::{ClusterPolicySpec, State as PolicyState};
use warren_kit::conditions::listed;
use warren_kit::operands::{Stage, Wait};
use warren_kit::{BriefNode, Meta};

use crate::labels::{self, Circumstances};
use crate::stack::{DRIVER, Fault};
use crate::survey::{Site, Survey};
use crate::system::{ID_LABEL, System};
use crate::upgrade::{Progress, State};
use crate::workload::{WORKLOAD_LABEL, Workload, is_for_containers};

pub struct Verdict {
    pub state: PolicyState,
    pub is_error: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Verdict {
    pub fn ignored_for(older: &str) -> Self {
        let message = format!(
            "the older policy {older} is in force; this one takes over when that is deleted"
        );
        Self { state: PolicyState::Ignored, ..Self::waiting("Ignored", [message]) }
    }

    pub fn invalid(faults: impl IntoIterator<Item = Fault>) -> Self {
        Self::error("InvalidSpec", faults.into_iter().map(|fault| fault.to_string()))
    }

    pub fn refused(refusals: impl IntoIterator<Item = String>) -> Self {
        Self::error("ApplyFailed", refusals)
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
        Self { state: PolicyState::Ready, is_error: false, reason, message }
    }

    fn waiting(reason: &'static str, items: impl IntoIterator<Item = String>) -> Self {
        Self { state: PolicyState::NotReady, is_error: false, reason, message: listed(items) }
    }

    fn error(reason: &'static str, items: impl IntoIterator<Item = String>) -> Self {
        Self { is_error: true, ..Self::waiting(reason, items) }
    }
}

/// The first of these that has anything to say.
pub fn judge(
    spec: &ClusterPolicySpec,
    nodes: &[&BriefNode],
    survey: &Survey,
    waits: &[Wait],
) -> Verdict {
    let (nodes, others): (Vec<&BriefNode>, Vec<_>) =
        nodes.iter().partition(|node| is_for_containers(node, spec));
    let is_unknown = |node: &BriefNode| matches!(Workload::of(node, spec), Workload::Unknown(_));
    let among_others = |is_wanted: &dyn Fn(&BriefNode) -> bool| {
        Vec::from_iter(others.iter().filter(|it| is_wanted(it)).filter_map(|it| left_out(spec, it)))
    };
    let sites = Vec::from_iter(nodes.iter().filter_map(|node| survey.site(node)));
    let has_driver = spec.driver.operand.is_enabled();
    let upgrades = |is_wanted: fn(&Progress) -> bool| {
        let all = sites.iter().map(|site| (site.node.name(), Progress::on(site.node)));
        all.filter(move |(_, progress)| is_wanted(progress)).map(
            |(node, Progress { state, note, .. })| {
                let colon = if note.is_empty() { "" } else { ": " };
                format!("{node} is in {}{colon}{note}", state.word().unwrap_or_default())
            },
        )
    };
    let lacking = nodes.iter().filter(|node| {
        has_driver && labels::deploys(node, "driver") && System::recorded_on(node).is_none()
    });
    let lacking = lacking.map(|node| {
        format!("{} gets no driver, as it has no usable {ID_LABEL} and .VERSION_ID", node.name())
    });
    let in_need = |stage, set: &str| match stage {
        Stage::Nowhere => nodes.iter().any(|node| survey.selects(set, node)),
        // The pods themselves are asked, unless one has yet to come into view.
        Stage::Outdated if set.starts_with(DRIVER) => {
            sites.iter().any(|site| site.set.name() == set && site.driver.is_none())
        }
        _ => true,
    };
    let waits = waits.iter().filter(|wait| in_need(wait.stage, &wait.name)).map(Wait::to_string);
    let at_rest = Circumstances { is_driver_at_work: true, ..Circumstances::default() };
    let unlabelled = nodes.iter().any(|node| !labels::edits(node, spec, at_rest).is_empty());
    let unlabelled = unlabelled.then(|| "nodes are being labelled".to_owned());
    let verdicts = [
        Verdict::error("UpgradeFailed", upgrades(|it| it.state == State::Failed)),
        Verdict::waiting("Upgrading", upgrades(|it| it.state.takes_a_slot())),
        Verdict::waiting("UnknownWorkload", among_others(&is_unknown)),
        Verdict::waiting("WorkloadChanging", among_others(&labels::has_programs)),
        Verdict::waiting("OSLabelsMissing", lacking),
        Verdict::waiting("DriverOutdated", sites.iter().filter_map(|site| outdated(spec, site))),
        Verdict::waiting("OperandNotReady", unlabelled.into_iter().chain(waits)),
    ];
    let first = verdicts.into_iter().find(|verdict| !verdict.message.is_empty());
    let which = if others.is_empty() { "" } else { " that is for containers" };
    first.unwrap_or_else(|| {
        Verdict::ready("Reconciled", format!("every GPU node{which} runs its programs"))
    })
}

/// Why a GPU node is not to run the programs, if that is for its workload.
pub fn left_out(spec: &ClusterPolicySpec, node: &BriefNode) -> Option<String> {
    let why = match Workload::of(node, spec) {
        _ if !labels::is_gpu_node(node) || labels::has_opted_out(node) => return None,
        Workload::Containers => return None,
        Workload::VirtualMachines => "is for virtual machines".into(),
        Workload::Unknown(word) => format!(
            "has the workload {word:?}, where {WORKLOAD_LABEL} takes container, vm-passthrough or vm-vgpu"
        ),
    };
    let what = match labels::has_programs(node) {
        true => "keeps its programs until no pod there uses a GPU",
        false => "gets no driver or other program",
    };
    Some(format!("{} {why}, and {what}", node.name()))
}

fn outdated(spec: &ClusterPolicySpec, site: &Site) -> Option<String> {
    let progress = Progress::on(site.node);
    let why = if site.has_foreign_driver() {
        format!(
            "has a driver of NVIDIA's operator; delete that DaemonSet, {DRIVER}, with --cascade=orphan"
        )
    } else if site.driver.is_none() && labels::awaits_driver(site.node) {
        "has somebody else's driver pod, and gets no driver until that goes".into()
    } else if !site.is_outdated() && progress.state != State::Required {
        return None;
    } else if !spec.driver.upgrade_policy.auto_upgrade {
        "keeps its driver until that pod is deleted, or driver.upgradePolicy.autoUpgrade is set"
            .into()
    } else if progress.note.is_empty() {
        "waits for a slot under maxParallelUpgrades and maxUnavailable".into()
    } else {
        format!("is not upgraded, as {}", progress.note)
    };
    Some(format!("{} {why}", site.node.name()))
}
