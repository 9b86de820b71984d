//! The Workflow that images a server, and what its state means. Pure.

use http::Uri;
use warren_api::tinkerbell::{BootOptions, TinkerbellMachine, TinkerbellMachineStatus as Status};
use warren_kit::Meta;

use crate::foreign::{Boot, Hardware, Workflow, WorkflowSpec};

const PLACEHOLDER: &str = ":macAddress";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(
        "bootOptions.isoURL is {0:?}; the mode iso needs a URL, as in http://192.0.2.1/hook.iso"
    )]
    Url(String),
    #[error("bootOptions.bootMode is {0:?}; use none, netboot or iso")]
    Mode(String),
}

pub fn check(options: &BootOptions) -> Result<(), Error> {
    iso_url(options, "").map(drop)
}

pub fn workflow(machine: &TinkerbellMachine, server: &Hardware) -> Result<Workflow, Error> {
    let (options, id) = (&machine.spec.boot_options, server.instance_id());
    let mut boot = Boot { toggle_allow_netboot: true, ..Boot::default() };
    if !server.spec.bmc_ref.name.is_empty() && !["", "none"].contains(&&*options.boot_mode) {
        (boot.boot_mode, boot.iso_url) = (options.boot_mode.clone(), iso_url(options, id)?);
    }
    let spec = WorkflowSpec {
        template_ref: machine.name().into(),
        hardware_ref: server.name().into(),
        hardware_map: [("device_1".into(), id.into())].into(),
        boot_options: boot,
    };
    let mut workflow = Workflow { metadata: machine.key().metadata(), spec, ..Workflow::default() };
    workflow.set_owner(machine.as_controller());
    Ok(workflow)
}

/// The Workflow's state as an `instanceStatus`. Later Tinkerbells drop the prefix `STATE_`.
pub fn progress(workflow: &Workflow) -> i64 {
    match workflow.status.state.trim_start_matches("STATE_") {
        "SUCCESS" => Status::SUCCESS,
        "FAILED" => Status::FAILED,
        "TIMEOUT" => Status::TIMEOUT,
        "RUNNING" | "POST" => Status::RUNNING,
        _ => Status::PENDING,
    }
}

/// The ISO's URL for this server, or nothing for the other boot modes.
fn iso_url(options: &BootOptions, instance_id: &str) -> Result<String, Error> {
    match &*options.boot_mode {
        "iso" => {}
        "" | "none" | "netboot" => return Ok(String::new()),
        other => return Err(Error::Mode(other.into())),
    }
    let text = options.iso_url.trim();
    let url = text.parse::<Uri>().ok().filter(|url| url.host().is_some());
    let origin = url.as_ref().and_then(|url| url.scheme_str().zip(url.authority()));
    let (scheme, authority) = origin.ok_or_else(|| Error::Url(text.into()))?;
    let (origin, rest) = text.split_at(scheme.len() + "://".len() + authority.as_str().len());
    let (path, end) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
    Ok([origin, &path.replacen(PLACEHOLDER, &instance_id.replacen(':', "-", 5), 1), end].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::affinity::tests::server;

    fn boot(mode: &str, url: &str, bmc: &str) -> Result<[String; 2], Error> {
        let machine =
            from_value(json!({ "spec": { "bootOptions": { "bootMode": mode, "isoURL": url } } }))
                .unwrap();
        let mut server = server("a", json!({}));
        server.spec.bmc_ref.name = bmc.into();
        let Boot { boot_mode, iso_url, .. } = workflow(&machine, &server)?.spec.boot_options;
        Ok([boot_mode, iso_url])
    }

    #[test]
    fn a_mode_needs_a_bmc_and_only_the_paths_first_placeholder_is_filled() {
        let url = "http://h:7171/iso/:macAddress/:macAddress.iso?:macAddress#a";
        let filled = "http://h:7171/iso/aa-bb-cc-00-11-22/:macAddress.iso?:macAddress#a";
        for (mode, url, bmc, expected) in [
            ("iso", url, "bmc", ["iso", filled]),
            (
                "iso",
                " https://h/a.iso?:macAddress\n",
                "bmc",
                ["iso", "https://h/a.iso?:macAddress"],
            ),
            ("netboot", url, "bmc", ["netboot", ""]),
            ("none", url, "bmc", ["", ""]),
            ("iso", url, "", ["", ""]),
        ] {
            assert_eq!(boot(mode, url, bmc).unwrap(), expected);
        }
        assert_eq!(boot("customboot", "", "bmc"), Err(Error::Mode("customboot".into())));
        for url in ["", "hook.iso", "/hook.iso", "http://", "http://a b/c", "h:80"] {
            assert_eq!(boot("iso", url, "bmc"), Err(Error::Url(url.into())));
        }
    }
}
