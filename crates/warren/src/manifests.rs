//! `warren manifests` and `warren crds`.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use warren_install::{Family, Plan, clusterctl};

use crate::arguments::{Crds, Format, Manifests};
use crate::terminal;

pub fn manifests(arguments: Manifests) -> Result<()> {
    let plan = Plan {
        image: arguments.image.trim().into(),
        namespace: arguments.namespace,
        is_namespace_theirs: arguments.existing_namespace,
        families: arguments.families.or(&Family::ALL),
        pool: arguments.pool,
        node_selector: arguments.node_selector.into_iter().collect(),
        mounts: arguments.mounts,
        kubelet_dir: arguments.kubelet_dir,
        webhook_port: arguments.webhook_port,
    };
    match arguments.clusterctl {
        Some(repository) => write_provider(&repository, plan, &arguments.contract),
        None => print(&plan.objects()?, arguments.output),
    }
}

/// Prints the path that clusterctl's configuration takes as the provider's `url`.
fn write_provider(repository: &Path, plan: Plan, contract: &str) -> Result<()> {
    let folder = std::path::absolute(repository.join(clusterctl::folder()))?;
    let components = folder.join("infrastructure-components.yaml");
    let files = [
        (&components, clusterctl::components(plan)?),
        (&folder.join("metadata.yaml"), vec![clusterctl::metadata(contract)]),
    ];
    for (path, objects) in files {
        let text = serde_saphyr::to_string_multiple(&objects)?;
        let written = fs::create_dir_all(&folder).and_then(|()| fs::write(path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(writeln!(std::io::stdout(), "{}", components.display())?)
}

pub fn crds(arguments: &Crds) -> Result<()> {
    print(&warren_api::crds().iter().map(|crd| json!(crd)).collect::<Vec<_>>(), arguments.output)
}

pub fn print(objects: &[Value], format: Format) -> Result<()> {
    let text = match format {
        Format::Json => {
            format!("{:#}\n", json!({ "apiVersion": "v1", "kind": "List", "items": objects }))
        }
        Format::Yaml => serde_saphyr::to_string_multiple(objects)?,
    };
    Ok(terminal::print_text(&text)?)
}
