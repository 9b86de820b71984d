//! The families that an operator serves, each with its settings.

use std::time::Duration;

use anyhow::{Result, ensure};
use warren_install::Family;
use warren_kit::Cluster;
use warren_kit::webhook::Webhook;
use warren_metal::template::Site;
use warren_plan::deadline;

use crate::arguments::roles::Operator;

pub struct Families {
    storage: Option<warren_storage_operator::Settings>,
    has_features: bool,
    gpu: Option<warren_gpu::operator::Settings>,
    metal: Option<warren_metal::operator::Settings>,
    tpu: Option<warren_tpu::operator::Settings>,
    is_installed: bool,
}

impl Families {
    pub fn of(arguments: &Operator) -> Result<Self> {
        let (chosen, is_installed) =
            (arguments.common.families.or(&Family::ALL), arguments.namespace.is_some());
        let gpu =
            warren_gpu::operator::Settings { is_installed, label_grace: arguments.gpu_label_grace };
        Ok(Self {
            storage: chosen.contains(&Family::Storage).then(|| storage(arguments)).transpose()?,
            has_features: chosen.contains(&Family::Features),
            gpu: chosen.contains(&Family::Gpu).then_some(gpu),
            metal: chosen.contains(&Family::Metal).then(|| metal(arguments)),
            tpu: chosen.contains(&Family::Tpu).then(|| tpu(arguments)),
            is_installed,
        })
    }

    /// Adds the families' admission hooks. The returned future has to end before they are served.
    pub fn admit_with(
        &self,
        cluster: &mut Cluster,
        webhook: &mut Webhook,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let has_rules =
            self.storage.is_some().then(|| warren_storage_operator::admit_with(cluster, webhook));
        if self.metal.is_some() {
            warren_metal::admit_with(webhook);
        }
        has_rules
    }

    pub async fn start(&self, cluster: &mut Cluster) -> warren_kit::Result<()> {
        if let Some(settings) = &self.storage {
            warren_storage_operator::start(cluster, settings.clone()).await?;
        }
        if self.has_features {
            warren_features::operator::start(cluster, self.is_installed).await?;
        }
        if let Some(settings) = self.gpu {
            warren_gpu::operator::start(cluster, settings).await?;
        }
        if let Some(settings) = &self.metal {
            warren_metal::operator::start(cluster, settings.clone()).await?;
        }
        if let Some(settings) = &self.tpu {
            warren_tpu::operator::start(cluster, settings.clone()).await?;
        }
        Ok(())
    }
}

fn storage(arguments: &Operator) -> Result<warren_storage_operator::Settings> {
    ensure!(
        arguments.compute_mounts.starts_with('/') && arguments.server_mounts.starts_with('/'),
        "--compute-mounts and --server-mounts must be absolute paths"
    );
    deadline::NODE.set(arguments.node_deadline);
    Ok(warren_storage_operator::Settings {
        compute_mounts: arguments.compute_mounts.clone(),
        server_mounts: arguments.server_mounts.clone(),
        keep_results: arguments.keep_results,
        taint_storage_nodes: arguments.taint_storage_nodes,
        namespace: arguments.namespace.clone(),
    })
}

fn metal(Operator { metal, namespace, .. }: &Operator) -> warren_metal::operator::Settings {
    let given = |text: &Option<String>| warren_kit::text::given(text.as_deref()?).map(Into::into);
    warren_metal::operator::Settings {
        is_installed: namespace.is_some(),
        namespace: given(&metal.watch_namespace),
        filter: given(&metal.watch_filter),
        site: Site {
            host: metal.tinkerbell_ip.clone(),
            port: metal.metadata_port,
            images: metal.action_images.clone(),
        },
    }
}

fn tpu(arguments: &Operator) -> warren_tpu::operator::Settings {
    let zones = ["GOOGLE_ZONE", "GCLOUD_ZONE", "CLOUDSDK_COMPUTE_ZONE"].map(std::env::var);
    warren_tpu::operator::Settings {
        is_installed: arguments.namespace.is_some(),
        endpoint: arguments.tpu_endpoint.trim().into(),
        zone: zones.into_iter().flatten().find(|zone| !zone.trim().is_empty()).unwrap_or_default(),
        poll: Duration::from_secs(arguments.tpu_poll.into()),
    }
}
