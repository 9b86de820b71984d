use super::machine;
use crate::topology::hardware::{self, NumaNode};
use crate::topology::policy::{Command, Policy};
use crate::topology::wire::Allocatable;
use crate::topology::zones::zones;

#[test]
fn a_garbled_file_costs_only_its_own_figure() {
    let (_root, machine) = machine(&[
        ("sys/devices/system/node/online", "0,2,10"),
        ("sys/devices/system/node/node0/cpulist", "0-3,8\n"),
        ("sys/devices/system/node/node0/distance", "10 21 32\n"),
        (
            "sys/devices/system/node/node0/meminfo",
            "\nNode 0 MemTotal:   4 kB\nNode 0 MemFree: 1 kB",
        ),
        ("sys/devices/system/node/node0/hugepages/hugepages-64kB/nr_hugepages", "0"),
        ("sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages", "many"),
        ("sys/devices/system/node/node0/hugepages/hugepages-1048576kB/nr_hugepages", "2"),
        ("sys/devices/system/node/node2/cpulist", "7-4"),
        ("sys/devices/system/node/node2/distance", "21 10"),
        ("sys/devices/system/node/node2/meminfo", "MemTotal: 18446744073709551615 kB"),
        ("sys/devices/system/node/node10/cpulist", "\n"),
    ]);
    let hardware = hardware::read(&machine).expect("hardware");
    let memory = [("memory", 4096), ("hugepages-64Ki", 0), ("hugepages-1Gi", 2 << 30)];
    assert_eq!(hardware[&0].memory, memory.map(|(name, bytes)| (name.into(), bytes)).into());
    assert_eq!(hardware[&0].cpus, [0..=3, 8..=8]);
    assert_eq!(hardware[&2], NumaNode { distances: vec![21, 10], ..Default::default() });

    let zones = zones(&hardware, &Allocatable::default(), &[]);
    let costs: Vec<Vec<_>> = (zones.iter())
        .map(|zone| zone.costs.iter().map(|cost| (&*cost.name, cost.value)).collect())
        .collect();
    assert_eq!(costs, [vec![("node-0", 10), ("node-2", 21), ("node-10", 32)], vec![], vec![]]);
}

#[test]
fn a_kernel_without_numa_has_one_zone_and_no_sysfs_is_an_error() {
    let files = [("sys/devices/system/cpu/online", "0-1"), ("proc/meminfo", "MemTotal: 1 kB")];
    let hardware = hardware::read(&machine(&files).1).expect("hardware");
    let node = &hardware[&0];
    assert_eq!((hardware.len(), node.cpu_count(), node.memory["memory"]), (1, 2, 1024));
    let error = hardware::read(&machine(&[]).1).expect_err("no sysfs");
    assert!(error.to_string().contains("/sys/devices/system/cpu/online"), "{error}");
}

fn described(policy: &Policy) -> String {
    format!("{} {} {}", policy.name(), policy.scope(), policy.legacy_name())
}

#[test]
fn the_usual_file_gives_the_policy() {
    let cases = [
        (None, "none container None"),
        (Some(""), "none container None"),
        (Some("topologyManagerPolicy: ''\ntopologyManagerScope: pod"), "none pod None"),
        (
            Some("\u{feff}kind: KubeletConfiguration\r\ntopologyManagerPolicy: restricted\r\n"),
            "restricted container RestrictedContainerLevel",
        ),
        (
            Some(r#"{"topologyManagerPolicy": "single-numa-node", "topologyManagerScope": "pod"}"#),
            "single-numa-node pod SingleNUMANodePodLevel",
        ),
    ];
    for (text, expected) in cases {
        let files = Vec::from_iter(text.map(|text| ("var/lib/kubelet/config.yaml", text)));
        let policy = Policy::read(&machine(&files).1, None).expect("a policy");
        assert_eq!(described(&policy), expected, "{text:?}");
    }
}

#[test]
fn flags_override_drop_ins_which_override_the_file() {
    let (_root, machine) = machine(&[
        ("var/lib/kubelet/config.yaml", "topologyManagerPolicy: single-numa-node"),
        ("etc/k.yaml", "topologyManagerPolicy: restricted\ntopologyManagerScope: pod"),
        ("etc/k.d/1.conf", "topologyManagerPolicy: none"),
        ("etc/k.d/2.conf", "topologyManagerPolicy: best-effort"),
        ("etc/k.d/3.conf.old", "topologyManagerPolicy: none"),
        ("etc/bad.yaml", "token: secret\ntopologyManagerPolicy: ["),
    ]);
    let cases = [
        ("", "none container None"),
        ("--config=/etc/k.yaml", "restricted pod RestrictedPodLevel"),
        ("--config=/gone --config k.yaml", "restricted pod RestrictedPodLevel"),
        ("--config=k.yaml --config-dir=k.d", "best-effort pod BestEffortPodLevel"),
        (
            "--topology-manager-scope container --config-dir=k.d --config=k.yaml \
             --topology-manager-policy=restricted --topology-manager-policy-options=a=b",
            "restricted container RestrictedContainerLevel",
        ),
        ("--config=/gone", "cannot read /gone"),
        ("--config=bad.yaml", "cannot read /etc/bad.yaml"),
    ];
    for (line, expected) in cases {
        let args = line.split(' ').map(String::from).collect();
        let found = Policy::read(&machine, Some(&Command { args, folder: "/etc".into() }))
            .map_or_else(|error| error.to_string(), |policy| described(&policy));
        assert!(found.starts_with(expected) && !found.contains("secret"), "{line}: {found}");
    }
}
