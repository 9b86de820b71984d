use proptest::prelude::*;

use super::x86::Saved;
use super::*;

type Leaf = ((u32, u32), [u32; 4]);

const ALL_SAVED: Saved = Saved { avx: true, avx512: true };

fn bits(positions: &[u32]) -> u32 {
    positions.iter().map(|bit| 1 << bit).sum()
}

fn words(text: &str) -> [u32; 3] {
    let bytes = format!("{text:\0<12}").into_bytes();
    [0, 4, 8].map(|at| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()))
}

/// Of two answers for one leaf, the later counts.
fn decode(vendor: &str, leaves: &[Leaf], saved: Saved) -> X86 {
    let [b, d, c] = words(vendor);
    let usual = [((0, 0), [0x24, b, c, d]), ((0x8000_0000, 0), [0x8000_0021, 0, 0, 0])];
    let ask = |leaf, subleaf| {
        let answer = usual.iter().chain(leaves).rfind(|(at, _)| *at == (leaf, subleaf));
        answer.map_or([0; 4], |(_, words)| *words)
    };
    X86::decode(&ask, saved)
}

fn spelled(flags: &BTreeSet<&str>) -> String {
    Vec::from_iter(flags.iter().copied()).join(" ")
}

/// Family 6, model 143, at 2000 MHz, with 4 GiB and 64 MiB for enclaves.
pub fn xeon() -> Processor {
    let leaves = [
        ((1, 0), [0x0008_06f8, 0, bits(&[19, 26, 27, 28]), 0]),
        ((7, 0), [0, bits(&[2, 12, 15, 16]), 0, 0]),
        ((7, 1), [0, 0, 0, bits(&[19])]),
        ((0xf, 0), [0, 0, 0, 2]),
        ((0xf, 1), [0, 0, 0, 3]),
        ((0x10, 0), [0, 0b1010, 0, 0]),
        ((0x12, 2), [1, 0, 1, 1]),
        ((0x12, 3), [1, 0, 64 << 20 | 1, 0]),
        ((0x12, 5), [1, 0, 1 << 20, 0]),
        ((0x16, 0), [2000, 0, 0, 0]),
        ((0x24, 0), [0, 2, 0, 0]),
    ];
    Processor::X86(decode("GenuineIntel", &leaves, ALL_SAVED))
}

#[test]
fn flags_count_only_with_what_they_need() {
    let avx = bits(&[26, 27, 28]);
    let basic = |identity, ecx| ((1, 0), [identity, 0, ecx, 0]);
    let threaded = ((1, 0), [0x0080_0f00, 0, 0, 1 << 28]);
    let [b, d, c] = words("IntelTDX    ");
    let (intel, amd) = ("GenuineIntel", "AuthenticAMD");
    let cases: [(&str, &[Leaf], &str); 14] = [
        (intel, &[((7, 0), [0, bits(&[5, 8, 16]), 0, 0])], ""),
        (intel, &[basic(0, avx), ((7, 0), [0, bits(&[3, 5, 8]), 0, 0])], "AVX AVX2 BMI1 BMI2"),
        (intel, &[basic(0x0003_06a9, avx | 1 << 12)], "AVX AVXSLOW FMA3"),
        (intel, &[basic(0, 1)], "OSXSAVE SSE3 XSAVE"),
        (intel, &[((0, 0), [6, 0, 0, 0]), ((7, 0), [!0; 4])], ""),
        (intel, &[((7, 0), [0, 0, 1 << 23, 0]), ((0x19, 0), [0, 5, 0, 0])], "KEYLOCKER KEYLOCKERW"),
        (intel, &[((7, 1), [1 << 17, 0, 0, 0]), ((0x21, 0), [0, b, c, d])], "FRED TDX_GUEST"),
        (intel, &[((0x4000_000c, 0), [0, 0xbe3, 0, 0])], "TDX_GUEST"),
        (intel, &[threaded, ((0xb, 0), [0, 2, 0, 0])], "HTT"),
        (intel, &[threaded, ((0x8000_001f, 0), [2, 0, 0, 0])], ""),
        (amd, &[basic(0x00a0_0f11, 0), ((0x8000_001f, 0), [2, 0, 0, 0])], "SEV"),
        (amd, &[threaded, ((0x8000_001e, 0), [0, 1 << 8, 0, 0])], "HTT TSA_L1_NO TSA_SQ_NO"),
        (amd, &[basic(0x00b0_0f21, avx)], "AVX TSA_L1_NO TSA_SQ_NO"),
        (amd, &[basic(0x00b5_0f00, 0)], ""),
    ];
    for (vendor, leaves, expected) in cases {
        assert_eq!(spelled(&decode(vendor, leaves, ALL_SAVED).flags), expected, "{leaves:x?}");
    }
}

