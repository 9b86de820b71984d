//! The three shapes that every API type takes, declared once.
//!
//! kube's own derive always requires a `spec` and always makes `status` a subresource. These
//! APIs do neither, and their types must stay open to new fields.

/// Declares structs whose fields fall into three groups:
///
/// - `required`: demanded by the schema, and always written.
/// - `defaulted`: filled in by the API server, and always written so that a zero survives.
/// - `optional`: left out while empty.
macro_rules! model {
    ($(
        $(#[$attr:meta])*
        pub struct $name:ident {
            $(required { $($(#[$r_attr:meta])* $r:ident: $r_type:ty $(= $r_value:expr)?,)* })?
            $(defaulted { $($(#[$d_attr:meta])* $d:ident: $d_type:ty = $d_value:expr,)* })?
            $(optional { $($(#[$o_attr:meta])* $o:ident: $o_type:ty,)* })?
        }
    )*) => {$(
        #[derive(Clone, Debug, PartialEq)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[derive(derive_setters::Setters)]
        #[serde(rename_all = "camelCase", default)]
        #[schemars(!default)]
        #[setters(prefix = "with_", into)]
        #[non_exhaustive]
        $(#[$attr])*
        pub struct $name {
            $($(
                $(#[$r_attr])*
                $(#[schemars(extend("default" = $r_value))])?
                pub $r: $r_type,
            )*)?
            $($(
                $(#[$d_attr])*
                #[schemars(default, extend("default" = $d_value))]
                pub $d: $d_type,
            )*)?
            $($(
                $(#[$o_attr])*
                #[serde(default, skip_serializing_if = "crate::macros::is_default")]
                pub $o: $o_type,
            )*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($($r: $crate::macros::or_default!($($r_value)?),)*)?
                    $($($d: $d_value,)*)?
                    $($($o: Default::default(),)*)?
                }
            }
        }
    )*};
}

macro_rules! or_default {
    () => {
        Default::default()
    };
    ($value:expr) => {
        $value
    };
}

/// Declares a kind of the API group whose module is named after `in`. It is namespaced unless
/// `, global` follows its plural.
macro_rules! resource {
    (
        $(#[$attr:meta])*
        pub struct $name:ident in $group:ident as $plural:literal $(, $global:ident)? {
            $($(#[$field_attr:meta])* $field:ident: $type:ty,)*
        }
        $(status($placement:ident): $status:ty;)?
        $(columns: $columns:expr;)?
        $(short_names: $short_names:expr;)?
        $(finished_by: $finish:path;)?
    ) => {
        #[derive(Clone, Debug, PartialEq)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[derive(derive_setters::Setters)]
        #[serde(rename_all = "camelCase", default)]
        #[schemars(!default)]
        #[setters(prefix = "with_", into)]
        #[non_exhaustive]
        $(#[$attr])*
        pub struct $name {
            #[serde(skip_deserializing)]
            #[setters(skip)]
            api_version: &'static str,
            #[serde(skip_deserializing)]
            #[setters(skip)]
            kind: &'static str,
            /// The object's name, namespace, labels and the like.
            #[schemars(skip)]
            pub metadata: k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta,
            $(
                $(#[$field_attr])*
                #[schemars(default, skip_serializing_if = "crate::macros::is_default")]
                pub $field: $type,
            )*
            $(
                /// What has been observed and done so far.
                #[serde(skip_serializing_if = "Option::is_none")]
                pub status: Option<$status>,
            )?
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    api_version: $crate::$group::API_VERSION,
                    kind: stringify!($name),
                    metadata: Default::default(),
                    $($field: Default::default(),)*
                    $(status: None::<$status>,)?
                }
            }
        }

        impl $name {
            $crate::macros::scoped!(new $($global)?);

            /// Compiles this kind's conversions from and to JSON here, once. Crates that need them
            /// then share that code, where each would otherwise compile its own.
            #[doc(hidden)]
            pub fn through_json(json: serde_json::Value) -> serde_json::Result<serde_json::Value> {
                serde_json::to_value(&serde_json::from_value::<Self>(json)?)
            }

            /// The CustomResourceDefinition of this kind.
            #[allow(clippy::let_and_return, reason = "some kinds have a step between")]
            pub fn crd() -> $crate::crd::CustomResourceDefinition {
                let definition = $crate::crd::define::<Self>(
                    $crate::macros::or_default!($($crate::crd::Status::$placement)?),
                    $crate::macros::or_default!($(&$columns)?),
                    $crate::macros::or_default!($(&$short_names)?),
                );
                $(let definition = $finish(definition);)?
                definition
            }
        }

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &'static str = $crate::$group::API_VERSION;
            const GROUP: &'static str = $crate::$group::GROUP;
            const KIND: &'static str = stringify!($name);
            const VERSION: &'static str = $crate::$group::VERSION;
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = $crate::macros::scoped!(type $($global)?);
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }
    };
}

/// The parts of a kind that depend on whether it has a namespace.
macro_rules! scoped {
    (type) => {
        k8s_openapi::NamespaceResourceScope
    };
    (type global) => {
        k8s_openapi::ClusterResourceScope
    };
    (new) => {
        /// An object with this namespace and name, and defaults everywhere else.
        pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
            let mut object = Self::default();
            object.metadata.namespace = Some(namespace.into());
            object.metadata.name = Some(name.into());
            object
        }
    };
    (new global) => {
        /// An object with this name, and defaults everywhere else.
        pub fn new(name: impl Into<String>) -> Self {
            let mut object = Self::default();
            object.metadata.name = Some(name.into());
            object
        }
    };
}

/// Declares enums that are one word on the wire. The first variant is the default. A word that is
/// repeated after `later` is accepted only by a kind's [later version](crate::versions).
macro_rules! words {
    ($(
        $(#[$attr:meta])*
        pub enum $name:ident { $($(#[$variant_attr:meta])* $variant:ident = $word:literal,)* }
        $(later $later:literal)?
    )*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        $(#[$attr])*
        pub enum $name {
            $($(#[$variant_attr])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            /// Every value, in the order declared.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The value as the API spells it.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::ALL[0]
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::UnknownWord;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                match word {
                    $($word => Ok(Self::$variant),)*
                    _ => Err($crate::UnknownWord::new(word, &[$($word),*])),
                }
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({
                    "type": "string",
                    "enum": [$($word),*],
                    $(($crate::versions::LATER_WORD): $later,)?
                })
            }
        }
    )*};
}

pub(crate) use model;
pub(crate) use or_default;
pub(crate) use resource;
pub(crate) use scoped;
pub(crate) use words;

/// For a field that the API server may hold as null.
pub(crate) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Default + serde::Deserialize<'de>,
{
    <Option<T> as serde::Deserialize>::deserialize(deserializer).map(Option::unwrap_or_default)
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
