//! Where the text of a machine's Template comes from. Pure.
//!
//! The default text wipes the first disk, so it never stands in for an override that cannot be had.

use std::fmt;

use warren_api::tinkerbell::{TinkerbellCluster, TinkerbellMachine};
use warren_kit::text::given;
use warren_kit::{Key, Meta};

use crate::foreign::Hardware;

/// On a Hardware, the name of a Template in its namespace.
const OVERRIDE_ANNOTATION: &str = "hardware.tinkerbell.org/capt-template-override";

#[derive(Debug, PartialEq)]
pub enum Source<'a> {
    Text(&'a str),
    Template(Key, NamedBy),
    Default,
}

#[derive(Debug, PartialEq)]
pub enum NamedBy {
    Hardware(String),
    Cluster(String),
}

impl<'a> Source<'a> {
    /// The first override found on the machine, its server (if it has one yet) or its cluster.
    pub fn of(
        machine: &'a TinkerbellMachine,
        server: Option<&Hardware>,
        cluster: &'a TinkerbellCluster,
    ) -> Self {
        let text = |text: &'a str| given(text).map(|_| Self::Text(text));
        let of_server = || {
            let (server, name) = server.zip(server?.annotation(OVERRIDE_ANNOTATION))?;
            let key = Key::new(server.namespace(), name.trim());
            Some(Self::Template(key, NamedBy::Hardware(server.name().into())))
        };
        let of_cluster = || {
            let reference = cluster.spec.template_override_ref.as_ref()?;
            let namespace = given(&reference.namespace).unwrap_or(cluster.namespace());
            let key = Key::new(namespace, reference.name.trim());
            Some(Self::Template(key, NamedBy::Cluster(cluster.name().into())))
        };
        text(&machine.spec.template_override)
            .or_else(of_server)
            .or_else(|| text(&cluster.spec.template_override))
            .or_else(of_cluster)
            .unwrap_or(Self::Default)
    }
}

impl fmt::Display for NamedBy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hardware(name) => {
                write!(formatter, "the annotation {OVERRIDE_ANNOTATION} of the Hardware {name}")
            }
            Self::Cluster(name) => {
                write!(formatter, "templateOverrideRef of the TinkerbellCluster {name}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_machine_comes_before_its_server_and_that_before_the_cluster() {
        let by_server = |name| Source::Template(Key::new("n", name), NamedBy::Hardware("a".into()));
        let by_cluster =
            |namespace| Source::Template(Key::new(namespace, "t"), NamedBy::Cluster("a".into()));
        let text = json!({ "templateOverride": "shared\n" });
        let reference =
            |namespace| json!({ "templateOverrideRef": { "name": "t", "namespace": namespace } });
        for (own, annotation, shared, expected) in [
            ("", None, json!({}), Source::Default),
            (" \n", None, json!({ "templateOverride": "\n" }), Source::Default),
            ("own\n", Some("raid"), text.clone(), Source::Text("own\n")),
            ("", Some(" raid\n"), text.clone(), by_server("raid")),
            ("", Some("raid"), reference(""), by_server("raid")),
            // As from a variable that was not set. It names no Template, and so the machine waits.
            ("", Some(""), json!({}), by_server("")),
            ("", None, text, Source::Text("shared\n")),
            ("", None, reference(""), by_cluster("n")),
            ("", None, reference("other"), by_cluster("other")),
        ] {
            let metadata = json!({ "namespace": "n", "name": "a" });
            let machine = from_value(json!({ "spec": { "templateOverride": own } })).unwrap();
            let cluster = from_value(json!({ "metadata": metadata, "spec": shared })).unwrap();
            let mut server: Hardware = from_value(json!({ "metadata": metadata })).unwrap();
            annotation.inspect(|name| server.set_annotation(OVERRIDE_ANNOTATION, *name));
            assert_eq!(Source::of(&machine, Some(&server), &cluster), expected);
        }
    }
}
