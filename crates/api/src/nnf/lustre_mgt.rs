use k8s_openapi::api::core::v1::ObjectReference;

use crate::dws::ResourceError;
use crate::macros::{model, resource};

resource! {
    /// Hands out file system names for one Lustre management server.
    pub struct NnfLustreMGT in nnf as "nnflustremgts" {
        /// The server, and who wants a name from it.
        spec: NnfLustreMGTSpec,
    }
    status(Subresource): NnfLustreMGTStatus;
}

model! {
    /// A management server and the requests made of it.
    pub struct NnfLustreMGTSpec {
        required {
            /// The server's LNet addresses.
            addresses: Vec<String>,
        }
        optional {
            /// Names never to hand out, such as those of file systems made by others.
            fs_name_black_list: Vec<String>,
            /// The first name to hand out.
            #[schemars(length(min = 8, max = 8))]
            fs_name_start: String,
            /// A ConfigMap whose `NextFsName` overrides `fsNameStart` and is kept up to date.
            fs_name_start_reference: Option<ObjectReference>,
            /// The objects that want a name.
            claim_list: Vec<ObjectReference>,
        }
    }

    /// The names handed out.
    pub struct NnfLustreMGTStatus {
        optional {
            /// The name that the next claim gets.
            #[schemars(length(min = 8, max = 8))]
            fs_name_next: String,
            /// The claims that have been granted.
            claim_list: Vec<FsNameClaim>,
            /// Why a claim could not be granted or withdrawn.
            error: Option<ResourceError>,
        }
    }

    /// A name and its holder.
    pub struct FsNameClaim {
        optional {
            /// The holder.
            reference: Option<ObjectReference>,
            /// The name.
            fsname: String,
        }
    }
}
