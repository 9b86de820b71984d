use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::subsequence;

use super::amounts;
use crate::topology::hardware::{Hardware, NumaNode};
use crate::topology::wire::*;
use crate::topology::zones::{fingerprint, zones};

fn two_nodes() -> Hardware {
    let node = |cpus| NumaNode {
        cpus: vec![cpus],
        distances: Vec::new(),
        memory: [("memory".into(), 8000)].into(),
    };
    [(0, node(0..=3)), (1, node(4..=7))].into()
}

fn place(zones: &[i64]) -> Place {
    Place { zones: zones.iter().map(|&id| ZoneId { id }).collect() }
}

fn memory(bytes: u64, zones: &[i64]) -> Memory {
    Memory { resource: "memory".into(), bytes, place: place(zones) }
}

fn gpu(id: &str, zones: &[i64]) -> Devices {
    Devices { resource: "x.io/gpu".into(), ids: vec![id.into()], place: place(zones) }
}

fn pod(cpus: &[i64], memory: &[Memory], devices: &[Devices]) -> Pod {
    let container = Container { cpus: cpus.into(), memory: memory.into(), devices: devices.into() };
    Pod { containers: vec![container], ..Default::default() }
}

fn allocatable() -> Allocatable {
    Allocatable {
        cpus: (1..8).collect(),
        memory: vec![memory(6000, &[0]), memory(7500, &[1])],
        devices: vec![gpu("a", &[0]), gpu("both", &[0]), gpu("both", &[1]), gpu("nowhere", &[])],
    }
}

#[test]
fn what_pods_hold_is_not_available() {
    let whole_pod = Pod {
        cpus: vec![4, 5, 6],
        memory: vec![memory(2000, &[1])],
        ..pod(&[4], &[memory(500, &[1])], &[])
    };
    let spanning = [memory(7000, &[1, 0]), memory(1000, &[0])];
    let both = [gpu("both", &[0]), gpu("both", &[1])];
    // What is left of CPUs, memory and GPUs in each zone.
    let cases = [
        ("only shared resources", vec![pod(&[], &[], &[])], ["3 6k 2", "4 7500 1"]),
        ("pinned", vec![pod(&[1, 4, 5], &[memory(999, &[0])], &[])], ["2 5001 2", "2 7500 1"]),
        ("listed twice", vec![pod(&[1], &[], &[gpu("a", &[0])]); 2], ["2 6k 1", "4 7500 1"]),
        ("not allocatable", vec![pod(&[0, 99], &[], &[gpu("z", &[0])])], ["3 6k 2", "4 7500 1"]),
        ("a device in two zones", vec![pod(&[], &[], &both)], ["3 6k 1", "4 7500 0"]),
        ("memory in two zones", vec![pod(&[], &spanning, &[])], ["3 0 2", "4 5500 1"]),
        ("too much", vec![pod(&[], &[memory(u64::MAX, &[1, 9])], &[])], ["3 6k 2", "4 0 1"]),
        ("held by the pod itself", vec![whole_pod], ["3 6k 2", "1 5500 1"]),
    ];
    for (name, pods, expected) in cases {
        let left = zones(&two_nodes(), &allocatable(), &pods).into_iter().map(|zone| {
            zone.resources.into_iter().map(|it| it.available.0).collect::<Vec<_>>().join(" ")
        });
        assert_eq!(left.collect::<Vec<_>>(), expected, "{name}");
    }
}

#[test]
fn zones_list_what_the_kubelet_pins() {
    let only_devices = Allocatable { devices: vec![gpu("a", &[1, 7])], ..Default::default() };
    let everything = [
        "cpu 4/3/3, memory 8k/6k/6k, x.io/gpu 2/2/2",
        "cpu 4/4/4, memory 8k/7500/7500, x.io/gpu 1/1/1",
    ];
    let cases = [
        (allocatable(), everything),
        (Allocatable::default(), ["cpu 4/0/0", "cpu 4/0/0"]),
        (only_devices, ["cpu 4/0/0", "x.io/gpu 1/1/1"]),
    ];
    for (allocatable, expected) in cases {
        assert_eq!(amounts(&zones(&two_nodes(), &allocatable, &[])), expected);
    }
}

#[test]
fn the_fingerprint_is_the_one_that_schedulers_compute() {
    let pods = [("ns3", "n2"), ("ns1", "n1"), ("ns1", "n2"), ("ns2", "n1"), ("ns3", "n1")].map(
        |(namespace, name)| Pod {
            namespace: namespace.into(),
            name: name.into(),
            ..Default::default()
        },
    );
    assert_eq!(fingerprint(&pods), "pfp0v001b92008c14168b3a6");
    assert_eq!(fingerprint(&[]), "pfp0v001ef46db3751d8e999");
}

fn any_pod() -> impl Strategy<Value = Pod> {
    let block = (0..5000_u64, subsequence(vec![0, 1, 2], 0..=3));
    ("[a-z]{3}", vec(-1..9_i64, 0..3), block, "a|both|z").prop_map(
        |(name, cpus, (bytes, zones), id)| Pod {
            name,
            ..pod(&cpus, &[memory(bytes, &zones)], &[gpu(&id, &zones)])
        },
    )
}

proptest! {
    #[test]
    fn the_order_of_the_replies_changes_nothing(
        (pods, shuffled) in vec(any_pod(), 0..6)
            .prop_flat_map(|pods| (Just(pods.clone()), Just(pods).prop_shuffle())),
    ) {
        let mut reversed = allocatable();
        reversed.cpus.reverse();
        reversed.memory.reverse();
        reversed.devices.reverse();
        let expected = zones(&two_nodes(), &allocatable(), &pods);
        prop_assert_eq!(zones(&two_nodes(), &reversed, &shuffled), expected);
        prop_assert_eq!(fingerprint(&shuffled), fingerprint(&pods));
    }
}
