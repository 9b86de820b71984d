//! Rules are written here as users write them, and run on one small machine.

mod custom;
mod limits;
mod matching;
mod outputs;
mod properties;
mod templates;

use serde_json::{Value, from_value, json};

use super::*;

fn machine() -> Features {
    let instances = |all: Value| {
        let all = all.as_array().unwrap().iter().map(|one| json!({ "attributes": one }));
        json!({ "elements": all.collect::<Vec<_>>() })
    };
    let features = json!({
        "flags": {
            "cpu.cpuid": { "elements": { "AVX": {}, "AVX2": {}, "SSE": {} } },
            "kernel.loadedmodule": { "elements": { "dummy": {}, "ib_uverbs": {} } },
        },
        "attributes": {
            "cpu.cpuid": { "elements": { "AVX10_VERSION": "2" } },
            "cpu.security": { "elements": { "sgx.epc": "4096", "on": "true", "off": "false" } },
            "kernel.config": { "elements": { "X86": "y", "KVM": "m", "HZ": "250" } },
            "kernel.version": { "elements": { "full": "6.8.0-45-generic", "major": "6" } },
            "system.name": { "elements": { "nodename": "gpu-07" } },
        },
        "instances": {
            "memory.nv": instances(json!([])),
            "pci.device": instances(json!([
                { "class": "0302", "vendor": "10de" },
                { "class": "0200", "vendor": "8086", "sriov_totalvfs": "8" },
            ])),
        },
    });
    from_value(features).unwrap()
}

fn rules(yaml: &str) -> Vec<Rule> {
    serde_saphyr::from_str(yaml).unwrap()
}

fn run_on(mut features: Features, rules: &[Rule]) -> (Outputs, String) {
    let (outputs, problems) = evaluate(&[("object", rules)], &mut features);
    (outputs, problems.into_iter().map(|problem| problem.message + "\n").collect())
}

fn run(yaml: &str) -> (Outputs, String) {
    run_on(machine(), &rules(yaml))
}

/// Items as `name=value`, without the default namespace, which they must have if no other.
fn shown(items: &BTreeMap<String, String>) -> String {
    assert!(items.keys().all(|key| key.contains('/')), "{items:?}");
    let items: Vec<_> = items.iter().map(|(key, value)| format!("{key}={value}")).collect();
    items.join(" ").replace("feature.node.kubernetes.io/", "")
}

/// What a template prints, or why it cannot.
fn render(text: &str) -> Result<String, String> {
    let (features, budget) = (machine(), Budget::default());
    let rules = rules("[{ matchFeatures: [{ feature: pci.device, matchExpressions: {} }] }]");
    let matched = super::matching::all(&rules[0].match_features, &features, &budget);
    let data = template::data(&matched.unwrap().unwrap(), &budget).unwrap();
    Template::parse(text, &budget).and_then(|t| t.render(&data)).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_says(message: &str, expected: &str) {
    assert!(message.contains(expected), "{expected:?} is not in {message:?}");
}
