//! The `cpu` source: what the processor says of itself, and what the kernel says of it.

mod arm;
mod flags;
mod power;
#[cfg(test)]
pub mod tests;
mod x86;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use self::x86::X86;
use super::files::Files;
use super::found::Found;
use crate::config::sources::Cpu;
use crate::notation::cpu_list;

const CPUS: &str = "/sys/bus/cpu/devices";

/// What can be learned only by running on a processor.
pub enum Processor {
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    X86(X86),
    /// The kernel's `AT_HWCAP` and `AT_HWCAP2`. An architecture that is neither has no bits set.
    #[cfg_attr(target_arch = "x86_64", allow(dead_code))]
    Arm([u64; 2]),
}

impl Processor {
    /// Asked once: the cores of a hybrid processor answer differently, which would make labels flap.
    pub fn this() -> &'static Self {
        static THIS: LazyLock<Processor> = LazyLock::new(Processor::ask);
        &THIS
    }

    #[cfg(target_arch = "x86_64")]
    fn ask() -> Self {
        let leaf = |leaf, subleaf| {
            let answer = std::arch::x86_64::__cpuid_count(leaf, subleaf);
            [answer.eax, answer.ebx, answer.ecx, answer.edx]
        };
        let saved = x86::Saved {
            avx: is_x86_feature_detected!("avx"),
            avx512: is_x86_feature_detected!("avx512f"),
        };
        Self::X86(X86::decode(&leaf, saved))
    }

    #[cfg(target_arch = "aarch64")]
    fn ask() -> Self {
        let (first, second) = rustix::param::linux_hwcap();
        Self::Arm([first as u64, second as u64])
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    fn ask() -> Self {
        Self::Arm([0, 0])
    }
}

/// NFD has code for `cpu-cpu_atom` and `cpu-cpu_core` too, but it looks in the wrong folder. No node
/// has ever had them, so none gets them here.
pub fn scan(files: &Files, processor: &Processor, settings: &Cpu, found: &mut Found) {
    let cpus = files.list(CPUS).unwrap_or_default();
    // A rule with DoesNotExist tells a feature that is empty from one that is absent.
    for feature in ["coprocessor", "cstate", "pstate", "rdt", "security", "sst"] {
        found.labelled(feature, Vec::new());
    }
    let flags = match processor {
        Processor::X86(x86) => {
            found.labelled("model", x86.model.clone());
            found.labelled(
                "cpuid",
                Vec::from_iter(x86.avx10.map(|it| ("AVX10_VERSION", it.to_string()))),
            );
            power::scan(files, &cpus, x86.base_megahertz, found);
            security(files, x86, found);
            resource_control(files, x86, found);
            x86.flags.clone()
        }
        Processor::Arm(capabilities) => {
            let flags = arm::flags(*capabilities);
            let identity = files.value(arm::IDENTITY);
            found.labelled("model", arm::model(&flags, identity.as_deref()));
            flags
        }
    };
    for flag in &flags {
        found.label_if(format_args!("cpuid.{flag}"), settings.is_labelled(flag));
    }
    found.flags("cpuid", flags);
    topology(files, &cpus, found);
}

/// Passes over a CPU that has no topology, as one that is offline does not.
fn topology(files: &Files, cpus: &[String], found: &mut Found) {
    let read = |cpu: &str, file: &str| files.value(&format!("{CPUS}/{cpu}/topology/{file}"));
    let mut facts = Vec::new();

    let mut cores =
        cpus.iter().filter_map(|cpu| cpu_list(&read(cpu, "thread_siblings_list")?)).peekable();
    if cores.peek().is_some() {
        let is_shared =
            cores.any(|threads| !matches!(&threads[..], [one] if one.start() == one.end()));
        found.label("hardware_multithreading", is_shared);
        facts.push(("hardware_multithreading", is_shared.to_string()));
    }

    // One CPU speaks for its whole socket, which saves hundreds of reads.
    let (mut sockets, mut spoken_for) = (BTreeSet::new(), Vec::<RangeInclusive<u32>>::new());
    for cpu in cpus {
        let number = cpu.trim_start_matches("cpu").parse::<u32>();
        if !number.is_ok_and(|number| spoken_for.iter().any(|range| range.contains(&number)))
            && let Some(Ok(id)) = read(cpu, "physical_package_id").map(|id| id.parse::<i64>())
        {
            sockets.insert(id);
            spoken_for.extend(
                read(cpu, "package_cpus_list").and_then(|it| cpu_list(&it)).unwrap_or_default(),
            );
        }
    }
    if !sockets.is_empty() {
        facts.push(("socket_count", sockets.len().to_string()));
    }
    found.attributes("topology", facts);
}

fn security(files: &Files, x86: &X86, found: &mut Found) {
    let is_on = |module: &str, parameter: &str| {
        let value = files.value(&format!("/sys/module/{module}/parameters/{parameter}"));
        value.is_some_and(|value| value.starts_with(['1', 'Y']))
    };
    let capacity = |resource: &str| {
        let tables = ["/sys/fs/cgroup/misc.capacity", "/sys/fs/cgroup/misc/misc.capacity"];
        let table = tables.iter().find_map(|path| files.text(path))?;
        let mut rows = table.lines().filter_map(|row| row.split_once(' '));
        rows.find(|(name, _)| *name == resource)?.1.trim().parse::<u64>().ok()
    };
    let technologies = [
        ("sgx.enabled", x86.enclave_bytes > 0, None),
        ("tdx.enabled", is_on("kvm_intel", "tdx"), Some(("tdx.total_keys", "tdx"))),
        ("tdx.protected", x86.flags.contains("TDX_GUEST"), None),
        ("sev.enabled", is_on("kvm_amd", "sev"), Some(("sev.asids", "sev"))),
        ("sev.es.enabled", is_on("kvm_amd", "sev_es"), Some(("sev.encrypted_state_ids", "sev_es"))),
        ("sev.snp.enabled", is_on("kvm_amd", "sev_snp"), None),
    ];
    let mut facts = Vec::new();
    for (name, _, keys) in technologies.into_iter().filter(|(_, is_on, _)| *is_on) {
        found.label_if(format_args!("security.{name}"), true);
        facts.push((name, true.to_string()));
        facts.extend(keys.and_then(|(name, row)| Some((name, capacity(row)?.to_string()))));
    }
    if x86.enclave_bytes > 0 {
        facts.push(("sgx.epc", x86.enclave_bytes.to_string()));
    }
    found.attributes("security", facts);
}

fn resource_control(files: &Files, x86: &X86, found: &mut Found) {
    let mut facts = Vec::from_iter(x86.rdt.iter().map(|name| (*name, true.to_string())));
    if x86.rdt.contains(&"RDTL3CA")
        && let Some(classes @ 1..) = files.number("/sys/fs/resctrl/info/L3/num_closids")
    {
        // The kernel keeps one for itself.
        facts.push(("RDTL3CA_NUM_CLOSID", (classes - 1).to_string()));
    }
    found.attributes("rdt", facts);
}
