//! The x86 flags that are one bit of one register, under the names that NFD v0.19 gives them.

use self::Needs::{Amd, Avx512, Flag, Nothing};

pub const EAX: usize = 0;
pub const EBX: usize = 1;
pub const ECX: usize = 2;
pub const EDX: usize = 3;

/// What has to hold for a row's bits to count.
pub enum Needs {
    Nothing,
    /// A flag from an earlier row, or AVX.
    Flag(&'static str),
    Amd,
    /// The kernel saves the AVX-512 registers.
    Avx512,
}

/// A leaf, a subleaf, a register, a condition, and the flag at each bit.
pub type Row = (u32, u32, usize, Needs, &'static [(u32, &'static str)]);

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    (1, 0, EDX, Nothing, &[
        (0, "X87"), (8, "CMPXCHG8"), (11, "SYSEE"), (15, "CMOV"), (23, "MMX"), (24, "FXSR"),
        (25, "FXSROPT"), (25, "SSE"), (26, "SSE2"),
    ]),
    (1, 0, ECX, Nothing, &[
        (0, "SSE3"), (1, "CLMUL"), (5, "VMX"), (9, "SSSE3"), (13, "CX16"), (19, "SSE4"),
        (20, "SSE42"), (22, "MOVBE"), (23, "POPCNT"), (25, "AESNI"), (29, "F16C"), (30, "RDRAND"),
        (31, "HYPERVISOR"),
        // These are bits 26 and 27, but NFD reads SSE3's for both. Its nodes keep their labels.
        (0, "XSAVE"), (0, "OSXSAVE"),
    ]),
    (7, 0, EBX, Nothing, &[
        (2, "SGX"), (3, "BMI1"), (4, "HLE"), (9, "ERMS"), (11, "RTM"), (14, "MPX"), (18, "RDSEED"),
        (19, "ADX"), (29, "SHA"),
    ]),
    (7, 0, EBX, Flag("AVX"), &[(5, "AVX2")]),
    (7, 0, EBX, Flag("BMI1"), &[(8, "BMI2")]),
    (7, 0, EBX, Avx512, &[
        (16, "AVX512F"), (17, "AVX512DQ"), (21, "AVX512IFMA"), (26, "AVX512PF"), (27, "AVX512ER"),
        (28, "AVX512CD"), (30, "AVX512BW"), (31, "AVX512VL"),
    ]),
    (7, 0, ECX, Nothing, &[
        (5, "WAITPKG"), (7, "CETSS"), (8, "GFNI"), (9, "VAES"), (10, "VPCLMULQDQ"), (13, "TME"),
        (23, "KEYLOCKER"), (25, "CLDEMOTE"), (27, "MOVDIRI"), (28, "MOVDIR64B"), (29, "ENQCMD"),
        (30, "SGXLC"),
    ]),
    (7, 0, ECX, Avx512, &[
        (1, "AVX512VBMI"), (3, "AMXFP8"), (6, "AVX512VBMI2"), (11, "AVX512VNNI"),
        (12, "AVX512BITALG"), (14, "AVX512VPOPCNTDQ"),
    ]),
    (7, 0, EDX, Nothing, &[
        (4, "FSRM"), (9, "SRBDS_CTRL"), (10, "MD_CLEAR"), (11, "RTM_ALWAYS_ABORT"),
        (14, "SERIALIZE"), (15, "HYBRID_CPU"), (16, "TSXLDTRK"), (18, "PCONFIG"), (20, "CETIBT"),
        (26, "IBPB"), (27, "STIBP"), (28, "FLUSH_L1D"), (29, "IA32_ARCH_CAP"),
        (30, "IA32_CORE_CAP"), (31, "SPEC_CTRL_SSBD"),
    ]),
    (7, 0, EDX, Avx512, &[
        (8, "AVX512VP2INTERSECT"), (22, "AMXBF16"), (23, "AVX512FP16"), (24, "AMXTILE"),
        (25, "AMXINT8"),
    ]),
    (7, 1, EAX, Nothing, &[
        (1, "SM3_X86"), (2, "SM4_X86"), (7, "CMPCCXADD"), (10, "MOVSB_ZL"), (11, "STOSB_SHORT"),
        (12, "CMPSB_SCADBS_SHORT"), (17, "FRED"), (22, "HRESET"), (23, "AVXIFMA"), (26, "LAM"),
    ]),
    (7, 1, EAX, Flag("AVX"), &[(4, "AVXVNNI")]),
    (7, 1, EAX, Avx512, &[(5, "AVX512BF16"), (19, "WRMSRNS"), (21, "AMXFP16"), (27, "MSRLIST")]),
    (7, 1, EDX, Nothing, &[
        (4, "AVXVNNIINT8"), (5, "AVXNECONVERT"), (6, "AMXTRANSPOSE"), (7, "AMXTF32"),
        (8, "AMXCOMPLEX"), (10, "AVXVNNIINT16"), (14, "PREFETCHI"), (19, "AVX10"), (21, "APX_F"),
    ]),
    (7, 2, EDX, Nothing, &[
        (0, "PSFD"), (1, "IDPRED_CTRL"), (2, "RRSBA_CTRL"), (4, "BHI_CTRL"), (5, "MCDT_NO"),
    ]),
    (0xd, 1, EAX, Flag("XSAVE"), &[(0, "XSAVEOPT"), (1, "XSAVEC"), (2, "XGETBV1"), (3, "XSAVES")]),
    (0x12, 0, EAX, Flag("SGX"), &[(12, "SGXPQC")]),
    (0x24, 0, EBX, Flag("AVX10"), &[(16, "AVX10_128"), (17, "AVX10_256"), (18, "AVX10_512")]),
    (0x8000_0001, 0, ECX, Nothing, &[
        (0, "LAHF"), (2, "SVM"), (5, "LZCNT"), (5, "POPCNT"), (6, "SSE4A"), (10, "IBS"),
        (22, "TOPEXT"),
    ]),
    (0x8000_0001, 0, ECX, Flag("AVX"), &[(11, "XOP"), (16, "FMA4")]),
    (0x8000_0001, 0, EDX, Nothing, &[
        (11, "SYSCALL"), (20, "NX"), (22, "MMXEXT"), (23, "MMX"), (24, "FXSR"), (25, "FXSROPT"),
        (27, "RDTSCP"), (30, "AMD3DNOWEXT"), (31, "AMD3DNOW"),
    ]),
    (0x8000_0007, 0, EBX, Nothing, &[(0, "MCAOVERFLOW"), (1, "SUCCOR"), (2, "HWA")]),
    (0x8000_0007, 0, EDX, Nothing, &[(9, "CPBOOST")]),
    (0x8000_0008, 0, EBX, Nothing, &[
        (0, "CLZERO"), (1, "MSRIRC"), (3, "INVLPGB"), (4, "RDPRU"), (8, "MCOMMIT"), (9, "WBNOINVD"),
        (12, "IBPB"), (13, "INT_WBINVD"), (14, "IBRS"), (15, "STIBP"), (17, "STIBP_ALWAYSON"),
        (18, "IBRS_PREFERRED"), (19, "IBRS_PROVIDES_SMP"), (20, "EFER_LMSLE_UNS"),
        (21, "TLB_FLUSH_NESTED"), (23, "PPIN"), (24, "SPEC_CTRL_SSBD"), (27, "CPPC"), (28, "PSFD"),
    ]),
    (0x8000_000a, 0, EDX, Flag("SVM"), &[
        (0, "SVMNP"), (1, "LBRVIRT"), (2, "SVML"), (3, "NRIPS"), (4, "TSCRATEMSR"),
        (5, "VMCBCLEAN"), (6, "SVMFBASID"), (7, "SVMDA"), (10, "SVMPF"), (12, "SVMPFT"),
    ]),
    (0x8000_001a, 0, EAX, Nothing, &[(0, "FP128"), (1, "MOVU"), (2, "FP256")]),
    (0x8000_001b, 0, EAX, Flag("IBS"), &[
        (0, "IBSFFV"), (1, "IBSFETCHSAM"), (2, "IBSOPSAM"), (3, "IBSRDWROPCNT"), (4, "IBSOPCNT"),
        (5, "IBSBRNTRGT"), (6, "IBSOPCNTEXT"), (7, "IBSRIPINVALIDCHK"), (8, "IBS_OPFUSE"),
        (9, "IBS_FETCH_CTLX"), (10, "IBS_OPDATA4"), (11, "IBS_ZEN4"),
    ]),
    (0x8000_001f, 0, EAX, Amd, &[
        (0, "SME"), (1, "SEV"), (2, "MSR_PAGEFLUSH"), (3, "SEV_ES"), (4, "SEV_SNP"), (5, "VMPL"),
        (10, "SME_COHERENT"), (11, "SEV_64BIT"), (12, "SEV_RESTRICTED"), (13, "SEV_ALTERNATIVE"),
        (14, "SEV_DEBUGSWAP"), (15, "IBS_PREVENTHOST"), (16, "VTE"), (24, "VMSA_REGPROT"),
    ]),
    (0x8000_0021, 0, EAX, Amd, &[
        (5, "TSA_VERW_CLEAR"), (23, "AVX512BMM"), (27, "SBPB"), (28, "IBPB_BRTYPE"),
        (29, "SRSO_NO"), (30, "SRSO_USER_KERNEL_NO"), (31, "SRSO_MSR_FIX"),
    ]),
    (0x8000_0021, 0, ECX, Amd, &[(1, "TSA_L1_NO"), (2, "TSA_SQ_NO")]),
];

/// What each level of x86-64 adds to the one before.
pub const LEVELS: [(&str, &str); 4] = [
    ("X86_64_V1", "CMOV CMPXCHG8 X87 FXSR MMX SSE SSE2"),
    ("X86_64_V2", "CX16 LAHF POPCNT SSE3 SSE4 SSE42 SSSE3"),
    ("X86_64_V3", "AVX AVX2 BMI1 BMI2 F16C FMA3 LZCNT MOVBE OSXSAVE"),
    ("X86_64_V4", "AVX512F AVX512BW AVX512CD AVX512DQ AVX512VL"),
];
