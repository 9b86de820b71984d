//! What objects do not say of themselves, but follows from others. An object goes on saying that it
//! is well when whatever should correct it has stopped.

use jiff::SignedDuration;
use warren_api::dws::node_of_storage;

use crate::graph::Graph;
use crate::kind::Kind;
use crate::object::{Details, Health, Id, Object, Reason, Role, Wait};
use crate::snapshot::Gap;
use crate::text::{few, percent, size};

/// The alert in `deploy/monitoring` has the same figure.
const NEARLY_FULL_PERCENT: u8 = 90;
const AGENT_STARTS_WITHIN: SignedDuration = SignedDuration::from_secs(60);

pub fn mark_lapsed_leases(graph: &mut Graph) {
    // A Lease that cannot be read again may well have been renewed.
    let is_unread = matches!(graph.gaps.get(&Kind::Lease), Some(Gap::Unreachable(_)));
    // An earlier installation, in another namespace, may have left a Lease behind.
    let is_renewed =
        |it: &Object| matches!(it.details, Details::Lease(expires) if expires >= graph.now);
    if is_unread || graph.of_kind(Kind::Lease).any(is_renewed) {
        return;
    }
    let lapsed = graph.of_kind(Kind::Lease).filter(|it| matches!(it.details, Details::Lease(_)));
    for id in ids(lapsed) {
        graph.edit(&id, |lease| {
            lease.set_state(Health::Failed, "lapsed");
            lease.message = "no replica of warren's operator is renewing its Lease".into();
        });
    }
}

/// A rule has no status, so its mistakes are taken from the discoveries that apply it.
pub fn mark_bad_rules(graph: &mut Graph) {
    let each = graph.of_kind(Kind::NodeFeatureDiscovery).flat_map(|it| match &it.details {
        Details::Discovery { rule_warnings, .. } => rule_warnings.clone(),
        _ => Vec::new(),
    });
    for (id, warning) in Vec::from_iter(each).into_iter().rev() {
        graph.edit(&id, |rule| {
            rule.set_state(Health::Warning, "has a mistake");
            rule.message = warning;
        });
    }
}

/// An agent's pod that is neither ready nor crashing serves its node no better than one that crashes.
pub fn mark_unready_agents(graph: &mut Graph) {
    let unready = graph.of_kind(Kind::Pod).filter(|pod| {
        let is_late =
            pod.since.is_some_and(|it| graph.now.duration_since(it) > AGENT_STARTS_WITHIN);
        pod.role == Some(Role::Agent) && pod.health == Health::Working && is_late
    });
    for id in ids(unready) {
        graph.edit(&id, |pod| {
            pod.health = Health::Failed;
            if pod.message.is_empty() {
                pod.message = "the agent's pod has not been ready for over a minute".into();
            }
        });
    }
}

/// What matters most of a job whose results were not saved is where they are now.
pub fn mark_kept_results(graph: &mut Graph) {
    let unsaved = graph.of_kind(Kind::JobRecord).filter(|record| !record.blocked_by.is_empty());
    let places = unsaved.map(|record| {
        // Storage that was made later only has the same name.
        let places = graph.existing(&record.blocked_by).filter(|it| it.created <= record.created);
        let places = Vec::from_iter(places);
        let is_safe = places.iter().all(|it| it.health != Health::Failed);
        (record.id.clone(), ids(places.into_iter()), if is_safe { "safe " } else { "" })
    });
    let is_known = graph.has_all(Kind::PersistentStorageInstance);
    for (id, places, safe) in Vec::from_iter(places) {
        graph.edit(&id, |record| {
            let place = few(places.iter().map(Id::short));
            record.blocked_by = places;
            record.message = match &*place {
                "" if is_known => format!(
                    "its results were kept, and have been saved or deleted since; {}",
                    record.message
                ),
                "" => format!("its results were kept, since {}", record.message),
                _ => format!(
                    "its results are {safe}in {place}, but were not saved, since {}",
                    record.message
                ),
            }
        });
    }
}

/// A Kubernetes Job that has failed is blocked by the results that its pods have left.
pub fn mark_results_of_pods(graph: &mut Graph) {
    let kept = graph.of_kind(Kind::PersistentStorageInstance).filter_map(|storage| {
        let Details::Lasting(lasting) = &storage.details else { return None };
        let job = graph.get(&Id::new(
            Kind::Job,
            &storage.id.namespace,
            &lasting.kept.as_ref()?.job_id,
        ))?;
        (job.health == Health::Failed && job.created <= storage.created)
            .then(|| (job.id.clone(), storage.id.clone()))
    });
    for (job, storage) in Vec::from_iter(kept) {
        graph.edit(&job, |job| job.blocked_by.push(storage));
    }
}

