//! The `kernel` source: its version, config and modules.

use super::files::Files;
use super::found::{Found, fits_label};
use crate::config::sources::Kernel;

/// Where distributions keep a kernel's config, in the order tried. `{}` is its release.
const CONFIG_FILES: [&str; 11] = [
    "/proc/config.gz",
    "/usr/src/linux-{}/.config",
    "/usr/src/linux-rt-{}/.config",
    "/usr/src/linux/.config",
    "/usr/lib/modules/{}/config",
    "/usr/lib/ostree-boot/config-{}",
    "/usr/lib/kernel/config-{}",
    "/usr/src/linux-headers-{}/.config",
    "/lib/modules/{}/build/.config",
    "/usr/src/linux-rt-headers-{}/.config",
    "/boot/config-{}",
];

pub fn scan(files: &Files, settings: &Kernel, found: &mut Found) {
    let release = files.value("/proc/sys/kernel/osrelease").unwrap_or_default();
    if let Some(version) = version(&release) {
        found.labelled("version", version);
    }
    config(files, &release, settings, found);
    modules(files, &release, found);

    let enforces = files.value("/sys/fs/selinux/enforce").is_some_and(|it| it.starts_with('1'));
    found.label_if("selinux.enabled", enforces);
    found.attributes("selinux", [("enabled", enforces.to_string())]);
    let has_kvm = files.exists("/sys/devices/virtual/misc/kvm");
    found.attributes("kvm", [("enabled", has_kvm.to_string())]);
}

fn version(release: &str) -> Option<Vec<(&'static str, String)>> {
    let full = release.replace(|character| !fits_label(character), "_");
    let full = full.trim_matches(['-', '_', '.']);
    let mut version = vec![("full", full.to_string())];
    let numbers = Vec::from_iter(full.split('-').next()?.split('.'));
    if numbers.len() <= 3 && numbers.iter().all(|part| is_digits(part)) {
        let numbers = numbers.into_iter().chain(["", ""]).map(String::from);
        version.extend(["major", "minor", "revision"].into_iter().zip(numbers));
    }
    (!full.is_empty()).then_some(version)
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn config(files: &Files, release: &str, settings: &Kernel, found: &mut Found) {
    let mut text = None;
    if !settings.config_file.is_empty() {
        text = files.text(&settings.config_file);
        if text.is_none() {
            found.warn(format_args!("cannot read the kconfigFile {}", settings.config_file));
        }
    }
    let usual = || CONFIG_FILES.iter().find_map(|path| files.text(&path.replace("{}", release)));
    let Some(text) = text.or_else(usual) else { return };

    let options = text.lines().filter_map(|line| line.strip_prefix("CONFIG_")?.split_once('='));
    let options = Vec::from_iter(options);
    for (name, value) in &options {
        if settings.labelled_options.iter().any(|option| option == name) {
            let value = if matches!(*value, "y" | "m") { "true" } else { value.trim_matches('"') };
            found.label(format_args!("config.{name}"), value);
        }
    }
    found.attributes("config", options.iter().map(|(name, it)| (*name, it.trim_matches('"'))));
}

fn modules(files: &Files, release: &str, found: &mut Found) {
    let table = files.text("/proc/modules");
    let rows = table.iter().flat_map(|table| table.lines());
    let loaded = rows.filter_map(|row| row.split_whitespace().next());
    if table.is_some() {
        found.flags("loadedmodule", loaded.clone());
    }
    if let Some(paths) = files.text(&format!("/lib/modules/{release}/modules.builtin")) {
        let built_in =
            paths.lines().filter_map(|path| path.trim().strip_suffix(".ko")?.rsplit('/').next());
        found.flags("enabledmodule", loaded.chain(built_in));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions() {
        let cases = [
            ("5.4.51-v8+", "5.4.51-v8 5 4 51"),
            ("4.18.0-553.el8_10.x86_64", "4.18.0-553.el8_10.x86_64 4 18 0"),
            ("6.1.0+rpt", "6.1.0_rpt"),
            ("5.15.167.4-microsoft", "5.15.167.4-microsoft"),
            ("6.8-rc1", "6.8-rc1 6 8 "),
            ("+++", ""),
        ];
        for (release, expected) in cases {
            let parts = version(release).into_iter().flatten().map(|(_, part)| part);
            assert_eq!(Vec::from_iter(parts).join(" "), expected);
        }
    }
}
