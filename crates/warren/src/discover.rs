//! `warren discover`: one scan of a machine, printed.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::json;
use warren_api::nfd::Features;
use warren_discovery::SIZE_LIMIT;
use warren_discovery::config::Config;
use warren_discovery::machine::{Machine, read_text};
use warren_discovery::scan::scan;

use crate::arguments::{Discover, Listing};
use crate::terminal::{print_error, print_text};

pub fn discover(arguments: &Discover) -> Result<ExitCode> {
    let config = match &arguments.config {
        Some(path) => config(path).with_context(|| format!("cannot use {}", path.display()))?,
        None => Config::default(),
    };
    let machine = match &arguments.root {
        Some(root) => Machine::copy_at(root)
            .with_context(|| format!("cannot read the folder {}", root.display()))?,
        None => Machine::this(None),
    };
    let host = machine.read("/proc/sys/kernel/hostname").or_else(|_| machine.read("/etc/hostname"));
    let node = host.unwrap_or_default().to_lowercase();
    let scan = scan(&machine, &node, &config, jiff::Timestamp::now());

    let features = arguments.features.then(|| config.published(scan.features));
    let text = match (arguments.output, &features) {
        (Listing::Json, None) => format!("{:#}\n", json!({ "labels": scan.labels })),
        (Listing::Json, Some(features)) => {
            format!("{:#}\n", json!({ "labels": scan.labels, "features": features }))
        }
        (Listing::Text, None) => label_lines(&scan.labels),
        (Listing::Text, Some(features)) => {
            label_lines(&scan.labels) + "\n" + &feature_lines(features)
        }
    };
    print_text(&text).context("cannot print the labels")?;

    for warning in config.warnings().iter().chain(&scan.warnings) {
        print_error(format_args!("warning: {warning}"));
    }
    for failure in &scan.failures {
        print_error(format_args!("labels may be missing from the source {failure}"));
    }
    Ok(if scan.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn config(path: &Path) -> Result<Config> {
    Ok(Config::parse(&read_text(File::open(path)?, SIZE_LIMIT)?)?)
}

fn label_lines(labels: &BTreeMap<String, String>) -> String {
    labels.iter().map(|(name, value)| format!("{name}={value}\n")).collect()
}

/// A line for each flag, attribute and instance, which starts with its feature.
fn feature_lines(features: &Features) -> String {
    let pair = |(name, value): (&String, &String)| format!("{name}={value:?}");
    let mut lines = Vec::new();
    for (feature, set) in &features.flags {
        lines.extend(set.elements.keys().map(|flag| (feature, flag.escape_debug().to_string())));
    }
    for (feature, set) in &features.attributes {
        lines.extend(set.elements.iter().map(|attribute| (feature, pair(attribute))));
    }
    for (feature, set) in &features.instances {
        let each = set.elements.iter().map(|it| Vec::from_iter(it.attributes.iter().map(pair)));
        lines.extend(each.map(|pairs| (feature, pairs.join(" "))));
    }
    lines.sort_by_key(|(feature, _)| *feature);
    lines.iter().map(|(feature, element)| format!("{feature} {element}\n")).collect()
}
