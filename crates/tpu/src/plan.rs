//! A Node's next step. All of it is pure.

use google_cloud_tpu_v2::model::Node as Tpu;
use google_cloud_tpu_v2::model::node::State;
use warren_api::tpu::Node;
use warren_kit::Meta;

use crate::compare;
use crate::order::{self, Mistake, Path};
use crate::record::{self, Moment, Record, Setback, Verb};
use crate::settings::Unrepeatable;

/// Leave to delete a TPU that has been preempted, and so to lose its disks, and to pay for another.
const RECREATE_ANNOTATION: &str = "warren.internal/recreate-when-preempted";
/// Leave to make the next TPU from the spec alone. It is taken off when that is asked for.
pub const FROM_SPEC_ANNOTATION: &str = "warren.internal/recreate-from-spec";

/// Why no TPU is made, though the spec is sound. Each would be billed, and not be what was meant.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Hindrance {
    #[error(
        "the TPU cannot be made again as it was, since {0}. To get one with only what the spec says, \
         which is on demand unless that says preemptible, annotate this Node {FROM_SPEC_ANNOTATION}=true"
    )]
    Unrepeatable(#[from] Unrepeatable),
    #[error(
        "there is no {0} to import; correct the project, zone and name, or remove the annotation \
         crossplane.io/external-name to have a new TPU made"
    )]
    NothingToImport(String),
    #[error(
        "providerRef is {0:?} and has no effect, so the ProviderConfig {1:?} would be billed; name \
         the right one in providerConfigRef, and remove providerRef"
    )]
    ProviderRef(String, String),
}

/// What is at the TPU's address.
pub enum Sight<'a> {
    Nothing,
    Ours(&'a Tpu),
    Strangers,
}

pub struct Facts<'a> {
    pub node: &'a Node,
    pub record: &'a Record,
    pub path: &'a Path,
    /// Where the spec would put a new TPU.
    pub wanted: &'a Result<Path, Mistake>,
    pub sight: Sight<'a>,
    pub now: Moment,
}

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    Rest,
    /// The cloud is at work.
    Await,
    BackOff(&'a Setback),
    /// Until somebody changes something.
    Refuse(Verb, String),
    Create(&'a Path),
    Update(Box<Tpu>),
    Delete,
    LetGo,
}

pub fn next<'a>(facts: &Facts<'a>) -> Step<'a> {
    let (node, record) = (facts.node, facts.record);
    if record.operation.is_some() {
        return Step::Await;
    }
    let step = match facts.sight {
        Sight::Ours(tpu) if tpu.state == State::Deleting => Step::Await,
        Sight::Ours(_) if node.is_deleting() => Step::Delete,
        Sight::Strangers if node.is_deleting() && may_be_upstreams(facts) => {
            let advice = "set crossplane.io/external-name to delete it, or deletionPolicy: Orphan to keep it";
            Step::Refuse(
                Verb::Delete,
                format!("{} may be of a create that was not recorded; {advice}", facts.path),
            )
        }
        _ if node.is_deleting() => Step::LetGo,
        _ if let Some(external) = stray_external_name(facts) => Step::Refuse(
            Verb::Update,
            format!(
                "crossplane.io/external-name is {external}, which is not this Node's TPU; correct or remove it"
            ),
        ),
        Sight::Ours(tpu) => tend(facts, tpu),
        Sight::Nothing | Sight::Strangers => begin(facts),
    };
    let verb = match step {
        Step::Create(_) => Verb::Create,
        Step::Update(_) => Verb::Update,
        Step::Delete => Verb::Delete,
        other => return other,
    };
    let holds = |it: &&Setback| {
        it.verb == verb && it.generation == node.metadata.generation && facts.now < it.until
    };
    record.setback.as_ref().filter(holds).map_or(step, Step::BackOff)
}

/// The TPU to ask for, in place of any that the Node has had.
pub fn next_tpu(node: &Node, record: &Record) -> Result<Tpu, Hindrance> {
    check_provider(node)?;
    let spec = &node.spec.for_provider;
    match &record.settings {
        _ if is_from_spec(node) => Ok(order::tpu(spec, &record.token)),
        Some(settings) => Ok(settings.order(spec, &record.token)?),
        // It was imported, and had gone before any release that records settings saw it.
        None if record.id.is_some() && record.token.is_empty() => {
            Err(Unrepeatable::Unrecorded.into())
        }
        None => Ok(order::tpu(spec, &record.token)),
    }
}

