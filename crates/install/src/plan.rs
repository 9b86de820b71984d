//! An administrator's choices for an installation.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use warren_kit::names::{is_key, is_label_value, is_namespace};
use warren_pool::{Kind, Spec, SpecError};

use crate::Family;
use crate::pod::METRICS_PORT;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not the name of an image; write it as in registry.example/warren:0.1")]
    Image(String),
    #[error("{0:?} is not the name of a namespace; use up to 63 of a-z, 0-9 and -")]
    Namespace(String),
    #[error("{0:?} is not a label of nodes; write it as in example.org/flash=true")]
    Label(String),
    #[error(transparent)]
    Pool(#[from] SpecError),
    #[error("the pool needs a whole path with no .. in it, as in {0}:/var/lib/warren/pool")]
    PoolFolder(Kind),
    #[error("the pool needs drives, as in nvme:/dev/nvme1,/dev/nvme2")]
    PoolDrives,
    #[error(
        "{0:?} cannot hold the mounts; give a whole path such as /var/mnt/nnf, of letters, digits and ._-"
    )]
    Mounts(String),
    #[error(
        "{0:?} cannot be the kubelet's folder; give a whole path such as /var/lib/kubelet, of letters, digits and ._-"
    )]
    KubeletDir(String),
    #[error(
        "the webhook cannot have the port {0}; choose one from 1024 up, other than {METRICS_PORT}"
    )]
    WebhookPort(u16),
}

pub struct Plan {
    pub image: String,
    pub namespace: String,
    /// Whether somebody else makes the namespace, so that uninstalling must not delete it.
    pub is_namespace_theirs: bool,
    pub families: Vec<Family>,
    /// The pool, as `warren agent --pool` takes it.
    pub pool: String,
    pub node_selector: BTreeMap<String, String>,
    /// The folder beneath which nodes mount jobs' storage.
    pub mounts: String,
    pub kubelet_dir: String,
    pub webhook_port: u16,
}

