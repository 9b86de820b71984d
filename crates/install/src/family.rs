//! The families of APIs that warren can serve.

use std::fmt;
use std::str::FromStr;

use warren_kit::family::Needs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Storage,
    Features,
    Gpu,
    Metal,
    Tpu,
}

impl Family {
    pub const ALL: [Self; 5] = [Self::Storage, Self::Features, Self::Gpu, Self::Metal, Self::Tpu];

    pub fn needs(self) -> Needs {
        match self {
            Self::Storage => warren_storage_operator::needs(),
            Self::Features => warren_features::needs(),
            Self::Gpu => warren_gpu::needs(),
            Self::Metal => warren_metal::needs(),
            Self::Tpu => warren_tpu::needs(),
        }
    }

    pub(crate) fn has_agent(self) -> bool {
        matches!(self, Self::Storage | Self::Features)
    }

    pub fn list(families: &[Self], separator: &str) -> String {
        families.iter().map(Self::to_string).collect::<Vec<_>>().join(separator)
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Storage => "storage",
            Self::Features => "features",
            Self::Gpu => "gpu",
            Self::Metal => "metal",
            Self::Tpu => "tpu",
        })
    }
}

impl FromStr for Family {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|family| family.to_string() == text.trim());
        known.ok_or_else(|| format!("the families are: {}", Self::list(&Self::ALL, ", ")))
    }
}
