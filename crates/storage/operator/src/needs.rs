//! What this family needs of a cluster. Each verb is here because some controller uses it.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{
    ConfigMap, Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, Secret, Service,
};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::api::storage::v1::{CSIStorageCapacity, StorageClass};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use warren_api::dws::{
    ClientMount, Computes, DWDirectiveRule, DirectiveBreakdown, PersistentStorageInstance, Servers,
    Storage, SystemConfiguration, SystemStatus, Workflow,
};
use warren_api::lustre::LustreFileSystem;
use warren_api::nnf::{
    DATA_MOVEMENT_MANAGER_NAME, NnfAccess, NnfContainerProfile, NnfDataMovement,
    NnfDataMovementManager, NnfDataMovementProfile, NnfLustreMGT, NnfNode, NnfNodeBlockStorage,
    NnfNodeECData, NnfNodeStorage, NnfPortManager, NnfStorage, NnfStorageProfile, NnfSystemStorage,
};
use warren_api::site::{
    JobRecord, NvmeHost, NvmeTarget, ObjectStore, PublishedDataset, StorageGrant, StorageQuota,
};
use warren_kit::family::{Needs, Rights};
use warren_kit::webhook::Hook;
use warren_kit::{OptionalCache, certificates, guard};
use warren_plan::containers::mpi::MpiJob;
use warren_plan::names::FAMILY;

use crate::{admission, pods, policies};

pub fn needs() -> Needs {
    Needs {
        crds: warren_api::storage_crds(),
        hooks: [Hook::on_create::<Workflow>(), admission::state_hook()]
            .into_iter()
            .chain(pods::admission::hooks())
            .collect(),
        operator: guard::with_rights(for_pods(operator()), FAMILY),
        agent: agent(),
        agent_in_pod: Rights::default()
            // What to mount for a pod's directives.
            .on::<PersistentVolume>("list watch")
            // The key that the manager's workers accept.
            .on_named::<Secret>(vec![DATA_MOVEMENT_MANAGER_NAME.into()], "get"),
    }
}

fn both() -> Rights {
    Rights::default().on::<CustomResourceDefinition>("get").on::<Event>("create")
}

fn operator() -> Rights {
    certificates::with_rights_to_approve(both())
        .on::<Workflow>("list watch patch delete own")
        // To end a job whose `warren run` has died.
        .on::<Lease>("get list watch")
        .on::<JobRecord>("list watch create delete")
        .on::<StorageQuota>("get list watch create")
        .on::<ObjectStore>("list watch")
        .on::<PublishedDataset>("list watch")
        .on::<DWDirectiveRule>("get list watch create patch")
        .on::<Computes>("get list watch create patch delete")
        .on::<DirectiveBreakdown>("list watch create patch delete status own")
        .on::<Servers>("get list watch create patch delete status")
        .on::<PersistentStorageInstance>("get list watch create patch delete status own")
        .on::<SystemConfiguration>("list watch create patch status own")
        .on::<SystemStatus>("get list watch create")
        .on::<Storage>("list watch create patch delete status")
        .on::<LustreFileSystem>("list watch status")
        .on::<PersistentVolume>("list watch create patch delete")
        .on::<PersistentVolumeClaim>("list watch create delete")
        .on::<NnfStorageProfile>("get list watch create patch delete")
        .on::<NnfDataMovementProfile>("get list watch create patch delete")
        .on::<NnfLustreMGT>("list watch create patch delete status")
        .on::<NnfStorage>("get list watch create patch delete status own")
        // It writes their status for a storage node that has been given up.
        .on::<ClientMount>("list watch create patch delete status")
        .on::<NnfNodeBlockStorage>("list watch create patch delete status")
        .on::<NnfNodeStorage>("list watch create patch delete")
        .on::<NnfAccess>("list watch create patch delete status own")
        .on::<NnfDataMovement>("list watch create patch delete status own")
        .on::<NnfDataMovementManager>("list watch status own")
        .on::<NnfNode>("list watch status")
        .on::<NvmeHost>("list watch")
        .on::<NvmeTarget>("list watch")
        .on::<NnfPortManager>("get list watch create patch status")
        .on::<NnfSystemStorage>("list watch patch status own")
        .on::<Namespace>("get list watch create patch")
        // To taint storage nodes.
        .on::<Node>("list watch patch")
        // The counter of an outside management server's file system names.
        .on::<ConfigMap>("get patch")
        // What an NnfDataMovementManager describes.
        .on::<DaemonSet>("list watch create patch delete")
        // Their key, and jobs' credentials for object stores.
        .on::<Secret>("get create delete")
        // Those workers, and users' containers.
        .on::<Pod>("list watch")
        .on::<Service>("list watch create delete")
        .on::<NnfContainerProfile>("get list watch create delete")
        .on::<Job>("list watch create patch delete")
        .on::<MpiJob>("list watch create patch delete")
        .on_named::<CustomResourceDefinition>(
            vec![OptionalCache::<MpiJob>::definition().name],
            "list watch",
        )
        .on_named::<ValidatingAdmissionPolicy>(policies::names(), "create patch")
        .on_named::<ValidatingAdmissionPolicyBinding>(policies::names(), "create patch")
}

/// What it takes besides to serve pods and their claims.
fn for_pods(rights: Rights) -> Rights {
    rights
        .on::<Workflow>("create")
        .on::<StorageGrant>("list watch")
        // It makes and deletes holders, and gives other pods their outcome.
        .on::<Pod>("get create delete status")
        .on::<Job>("get")
        .on::<PersistentVolume>("get")
        .on::<PersistentVolumeClaim>("get patch status")
        .on::<StorageClass>("list watch")
        .on::<CSIStorageCapacity>("list watch create patch delete")
}

fn agent() -> Rights {
    both()
        .on::<Namespace>("list watch create")
        .on::<SystemConfiguration>("list watch")
        .on::<LustreFileSystem>("get list")
        .on::<NnfDataMovementProfile>("get list watch")
        .on::<NnfNode>("list watch create patch status")
        .on::<NvmeHost>("list watch create patch")
        .on::<NvmeTarget>("list watch create patch")
        .on::<NnfNodeECData>("list watch create status")
        .on::<NnfNodeBlockStorage>("get list watch patch status")
        .on::<NnfNodeStorage>("get list watch patch status")
        // It makes and deletes the copies that jobs ask it for.
        .on::<NnfDataMovement>("get list watch create patch delete status")
        .on::<NnfLustreMGT>("list watch patch status")
        .on::<ClientMount>("list watch patch status")
}
