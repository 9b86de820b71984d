//! `gcp.jet.crossplane.io`: credentials for Google Cloud, and Crossplane's common parts.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::{Schema, SchemaGenerator, json_schema};

use crate::crd::{Column, CustomResourceDefinition};
use crate::macros::{model, resource, words};

/// The API group.
pub const GROUP: &str = "gcp.jet.crossplane.io";
/// The version that these types read and write.
pub const VERSION: &str = "v1alpha1";
/// The group and version, as in a manifest.
pub const API_VERSION: &str = "gcp.jet.crossplane.io/v1alpha1";

/// Holds a resource's name in the cloud. Setting it beforehand imports what is there.
pub const EXTERNAL_NAME_ANNOTATION: &str = "crossplane.io/external-name";
/// With the value `true`, nothing is done for a resource.
pub const PAUSED_ANNOTATION: &str = "crossplane.io/paused";

resource! {
    /// A project, and how to sign in to it.
    #[schemars(extend("required" = ["spec"]))]
    pub struct ProviderConfig in crossplane as "providerconfigs", global {
        /// Both of those.
        spec: ProviderConfigSpec,
    }
    status(Subresource): ProviderConfigStatus;
    columns: [Column::AGE, Column::text("SECRET-NAME", ".spec.credentials.secretRef.name").wide()];
    finished_by: of_provider;
}

resource! {
    /// Keeps a ProviderConfig from going while a resource needs it.
    #[schemars(extend("required" = ["providerConfigRef", "resourceRef"]))]
    pub struct ProviderConfigUsage in crossplane as "providerconfigusages", global {
        /// The ProviderConfig.
        provider_config_ref: Reference,
        /// The resource.
        resource_ref: TypedReference,
    }
    columns: [
        Column::AGE,
        Column::text("CONFIG-NAME", ".providerConfigRef.name"),
        Column::text("RESOURCE-KIND", ".resourceRef.kind"),
        Column::text("RESOURCE-NAME", ".resourceRef.name"),
    ];
    finished_by: of_provider;
}

model! {
    /// The settings of a ProviderConfig.
    pub struct ProviderConfigSpec {
        required {
            /// The project of a resource that names none.
            #[serde(rename = "projectID")]
            project_id: String,
            /// Where a service account's key is.
            credentials: Credentials,
        }
    }

    /// Where credentials come from.
    pub struct Credentials {
        required {
            /// Which kind of place.
            source: CredentialsSource,
        }
        optional {
            /// For `Secret`.
            secret_ref: Option<SecretKey>,
            /// For `Environment`: one of the operator's variables.
            env: Option<Reference>,
            /// For `Filesystem`.
            fs: Option<File>,
        }
    }

    /// One value in a Secret.
    pub struct SecretKey {
        required {
            /// The Secret's namespace.
            namespace: String,
            /// Its name.
            name: String,
            /// The value's key.
            key: String,
        }
    }

    /// One of the operator's files.
    pub struct File {
        required {
            /// Its path.
            path: String,
        }
    }

    /// How a ProviderConfig is doing.
    pub struct ProviderConfigStatus {
        optional {
            /// How many resources use it.
            users: i64,
            /// `Terminating`, while they keep it from going.
            conditions: Vec<Condition>,
        }
    }

    /// Names something that has no namespace.
    pub struct Reference {
        required {
            /// Its name.
            name: String,
        }
    }

    /// The same for an object of any kind.
    pub struct TypedReference {
        required {
            /// Its group and version.
            api_version: String,
            /// Its kind.
            kind: String,
            /// Its name.
            name: String,
        }
        optional {
            /// Its UID.
            uid: String,
        }
    }

    /// A condition as Crossplane has them.
    pub struct Condition {
        required {
            /// Which one it is.
            #[serde(rename = "type")]
            kind: String,
            /// `True` or `False`.
            status: String,
            /// Why, in a word.
            reason: String,
            /// When any of it last changed.
            #[schemars(schema_with = "time", required)]
            last_transition_time: Option<Time>,
        }
        optional {
            /// Why, in full.
            message: String,
        }
    }
}

words! {
    /// A kind of place for credentials.
    pub enum CredentialsSource {
        /// There are none, which is an error.
        None = "None",
        /// A Secret.
        Secret = "Secret",
        /// The operator's own identity: Google's Application Default Credentials.
        InjectedIdentity = "InjectedIdentity",
        /// A variable.
        Environment = "Environment",
        /// A file.
        Filesystem = "Filesystem",
    }
}

fn time(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "string", "format": "date-time" })
}

fn of_provider(definition: CustomResourceDefinition) -> CustomResourceDefinition {
    categorised(definition, "provider")
}

pub(crate) fn categorised(
    mut definition: CustomResourceDefinition,
    role: &str,
) -> CustomResourceDefinition {
    definition.spec.names.categories =
        Some(["crossplane", role, "gcpjet"].map(String::from).into());
    definition
}