pub fn is_from_spec(node: &Node) -> bool {
    node.annotation(FROM_SPEC_ANNOTATION) == Some("true")
}

pub fn check_provider(node: &Node) -> Result<(), Hindrance> {
    let used = &node.spec.provider_config_ref.name;
    match node.spec.provider_ref.as_ref().filter(|it| it.name != *used) {
        Some(named) => Err(Hindrance::ProviderRef(named.name.clone(), used.clone())),
        None => Ok(()),
    }
}

/// Upstream's provider may give up on a create, and labels nothing.
fn may_be_upstreams(Facts { node, record, .. }: &Facts) -> bool {
    **record == Record::default()
        && record::external_name(node).is_none()
        && node.annotation(record::PENDING).is_some()
}

fn stray_external_name(facts: &Facts) -> Option<Path> {
    let is_recorded = |path: &Path| path.to_string() == facts.record.path;
    let is_wanted =
        |path: &Path| facts.wanted.as_ref() == Ok(path) && !matches!(facts.sight, Sight::Ours(_));
    record::external_path(facts.node).filter(|path| !is_recorded(path) && !is_wanted(path))
}

fn begin<'a>(facts: &Facts<'a>) -> Step<'a> {
    match (order::check(&facts.node.spec.for_provider), facts.wanted) {
        (Err(mistake), _) => Step::Refuse(Verb::Create, mistake.to_string()),
        (_, Err(mistake)) => Step::Refuse(Verb::Create, mistake.to_string()),
        (_, Ok(path)) if path == facts.path && matches!(facts.sight, Sight::Strangers) => {
            let also = if *facts.record == Record::default() {
                String::new()
            } else {
                format!(", and remove {}", record::ANNOTATION)
            };
            let advice =
                format!("use another name, or to import it set crossplane.io/external-name{also}");
            Step::Refuse(Verb::Create, format!("{path} exists and is somebody else's; {advice}"))
        }
        (_, Ok(path)) if facts.record.is_importing(facts.node) => {
            Step::Refuse(Verb::Create, Hindrance::NothingToImport(path.to_string()).to_string())
        }
        (_, Ok(path)) => unless_hindered(facts, Step::Create(path)),
    }
}

/// For a step that makes a TPU, or deletes one only to make way for the next.
fn unless_hindered<'a>(facts: &Facts, step: Step<'a>) -> Step<'a> {
    match next_tpu(facts.node, facts.record) {
        Ok(_) => step,
        Err(hindrance) => Step::Refuse(Verb::Create, hindrance.to_string()),
    }
}

