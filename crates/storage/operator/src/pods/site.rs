//! Judging a pod's annotation against the cluster. Admission does that, and so does the controller
//! again, since an annotation can be edited and a grant withdrawn.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PodSpec;
use warren_api::dws::{DWDirectiveRule, PersistentStorageInstance as Instance, RULE_NAMESPACE};
use warren_api::lustre::LustreFileSystem;
use warren_api::site::StorageGrant;
use warren_kit::{Cache, Cluster, Key, Pass, Scope};
use warren_pods::grant::{Identity, Site};
use warren_pods::request::{Origin, PodRequest, blame, lines_of};

#[derive(Clone)]
pub struct SiteCaches {
    rules: Cache<DWDirectiveRule>,
    grants: Cache<StorageGrant>,
    file_systems: Cache<LustreFileSystem>,
    pub instances: Cache<Instance>,
}

impl SiteCaches {
    pub fn new(cluster: &mut Cluster) -> Self {
        Self {
            rules: cluster.cache(Scope::Namespace(RULE_NAMESPACE.into())),
            grants: cluster.cache(Scope::All),
            file_systems: cluster.cache(Scope::All),
            instances: cluster.cache(Scope::All),
        }
    }

    pub fn with_site<T>(&self, pass: &Pass, namespace: &str, work: impl FnOnce(&Site) -> T) -> T {
        let grant = self.grants.get(pass, &Key::global(namespace)).unwrap_or_default();
        work(&Site {
            namespace,
            grant: &grant.spec,
            file_systems: &self.file_systems.all(pass),
            instance: &|name| self.instances.get(pass, &Key::new(namespace, name)),
        })
    }

    /// What `annotation` asks for and as whom, or else why it is refused.
    pub fn judge(
        &self,
        pass: &Pass,
        namespace: &str,
        (annotation, spec): (&str, &PodSpec),
        origin: &Origin,
    ) -> Result<(PodRequest, Identity), String> {
        let rule_sets = Vec::from_iter(self.rules.all(pass).into_iter().map(Arc::unwrap_or_clone));
        let lines = lines_of(annotation);
        let request = PodRequest::read(&rule_sets, &lines, spec, origin).map_err(|mistakes| {
            let first = mistakes.iter().take(3).map(|it| blame(&lines, it.directive, &it.problem));
            Vec::from_iter(first).join("; ")
        })?;
        let identity = self.with_site(pass, namespace, |site| site.authorize(&request, spec));
        Ok((request, identity.map_err(|(directive, denial)| blame(&lines, directive, &denial))?))
    }
}
