//! Which release of NVIDIA's operator a policy's images belong to, which decides the pods' shape.

use warren_api::nvidia::ClusterPolicySpec;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generation {
    /// The pods of v1.7.1.
    First,
    /// The pods of v26.7.0.
    Current,
}

impl Generation {
    /// Decides by the validator's version or, if its image has only a digest, by the image's name.
    pub fn of(spec: &ClusterPolicySpec) -> Self {
        let (name, major) = validator(spec);
        let is_first = major.map_or(name == "gpu-operator-validator", |(major, _)| major <= 1);
        if is_first { Self::First } else { Self::Current }
    }

    /// Whether the validator is of a release between the two generations, which needs other pods.
    pub fn is_between(spec: &ClusterPolicySpec) -> bool {
        validator(spec).1.is_some_and(|release| ((1, 8)..(24, 6)).contains(&release))
    }
}

/// The last part of the validator image's name, and its major and minor version.
fn validator(spec: &ClusterPolicySpec) -> (String, Option<(u32, u32)>) {
    let reference = spec.validator.operand.source.image_path().unwrap_or_default();
    let last = reference.split('@').next().and_then(|it| it.rsplit('/').next()).unwrap_or_default();
    let (name, tag) = last.split_once(':').unwrap_or((last, ""));
    let mut numbers = tag.trim_start_matches('v').split(['.', '-']).map(|part| part.parse().ok());
    (name.into(), numbers.next().flatten().zip(numbers.next().flatten()))
}
