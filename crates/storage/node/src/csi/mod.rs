//! The node plugin of warren's CSI driver. It registers itself with the kubelet, and serves it on the
//! same socket. There is no controller plugin, since the operator makes the volumes.
//!
//! | A volume for | Is |
//! |---|---|
//! | a `claim` | one volume of the pool, which is mounted with no help from the operator |
//! | a pod's `directives` | a folder with a bind of each storage that the node has mounted for them |

mod claim;
pub(crate) mod directives;
mod statistics;
pub mod wire;

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolume;
use parking_lot::Mutex;
use tokio::net::UnixListener;
use tonic::Status;
use warren_api::nnf::NnfNodeStorage;
use warren_api::node_namespace;
use warren_host::files::if_present;
use warren_kit::{Cache, Cluster, Scope};
use warren_pods::delivery;
use warren_pods::names::{DRIVER, NODE_LABEL};
use warren_pool::Pool;

use self::wire::{Capabilities, Capability, Publish, Service, Stage, VolumeAt};
use crate::grpc::{self, unary};
use crate::{Agent, Error};

type Reply<T = ()> = Result<T, Status>;

struct Plugin {
    agent: Arc<Agent>,
    node_storages: Cache<NnfNodeStorage>,
    /// This node's.
    volumes: Cache<PersistentVolume>,
    /// The paths that are being worked on. The kubelet calls again for work that it has given up on.
    busy: Mutex<HashSet<PathBuf>>,
}

/// Where the kubelet, whose folder is `kubelet`, finds the plugin.
pub fn socket_in(kubelet: &Path) -> PathBuf {
    kubelet.join(format!("plugins_registry/{DRIVER}.sock"))
}

/// Other jobs must not suffer if the socket cannot be had.
pub(super) fn start(cluster: &mut Cluster, agent: &Arc<Agent>, kubelet: &Path) {
    let home = node_namespace(&agent.node);
    let plugin = Arc::new(Plugin {
        agent: agent.clone(),
        volumes: cluster.cache(Scope::Labelled(format!("{NODE_LABEL}={home}"))),
        node_storages: cluster.cache(Scope::Namespace(home)),
        busy: Mutex::default(),
    });
    let (socket, synced) = (socket_in(kubelet), cluster.synced());
    cluster.spawn(async move {
        synced.await;
        match listen(&socket) {
            Ok(listener) => loop {
                tokio::spawn(grpc::serve(grpc::accept(&listener).await, plugin.clone(), route));
            },
            Err(error) => tracing::warn!(
                "pods get no storage here, as {} cannot be made: {error}; is --kubelet-dir the kubelet's?",
                socket.display()
            ),
        }
    });
}

/// A new socket has the kubelet register the plugin anew. The agent's umask leaves it to root.
fn listen(socket: &Path) -> io::Result<UnixListener> {
    if_present(fs::remove_file(socket))?;
    let listener = UnixListener::bind(socket)?;
    fs::set_permissions(socket, Permissions::from_mode(0o600)).map(|()| listener)
}

async fn route(plugin: Arc<Plugin>, request: grpc::Request) -> grpc::Response {
    let path = request.uri().path().to_owned();
    match &*path {
        "/pluginregistration.Registration/GetInfo" => {
            let versions = vec!["1.0.0".into()];
            constant(
                request,
                wire::Registration { kind: "CSIPlugin".into(), name: DRIVER.into(), versions },
            )
            .await
        }
        "/pluginregistration.Registration/NotifyRegistrationStatus" => {
            unary(request, (), registered).await
        }
        "/csi.v1.Identity/GetPluginInfo" => {
            let version = env!("CARGO_PKG_VERSION").into();
            constant(request, wire::PluginInfo { name: DRIVER.into(), version }).await
        }
        "/csi.v1.Identity/GetPluginCapabilities" => {
            constant(request, capable_of(&[wire::ACCESSIBILITY_CONSTRAINTS])).await
        }
        "/csi.v1.Identity/Probe" => constant(request, ()).await,
        "/csi.v1.Node/NodeGetCapabilities" => {
            constant(request, capable_of(&[wire::STAGE_UNSTAGE_VOLUME, wire::GET_VOLUME_STATS]))
                .await
        }
        "/csi.v1.Node/NodeGetInfo" => {
            let node = plugin.agent.node.clone();
            let segments = [(NODE_LABEL.into(), node_namespace(&node))].into();
            constant(request, wire::NodeInfo { node, topology: Some(wire::Topology { segments }) })
                .await
        }
        "/csi.v1.Node/NodeStageVolume" => unary(request, plugin, Plugin::stage).await,
        "/csi.v1.Node/NodeUnstageVolume" => unary(request, plugin, Plugin::remove).await,
        "/csi.v1.Node/NodePublishVolume" => unary(request, plugin, Plugin::publish).await,
        "/csi.v1.Node/NodeUnpublishVolume" => unary(request, plugin, Plugin::remove).await,
        "/csi.v1.Node/NodeGetVolumeStats" => unary(request, plugin, Plugin::statistics).await,
        _ => grpc::no_such_method(),
    }
}

