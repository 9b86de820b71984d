//! Flash over the network: which node serves which compute, and which links are broken.

use std::collections::{BTreeMap, HashSet};

use warren_api::dws::Cause;
use warren_plan::placement::network::obstacle;

use crate::graph::Graph;
use crate::implied::warn_of;
use crate::kind::Kind;
use crate::object::{Details, Health, Object, Reason};
use crate::text::few;

/// A compute that has, or is about to have, a volume of another machine's.
pub struct Link<'a> {
    pub mount: &'a Object,
    pub compute: &'a str,
    pub node: &'a str,
    pub is_down: bool,
}

impl<'a> Link<'a> {
    pub fn of(graph: &'a Graph, mount: &'a Object) -> Option<Self> {
        let (Details::Export { node, block }, Some(compute)) = (&mount.details, &mount.node) else {
            return None;
        };
        let block = graph.get(block).map(|block| &block.details);
        let is_down = matches!(block, Some(Details::Reservation { links_down, .. }) if links_down.contains(compute));
        // One that has been cut off belongs to nothing any more.
        (!mount.owners.is_empty()).then_some(Self { mount, compute, node, is_down })
    }
}

fn all(graph: &Graph) -> impl Iterator<Item = Link<'_>> {
    graph.of_kind(Kind::ClientMount).filter_map(|mount| Link::of(graph, mount))
}

/// The computes that `node` serves over the network, each with whether a link of its is down.
pub fn served_by<'a>(graph: &'a Graph, node: &str) -> BTreeMap<&'a str, bool> {
    let mut served = BTreeMap::<_, bool>::new();
    for link in all(graph).filter(|link| link.node == node) {
        *served.entry(link.compute).or_default() |= link.is_down;
    }
    served
}

/// A job whose I/O waits for its link goes on saying that it is running.
pub fn mark_broken_links(graph: &mut Graph) {
    let down =
        all(graph).filter(|link| link.is_down).map(|link| (link.mount, link.node.to_owned()));
    let unanswered = graph.of_kind(Kind::ClientMount).filter_map(|mount| match &mount.details {
        Details::Unanswered(nodes) if !mount.owners.is_empty() => Some((mount, few(nodes))),
        _ => None,
    });
    let broken = down.chain(unanswered).filter(|(mount, _)| !mount.health.is_problem());
    let broken = broken.map(|(mount, node)| {
        let compute = mount.node.as_deref().unwrap_or_default();
        let message = format!("the link between {compute} and {node} is down, so I/O waits for it");
        (mount.id.clone(), graph.ancestors(mount).last().map(|top| top.id.clone()), message)
    });
    for (id, top, message) in Vec::from_iter(broken) {
        graph.edit(&id, |mount| {
            (mount.health, mount.reason, mount.message) =
                (Health::Warning, Reason::Storage(Cause::LinkDown), message);
        });
        top.inspect(|top| graph.edit(top, |top| warn_of(top, vec![id])));
    }
}

/// Says before any job does that a compute can use no flash at all, or has no route to some.
pub fn mark_cut_off_hosts(graph: &mut Graph) {
    let (mut with_flash, mut down) = (HashSet::new(), HashSet::new());
    for storage in graph.of_kind(Kind::Storage) {
        if let Details::StorageNode { computes, .. } = &storage.details {
            with_flash.extend(computes.iter().map(|(name, _)| name).chain(&storage.node));
        }
        // That is a problem of its own, and not one for each compute.
        down.extend(storage.node.iter().filter(|_| storage.health == Health::Failed));
    }
    let targets = graph.of_kind(Kind::NvmeTarget).filter_map(|it| match &it.details {
        Details::NvmeTarget(target) => Some(target),
        _ => None,
    });
    let targets = Vec::from_iter(targets);
    let troubled = graph.of_kind(Kind::NvmeHost).filter_map(|object| {
        let Details::NvmeHost(host) = &object.details else { return None };
        let obstacles = targets.iter().map(|target| Some((&target.node, obstacle(host, target)?)));
        let unreachable =
            Vec::from_iter(host.unreachable.iter().filter(|node| !down.contains(node)));
        let blocked = (!with_flash.contains(&host.node))
            .then(|| obstacles.collect::<Option<Vec<_>>>())
            .flatten();
        let (reason, message) = match blocked.as_deref() {
            Some([(node, obstacle), ..]) => (
                Reason::NoFlash,
                format!("{} has no flash, and cannot use that of {node}: {obstacle}", host.node),
            ),
            _ if unreachable.is_empty() => return None,
            _ => (
                Reason::Storage(Cause::LinkDown),
                format!("{} gets no answer from {}", host.node, few(unreachable)),
            ),
        };
        Some((object.id.clone(), reason, message))
    });
    for (id, reason, message) in Vec::from_iter(troubled) {
        graph.edit(&id, |host| {
            host.set_state(
                Health::Warning,
                if reason == Reason::NoFlash { "no flash" } else { "link down" },
            );
            (host.reason, host.message) = (reason, message);
        });
    }
}
