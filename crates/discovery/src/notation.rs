//! How the kernel spells CPUs and huge pages, and how Kubernetes spells amounts.

use std::ops::RangeInclusive;

/// From text such as `0-3,8`.
pub fn cpu_list(text: &str) -> Option<Vec<RangeInclusive<u32>>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
        (!range.is_empty()).then_some(range)
    };
    text.split(',').map(range).collect()
}

/// For a folder such as `hugepages-2048kB`: the resource `hugepages-2Mi`, and a page's KiB.
pub fn huge_pages(folder: &str) -> Option<(String, u64)> {
    let kib = folder.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
    Some((format!("hugepages-{}", shortest(kib, 1024, &["Ki", "Mi", "Gi", "Ti"])), kib))
}

/// A number in the largest unit that keeps it whole, which is Kubernetes' canonical form. Each
/// unit is `step` times the one before.
pub fn shortest(mut number: u64, step: u64, units: &[&str]) -> String {
    let mut unit = 0;
    while number != 0 && number.is_multiple_of(step) && unit + 1 < units.len() {
        number /= step;
        unit += 1;
    }
    format!("{number}{}", units[unit])
}