fn tend<'a>(facts: &Facts, tpu: &Tpu) -> Step<'a> {
    let spec = &facts.node.spec.for_provider;
    let differences = compare::lasting_differences(spec, facts.path, tpu);
    // A create that has failed may leave something behind.
    let failure = facts.record.setback.as_ref().filter(|it| it.verb == Verb::Create);
    let may_recreate = failure.is_none_or(|it| it.until <= facts.now)
        && facts.node.annotation(RECREATE_ANNOTATION) == Some("true");
    if let Err(mistake) = order::check(spec) {
        Step::Refuse(Verb::Update, mistake.to_string())
    } else if !differences.is_empty() {
        Step::Refuse(
            Verb::Update,
            format!("{}; undo that, or make another Node", differences.join(", and ")),
        )
    } else {
        match tpu.state {
            State::Preempted | State::Terminated if may_recreate => {
                unless_hindered(facts, Step::Delete)
            }
            State::Creating | State::Starting | State::Restarting | State::Stopping => Step::Await,
            State::Ready | State::Stopped => compare::patch(spec, tpu, &facts.record.token)
                .map_or(Step::Rest, |it| Step::Update(it.into())),
            _ => failure.map_or(Step::Rest, |it| Step::Refuse(Verb::Create, it.cause.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;
    use warren_kit::time;

    use super::*;
    use crate::order::tests::spec;
    use crate::record::Operation;
    use crate::settings::Settings;

    #[test]
    fn no_tpu_is_made_or_deleted_for_another_unless_that_would_be_the_one_that_was_meant() {
        let imported = |settings| {
            let mut record = Record::default();
            (record.id, record.settings) = (Some("7".into()), settings);
            record
        };
        let (known, mut made) = (Some(Settings::Known(Default::default())), imported(None));
        made.token = "t".into();
        let external = ("crossplane.io/external-name", "a");
        let (from_spec, none) = ((FROM_SPEC_ANNOTATION, "true"), ("a", "a"));
        for (record, (key, value), provider, expected) in [
            (Record::default(), none, None, None),
            (Record::default(), external, None, Some("to import")),
            (Record::default(), none, Some("default"), None),
            (Record::default(), none, Some("other"), Some("would be billed")),
            (made, external, None, None),
            (imported(known), external, None, None),
            (imported(None), external, None, Some("never recorded")),
            (imported(None), from_spec, None, None),
            (imported(Some(Settings::Queued)), external, None, Some("queued resource")),
            (imported(Some(Settings::TooLarge)), from_spec, None, None),
        ] {
            let mut node = Node::new("a");
            node.spec.for_provider = spec(json!({}));
            node.spec.provider_ref =
                provider.map(|it| node.spec.provider_config_ref.clone().with_name(it));
            node.set_annotation(key, value);
            node.set_annotation(RECREATE_ANNOTATION, "true");
            let wanted = &Path::of(&node.spec.for_provider, "p", "z");
            let (path, record) = (wanted.as_ref().unwrap(), &record);
            let lost = order::tpu(&node.spec.for_provider, "t").set_state(State::Preempted);
            let mut sights = vec![(Sight::Nothing, Step::Create(path))];
            sights.extend(record.id.is_some().then_some((Sight::Ours(&lost), Step::Delete)));
            for (sight, going_on) in sights {
                match (next(&Facts { node: &node, record, path, wanted, sight, now: 0 }), expected)
                {
                    (Step::Refuse(_, cause), Some(words)) => {
                        assert!(cause.contains(words), "{cause}")
                    }
                    (step, _) => assert_eq!((step, expected), (going_on, None), "{record:?}"),
                }
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn nothing_is_leaked_doubled_or_destroyed_unasked(
            [is_deleting, is_busy, may_recreate, is_edited, is_backing_off]: [bool; 5],
            (sight, state) in (0..3, 0..17),
        ) {
            let mut node = Node::new("a");
            node.spec.for_provider = spec(json!({}));
            let tpu = order::tpu(&node.spec.for_provider, "t").set_state(State::from(state));
            node.metadata.deletion_timestamp = is_deleting.then(time::whole_seconds_now);
            node.set_annotation(RECREATE_ANNOTATION, may_recreate.to_string());
            node.spec.for_provider.accelerator_type += if is_edited { "0" } else { "" };
            let mut record = Record::default();
            record.token = "t".into();
            record.operation = is_busy.then_some(Operation { verb: Verb::Create, name: None, since: 0, generation: None });
            if is_backing_off {
                record.fail(Verb::Create, String::new(), [std::time::Duration::MAX; 2], None, 0);
            }
            let wanted = &Path::of(&node.spec.for_provider, "p", "z");
            let seen = [Sight::Nothing, Sight::Ours(&tpu), Sight::Strangers].into_iter().nth(sight as usize).unwrap();
            let step = next(&Facts { node: &node, record: &record, path: wanted.as_ref().unwrap(), wanted, sight: seen, now: 0 });

            let is_lost = [State::Preempted, State::Terminated].contains(&tpu.state);
            let should_go = is_deleting || (is_lost && may_recreate && !is_edited && !is_backing_off);
            prop_assert_eq!(step == Step::LetGo, is_deleting && !is_busy && sight != 1);
            prop_assert_eq!(step == Step::Delete, should_go && !is_busy && sight == 1 && tpu.state != State::Deleting);
            prop_assert_eq!(matches!(step, Step::Create(_)), !is_deleting && !is_busy && !is_backing_off && sight == 0);
            prop_assert!(!matches!(step, Step::Update(_)));
        }
    }
}
