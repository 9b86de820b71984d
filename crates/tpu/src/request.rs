//! From a Node's spec to the TPU to request. Pure.

use std::fmt;
use std::net::Ipv4Addr;

use google_cloud_tpu_v2::model::{NetworkConfig, Node as Tpu, SchedulingConfig};
use warren_api::tpu::NodeParameters;
use warren_kit::text::given;

/// The TPU label that holds the token of the Node that created it.
pub const OWNER_LABEL: &str = "warren-owner";
const MAX_DESCRIPTION_LENGTH: usize = 512;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SpecError {
    #[error("{0} is {1:?}; it has to be letters and digits, with - . _ or : between them")]
    Name(&'static str, String),
    #[error("there is no zone; set spec.forProvider.zone, or the operator's GOOGLE_ZONE")]
    NoZone,
    #[error("{0} is empty")]
    Empty(&'static str),
    #[error("cidrBlock is {0:?}; it has to be the start of a /29, such as 10.2.0.8/29")]
    Block(String),
    #[error("description has {0} characters; the most is {MAX_DESCRIPTION_LENGTH}")]
    Description(usize),
    #[error("cidrBlock and useServiceNetworking cannot both be given")]
    BothNetworks,
    #[error("useServiceNetworking is not supported, since a TPU VM has no such setting; remove it")]
    ServiceNetworking,
    #[error("schedulingConfig can have only one entry")]
    Scheduling,
    #[error("the label {OWNER_LABEL} is warren's own; remove it")]
    ReservedLabel,
}

/// Where a TPU is. Each part is safe in a URL.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    pub project: String,
    pub zone: String,
    pub name: String,
}

impl Path {
    /// `project` and `zone` are for a spec that has none.
    pub fn of(spec: &NodeParameters, project: &str, zone: &str) -> Result<Self, SpecError> {
        let [project, zone] = [(&spec.project, project), (&spec.zone, zone)]
            .map(|(own, other)| if own.trim().is_empty() { other } else { own });
        if zone.trim().is_empty() {
            return Err(SpecError::NoZone);
        }
        Self::new(project, zone, &spec.name)
    }

    pub fn parse(text: &str) -> Option<Self> {
        match Vec::from_iter(text.trim().split('/'))[..] {
            ["projects", project, "locations", zone, "nodes", name] => {
                Self::new(project, zone, name).ok()
            }
            _ => None,
        }
    }

    fn new(project: &str, zone: &str, name: &str) -> Result<Self, SpecError> {
        let part = |field, text: &str| {
            let (word, is_plain) = (text.trim(), |c: char| c.is_ascii_alphanumeric());
            let is_valid = word.starts_with(is_plain)
                && word.chars().all(|c| is_plain(c) || "-._:".contains(c));
            is_valid.then(|| word.to_owned()).ok_or_else(|| SpecError::Name(field, text.into()))
        };
        Ok(Self {
            project: part("project", project)?,
            zone: part("zone", zone)?,
            name: part("name", name)?,
        })
    }

    pub fn parent(&self) -> String {
        format!("projects/{}/locations/{}", self.project, self.zone)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/nodes/{}", self.parent(), self.name)
    }
}

pub fn check(spec: &NodeParameters) -> Result<(), SpecError> {
    let (block, length) = (spec.cidr_block.trim(), spec.description.chars().count());
    let found = [
        (spec.use_service_networking && !block.is_empty(), SpecError::BothNetworks),
        (spec.use_service_networking, SpecError::ServiceNetworking),
        (!block.is_empty() && !is_cidr_block(block), SpecError::Block(block.into())),
        (length > MAX_DESCRIPTION_LENGTH, SpecError::Description(length)),
        (spec.scheduling_config.len() > 1, SpecError::Scheduling),
        (spec.labels.contains_key(OWNER_LABEL), SpecError::ReservedLabel),
        (spec.accelerator_type.trim().is_empty(), SpecError::Empty("acceleratorType")),
        (spec.tensorflow_version.trim().is_empty(), SpecError::Empty("tensorflowVersion")),
    ];
    found.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, invalid)| Err(invalid))
}

