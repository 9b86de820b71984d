//! Intel's idle states, frequency scaling and Speed Select.

use super::{CPUS, Files, Found};

const SYSTEM: &str = "/sys/devices/system/cpu";

pub fn scan(files: &Files, cpus: &[String], base_megahertz: u32, found: &mut Found) {
    let driver = files.value(&format!("{SYSTEM}/cpuidle/current_driver"));
    if driver.is_some_and(|driver| driver == "intel_idle")
        && let Some(deepest) = files.number("/sys/module/intel_idle/parameters/max_cstate")
    {
        found.labelled("cstate", vec![("enabled", (deepest > 0).to_string())]);
    }

    let status = files.value(&format!("{SYSTEM}/intel_pstate/status"));
    if let Some(status) = status.filter(|status| status != "off") {
        found.labelled("pstate", scaling(files, status));
    }

    let kilohertz = |cpu: &String| files.number(&format!("{CPUS}/{cpu}/cpufreq/base_frequency"));
    let is_favoured = |kilohertz| kilohertz / 1000 > i64::from(base_megahertz);
    if base_megahertz > 0 && cpus.iter().filter_map(kilohertz).any(is_favoured) {
        found.label_if("power.sst_bf.enabled", true);
        found.attributes("sst", [("bf.enabled", "true")]);
    }
}

fn scaling(files: &Files, status: String) -> Vec<(&'static str, String)> {
    let turbo = match files.number(&format!("{SYSTEM}/intel_pstate/no_turbo")) {
        Some(no_turbo @ (0 | 1)) => Some((no_turbo == 0).to_string()),
        _ => None,
    };
    let governor = if status == "active" { shared_governor(files) } else { None };
    let status = Some(status).filter(|status| !status.is_empty());
    let facts = [("status", status), ("turbo", turbo), ("scaling_governor", governor)];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn shared_governor(files: &Files) -> Option<String> {
    let mut shared = None;
    for policy in files.list(&format!("{SYSTEM}/cpufreq"))? {
        let read = |file| files.value(&format!("{SYSTEM}/cpufreq/{policy}/{file}"));
        let Some(governor) = read("scaling_governor").filter(|it| !it.is_empty()) else { continue };
        // Whether a policy is in use matters only if it would change the answer.
        if shared.as_ref() != Some(&governor)
            && read("affected_cpus").is_some_and(|cpus| !cpus.is_empty())
            && shared.replace(governor).is_some()
        {
            return None;
        }
    }
    shared
}
