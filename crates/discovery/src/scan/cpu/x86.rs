//! What the CPUID instruction's answers mean. Nothing here runs it.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

use std::collections::BTreeSet;

use super::flags::{EAX, EBX, ECX, EDX, LEVELS, Needs, ROWS};
use crate::scan::found::fits_label;

const HYPERVISOR: u32 = 0x4000_0000;
const EXTENDED: u32 = 0x8000_0000;

/// Each maker of processors or hypervisors, with its signatures.
const VENDORS: [(&str, &[&str]); 18] = [
    ("Intel", &["GenuineIntel"]),
    ("AMD", &["AuthenticAMD", "AMDisbetter!"]),
    ("Hygon", &["HygonGenuine"]),
    ("VIA", &["CentaurHauls", "VIA VIA VIA "]),
    ("Transmeta", &["GenuineTMx86", "TransmetaCPU"]),
    ("NSC", &["Geode by NSC"]),
    ("SiS", &["SiS SiS SiS ", "RiseRiseRise", "Vortex86 SoC"]),
    ("RDC", &["Genuine  RDC"]),
    ("ACRN", &["ACRNACRNACRN"]),
    ("Apple", &["Apple VZ"]),
    ("Bhyve", &["bhyve bhyve "]),
    ("KVM", &["KVMKVMKVM", "Linux KVM Hv"]),
    ("MSVM", &["Microsoft Hv"]),
    ("QEMU", &["TCGTCGTCGTCG"]),
    ("QNX", &["QNXQVMBSQG"]),
    ("SRE", &["SRESRESRESRE"]),
    ("VMware", &["VMwareVMware"]),
    ("XenHVM", &["XenVMMXenVMM"]),
];

/// Which vector registers the kernel saves, and so lets programs use.
#[derive(Clone, Copy)]
pub struct Saved {
    pub avx: bool,
    pub avx512: bool,
}

pub struct X86 {
    pub flags: BTreeSet<&'static str>,
    pub model: Vec<(&'static str, String)>,
    pub avx10: Option<u8>,
    pub rdt: Vec<&'static str>,
    pub enclave_bytes: u64,
    /// 0 if the processor does not say.
    pub base_megahertz: u32,
}

impl X86 {
    /// `ask` gives EAX, EBX, ECX and EDX for a leaf and a subleaf.
    pub fn decode(ask: &dyn Fn(u32, u32) -> [u32; 4], saved: Saved) -> Self {
        let cpuid = Cpuid { ask, last: ask(0, 0)[EAX], last_extended: ask(EXTENDED, 0)[EAX] };
        let vendor = vendor(&cpuid.signature(0, [EBX, EDX, ECX])).unwrap_or("VendorUnknown");
        let (family, model) = cpuid.family_and_model();
        let flags = cpuid.flags(vendor, saved);
        let hypervisor =
            if flags.contains("HYPERVISOR") { cpuid.hypervisor() } else { "none".into() };
        let avx10 = cpuid.leaf(0x24, 0)[EBX] as u8;
        Self {
            model: vec![
                ("vendor_id", vendor.into()),
                ("family", family.to_string()),
                ("id", model.to_string()),
                ("hypervisor", hypervisor),
            ],
            avx10: (flags.contains("AVX10") && avx10 > 0).then_some(avx10),
            rdt: cpuid.rdt(),
            enclave_bytes: if flags.contains("SGX") { cpuid.enclave_bytes() } else { 0 },
            base_megahertz: cpuid.leaf(0x16, 0)[EAX],
            flags,
        }
    }
}

fn vendor(signature: &str) -> Option<&'static str> {
    VENDORS.iter().find(|(_, signatures)| signatures.contains(&signature)).map(|(name, _)| *name)
}

struct Cpuid<'a> {
    ask: &'a dyn Fn(u32, u32) -> [u32; 4],
    last: u32,
    last_extended: u32,
}

