//! What a Node should become, given what each discovery claims of it. All of it is pure.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use warren_kit::{BriefNode, Meta, quantity};

use super::ledger::{self, List};
use crate::outcome::{Items, Marks};

/// One discovery's word on one node.
#[derive(Debug)]
pub struct Claim {
    pub instance: String,
    pub marks: Marks,
    pub force: Force,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Force {
    /// There is no outcome, or NFD's own master does the work: what is listed stays.
    Silent,
    /// Some source failed, so the node may gain but nothing that it has may change.
    Partial,
    Whole,
    /// Like a whole outcome that is empty, and the instance's other annotations go too.
    Prune,
}

impl Force {
    /// Whether what the claim lacks is to go.
    fn is_whole(self) -> bool {
        matches!(self, Self::Whole | Self::Prune)
    }
}

/// The changes to one list's items.
#[derive(Default)]
struct Edits {
    set: Items,
    remove: BTreeSet<String>,
}

/// All but the extended resources, which are in the status.
pub fn mark(node: &mut BriefNode, claims: &[Claim]) {
    let has = |node: &BriefNode, key: &str| node.label(key).is_some();
    let Edits { set, remove } = settle(node, claims, List::Labels, |marks| &marks.labels, has);
    remove.iter().for_each(|key| node.remove_label(key));
    set.into_iter().for_each(|(key, value)| node.set_label(&key, value));

    let has = |node: &BriefNode, key: &str| node.annotation(key).is_some();
    let Edits { set, remove } =
        settle(node, claims, List::Annotations, |marks| &marks.annotations, has);
    remove.iter().for_each(|key| node.remove_annotation(key));
    set.into_iter().for_each(|(key, value)| node.set_annotation(&key, value));

    taint(node, claims);
    for claim in claims.iter().filter(|claim| claim.force == Force::Prune) {
        ledger::remove_notes(node, &claim.instance);
    }
}

pub fn advertise(node: &mut BriefNode, claims: &[Claim]) {
    let Edits { set, remove } = settle(
        node,
        claims,
        List::Resources,
        |marks| &marks.resources,
        |node, key| capacity(node, key).is_some(),
    );
    for (key, amount) in set {
        // The API server respells a quantity.
        if capacity(node, &key).and_then(quantity::whole) != quantity::whole(&amount) {
            let status = node.status.get_or_insert_default();
            for amounts in [&mut status.capacity, &mut status.allocatable] {
                amounts.get_or_insert_default().insert(key.clone(), Quantity(amount.clone()));
            }
        }
    }
    if let Some(status) = &mut node.status {
        for amounts in [&mut status.capacity, &mut status.allocatable].into_iter().flatten() {
            amounts.retain(|key, _| !remove.contains(key));
        }
    }
}

fn capacity<'a>(node: &'a BriefNode, key: &str) -> Option<&'a str> {
    Some(&node.status.as_ref()?.capacity.as_ref()?.get(key)?.0)
}

/// Brings each claim's list up to date. An item goes only when no claim lists it any longer, and
/// the first claim that lists it decides its value.
fn settle(
    node: &mut BriefNode,
    claims: &[Claim],
    list: List,
    items: fn(&Marks) -> &Items,
    has: fn(&BriefNode, &str) -> bool,
) -> Edits {
    let (mut edits, mut held) = (Edits::default(), BTreeSet::new());
    let listed = BTreeSet::from_iter(claims.iter().flat_map(|it| list.read(node, &it.instance)));
    for Claim { instance, marks, force } in claims {
        let (before, wanted) = (list.read(node, instance), items(marks));
        let is_whole = force.is_whole();
        let is_undecided = |key: &&String| match list {
            List::Labels => marks.undecided.has_label(key),
            List::Annotations | List::Resources => marks.undecided.names.contains(*key),
        };
        let mut after = BTreeSet::from_iter(
            before.iter().filter(|key| !is_whole || is_undecided(key)).cloned(),
        );
        for (key, value) in wanted {
            let may_set = !has(node, key) || (is_whole && !held.contains(key));
            if may_set {
                edits.set.entry(key.clone()).or_insert_with(|| value.clone());
            }
            // Even a partial claim holds on to what another may be giving up.
            if may_set || is_whole || listed.contains(key) {
                after.insert(key.clone());
            }
        }
        if after != before || *force == Force::Prune {
            list.write(node, instance, &after);
        }
        edits.remove.extend(before);
        held.extend(after);
    }
    edits.remove.retain(|key| !held.contains(key));
    edits
}

fn taint(node: &mut BriefNode, claims: &[Claim]) {
    let is_whole = !claims.is_empty() && claims.iter().all(|claim| claim.force.is_whole());
    let is_same = |a: &Taint, b: &Taint| a.key == b.key && a.effect == b.effect;
    let before = ledger::read_taints(node);
    let is_undecided =
        |taint: &Taint| claims.iter().any(|it| it.marks.undecided.taints.contains(&taint.key));
    let mut after = before.clone();
    after.retain(|taint| !is_whole || is_undecided(taint));
    let present = node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default();
    let mut taints = present.clone();
    let mut decided = Vec::<&Taint>::new();
    for wanted in claims.iter().flat_map(|claim| &claim.marks.taints) {
        if decided.iter().any(|it| is_same(it, wanted)) {
            continue;
        }
        decided.push(wanted);
        let value = wanted.value.clone().filter(|value| !value.is_empty());
        let wanted = Taint { value, time_added: None, ..wanted.clone() };
        match taints.iter_mut().find(|it| is_same(it, &wanted)) {
            Some(existing) if is_whole => existing.value.clone_from(&wanted.value),
            Some(_) => continue,
            None => taints.push(wanted.clone()),
        }
        after.retain(|it| !is_same(it, &wanted));
        after.push(wanted);
    }
    let is_in = |list: &[Taint], taint: &Taint| list.iter().any(|it| is_same(it, taint));
    taints.retain(|taint| !is_in(&before, taint) || is_in(&after, taint));
    if taints != present {
        node.spec.get_or_insert_default().taints = Some(taints);
    }
    if after != before {
        ledger::write_taints(node, &after);
    }
}

#[cfg(test)]
mod tests;
