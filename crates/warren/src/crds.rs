//! `warren crds`.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use serde_json::json;

use crate::arguments::{Crds, Format};

pub fn print(arguments: &Crds) -> Result<()> {
    let crds = warren_api::crds();
    let text = match arguments.output {
        Format::Json => {
            format!("{:#}\n", json!({ "apiVersion": "v1", "kind": "List", "items": crds }))
        }
        Format::Yaml => serde_saphyr::to_string_multiple(&crds)?,
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        // The reader, such as `head`, has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}
