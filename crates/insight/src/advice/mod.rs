//! What to do about the object at the end of a chain. All of it is pure.

mod families;
mod storage;
mod workloads;

use serde::Serialize;

use crate::blame::Chain;
use crate::kind::Kind;
use crate::object::Object;
use crate::text::quoted;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Step {
    pub text: String,
    /// For a shell, with objects' names quoted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

fn say(text: impl Into<String>) -> Step {
    Step { text: text.into(), command: None }
}

fn run(text: impl Into<String>, command: String) -> Step {
    Step { text: text.into(), command: Some(command) }
}

fn kubectl(verb: &str, object: &Object, rest: &str) -> String {
    let (id, address) = (&object.id, object.id.kind.address());
    let resource = match address.group_and_version().0 {
        "" => address.plural.into(),
        group => format!("{}.{group}", address.plural),
    };
    let within =
        if id.namespace.is_empty() { "".into() } else { format!(" -n {}", quoted(&id.namespace)) };
    let target = quoted(&format!("{resource}/{}", id.name));
    format!("kubectl {verb} {target}{within} {rest}").trim_end().into()
}

fn edit(text: &str, object: &Object) -> Step {
    run(text, kubectl("edit", object, ""))
}

fn describe(text: &str, object: &Object) -> Step {
    run(text, kubectl("describe", object, ""))
}

struct Case<'a> {
    chain: &'a Chain<'a>,
    blocker: &'a Object,
    speaker: &'a Object,
    option: &'a str,
}

/// At least one step, the likeliest first. `option` is what a `warren` command needs in order to
/// reach the cluster.
pub fn advise(chain: &Chain, option: &str) -> Vec<Step> {
    let case = Case { chain, blocker: chain.blocker(), speaker: chain.speaker(), option };
    let sufferer = chain.sufferer();
    let mut steps = match sufferer.id.kind {
        Kind::Process | Kind::Lease | Kind::Node => case.absence(),
        Kind::Storage | Kind::NnfNode => case.storage_node(sufferer),
        Kind::Job | Kind::MPIJob | Kind::Deployment | Kind::DaemonSet | Kind::Pod => {
            case.workload()
        }
        _ if sufferer.reason == "Unseen" => vec![say(
            "If this lasts, check that warren's operator is running and that its --families has this one.",
        )],
        Kind::NodeFeatureDiscovery | Kind::NodeFeatureRule | Kind::NodeFeature => case.features(),
        Kind::ClusterPolicy => case.policy(),
        Kind::TinkerbellCluster
        | Kind::TinkerbellMachine
        | Kind::Hardware
        | Kind::Template
        | Kind::Imaging
        | Kind::PowerJob => case.machine(),
        Kind::Tpu | Kind::ProviderConfig => case.tpu(),
        _ => case.storage(),
    };
    steps.extend(case.upgrade());
    steps.extend(case.abandoning());
    steps
}

impl Case<'_> {
    fn warren(&self, command: &str, rest: &str) -> String {
        format!("warren {command} {}{rest}", self.option).trim_end().into()
    }

    fn link(&self, kind: Kind) -> Option<&Object> {
        self.chain.links().iter().copied().find(|link| link.id.kind == kind)
    }

    fn says(&self, words: &str) -> bool {
        self.speaker.cause.contains(words)
    }
}