#[test]
fn the_level_stops_at_the_registers_that_the_kernel_saves() {
    let leaves = [((1, 0), [!0; 4]), ((7, 0), [!0; 4]), ((0x8000_0001, 0), [!0; 4])];
    for (avx, avx512, level) in [(false, false, 2), (true, false, 3), (true, true, 4)] {
        let flags = decode("GenuineIntel", &leaves, Saved { avx, avx512 }).flags;
        assert_eq!(flags.iter().filter(|flag| flag.starts_with("X86_64_V")).count(), level);
    }
}

#[test]
fn x86_models() {
    let cases = [
        ("AuthenticAMD", 0x00a1_0f11, "KVMKVMKVM", "AMD 25 17 kvm"),
        ("GenuineIntel", 0x0008_06f8, "Microsoft Hv", "Intel 6 143 msvm"),
        ("HygonGenuine", 0x0090_0f01, "Our  (own)VM", "Hygon 24 0 Our_own_VM"),
        ("  Shanghai  ", 0x0001_07b0, "", "VendorUnknown 7 11 unknown"),
    ];
    for (vendor, identity, hypervisor, expected) in cases {
        let [b, c, d] = words(hypervisor);
        let leaves = [((1, 0), [identity, 0, 1 << 31, 0]), ((0x4000_0000, 0), [0, b, c, d])];
        let model = decode(vendor, &leaves, ALL_SAVED).model.into_iter().map(|(_, it)| it);
        assert_eq!(Vec::from_iter(model).join(" "), expected);
    }
}

#[test]
fn arm_flags_and_models() {
    let flags = arm::flags([1 | 1 << 11 | 1 << 31 | 1 << 32, 1 << 1 | 1 << 33 | 1 << 34]);
    assert_eq!(spelled(&flags), "CPUID FP PACG SVE2 SVEEBF16");
    let cases = [
        (&flags, "0x00000000413fd0c1", "none ARM 63 53441"),
        (&flags, "0x00000000c00fac30", "none Ampere 15 44080"),
        (&flags, "", "none"),
        (&BTreeSet::new(), "0x00000000413fd0c1", "none VendorUnknown 0 0"),
    ];
    for (flags, identity, expected) in cases {
        let model = arm::model(flags, Some(identity)).into_iter().map(|(_, it)| it);
        assert_eq!(Vec::from_iter(model).join(" "), expected);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn this_processor_is_read_as_the_standard_library_reads_it() {
    let Processor::X86(x86) = Processor::this() else { panic!("not x86") };
    let cases = [
        ("SSE2", true),
        ("AESNI", is_x86_feature_detected!("aes")),
        ("AVX2", is_x86_feature_detected!("avx2")),
        ("SHA", is_x86_feature_detected!("sha")),
        ("SSE4A", is_x86_feature_detected!("sse4a")),
        ("AVX512BW", is_x86_feature_detected!("avx512bw")),
    ];
    for (flag, expected) in cases {
        assert_eq!(x86.flags.contains(flag), expected, "{flag}");
    }
}

proptest! {
    #[test]
    fn any_answers_give_flags_that_can_be_labels(answers: [[u32; 4]; 7]) {
        let x86 = X86::decode(&|leaf, sub| answers[(leaf ^ sub) as usize % 7], ALL_SAVED);
        prop_assert!(x86.flags.iter().all(|flag| crate::names::is_key(flag)));
        prop_assert!(!x86.flags.contains("AVX2") || x86.flags.contains("AVX"));
    }
}