/// Nothing that a stopped agent last reported is known to hold.
pub fn mark_stopped_agents(graph: &mut Graph) {
    let on_nodes = graph.objects().filter_map(|object| {
        let agents = ids(graph.stopped_agent(object.node.as_ref()?));
        (!agents.is_empty()).then(|| (object.clone(), agents))
    });
    for (object, agents) in Vec::from_iter(on_nodes) {
        let is_in_service = object.state == "Ready";
        match object.id.kind {
            Kind::Node | Kind::Storage if is_in_service => graph.edit(&object.id, |node| {
                node.set_state(Health::Failed, "no agent");
                blame(node, agents);
            }),
            Kind::NnfDataMovement => {
                for id in ids([&object].into_iter().chain(graph.parent(&object))) {
                    graph.edit(&id, stop_moving);
                }
            }
            Kind::NnfNodeStorage | Kind::ClientMount if object.state != "unmounted" => {
                let Some(top) = ids(graph.ancestors(&object)).pop() else { continue };
                graph.edit(&top, |top| warn_of(top, agents));
            }
            _ => {}
        }
    }

    for id in ids(graph.of_kind(Kind::Storage)) {
        let Some(Details::StorageNode { computes, .. }) = graph.get(&id).map(|it| &it.details)
        else {
            continue;
        };
        let agents = ids(computes.iter().flat_map(|(name, _)| graph.stopped_agent(name)));
        if agents.is_empty() {
            continue;
        }
        let is_silent =
            Vec::from_iter(computes.iter().map(|it| graph.stopped_agent(&it.0).next().is_some()));
        graph.edit(&id, |storage| {
            let Details::StorageNode { computes, .. } = &mut storage.details else { return };
            let silent = computes.iter_mut().zip(is_silent).filter(|(_, is_silent)| *is_silent);
            let names = Vec::from_iter(silent.map(|((name, health), _)| {
                *health = Health::Failed;
                name.clone()
            }));
            if storage.health == Health::Ready {
                (storage.health, storage.message) =
                    (Health::Warning, format!("no agent runs on {}", few(names)));
                blame(storage, agents);
            }
        });
    }
}

/// The object's own time is that of its last report, and not of the trouble.
fn blame(object: &mut Object, agents: Vec<Id>) {
    (object.blocked_by, object.wait, object.since) = (agents, Wait::Overdue, None);
}

fn stop_moving(object: &mut Object) {
    if let Details::Copy(copy) = &mut object.details {
        copy.is_running = false;
    }
}

/// Storage that has failed to grow stays ready, so nothing above its node says that it has.
pub fn mark_failed_growth(graph: &mut Graph) {
    let failed = graph.of_kind(Kind::NnfNodeStorage).filter(|it| it.reason == Reason::NotEnlarged);
    let holders =
        failed.filter_map(|part| Some((graph.ancestors(part).last()?.id.clone(), part.id.clone())));
    for (holder, part) in Vec::from_iter(holders) {
        graph.edit(&holder, |holder| warn_of(holder, vec![part]));
    }
}

pub fn warn_of(object: &mut Object, causes: Vec<Id>) {
    let is_kept = matches!(&object.details, Details::Lasting(it) if it.kept.is_some());
    if object.health == Health::Ready || (is_kept && object.health == Health::Warning) {
        (object.health, object.blocked_by) = (Health::Warning, causes);
    }
}

pub fn mark_full_pools(graph: &mut Graph) {
    let in_service = graph.of_kind(Kind::Storage).filter(|it| it.state == "Ready");
    let full = in_service.filter_map(|storage| {
        let space = graph.holdings.of_node(graph, storage);
        let (used, node) =
            (percent(space.used_bytes, space.total_bytes), node_of_storage(&storage.id.name));
        let (free, lasting) =
            (size(space.free_bytes), space.used_bytes.saturating_sub(space.held.job_bytes));
        let until = match lasting {
            0 => " until others end".into(),
            _ => format!(", and {} stays until somebody frees it", size(lasting)),
        };
        let message =
            format!("the pool of {node} is {used}% used, which leaves {free} for new jobs{until}");
        (used >= NEARLY_FULL_PERCENT && space.total_bytes > 0)
            .then(|| (storage.id.clone(), message))
    });
    for (id, message) in Vec::from_iter(full) {
        graph.edit(&id, |storage| {
            if storage.health != Health::Ready {
                storage.state = "nearly full".into();
                return storage.message = format!("{}; {message}", storage.message);
            }
            storage.set_state(Health::Warning, "nearly full");
            (storage.reason, storage.message, storage.since) = (Reason::NearlyFull, message, None);
        });
    }
}

fn ids<'a>(objects: impl Iterator<Item = &'a Object>) -> Vec<Id> {
    objects.map(|object| object.id.clone()).collect()
}