impl Cpuid<'_> {
    /// Zeros past the last leaf, where Intel's processors would repeat that one.
    fn leaf(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let exists = match leaf {
            ..HYPERVISOR => leaf <= self.last,
            HYPERVISOR..EXTENDED => true,
            EXTENDED.. => leaf <= self.last_extended,
        };
        if exists { (self.ask)(leaf, subleaf) } else { [0; 4] }
    }

    fn has(&self, leaf: u32, subleaf: u32, register: usize, bits: &[u32]) -> bool {
        let word = self.leaf(leaf, subleaf)[register];
        bits.iter().all(|bit| word >> bit & 1 == 1)
    }

    fn signature(&self, leaf: u32, order: [usize; 3]) -> String {
        let words = self.leaf(leaf, 0);
        let bytes = order.into_iter().flat_map(|register| words[register].to_le_bytes());
        bytes.take_while(|byte| *byte != 0).map(char::from).collect()
    }

    fn family_and_model(&self) -> (u32, u32) {
        let word = self.leaf(1, 0)[EAX];
        let (family, model) = (word >> 8 & 0xf, word >> 4 & 0xf);
        let long_model = word >> 12 & 0xf0 | model;
        match family {
            15 => (15 + (word >> 20 & 0xff), long_model),
            6 => (6, long_model),
            _ => (family, model),
        }
    }

    fn flags(&self, vendor: &str, saved: Saved) -> BTreeSet<&'static str> {
        let has_avx = saved.avx && self.has(1, 0, ECX, &[26, 27, 28]);
        let has_avx512 = saved.avx512 && self.has(1, 0, ECX, &[26, 27]);
        let mut flags = BTreeSet::from_iter(has_avx.then_some("AVX"));
        for (leaf, subleaf, register, needs, names) in ROWS {
            let applies = match needs {
                Needs::Nothing => true,
                Needs::Flag(flag) => flags.contains(flag),
                Needs::Amd => vendor == "AMD",
                Needs::Avx512 => has_avx512,
            };
            let word = if applies { self.leaf(*leaf, *subleaf)[*register] } else { 0 };
            flags.extend(names.iter().filter(|(bit, _)| word >> bit & 1 == 1).map(|it| it.1));
        }

        let (family, model) = self.family_and_model();
        let chip = (vendor, family, model);
        let is_slow = matches!(chip, ("Intel", 6, ..60) | ("AMD", ..23, _) | ("AMD", 23, ..49));
        let is_immune = matches!(chip, ("AMD", ..=0x18, _) | ("AMD", 0x1a, ..=0x4f | 0x60..=0x7f));
        let is_trust_domain = self.signature(0x21, [EBX, EDX, ECX]) == "IntelTDX    "
            || self.last >= 0x20 && self.leaf(HYPERVISOR + 0xc, 0)[EBX] == 0xbe3;
        let derived = [
            ("AVXSLOW", has_avx && is_slow),
            ("FMA3", self.has(1, 0, ECX, &[12, 27])),
            ("HTT", self.has(1, 0, EDX, &[28]) && self.threads_per_core(vendor, family) > 1),
            ("KEYLOCKERW", flags.contains("KEYLOCKER") && self.has(0x19, 0, EBX, &[0, 2])),
            ("TDX_GUEST", is_trust_domain),
            ("TSA_L1_NO", is_immune),
            ("TSA_SQ_NO", is_immune),
        ];
        flags.extend(holding(derived));

        if flags.contains("SYSEE") || flags.contains("SYSCALL") {
            let is_met = |needs: &str| needs.split(' ').all(|flag| flags.contains(flag));
            let met = LEVELS.iter().take_while(|(_, needs)| is_met(needs)).count();
            flags.extend(LEVELS.iter().take(met).map(|(level, _)| level));
        }
        flags
    }

    fn threads_per_core(&self, vendor: &str, family: u32) -> u32 {
        match (vendor, self.last, self.leaf(0xb, 0)[EBX] & 0xffff) {
            ("Intel" | "AMD", _, threads @ 1..) => threads,
            ("Intel", 4..0xb, _) => {
                (self.leaf(1, 0)[EBX] >> 16 & 0xff) / ((self.leaf(4, 0)[EAX] >> 26) + 1)
            }
            ("AMD", 0xb.., _) if family >= 23 => match self.last_extended {
                0x8000_001e.. => (self.leaf(0x8000_001e, 0)[EBX] >> 8 & 0xff) + 1,
                _ => 2,
            },
            _ => 1,
        }
    }

    fn hypervisor(&self) -> String {
        let signature = self.signature(HYPERVISOR, [EBX, ECX, EDX]);
        match vendor(&signature) {
            Some(name) => name.to_lowercase(),
            None if signature.is_empty() => "unknown".into(),
            None => {
                let mut name = Vec::from_iter(signature.chars());
                name.dedup_by(|one, other| !fits_label(*one) && !fits_label(*other));
                name.into_iter().map(|it| if fits_label(it) { it } else { '_' }).collect()
            }
        }
    }

    fn rdt(&self) -> Vec<&'static str> {
        let monitors = self.has(7, 0, EBX, &[12]) && self.has(0xf, 0, EDX, &[1]);
        let allocates = |bit| self.has(7, 0, EBX, &[15]) && self.has(0x10, 0, EBX, &[bit]);
        Vec::from_iter(holding([
            ("RDTMON", monitors),
            ("RDTCMT", monitors && self.has(0xf, 1, EDX, &[0])),
            ("RDTMBM", monitors && self.has(0xf, 1, EDX, &[1, 2])),
            ("RDTL3CA", allocates(1)),
            ("RDTL2CA", allocates(2)),
            ("RDTMBA", allocates(3)),
        ]))
    }

    /// The sum of SGX's page cache sections, which are of type 1. Type 0 ends the list.
    fn enclave_bytes(&self) -> u64 {
        let listed =
            (2..10).map(|index| self.leaf(0x12, index)).take_while(|it| it[EAX] & 0xf != 0);
        let size = |it: [u32; 4]| u64::from(it[EDX] & 0xf_ffff) << 32 | u64::from(it[ECX] & !0xfff);
        listed.filter(|section| section[EAX] & 0xf == 1).map(size).sum()
    }
}

fn holding<const N: usize>(facts: [(&str, bool); N]) -> impl Iterator<Item = &str> {
    facts.into_iter().filter_map(|(name, holds)| holds.then_some(name))
}