impl Plan {
    /// Checks the choices. The API server would refuse them too, but only after it had taken the
    /// other objects.
    pub(crate) fn check(&self) -> Result<Spec, Error> {
        if self.image.is_empty() || !self.image.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Image(self.image.clone()));
        }
        let name = &self.namespace;
        if !is_namespace(name) {
            return Err(Error::Namespace(self.namespace.clone()));
        }
        for (key, value) in &self.node_selector {
            if !is_key(key) || !is_label_value(value) {
                return Err(Error::Label(format!("{key}={value}")));
            }
        }
        let is_plain = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let is_folder =
            |path: &str| path.strip_prefix('/').is_some_and(|it| it.split('/').all(is_plain));
        if !is_folder(&self.mounts) {
            return Err(Error::Mounts(self.mounts.clone()));
        }
        if !is_folder(&self.kubelet_dir) {
            return Err(Error::KubeletDir(self.kubelet_dir.clone()));
        }
        // The operator does not run as root.
        if self.webhook_port < 1024 || self.webhook_port == METRICS_PORT {
            return Err(Error::WebhookPort(self.webhook_port));
        }
        let pool: Spec = self.pool.parse()?;
        let is_whole = |folder: &Path| {
            folder.is_absolute()
                && folder.parent().is_some()
                && folder.components().all(|part| part != Component::ParentDir)
        };
        match pool.kind {
            Kind::File | Kind::Dir if !pool.folder.as_deref().is_some_and(is_whole) => {
                Err(Error::PoolFolder(pool.kind))
            }
            Kind::Nvme if pool.names.is_empty() => Err(Error::PoolDrives),
            _ => Ok(pool),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn objects(change: impl FnOnce(&mut Plan)) -> Result<Vec<Value>, Error> {
        let mut plan = Plan {
            image: "warren:1".into(),
            namespace: crate::DEFAULT_NAMESPACE.into(),
            is_namespace_theirs: false,
            families: Family::ALL.into(),
            pool: "file:/flash".into(),
            node_selector: BTreeMap::new(),
            mounts: crate::DEFAULT_MOUNTS.into(),
            kubelet_dir: crate::DEFAULT_KUBELET_DIR.into(),
            webhook_port: crate::DEFAULT_WEBHOOK_PORT,
        };
        change(&mut plan);
        plan.objects()
    }

    #[test]
    fn no_role_has_a_wildcard_and_only_metal_and_tpu_list_secrets() {
        assert!(
            !json!([Family::Metal, Family::Tpu].map(|it| it.needs().operator.rules()))
                .to_string()
                .contains('*')
        );
        let objects = objects(|plan| plan.families.retain(|it| *it < Family::Metal)).unwrap();
        let rules = objects.iter().filter_map(|object| object["rules"].as_array()).flatten();
        assert!(rules.clone().count() > 20);
        rules.for_each(|rule| assert!(!rule.to_string().contains('*'), "{rule}"));
        let on_any_secret = |role: &serde_json::Value| {
            let rules = role["rules"].as_array().into_iter().flatten();
            let rules = rules.filter(|rule| {
                rule["resources"].as_array().unwrap().contains(&json!("secrets"))
                    && !rule["resourceNames"].is_array()
            });
            Vec::from_iter(rules.map(|rule| json!([role["metadata"]["name"], rule["verbs"]])))
        };
        assert_eq!(
            Vec::from_iter(objects.iter().flat_map(on_any_secret)),
            [json!(["warren-operator-storage", ["create", "delete", "get"]])],
            "a job names the Secret with its credentials, and no agent can read one"
        );
    }

    #[test]
    fn a_namespace_that_others_use_is_not_among_what_uninstalling_deletes() {
        let has_own = |change: fn(&mut Plan)| objects(change).unwrap()[0]["kind"] == "Namespace";
        assert!(has_own(|_| {}));
        assert!(!has_own(|plan| plan.is_namespace_theirs = true));
        assert!(!has_own(|plan| plan.namespace = "default".into()));
        assert!(!has_own(|plan| plan.namespace = "nnf-system".into()));
    }

    #[test]
    fn a_pools_path_stays_text() {
        let objects = objects(|plan| plan.pool = "dir:/a $(b),size=1GiB".into()).unwrap();
        let pod = &objects.last().unwrap()["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["args"][2], "--pool=dir:/a $$(b),size=1GiB");
        assert_eq!(pod["volumes"][3]["hostPath"]["path"], "/a $(b)");
    }

    #[test]
    fn what_could_not_be_installed_is_refused_with_its_cause() {
        let error = |change: fn(&mut Plan)| objects(change).unwrap_err();
        assert_eq!(error(|p| p.image = "a b".into()), Error::Image("a b".into()));
        assert_eq!(error(|p| p.namespace = "a'b".into()), Error::Namespace("a'b".into()));
        assert_eq!(error(|p| p.namespace = "Big".into()), Error::Namespace("Big".into()));
        assert_eq!(error(|p| p.pool = "file".into()), Error::PoolFolder(Kind::File));
        assert_eq!(error(|p| p.pool = "dir:here".into()), Error::PoolFolder(Kind::Dir));
        assert_eq!(error(|p| p.pool = "dir:/".into()), Error::PoolFolder(Kind::Dir));
        assert_eq!(error(|p| p.pool = "nvme".into()), Error::PoolDrives);
        assert_eq!(error(|p| p.mounts = "/".into()), Error::Mounts("/".into()));
        assert_eq!(error(|p| p.mounts = "/a/../b".into()), Error::Mounts("/a/../b".into()));
        assert_eq!(error(|p| p.kubelet_dir = "lib".into()), Error::KubeletDir("lib".into()));
        assert_eq!(error(|p| p.webhook_port = 443), Error::WebhookPort(443));
        let label = |p: &mut Plan| p.node_selector = [("a/b/c".into(), "d".into())].into();
        assert_eq!(error(label), Error::Label("a/b/c=d".into()));
        let label = |p: &mut Plan| p.node_selector = [("A.org/b".into(), "c".into())].into();
        assert_eq!(error(label), Error::Label("A.org/b=c".into()));
    }
}
