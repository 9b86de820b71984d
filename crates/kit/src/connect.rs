//! Finding the cluster, and making a client for it.

use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::{Error, Result, describe};

/// A client for the cluster in `kubeconfig`, or else in the usual kubeconfig or the pod's account.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<kube::Client> {
    let config = configuration(kubeconfig).await?;
    kube::Client::try_from(config).map_err(|error| unusable(kubeconfig, &error))
}

/// Like [`connect`], for controllers, which retry in their own time. kube's client would retry
/// for minutes, and so could write after the leader's term has ended.
pub async fn connect_to_control(kubeconfig: Option<&Path>) -> Result<kube::Client> {
    let mut config = configuration(kubeconfig).await?;
    config.default_retry = false;
    kube::Client::try_from(config).map_err(|error| unusable(kubeconfig, &error))
}

/// The configuration that [`connect`] uses.
pub async fn configuration(kubeconfig: Option<&Path>) -> Result<kube::Config> {
    let mut config = match kubeconfig {
        None => kube::Config::infer().await.map_err(|error| unusable(None, &error))?,
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(|error| unusable(kubeconfig, &error))?;
            let options = KubeConfigOptions::default();
            let config = kube::Config::from_custom_kubeconfig(file, &options).await;
            config.map_err(|error| unusable(kubeconfig, &error))?
        }
    };
    // A proxy set in the environment cannot reach this machine's loopback.
    if is_on_loopback(&config.cluster_url) {
        config.proxy_url = None;
    }
    Ok(config)
}

pub fn is_on_loopback(server: &http::Uri) -> bool {
    matches!(server.host(), Some("127.0.0.1" | "localhost" | "[::1]"))
}

fn unusable(kubeconfig: Option<&Path>, error: &dyn std::error::Error) -> Error {
    Error::Kubeconfig { path: kubeconfig.map(Path::to_owned), reason: describe(error) }
}