async fn constant<T: prost::Message + Clone + 'static>(
    request: grpc::Request,
    reply: T,
) -> grpc::Response {
    unary(request, reply, |reply, (): ()| std::future::ready(Ok(reply))).await
}

fn capable_of(kinds: &[i32]) -> Capabilities {
    Capabilities {
        all: kinds.iter().map(|&kind| Capability { service: Some(Service { kind }) }).collect(),
    }
}

async fn registered((): (), status: wire::RegistrationStatus) -> Reply {
    match status.is_registered {
        true => tracing::info!("the kubelet has registered the CSI driver {DRIVER}"),
        false => {
            tracing::warn!("the kubelet has refused the CSI driver {DRIVER}: {}", status.error)
        }
    }
    Ok(())
}

fn required<'a>(name: &str, value: &'a str) -> Reply<&'a str> {
    warren_kit::text::given(value)
        .ok_or_else(|| Status::invalid_argument(format!("the {name} is missing")))
}

fn is_for_directives(volume: &str) -> Reply<bool> {
    Ok(required("volume ID", volume)?.starts_with(delivery::PREFIX))
}

impl Plugin {
    async fn stage(self: Arc<Self>, asked: Stage) -> Reply {
        let path = required("staging path", &asked.staging_path)?.to_owned();
        let capability =
            asked.capability.ok_or(Status::invalid_argument("the capability is missing"))?;
        if is_for_directives(&asked.volume)? {
            return Ok(());
        }
        let id = claim::find(&self, &asked.volume)?;
        self.work_at(&path, move |pool, path| claim::stage(pool, &id, &capability, path)).await
    }

    async fn publish(self: Arc<Self>, asked: Publish) -> Reply {
        let path = required("target path", &asked.target_path)?.to_owned();
        asked.capability.as_ref().ok_or(Status::invalid_argument("the capability is missing"))?;
        if is_for_directives(&asked.volume)? {
            let publication = directives::await_delivery(&self, &asked).await?;
            return self.work_at(&path, move |_, path| publication.make(path)).await;
        }
        let id = claim::find(&self, &asked.volume)?;
        self.work_at(&path, move |pool, path| claim::publish(pool, &id, &asked, path)).await
    }

    /// It goes by the mounts alone, so that it does not matter which objects have gone.
    async fn remove(self: Arc<Self>, asked: VolumeAt) -> Reply {
        let remove =
            if is_for_directives(&asked.volume)? { directives::remove } else { claim::remove };
        self.work_at(required("path", &asked.path)?, move |_, path| remove(path)).await
    }

    async fn statistics(self: Arc<Self>, asked: VolumeAt) -> Reply<wire::Statistics> {
        let path = PathBuf::from(required("path", &asked.path)?);
        if !is_for_directives(&asked.volume)? {
            claim::find(&self, &asked.volume)?;
        }
        let found =
            self.agent.on_pool_unlimited(move |_| statistics::of(&path)).await.map_err(failed)?;
        found.ok_or_else(|| Status::not_found(format!("the volume is not at {}", asked.path)))
    }

    async fn work_at(
        self: &Arc<Self>,
        path: &str,
        work: impl FnOnce(&Pool, &Path) -> Result<(), Error> + Send + 'static,
    ) -> Reply {
        let (plugin, path) = (self.clone(), PathBuf::from(path));
        let alone = move |pool: &Pool| {
            if !path.is_absolute() || !plugin.agent.host.would_see(&path) {
                let advice = format!("{} is outside the agent's --kubelet-dir", path.display());
                return Ok(Err(Status::failed_precondition(advice)));
            } else if !plugin.busy.lock().insert(path.clone()) {
                return Ok(Err(Status::aborted("an earlier call is still at work there")));
            }
            let outcome = work(pool, &path);
            plugin.busy.lock().remove(&path);
            outcome.map(Ok)
        };
        self.agent.on_pool_unlimited(alone).await.map_err(failed)?
    }
}

/// With this code the kubelet takes the volume to be perhaps mounted, and so tidies up in any case.
fn failed(error: Error) -> Status {
    Status::unavailable(error.to_string())
}
