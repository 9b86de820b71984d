//! Counting each zone's resources. No result depends on the order of the kubelet's replies, which
//! changes from call to call.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use twox_hash::XxHash64;
use warren_api::topology::{Cost, Zone, ZoneResource};

use super::hardware::{Hardware, NumaNode};
use super::wire::{Allocatable, Memory, Pod};
use crate::notation::shortest;

const CPU: &str = "cpu";

#[derive(Default)]
struct Amounts {
    allocatable: u64,
    available: u64,
}

/// Each zone's resources, by name.
type Totals<'a> = BTreeMap<i64, BTreeMap<&'a str, Amounts>>;

pub(super) fn zones(hardware: &Hardware, allocatable: &Allocatable, pods: &[Pod]) -> Vec<Zone> {
    let mut totals = Totals::new();
    count_cpus(&mut totals, hardware, allocatable, pods);
    count_devices(&mut totals, allocatable, pods);
    count_memory(&mut totals, allocatable, pods);

    let zone = |(id, node): (&i64, &NumaNode)| {
        // A scheduler takes a listed resource to be one that the kubelet pins. So, as in NFD,
        // CPUs that it does not pin are listed only in a zone that has nothing else.
        let amounts = totals.remove(id).unwrap_or_else(|| [(CPU, Amounts::default())].into());
        let resources = amounts.iter().map(|(name, amounts)| resource(node, name, amounts));
        Zone::default()
            .with_name(zone_name(*id))
            .with_zone_type("Node")
            .with_costs(costs(hardware, node))
            .with_resources(resources.collect::<Vec<_>>())
    };
    hardware.iter().map(zone).collect()
}

fn add<'a>(totals: &mut Totals<'a>, zone: i64, resource: &'a str, amount: u64, is_free: bool) {
    let amounts = totals.entry(zone).or_default().entry(resource).or_default();
    amounts.allocatable = amounts.allocatable.saturating_add(amount);
    amounts.available = amounts.available.saturating_add(if is_free { amount } else { 0 });
}

// CPUs and devices are counted as sets, because one can be listed more than once: for a pod and
// its container, or for a pod that has ended and the next one.
fn count_cpus(totals: &mut Totals, hardware: &Hardware, allocatable: &Allocatable, pods: &[Pod]) {
    let of_containers = pods.iter().flat_map(|pod| &pod.containers).flat_map(|it| &it.cpus);
    let taken: BTreeSet<_> = pods.iter().flat_map(|pod| &pod.cpus).chain(of_containers).collect();
    for cpu in BTreeSet::from_iter(&allocatable.cpus) {
        if let Some((&zone, _)) = hardware.iter().find(|(_, node)| node.has_cpu(*cpu)) {
            add(totals, zone, CPU, 1, !taken.contains(cpu));
        }
    }
}

fn count_devices<'a>(totals: &mut Totals<'a>, allocatable: &'a Allocatable, pods: &[Pod]) {
    let taken: BTreeSet<_> = (pods.iter().flat_map(|pod| &pod.containers))
        .flat_map(|container| &container.devices)
        .flat_map(|devices| devices.ids.iter().map(|id| (&devices.resource, id)))
        .collect();
    let mut present = BTreeSet::new();
    for devices in &allocatable.devices {
        for zone in devices.place.ids() {
            present.extend(devices.ids.iter().map(|id| (zone, &devices.resource, id)));
        }
    }
    for (zone, resource, id) in present {
        add(totals, zone, resource, 1, !taken.contains(&(resource, id)));
    }
}

fn count_memory<'a>(totals: &mut Totals<'a>, allocatable: &'a Allocatable, pods: &[Pod]) {
    for block in &allocatable.memory {
        for zone in block.place.ids() {
            add(totals, zone, &block.resource, block.bytes, true);
        }
    }
    let mut taken: Vec<_> = (pods.iter().flat_map(memory_of))
        .map(|block| (BTreeSet::from_iter(block.place.ids()), &*block.resource, block.bytes))
        .collect();
    // A block that spans zones fills the lowest first, as the kubelet's memory manager does. It
    // goes after those that have no choice.
    taken.sort_by(|a, b| (a.0.len(), a).cmp(&(b.0.len(), b)));
    for (zones, resource, mut bytes) in taken {
        for zone in zones {
            if let Some(amounts) = totals.get_mut(&zone).and_then(|it| it.get_mut(resource)) {
                let here = bytes.min(amounts.available);
                amounts.available -= here;
                bytes -= here;
            }
        }
    }
}

fn memory_of(pod: &Pod) -> impl Iterator<Item = &Memory> {
    let is_apart = |block: &&Memory| pod.memory.iter().all(|own| own.resource != block.resource);
    let of_containers = pod.containers.iter().flat_map(|container| &container.memory);
    pod.memory.iter().chain(of_containers.filter(is_apart))
}

fn resource(node: &NumaNode, name: &str, amounts: &Amounts) -> ZoneResource {
    let capacity = match name {
        CPU => node.cpu_count(),
        _ => node.memory.get(name).copied().unwrap_or(amounts.allocatable),
    };
    let quantity = |number| Quantity(shortest(number, 1000, &["", "k", "M", "G", "T", "P", "E"]));
    ZoneResource::default()
        .with_name(name)
        .with_capacity(quantity(capacity))
        .with_allocatable(quantity(amounts.allocatable))
        .with_available(quantity(amounts.available))
}

fn costs(hardware: &Hardware, node: &NumaNode) -> Vec<Cost> {
    if node.distances.len() != hardware.len() {
        return Vec::new();
    }
    let cost = |(&id, &distance)| Cost::default().with_name(zone_name(id)).with_value(distance);
    hardware.keys().zip::<&[i64]>(&node.distances).map(cost).collect()
}

fn zone_name(id: i64) -> String {
    format!("node-{id}")
}

/// Lets a scheduler tell whether these are the pods that it believes are on the node. This is
/// version 1 of the format that the podfingerprint library defines.
pub(super) fn fingerprint(pods: &[Pod]) -> String {
    let hash = |pod: &Pod| {
        XxHash64::oneshot(XxHash64::oneshot(0, pod.namespace.as_bytes()), pod.name.as_bytes())
    };
    let mut hashes: Vec<_> = pods.iter().map(hash).collect();
    hashes.sort_unstable();
    let bytes: Vec<_> = hashes.into_iter().flat_map(u64::to_le_bytes).collect();
    format!("pfp0v001{:016x}", XxHash64::oneshot(0, &bytes))
}
