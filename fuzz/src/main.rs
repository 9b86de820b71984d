//! Feeds the parser that `WARREN_FUZZ` names. None may panic, hang or break what its callers rely on.
#![no_main]

use std::fs;
use std::sync::LazyLock;

use serde_json::json;
use warren_api::nfd::{Features, Rule};
use warren_directive::script::Script;
use warren_directive::submission::Submission;
use warren_directive::{capacity, review, shipped};
use warren_discovery::config::Config;
use warren_discovery::machine::Machine;
use warren_discovery::{rules, scan};
use warren_meta::names::{is_key, is_label_value};

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("WARREN_FUZZ").as_deref() {
        Ok("directive") => directive,
        Ok("capacity") => size,
        Ok("template") => template,
        Ok("feature-file") => feature_file,
        other => panic!("{other:?} names no parser"),
    });

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

fn directive(bytes: &[u8]) {
    let Ok(script) = Script::read(bytes) else { return };
    assert_eq!(script.directives.len(), script.lines.len());
    for (index, _) in
        review::review(&[shipped::rules()], &script.directives, Submission::of_any_job())
    {
        assert!(index < script.directives.len());
    }
}

fn size(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (size, factor) = text.split_once('*').unwrap_or((&text, "1"));
    let Ok(parsed) = capacity::parse(size) else { return };
    assert_eq!(capacity::parse(&parsed.to_string()), Ok(parsed));
    assert_eq!(capacity::scale(parsed, "1.0"), Ok(parsed));
    if let Ok(scaled) = capacity::scale(parsed, factor) {
        assert!((1..=capacity::LARGEST).contains(&scaled));
    }
}

fn template(bytes: &[u8]) {
    let devices = ["10de", "8086"].map(|id| json!({ "attributes": { "vendor": id, "n": "2" } }));
    let features = json!({ "instances": { "pci.device": { "elements": devices } } });
    let mut features: Features = serde_json::from_value(features).expect("features");
    let term = json!({ "feature": "pci.device", "matchExpressions": { "n": { "op": "Exists" } } });
    let text = String::from_utf8_lossy(bytes);
    let rule = json!({ "name": "r", "labelsTemplate": text, "matchFeatures": [term] });
    let rule: Rule = serde_json::from_value(rule).expect("a rule");
    let (outputs, _) = rules::evaluate(&[("object", &[rule])], &mut features);
    for (key, value) in outputs.labels {
        assert!(is_key(&key) && is_label_value(&value), "{key:?}={value:?}");
    }
}

fn feature_file(bytes: &[u8]) {
    static ROOT: LazyLock<tempfile::TempDir> =
        LazyLock::new(|| tempfile::tempdir().expect("a folder"));
    static CONFIG: LazyLock<Config> = LazyLock::new(|| {
        Config::parse("core: {featureSources: [local], labelSources: [local]}").expect("settings")
    });
    let folder = ROOT.path().join(&scan::FEATURE_FILES[1..]);
    fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join("a"), bytes)).expect("a file");
    let (machine, now) =
        (Machine::copy_at(ROOT.path()).expect("a root"), jiff::Timestamp::UNIX_EPOCH);
    let found = scan::scan(&machine, "node", &CONFIG, now);
    assert!(found.expires.is_none_or(|expiry| expiry > now));
    for (key, value) in found.labels {
        assert!(is_key(&key) && is_label_value(&value), "{key:?}={value:?}");
    }
}
