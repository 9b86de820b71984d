//! An arm64 processor's flags and model.

use std::collections::BTreeSet;

/// The first core's main ID register. Asking the running core would give any of them.
pub const IDENTITY: &str = "/sys/devices/system/cpu/cpu0/regs/identification/midr_el1";

/// The bits of `AT_HWCAP` and of `AT_HWCAP2` that NFD names, from the lowest.
const CAPABILITIES: [&str; 2] = [
    "FP ASIMD EVTSTRM AES PMULL SHA1 SHA2 CRC32 ATOMICS FPHP ASIMDHP CPUID ASIMDRDM JSCVT FCMA \
     LRCPC DCPOP SHA3 SM3 SM4 ASIMDDP SHA512 SVE ASIMDFHM DIT USCAT ILRCPC FLAGM SSBS SB PACA PACG",
    "DCPODP SVE2 SVEAES SVEPMULL SVEBITPERM SVESHA3 SVESM4 FLAGM2 FRINT SVEI8MM SVEF32MM SVEF64MM \
     SVEBF16 I8MM BF16 DGH RNG BTI MTE ECV AFP RPRES MTE3 SME SMEI16I64 SMEF64F64 SMEI8I32 \
     SMEF16F32 SMEB16F32 SMEF32F32 SMEFA64 WFXT EBF16 SVEEBF16",
];

#[rustfmt::skip]
const IMPLEMENTERS: [(u8, &str); 13] = [
    (b'A', "ARM"), (b'B', "Broadcom"), (b'C', "Cavium"), (b'D', "DEC"), (b'F', "Fujitsu"),
    (b'I', "Infineon"), (b'M', "Motorola"), (b'N', "NVIDIA"), (b'P', "AMCC"), (b'Q', "Qualcomm"),
    (b'V', "Marvell"), (b'i', "Intel"), (0xc0, "Ampere"),
];

pub fn flags(words: [u64; 2]) -> BTreeSet<&'static str> {
    let set = |(word, names): (u64, &'static str)| {
        names.split(' ').zip(0..).filter(move |(_, bit)| word >> bit & 1 == 1).map(|(name, _)| name)
    };
    words.into_iter().zip(CAPABILITIES).flat_map(set).collect()
}

/// NFD takes the ID register apart by bytes, not by its fields, and sees no hypervisor on Arm.
pub fn model(flags: &BTreeSet<&str>, identity: Option<&str>) -> Vec<(&'static str, String)> {
    let register = match flags.contains("CPUID") {
        true => identity.and_then(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok()),
        false => Some(0),
    };
    let mut model = vec![("hypervisor", "none".into())];
    if let Some([.., implementer, family, high, low]) = register.map(u64::to_be_bytes) {
        let vendor = IMPLEMENTERS.iter().find(|(code, _)| *code == implementer);
        model.extend([
            ("vendor_id", vendor.map_or("VendorUnknown", |(_, name)| name).into()),
            ("family", family.to_string()),
            ("id", u16::from_be_bytes([high, low]).to_string()),
        ]);
    }
    model
}
