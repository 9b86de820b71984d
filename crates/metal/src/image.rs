//! The address of a machine's disk image.

use warren_api::tinkerbell::{TinkerbellCluster, TinkerbellMachineSpec};

const NAMES: [&str; 4] = ["BaseRegistry", "OSDistro", "OSVersion", "KubernetesVersion"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(
        "imageLookupFormat has {0:?}; it can have only {{{{.BaseRegistry}}}}, {{{{.OSDistro}}}}, \
         {{{{.OSVersion}}}} and {{{{.KubernetesVersion}}}}"
    )]
    Placeholder(String),
    #[error("the image's address comes to {0:?}; it may not be empty, or have spaces or {{{{")]
    Address(String),
}

pub fn address(
    machine: &TinkerbellMachineSpec,
    cluster: &TinkerbellCluster,
    kubernetes: &str,
) -> Result<String, Error> {
    let mut cluster = cluster.clone();
    cluster.fill_defaults();
    let shared = &cluster.spec;
    let [format, registry, distro, version] = [
        (&machine.image_lookup_format, &shared.image_lookup_format),
        (&machine.image_lookup_base_registry, &shared.image_lookup_base_registry),
        (&machine.image_lookup_os_distro, &shared.image_lookup_os_distro),
        (&machine.image_lookup_os_version, &shared.image_lookup_os_version),
    ]
    .map(|(own, shared)| if own.trim().is_empty() { shared.trim() } else { own.trim() });
    let address = expand(
        format,
        [registry, &distro.to_lowercase(), &version.replace('.', ""), kubernetes.trim()],
    )?;
    // Tinkerbell would take the braces for a placeholder of its own.
    match address.is_empty() || address.contains("{{") || address.contains(char::is_whitespace) {
        true => Err(Error::Address(address)),
        false => Ok(address),
    }
}

pub fn check_format(format: &str) -> Result<(), Error> {
    expand(format, NAMES).map(drop)
}

fn expand(mut format: &str, values: [&str; 4]) -> Result<String, Error> {
    let mut text = String::new();
    while let Some((before, rest)) = format.split_once("{{") {
        let (inside, after) =
            rest.split_once("}}").ok_or_else(|| Error::Placeholder(format!("{{{{{rest}")))?;
        let index = NAMES.iter().position(|name| inside.trim().strip_prefix('.') == Some(name));
        let index = index.ok_or_else(|| Error::Placeholder(format!("{{{{{inside}}}}}")))?;
        text.extend([before, values[index]]);
        format = after;
    }
    Ok(text + format)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn of(machine: Value, cluster: Value) -> Result<String, Error> {
        address(
            &from_value(machine).unwrap(),
            &from_value(json!({ "spec": cluster })).unwrap(),
            "v1.29.4",
        )
    }

    #[test]
    fn each_part_is_the_machines_or_else_the_clusters() {
        let usual = |name| format!("{}/{name}:v1.29.4.gz", TinkerbellCluster::REGISTRY);
        for (machine, cluster, expected) in [
            (json!({}), json!({ "imageLookupBaseRegistry": "" }), usual("ubuntu-2004")),
            (json!({ "imageLookupOSDistro": "Flatcar" }), json!({}), usual("flatcar-2004")),
            (json!({}), json!({ "imageLookupOSDistro": "rocky" }), usual("rocky-")),
            (json!({ "imageLookupFormat": " fixed\r\n" }), json!({}), "fixed".into()),
            (
                json!({}),
                json!({ "imageLookupFormat": "{{ .OSVersion }}}", "imageLookupOSVersion": "1.2.3" }),
                "123}".into(),
            ),
        ] {
            assert_eq!(of(machine, cluster), Ok(expected));
        }
    }

    #[test]
    fn any_other_syntax_is_refused_and_a_value_is_never_expanded() {
        for bad in [
            "{{.Arch}}",
            "{{ .OSDistro | upper }}",
            "{{- .OSDistro}}",
            "{{OSDistro}}",
            "{{.OSDistro",
        ] {
            assert_eq!(check_format(&format!("a{bad}")), Err(Error::Placeholder(bad.into())));
        }
        assert!(matches!(
            of(json!({ "imageLookupBaseRegistry": "{{.OSDistro}}" }), json!({})),
            Err(Error::Address(_))
        ));
        let empty = json!({ "imageLookupFormat": "{{.OSVersion}}", "imageLookupOSDistro": "a" });
        assert_eq!(of(json!({}), empty), Err(Error::Address(String::new())));
    }
}
