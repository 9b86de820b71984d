//! NvmeTarget: where this storage node serves, or why it cannot.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;

use nix::ifaddrs::getifaddrs;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use warren_api::site::{FABRICS_NAME, NvmeTarget, NvmeTargetSpec};
use warren_kit::{Cache, Meta, Pass, Result};
use warren_plan::names::on_node;
use warren_pool::fabrics::target::can_authenticate;
use warren_pool::fabrics::tls::obstacle_to_tls;

use super::{Address, Fabrics, LOOK_EVERY, Settings, TURNED_OFF, lock_manager};
use crate::{Agent, OwnNamespace};

pub struct Reporter {
    pub agent: Arc<Agent>,
    pub namespace: Arc<OwnNamespace>,
    pub has_pool: bool,
    pub settings: Arc<Settings>,
    pub targets: Cache<NvmeTarget>,
    /// Answers computes' probes until it is dropped.
    pub listener: Mutex<Option<(SocketAddr, JoinSet<()>)>>,
}

pub async fn reconcile(reporter: &Reporter, pass: &Pass) -> Result<()> {
    let Reporter { agent, targets, .. } = reporter;
    let key = on_node(&agent.node, FABRICS_NAME);
    let existing = targets.get(pass, &key);
    let found = match reporter.has_pool {
        true => {
            pass.wake_in(LOOK_EVERY);
            reporter.open().await
        }
        false if existing.is_none() => return Ok(()),
        false => Err("it has no file or lvm pool".into()),
    };
    let spec = found.unwrap_or_else(|problem| NvmeTargetSpec::default().with_problem(problem));
    let spec = spec.with_node(&agent.node);
    let earlier = agent.fabrics.target.lock().replace(spec.clone());
    if !spec.problem.is_empty() && earlier.as_ref() != Some(&spec) {
        tracing::warn!("this node serves no computes on other machines: {}", spec.problem);
    }
    if reporter.has_pool && reporter.namespace.get(pass).is_none_or(|it| it.is_deleting()) {
        return Ok(());
    }
    let blank = NvmeTarget::default().with_metadata(key.metadata());
    targets.create_or_update(existing, blank, |target| target.spec = spec).await.map(drop)
}

impl Reporter {
    async fn open(&self) -> Result<NvmeTargetSpec, String> {
        let (fabrics, settings) = (self.agent.fabrics.clone(), self.settings.clone());
        let found = tokio::task::spawn_blocking(move || examine(&fabrics, &settings)).await;
        let (address, spec) = found.map_err(|error| error.to_string())??;
        if self.listener.lock().as_ref().is_none_or(|(bound, _)| *bound != address) {
            let listener = TcpListener::bind(address).await;
            let listener =
                listener.map_err(|error| format!("it cannot listen on {address}: {error}"))?;
            let mut task = JoinSet::new();
            task.spawn(async move {
                loop {
                    if listener.accept().await.is_err() {
                        tokio::time::sleep(LOOK_EVERY).await;
                    }
                }
            });
            *self.listener.lock() = Some((address, task));
        }
        Ok(spec)
    }
}

fn examine(fabrics: &Fabrics, settings: &Settings) -> Result<(SocketAddr, NvmeTargetSpec), String> {
    let transport = settings.transport.ok_or(TURNED_OFF)?;
    fabrics.open_target(transport)?;
    let can_authenticate = can_authenticate().map_err(|error| error.to_string())?;
    if !can_authenticate && !settings.trusts_network {
        return Err(
            "its kernel cannot authenticate NVMe hosts, and it has no --trust-network".into()
        );
    }
    if let Some(obstacle) = settings.tls.then(obstacle_to_tls).flatten() {
        return Err(obstacle.into());
    }
    let address = SocketAddr::new(settings.address.find()?, settings.port);
    let mut spec = NvmeTargetSpec::default()
        .with_address(address.to_string())
        .with_transport(transport)
        .with_tls(settings.tls);
    spec.lock_manager = lock_manager::find(&fabrics.host);
    Ok((
        address,
        spec.with_can_authenticate(can_authenticate).with_trusts_network(settings.trusts_network),
    ))
}

impl Address {
    pub fn find(&self) -> Result<IpAddr, String> {
        match self {
            Self::Exactly(address) => Ok(*address),
            Self::Within(network) => {
                let own = getifaddrs()
                    .map_err(|error| format!("it cannot list its addresses: {error}"))?;
                let mut own = own.filter_map(|interface| {
                    let address = interface.address?;
                    let v4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
                    v4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
                });
                own.find(|it| network.contains(it)).ok_or(format!("it has no address in {network}"))
            }
            Self::Towards(server) => {
                // Connecting a datagram socket sends nothing, and only chooses a route.
                let source = |to: SocketAddr| {
                    let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" });
                    socket.and_then(|it| it.connect(to).and_then(|()| it.local_addr())).ok()
                };
                let found = server.to_socket_addrs().into_iter().flatten().find_map(source);
                let found = found.map(|it| it.ip()).filter(|it| !it.is_loopback());
                found.ok_or(format!("it has no route to {server}; give it --nvme-network"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_this_machines_own_and_of_use_to_others() {
        let within = |network: &str| Address::Within(network.parse().unwrap()).find();
        assert_eq!(within("127.0.0.1/32"), Ok([127, 0, 0, 1].into()));
        assert_eq!(within("127.9.0.0/16"), Err("it has no address in 127.9.0.0/16".into()));
        assert!(Address::Towards("127.0.0.1:9".into()).find().is_err());
    }
}