pub fn is_cidr_block(text: &str) -> bool {
    let start = text.strip_suffix("/29").and_then(|start| start.parse::<Ipv4Addr>().ok());
    start.is_some_and(|start| start.to_bits() % 8 == 0)
}

pub fn runtime(spec: &NodeParameters) -> String {
    let version = spec.tensorflow_version.trim();
    let is_bare = version.split('.').all(|part| part.parse::<u32>().is_ok());
    format!("{}{version}", if is_bare { "tpu-vm-tf-" } else { "" })
}

pub fn is_preemptible(spec: &NodeParameters) -> bool {
    spec.scheduling_config.first().is_some_and(|it| it.preemptible)
}

pub fn tpu(spec: &NodeParameters, token: &str) -> Tpu {
    let network = given(&spec.network);
    Tpu::new()
        .set_accelerator_type(spec.accelerator_type.trim())
        .set_runtime_version(runtime(spec))
        .set_description(&spec.description)
        .set_cidr_block(spec.cidr_block.trim())
        .set_labels(spec.labels.clone().into_iter().chain([(OWNER_LABEL.into(), token.into())]))
        .set_or_clear_network_config(network.map(|it| NetworkConfig::new().set_network(it)))
        .set_or_clear_scheduling_config(
            is_preemptible(spec).then(|| SchedulingConfig::new().set_preemptible(true)),
        )
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, from_value, json};

    use super::*;

    pub fn spec(mut fields: Value) -> NodeParameters {
        for (name, value) in
            [("name", "a"), ("acceleratorType", "v3-8"), ("tensorflowVersion", "2.13.0")]
        {
            fields.as_object_mut().unwrap().entry(name).or_insert(value.into());
        }
        from_value(fields).unwrap()
    }

    #[test]
    fn what_the_cloud_would_refuse_is_named() {
        let block = |text: &str| (json!({ "cidrBlock": text }), Err(SpecError::Block(text.into())));
        for (fields, expected) in [
            (
                json!({ "cidrBlock": " 10.2.0.8/29", "useServiceNetworking": false, "description": "é".repeat(512) }),
                Ok(()),
            ),
            block("10.2.0.1/29"),
            block("10.2.0.0/28"),
            block("10.2.0/29"),
            (json!({ "description": "a".repeat(513) }), Err(SpecError::Description(513))),
            (
                json!({ "cidrBlock": "10.2.0.0/29", "useServiceNetworking": true }),
                Err(SpecError::BothNetworks),
            ),
            (json!({ "useServiceNetworking": true }), Err(SpecError::ServiceNetworking)),
            (json!({ "schedulingConfig": [{}, {}] }), Err(SpecError::Scheduling)),
        ] {
            assert_eq!(check(&spec(fields)), expected);
        }
    }

    #[test]
    fn only_a_bare_version_is_mapped() {
        for (given, expected) in [
            ("2.13.0", "tpu-vm-tf-2.13.0"),
            ("tpu-ubuntu2204-base", "tpu-ubuntu2204-base"),
            ("v2-alpha", "v2-alpha"),
        ] {
            assert_eq!(runtime(&spec(json!({ "tensorflowVersion": given }))), expected);
        }
    }

    proptest! {
        #[test]
        fn no_name_reaches_beyond_its_part_of_the_path(name in "[a-z./?#% :-]{0,6}", zone in "[a-z./ ]{0,3}") {
            if let Ok(path) = Path::of(&spec(json!({ "name": name })), "p", &zone) {
                let text = path.to_string();
                prop_assert!(!text.contains(['?', '#', '%', ' ']) && !text.contains("/."));
                prop_assert_eq!(Path::parse(&text), Some(path));
            }
        }
    }
}
