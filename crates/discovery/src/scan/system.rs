//! The `system` source: the distribution, the node's name and the firmware's tables.

use super::files::Files;
use super::found::{Attributes, Found};
use super::kernel::is_digits;

#[rustfmt::skip]
const DMI: [&str; 16] = [
    "bios_date", "bios_vendor", "bios_version",
    "board_asset_tag", "board_name", "board_vendor", "board_version",
    "chassis_asset_tag", "chassis_type", "chassis_vendor", "chassis_version",
    "product_family", "product_name", "product_sku", "product_version",
    "sys_vendor",
];

pub fn scan(files: &Files, node: &str, found: &mut Found) {
    found.attributes("name", [("nodename", node)]);

    if let Some(text) = files.text("/etc/os-release") {
        let release = release(&text);
        for key in ["ID", "VERSION_ID", "VERSION_ID.major", "VERSION_ID.minor"] {
            if let Some(value) = release.get(key) {
                found.label(format_args!("os_release.{key}"), value);
            }
        }
        found.attributes("osrelease", release);
    }

    let firmware = files.values("/sys/devices/virtual/dmi/id", &DMI);
    if !firmware.is_empty() {
        found.attributes("dmiid", firmware);
    }
}

fn release(text: &str) -> Attributes {
    let is_word = |key: &str| key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let mut release: Attributes = (text.lines().filter_map(|line| line.trim_end().split_once('=')))
        .filter(|(key, value)| !key.is_empty() && is_word(key) && !value.is_empty())
        .map(|(key, value)| (key.into(), value.trim_matches(['"', '\'']).into()))
        .collect();
    let version = release.get("VERSION_ID").cloned().unwrap_or_default();
    let numbers = version.split('.').take_while(|part| is_digits(part)).map(String::from);
    release.extend(
        ["VERSION_ID.major", "VERSION_ID.minor"].map(String::from).into_iter().zip(numbers),
    );
    release
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_gives_the_numbers_that_it_starts_with() {
        let cases = [
            ("\"22.04\"", "22.04 22 04"),
            ("'12'", "12 12"),
            ("3.19.1 \r", "3.19.1 3 19"),
            ("15.sp5", "15.sp5 15"),
            ("9-stream", "9-stream"),
            ("", ""),
        ];
        for (value, expected) in cases {
            let release = release(&format!("# A=b\nVERSION_ID={value}\n"));
            assert_eq!(Vec::from_iter(release.into_values()).join(" "), expected);
        }
    }
}
