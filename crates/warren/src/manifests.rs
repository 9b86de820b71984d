//! `warren manifests` and `warren crds`.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use serde_json::{Value, json};
use warren_install::{Family, Plan};

use crate::arguments::{Crds, Format, Manifests};

pub fn manifests(arguments: Manifests) -> Result<()> {
    let plan = Plan {
        image: arguments.image.trim().into(),
        namespace: arguments.namespace,
        is_namespace_theirs: arguments.existing_namespace,
        families: arguments.families.or(&Family::ALL),
        pool: arguments.pool,
        node_selector: arguments.node_selector.into_iter().collect(),
    };
    print(&plan.objects()?, arguments.output)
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
    match std::io::stdout().write_all(text.as_bytes()) {
        // The reader, such as `head`, has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}
